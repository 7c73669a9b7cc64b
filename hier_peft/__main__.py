from hier_peft.cli import main

main()

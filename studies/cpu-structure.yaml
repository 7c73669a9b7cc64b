# Changes to cpu.yaml for the second study in docs/results.md. These lines were committed before it ran.
#   hier-peft study studies/cpu.yaml --changes studies/cpu-structure.yaml --output runs/structure --split test
#
# The flow loss acts only on a state with a limited pair, so a gain could hide among the theorems that never lead to one.
# The test theorems are split by the states that any of the six searches expanded. Both arms count alike, so the split
# favours neither.
#   H1: where a search met a limited pair, `auto` proves more than `baseline`.
#   H2: where a search met a state with several goals, `auto` proves more than `baseline`.
# A hypothesis holds if the 95% interval of that difference in pass rate, over all three seeds, lies above 0.
train: { num_train_epochs: 1 } # Half the study's, so that it fits into about an hour on two cores.
arms: { paper: null, auto-all-layers: null, auto-shuffled: null }
search: { arms: [baseline, auto], fixed_tactics: null, options: { workers: 4 } }

# What recipes/qlora.py changes in lora.yaml.
output_dir: runs/qlora
learning_rate: 2.0e-4
activation_checkpointing: true

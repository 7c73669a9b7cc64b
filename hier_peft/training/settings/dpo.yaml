# What recipes/dpo.py changes in lora.yaml. TRL's own defaults hold for the rest, such as beta.
output_dir: runs/dpo
learning_rate: 5.0e-5
loss_type: [sigmoid, sft] # Without the likelihood term, the chosen answers fall along with the rejected ones.
activation_checkpointing: false

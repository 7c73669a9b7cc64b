# What recipes/grpo.py changes in lora.yaml. TRL's own defaults hold for the rest, such as num_generations.
output_dir: runs/grpo
prompt_format: deepseek-prover-steps
learning_rate: 5.0e-5
total_batch_size: 32
max_eval_samples: 200 # Each is sampled and judged num_generations times.
activation_checkpointing: false

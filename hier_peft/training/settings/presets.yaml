# Named settings for --preset. Several may be given; a later one wins.

# The paper chose λ and L for each test set.
minif2f-test: { hierarchy_weight: 0.1, hierarchy_num_layers: 4 }
minif2f-valid: { hierarchy_weight: 0.1, hierarchy_num_layers: 16 }
proofnet-test: { hierarchy_weight: 0.2, hierarchy_num_layers: 16 }
proofnet-valid: { hierarchy_weight: 0.2, hierarchy_num_layers: 4 }
baseline: { hierarchy_weight: 0 }
uniform: { hierarchy_schedule: uniform }

deepseek-prover-v1.5: &deepseek
  model_name_or_path: deepseek-ai/DeepSeek-Prover-V1.5-RL
  prompt_format: deepseek-prover
  max_length: 2048
  learning_rate: 1.0e-4
  total_batch_size: 32
  per_device_train_batch_size: 4
  per_device_eval_batch_size: 4
  activation_checkpointing: true
deepseek-prover-v2-7b:
  <<: *deepseek
  model_name_or_path: deepseek-ai/DeepSeek-Prover-V2-7B
  prompt_format: chat

# After a model's preset, for data that holds whole proofs.
whole-proofs: { max_length: 4096, per_device_train_batch_size: 1, per_device_eval_batch_size: 1 }

# Changes that let paper.yaml run on a CPU in minutes, to try the whole path. Its figures mean nothing.
# trial.jsonl has statements that need no Mathlib, with a column `split` of valid and test.
data: [hier_peft/demo_data/steps.jsonl]
held_out: 0.1
train:
  model_name_or_path: EleutherAI/pythia-14m
  hierarchy_num_layers: 4 # It has only six, and a setting wins over a preset.
  max_steps: 30
  total_batch_size: 8
  learning_rate: 3.0e-4
  max_length: 256

search:
  options: { project: null, k: 4, expansions: 2, time_limit: 20, max_new_tokens: 12 }
searches:
  minif2f-test-best-first: &trial { theorems: trial.jsonl, limit: 20 }
  minif2f-valid-best-first: *trial
  proofnet-test-best-first: *trial
  proofnet-valid-best-first: *trial
  minif2f-test-sampling: *trial
  minif2f-valid-sampling: *trial
  proofnet-test-sampling: *trial
  proofnet-valid-sampling: *trial

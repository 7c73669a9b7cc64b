# The study in docs/results.md: all weights of Pythia-14M on Lean's library. docs/study.md describes the settings. The files:
#   hier-peft extract Init/Data/List Init/Data/Nat Init/Data/Int Init/Data/Option --output steps.jsonl --held-out 0.125
data: [steps.jsonl, steps.held_out.jsonl]
held_out: 0.02
seeds: [1, 2, 3]

recipe: pythia_full
train:
  model_name_or_path: EleutherAI/pythia-14m
  hierarchy_tagger: lean
  fp16: false # So that a GPU computes in float32, as a CPU does.
  max_length: 384
  num_train_epochs: 2
  learning_rate: 1.0e-3
  total_batch_size: 16
  per_device_train_batch_size: 16
  per_device_eval_batch_size: 16
  eval_strategy: "no"
  load_best_model_at_end: false
  save_total_limit: 1
  max_eval_samples: 16 # For the recipe's own last evaluation, which the report does not use.

arms:
  baseline: { hierarchy_weight: 0 }
  paper: { hierarchy_weight: 0.1 }
  auto: { hierarchy_weight: auto }
  # The choice of cpu-tuning.yaml.
  auto-all-layers: { hierarchy_weight: auto, hierarchy_num_layers: 6, hierarchy_schedule: uniform }
  auto-shuffled: { hierarchy_weight: auto, hierarchy_tagger: lean-shuffled }

search:
  theorems: steps.theorems.jsonl
  arms: [baseline, paper, auto, auto-all-layers, auto-shuffled]
  together: true
  fixed_tactics: [rfl, simp, simp_all, omega, decide, grind, intro h, constructor]
  options: { k: 8, expansions: 3, max_new_tokens: 24, tactic_timeout: 10, time_limit: 600, workers: 2 }

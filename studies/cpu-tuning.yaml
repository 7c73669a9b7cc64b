# Chooses, on validation data alone, the settings that give the loss its best chance in a full fine-tune. The files:
#   hier-peft extract Init/Data/List Init/Data/Nat Init/Data/Int Init/Data/Option --output steps.jsonl --held-out 0.125
# The rule, fixed beforehand: of the last three arms, the one that gains most validation theorems over its baseline.
# A tie goes to the better difference in LM loss.
data: [steps.jsonl, steps.held_out.jsonl]
held_out: 0.02
seeds: [1]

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
  auto: { hierarchy_weight: auto }
  so-far-baseline:
    hierarchy_weight: 0
    prompt_format: &so-far "{declaration}\n{proof_so_far}\n/- tactic state:\n{state}\n-/\n{tactic}"
  auto-so-far: { hierarchy_weight: auto, prompt_format: *so-far }
  auto-deep: { hierarchy_weight: auto, hierarchy_num_layers: 6 }
  auto-all-layers: { hierarchy_weight: auto, hierarchy_num_layers: 6, hierarchy_schedule: uniform }
baselines: { auto-so-far: so-far-baseline }

search:
  theorems: steps.theorems.jsonl
  arms: [baseline, auto, so-far-baseline, auto-so-far, auto-deep, auto-all-layers]
  together: true
  fixed_tactics: [rfl, simp, simp_all, omega, decide, grind, intro h, constructor]
  options: { k: 8, expansions: 3, max_new_tokens: 24, tactic_timeout: 10, time_limit: 600, workers: 2 }

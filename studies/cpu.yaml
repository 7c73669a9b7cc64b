# The study in docs/results.md, which also says where its files come from. docs/study.md describes the settings.
data: [steps.jsonl, leandojo.json]
held_out: 0.05
seeds: [1, 2, 3]

recipe: lora
train:
  model_name_or_path: EleutherAI/pythia-70m
  max_length: 256
  max_steps: 150
  save_steps: 50
  save_total_limit: 1
  max_eval_samples: 16 # For the recipe's own last evaluation, which the report does not use.

arms:
  baseline: { hierarchy_weight: 0 }
  paper: { hierarchy_weight: 0.1 }
  auto: { hierarchy_weight: auto }
  auto-uniform: { hierarchy_weight: auto, hierarchy_schedule: uniform }
  auto-shuffled: { hierarchy_weight: auto, hierarchy_tagger: lean-shuffled }

evaluation_steps: 300

search:
  theorems: steps.theorems.jsonl
  # Each prover has to load each file, so only a few that hold many of the theorems are used.
  files:
    - Init/Data/Array/Lemmas.lean
    - Init/Data/BitVec/Lemmas.lean
    - Init/Data/List/Lemmas.lean
    - Init/Data/Nat/Lemmas.lean
    - Init/Data/Option/Lemmas.lean
    - Init/Data/Range/Polymorphic/*Lemmas.lean
    - Init/Data/UInt/*.lean
  limit: 160
  arms: [baseline, auto]
  seeds: [1]
  fixed_tactics: [rfl, simp, simp_all, omega, decide, grind, intro h, constructor]
  options: { k: 8, expansions: 3, max_new_tokens: 24, tactic_timeout: 10, time_limit: 600, workers: 1 }

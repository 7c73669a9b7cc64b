# The experiments of arXiv 2504.19188: all weights of Pythia-2.8B on LeanDojo Benchmark 4, then miniF2F and ProofNet.
# It needs GPUs, and a built Mathlib in ./mathlib4. docs/paper.md leads through it.
data:
  - source: https://zenodo.org/record/8040110/files/leandojo_benchmark_4_v1.tar.gz
    split: train
held_out: 0.01
seeds: [42]
recipe: pythia_full

# The paper chose λ and L for each test set, and tried each with uniform α too.
arms:
  baseline: { preset: baseline }
  minif2f-test: { preset: minif2f-test }
  minif2f-valid: { preset: minif2f-valid }
  proofnet-test: { preset: proofnet-test }
  proofnet-valid: { preset: proofnet-valid }
  minif2f-test-uniform: { preset: [minif2f-test, uniform] }
  minif2f-valid-uniform: { preset: [minif2f-valid, uniform] }
  proofnet-test-uniform: { preset: [proofnet-test, uniform] }
  proofnet-valid-uniform: { preset: [proofnet-valid, uniform] }

search:
  options: { project: mathlib4, k: 64, expansions: 100, time_limit: 600 }

searches:
  minif2f-test-best-first:
    theorems: minif2f
    split: test
    arms: [baseline, minif2f-test, minif2f-test-uniform]
    options: &best-first { normalize_length: true }
  minif2f-valid-best-first:
    { theorems: minif2f, split: validation, arms: [baseline, minif2f-valid, minif2f-valid-uniform], options: *best-first }
  proofnet-test-best-first:
    { theorems: proofnet, split: test, arms: [baseline, proofnet-test, proofnet-test-uniform], options: *best-first }
  proofnet-valid-best-first:
    { theorems: proofnet, split: validation, arms: [baseline, proofnet-valid, proofnet-valid-uniform], options: *best-first }
  minif2f-test-sampling:
    theorems: minif2f
    split: test
    arms: [baseline, minif2f-test]
    options: &sampling { strategy: sampling }
  minif2f-valid-sampling: { theorems: minif2f, split: validation, arms: [baseline, minif2f-valid], options: *sampling }
  proofnet-test-sampling: { theorems: proofnet, split: test, arms: [baseline, proofnet-test], options: *sampling }
  proofnet-valid-sampling: { theorems: proofnet, split: validation, arms: [baseline, proofnet-valid], options: *sampling }

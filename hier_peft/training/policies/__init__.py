"""Training on a prover's own attempts: the runs of the DPO and GRPO recipes."""

"""A seeded, paired study: train each arm with each seed, evaluate, search for proofs, and report."""

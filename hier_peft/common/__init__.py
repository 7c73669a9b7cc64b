"""What the plug-in, the training and the prover all stand on. Nothing here imports torch."""

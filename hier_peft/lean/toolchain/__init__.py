"""Finding and installing Lean, what can be told of a Lake project, and starting their programs."""

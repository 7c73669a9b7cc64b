"""A saved model: loading, quantization, its card and the hub."""

"""NVIDIA GPUs: the forms in which XLA hands convolutions and attention to cuDNN, and cards that are absent."""

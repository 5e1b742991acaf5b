"""Layers of neural networks, apart from those that work on images."""

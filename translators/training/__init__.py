"""Optimizers, loss scaling and gradients of gradients."""

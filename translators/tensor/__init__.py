"""Ops that make, reshape, join, index and sort tensors."""

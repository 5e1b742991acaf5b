"""Ops on sequences, which Paddle describes by LoD."""

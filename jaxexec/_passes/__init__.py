"""Transformations and analyses of the IR."""

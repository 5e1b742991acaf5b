"""Tracing a segment, compiling it with XLA, and keeping the result."""

"""Tracing a segment so that one executable serves every input up to a bound, exactly.

Inputs are padded, and their true sizes are run-time values. Each op's padding rule says which axes of its results are
padded, and masks the margins where the op would read them. A margin may hold anything. An op without a rule, or with
arguments that its rule cannot prove exact, raises `Unpaddable`, and the segment is compiled for each shape instead.
"""

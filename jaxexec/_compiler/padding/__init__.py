"""Tracing a segment so that one executable serves every input up to a bound, exactly.

Inputs are padded, and their true sizes are run-time values. Each op's padding rule says which axes of its results are
padded, and masks a padded region, which may hold anything, where the op would read it. An op with no rule that is exact
for its arguments raises `Unpaddable`, and the segment is compiled for each shape instead.
"""

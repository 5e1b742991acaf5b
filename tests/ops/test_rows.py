"""Each row of `rows/` gives, in jit and in eager mode, what real Paddle gave."""

import pytest
import table
from replay import Replay, assert_same, records

ROWS = [
    pytest.param(family, name, row, form, id=f"{family}/{name}-{form}")
    for family in table.families()
    for name, row in table.rows_of(family).items()
    for form in row.formats
]


@pytest.mark.parametrize(("family", "name", "row", "form"), ROWS)
def test_row(family, name, row, form):
    assert name in records(family, form), f"not recorded: run tests/record.py {family} with Paddle"
    for mode in ("jit", "eager"):
        replay = Replay(family, name, form, mode)
        for _ in range(row.steps):
            results = replay.run(return_numpy=False)
        for fetch, got, want in zip(replay.record.fetch, results, replay.record.expected, strict=True):
            assert_same(got, want, row.tolerance, f"{mode}: {fetch}")
        for variable, want in replay.record.final.items():
            assert_same(replay.read(variable), want, row.tolerance, f"{mode}: {variable}")

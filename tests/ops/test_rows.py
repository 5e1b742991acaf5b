"""Each row of `rows/` gives, in jit and in eager mode, what real Paddle gave."""

import digests
import pytest
import table
from replay import Replay, assert_same, records

# Every third row is compiled, in its newest format, on each run of the tests. The rest is a sweep.
RUNS = [
    pytest.param(
        family,
        name,
        row,
        form,
        mode,
        id=f"{family}/{name}-{form}-{mode}",
        marks=[] if (number % 3, form, mode) == (0, row.formats[-1], "jit") else pytest.mark.sweep,
    )
    for family in table.families()
    for number, (name, row) in enumerate(table.rows_of(family).items())
    for form in row.formats
    for mode in ("jit", "eager")
]


@pytest.mark.parametrize(("family", "name", "row", "form", "mode"), RUNS)
def test_row(family, name, row, form, mode):
    assert name in records(family, form), f"not recorded: run tests/record.py {family} with Paddle"
    replay = Replay(family, name, form, mode)
    for _ in range(row.steps):
        results = replay.run(return_numpy=False)
    for fetch, got, want in zip(replay.record.fetch, results, replay.record.expected, strict=True):
        assert_same(got, want, row.tolerance, fetch)
    for variable, want in replay.record.final.items():
        assert_same(replay.read(variable), want, row.tolerance, variable)


@pytest.mark.parametrize("family", table.families())
def test_no_row_has_changed_since_it_was_recorded(family, form):
    stored = digests.load(family, form)
    rows = {name: row for name, row in table.rows_of(family).items() if form in row.formats}
    changed = [name for name, row in rows.items() if stored.get(name) != digests.of(row)]
    assert not changed, f"with Paddle, run: python tests/record.py {family} {' '.join(changed)}"


def test_a_digest_follows_what_is_recorded():
    def scaled(factor):
        return lambda p, x: x * factor

    x = table.floats(2, 3)
    same = [table.Row(scaled(2), x), table.Row(scaled(2), x.copy(), tolerance=0.1)]
    others = [
        table.Row(scaled(3), x),
        table.Row(scaled(2), x + 1),
        table.Row(scaled(2), x, grad=True),
        table.Row(lambda p, x: x + 2, x),
        table.Row(lambda p, x: x - 2, x),
    ]
    assert len(set(map(digests.of, same))) == 1
    assert len(set(map(digests.of, same + others))) == 1 + len(others)

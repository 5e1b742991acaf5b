"""Symbolic sizes, slices and windows give what plain integers give."""

import itertools
import operator

import numpy as np
import pytest

from jaxexec._core.padding import guards
from jaxexec._core.padding.shapes import ShapeEnv, SymbolicDim, bound_of
from jaxexec._core.windows import windows_over

BOUNDS = (12, 20)


def axes():
    env = ShapeEnv()
    return env, [guards.positive(env.input(number, bound)) for number, bound in enumerate(BOUNDS)]


def values_at(env, sizes, dims):
    """None if the formulas do not serve those sizes."""
    terms = [env.term_of(dim) for dim in dims]
    values = env.formulas.evaluate(sizes)
    return values and [values[term] for term in terms]


def test_equal_products_are_equal():
    _, (h, w) = axes()
    assert (h * 4) * (w * 3) == 2 * w * 6 * h != 12 * h * h
    assert (h * w * 6 // (2 * h), h * 6 % 3, h * 0) == (3 * w, 0, 0)
    assert isinstance(h * 3 % 2, SymbolicDim)


def test_sums_and_quotients_have_a_normal_form():
    _, (h, w) = axes()
    assert (h + 1) + (w - 3) == w + h - 2 and (h + w) - w == h and 2 * h + 4 == (h + 2) * 2 != h + 14
    assert (h - 1) // 2 + 1 == (h + 1) // 2 and ((h + 1) // 2 + 1) // 2 == (h + 3) // 4 != (h + 2) // 4
    assert (4 * h + 3) // 2 == 2 * h + 1 and (2 * h + 1) // 4 == h // 2


def test_sizes_that_are_paired_become_one():
    env, (h, w) = axes()
    half = guards.positive((h + 1) // 2)
    area = 2 * half * w
    assert area != h * w
    guards.same(2 * half, h)
    assert area == h * w and values_at(env, [8, 3], [area]) == [24] and values_at(env, [7, 3], [area]) is None
    assert guards.same(w, 20) == 20 and area == 20 * h and values_at(env, [8, 3], [area]) is None


def test_a_factor_that_may_be_zero_does_not_cancel():
    env, (h, w) = axes()
    quotient = w * (h - 5) // (h - 5)
    assert values_at(env, [6, 7], [quotient]) == [7] and values_at(env, [5, 7], [quotient]) is None


def test_random_arithmetic(draw):
    random, served = np.random.RandomState(draw), 0
    operations = [operator.add, operator.sub, operator.mul, operator.mul, operator.floordiv, operator.mod]
    for _ in range(300):
        (env, dims), sizes = axes(), [int(random.randint(1, bound + 1)) for bound in BOUNDS]
        dims, want = [*dims, 1, 2, 6, -3], [*sizes, 1, 2, 6, -3]
        for _ in range(10):
            operation, (a, b) = random.choice(operations), random.randint(len(dims), size=2)
            if want[b] and getattr(dims[b], "bound", dims[b]):
                dims.append(operation(dims[a], dims[b]))
                want.append(operation(want[a], want[b]))
            if want[a] == want[-1] and bound_of(dims[a]) == bound_of(dims[-1]):
                env.require_equal(dims[a], dims[-1])
        got = values_at(env, sizes, dims)
        assert got in (want, None)
        served += bool(got)
    assert served > 290


def test_slices():
    ends, served = [0, 1, 3, 11, 40, -1, -4, -40, guards.ENDLESS], 0
    for first, last, step, size in itertools.product(ends, ends, (1, 2, 3), (1, 5, 12)):
        env, (h, _) = axes()
        want = range(size)[first:last:step]
        if got := values_at(env, [size, 1], guards.sliced(h, first, last, step)):
            assert max(got[1], 0) == len(want) and (not want or got[0] == want[0]), (first, last, step, size)
        served += bool(got)
        assert got or size != BOUNDS[0]
    assert served > 500


@pytest.mark.parametrize("algorithm", ["EXPLICIT", "SAME", "VALID"])
def test_windows(algorithm):
    for size, stride, dilation, length in itertools.product((1, 2, 3), (1, 2, 3), (1, 2), range(5, 13)):
        env, (h, _) = axes()
        plain, padded = (windows_over([n], [size], [stride], [dilation], [2, 1], algorithm)[0] for n in (length, h))
        starts = [at for at in range(-plain.before, 99, stride) if at + dilation * (size - 1) < length + plain.after]
        assert plain.places(length) == len(starts) and (algorithm != "SAME" or len(starts) == -(-length // stride))
        assert 0 <= length - plain.covered(len(starts)) < stride
        assert values_at(env, [length, 1], [padded.before, padded.places(h)]) == [plain.before, len(starts)]

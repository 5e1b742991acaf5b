"""The figures by which `bench` compares a precision's outputs with float32's."""

from dataclasses import astuple

import numpy as np
import pytest
from numpy import inf, nan

from jaxexec._core.vartype import BFLOAT16
from jaxexec.cli._outputs import difference


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("got", "wanted", "figures"),
    [
        ([[0.0, 0, 4, 5]], [[0.0, 0, 4, 4]], (0.25, 1, None)),
        ([[1.0, 5], [10.0, 2010]], [[0.0, 4], [0.0, 2000]], (0.5, 10, None)),
        ([np.array([1, 5], BFLOAT16)], [np.array([0, 4], BFLOAT16)], (0.5, 1, None)),
        ([[1j, 4 + 1j]], [[0j, 4]], (0.5, 1, None)),
        ([-5.0], [-4.0], (0.25, 1, None)),
        ([[0.0, nan, inf]], [[0.0, nan, inf]], (0, 0, None)),
        ([[1.0], [nan, 1]], [[1.0], [0.0, 1]], (nan, nan, None)),
        ([[1.0]], [[0.0]], (inf, 1, None)),
        ([[1, 2], True, ["a"]], [[1, 3], True, ["a"]], (None, None, 0.25)),
        ([[], np.zeros(0, int)], [[], np.zeros(0, int)], (None, None, None)),
    ],
    ids=["one", "the worst", "bfloat16", "complex", "constant", "same NaN", "new NaN", "zero", "discrete", "empty"],
)
def test_the_figures(got, wanted, figures):
    got, wanted = ({f"y{n}": np.asarray(value) for n, value in enumerate(side)} for side in (got, wanted))
    np.testing.assert_equal(astuple(difference(got, wanted)), (*figures, []))


def test_outputs_of_another_shape_are_named_and_left_out():
    got = {"boxes": np.ones((2, 6)), "count": np.array([2]), "steps.1": np.ones(1)}
    found = difference(got, {"boxes": np.ones((0, 6)), "count": np.array([0])})
    assert astuple(found)[:3] == (None, None, 1)
    assert found.reshaped == ["boxes is [2, 6] instead of [0, 6]", "steps.1 is [1] instead of absent"]

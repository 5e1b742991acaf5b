"""The CPU's own forms of training ops give what the plain rules give."""

import re

import numpy as np
import pytest
from programs import Builder
from table import floats


def assert_jit_matches_eager(op_type, x, weight_shapes, out="Out", **attrs):
    """Run an op and its grad op. The op's result also serves as its gradient."""
    b = Builder()
    first, *others = weight_shapes
    inputs = {first: b.input("x", x.shape)} | {slot: b.weight(*weight_shapes[slot]) for slot in others}
    result = b.op(op_type, inputs, (-1,) * x.ndim, out, **attrs)
    grads = {f"{slot}@GRAD": b.var(var.shape) for slot, var in inputs.items()}
    b.op(f"{op_type}_grad", inputs | {out: result, f"{out}@GRAD": result}, out=grads, **attrs)
    fetches = [var.name for var in (result, *grads.values())]
    jit, eager = (b.runner(*fetches, mode=mode) for mode in ("jit", "eager"))
    for got, want in zip(jit(x=x), eager(x=x), strict=True):
        np.testing.assert_allclose(got, want, atol=5e-5 * np.abs(want).max())
    (segment,) = jit.executor.prepare(b.program(), {"x": x}, fetches, scope=jit.scope).segments
    assert not re.search(r"stablehlo\.(convolution|reduce_window|select_and_scatter)", segment.stablehlo)


@pytest.mark.parametrize(
    ("filter", "attrs"),
    [
        ((5, 4, 1, 1), {"strides": [2, 2]}),
        ((5, 3, 3, 2), {"strides": [2, 1], "paddings": [1, 2], "dilations": [1, 2]}),
        ((4, 1, 3, 2), {"groups": 4, "strides": [2, 3], "paddings": [3, 1], "dilations": [1, 2]}),
    ],
)
def test_convolution(filter, attrs):
    x = floats(2, filter[1] * attrs.get("groups", 1), 8, 9)
    assert_jit_matches_eager("conv2d", x, {"Input": None, "Filter": filter}, "Output", **attrs)


@pytest.mark.parametrize(("size", "stride", "padding"), [([2, 2], [2, 2], 0), ([3, 3], [2, 1], 1), ([2, 1], [3, 2], 0)])
def test_max_pool_gives_a_tie_to_the_first(size, stride, padding):
    window = {"ksize": size, "strides": stride, "paddings": [padding] * 2}
    x = floats(2, 3, 7, 8).round()
    assert_jit_matches_eager("pool2d", x, {"X": None}, pooling_type="max", **window)

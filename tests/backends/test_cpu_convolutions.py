"""The CPU's rewritten convolutions give the results of the plain ones, which eager mode runs."""

import itertools

import numpy as np
import pytest
from jax import lax
from networks import top_down
from programs import Builder
from replay import assert_same
from table import floats

from jaxexec._backends.cpu_xla import tuning
from jaxexec._backends.cpu_xla.ops import convolution

pytestmark = pytest.mark.usefixtures("on_xla")


def is_rewritten(b, out, **feed):
    """Checks the result, and tells whether the 12 widened channels were spared."""
    run = b.runner(out)
    assert_same(run(**feed)[0], b.runner(out, mode="eager")(**feed)[0])
    (executable,) = run.executor._target.cache.values()
    return ",10,6,12]" not in executable.compiled.as_text()


@pytest.mark.sweep
@pytest.mark.parametrize("gate", [None, "plain", "residual"])
@pytest.mark.parametrize(
    ("coarse", "fine"), [(1, (1, 4, 10, 6)), (3, (3, 4, 10, 6)), (1, (2, 4, 10, 6)), (2, (1, 4, 1, 1))]
)
def test_a_step_of_a_pyramid(gate, coarse, fine):
    b = Builder()
    out = top_down(b, b.input("coarse", (-1, 3, -1, -1)), b.input("fine", (-1, 4, -1, -1)), gate)
    assert is_rewritten(b, out, coarse=floats(coarse, 3, 5, 3), fine=floats(*fine) + 0.5)


@pytest.mark.parametrize(("kind", "is_linear"), [("avg", True), ("max", False)])
def test_only_a_mean_is_taken_before_widening(kind, is_linear):
    b = Builder()
    widened = b.conv(b.input("x", (-1, 4, -1, -1)), 12, 1)
    out = b.op("pool2d", {"X": widened}, pooling_type=kind, ksize=[1, 1], global_pooling=True)
    assert is_rewritten(b, out, x=floats(2, 4, 10, 6)) == is_linear


@pytest.mark.sweep
@pytest.mark.parametrize(("channels", "groups"), [(3, 1), (4, 4), (8, 2), (tuning.MIN_UNFOLDED_CHANNELS, 1)])
def test_maps_that_are_smaller_than_their_padding(channels, groups):
    random = np.random.RandomState(channels)
    cases = [
        (size, window, stride, dilation, (before, after))
        for size, window, stride, dilation, before, after in itertools.product(
            (1, 2, 3), (2, 3, 5), (1, 2, 3), (1, 2), range(5), range(5)
        )
        if size + before + after > (window - 1) * dilation
    ]
    for number in random.choice(len(cases), 8, replace=False):
        size, window, stride, dilation, padding = cases[number]
        x, filter = floats(1, size, 4, channels), floats(window, 3, channels // groups, 4)
        attrs = {"strides": (stride, 1), "dilations": (dilation, 1), "groups": groups}
        got = convolution.conv2d(x, filter, paddings=(*padding, 1, 1), **attrs)
        want = lax.conv_general_dilated(
            x, filter, (stride, 1), [padding, (1, 1)], None, (dilation, 1), ("NHWC", "HWIO", "NHWC"), groups
        )
        assert_same(got, np.asarray(want), name=str(cases[number]))

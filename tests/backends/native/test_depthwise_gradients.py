"""The gradients of depthwise convolutions on one image that is large enough to run in strips."""

import numpy as np
import pytest
from calls import Call, Together, draws, w
from native_cases import image
from native_fixtures import kernels  # noqa: F401


@pytest.mark.parametrize(("stride", "dilation"), [(1, 1), (2, 1), (3, 2)])
def test_strips_give_what_the_rule_does(stride, dilation, kernels):
    random = np.random.RandomState(0)
    args = {"x": image, "filter": w(19, 1, 5, 3), "groups": 19, "paddings": (2, 1)}
    args |= {"strides": (stride, 2), "dilations": (dilation, 1)}
    grad = Call("tanh", x=Call("conv2d", **args))
    calls = [
        one
        for results in ((1, 0), (0, 1))
        for one in draws(Call("conv2d_grad", results=results, out_grad=grad, **args), random)
    ]
    given = [random.uniform(-1, 1, (1, 19, 601, 90)).astype("float32")]
    for got, want in zip(
        Together(calls, [image], rewritten=True, native=True).run(given), Together(calls, [image]).run(given)
    ):
        np.testing.assert_allclose(got, want, atol=2e-5 * abs(want).max())

"""Layers that are large enough to be cut into parts and pieces, Winograd's zeros and outliers, and bfloat16."""

import jax
import ml_dtypes
import numpy as np
import pytest
from calls import Call, Together, draws
from native_fixtures import dots, instruction_sets, kernels  # noqa: F401

from jaxexec._core.ir import Type, Value

FLOAT32 = np.dtype("float32")


class Layer:
    """A channels-last convolution with seeded operands, which a test may change in place."""

    def __init__(self, shape, outputs, window=(3, 3), stride=1, dilation=1, padding=1):
        self.attributes = {"strides": (stride,) * 2, "dilations": (dilation,) * 2, "paddings": (padding,) * 2}
        sizes = [
            (size + 2 * padding - dilation * (taps - 1) - 1) // stride + 1 for size, taps in zip(shape[1:], window)
        ]
        shapes = shape, (outputs, shape[3], *window), (shape[0], *sizes, outputs)
        self.random = np.random.default_rng(0)
        self.x, self.filter, self.grad = (self.random.standard_normal(one, FLOAT32) for one in shapes)

    def plain(self):
        """The result and the two gradients, tap by tap in float64."""
        stride, dilation, padding = (pair[0] for pair in self.attributes.values())
        x, grad = np.pad(self.x.astype(float), [(0, 0), *[(padding, padding)] * 2, (0, 0)]), self.grad.astype(float)
        out, x_grad, filter_grad = np.zeros_like(grad), np.zeros_like(x), np.zeros(self.filter.shape)
        with np.errstate(invalid="ignore"):
            for tap in np.ndindex(self.filter.shape[2:]):
                seen = (
                    ...,
                    *(
                        slice(i * dilation, i * dilation + (n - 1) * stride + 1, stride)
                        for i, n in zip(tap, grad.shape[1:])
                    ),
                    slice(None),
                )
                out += np.tensordot(x[seen], self.filter[..., *tap], (3, 1))
                x_grad[seen] += np.tensordot(grad, self.filter[..., *tap], 1)
                filter_grad[..., *tap] = np.tensordot(grad, x[seen], [(0, 1, 2)] * 2)
        return out, x_grad[:, padding : padding + self.x.shape[1], padding : padding + self.x.shape[2]], filter_grad

    def native(self, library, precision="float32"):
        """The same three, and the names of the kernels that ran."""
        arrays = self.x, self.filter, self.grad
        feeds = x, filter, grad = [Value("feed", Type(dtype=FLOAT32, shape=array.shape)) for array in arrays]
        args = {"x": x, "filter": filter, "data_format": "NHWC", **self.attributes}
        calls = Call("conv2d", **args), Call("conv2d_grad", results=(1, 1), out_grad=grad, **args)
        step = Together(
            [draws(call, np.random)[0] for call in calls], feeds, rewritten=True, native=True, precision=precision
        )
        with library.profiling() as timings:
            results = jax.block_until_ready(step.run(arrays))
        return list(map(np.asarray, results)), {timing.kernel for timing in timings}


def assert_close(got, want, note):
    for pair in zip(got, want, strict=True):
        np.testing.assert_allclose(*pair, rtol=0, atol=2e-5 * pair[1].std(), err_msg=note)


@pytest.mark.parametrize(
    ("layer", "kernel"),
    [
        (((5, 30, 33, 70), 37), "winograd_filter_grad"),
        (((9, 32, 33, 16), 17), "winograd_filter_grad"),  # the convolutions take a sample at a time
        (((4, 24, 24, 33), 70, (3, 3), 1, 2, 2), "winograd_filter_grad"),
        (((2, 22, 24, 64), 64, (5, 4)), "winograd_filter_grad"),
        (((2, 31, 32, 64), 64, (7, 6), 2), "winograd_filter_grad"),
        (((3, 17, 19, 384), 270, (1, 1), 1, 1, 0), "filter_grad"),
        (((9, 30, 31, 50), 9, (3, 3), 2), "conv_transposed"),  # a few samples at a time
        (((2, 121, 90, 50), 9, (3, 3), 2), "conv_transposed"),  # a band of rows at a time
    ],
)
def test_a_large_layer_has_the_plain_gradients_on_any_threads(layer, kernel, kernels, monkeypatch):
    layer = Layer(*layer)
    want = layer.plain()
    got, ran = layer.native(kernels)
    assert kernel in ran
    assert_close(got, want, kernels.isa)
    monkeypatch.setenv("JAXEXEC_THREADS", "1")
    for pair in zip(layer.native(kernels)[0], got):
        np.testing.assert_array_equal(*pair)


def test_a_tap_whose_terms_are_all_zero_has_no_gradient(kernels, instruction_sets):
    """An optimizer would magnify the noise of dead channels, and of those that are never active together."""
    layer = Layer((4, 16, 16, 48), 64)
    for array in layer.x, layer.grad:
        array *= layer.random.random(array.shape) < 0.03
        array[..., 5] = 0
    want = layer.plain()[2]
    assert 0.3 < (want == 0).mean() < 0.7
    for isa in instruction_sets():
        (*_, got), ran = layer.native(kernels)
        assert "winograd_filter_grad" in ran and not got[want == 0].any(), isa
        np.testing.assert_allclose(got, want, atol=2e-5)


def test_a_tap_that_sees_only_padding_has_no_gradient(kernels, instruction_sets):
    layer = Layer((16, 3, 38, 48), 64, (7, 7), padding=3)
    want = layer.plain()[2]
    assert not want[:, :, (0, 6)].any()
    for isa in instruction_sets():
        (*_, got), ran = layer.native(kernels)
        assert "winograd_filter_grad" in ran
        assert not got[:, :, (0, 6)].any(), isa
        assert_close([got], [want], isa)


@pytest.mark.parametrize(("outlier", "channels"), [(1e7, 7), (-1e9, slice(None)), (np.inf, 7), (np.nan, 7)])
def test_an_outlier_reaches_only_the_taps_that_see_it(outlier, channels, kernels, instruction_sets):
    layer = Layer((4, 16, 16, 48), 64)
    layer.x[1, 0, 15, channels] = outlier
    want = layer.plain()[2]
    assert abs(want[:, 7, 2]).max() < 200
    for isa in instruction_sets():
        (*_, got), ran = layer.native(kernels)
        assert "winograd_filter_grad" in ran
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-3, err_msg=isa)


@pytest.mark.parametrize("missing", [-9999, -1e9])
def test_missing_data_that_the_loss_ignores_reaches_no_tap(missing, kernels, instruction_sets):
    """It fills most of the image, so it is no outlier."""
    layer = Layer((4, 16, 40, 48), 64)
    layer.x[:, :, 6:], layer.grad[:, :, 5:] = missing, 0
    want = layer.plain()[2]
    for isa in instruction_sets():
        (*_, got), ran = layer.native(kernels)
        assert "winograd_filter_grad" in ran
        assert_close([got], [want], isa)


@pytest.mark.parametrize("layer", [((3, 17, 19, 37), 70, (1, 1), 1, 1, 0), ((2, 21, 18, 33), 35, (3, 3), 2)])
def test_bfloat16_rounds_only_the_factors(layer, kernels, dots):
    given, rounded = Layer(*layer), Layer(*layer)
    for array in rounded.x, rounded.filter, rounded.grad:
        array[...] = array.astype(ml_dtypes.bfloat16)
    want = rounded.plain()
    for dot in dots("bfloat16"):
        assert_close(given.native(kernels, "bfloat16")[0], want, dot)

"""Winograd runs only where nobody can tell: zeros, whole numbers and ties are those of the plain sums."""

import numpy as np
import pytest
from native_fixtures import instruction_sets, kernels  # noqa: F401
from numpy.lib.stride_tricks import sliding_window_view
from programs import Builder

from jaxexec._backends.cpu_native import library

SHAPE = (1, 24, 30, 37)


def layer(outputs=40):
    """A convolution that suits Winograd, and its filter, which may be changed in place."""
    b = Builder()
    out = b.conv(b.input("x", SHAPE), outputs)
    return b, out, *b.weights.values()


def windows_of(x):
    return sliding_window_view(np.pad(x[0], ((0, 0), (1, 1), (1, 1))), (3, 3), (1, 2))


def convolved(x, filter):
    return np.einsum("cyxij,ocij->oyx", windows_of(x).astype(float), filter, optimize=True)[None]


def noise(b):
    return b.random.uniform(-1, 1, SHAPE).astype("float32")


def test_whole_numbers_stay_whole(instruction_sets):
    b, out, filter = layer()
    filter[...] = b.random.randint(-99, 100, filter.shape)
    x = b.random.randint(0, 256, SHAPE).astype("float32")
    for isa in instruction_sets():
        np.testing.assert_array_equal(b.model(out)(x)[0], convolved(x, filter), isa)


@pytest.mark.parametrize(("weights", "pixels"), [(0.02, 0.5), (0.6, 0.02)])
def test_a_sparse_filter_gives_exact_zeros(weights, pixels, instruction_sets):
    b, out, filter = layer()
    filter *= b.random.rand(*filter.shape) < weights
    x = noise(b) * (b.random.rand(*SHAPE) < pixels)
    zeros = convolved(x, filter) == 0
    assert zeros.sum() > 1000
    for isa in instruction_sets():
        np.testing.assert_array_equal(b.model(out)(x)[0] == 0, zeros, isa)


def test_equal_windows_side_by_side_give_equal_results(instruction_sets):
    b, out, filter = layer()
    x, colours = noise(b), b.random.uniform(-1, 1, (3, SHAPE[1], 1, 1))
    x[0, :, :17, :21], x[0, :, :17, 21:], x[0, :, 5:7, 5:9] = colours  # two blank areas, and ink
    x[0, :, 18:23, 3:30] = x[0, :, 18:23, 3:4]  # ruled lines
    x[0, :, 23:, 31:] = 0
    for shift in range(1, 6):
        x[0, :, 23 + shift, 2 + shift : 12 + shift] = x[0, :, 23, 2:12]  # hatching
    windows = windows_of(x).transpose(1, 2, 0, 3, 4).reshape(*SHAPE[2:], -1)
    for isa in instruction_sets():
        (got,) = b.model(out)(x)
        np.testing.assert_allclose(got, convolved(x, filter), atol=1e-5, err_msg=isa)
        pixels = got[0].transpose(1, 2, 0)
        assert not pixels[~windows.any(-1)].any()
        for shift in (0, 1), (1, 0), (1, 1), (1, -1):
            ties = (windows == np.roll(windows, shift, (0, 1))).all(-1)
            assert ties.sum() > 300 and (pixels == np.roll(pixels, shift, (0, 1)))[ties].all(), (isa, shift)


@pytest.mark.parametrize("brightness", [1, 10, 30, 100, 2000, 1e9, np.inf, np.nan])
def test_a_bright_pixel_costs_the_results_beside_it_no_accuracy(brightness, instruction_sets):
    b, out, filter = layer()
    x, is_beside = noise(b), np.ones(SHAPE[2:], bool)
    want = convolved(x, filter)
    for row, column in np.ndindex(4, 4):  # at each place in a tile
        y, z = 2 + 5 * row, 2 + 9 * column
        x[0, 3, y, z], is_beside[y - 1 : y + 2, z - 1 : z + 2] = brightness, False
    for isa in instruction_sets():
        (got,) = b.model(out)(x)
        np.testing.assert_allclose(got[..., is_beside], want[..., is_beside], rtol=0, atol=2e-5, err_msg=isa)


# The sizes, strides and dilations of a window, each down and across.
WINDOWS = [
    ((9, 9), (1, 1), (1, 1)),
    ((5, 7), (1, 1), (1, 1)),
    ((2, 4), (1, 1), (1, 1)),
    ((3, 3), (1, 1), (2, 3)),
    ((5, 5), (2, 2), (1, 1)),
    ((7, 3), (3, 1), (1, 2)),
    ((1, 7), (1, 1), (1, 1)),
    ((6, 1), (1, 2), (2, 1)),
    ((2, 11), (2, 1), (1, 1)),
]


class Layer:
    """A convolution with any window, which neither the passes nor the planner take for another kernel."""

    def __init__(self, window, outputs=70):
        self.sizes, self.strides, self.dilations = window
        self.b, self.shape = (b := Builder()), (1, 64, 41, 46)
        self.paddings = [size // 2 * dilation for size, dilation in zip(self.sizes, self.dilations)]
        spread = (3 / np.prod([64, *self.sizes])) ** 0.5
        inputs = {
            "Input": b.input("x", self.shape),
            "Filter": b.weight(outputs, 64, *self.sizes, low=-spread, high=spread),
        }
        attributes = {name: list(getattr(self, name)) for name in ("strides", "dilations", "paddings")}
        self.out = b.op("conv2d", inputs, (1, outputs, -1, -1), "Output", **attributes)

    def windows(self, x):
        reach = [(size - 1) * dilation + 1 for size, dilation in zip(self.sizes, self.dilations)]
        padded = np.pad(x[0], [(0, 0), *((margin, margin) for margin in self.paddings)])
        steps = (slice(None, None, step) for step in (*self.strides, *self.dilations))
        seen = sliding_window_view(padded, reach, (1, 2))[:, *steps].transpose(1, 2, 0, 3, 4)
        return seen.reshape(*seen.shape[:2], -1)

    def __call__(self, x, kernels):
        kernels.has_adders = False
        with kernels.profiling() as timings:
            (got,) = self.b.model(self.out)(x)
        assert any(timing.kernel.startswith("winograd") for timing in timings)
        return got[0].transpose(1, 2, 0)


@pytest.mark.parametrize("window", WINDOWS, ids=str)
def test_every_window_keeps_its_accuracy_zeros_and_ties(window, kernels, instruction_sets):
    layer = Layer(window)
    x, (filter,) = layer.b.random.uniform(-1, 1, layer.shape).astype("float32"), layer.b.weights.values()
    x[0, :, :16, :18], x[0, :, 29:, 26:] = x[0, :, :1, :1], 0  # blank areas
    x[0, :, 17:28, :24], x[0, :, :24, 33:] = x[0, :, 17:28, :1], x[0, :, :1, 33:]  # ruled lines
    x[0, 3, 36, 5], x[0, 5, 30, 18], x[0, 0, 7, 25] = 100, 1e9, np.nan
    windows = layer.windows(x)
    want = windows.astype(float) @ filter.reshape(len(filter), -1).T
    typical = np.sqrt(np.square(windows, dtype=float).mean(-1, keepdims=True))
    for isa in instruction_sets():
        got = layer(x, kernels)
        np.testing.assert_array_equal(np.isnan(got), np.isnan(want), isa)
        assert not (abs(got - want) > 3e-5 * typical).any(), isa
        for shift in (0, 1), (1, 0), (1, 1), (1, -1):
            ties = (windows == np.roll(windows, shift, (0, 1))).all(-1)
            assert ties.any() and (got == np.roll(got, shift, (0, 1)))[ties].all(), (isa, shift)


def max_pool(b, x):
    return b.op("pool2d", {"X": x}, pooling_type="max", ksize=[3, 3], paddings=[1, 1])


def arg_max(b, x, axis):
    return b.op("arg_max", {"X": x}, kind="int64", axis=axis)


def indices_of_pool(b, x):
    outputs = {"Mask": b.var(x.shape, "int32"), "Out": b.var(x.shape)}
    return b.op("max_pool2d_with_index", {"X": x}, out=outputs, ksize=[2, 2], strides=[2, 2])


def in_a_branch(b, x):
    out = b.var(x.shape)
    outer, b.block = b.block, b.message.blocks.add(idx=1, parent_idx=0)
    b.op("sign", {"X": x}, out={"Out": out})
    b.block = outer
    inputs = {"Cond": b.op("cast", {"X": b.input("on", (1,))}, kind="bool", in_dtype=5, out_dtype=0), "Input": x}
    return b.op("conditional_block", inputs, out={"Out": out}, sub_block=1, is_scalar_condition=True)


# What follows two convolutions, and how many of them it leaves to Winograd.
ENDINGS = {
    "smooth": (2, lambda b, x: b.op("elementwise_div", {"X": max_pool(b, x), "Y": b.weight(1)})),
    "dense layer": (2, lambda b, x: arg_max(b, b.linear(b.op("reduce_mean", {"X": x}, (1, 16), dim=[2, 3]), 5), 1)),
    "size": (2, lambda b, x: b.op("reshape2", {"X": x, "Shape": b.op("shape", {"Input": x}, (4,), kind="int32")})),
    "sign": (1, lambda b, x: b.op("sign", {"X": b.op("tanh", {"X": x})})),
    "root": (1, lambda b, x: b.op("sqrt", {"X": x})),
    "divisor": (1, lambda b, x: b.op("elementwise_div", {"X": b.weight(1), "Y": x})),
    "cast": (1, lambda b, x: b.op("cast", {"X": x}, kind="int32", in_dtype=5, out_dtype=2)),
    "threshold": (1, lambda b, x: b.op("greater_than", {"X": x, "Y": b.weight(1)}, kind="bool")),
    "on the host": (1, lambda b, x: b.op("where_index", {"Condition": x}, (-1, 4), kind="int64")),
    "in a branch": (1, in_a_branch),
    "labels": (1, lambda b, x: arg_max(b, b.op("softmax", {"X": x}, axis=1), 1)),
    "labels last": (1, lambda b, x: arg_max(b, b.op("transpose2", {"X": x}, (1, -1, -1, 16), axis=[0, 2, 3, 1]), -1)),
    "brightest column": (0, lambda b, x: arg_max(b, x, 3)),
    "keypoints": (0, lambda b, x: arg_max(b, b.op("reshape2", {"X": x}, (16, -1), shape=[16, -1]), 1)),
    "peaks": (0, lambda b, x: b.op("equal", {"X": x, "Y": max_pool(b, x)}, kind="bool")),
    "unpooling": (0, indices_of_pool),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_the_graph_forbids_it_before_an_op_that_would_show_its_rounding(ending):
    b, (left, finish) = Builder(), ENDINGS[ending]
    first = b.op("relu", {"X": b.conv(b.input("x", SHAPE), 32)})
    model = b.model(finish(b, b.conv(first, 16)))
    with library.library().profiling() as timings:
        model(*(noise(b), np.ones(1, "float32"))[: len(model.inputs)])
    used = [timing.kernel for timing in timings if timing.op == "conv2d" and timing.window == "3x3"]
    assert used == ["winograd"] * left + ["conv"] * (2 - left)

"""Seeded networks that are large enough for the planner's choices: strips, Winograd, threads and blocks of depth."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from native_fixtures import dots, instruction_sets, kernels  # noqa: F401
from programs import Builder

import jaxexec


def activated(b, x):
    bias = b.weight(x.shape[1], low=-0.2, high=0.2)
    return b.op(
        b.random.choice(["relu", "hard_swish", "swish"]), {"X": b.op("elementwise_add", {"X": x, "Y": bias}, axis=1)}
    )


def inverted_residual(b, x):
    wide = activated(b, b.conv(x, int(b.random.randint(30, 100)), 1))
    wide = activated(b, b.conv(wide, wide.shape[1], int(b.random.choice([3, 5])), groups=wide.shape[1]))
    return b.op("elementwise_add", {"X": b.conv(wide, x.shape[1], 1), "Y": x})


def gated(b, x):
    means = b.op("pool2d", {"X": x}, pooling_type="avg", global_pooling=True, ksize=[1, 1])
    return b.op("elementwise_mul", {"X": x, "Y": b.op("hard_sigmoid", {"X": b.conv(means, x.shape[1], 1)})})


def down_and_up(b, x):
    low = activated(b, b.conv(b.op("pool2d", {"X": x}, pooling_type="max", ksize=[3, 3], strides=[2, 2]), 40))
    if b.random.rand() < 0.5:
        return b.conv(
            b.op("nearest_interp_v2", {"X": low}, scale=[2.0, 2.0], interp_method="nearest", align_corners=False), 20
        )
    side = int(b.random.choice([2, 3]))
    inputs = {"Input": low, "Filter": b.weight(40, 17, side, side, low=-0.2, high=0.2)}
    return b.op("conv2d_transpose", inputs, (-1, 17, -1, -1), "Output", strides=[2, 2])


def joined(b, x):
    parts = [activated(b, b.conv(x, 24)), x, b.conv(x, 7, 3, dilations=[2, 2], padding=2)]
    return b.conv(b.op("concat", {"X": parts}, (-1, 31 + x.shape[1], -1, -1), axis=1), 32, 1)


def network(seed):
    b = Builder(seed)
    x = activated(b, b.conv(b.input("x", (-1, 3, -1, -1)), 24, stride=int(b.random.randint(1, 3))))
    for block in b.random.permutation([inverted_residual, gated, down_and_up, joined]):
        x = block(b, x)
    return b, b.conv(activated(b, b.conv(x, 16, stride=2)), 5, 1)


def assert_close(got, want, note=""):
    np.testing.assert_allclose(got, want, rtol=0, atol=1e-4 * abs(want).max(), err_msg=note)


@pytest.mark.parametrize("shape", [(1, 3, 157, 131), (5, 3, 40, 70)])
def test_a_network_is_as_on_xla(shape, draw, instruction_sets):
    b, out = network(draw + shape[0])
    x = b.random.uniform(-1, 1, shape).astype("float32")
    (want,) = b.model(out, mode="eager")(x)
    for isa in instruction_sets():
        assert_close(b.model(out)(x)[0], want, isa)


@pytest.mark.parametrize("precision", ["bfloat16", "int8"])
def test_a_narrow_network_is_close_to_float32(precision, draw, dots):
    b, out = network(draw)
    x = b.random.uniform(-1, 1, (1, 3, 120, 75)).astype("float32")
    (want,) = b.model(out, mode="eager")(x)
    for dot in dots(precision):
        np.testing.assert_allclose(
            b.model(out, precision=precision)(x)[0], want, atol=0.03 * abs(want).max(), err_msg=dot
        )


@pytest.mark.parametrize(("rows", "depth", "columns"), [(1, 700, 900), (53, 2100, 150), (700, 33, 70)])
def test_large_products_are_as_numpys(rows, depth, columns, instruction_sets):
    b = Builder()
    x, y = b.input("x", (-1, depth)), b.input("y", (-1, depth))
    outs = b.linear(x, columns), b.op("matmul_v2", {"X": x, "Y": y}, trans_y=True)
    given = [b.random.uniform(-1, 1, (size, depth)).astype("float32") for size in (rows, columns)]
    weight, bias = b.weights.values()
    for isa in instruction_sets():
        dense, product = b.model(*outs)(*given)
        assert_close(dense, given[0] @ weight + bias, isa)
        assert_close(product, given[0] @ given[1].T, isa)


# The input's channels and width, the outputs, and the window's size, stride and dilation.
LAYERS = [
    (4, 1500, 4, 7, 1, 5),
    (3, 700, 8, 3, 2, 1),
    (70, 300, 2, 3, 1, 1),
    (3, 900, 16, 3, 2, 1),
    (20, 9, 40, 4, 1, 2),
]


@pytest.mark.parametrize("sizes", LAYERS, ids=str)
@pytest.mark.parametrize("data_format", ["NCHW", "NHWC"])
def test_a_layer_of_few_channels_is_cut_into_pieces(sizes, data_format, instruction_sets):
    b, (channels, width, outputs, size, stride, dilation) = Builder(), sizes
    x = b.random.uniform(-1, 1, (2, channels, 23, width)).astype("float32")
    options = {"dilations": [1, dilation], "data_format": data_format}
    image = b.input("x", x.shape)
    out = b.conv(image, outputs, size, stride, **options)
    if data_format == "NHWC":
        x = x.transpose(0, 2, 3, 1).copy()
        b.block.vars[0].type.lod_tensor.tensor.dims[:] = x.shape
    (want,) = b.model(out, mode="eager")(x)
    for isa in instruction_sets():
        assert_close(b.model(out)(x)[0], want, isa)


def test_samples_that_run_apart_each_get_what_they_share(instruction_sets):
    b = Builder()
    table = b.op("tanh", {"X": b.linear(b.input("positions", (1, 90, 8)), 128)})
    out = b.linear(b.op("elementwise_add", {"X": b.linear(b.input("x", (5, 90, 100)), 128), "Y": table}), 100)
    given = [b.random.uniform(-1, 1, shape).astype("float32") for shape in ((1, 90, 8), (5, 90, 100))]
    (want,) = b.model(out, mode="eager")(*given)
    for isa in instruction_sets():
        assert_close(b.model(out)(*given)[0], want, isa)


@pytest.mark.parametrize("outlier", [1e9, np.inf, np.nan])
def test_a_pixel_reaches_only_the_results_whose_windows_hold_it(outlier, instruction_sets):
    """Winograd's transforms would spread it over a tile."""
    b = Builder()
    out = b.conv(b.input("x", (1, 150, 22, 26)), 70)
    x = b.random.uniform(-1, 1, (1, 150, 22, 26)).astype("float32")
    (want,) = b.model(out, mode="eager")(x)
    x[0, 3, 9, 14] = outlier
    for isa in instruction_sets():
        (got,) = b.model(out)(x)
        assert not (abs(got[0, :, 8:11, 13:16]) < 1e3).all(axis=0).any()
        got[0, :, 8:11, 13:16] = want[0, :, 8:11, 13:16]
        assert_close(got, want, isa)


def test_threads_may_call_at_once(kernels):
    b, out = network(0)
    model = b.model(out)
    inputs = [b.random.uniform(-1, 1, (1, 3, side, 48)).astype("float32") for side in (64, 32, 48, 40)]
    wanted = [model(x)[0] for x in inputs]
    with ThreadPoolExecutor(len(inputs)) as pool:
        for (got,), want in zip(pool.map(model, inputs * 5), wanted * 5):
            assert_close(got, want)


def winograd_in_strips(b):
    x = b.input("x", (-1, 16, -1, -1))
    for _ in range(3):
        x = b.op("relu", {"X": b.conv(x, 16)})
    return x


def long_products(b):
    """Threads cut its 50 rows into blocks, the last of which may be thin."""
    x = b.op("tanh", {"X": b.input("x", (-1, -1, -1, -1))})
    return b.op("matmul_v2", {"X": x, "Y": x}, trans_y=True)


@pytest.mark.parametrize(
    ("build", "shape"),
    [(winograd_in_strips, (16, 203, 70)), (long_products, (1, 50, 2100))],
    ids=["strips", "products"],
)
def test_the_bits_do_not_depend_on_how_threads_share_the_work(build, shape, kernels):
    """In a batch, a thread has a sample to itself until it is the last. Alone, a sample is shared from the start."""
    b = Builder()
    out, x = build(b), b.random.uniform(-1, 1, (1, *shape)).astype("float32")
    alone, batched = b.model(out), b.model(out)
    results = [sample for _ in range(5) for sample in (*alone(x)[0], *batched(x.repeat(4, 0))[0])]
    assert len({sample.tobytes() for sample in results}) == 1


@pytest.mark.parametrize("shape", [(1 << 23,), (1 << 22, 2)])
def test_a_long_sum_keeps_its_accuracy(shape, kernels):
    b = Builder()
    tenths = b.op("expand_v2", {"X": b.op("softmax", {"X": b.input("x", (10,))})}, shape=[math.prod(shape) // 8, 10])
    terms = b.op("slice", {"Input": tenths}, axes=[1], starts=[0], ends=[8])
    terms = b.op("reshape2", {"X": terms}, shape, shape=list(shape))
    row = b.op("reshape2", {"X": terms}, (1, -1), shape=[1, -1])
    outs = b.op("reduce_mean", {"X": terms}, dim=[0]), b.op("matmul_v2", {"X": row, "Y": row}, trans_y=True)
    mean, squares = b.model(*outs)(np.zeros(10, "float32"))
    np.testing.assert_allclose(mean, 0.1, rtol=5e-6)
    np.testing.assert_allclose(squares, 0.01 * math.prod(shape), rtol=5e-6)


def test_softmax_and_layer_norm_keep_their_accuracy_on_a_long_row(kernels):
    b, length = Builder(), 1 << 22
    x = b.input("x", (1, length))
    outs = b.op("softmax", {"X": x}), b.op("layer_norm", {"X": x}, out="Y", begin_norm_axis=1, epsilon=0.0)
    given = np.resize(np.float32([0.1, 0.7]), (1, length))
    weights, normal = b.model(*outs)(given)
    np.testing.assert_allclose(weights.sum(dtype=float), 1, rtol=5e-6)
    np.testing.assert_allclose(normal[0, :2], [-1, 1], rtol=1e-5)


def test_a_covered_network_is_one_custom_call():
    b, out = network(0)
    (segment,) = b.model(out).plan({"x": np.zeros((1, 3, 32, 32), "float32")}).segments
    assert [equation.primitive.name for equation in segment.jaxpr.eqns] == ["ffi_call"]
    assert "native kernels" not in str(b.model(out, native=False).plan({"x": np.zeros((1, 3, 32, 32), "float32")}))
    assert "native kernels" in str(
        b.model(out, place=jaxexec.CPUPlace()).plan({"x": np.zeros((1, 3, 32, 32), "float32")})
    )

"""Winograd's inner product is about as accurate as the plain sums, and keeps their zeros and ties."""

import numpy as np
import pytest
from native_fixtures import instruction_sets, kernels  # noqa: F401
from numpy.lib.stride_tricks import sliding_window_view
from numpy.random import RandomState
from programs import Builder

from jaxexec._backends.cpu_native import library

pytestmark = pytest.mark.usefixtures("every_rewrite")


def product(x, weight):
    b = Builder()
    out = b.op("matmul_v2", {"X": b.input("x", x.shape), "Y": b.weight(*weight.shape)}, (len(x), weight.shape[1]))
    (name,) = b.weights
    b.weights[name] = weight.astype("float32")
    model = b.model(out)
    with library.library().profiling() as timings:
        (got,) = model(x.astype("float32"))
    assert [timing.kernel for timing in timings] == ["conv_paired"]
    assert np.asarray(model.scope.find_var(name).get_tensor()).tobytes() == b.weights[name].tobytes()
    return got


def assert_accurate(x, weight):
    """Each error is held to the size of the result's own terms."""
    x, weight = (given.astype("float32").astype(float) for given in (x, weight))
    typical = np.sqrt(x**2 @ weight**2)
    assert (abs(product(x, weight) - x @ weight) <= 1e-5 * typical).all()


@pytest.mark.parametrize("sizes", [(1, 3, 3), (3, 50, 17), (13, 385, 70), (49, 1000, 33), (300, 64, 1100)])
def test_it_is_accurate_at_every_size(sizes, instruction_sets):
    random = RandomState(0)
    for _ in instruction_sets():
        assert_accurate(random.randn(*sizes[:2]), random.randn(*sizes[1:]))


def test_rows_columns_and_features_may_each_have_a_size_of_their_own(instruction_sets):
    random = RandomState(0)
    rows, features, columns = (10 ** random.uniform(-9, 1, shape) for shape in ((60, 1), (500, 1), 300))
    x, weight = abs(random.randn(60, 500)) + 3, random.randn(500, 300)
    x[8], x[9], x[30:45] = x[8] * 1e-14, x[9] * 1e20, x[30:45] * 1e-14
    for _ in instruction_sets():
        assert_accurate(x * rows / features.T, weight * features * columns)


@pytest.mark.parametrize("faintness", [0, 1e-6])
def test_weights_in_blocks_keep_the_blocks_apart(faintness, instruction_sets):
    random, is_first = RandomState(0), np.arange(96) < 48
    weight = random.randn(96, 96) * np.where(is_first == is_first[:, None], 1, faintness)
    for _ in instruction_sets():
        assert_accurate(random.randn(9, 96) * np.where(is_first, 1e4, 1), weight)


@pytest.mark.parametrize("lone", ["row", "column"])
def test_a_lone_large_weight_hides_no_other_term(lone, instruction_sets):
    random = RandomState(0)
    x, weight = random.randn(9, 96), random.randn(96, 96) / 1000
    weight[(5, slice(None)) if lone == "row" else (slice(None), 7)] *= 1e-6
    weight[5, 7], x[:, 5] = 1, 1e5 if lone == "row" else 0
    for _ in instruction_sets():
        assert_accurate(x, weight)


def test_whole_numbers_stay_whole(instruction_sets):
    x, weight = RandomState(0).randint(0, 256, (20, 400)), RandomState(1).randint(-99, 100, (400, 50))
    for isa in instruction_sets():
        np.testing.assert_array_equal(product(x, weight), x @ weight, isa)


def test_zeros_and_ties_are_exact(instruction_sets):
    x, weight = RandomState(0).randn(29, 400), RandomState(1).randn(400, 70)
    x[[9, 25, 28]], x[4], weight[:, [33, 69]], weight[:, 3] = x[0], 0, weight[:, :1], 0
    for isa in instruction_sets():
        got = product(x, weight)
        assert (got[[9, 25, 28]] == got[0]).all() and (got[:, [33, 69]] == got[:, :1]).all(), isa
        assert not got[4].view("int32").any() and not got[:, 3].view("int32").any(), isa
        np.testing.assert_array_equal(product(x[:1], weight), got[:1], isa)


@pytest.mark.parametrize("outlier", [np.inf, np.nan, 1e37, 1e-42])
@pytest.mark.parametrize("operand", [0, 1])
def test_an_outlier_reaches_only_its_own_results(outlier, operand, instruction_sets):
    operands = RandomState(0).randn(11, 400), RandomState(1).randn(400, 40)
    operands[operand][5, 20] = outlier
    for isa in instruction_sets():
        np.testing.assert_allclose(product(*operands), np.matmul(*operands), rtol=1e-5, atol=1e-4, err_msg=isa)


def test_windows_and_steps(instruction_sets):
    b = Builder()
    image = b.input("x", (2, 21, 19, 30))
    out = b.op("relu", {"X": b.conv(image, 37, size=5, stride=3)})
    x, (filter,) = b.random.randn(*image.shape).astype("float32"), b.weights.values()
    windows = sliding_window_view(np.pad(x, ((0, 0), (0, 0), (2, 2), (2, 2))), (5, 5), (2, 3))[:, :, ::3, ::3]
    want = np.einsum("ncyxij,ocij->noyx", windows.astype(float), filter, optimize=True).clip(0)
    for isa in instruction_sets():
        with library.library().profiling() as timings:
            np.testing.assert_allclose(b.model(out)(x)[0], want, atol=1e-5, err_msg=isa)
        assert "conv_paired" in {timing.kernel for timing in timings}

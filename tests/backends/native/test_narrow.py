"""Each narrow kernel, on each dot product of this CPU and on its portable twin, against float32 on the same numbers."""

from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest
from jaxexec.translators.nn.weight_only import stored
from native_fixtures import dots, instruction_sets, kernels  # noqa: F401
from programs import Builder

from jaxexec._backends.cpu_native import program
from jaxexec._backends.cpu_native.lowerings.convolution import filter_packing
from jaxexec._backends.cpu_native.narrow_packing import Int8
from jaxexec._backends.cpu_native.tracer import _Tracer
from jaxexec._core.vartype import BFLOAT16


class Layer(NamedTuple):
    image: tuple
    outputs: int
    window: tuple = (1, 1)
    strides: tuple = (1, 1)
    paddings: tuple = (0, 0)
    dilations: tuple = (1, 1)
    groups: int = 1

    def filter(self, b):
        return b.weight(self.outputs, self.image[1] // self.groups, *self.window)

    def on(self, b, x, filter):
        window = {name: list(getattr(self, name)) for name in ("strides", "paddings", "dilations")}
        inputs = {"Input": x, "Filter": filter}
        return b.op("conv2d", inputs, (-1, self.outputs, -1, -1), "Output", groups=self.groups, **window)

    def built(self):
        b = Builder()
        filter = self.filter(b)
        out = self.on(b, b.input("x", (-1, self.image[1], -1, -1)), filter)
        return b, filter.name, out, b.random.uniform(-1, 2, self.image).astype("float32")


DIRECT = {
    "pointwise": Layer((2, 37, 5, 11), 70),
    "strided": Layer((2, 20, 9, 7), 9, strides=(2, 3)),
    "column": Layer((1, 9, 7, 1), 33, strides=(2, 2)),
    "padded_point": Layer((1, 8, 3, 4), 17, paddings=(1, 2)),
    "stem": Layer((2, 3, 21, 37), 24, (7, 7), (2, 2), (3, 3)),
    "gray": Layer((1, 1, 9, 20), 8, (2, 5), paddings=(0, 1, 2, 0)),
    "dilated": Layer((1, 19, 12, 9), 40, (3, 3), paddings=(5, 2), dilations=(5, 2)),
    "grouped": Layer((2, 30, 6, 7), 27, (2, 3), (1, 2), (1, 1), groups=3),
    "deep": Layer((1, 2500, 1, 7), 130, (1, 2)),  # several parts of the depth, and threads that divide the panels
    "wide": Layer((1, 40, 70, 50), 20, (3, 2), paddings=(1, 1)),  # threads that divide the pixels
}
WINOGRAD = {
    "odd": Layer((2, 19, 7, 9), 21, (3, 3), paddings=(1, 1)),
    "unpadded": Layer((1, 70, 12, 30), 70, (3, 3), paddings=(0, 2, 0, 0)),
    "in_parts": Layer((1, 33, 10, 13), 90, (9, 6), paddings=(4, 3)),
    "one_pixel": Layer((3, 8, 1, 1), 8, (3, 3), paddings=(1, 1)),
}


def rounded(x):
    return x.astype(BFLOAT16).astype("float32")


def assert_close(got, want, note, share=1e-5):
    np.testing.assert_allclose(got, want, rtol=0, atol=share * abs(want).max(), err_msg=note)


def run(b, out, x, runs_in, **options):
    model = b.model(out, **options)
    assert {product.runs_in for product in model.plan({"x": x}).products} == {runs_in}
    return model(x)[0]


def plainly(b, out, x, **weights):
    model = b.model(out, mode="eager")
    for name, value in weights.items():
        model.scope.find_var(name).get_tensor().set(value)
    return model(x)[0]


@pytest.mark.parametrize("name", DIRECT)
def test_bfloat16_rounds_the_operands_and_nothing_else(name, dots):
    b, filter, out, x = DIRECT[name].built()
    want = plainly(b, out, rounded(x), **{filter: rounded(b.weights[filter])})
    for dot in dots("bfloat16"):
        assert_close(run(b, out, x, "bfloat16", precision="bfloat16"), want, dot)


@pytest.mark.parametrize("name", WINOGRAD)
def test_winograds_tiles_are_exact_where_no_transform_rounds_and_close_elsewhere(name, dots):
    b, filter, out, x = WINOGRAD[name].built()
    real, whole = b.weights[filter], np.rint(4 * b.weights[filter])
    wanted = plainly(b, out, x), plainly(b, out, np.rint(8 * x), **{filter: whole})
    for dot in dots("bfloat16"):
        b.weights[filter] = real
        model = b.model(out, precision="bfloat16")
        assert "bfloat16_winograd fired" in model.plan({"x": x}).explain()
        assert 1e-3 < (model(x)[0] - wanted[0]).std() / wanted[0].std() < 1e-2, dot
        b.weights[filter] = whole
        np.testing.assert_array_equal(b.model(out, precision="bfloat16")(np.rint(8 * x))[0], wanted[1], dot)


@pytest.mark.parametrize("name", WINOGRAD)
def test_winograds_tiles_in_int8_are_close_and_the_same_on_every_dot_product(name, dots):
    """Without FMA a level may round the other way, which moves the results of a few tiles."""
    b, _, out, x = WINOGRAD[name].built()
    want, found = plainly(b, out, x), {}
    for dot in dots("int8"):
        found[dot] = got = run(b, out, x, "int8", precision="int8")
        assert 1e-3 < (got - want).std() / want.std() < 2e-2, dot
        assert np.isclose(got, next(iter(found.values())), rtol=0, atol=1e-5 * abs(want).max()).mean() > 0.9, dot


@pytest.mark.parametrize("precision", ["bfloat16", "int8"])
def test_winograds_tiles_give_equal_results_in_a_blank_area(precision, dots):
    b, _, out, x = Layer((1, 19, 11, 12), 21, (3, 3)).built()
    x[..., :6] = x[..., :1, :1]
    x[..., 9:] = 0
    for dot in dots(precision):
        (got,) = b.model(out, precision=precision)(x)
        assert (got[..., :4] == got[..., :1, :1]).all() and not got[..., 9:].any(), dot


@pytest.mark.parametrize("precision", ["bfloat16", "int8"])
def test_an_op_that_no_kernel_takes_gets_the_narrow_weight_back(precision, dots, monkeypatch):
    monkeypatch.setattr(_Tracer, "_lower", lambda *_: None)
    for layer in WINOGRAD["in_parts"], DIRECT["grouped"]:
        b, _, out, x = layer.built()
        for dot in dots(precision):
            assert_close(b.model(out, precision=precision)(x)[0], plainly(b, out, x), dot, share=2e-2)


def quantized(b, x, round_type=0):
    inputs = {"Scale": b.weight(1, low=1.7, high=1.7), "ZeroPoint": b.weight(1, low=0, high=0)}
    return b.op("quantize_linear", {"X": x, **inputs}, out="Y", quant_axis=-1, round_type=round_type)


def on_levels(layer, quantize=quantized):
    b = Builder()
    filter = layer.filter(b)
    b.weights[filter.name] = b.random.randint(-128, 128, filter.shape).astype("float32")
    out = layer.on(b, quantize(b, b.input("x", (-1, layer.image[1], -1, -1))), filter)
    return b, filter.name, out, b.random.uniform(-2, 2, layer.image).astype("float32")


@pytest.mark.parametrize(("name", "round_type"), [*((name, 0) for name in DIRECT), ("pointwise", 1), ("stem", 1)])
def test_products_of_levels_are_exact(name, round_type, dots):
    b, _, out, x = on_levels(DIRECT[name], lambda b, x: quantized(b, x, round_type))
    x.flat[:8] = np.float32([0.5, 1.5, -0.5, -2.5, 300, -300, np.inf, -np.inf]) * np.float32(1.7 / 127)
    want = plainly(b, out, x)
    for dot in dots("int8"):
        np.testing.assert_array_equal(run(b, out, x, "int8"), want, dot)


@pytest.mark.sweep
@pytest.mark.parametrize("seed", range(6))
def test_a_drawn_layer_is_exact_on_whole_numbers(seed, draw, dots):
    random = np.random.RandomState([seed, draw])

    def two(low, high):
        return tuple(random.randint(low, high, 2).tolist())

    groups, is_plain = int(random.choice([1, 1, 2])), random.rand() < 0.4
    window = (3, 3) if is_plain else two(1, 5)
    steps = {} if is_plain else {"strides": two(1, 4), "dilations": two(1, 3)}
    image = (random.randint(1, 4), groups * random.randint(2, 90), *two(8, 40))
    layer = Layer(image, groups * random.randint(1, 140), window, paddings=two(0, 4), groups=groups, **steps)
    for type, precision, (b, filter, out, x) in (
        ("int8", "float32", on_levels(layer)),
        ("bfloat16", "bfloat16", layer.built()),
    ):
        if type == "bfloat16":
            x, b.weights[filter] = np.rint(8 * x), np.rint(4 * b.weights[filter])
        want = plainly(b, out, x)
        for dot in dots(type):
            np.testing.assert_array_equal(run(b, out, x, type, precision=precision), want, f"{layer} by {dot}")


def test_the_largest_levels_do_not_saturate(dots):
    b, filter, out, x = on_levels(Layer((1, 64, 2, 9), 16), quantized)
    b.weights[filter][:], x[..., 0, :], x[..., 1, :] = -128, 9, -9
    for dot in dots("int8"):
        assert set(run(b, out, x, "int8").flat) == {-128 * 127 * 64, 128 * 128 * 64}, dot


def test_weights_that_are_no_levels_are_not_rounded(dots):
    b, filter, out, x = on_levels(DIRECT["pointwise"])
    b.weights[filter] /= 3
    for dot in dots("int8"):
        assert_close(b.model(out)(x)[0], plainly(b, out, x), dot)


@pytest.mark.parametrize("name", DIRECT)
def test_int8_gives_each_pixel_and_each_column_a_scale(name, dots, kernels):
    """The input is made of levels that span each pixel's scale, so quantizing it loses nothing."""
    layer = DIRECT[name]
    b, filter, out, x = layer.built()
    weight, (samples, channels, *sides) = b.weights[filter], layer.image
    weight *= 10 ** b.random.uniform(-2, 2, (1, weight.shape[1], 1, 1)).astype("float32")
    levels = b.random.randint(0, 255, (samples, layer.groups, channels // layer.groups, *sides))
    levels[:, :, 0], levels[:, :, -1] = 0, 254
    per_pixel = (samples, layer.groups, 1, *sides)
    x = (levels - b.random.randint(0, 255, per_pixel)) * 10 ** b.random.uniform(-1, 1, per_pixel)
    for dot in dots("int8"):
        packing = Int8(filter_packing(weight.shape, layer.groups), kernels.dots[0])
        factors, restored = packing._factors(weight).reshape(1, -1, 1, 1), packing.packed(weight).decoded()
        assert (restored - weight).std() < 0.01 * weight.std()
        given = (x.reshape(layer.image) / factors).astype("float32")
        want = plainly(b, out, given, **{filter: restored})
        assert_close(run(b, out, given, "int8", precision="int8"), want, dot)


FORMS = {
    "bfloat16": ("bfloat16", "bfloat16", lambda: DIRECT["grouped"].built()),
    "winograd": ("bfloat16", "bfloat16", lambda: WINOGRAD["in_parts"].built()),
    "winograd_int8": ("int8", "int8", lambda: WINOGRAD["in_parts"].built()),
    "int8": ("int8", "int8", lambda: DIRECT["grouped"].built()),
    "levels": ("int8", "float32", lambda: on_levels(DIRECT["grouped"])),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("outlier", [np.nan, np.inf, -np.inf])
def test_what_is_not_finite_reaches_its_own_windows_and_no_others(form, outlier, dots):
    type, precision, build = FORMS[form]
    b, _, out, x = build()
    x[0, 12, 3, 4] = outlier
    want = plainly(b, out, x)
    for dot in dots(type):
        (got,) = b.model(out, precision=precision)(x)
        np.testing.assert_array_equal(np.isfinite(got), np.isfinite(want), dot)


@pytest.mark.parametrize("precision", ["bfloat16", "int8"])
@pytest.mark.parametrize("outlier", [np.nan, np.inf])
def test_a_weight_that_is_not_finite_reaches_its_own_column(precision, outlier, dots):
    b, filter, out, x = DIRECT["pointwise"].built()
    b.weights[filter][5, 7], b.weights[filter][6] = outlier, 0
    for dot in dots(precision):
        (got,) = b.model(out, precision=precision)(x)
        assert not np.isfinite(got[:, 5]).any() and np.isfinite(np.delete(got, 5, 1)).all(), dot
        assert not got[:, 6].any()


@pytest.mark.parametrize("form", FORMS)
def test_a_sample_depends_neither_on_its_batch_nor_on_padding(form, dots):
    type, precision, build = FORMS[form]
    b, _, out, x = build()
    batch = np.concatenate([1e4 * x, x, x / 1e4])
    for dot in dots(type):
        (alone,) = b.model(out, precision=precision)(x)
        model = b.model(out, precision=precision)
        model(np.ones((9, x.shape[1], 23, 29), "float32"))  # the next shape is then padded
        np.testing.assert_array_equal(model(batch)[0][len(x) : -len(x)], alone, dot)


def test_narrow_layers_run_in_strips_with_their_steps(dots):
    """Whole numbers stay exact through every layer, so any stray pixel shows."""
    b = Builder()
    first = x = b.input("x", (-1, 20, -1, -1))
    for size, stride in (1, 1), (3, 1), (5, 1), (3, 2):
        x = b.op("relu6", {"X": b.conv(x, 20, size, stride)}, threshold=6.0)
        x = b.op("elementwise_add", {"X": x, "Y": first}) if size == 5 else x
    for name, weight in b.weights.items():
        b.weights[name] = np.rint(weight / abs(weight).max() * 0.6)
    given = b.random.randint(-2, 3, (1, 20, 150, 90)).astype("float32")
    want = plainly(b, x, given)
    for dot in dots("bfloat16"):
        np.testing.assert_array_equal(run(b, x, given, "bfloat16", precision="bfloat16"), want, dot)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(("rows", "depth", "columns"), [(17, 33, 70), (40, 1201, 9)])
def test_attention_rounds_both_operands(transposed, rows, depth, columns, dots):
    b = Builder()
    shapes = (2, 3, rows, depth), (2, 3, *(depth, columns)[:: -1 if transposed else 1])
    out = b.op("matmul_v2", dict(zip("XY", map(b.input, "xy", shapes))), trans_y=transposed)
    given = [b.random.uniform(-1, 1, shape).astype("float32") for shape in shapes]
    (want,) = b.model(out, mode="eager")(*map(rounded, given))
    for dot in dots("bfloat16"):
        assert_close(b.model(out, precision="bfloat16")(*given)[0], want, dot)


@pytest.mark.parametrize(
    ("queries", "keys", "mask"), [(1, 40, None), (37, 1500, (2, 1, 1, 1500)), (200, 33, (200, 33))]
)
def test_attention_is_one_kernel_with_the_bits_of_three(queries, keys, mask, dots):
    b = Builder()
    shapes = {"q": (2, 3, queries, 10), "k": (2, 3, keys, 10), "v": (2, 3, keys, 21), "mask": mask}
    q, k, v, *masks = (b.input(name, shape) for name, shape in shapes.items() if shape)
    scores = b.op("scale", {"X": b.op("matmul_v2", {"X": q, "Y": k}, trans_y=True)}, scale=0.7)
    scores = b.op("elementwise_add", {"X": scores, "Y": masks[0]}) if mask else scores
    weights = b.op("softmax", {"X": scores})
    out = b.op("tanh", {"X": b.op("matmul_v2", {"X": weights, "Y": v})})
    given = [b.random.uniform(-2, 2, shape).astype("float32") for shape in shapes.values() if shape]
    for dot in dots("bfloat16"):
        with mock.patch.object(program, "encode", wraps=program.encode) as encode:
            (got,) = b.model(out, precision="bfloat16")(*given)
        assert [one.kernel for one in encode.call_args.args[0].instructions] == ["attention"]
        np.testing.assert_array_equal(got, b.model(out, weights, precision="bfloat16")(*given)[0], dot)
        assert_close(got, b.model(out, mode="eager")(*given)[0], dot, share=3e-2)


@pytest.mark.parametrize("precision", ["bfloat16", "int8"])
def test_without_a_dot_product_only_the_weights_are_narrow(precision, instruction_sets, kernels, every_rewrite):
    b = Builder()
    weight = b.weight(70, 1101)
    out = b.op("matmul_v2", {"X": b.input("x", (-1, 1101)), "Y": weight}, (-1, 70), trans_y=True)
    x, matrix = b.random.uniform(-1, 1, (13, 1101)).astype("float32"), b.weights[weight.name].T
    steps = abs(matrix).max(0) / 127
    matrix = rounded(matrix) if precision == "bfloat16" else np.rint(matrix * (127 / abs(matrix).max(0))) * steps
    for isa in instruction_sets():
        kernels.dots = []
        got = run(b, out, x, f"float32, on {precision} weights", precision=precision)
        assert_close(got, x @ matrix, isa)
        np.testing.assert_array_equal(b.model(out, precision=precision)(x[:3])[0], got[:3], isa)


@pytest.mark.parametrize(
    ("bits", "arch", "group", "dtype"), [(8, 70, -1, "float32"), (8, 80, 64, "float16"), (4, 80, 128, "float32")]
)
def test_weight_only_linear_reads_its_levels_as_they_are(bits, arch, group, dtype, instruction_sets):
    b = Builder()
    levels = b.random.randint(-(2 ** (bits - 1)), 2 ** (bits - 1), (576, 80))
    scales = b.random.uniform(0.5, 1, (80,) if group < 0 else (-(-576 // group), 80)) / 2**bits
    inputs = {"x": b.input("x", (-1, -1, 576), dtype)}
    arrays = {"weight": stored(levels, bits, arch), "weight_scale": scales.astype(dtype), "bias": np.ones(80, dtype)}
    for name, array in arrays.items():
        inputs[name] = b.var(array.shape, array.dtype, name, persistable=True)
        b.weights[name] = np.asarray(array)
    attrs = {"weight_dtype": f"int{bits}", "arch": arch, "group_size": group}
    out = b.op("weight_only_linear", inputs, (-1, -1, 80), "out", dtype, **attrs)
    for rows in 0, 1, 9:
        x = b.random.uniform(-1, 1, (1, rows, 576)).astype(dtype)
        want = plainly(b, out, x)
        for isa in instruction_sets():
            got = run(b, out, x, f"float32, on int{bits} weights")
            np.testing.assert_allclose(got, want, atol=1e-5 if dtype == "float32" else 2e-2, err_msg=isa, strict=True)


@pytest.mark.parametrize("rows", [5, -1])
def test_a_computed_matrix_is_rounded_unless_its_rows_are_a_batch_of_any_size(rows, dots):
    b = Builder()
    out = b.op("fc", {"Input": b.input("x", (rows, 9)), "W": b.input("w", (9, 7))}, (rows, 7), in_num_col_dims=1)
    x, w = (b.random.uniform(-1, 1, shape).astype("float32") for shape in ((5, 9), (9, 7)))
    for dot in dots("bfloat16"):
        assert_close(b.model(out, precision="bfloat16")(x, w)[0], rounded(x) @ rounded(w) if rows > 0 else x @ w, dot)


@pytest.mark.parametrize("heads", [1, 4])
def test_the_matmul_of_paddle_1_rounds_its_operands_and_not_its_result(heads, dots):
    b = Builder()
    out = b.op("matmul", {"X": b.input("x", (3, 8)), "Y": b.input("y", (8, 16))}, alpha=0.5, head_number=heads)
    given = [b.random.uniform(-1, 1, shape).astype("float32") for shape in ((3, 8), (8, 16))]
    (want,) = b.model(out, mode="eager")(*(x.astype("bfloat16").astype("float32") for x in given))
    for dot in dots("bfloat16"):
        np.testing.assert_allclose(b.model(out, precision="bfloat16")(*given)[0], want, atol=1e-6, err_msg=dot)

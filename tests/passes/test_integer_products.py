"""Each form of a quantized export runs in integers, and gives what its rules give."""

import numpy as np
import pytest
from programs import Builder

from jaxexec._backends.cpu_native.library import library

pytestmark = pytest.mark.usefixtures("every_rewrite")
RUNS_IN = "int8" if library().dot_of("int8") else "float32"


def scale(b, *shape):
    return b.weight(*shape or (1,), low=0.7, high=1.5)


def levels(b, *shape):
    weight = b.weight(*shape)
    b.weights[weight.name] = b.random.randint(-127, 128, shape).astype("float32")
    return weight


def linear(b, op_type, x, own, axis=-1, **attrs):
    inputs = {"X": x, "Scale": own, "ZeroPoint": b.weight(1, low=0, high=0)}
    return b.op(op_type, inputs, out="Y", quant_axis=axis, bit_length=8, **attrs)


def round_trip(b, x, **attrs):
    own = scale(b)
    return linear(b, "dequantize_linear", linear(b, "quantize_linear", x, own, **attrs), own, **attrs)


def onnx_format(b, x, shape, axis, product):
    weight = linear(b, "dequantize_linear", levels(b, *shape), scale(b, shape[axis]), axis)
    return round_trip(b, product(round_trip(b, x), weight), only_observer=True)


def onnx_format_per_tensor(b, x, shape, axis, product):
    return product(round_trip(b, x, round_type=1), linear(b, "dequantize_linear", levels(b, *shape), scale(b)))


def trained_aware(b, x, shape, axis, product):
    x = b.op("fake_quantize_dequantize_moving_average_abs_max", {"X": x, "InScale": scale(b)}, is_test=True)
    return product(x, b.op("fake_channel_wise_quantize_dequantize_abs_max", {"X": b.weight(*shape)}, quant_axis=axis))


def trained_aware_by_maxima(b, x, shape, axis, product):
    return product(*(b.op("fake_quantize_dequantize_abs_max", {"X": y}) for y in (x, b.weight(*shape))))


def stored_levels(b, x, shape, axis, product):
    inputs = {"X": levels(b, *shape), "Scales": [scale(b, shape[axis])]}
    return product(round_trip(b, x), b.op("fake_channel_wise_dequantize_max_abs", inputs, quant_axis=axis))


def frozen(b, x, shape, axis, product):
    own = scale(b)
    x = b.op("fake_quantize_range_abs_max", {"X": x, "InScale": own}, is_test=True)
    inputs = {"X": product(x, levels(b, *shape)), "Scales": [scale(b, shape[axis]), own]}
    return b.op("fake_channel_wise_dequantize_max_abs", inputs, quant_bits=[8, 8], quant_axis=axis)


def frozen_per_tensor(b, x, shape, axis, product):
    own = scale(b)
    x = b.op("fake_quantize_moving_average_abs_max", {"X": x, "InScale": own}, is_test=True)
    return b.op("fake_dequantize_max_abs", {"X": product(x, levels(b, *shape)), "Scale": own}, max_range=9000.5)


FORMS = [
    onnx_format,
    stored_levels,
    onnx_format_per_tensor,
    trained_aware,
    trained_aware_by_maxima,
    frozen,
    frozen_per_tensor,
]
IMAGE = (2, 10, 6, 7)
PRODUCTS = {  # the input, the weight, its axis of outputs, and the op's slots and attributes
    "conv2d": (IMAGE, (12, 10, 3, 3), 0, "Input Filter Output", {"paddings": [1, 1]}),
    "conv2d_transpose": (IMAGE, (10, 12, 2, 2), 1, "Input Filter Output", {"strides": [2, 2]}),
    "matmul_v2": ((5, 10), (12, 10), 0, "X Y Out", {"trans_y": True}),
    "mul": ((5, 10), (10, 12), 1, "X Y Out", {}),
}


def built(form, op_type, axis=None):
    b, (given, shape, outputs, slots, attrs) = Builder(), PRODUCTS[op_type]
    *inputs, result = slots.split()
    declared = (-1, 12, -1, -1)[: len(given)]

    def product(x, weight):
        return b.op(op_type, dict(zip(inputs, (x, weight))), declared, result, **attrs)

    out = form(b, b.input("x", (-1, *given[1:])), shape, outputs if axis is None else axis, product)
    return b, out, b.random.uniform(-2, 2, given).astype("float32")


def assert_as_its_rules(b, out, x, runs_in, **options):
    model, (want,) = b.model(out, **options), b.model(out, mode="eager")(x)
    np.testing.assert_allclose(model(x)[0], want, atol=2e-6 * abs(want).max())
    assert [product.runs_in for product in model.plan({"x": x}).products] == [runs_in]
    return model


@pytest.mark.parametrize("op_type", PRODUCTS)
@pytest.mark.parametrize("form", FORMS)
def test_a_quantized_product_runs_in_integers(form, op_type):
    b, out, x = built(form, op_type)
    model = assert_as_its_rules(b, out, x, RUNS_IN)
    assert form is trained_aware_by_maxima or len(model.plan({"x": x}).segments[0].jaxpr.eqns) == 1
    for name, weight in b.weights.items():
        assert np.array(model.scope.find_var(name).get_tensor()).tobytes() == weight.tobytes()


@pytest.mark.parametrize("form", FORMS)
def test_it_gives_the_same_without_the_kernels(form):
    assert_as_its_rules(*built(form, "conv2d"), "float32", native=False)


def test_scales_along_the_depth_stay_inside_the_sum():
    assert_as_its_rules(*built(onnx_format, "mul", axis=0), "float32")


def test_quantized_attention_is_exact():
    b = Builder()
    x = b.input("x", (-1, 2, 20, 8))
    out = b.op("matmul_v2", {"X": round_trip(b, x), "Y": round_trip(b, x)}, (-1, 2, 20, 20), trans_y=True)
    runs_in = "bfloat16, which holds its levels exactly" if library().dot_of("bfloat16") else "float32"
    assert_as_its_rules(b, out, b.random.uniform(-2, 2, (3, 2, 20, 8)).astype("float32"), runs_in)

"""Quantized activations become elementwise ops with the rules' arithmetic, and weights are dequantized once."""

import numpy as np
import pytest
from programs import Builder

PAIR = {"quant_axis": -1, "bit_length": 8}


def round_trip(b, x, scale, **attrs):
    inputs = {"Scale": scale, "ZeroPoint": b.weight(1, low=0, high=0)}
    levels = b.op("quantize_linear", {"X": x, **inputs}, out="Y", **attrs)
    return b.op("dequantize_linear", {"X": levels, **inputs}, out="Y", **attrs)


@pytest.mark.parametrize("native", [True, False])
@pytest.mark.parametrize("scale", [127.0, 1.7, 0.0])
def test_the_steps_give_the_rules_bits(scale, native):
    b = Builder()
    x, scale = b.input("x", (-1,)), b.weight(1, low=scale, high=scale)
    outs = [
        round_trip(b, x, scale, **PAIR | {"round_type": kind, "bit_length": bits}) for kind in (0, 1) for bits in (8, 4)
    ]
    outs += [
        b.op("fake_quantize_dequantize_moving_average_abs_max", {"X": x, "InScale": scale}, is_test=True, bit_length=8)
    ]
    model = b.model(*outs, b.op("softmax", {"X": x}), native=native)
    given = np.float32([*np.arange(-130, 130, 0.5), *b.random.uniform(-2, 2, 500), np.inf, -np.inf, np.nan])
    for got, want in zip(model(given), b.model(*outs, mode="eager")(given)):
        np.testing.assert_array_equal(got, want)
    assert model.plan({"x": given}).explain().count("_by_steps fired") == 3


def test_a_quantized_layer_is_one_native_call_on_weights_that_are_quantized_ahead():
    b = Builder()
    x = round_trip(b, b.input("x", (-1, 4)), b.weight(1, low=1), **PAIR)
    weight = round_trip(b, b.weight(4, 6), b.weight(6, low=0.5), quant_axis=1, bit_length=8)
    out = b.op("matmul_v2", {"X": x, "Y": weight}, (-1, 6))
    given = b.random.uniform(-1, 1, (3, 4)).astype("float32")
    (segment,) = b.model(out).plan({"x": given}).segments
    assert "dequantize_linear" not in segment.ops and len(segment.jaxpr.eqns) == 1
    np.testing.assert_allclose(b.model(out)(given)[0], b.model(out, mode="eager")(given)[0], atol=1e-6)


def test_a_kernel_quantizes_its_result_as_the_rules_do():
    b = Builder()
    x = b.input("x", (-1, 19))
    identity = b.weight(19, 19)
    b.weights[identity.name] = np.eye(19, dtype="float32")
    out = round_trip(b, b.op("matmul_v2", {"X": x, "Y": identity}), b.weight(1, low=1.3, high=1.3), **PAIR)
    given = b.random.uniform(-2, 2, (50, 19)).astype("float32")
    np.testing.assert_array_equal(b.model(out)(given)[0], b.model(out, mode="eager")(given)[0])

"""Models that Paddle's own tools optimized or quantized. `record_optimized.py` writes them."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from programs import Builder
from table import floats

import jaxexec
from jaxexec._formats.quantized import Levels
from jaxexec._formats.saved_model import parse_program
from jaxexec._formats.schema import ProgramDesc

MODELS = Path(__file__).parents[1] / "models"
CONVERTED = sorted(MODELS.glob("converted/*/*"))
IMAGES = floats(2, 4, 4, 4)


def assert_close(got, want):
    np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5, strict=True)


@pytest.mark.parametrize("folder", CONVERTED, ids=lambda folder: f"{folder.parent.name}/{folder.name}")
def test_a_converted_model_gives_paddles_result(folder):
    (out,) = jaxexec.load(folder)(IMAGES)
    assert_close(out, np.load(folder / "expected.npy"))


@pytest.mark.parametrize("form", ["desc", "pir"])
def test_a_folder_with_both_gives_the_original(form, tmp_path):
    for folder in (MODELS / form / "branching", MODELS / "converted" / form / "plain"):
        shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    assert jaxexec.load_inference_model(tmp_path, jaxexec.Executor())[1] == ["x", "ids"]


@pytest.mark.parametrize("name", ["abs_max_8", "channel_wise_abs_max_16"])
@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"name": "other_quant_scale"}, "is quantized to int"),
        ({"type": 3, "ints": [0]}, "quantized weight .* are lost"),
        ({"floats": [1.0] * 5}, r"quantized weight .* has \d scales"),
    ],
)
def test_levels_without_their_scales_are_refused(name, fields, message):
    folder = MODELS / "converted/desc" / name
    program = ProgramDesc.FromString((folder / "model.pdmodel").read_bytes())
    for attr in (attr for op in program.blocks[0].ops for attr in op.attrs if attr.name.endswith("_quant_scale")):
        attr.MergeFrom(type(attr)(**fields))
    with pytest.raises(jaxexec.Error, match=message):
        jaxexec.load(program.SerializeToString(), folder / "model.pdiparams")


@pytest.mark.parametrize("declared", ["float32", "int8"])
def test_a_product_may_read_levels_only_if_it_is_dequantized(declared):
    builder, levels = Builder(), np.int8([[1], [-2]])
    product = builder.op("mul", {"X": builder.input("x", (1, 2)), "Y": builder.var((2, 1), declared, "w")})

    def restore():
        return Levels(parse_program(builder.message.SerializeToString())).restore("w", levels)

    with pytest.raises(jaxexec.Error, match="'w' is quantized to int8"):
        restore()
    builder.op("fake_dequantize_max_abs", {"X": product, "Scale": builder.weight(1)}, max_range=127.0)
    assert restore() is levels


def test_self_attention():
    builder, x = Builder(), floats(2, 5, 3, 2, 4)
    out = builder.op("self_dp_attention", {"X": builder.input("x", x.shape)}, (2, 5, 2, 4), alpha=0.5, head_number=2)
    q, k, v = np.moveaxis(x, 2, 0)
    weights = np.exp(np.einsum("bqhd,bkhd->bhqk", q, k) / 2)
    assert_close(*builder.runner(out)(x=x), np.einsum("bhqk,bkhd->bqhd", weights / weights.sum(-1, keepdims=True), v))


def test_the_fusions_for_a_gpu():
    builder, x = Builder(), floats(1, 2, 3, 3)
    image, filter, bias = builder.input("x", x.shape), builder.weight(2, 2, 1, 1), builder.weight(2)
    inputs = {"Input": image, "Filter": filter, "Bias": bias, "ResidualData": image}
    conv = builder.op("conv2d_fusion", inputs, out="Output", activation="relu", split_channels=[])
    axes = {"trans_axis": [0, 2, 3, 1], "flatten_axis": 1, "concat_axis": 1}
    out = builder.op("fusion_transpose_flatten_concat", {"X": [conv, image]}, (1, 36), **axes)
    last, (w, b) = x.transpose(0, 2, 3, 1), builder.weights.values()
    want = np.maximum(last @ w[:, :, 0, 0].T + b + last, 0)
    assert_close(*builder.runner(out)(x=x), np.concatenate([want.reshape(1, -1), last.reshape(1, -1)], 1))


def test_an_unknown_fused_activation_is_refused():
    builder = Builder()
    out = builder.op("fused_softplus", {"X": builder.input("x", (1,))}, fuse_activation="erfc")
    with pytest.raises(jaxexec.Error, match="unknown fused activation 'erfc'"):
        builder.runner(out)(x=floats(1))


def quantized(builder, x, **attrs):
    return builder.op("quantize", {"Input": x}, out="Output", Scale=10.0, **attrs)


@pytest.mark.parametrize(("signed", "want"), [(True, np.int8([-128, 2, 127])), (False, np.uint8([0, 2, 200]))])
def test_a_fetch_of_levels_gives_integers(signed, want):
    builder = Builder()
    out = quantized(builder, builder.input("x", (3,)), is_negative_input=signed)
    np.testing.assert_array_equal(*builder.runner(out)(x=np.float32([-20, 0.25, 20])), want, strict=True)


def test_no_int8_tensor_is_compiled():
    (segment,) = jaxexec.load(MODELS / "converted/desc/onednn_int8").plan({"x": IMAGES}).segments
    assert "i8>" not in segment.stablehlo


def test_a_variable_that_is_overwritten_is_no_longer_levels():
    builder = Builder()
    x = builder.input("x", (2,))
    out = builder.op("relu", {"X": builder.op("abs", {"X": x}, out={"Out": quantized(builder, x)})})
    assert_close(*builder.runner(out)(x=np.float32([-0.25, 30])), np.float32([0.25, 30]))


def test_a_channel_of_zeros_needs_no_scale():
    builder = Builder()
    x, w = builder.input("x", (1, 1)), builder.weight(1, 2)
    builder.weights[w.name][:] = 0, 0.5
    scales = {"Scale_in": 10.0, "Scale_weights": [np.inf, 100.0], "force_fp32_output": True}
    out = builder.op("fc", {"Input": quantized(builder, x), "W": w}, (1, 2), **scales)
    assert_close(*builder.runner(out)(x=np.float32([[2]])), np.float32([[0, 1]]))


def test_bfloat16_conversions_keep_float32():
    builder, x = Builder(), floats(3)
    half = quantized(builder, builder.input("x", x.shape), bfloat16=True)
    assert_close(*builder.runner(builder.op("dequantize", {"Input": half}, out="Output", bfloat16=True))(x=x), x)


@pytest.mark.parametrize(
    ("op_type", "slots", "attrs", "message"),
    [
        ("elementwise_add", "X Y", {}, "not supported for this op"),
        ("fused_elementwise_add", "X (Y)", {}, "its y must be int8 or uint8"),
        ("fc", "(Input) (W)", {"Scale_in": 10.0, "mkldnn_data_type": "int8"}, "its input must be int8 or uint8"),
        ("fused_matmul", "X Y ResidualData", {}, "residual_data is not supported"),
        ("fused_matmul", "X Y", {"Scale_out": 0.0}, "must be positive"),
        ("fused_conv2d", "Input (Filter)", {"Output_shift_scale": [0.5]}, "Quant2Int8MkldnnPass"),
        ("requantize", "Input", {"Shift_in": 3.0}, "shift is not supported"),
    ],
)
def test_other_int8_forms_are_refused(op_type, slots, attrs, message):
    """A slot in brackets gets floats."""
    builder = Builder()
    x = builder.input("x", (1, 1, 2, 2))
    inputs = {slot.strip("()"): x if "(" in slot else quantized(builder, x) for slot in slots.split()}
    out = builder.op(op_type, inputs, out="Output" if op_type in ("fused_conv2d", "requantize") else "Out", **attrs)
    with pytest.raises(jaxexec.Error, match=message):
        builder.runner(out)(x=floats(1, 1, 2, 2))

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

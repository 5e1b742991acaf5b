"""What XLA compiles for a card that is not there. Only the tests with the marker need JAX's CUDA plugin."""

import re

import jax
import numpy as np
import pytest
from jaxexec.translators.nn.attending import attend
from networks import attention, counted_loop, image_network
from programs import Builder
from replay import Replay, assert_same
from table import floats

import jaxexec
from jaxexec import demo
from jaxexec._backends.cuda import cards
from jaxexec._core import context
from jaxexec.cli import main

needs_plugin = pytest.mark.cuda_plugin
IMAGE = {"x": floats(2, 3, 16, 16)}


def hlo(model, feed, target="h100"):
    (segment,) = model.plan(feed, target=target).segments
    return segment.hlo


def test_without_the_plugin_the_error_says_how_to_get_it(monkeypatch):
    monkeypatch.setattr(cards, "PLUGINS", ("jax_plugins.absent",))
    monkeypatch.setattr(cards, "_device", cards._device.__wrapped__)
    with pytest.raises(jaxexec.PlaceError, match=r"jax\[cuda12\]"):
        jaxexec.load(demo.folder()).plan({"image": demo.samples().images}, target="h100")


@pytest.mark.parametrize(("target", "mode", "message"), [("h1", "jit", "one of 'a100'"), ("h100", "eager", "eager")])
def test_a_target_that_cannot_be_planned_for(target, mode, message):
    with pytest.raises(jaxexec.PlaceError, match=message):
        jaxexec.load(demo.folder(), mode=mode).plan({"image": demo.samples().images}, target=target)


@needs_plugin
@pytest.mark.parametrize("precision", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("target", cards.CARDS)
def test_a_convolution_is_one_call_that_reads_its_filter_in_place(target, precision):
    b = Builder()
    x = b.conv(b.input("x", (-1, 8, -1, -1)), 16)
    x = b.op("relu", {"X": b.op("elementwise_add", {"X": x, "Y": b.weight(16)}, axis=1)})
    text = hlo(b.model(x, precision=precision), {"x": floats(2, 8, 16, 16)}, target)
    (call,) = [line for line in text.splitlines() if "__cudnn$conv" in line]
    assert "convBiasActivation" in call and "kRelu" in call
    filter = re.search(r"custom-call\(\S+, (%[\w.-]+)", call)[1]
    while found := re.search(rf"{re.escape(filter)} = \S+ bitcast\((\S+)\)", text):
        filter = found[1]
    assert re.search(rf"{re.escape(filter)} = \S+ parameter\(", text)


@needs_plugin
@pytest.mark.parametrize(("precision", "is_fused"), [("float16", True), ("bfloat16", True), ("float32", False)])
def test_attention_reaches_cudnn_in_half_precision(precision, is_fused):
    b = Builder()
    q, k, v = (b.input(name, (-1, 2, -1, 16)) for name in "qkv")
    scores = b.op("matmul_v2", {"X": q, "Y": k}, (-1, 2, -1, -1), trans_y=True)
    scores = b.op("elementwise_add", {"X": scores, "Y": b.input("mask", (-1, 1, 1, -1))})
    out = b.op("matmul_v2", {"X": b.op("softmax", {"X": scores}, axis=-1), "Y": v}, q.shape)
    feed = dict.fromkeys("qkv", floats(2, 2, 33, 16)) | {"mask": floats(2, 1, 1, 33)}
    assert ("__cudnn$fmha" in hlo(b.model(out, precision=precision), feed)) == is_fused


@needs_plugin
def test_a_convolution_beside_attention_is_still_cudnns():
    b = Builder()
    q = b.op("relu", {"X": b.conv(b.input("x", (-1, 8, -1, 16)), 8)}, (-1, 8, -1, 16))
    scores = b.op("matmul_v2", {"X": q, "Y": q}, (-1, 8, -1, -1), trans_y=True)
    out = b.op("matmul_v2", {"X": b.op("softmax", {"X": scores}, axis=-1), "Y": q}, q.shape)
    text = hlo(b.model(out, precision="float16"), {"x": floats(2, 8, 32, 16)})
    assert "__cudnn$fmha" in text and "__cudnn$conv" in text


@needs_plugin
@pytest.mark.parametrize(("length", "is_fused"), [(32, True), (33, False)])  # an odd one has no fused gradient
def test_the_gradients_of_masked_attention_compile(length, is_fused):
    def loss(q, k, v, mask):
        with context.entering(context.RuleContext("cuda", capability=9.0)):
            return attend(q, k, v, bias=mask, causal=True).astype("float32").sum()

    card = jax.sharding.make_single_device_sharding(cards.AbsentCard().device)
    q = jax.ShapeDtypeStruct((2, length, 2, 16), "bfloat16", sharding=card)
    mask = jax.ShapeDtypeStruct((2, 1, 1, length), "bfloat16", sharding=card)
    lowered = jax.jit(jax.grad(loss, (0, 1, 2))).lower(q, q, q, mask)
    text = lowered.compile(cards.XLA_OPTIONS | cards.leave_attention_unbuilt(lowered)).as_text()
    assert ("SoftmaxBackward" in text) == is_fused


@needs_plugin
@pytest.mark.parametrize("precision", ["float32", "tf32"])
def test_products_keep_their_bits_unless_asked(precision):
    b = Builder()
    model = b.model(attention(b, b.input("x", (-1, -1, 8))), precision=precision)
    (segment,) = model.plan({"x": floats(2, 5, 8)}, target="h100").segments
    products = re.findall(r"stablehlo.dot_general.*", segment.stablehlo)
    assert products and {"HIGHEST" in line for line in products} == {precision == "float32"}


@needs_plugin
def test_a_counted_loop_knows_its_trips():
    b, out = counted_loop(lambda b, x: b.op("tanh", {"X": b.linear(x, 4)}), (2, 4))
    text = hlo(b.model(out), {"x": floats(2, 4), "steps": np.array([5])})
    assert text.count(" while(") == 1 and "callback" not in text


@needs_plugin
def test_a_training_step_updates_in_place_and_the_cpu_still_runs_it():
    replay = Replay("optimizers", "adam", "desc")
    plan = replay.executor.prepare(replay.program, replay.feed(), replay.record.fetch, replay.scope, target="h100")
    assert "-alias)" in plan.segments[-1].hlo and not plan.host_steps
    for got, want in zip(replay.run(), Replay("optimizers", "adam", "desc").run(), strict=True):
        assert_same(got, want)


@needs_plugin
def test_a_program_with_collectives_is_planned_for_one_card():
    replay = Replay("model_parallel", "c_softmax_with_cross_entropy", "pir")
    plan = replay.executor.prepare(replay.program, replay.feed(), replay.record.fetch, replay.scope, target="h100")
    assert plan.segments[0].compiled


@needs_plugin
def test_its_code_is_kept_from_a_real_card(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXEXEC_CACHE_DIR", str(tmp_path))
    b, x = image_network(["normalized"])
    model = b.model(x)
    plan = model.plan(IMAGE, target="h100")
    assert plan.memory().arguments > IMAGE["x"].nbytes and plan.segments[0].to_device == ["x"]
    assert not list(tmp_path.iterdir()) and model.cache_info().size == 0


@needs_plugin
def test_the_command(capsys):
    assert not main(["inspect", str(demo.folder()), "--plan", "--target", "h100", "--shape", "image=1,1,16,16"])
    assert re.search(r"(?s)Plan for an absent H100.*memory: .* the card has 81,920 MiB", capsys.readouterr().out)

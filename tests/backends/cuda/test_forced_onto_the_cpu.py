"""The values of the code that only a GPU reaches. Without a card, the CPU runs it, and XLA stands in for cuDNN."""

import gc
import os
import pickle
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import SHIPPED
from jaxexec.translators.nn._cudnn import AMPERE
from jaxexec.translators.nn.attending import attend
from lookups import Lookups
from networks import IMAGE_LAYERS, image_network
from programs import Builder
from replay import assert_same
from table import floats

import jaxexec
from jaxexec import inference
from jaxexec._backends.cuda.backend import Cuda
from jaxexec._core import context
from jaxexec._core.place import Place
from jaxexec._runtime import feeds
from jaxexec._runtime.checks import Checks

HAS_CARD = jaxexec.places()[0]._capability >= AMPERE  # on an older one, XLA stands in too


@pytest.fixture(autouse=True)
def fused_calls(monkeypatch):
    """The calls of cuDNN's attention. Its stand-in has the same demands, and gives a bias no gradient either.

    As cuDNN does, it adds a mask to the scores, and gives NaN for one below the number that JAX hides keys with.
    """
    calls, real = [], jax.nn.dot_product_attention

    def attention(q, k, v, bias, mask, implementation, **options):
        assert implementation == "cudnn" and q.dtype.itemsize == 2 and q.shape[3] % 8 == 0
        assert all(one is None or (one.ndim, *one.shape[2:]) == (4, q.shape[1], k.shape[1]) for one in (bias, mask))
        calls.append(options)
        if HAS_CARD:
            return real(q, k, v, bias, mask, implementation=implementation, **options)
        hidden = {"float16": -(2.0**15), "bfloat16": -(2.0**41)}[q.dtype.name]
        added = jnp.zeros((1, 1, 1, 1), q.dtype) if bias is None else jax.lax.stop_gradient(bias)
        added += 0 if mask is None else jnp.where(mask, 0, hidden).astype(q.dtype)
        wide = (x.astype("float32") for x in (q, k, v, jnp.where((added >= hidden).all(), added, jnp.nan)))
        return real(*wide, **options).astype(q.dtype)

    monkeypatch.setattr(jax.nn, "dot_product_attention", attention)
    if not HAS_CARD:
        monkeypatch.setattr(Place, "_capability", 9.0)
    return calls


def fired(model, feed, rewrite):
    return f"{rewrite} fired" in model.plan(feed).explain()


@pytest.mark.parametrize("capability", [8.0, 9.0])
def test_convolutions_give_what_was_written(capability, monkeypatch):
    monkeypatch.setattr(Place, "_capability", capability)
    names = ["strided", "dilated", "same", "depthwise", "normalized", "affine", "residual", "overlapping"]
    b, x = image_network(names)
    for shape, axis in [((3,), 1), ((1, 3, 1, 1), -1), ((3, 1, 1), -1), ((1,), -1), ((1, 1, 3, 1, 1), -1)]:
        x = b.op("relu", {"X": b.op("elementwise_add", {"X": b.conv(x, 3), "Y": b.weight(*shape)}, axis=axis)})
    last = b.op(
        "transpose2",
        {"X": b.op("relu", {"X": (shared := IMAGE_LAYERS["conv"](b, b.input("y", (-1, 3, -1, -1))))})},
        axis=[0, 2, 3, 1],
    )
    last = b.op("conv2d", {"Input": last, "Filter": b.weight(5, 6, 2, 3)}, out="Output", data_format="NHWC")
    last = b.op("relu", {"X": b.op("elementwise_add", {"X": last, "Y": b.weight(5)})})
    jit, eager = b.model(x, shared, last, compiler_options=SHIPPED), b.model(x, shared, last, mode="eager")
    assert isinstance(jit.executor._target.backend, Cuda)
    feed = {"x": floats(2, 3, 9, 7), "y": floats(2, 3, 5, 6)}
    for got, want in zip(jit(**feed), eager(**feed), strict=True):
        assert_same(got, want)
    assert fired(jit, feed, "fuse_convolution")


def test_changing_shapes_share_an_executable_and_stay_on_the_device():
    b, x = image_network(["normalized"])
    x = b.op("relu", {"X": x})
    jit, eager = b.model(x), b.model(x, mode="eager")
    jit.warmup({"x": (1, 3, range(4, 17), range(4, 17))})
    before = jit.cache_info()
    for size in (5, 11):
        image = floats(1, 3, size, size + 2)
        (got,) = jit.on_device(jnp.asarray(image))
        assert isinstance(got.value, jax.Array)
        assert_same(got, eager(image)[0])
    assert jit.cache_info() == before


B, T, N, W = 2, 6, 4, 8
LEAST, LATE = np.finfo("float32").min, np.arange(T) > 2
ATTENTIONS = {
    "plain": {},
    "causal": {"causal": True},
    "padding mask": {"bias": np.float32([0, 0, 0, -1e9, LEAST, -np.inf]).reshape(1, 1, 1, T)},
    "bias": {"bias": floats(B, 1, T, T), "causal": True},
    "seen": {"seen": floats(B, N, T, T) > 0.3},
    "seen by none": {"seen": np.arange(T) > 2, "causal": True, "bias": np.float32([np.nan, 0, 0, 1, 2, 3])},
    "least value on the left": {"bias": ~LATE * LEAST, "causal": True},
    "whole rows": {"bias": np.float32([0, -1e4, -1e9, -1e20, LEAST, 0])[:, None] * np.ones(T, "float32")},
    "whole rows with padding": {"bias": np.float32(np.where(LATE, -2e9, -1e9)), "seen": np.arange(T) > 0},
    "a bias under a mask": {"bias": floats(T, T) - np.float32(1e4)},
    "a mask in float16": {"bias": np.float16(LATE | LATE[:, None]) * np.finfo("float16").min},
    "a mask in bfloat16": {"bias": ((LATE | LATE[:, None]) * np.float32(-3e38)).astype(jnp.bfloat16)},
}


@pytest.mark.sweep
@pytest.mark.parametrize("name", ATTENTIONS)
def test_fused_attention_and_its_gradients(name, fused_calls):
    options, random = dict(ATTENTIONS[name]), np.random.RandomState(0)
    q, k, v, weights = (random.uniform(-1, 1, (B, T, heads, W)).astype("float32") for heads in (N, 2, 2, N))
    bias = options.pop("bias", None)

    def results(**fields):
        def run(q, k, v, bias):
            with context.entering(context.RuleContext("cuda", **fields)):
                out, back = jax.vjp(lambda *xs: attend(*xs[:3], bias=xs[3], **options), q, k, v, bias)
            return out, back(weights)

        return jax.tree.leaves(jax.jit(run)(q, k, v, bias))

    want = results()
    assert not fused_calls
    assert all(np.isfinite(exact).all() for exact in want)
    for half, tolerance in ("float16", 4e-3), ("bfloat16", 3e-2):
        for got, exact in zip(results(half=jnp.dtype(half), capability=9.0), want, strict=True):
            assert_same(np.float32(got), np.float32(exact), tolerance)
    assert {call["is_causal"] for call in fused_calls} == {"causal" in options}


def test_padding_that_holds_nan_stays_out_of_fused_attention(fused_calls):
    q = jnp.asarray(floats(B, T, N, W), "float16")
    with context.entering(context.RuleContext("cuda", capability=9.0)):
        got = jax.jit(lambda k: attend(q, k, q, seen=~LATE))(q.at[:, LATE].set(np.nan))
    assert fused_calls
    assert_same(got, np.asarray(attend(q, q[:, ~LATE], q[:, ~LATE])))


@pytest.mark.parametrize("width", [8, 6], ids=["fused", "too narrow"])
@pytest.mark.parametrize(
    ("dtype", "precision"),
    [("float32", "float16"), ("float32", "bfloat16"), ("float16", "float32"), (jnp.bfloat16, "float32")],
)
def test_a_row_that_is_masked_whole_gives_what_paddle_does(dtype, precision, width, fused_calls):
    """The sum rounds its scores away, so it gets the mean of the values. A row of -inf gets NaN."""
    b, shape = Builder(), (1, 2, 4, width)
    q, mask = b.input("q", shape, dtype), b.input("mask", (4, 4), dtype)
    scores = b.op("matmul_v2", {"X": q, "Y": q}, (1, 2, 4, 4), kind=dtype, trans_y=True)
    scores = b.op("elementwise_add", {"X": scores, "Y": mask}, kind=dtype)
    out = b.op("matmul_v2", {"X": b.op("softmax", {"X": scores}, kind=dtype, axis=-1), "Y": q}, shape, kind=dtype)
    least, large = float(jnp.finfo(dtype).min), -1e9 if dtype == "float32" else -2e4
    x = np.random.RandomState(0).uniform(-1, 1, shape).astype(dtype)
    rows = np.array([[least] * 4, [large] * 4, [-np.inf] * 4, [-np.inf, 0, least, large]]).astype(dtype)
    (got,) = b.model(out, precision=precision, compiler_options=SHIPPED)(x, rows)
    assert bool(fused_calls) == (width == 8)
    x = np.float32(x)
    assert_same(np.float32(got), np.stack([x.mean(2), x.mean(2), x[:, :, 0] * np.nan, x[:, :, 1]], 2), 1e-2)


def written_out(width=8, scaled="", masked=False, transposed=False, fetch_weights=False):
    b = Builder()
    q, v = (b.input(name, (-1, 2, -1, width)) for name in "qv")
    k = b.input("k", (-1, 2, width, -1) if transposed else (-1, 2, -1, width))
    if scaled == "alpha":
        scores = b.op("matmul", {"X": q, "Y": k}, (-1, 2, -1, -1), transpose_Y=not transposed, alpha=0.3)
    else:
        scores = b.op("matmul_v2", {"X": q, "Y": k}, (-1, 2, -1, -1), trans_y=not transposed)
    if scaled == "scale":
        scores = b.op("scale", {"X": scores}, scale=0.3)
    if scaled == "divide":
        root = b.op("fill_constant", {}, (1,), shape=[1], dtype=5, value=3.0)
        scores = b.op("elementwise_div", {"X": scores, "Y": root})
    if masked:
        scores = b.op("elementwise_add", {"X": b.input("mask", (-1, 1, 1, -1)), "Y": scores}, scores.shape)
    weights = b.op("softmax", {"X": scores}, axis=-1)
    idle = b.op("dropout", {"X": weights}, is_test=True, dropout_implementation="upscale_in_train")
    out = b.op("matmul_v2", {"X": idle, "Y": v}, q.shape)
    feed = {"q": floats(3, 2, 5, width), "k": floats(3, 2, 7, width) * 2, "v": floats(3, 2, 7, width)[::-1]}
    feed |= {"k": feed["k"].mT} if transposed else {}
    feed |= {"mask": np.float32(floats(3, 1, 1, 7) > 0.4) * -1e4} if masked else {}
    return b, [out, weights][: 1 + fetch_weights], feed


@pytest.mark.parametrize(
    ("options", "is_fused"),
    [
        ({}, True),
        ({"scaled": "scale", "masked": True}, True),
        ({"scaled": "divide", "transposed": True}, True),
        ({"scaled": "alpha"}, True),
        ({"width": 6, "masked": True}, False),
        ({"fetch_weights": True}, False),
    ],
    ids=str,
)
def test_attention_that_is_written_out(options, is_fused, fused_calls):
    b, fetches, feed = written_out(**options)
    got = b.model(*fetches, precision="float16", compiler_options=SHIPPED)(**feed)
    assert bool(fused_calls) == is_fused
    assert_same(got[0], b.model(*fetches, mode="eager")(**feed)[0], 4e-3)


def test_attention_in_float32_stays_as_written():
    b, fetches, feed = written_out()
    assert "fuse_attention declined" in b.model(*fetches).plan(feed).explain()


def test_a_step_does_not_wait_for_its_index_check(monkeypatch):
    lookups, waited, wait = Lookups(), [], Checks.failure
    lookups.step(0)
    monkeypatch.setattr(Checks, "failure", lambda checks: waited.extend(checks.pending) or wait(checks))
    lookups.step(3)
    assert not waited
    with pytest.raises(jaxexec.OpError, match=r"an earlier step failed.*lookup_table_v2"):
        lookups.step(1)
    lookups.step(2)
    assert lookups.count() == 3


def test_a_failed_step_is_reported_by_its_results_or_by_a_save(tmp_path):
    lookups = Lookups()
    lookups.step(0, [lookups.row])
    with pytest.raises(jaxexec.OpError, match=r"^lookup_table_v2"):
        lookups.step(3, [lookups.row])
    (row,) = lookups.step(3, [lookups.row], return_numpy=False)
    with pytest.raises(jaxexec.OpError, match=r"^lookup_table_v2"):
        np.array(row)
    lookups.step(1)
    lookups.step(3)
    with jaxexec.scope_guard(lookups.scope), pytest.raises(jaxexec.OpError, match="an earlier step failed"):
        jaxexec.save_persistables(lookups.executor, tmp_path, lookups.program)
    assert lookups.count() == 2


@pytest.mark.parametrize(
    "then",
    [
        lambda lookups, _: lookups.count(),
        lambda _, held: np.array(held),
        lambda _, held: jax.dlpack.from_dlpack(held),
        lambda _, held: pickle.dumps(held),
        lambda lookups, _: pickle.dumps(lookups.scope),
        lambda lookups, _: lookups.executor.close(),
    ],
    ids=["reading", "reading an earlier handle", "DLPack", "pickling a tensor", "pickling the scope", "closing"],
)
def test_a_failed_last_step_is_raised_once_by_what_comes_next(then):
    lookups = Lookups()
    held = lookups.scope.find_var(lookups.total.name).get_tensor()
    lookups.step(0)
    lookups.step(3)
    with pytest.raises(jaxexec.OpError, match=r"an earlier step failed.*lookup_table_v2"):
        then(lookups, held)
    then(lookups, held)
    assert lookups.count() == 1


def test_a_failed_last_step_is_told_when_its_scope_is_freed(monkeypatch):
    told, lookups = [], Lookups()
    monkeypatch.setattr(sys, "unraisablehook", lambda unraisable: told.append(str(unraisable.exc_value)))
    lookups.step(0)
    lookups.step(3)
    del lookups.scope
    gc.collect()
    assert len(told) == 1 and "an earlier step failed" in told[0]


def test_a_failed_last_step_is_told_when_a_process_ends():
    code = """if True:
        import multiprocessing
        from jaxexec._core.place import Place
        from lookups import Lookups
        Place._capability = 9.0
        def fail():
            global lookups
            lookups = Lookups()
            lookups.step(0)
            lookups.step(3)
        worker = multiprocessing.get_context("fork").Process(target=fail)
        worker.start()
        worker.join()
        fail()
    """
    settings = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, "-c", code], env=settings, capture_output=True, text=True, timeout=300)
    assert done.stderr.count("OpError: an earlier step failed") == 2, done.stderr


class OnlyDlpack:
    """As a tensor on a GPU is, which NumPy cannot read."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize("dtype", ["float32", "float16", "uint8"])
def test_a_device_tensor_goes_in_and_out_without_numpy(dtype, monkeypatch):
    b = Builder()
    model, given = b.model(b.op("scale", {"X": b.input("x", (4,))}, scale=2.0)), jnp.arange(4, dtype=dtype)
    monkeypatch.setattr(feeds, "_lies_on_host", lambda _: False)
    monkeypatch.setattr(feeds.np, "asarray", None)
    assert isinstance(
        feeds.convert_feed("x", OnlyDlpack(given), model.program._source.declarations()["x"].type), jax.Array
    )
    monkeypatch.undo()
    (got,) = model.on_device(OnlyDlpack(given))
    assert jax.dlpack.from_dlpack(got).tolist() == [0, 2, 4, 6]


@pytest.mark.parametrize(
    ("gpu", "tensorrt", "precision"),
    [
        ("Float32", "Float32", "float32"),
        ("Half", "Int8", "float16"),
        ("Bfloat16", "Float32", "bfloat16"),
        ("Float32", "Half", "float16"),
    ],
)
def test_a_config_gets_its_precision_on_a_gpu_only(gpu, tensorrt, precision, monkeypatch):
    monkeypatch.setattr(inference.config, "may_use_cuda", lambda: True)
    monkeypatch.setattr(inference.config, "load", lambda *_, **options: options["precision"])
    config = inference.Config("model")
    config.enable_use_gpu(100, 0, inference.PrecisionType[gpu])
    config.enable_tensorrt_engine(1 << 20, 1, 3, inference.PrecisionType[tensorrt], use_static=False)
    assert (config._load(), config.tensorrt_precision_mode().name) == (precision, tensorrt)
    config.disable_gpu()
    assert config._load() == "float32"


def test_a_tensor_that_dlpack_refuses_is_named():
    b = Builder()
    with pytest.raises(jaxexec.FeedError, match="DLPack cannot read 'x'"):
        b.model(b.op("relu", {"X": b.input("x", (1,))}))(OnlyDlpack(np.array(["text"])))

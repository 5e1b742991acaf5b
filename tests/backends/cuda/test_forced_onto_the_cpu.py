"""The values of the code that only a GPU reaches. Without a card, the CPU runs it, and XLA stands in for cuDNN."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import SHIPPED
from jaxexec.translators.nn.attending import attend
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

HAS_CARD = isinstance(jaxexec.places()[0], jaxexec.CUDAPlace)


@pytest.fixture(autouse=True)
def fused_calls(monkeypatch):
    """The calls of cuDNN's attention. Its stand-in has the same demands, and gives a bias no gradient either."""
    calls, real = [], jax.nn.dot_product_attention

    def attention(q, k, v, bias, mask, implementation, **options):
        assert implementation == "cudnn" and q.dtype.itemsize == 2 and q.shape[3] % 8 == 0
        assert all(one is None or (one.ndim, *one.shape[2:]) == (4, q.shape[1], k.shape[1]) for one in (bias, mask))
        calls.append(options)
        if HAS_CARD:
            return real(q, k, v, bias, mask, implementation=implementation, **options)
        wide = (None if x is None else x.astype("float32") for x in (q, k, v, jax.lax.stop_gradient(bias)))
        return real(*wide, mask, **options).astype(q.dtype)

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
ATTENTIONS = {
    "plain": {},
    "causal": {"causal": True},
    "padding mask": {"bias": np.float32([0, 0, 0, 0, -1e9, -1e9]).reshape(1, 1, 1, T)},
    "bias": {"bias": floats(B, 1, T, T), "causal": True},
    "seen": {"seen": floats(B, N, T, T) > 0.3},
    "seen by none": {"seen": np.arange(T) > 2, "causal": True, "bias": np.float32([np.nan, 0, 0, 1, 2, 3])},
}


@pytest.mark.parametrize("half", ["float16", "bfloat16"])
@pytest.mark.parametrize("name", ATTENTIONS)
def test_fused_attention_and_its_gradients(name, half, fused_calls):
    options, random = dict(ATTENTIONS[name]), np.random.RandomState(0)
    q, k, v, weights = (random.uniform(-1, 1, (B, T, heads, W)).astype("float32") for heads in (N, 2, 2, N))
    bias = options.pop("bias", None)

    def results(**fields):
        def run(q, k, v, bias):
            with context.entering(context.RuleContext("cuda", **fields)):
                out, back = jax.vjp(lambda *xs: attend(*xs[:3], bias=xs[3], **options), q, k, v, bias)
            return out, back(weights)

        return jax.tree.leaves(jax.jit(run, compiler_options=SHIPPED)(q, k, v, bias))

    want = results()
    assert not fused_calls
    for got, exact in zip(results(half=jnp.dtype(half), capability=9.0), want, strict=True):
        assert_same(got, np.asarray(exact), {"float16": 4e-3, "bfloat16": 3e-2}[half])
    assert [call["is_causal"] for call in fused_calls] == [name in ("causal", "bias")]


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


class Lookups:
    """Each step adds a row of a table to a total."""

    def __init__(self):
        b = Builder()
        self.total, table = b.weight(1, 2, low=0, high=0), b.weight(3, 2, low=1, high=1)
        self.row = b.op("lookup_table_v2", {"Ids": b.input("ids", (1,), "int64"), "W": table}, (1, 2))
        b.op("elementwise_add", {"X": self.total, "Y": self.row}, out={"Out": self.total})
        self.program, self.scope, self.executor = b.program(), b.scope(), jaxexec.Executor()

    def step(self, index, fetch=(), **options):
        return self.executor.run(self.program, {"ids": np.array([index])}, list(fetch), scope=self.scope, **options)

    def count(self):
        return np.array(self.scope.find_var(self.total.name).get_tensor())[0, 0]


def test_a_step_does_not_wait_for_its_index_check(monkeypatch):
    lookups, waited, wait = Lookups(), [], Checks.raise_failure
    lookups.step(0)
    monkeypatch.setattr(Checks, "raise_failure", lambda checks: (waited.extend(checks.pending), wait(checks)))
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

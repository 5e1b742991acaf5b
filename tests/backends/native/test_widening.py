"""A training step with Paddle's casts to bfloat16 runs on the kernels, and is no less exact than with the casts."""

import numpy as np
from programs import Builder

import jaxexec
from jaxexec._core.vartype import BFLOAT16, DTYPE_IDS

ROWS, WIDTH = 48, 64
RANDOM = np.random.RandomState(0)
FEED = {name: RANDOM.randn(ROWS, WIDTH).astype("float32") for name in ("x", "given")}


def cast(b, x, old, new):
    return b.op("cast", {"X": x}, kind=new, in_dtype=DTYPE_IDS[np.dtype(old)], out_dtype=DTYPE_IDS[np.dtype(new)])


def step(kind):
    """A dense layer and its activation, in that type. Gives their result and the gradients of `x` and the weight."""
    b = Builder()
    x, given = (cast(b, b.input(name, (ROWS, WIDTH)), "float32", kind) for name in FEED)
    weight = cast(b, b.weight(WIDTH, WIDTH, low=-0.2, high=0.2), "float32", kind)
    out = b.op("tanh", {"X": b.op("matmul_v2", {"X": x, "Y": weight}, kind=kind)}, kind=kind)
    inner = b.op("tanh_grad", {"Out": out, "Out@GRAD": given}, out="X@GRAD", kind=kind)
    gradients = {"X@GRAD": b.var(x.shape, kind), "Y@GRAD": b.var(weight.shape, kind)}
    b.op("matmul_v2_grad", {"X": x, "Y": weight, "Out@GRAD": inner}, out=gradients)
    return b, x, out, [cast(b, value, kind, "float32") for value in (out, *gradients.values())]


def test_it_is_native_and_closer_to_float32():
    (b, *_, fetches), (plain, *_, exact) = step(BFLOAT16), step("float32")
    results = (b.runner(*fetches, native=native)(**FEED) for native in (True, False))
    for ours, with_casts, expected in zip(*results, plain.runner(*exact)(**FEED), strict=True):
        assert np.linalg.norm(ours - expected) < np.linalg.norm(with_casts - expected) < 0.02 * np.linalg.norm(expected)
    plan = jaxexec.Executor().prepare(b.program(), FEED, fetches, scope=b.scope())
    assert "XLA computes" not in plan.explain()
    permitted = jaxexec.Executor(precision="bfloat16").prepare(plain.program(), FEED, exact, scope=plain.scope())
    assert [product.runs_in for product in plan.products] == [product.runs_in for product in permitted.products]


def test_a_fetch_and_a_cast_straight_back_are_still_rounded():
    b, x, out, fetches = step(BFLOAT16)
    back, half, wide, *_ = b.runner(cast(b, x, BFLOAT16, "float32"), out, *fetches)(**FEED)
    np.testing.assert_allclose(back, FEED["x"], rtol=2**-7)
    np.testing.assert_array_equal(back, back.astype(BFLOAT16).astype("float32"))
    np.testing.assert_array_equal(half.view(BFLOAT16), wide.astype(BFLOAT16))

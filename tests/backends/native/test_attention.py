"""Attention is one instruction, whatever masks and biases its scores get."""

from unittest import mock

import numpy as np
import pytest
from calls import Call, Together, draws
from native_fixtures import instruction_sets, kernels  # noqa: F401
from programs import Builder
from test_networks import assert_close

from jaxexec._backends.cpu_native import program
from jaxexec._core.ir import Type, Value


def added(b, scores, *shape):
    return b.op("elementwise_add", {"X": scores, "Y": b.weight(*shape)})


def in_windows(b, scores):
    """As in Swin: a bias for each head, and a mask for each of an image's two windows."""
    grouped = b.op("reshape2", {"X": added(b, scores, *scores.shape[1:])}, shape=[2, 2, *scores.shape[1:]])
    return b.op("reshape2", {"X": added(b, grouped, 1, 2, 1, *scores.shape[2:])}, shape=list(scores.shape))


def hidden(b, scores):
    seen = b.op("less_than", {"X": b.weight(*scores.shape[2:]), "Y": b.weight(1, low=0.5)}, kind="bool")
    return b.op("where", {"X": scores, "Y": b.weight(1, low=-1e4, high=-1e4), "Condition": seen})


MASKS = {
    "none": lambda b, scores: scores,
    "padding": lambda b, scores: added(b, scores, 4, 1, 1, scores.shape[3]),
    "windows": in_windows,
    "where": hidden,
}


@pytest.mark.parametrize(
    ("mask", "queries", "keys"), [*((name, 49, 33) for name in MASKS), ("padding", 1, 40), ("none", 130, 2100)]
)
def test_it_has_the_bits_of_three_kernels(mask, queries, keys, instruction_sets):
    b, shapes = Builder(), {"q": (4, 3, queries, 10), "k": (4, 3, keys, 10), "v": (4, 3, keys, 21)}
    q, k, v = (b.input(name, shape) for name, shape in shapes.items())
    scores = b.op("scale", {"X": b.op("matmul_v2", {"X": q, "Y": k}, (4, 3, queries, keys), trans_y=True)}, scale=0.7)
    weights = b.op("softmax", {"X": MASKS[mask](b, scores)})
    out = b.op("tanh", {"X": b.op("matmul_v2", {"X": weights, "Y": v})})
    given = [b.random.uniform(-2, 2, shape).astype("float32") for shape in shapes.values()]
    (want,) = b.model(out, mode="eager")(*given)
    for isa in instruction_sets():
        with mock.patch.object(program, "encode", wraps=program.encode) as encode:
            (got,) = b.model(out)(*given)
        used = {one.kernel for one in encode.call_args.args[0].instructions}
        assert "attention" in used and not used & {"matmul", "softmax"}
        np.testing.assert_array_equal(got, b.model(out, weights)(*given)[0], isa)
        assert_close(got, want, isa)


@pytest.mark.parametrize("keys", [100, 160, 230])
def test_a_causal_mask_over_several_blocks(keys, instruction_sets):
    random, shapes = np.random.RandomState(0), {"q": (2, 160, 4, 16), "k": (2, keys, 2, 16), "v": (2, keys, 2, 9)}
    feeds = {name: Value(name, Type(dtype=np.dtype("float32"), shape=shape)) for name, shape in shapes.items()}
    calls = draws(Call("flash_attn", **feeds, causal=True, from_start=True), random)
    given = [random.uniform(-2, 2, shape).astype("float32") for shape in shapes.values()]
    (want,) = Together(calls, list(feeds.values())).run(given)
    for isa in instruction_sets():
        with mock.patch.object(program, "encode", wraps=program.encode) as encode:
            (got,) = Together(calls, list(feeds.values()), native=True).run(given)
        assert [one.kernel for one in encode.call_args.args[0].instructions] == ["attention"]
        assert_close(np.asarray(got), np.asarray(want), isa)

"""A step that is cut into a forward and a backward pass: what it stores in between, and how often it is traced."""

from unittest import mock

import numpy as np
import pytest
from programs import Builder
from replay import assert_same
from table import floats

import jaxexec
from jaxexec._compiler import recycling
from jaxexec._compiler.segment import Segment
from jaxexec._formats.saved_model import parse_program
from jaxexec._passes.generalize import _relative
from jaxexec.training._dynamic_functions import Function
from jaxexec.training._dynamic_programs import Subgraph


def translated(batch, length, on_xla=False):
    """As Paddle would make it for that shape: a dense layer, a learned factor, a tanh, and a reshape into heads."""
    b = Builder()
    x, w, factor = b.input("x", (batch, length, 8)), b.weight(8, 12), b.weight(1)
    gradients = {}

    def grad(var):
        if var not in gradients:
            gradients[var] = b.var(var.shape)
        return gradients[var]

    used = b.op("scale", {"X": factor}, scale=2.0)
    product = b.op("matmul_v2", {"X": x, "Y": w}, (batch, length, 12))
    if on_xla:  # between two calls of the kernels
        used = b.op("atan", {"X": b.op("elementwise_add", {"X": used, "Y": b.op("mean", {"X": product}, ())})})
    scaled = b.op("elementwise_mul", {"X": product, "Y": used})
    squashed = b.op("tanh", {"X": scaled})
    out, outline = b.var((batch, length, 3, 4)), b.var((0, batch, length, 12))
    b.op("reshape2", {"X": squashed}, out={"Out": out, "XShape": outline}, shape=[max(batch, 0), max(length, 0), 3, 4])
    b.op("reshape2_grad", {"XShape": outline, "Out@GRAD": grad(out)}, out={"X@GRAD": grad(squashed)})
    b.op("tanh_grad", {"Out": squashed, "Out@GRAD": grad(squashed)}, out={"X@GRAD": grad(scaled)})
    given = {"X": product, "Y": used, "Out@GRAD": grad(scaled)}
    b.op("elementwise_mul_grad", given, out={"X@GRAD": grad(product), "Y@GRAD": grad(factor)})
    b.op("matmul_v2_grad", {"X": x, "Y": w, "Out@GRAD": grad(product)}, out={"X@GRAD": grad(x), "Y@GRAD": grad(w)})
    tensors = x, w, factor
    names = [var.name for var in tensors], [grad(var).name for var in tensors], [out.name], [grad(out).name]
    arrays = [b.random.uniform(-1, 1, np.abs(x.shape)).astype("float32"), *b.weights.values()]
    return Subgraph(parse_program(b.message.SerializeToString()), *names, [False], []), arrays


def step(target, subgraph, arrays):
    function = Function(subgraph, range(3), (1, 2), target)
    forward = function.run(arrays.__getitem__, None)
    (out,) = forward.outputs
    gradients = dict(zip(function.wanted, forward.backward({0: np.cos(out)})))
    return function, [out, *(gradients[position] for position in range(3))]


@pytest.fixture
def target(monkeypatch):
    monkeypatch.setenv("JAXEXEC_NATIVE", "1")
    return jaxexec.Executor(jaxexec.CPUPlace())._target


@pytest.mark.parametrize("on_xla", [False, True])
def test_programs_for_other_shapes_are_not_traced_again(target, on_xla):
    eager, kept = jaxexec.Executor(jaxexec.CPUPlace(), mode="eager")._target, []
    with mock.patch.object(Segment, "trace", autospec=True, side_effect=Segment.trace) as trace:
        for shape in (3, 5), (2, 70), (6, 2):
            function, got = step(target, *translated(*shape, on_xla))
            kept.append(function)
            for pair in zip(got, step(eager, *translated(*shape, on_xla))[1], strict=True):
                assert_same(*pair)
    assert trace.call_count == 2 and len({function.passes for function in kept}) == 1


def test_a_padded_backward_pass_gets_the_shapes_of_what_is_not_stored():
    padded, eager = (jaxexec.Executor(jaxexec.CPUPlace(), native=False, mode=mode)._target for mode in ("jit", "eager"))
    (subgraph, (_, *weights)), random, kept = translated(-1, -1), np.random.RandomState(0), []
    for length in 9, 10, 11, 13, 12:
        arrays = [random.uniform(-1, 1, (3, length, 8)).astype("float32"), *weights]
        function, got = step(padded, subgraph, arrays)
        kept.append(function)
        for pair in zip(got, step(eager, subgraph, arrays)[1], strict=True):
            assert_same(*pair)
    assert padded.cache.info().compiles == 4


def test_what_cheap_ops_make_of_a_stored_tensor_is_not_stored(target):
    subgraph, arrays = translated(3, 5)
    forward = Function(subgraph, range(3), (1, 2), target).run(arrays.__getitem__, None)
    kept = forward.backward.args[0]
    assert [array.size for array in kept].count(3 * 5 * 12) == 1  # the product, and not its tanh


def test_a_length_that_the_step_computes_is_a_size_like_any_other(target):
    b = Builder()
    x, lengths, w = b.input("x", (-1, 30, 8)), b.input("lengths", (-1,), "int64"), b.weight(8, 5)
    longest = b.op("reduce_max", {"X": lengths}, (1,), kind="int64", dim=[0], keep_dim=True)
    cut = b.op(
        "slice", {"Input": b.linear(x, 8), "EndsTensorList": [longest]}, (-1, -1, 8), axes=[1], starts=[0], ends=[-1]
    )
    out, grad = b.op("matmul_v2", {"X": cut, "Y": w}, (-1, -1, 5)), b.var(w.shape)
    b.op("matmul_v2_grad", {"X": cut, "Y": w, "Out@GRAD": out}, out={"Y@GRAD": grad})
    run, eager = b.runner(out, grad), b.runner(out, grad, mode="eager")

    def check(batch, longest):
        feed = {"x": floats(batch, 30, 8), "lengths": np.int64([longest, *[-9] * (batch - 1)])}
        for pair in zip(run(**feed), eager(**feed), strict=True):
            assert_same(*pair)
        return run.executor.cache_info().compiles

    assert check(3, 7) == check(4, 12) == check(2, 5) == check(3, 29)
    for unusual in 0, 1, -4, 31, 2**63 - 1:
        check(3, unusual)


@pytest.mark.parametrize(
    ("old", "new", "relative"),
    [
        ((4, 40, 360), (4, 40, 3, 8, 15), (0, 0, -1, 8, 15)),
        ((-1, 40, 360), (-1, 40, 3, 8, 15), (0, 0, -1, 8, 15)),
        ((-1, 40, 120), (-1, 120), (-1, 120)),
        ((-1, 40, 120), (-1, 1, 40, 120), (0, 1, -1, 120)),
        ((-1, -1, 12), (-1, -1, 3, 4), None),  # the first two axes might change places
        ((4, 48, 7, 7), (4, 2, 24, 7, 7), (0, 2, 24, 7, 7)),
        ((-1, 6), (2, -1), None),
        ((0, 6), (0, 2, 3), None),
    ],
)
def test_a_shape_is_made_relative_only_where_the_count_of_elements_proves_it(old, new, relative):
    assert _relative(old, new) == relative


def test_a_block_is_used_again_once_its_last_array_is_gone():
    recycling.release_recycled()
    first = np.ndarray(4, np.float32, recycling.recycled(2 << 20))[1:]
    address = first.ctypes.data - 4
    assert (second := recycling.recycled(2 << 20)).ctypes.data != address
    del first
    assert recycling.recycled(2 << 20).ctypes.data == address != second.ctypes.data


def test_copies_lie_apart_in_one_block():
    arrays = [np.arange(300_001, dtype=np.float32), np.array(True), np.zeros((0, 3)), np.int64([[1, 2], [3, 4]]).T]
    copies = recycling.copies_of(arrays)
    assert len({id(copy.base) for copy in copies}) == 1
    for copy, array in zip(copies, arrays, strict=True):
        np.testing.assert_array_equal(copy, array, strict=True)
        assert copy.flags.aligned and not np.shares_memory(copy, array)

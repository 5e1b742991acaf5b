"""Whole jobs whose shapes change take few compilations: generation, training, loops, and ops that cannot be padded."""

import threading

import numpy as np
import pytest
from networks import attention, counted_loop
from programs import Builder, Var
from replay import assert_same
from table import floats, ints

import jaxexec
from jaxexec._compiler.segment import Segment


@pytest.fixture(autouse=True, params=["native", "xla"])
def backend(request, monkeypatch):
    monkeypatch.setenv("JAXEXEC_NATIVE", str(int(request.param == "native")))


def compiles(run):
    return run.executor.cache_info().compiles


def test_generation_takes_two_compilations_for_all_prompts_and_lengths():
    b = Builder()
    new, past, mask = b.input("new", (1, -1, 8)), b.input("past", (1, -1, 8)), b.input("mask", (1, -1, 1))
    cache = b.op("concat", {"X": [past, b.linear(new, 8)]}, axis=1)
    fetches = attention(b, new, b.op("elementwise_mul", {"X": cache, "Y": mask})), cache
    run = b.runner(*fetches)
    for prompt in 7, 40, 3:
        past = np.zeros((1, 0, 8), "float32")
        for count in [prompt] + [1] * 12:
            feed = {"new": floats(1, count, 8), "past": past, "mask": floats(1, past.shape[1] + count, 1)}
            got, past = run(**feed)
    assert compiles(run) == 2
    assert_same(got, b.runner(*fetches, mode="eager")(**feed)[0])


def test_a_compiled_loop_is_padded():
    def body(b, x):
        return b.op("softmax", {"X": b.linear(x, 4)}, axis=1)

    b, out = counted_loop(body, (-1, -1, 4))
    run, eager = b.runner(out), b.runner(out, mode="eager")
    for shape in (1, 3), (4, 13), (2, 9), (3, 2):
        feed = {"x": floats(*shape, 4), "steps": [3]}
        assert_same(run(**feed)[0], eager(**feed)[0])
    assert compiles(run) == 2


@jaxexec.rule("reversed_rows")
def reversed_rows(x):
    return x[::-1]


def test_only_the_op_that_cannot_be_padded_is_compiled_for_each_shape(caplog):
    b = Builder()
    out = b.linear(b.op("reversed_rows", {"X": b.linear(b.input("x", (-1, 4)), 5)}), 3)
    run, eager = b.runner(out), b.runner(out, mode="eager")
    for rows in 16, 15, 14, 13:
        run(x=floats(rows, 4))
    caplog.set_level("INFO", "jaxexec")
    got = [run(x=floats(rows, 4))[0] for rows in (5, 9, 16)]
    assert [message[:28] for message in caplog.messages if "compiled a" in message] == [
        "compiled a segment of 1 ops "
    ] * 2
    for result in got:
        assert_same(result, eager(x=floats(len(result), 4))[0])


def test_what_follows_such_an_op_is_not_compiled_for_the_sizes_that_it_reads():
    b = Builder()
    x = b.input("x", (1, 2, -1, -1))
    shape = b.op("shape", {"Input": x}, kind="int32")
    size = b.op("slice", {"Input": shape}, kind="int32", axes=[0], starts=[2], ends=[4])
    small = b.conv(b.op("reversed_rows", {"X": b.conv(x, 3, stride=2)}, (1, 3, -1, -1)), 2)
    out = b.op("bilinear_interp_v2", {"X": small, "OutSize": size}, interp_method="bilinear")
    run = b.runner(out)
    for sides in (30, 30), (29, 28), (28, 27), (25, 30):
        run(x=floats(1, 2, *sides))
    before, feeds = compiles(run), [floats(1, 2, *sides) for sides in [(25, 22), (19, 26)]]
    got = [run(x=x)[0] for x in feeds]
    assert compiles(run) == before + len(feeds)
    assert_same(got[-1], b.runner(out, mode="eager")(x=feeds[-1])[0])


def regression(length):
    """A step of gradient descent on the mean of a dense layer's squares, after an embedding that checks its ids."""
    b = Builder()
    table, weight, rate = b.weight(20, 4), b.weight(4, 3), b.weight(1, low=0.1, high=0.1)
    words = b.op("lookup_table_v2", {"Ids": b.input("ids", (-1, length), "int64"), "W": table}, (-1, length, 4))
    product = b.op("matmul_v2", {"X": words, "Y": weight}, (-1, length, 3))
    grad = b.op("matmul_v2_grad", {"X": words, "Y": weight, "Out@GRAD": product}, weight.shape, "Y@GRAD")
    b.op(
        "sgd",
        {"Param": weight, "Grad": b.op("scale", {"X": grad}, scale=0.01), "LearningRate": rate},
        out={"ParamOut": weight},
    )
    return b, weight, b.op("reduce_mean", {"X": product}, (), reduce_all=True)


@pytest.mark.sweep
@pytest.mark.parametrize("length", [-1, 5])
def test_training_on_changing_shapes_settles_and_is_exact(length):
    b, weight, loss = regression(length)
    run, eager, counts = b.runner(loss), b.runner(loss, mode="eager"), []
    for rows, words in (8, 16), (7, 15), (6, 14), (5, 13), (3, 9), (1, 2), (8, 16):
        ids = ints(rows, words if length < 0 else length, high=20)
        assert_same(run(ids=ids)[0], eager(ids=ids)[0])
        counts.append(compiles(run))
    assert counts[3] == counts[-1] <= 5
    with pytest.raises(jaxexec.OpError, match="out of range"):
        run(ids=np.full((2, 5), 20))
    assert_same(*(np.array(one.scope.find_var(weight.name).get_tensor()) for one in (run, eager)))


def test_a_sparse_update_has_no_select_over_its_table():
    b = Builder()
    table, rate, ids = b.weight(1000, 4), b.weight(1), b.input("ids", (6,), "int64")
    words = b.op("lookup_table_v2", {"Ids": ids, "W": table}, (6, 4), is_sparse=True)
    grad = b.op(
        "lookup_table_v2_grad", {"Ids": ids, "W": table, "Out@GRAD": words}, table.shape, "W@GRAD", is_sparse=True
    )
    kind = b.block.vars[-1].type
    kind.type = jaxexec.VarType.SELECTED_ROWS
    kind.selected_rows.CopyFrom(kind.lod_tensor.tensor)
    kind.ClearField("lod_tensor")
    b.op("sgd", {"Param": table, "Grad": grad, "LearningRate": rate}, out={"ParamOut": Var(table.name, table.shape)})
    run = b.runner(words, native=False)
    plan = run.executor.prepare(b.program(), {"ids": ints(6)}, [words], run.scope)
    whole = [line for segment in plan.segments for line in segment.stablehlo.splitlines() if "-> tensor<1000x4" in line]
    assert whole and not any(
        "select" in segment.stablehlo and "1000x4xi1" in segment.stablehlo for segment in plan.segments
    )
    with pytest.raises(jaxexec.OpError, match="out of range"):
        run(ids=np.array([1, 2, 3, 4, 5, 1000]))
    np.testing.assert_array_equal(np.array(run.scope.find_var(table.name).get_tensor()), b.weights[table.name])


@pytest.mark.parametrize("backend", ["xla"], indirect=True)  # native kernels need no second one
def test_a_compilation_does_not_hold_up_a_call_on_another_shape(monkeypatch):
    b = Builder()
    run = b.runner(b.op("softmax", {"X": b.input("x", (-1,))}))
    run(x=floats(3)), run(x=floats(9))
    started, may_end, compile_ = threading.Event(), threading.Event(), Segment._compile

    def slow(*args):
        started.set()
        assert may_end.wait(60)
        return compile_(*args)

    monkeypatch.setattr(Segment, "_compile", slow)
    large = threading.Thread(target=lambda: run(x=floats(5000)))
    large.start()
    started.wait(60)
    assert run(x=floats(7))[0].shape == (7,) and large.is_alive()
    may_end.set()
    large.join()

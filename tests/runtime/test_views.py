"""Persistable variables stay views of one buffer after the run that tied them. The values are Paddle 2.6's."""

import pickle

import numpy as np
import pytest
from programs import Builder

import jaxexec
from jaxexec._formats.ssa import to_graph
from jaxexec._passes.dce import eliminate_dead_code

COVERS = ["require_unshared"]
SIZES = {"a": 2, "b": 1, "c": 2, "fused": 3}


def program_of(build, names=SIZES):
    net = Builder()
    build(net, **{name: net.var((SIZES[name],), name=name, persistable=True) for name in names})
    return net.program()


def tie(net, a, b, c, fused):
    out = {"Output": [a, b], "FusedOutput": fused}
    net.op("coalesce_tensor", {"Input": [a, b]}, out=out, copy_data=True, use_align=False, dtype=5)
    net.op("share_data", {"X": a}, out={"Out": c})


def doubling(name):
    return program_of(lambda net, **own: net.op("scale", {"X": own[name]}, out={"Out": own[name]}, scale=2.0), [name])


def tensor(scope, name):
    return scope.var(name).get_tensor()


def assert_holds(scope, *fused):
    found = {name: np.array(scope.find_var(name).get_tensor()).tolist() for name in SIZES}
    assert found == {"a": [*fused[:2]], "b": [*fused[2:]], "c": [*fused[:2]], "fused": [*fused]}


@pytest.fixture
def scope():
    scope = jaxexec.Scope()
    tensor(scope, "a").set(np.float32([1, 2]))
    tensor(scope, "b").set(np.float32([3]))
    jaxexec.Executor(mode="eager").run(program_of(tie), scope=scope)
    return scope


def test_a_later_program_writes_every_view(scope, mode):
    executor = jaxexec.Executor(mode=mode)
    for name, expected in {"fused": (2, 4, 6), "b": (2, 4, 12), "c": (4, 8, 12)}.items():
        executor.run(doubling(name), scope=scope.new_scope())
        assert_holds(scope, *expected)
    executor.run(program_of(tie), scope=scope)
    assert executor.run(doubling("a"), fetch_list=["a"], scope=scope)[0].tolist() == [8, 16]
    assert_holds(scope, 8, 16, 12)


def test_a_later_program_reads_what_it_wrote_through_another_view(scope):
    def build(net, b, fused, **_):
        net.op("scale", {"X": fused}, out={"Out": fused}, scale=2.0)
        net.op("elementwise_add", {"X": fused, "Y": b}, out={"Out": net.var((3,), name="sum")}, axis=-1)

    assert jaxexec.Executor().run(program_of(build), fetch_list=["sum"], scope=scope)[0].tolist() == [8, 10, 12]


def test_setting_and_loading_write_every_view(scope):
    with jaxexec.scope_guard(scope):
        saved = jaxexec.save_persistables(None, None, doubling("b"))
        tensor(scope, "c").set(np.float32([5, 6]))
        assert_holds(scope, 5, 6, 3)
        copy = pickle.loads(pickle.dumps(scope))
        tensor(scope, "fused").set(np.float32([7, 8, 9]))
        assert_holds(scope, 7, 8, 9)
        jaxexec.load_persistables(None, None, doubling("b"), saved)
    assert_holds(scope, 7, 8, 3)
    tensor(copy, "b").set(np.float32([0]))
    assert_holds(copy, 5, 6, 0)


def test_a_view_keeps_its_size_until_it_is_erased(scope):
    with pytest.raises(jaxexec.FeedError, match="'c' shares its data with 'a'"):
        tensor(scope, "c").set(np.float32([5]))
    assert_holds(scope, 1, 2, 3)
    scope.erase(["c"])
    tensor(scope, "c").set(np.float32([5]))
    tensor(scope, "a").set(np.float32([6, 7]))
    assert [np.array(tensor(scope, name)).tolist() for name in ("c", "fused")] == [[5], [6, 7, 3]]


def test_a_smaller_tensor_cannot_be_written_over_a_view():
    net = Builder()
    source = net.op("relu", {"X": net.input("x", (2,))})
    view = net.op("share_data", {"X": source})
    net.op("assign", {"X": net.input("y", (1,))}, out={"Out": source})
    with pytest.raises(jaxexec.OpError, match="shares its data"):
        net.runner(view)(x=np.float32([1, 2]), y=np.float32([3]))


def test_an_op_in_place_costs_nothing_if_only_the_shape_of_its_input_is_read_later():
    """As in every training program that Paddle 2's executor has prepared."""
    net = Builder()
    source, out = net.op("relu", {"X": net.input("x", (2, 3))}), net.var((2, 3))
    net.op("share_buffer", {"X": source}, out={"Out": out, "XOut": source})
    net.op("scale", {"X": source}, out={"Out": out}, scale=2.0)
    size, x = net.op("shape", {"Input": source}), np.float32([[1, -2, 3]] * 2)
    assert [each.tolist() for each in net.runner(out, size)(x=x)] == [[[2, 0, 6]] * 2, [2, 3]]
    assert net.runner(source)(x=x)[0].tolist() == [[2, 0, 6]] * 2
    graph = to_graph(net.program()._source, ["x"], [out.name, size.name])
    assert "write_through" not in {op.name for op in eliminate_dead_code(graph.region).ops}


def test_a_view_that_a_branch_has_made_cannot_be_read_after_a_write(mode):
    net = Builder()
    x, taken = net.input("x", (2,)), net.input("taken", (1,), "bool")
    source, view, outer = net.op("relu", {"X": x}), net.op("abs", {"X": x}), net.block
    net.block = net.message.blocks.add(idx=1, parent_idx=0)
    net.op("share_data", {"X": source}, out={"Out": view})
    net.block = outer
    inputs, out = {"Cond": taken, "Input": source}, {"Out": view, "Scope": net.var(())}
    net.op("conditional_block", inputs, out=out, sub_block=1, is_scalar_condition=True)
    before = net.op("assign", {"X": view})
    net.op("scale", {"X": source}, out={"Out": source}, scale=2.0)
    feed = {"x": np.float32([-1, 2]), "taken": np.array([True])}
    assert [each.tolist() for each in net.runner(before, source)(**feed)] == [[0, 2], [0, 4]]
    run = net.runner(view, mode=mode)
    assert run(**feed | {"taken": np.array([False])})[0].tolist() == [1, 2]
    with pytest.raises(jaxexec.Error, match="may have returned as a view"):
        run(**feed)


def test_a_saved_model_keeps_a_write_through_a_view(tmp_path):
    net = Builder()
    source = net.op("relu", {"X": (x := net.input("x", (2,)))})
    view = net.op("share_data", {"X": source})
    net.op("scale", {"X": view}, out={"Out": view}, scale=2.0)
    jaxexec.save_inference_model(tmp_path / "model", [x.name], [source.name], program=net.program())
    assert jaxexec.load(tmp_path)(np.float32([1, 2]))[0].tolist() == [2, 4]

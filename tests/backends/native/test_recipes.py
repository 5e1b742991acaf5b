"""What fine-tuning and recommendation put around the optimizer: one trace for all sizes, and the rules' results."""

import numpy as np
import pytest
from native_fixtures import instruction_sets, kernels  # noqa: F401
from programs import Builder
from test_updates import (
    RANDOM,
    _in_this_process,  # noqa: F401
    assert_as_the_rules,
    floats,
    optimize,
    sparse_gradient,
    trained,
    variables,
)

import jaxexec


def sparse_op(net, kind, inputs, **attrs):
    out = net.op(kind, inputs, **attrs)
    net.block.vars[-1].type.type = jaxexec.VarType.SELECTED_ROWS
    return out


def updated_in_place(run):
    (prepared,) = run.executor._programs.values()
    return {param.name for param in prepared.in_place.written.values()}


def clipped(net, table, grad, written_out=False):
    rows = net.op("get_tensor_from_selected_rows", {"X": sparse_op(net, "merge_selected_rows", {"X": grad})})
    if written_out:
        squares = net.op("reduce_sum", {"X": net.op("square", {"X": rows})}, (), reduce_all=True)
    else:
        squares = net.op("squared_l2_norm", {"X": rows}, (1,))
    return sparse_op(net, "elementwise_mul", {"X": grad, "Y": net.op("rsqrt", {"X": squares})}, axis=-1)


SPARSE_RECIPES = {
    "shared": lambda net, table, grad: grad,
    "only scaled": lambda net, table, grad: sparse_op(net, "scale", {"X": grad}, scale=0.25),
    "clipped": clipped,
    "clipped by a written-out norm": lambda *args: clipped(*args, written_out=True),
    "clipped alone": lambda net, table, grad: sparse_op(net, "clip_by_norm", {"X": grad}, max_norm=0.5),
    "decayed": lambda net, table, grad: net.op("sum", {"X": [grad, net.op("scale", {"X": table}, scale=0.1)]}),
}


@pytest.mark.parametrize(
    "recipe", [pytest.param(one, marks=[pytest.mark.sweep] * (" " in one)) for one in SPARSE_RECIPES]
)
def test_a_table_that_is_looked_up_twice(recipe, instruction_sets):
    net = Builder()
    table = net.weight(40, 21)
    grad = sparse_op(net, "sum", {"X": [sparse_gradient(net, table, suffix) for suffix in "ab"]})
    optimize(net, "lazy adam", [table], [SPARSE_RECIPES[recipe](net, table, grad)])
    feeds = [
        {
            "idsa": RANDOM.randint(30, size=a),
            "ga": floats(a, 21),
            "idsb": RANDOM.randint(30, size=b),
            "gb": floats(b, 21),
        }
        for a, b in ((9, 5), (70, 3))
    ]
    assert assert_as_the_rules(net, feeds, instruction_sets).executor.cache_info().compiles == 1


@pytest.mark.parametrize("window", [pytest.param(0, marks=pytest.mark.sweep), 2])
def test_auc(window, instruction_sets):
    net, size = Builder(), (window + 1) * 32 + 1
    chances = net.op("softmax", {"X": net.input("x", (-1, 2))})
    shape = (size,) if window else (1, 32)
    states = {slot: net.var(shape, "int64", persistable=True) for slot in ("StatPos", "StatNeg")}
    net.weights |= {state.name: np.zeros(shape, "int64") for state in states.values()}
    out = {"AUC": net.var((), "float64")} | {f"{slot}Out": state for slot, state in states.items()}
    inputs = {"Predict": chances, "Label": net.input("y", (-1, 1), "int64"), **states}
    area = net.op("auc", inputs, out=out, num_thresholds=31, slide_steps=window)
    optimize(net, "sgd", [net.weight(1)], [net.op("squared_l2_norm", {"X": chances}, (1,))])
    feeds = [{"x": floats(rows, 2) * 3, "y": RANDOM.randint(-1, 3, (rows, 1))} for rows in (9, 60, 9, 9)]
    feeds[1]["x"][:2] = (-200, 200), (200, -200)
    plain = net.runner(area, native=False)
    want = [plain(**feed) for feed in feeds]
    for _ in instruction_sets():
        run = net.runner(area)
        np.testing.assert_allclose([run(**feed) for feed in feeds], want, rtol=1e-12)
        assert run.executor.cache_info().compiles == 1
        for state in states.values():
            np.testing.assert_array_equal(variables(run)[state.name], variables(plain)[state.name], strict=True)
    before = variables(run)
    with pytest.raises(jaxexec.Error, match="between 0 and 1"):
        run(x=floats(9, 2) * np.nan, y=feeds[0]["y"])
    np.testing.assert_equal(variables(run), before)


def test_lamb_leaves_a_sparse_gradient_to_its_rule():
    net = Builder()
    optimize(net, "lamb without decay", [table := net.weight(9, 5)], [sparse_gradient(net, table)])
    feeds = [{"ids": np.array([8, 0, 8]), "g": floats(3, 5)}]
    got, want = (variables(trained(net, feeds, native=native))[table.name] for native in (True, False))
    np.testing.assert_allclose(got, want, rtol=1e-5)


def moving_average(net, param, decay):
    average = net.weight(*param.shape)
    if decay:
        weights = decay, net.op("scale", {"X": decay}, scale=-1.0, bias=1.0)
        terms = [net.op("elementwise_mul", {"X": x, "Y": y}, axis=-1) for x, y in zip((average, param), weights)]
    else:
        terms = [net.op("scale", {"X": x}, scale=weight) for x, weight in ((param, 0.25), (average, 0.75))]
    net.op("elementwise_add", dict(zip("XY", terms)), out={"Out": average}, axis=-1)
    return average


def test_moving_averages_follow_the_update(instruction_sets):
    net = Builder()
    table, weight, frozen, decay = net.weight(900, 70), net.weight(5), net.weight(5), net.weight(1, low=0.5)
    early = moving_average(net, weight, None)
    optimize(net, "lazy adam", [table], [sparse_gradient(net, table)])
    optimize(net, "sgd", [weight], [net.input("h", (5,))])
    averages = [moving_average(net, table, decay), moving_average(net, weight, None)]
    others = [early, moving_average(net, frozen, decay)]
    feeds = [{"ids": RANDOM.randint(900, size=6), "g": floats(6, 70), "h": floats(5)} for _ in range(3)]
    updated = updated_in_place(assert_as_the_rules(net, feeds, instruction_sets, *averages))
    assert [one.name in updated for one in (table, weight, *averages, *others)] == [True] * 4 + [False] * 2


def merging(name, copies=False):
    """It sums gradients, and applies them when told to."""
    net = Builder()
    weight, total, backup = net.weight(3, 50), net.weight(3, 50, low=0, high=0), net.weight(3, 50)
    net.op("elementwise_add", {"X": net.input("g", (3, 50)), "Y": total}, out={"Out": total}, axis=-1)
    now, outer = net.input("now", (1,), "bool"), net.block
    optimize(net, name, [weight], [net.op("scale", {"X": total}, out={"Out": total}, scale=0.5)])
    if copies:
        net.op("scale", {"X": weight}, out={"Out": backup}, scale=2.0)
    net.op("fill_constant", {}, out={"Out": total}, shape=[3, 50], dtype=5, value=0.0)
    branch = net.message.blocks.add(idx=1, parent_idx=0)
    branch.ops.extend(outer.ops[1:])
    del outer.ops[1:]
    stored = [type(weight)(one, ()) for one in net.weights]
    net.op(
        "conditional_block", {"Cond": now, "Input": stored}, out={"Out": stored}, sub_block=1, is_scalar_condition=True
    )
    return net, [{"g": floats(3, 50), "now": np.array([step % 2 == 1])} for step in range(5)]


@pytest.mark.parametrize("name", ["adamw", "nesterov"])
def test_gradients_that_are_merged(name, instruction_sets):
    assert_as_the_rules(*merging(name), instruction_sets)


def test_a_branch_that_reads_its_updated_parameter_is_left_whole():
    net, feeds = merging("sgd", copies=True)
    got, want = (variables(trained(net, feeds, mode=mode)) for mode in ("jit", "eager"))
    for name, value in got.items():
        np.testing.assert_allclose(value, want[name], rtol=1e-5, atol=1e-6)

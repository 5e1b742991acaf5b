"""What is compiled and what runs on the host, on the programs of `rows/` with other inputs."""

import gc
import weakref

import jax
import numpy as np
import pytest
from replay import Replay, assert_same

import jaxexec
from jaxexec._core import context
from jaxexec._core.evaluate import evaluate
from jaxexec._core.gradients import find_rule
from jaxexec._core.ir import Op, Origin, Region, Value
from jaxexec._passes.partition import Hosted, Traced, partition
from jaxexec._runtime import schedule
from jaxexec._runtime.schedule import HostStep, Schedule
from jaxexec._runtime.transaction import Transaction


def ran(name, form, mode="jit", family="control_flow"):
    replay = Replay(family, name, form, mode)
    replay.run()
    return replay


def schedule_of(replay):
    (job,) = replay.executor._programs.values()
    return job.schedule


def steps(found):
    """The steps as they run, after tracing has had its say."""
    for step in found.steps:
        yield from steps(step.replacement) if getattr(step, "replacement", None) else [step]


def on_host(replay):
    return {step.op.name: step.reason for step in steps(schedule_of(replay)) if isinstance(step, HostStep)}


def compiles(replay):
    return replay.executor.cache_info().compiles


def chain(*calls):
    """A region from `(result, rule, {parameter: name or constant})`, which takes `x` and gives the last result."""
    values, ops = {"x": Value("x")}, []
    for result, rule, args in calls:
        given = {name: values[arg] if isinstance(arg, str) else arg for name, arg in args.items()}
        ops.append(Op(find_rule(rule), given, ((values.setdefault(result, Value(result)),),), Origin(rule)))
    return Region((values["x"],), tuple(ops), (ops[-1].result,))


def test_ops_on_both_sides_of_a_host_step_join_one_segment():
    region = chain(
        ("a", "matmul", {"x": "x", "y": "x"}),
        ("b", "print", {"x": "a", "calls": None}),
        ("c", "matmul", {"x": "a", "y": "a"}),
        ("d", "matmul", {"x": "b", "y": "c"}),
    )
    first, host, last = partition(region, {})
    assert [[op.result.name for op in part.ops] for part in (first, last)] == [["a", "c"], ["d"]]
    assert (type(first), type(host), host.reason) == (Traced, Hosted, "it writes to standard output")


def test_a_value_is_freed_after_its_last_use():
    seen = []

    @jaxexec.rule("watched", host="it is a test")
    def watched(x):
        gc.collect()
        assert [earlier() is not None for earlier in seen[:-1]] == [False] * len(seen[:-1])
        seen.append(weakref.ref(result := x + 1))
        return result

    region = chain(*((result, "watched", {"x": x}) for x, result in zip("xabc", "abcd")))
    transaction = Transaction(jaxexec.Scope(), frozenset())
    assert Schedule(region, jaxexec.Executor()._target).run({region.params[0]: np.zeros(1)}, transaction) == [4]


def test_a_decoding_loop_is_one_computation_for_every_length(form):
    replay, eager = ran("decoder", form), Replay("control_flow", "decoder", form, "eager")
    lengths = set()
    for limit in np.array([1, 9, 25, 1000], "float32"):
        got = replay.run(x2=limit)
        lengths.add(got[0].shape[1])
        assert_same(got[0], eager.run(x2=limit)[0])
    assert (len(lengths), compiles(replay)) == (4, 1)
    assert "while" not in on_host(replay)
    (loop,) = (op for op in schedule_of(replay).region.walk() if op.name == "while")
    assert "matmul" not in [op.name for op in loop.args["body"].ops]


def test_work_taken_out_of_a_loop_does_not_run_without_a_trip(form):
    shown, last = ran("decoder", form).run(x2=np.float32(0))
    assert (shown.shape, last.tolist()) == ((2, 0, 3), [[0, 0, 0]] * 2)


@pytest.mark.parametrize(("family", "name"), [("control_flow", "counted"), ("tensor_arrays", "cell_loop_forward")])
def test_jax_differentiates_a_counted_loop(family, name, form, on_xla):
    replay = ran(name, form, family=family)
    assert not on_host(replay)
    (job,) = replay.executor._programs.values()
    env, (fed,) = job.inputs(replay.feed(), replay.scope, True), job.fed

    def total(x):
        with jax.enable_x64(True), context.entering(context.RuleContext(tracing=True)):
            return evaluate(job.schedule.region, env | {fed: x})[0].sum()

    x = replay.record.feed["x0"]
    with jax.enable_x64(True):
        slope = jax.jit(jax.grad(total))(x).sum()
    assert slope == pytest.approx((replay.run(x0=x + 0.005)[0] - replay.run(x0=x - 0.005)[0]).sum() / 0.01, abs=2e-3)


@pytest.mark.parametrize(("n", "factors"), [(0, []), (1, [1]), (6, [1, 3, 5])])
def test_an_array_that_a_counted_loop_appends_to_is_compiled(form, n, factors):
    replay = Replay("tensor_arrays", "append", form)
    assert_same(replay.run(x1=np.array([n]))[0], replay.record.feed["x0"][..., None] * np.float32([1, *factors]))
    assert not on_host(replay)


def test_a_growing_carry_runs_on_the_host(form):
    replay = ran("growing", form)
    assert on_host(replay) == {"while": "a variable that it carries changes its shape"}
    before = compiles(replay)
    replay.run(x0=np.ones((2, 3), "float32"))
    assert compiles(replay) == before


def test_counters_compile_nothing_in_a_host_loop(form):
    replay = ran("host_loop", form)
    assert "masked_select" in on_host(replay)["while"]
    before, x = compiles(replay), replay.record.feed["x0"]
    assert_same(replay.run(x1=np.array([40]))[0], x[0] + x[x > 0].sum() * 780 + x.sum(0) * 20)
    assert compiles(replay) == before


def test_a_placeholder_stays_if_the_loop_does_not_run(mode):
    replay = ran("placeholder", "desc", mode)
    assert_same(replay.run(x1=np.array([0]))[0], np.array([7.0]))
    assert mode == "eager" or not on_host(replay)


@pytest.mark.parametrize(("n", "message"), [(1, "assertion does not hold"), (2, "out of range")])
def test_a_check_raises_only_in_the_branch_that_is_taken(form, mode, n, message):
    replay = ran("guarded", form, mode)
    with pytest.raises(jaxexec.Error, match=message):
        replay.run(x1=np.array([n]))
    assert_same(replay.run()[0], replay.record.expected[0])


def test_deep_nesting_is_one_computation(form):
    replay = ran("nested", form)
    assert_same(replay.run(x1=np.array([2]))[0], Replay("control_flow", "nested", form, "eager").run(x1=[2])[0])
    assert (on_host(replay), compiles(replay)) == ({}, 1)


def test_an_offset_needs_no_compilation(form):
    replay = ran("window", form)
    x = replay.record.feed["x0"]
    for offset in (0, 3, -5, -3):
        assert_same(replay.run(x1=np.array(offset))[0], x[offset : offset + 2] * 2)
    assert compiles(replay) == 1


@pytest.mark.parametrize("offset", [4, 5, 9, -6, -7])
def test_a_window_past_an_end_is_cut_short(form, offset):
    replay = ran("window", form)
    assert_same(replay.run(x1=np.array(offset))[0], replay.record.feed["x0"][offset : offset + 2] * 2)


@pytest.mark.parametrize("index", [5, -6, 2**32])
def test_an_index_past_an_end_raises(form, mode, index):
    with pytest.raises(jaxexec.Error, match="out of range"):
        ran("row", form, mode).run(x1=np.array(index))


def test_an_interrupt_in_a_host_loop_leaves_the_executor_usable(form, monkeypatch):
    replay, apply, calls = ran("host_loop", form), schedule.apply, iter(range(1000))

    def interrupted(*args):
        if next(calls) == 20:
            raise KeyboardInterrupt
        return apply(*args)

    monkeypatch.setattr(schedule, "apply", interrupted)
    with pytest.raises(KeyboardInterrupt):
        replay.run(x1=np.array([10**6]))
    assert_same(replay.run()[0], replay.record.expected[0])


def test_print_shows_the_first_calls(form, mode, capsys):
    replay = ran("print", form, mode)
    replay.run(), replay.run()
    shown = capsys.readouterr().out
    assert shown.count("message: seen") == shown.count("data: [0.0 1.0]") == 2


def test_a_chosen_block_leaves_its_temporaries_in_the_scope(mode):
    replay = Replay("control_flow", "not_empty", "desc", mode)
    written = [name for op in replay.program._source.blocks[1].ops for name in op.outputs["Out"]]
    replay.scope.var("x0").get_tensor().set(x := replay.record.feed["x0"])
    replay.executor.run(replay.program, scope=replay.scope, block=1, use_local_scope=False)
    assert [replay.read(name).tolist() for name in written] == [(x * 2).tolist()] * 2

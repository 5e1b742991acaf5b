"""Plans, compiling ahead, memory, profiles and asynchronous runs."""

import gc
import sys
import weakref

import jax
import numpy as np
import pytest
from networks import counted_loop, text_network
from programs import Builder
from replay import assert_same
from table import floats

import jaxexec
from jaxexec import demo
from jaxexec.cli import main


@pytest.mark.parametrize("native", [True, False])
def test_a_plan_compiles_what_the_run_uses(native):
    model, feed = jaxexec.load(demo.folder(), native=native), {"image": demo.samples().images}
    plan = model.plan(feed)
    (segment,) = plan.segments
    assert (plan.host_steps, segment.to_device, len(plan.to_host)) == ([], ["image"], 1)
    assert ("ffi_call" if native else "dot_general") in str(segment.jaxpr)
    assert "conv2d" in segment.stablehlo and "softmax" in segment.hlo
    assert segment.seconds.keys() == {"trace", "lower", "compile"} and min(segment.seconds.values()) > 0
    memory = plan.memory()
    assert memory.arguments > feed["image"].nbytes and memory.temporaries > 0
    assert memory.outputs == model(**feed)[0].nbytes
    assert model.cache_info().compiles == 1


def test_a_plan_shows_host_steps_and_copies_without_running():
    b = Builder()
    total, positive = b.weight(2), b.op("relu", {"X": b.input("x", (4,))})
    places = b.op("where_index", {"Condition": positive}, (-1, 1), kind="int64")
    found = b.op("lookup_table_v2", {"Ids": places, "W": b.weight(4, 2)}, (-1, 1, 2))
    heavy = b.conv(b.op("unsqueeze2", {"X": found}, (-1, 1, 1, 2), axes=[1]), 1, 1)
    b.op(
        "elementwise_add", {"X": total, "Y": b.op("reduce_sum", {"X": heavy}, (), reduce_all=True)}, out={"Out": total}
    )
    scope = b.scope()
    plan = jaxexec.Executor().prepare(b.program(), {"x": floats(4)}, [total], scope)
    assert (plan.host_steps[0].type, plan.host_steps[0].to_host) == ("where_index", [positive.name])
    assert [segment.compiled for segment in plan.segments] == [True, False, False]  # the update follows the kernel
    assert f"host: where_index (block 0, op 1): {plan.host_steps[0].reason}" in str(plan)
    assert plan.memory().temporaries >= 16
    with pytest.raises(jaxexec.Error, match="only compiled during a run"):
        _ = plan.segments[1].hlo
    assert_same(scope.find_var(total.name).get_tensor(), b.weights[total.name])


def test_a_plan_looks_inside_a_host_loop():
    b, grown = counted_loop(lambda b, x: b.op("concat", {"X": [x, x]}, axis=0), (-1,))
    plan = jaxexec.Executor().prepare(b.program(), {"x": floats(2), "steps": [3]}, [grown])
    (loop,) = plan.host_steps
    assert "changes its shape" in loop.reason and loop.blocks[0][0].compiled


def test_warmup_compiles_each_shape_and_shows_progress(monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    model, shapes = jaxexec.load(demo.folder()), [(1, 1, 28, 28), (2, 1, 16, 20)]
    model.warmup([{"image": shape} for shape in shapes])
    assert "2/2" in capsys.readouterr().err
    for shape in shapes:
        model(floats(*shape))
    assert model.cache_info().compiles == 2


def test_compiler_options_reach_xla():
    with pytest.raises(jaxexec.Error, match="xla_no_such_option"):
        jaxexec.load(demo.folder(), compiler_options={"xla_no_such_option": 1})(floats(1, 1, 28, 28))


@pytest.mark.parametrize("free", ["clear_cache", "close"])
def test_code_is_really_freed(free):
    model = jaxexec.load(demo.folder())
    model(floats(1, 1, 28, 28))
    code = weakref.ref(model.executor._target.cache.values()[0].compiled._executable)
    getattr(model, free)()
    gc.collect()
    assert code() is None and model.cache_info().size == 0


def test_an_eager_chain_holds_a_few_buffers():
    b, place, held = Builder(), jaxexec.CPUPlace(), []
    jaxexec.rule("weigh_memory")(lambda x: held.append(place.memory_stats()["bytes_in_use"]) or x + 1)
    x = b.input("x", (1 << 20,))
    for _ in range(50):
        x = b.op("weigh_memory", {"X": x})
    gc.collect()
    assert b.runner(x, mode="eager", place=place)(x=np.zeros(1 << 20, "float32"))[0][0] == 50
    assert held[0] >= 4 << 20 and max(held) - held[0] <= 3 * (4 << 20)


def test_a_tensor_feeds_another_run_and_speaks_dlpack():
    b = Builder()
    out, executor = b.op("scale", {"X": b.input("x", (3,))}, scale=2.0), jaxexec.Executor()
    (first,) = executor.run(b.program(), {"x": jax.numpy.ones(3)}, [out], return_numpy=False)
    (second,) = executor.run(b.program(), {"x": first}, [out], return_numpy=False)
    assert isinstance(second.value, jax.Array)
    assert np.from_dlpack(second).tolist() == np.asarray(second).tolist() == [4, 4, 4]


def test_an_asynchronous_failure_is_raised_when_its_result_or_a_later_one_is_read():
    (b, features, _), after, executor = text_network(), Builder(), jaxexec.Executor()
    (bad,) = executor.run(b.program(), {"ids": [[99]]}, [features], scope=b.scope(), return_numpy=False)
    out = after.op("relu", {"X": after.input("x", (-1, -1, 8))})
    (later,) = executor.run(after.program(), {"x": bad}, [out], return_numpy=False)
    for tensor in (later, bad):
        with pytest.raises(jaxexec.Error, match="out of range"):
            np.array(tensor)


def test_the_command_line_shows_the_plan_and_the_profile(capsys):
    model = [str(demo.folder()), "--shape", "image=1,1,28,28"]
    assert main(["inspect", *model, "--plan"]) == main(["bench", *model, "--profile", "--runs", "2"]) == 0
    printed = capsys.readouterr().out
    assert "1 segment, 0 host steps" in printed and "%  conv2d" in printed


@pytest.mark.parametrize("native", [True, False])
def test_a_profile_gives_the_time_by_op(native):
    profile = jaxexec.load(demo.folder(), native=native).profile({"image": demo.samples().images}, runs=2)
    assert {"conv2d", "softmax"} <= profile.keys() and list(profile.values()) == sorted(profile.values())[::-1]
    assert "%  conv2d" in str(profile) and ">conv2d<" in profile._repr_html_()

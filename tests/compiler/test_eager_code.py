"""Eager mode's compiled code is bounded, and JAX's own caches are left alone."""

import gc

import jax
import numpy as np
import pytest
import table
from programs import Builder
from replay import Replay
from table import floats

from jaxexec._compiler import eager
from jaxexec._runtime.schedule import HostStep


def executables():
    gc.collect()
    return len(jax.devices()[0].client.live_executables())


def test_new_shapes_leave_no_more_code_behind(monkeypatch):
    monkeypatch.setattr(eager, "CAPACITY", 1)
    net = Builder()
    run = net.runner(net.op("erf", {"X": net.op("cumsum", {"X": net.input("x", (-1,))})}), mode="eager")
    traces = []
    users = jax.jit(lambda x: traces.append(x) or x + 1)
    users(1.0)
    counts = []
    for size in range(1001, 1008):
        run(x=floats(size))
        compiles = run.executor.cache_info().compiles
        run(x=floats(size))
        assert run.executor.cache_info().compiles == compiles
        counts.append(executables())
    assert counts[0] < counts[-1] <= counts[2]
    run.executor.clear_cache()
    assert executables() <= counts[0]
    users(1.0)
    assert len(traces) == 1


@pytest.mark.parametrize("family", ["activations", "dropout", "recurrent"])
def test_it_gives_the_bits_that_jax_gives(family):
    name = next(name for name, row in table.rows_of(family).items() if "pir" in row.formats)
    first, second = (Replay(family, name, "pir", "eager") for _ in range(2))
    expected = first.run()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(HostStep, "_code", lambda step, _: step.target.eager_code.active())
        np.testing.assert_equal(second.run(), expected)
    assert second.executor._target.eager_code._functions

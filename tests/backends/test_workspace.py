"""Memory that is kept between calls changes no result, and is bounded."""

import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
from programs import Builder
from replay import assert_same
from table import floats, ints

import jaxexec
from jaxexec._backends.cpu_xla import workspace
from jaxexec._compiler import disk

pytestmark = pytest.mark.usefixtures("on_xla")

ROWS, WIDTH = 256, 128
LAYER = ROWS * WIDTH * 4  # bytes


@pytest.fixture(autouse=True)
def _keep_small_temporaries_too(monkeypatch):
    monkeypatch.setattr(workspace, "MAX_REUSED_BYTES", 0)
    monkeypatch.setattr(workspace, "LEFT_TO_MALLOC", 0)


def perceptron(b, x):
    for width in (WIDTH, WIDTH, WIDTH, 2):
        x = b.op("tanh", {"X": b.linear(x, width)})
    return x


def models():
    b = Builder()
    out = perceptron(b, b.input("x", (-1, 3)))
    return b.model(out), b.model(out, mode="eager")


def executable_of(executor):
    (executable,) = executor._target.cache.values()
    return executable


def test_xla_lays_its_temporaries_into_the_blocks():
    model, _ = models()
    model(floats(ROWS, 3))
    executable = executable_of(model.executor)
    assert executable.compiled.memory_analysis().temp_size_in_bytes < LAYER <= sum(executable.workspace.sizes)
    assert model.plan({"x": floats(ROWS, 3)}).memory().temporaries >= sum(executable.workspace.sizes)


def test_threads_get_their_own_results():
    model, eager = models()
    feeds = [floats(ROWS - number % 2, 3) + number / 9 for number in range(24)]
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(model, feeds))
    for x, (got,) in zip(feeds, results):
        assert_same(got, eager(x)[0])


def test_a_step_that_updates_variables_and_may_fail():
    b = Builder()
    words = b.op("lookup_table_v2", {"Ids": b.input("ids", (-1,), "int64"), "W": b.weight(9, 3)}, (-1, 3))
    total = b.weight(ROWS, 2)
    b.op("elementwise_add", {"X": total, "Y": perceptron(b, words)}, out={"Out": total})
    run, eager = b.runner(total), b.runner(total, mode="eager")
    for high in (9, 4, 7):
        assert_same(run(ids=ints(ROWS, high=high))[0], eager(ids=ints(ROWS, high=high))[0])
        with pytest.raises(jaxexec.Error, match="out of range"):
            run(ids=ints(ROWS) + 9)
    assert executable_of(run.executor).workspace


def test_an_executable_from_the_disk_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXEXEC_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(disk, "MIN_KEPT_SECONDS", 0)
    (first, _), (second, eager), x = models(), models(), floats(ROWS, 3)
    first(x), second(-x)
    assert_same(second(x)[0], eager(x)[0])
    assert second.executor.cache_info().compiles == 0 and executable_of(second.executor).workspace


def test_the_least_recently_used_blocks_are_freed_and_so_are_those_of_a_cleared_cache(monkeypatch):
    (first, _), (second, _), x = models(), models(), floats(ROWS, 3)
    (before,) = first(x)
    older = executable_of(first.executor).workspace
    monkeypatch.setattr(workspace, "MAX_KEPT_BYTES", sum(older.sizes))
    second(x)
    assert not older._idle
    assert_same(first(x)[0], before)
    block = weakref.ref(older._idle[0][1][0])
    del older
    first.executor.clear_cache()
    assert block() is None

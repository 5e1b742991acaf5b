"""Large weights are read and packed by several threads, to the same bits."""

import io
import threading

import numpy as np
import pytest
from programs import Builder
from table import floats

import jaxexec
from jaxexec._core.threads import in_parallel
from jaxexec._formats import tensors
from jaxexec._runtime import weights


@pytest.fixture
def saved(tmp_path, monkeypatch):
    """The folder of three dense layers, whose matrices count as large."""
    monkeypatch.setattr(tensors, "_CHUNK", 1000)
    monkeypatch.setattr(tensors, "_MIN_POSTPONED", 500)
    monkeypatch.setattr(weights, "MIN_PARALLEL_ELEMENTS", 500)
    monkeypatch.setattr(weights, "MAX_BATCH_ELEMENTS", 4000)
    b = Builder()
    b.model(b.linear(b.linear(b.linear(b.input("x", (-1, 33)), 47), 29), 61)).save(tmp_path)
    return tmp_path


def test_the_result_is_that_of_one_thread(saved, monkeypatch):
    x, threads = floats(2, 33), threading.active_count()
    model = jaxexec.load(saved)
    assert threading.active_count() <= threads
    got = model(x)
    monkeypatch.setattr(weights, "MIN_PARALLEL_ELEMENTS", np.inf)
    in_memory = ((saved / f"inference.{suffix}").read_bytes() for suffix in ("pdmodel", "pdiparams"))
    np.testing.assert_array_equal(got, jaxexec.load(*in_memory)(x))


def test_a_file_that_shrinks_while_it_is_read_is_an_error(saved):
    tensors.write_value(stream := io.BytesIO(), floats(900))
    (path := saved / "short").write_bytes(stream.getvalue()[:-4])
    with path.open("rb") as file, pytest.raises(jaxexec.FileError, match="truncated"):
        reader = tensors.TensorReader(file, stream.tell())
        with reader.in_parallel():
            reader.value()


def test_results_keep_their_order_and_an_error_reaches_the_caller():
    assert in_parallel(abs, range(-50, 0)) == list(range(50, 0, -1))
    with pytest.raises(ZeroDivisionError):
        in_parallel(lambda number: 1 / number, range(-50, 50))

"""A model that the native kernels cover is traced once, and is lent its inputs and results at every size."""

import gc
import weakref

import jax
import numpy as np
import pytest
from networks import attention, image_network
from programs import Builder
from replay import assert_same
from table import floats

import jaxexec
from jaxexec._compiler import executable
from jaxexec._compiler.padding.lending import Loans
from jaxexec._compiler.segment import Segment


@pytest.fixture(autouse=True)
def native(monkeypatch):
    monkeypatch.setenv("JAXEXEC_NATIVE", "1")


def dense_layer(**options):
    """The model, and the function that it computes."""
    b = Builder()
    b.op("feed", {"X": b.var((), name="feed")}, out={"Out": (x := b.input("x", (-1, 8)))}, col=0)
    model = b.model(b.linear(x, 5), **options)
    weight, bias = b.weights.values()
    return model, lambda x: np.asarray(x) @ weight + bias


def test_one_trace_serves_smaller_and_far_larger_images():
    b, out = image_network(["excite", "strided", "top_down"])
    run, eager = b.runner(out), b.runner(out, mode="eager")
    run(x=floats(2, 3, 16, 16))
    for shape in (1, 3, 9, 10), (3, 3, 70, 131):
        assert_same(run(x=floats(*shape))[0], eager(x=floats(*shape))[0])
    assert run.executor.cache_info().compiles == 1


def test_a_cache_that_is_fed_back_is_read_where_it_lies(monkeypatch):
    b, own, addresses = Builder(), Loans.lend, []
    new, past = b.input("new", (1, -1, 8)), b.input("past", (1, -1, 8))
    cache = b.op("concat", {"X": [past, b.linear(new, 8)]}, axis=1)
    run, past = b.runner(attention(b, new, cache), cache), floats(1, 3, 8)

    def lend(*args):
        loan = own(*args)
        addresses[:] = [array.ctypes.data for array in (*loan.held, *loan.results.values())]
        return loan

    monkeypatch.setattr(Loans, "lend", lend)
    for step in range(40):
        before, (_, past) = past, run(new=floats(1, 1, 8), past=past)
        assert before.ctypes.data in addresses and (past.ctypes.data in addresses or not step)
        np.testing.assert_array_equal(past[:, :-1], before)
    assert run.executor.cache_info().compiles == 1


def test_a_comparison_of_sizes_is_traced_once_for_each_outcome():
    b = Builder()
    x = b.input("x", (-1, 8))
    shape = b.op("shape", {"Input": x}, kind="int32")
    rows = b.op("slice", {"Input": shape}, kind="int32", axes=[0], starts=[0], ends=[1])
    five = b.op("fill_constant", {}, (1,), kind="int32", shape=[1], value=5.0, dtype=2)
    is_more = b.op("greater_than", {"X": rows, "Y": five}, kind="bool")
    mask = b.op("cast", {"X": is_more}, kind="int32", in_dtype=0, out_dtype=2)
    out = b.op("select_input", {"X": [b.linear(x, 3), b.linear(x, 3)], "Mask": mask})
    run, eager, warmed = b.runner(out), b.runner(out, mode="eager"), b.model(out, compile=False)
    warmed.warmup({"x": (range(1, 41), 8)})
    for count in 3, 6, 5, 40, 2:
        assert_same(run(x=floats(count, 8))[0], want := eager(x=floats(count, 8))[0])
        assert_same(warmed(floats(count, 8))[0], want)
    assert run.executor.cache_info().compiles == 2


def test_any_kind_of_array_can_be_fed():
    model, function = dense_layer()
    x, frozen = floats(6, 8), floats(7, 8)
    frozen.flags.writeable = False
    unaligned = np.frombuffer(b"." + x.tobytes(), "float32", offset=1).reshape(x.shape)
    for given in x, x[::2], floats(8, 9).T, frozen, unaligned, x.astype("float64"), jax.numpy.asarray(x), x[:0]:
        np.testing.assert_allclose(model(given)[0], function(given), atol=1e-5)
    for wrong in floats(6, 7), floats(8), floats(2, 3, 8):
        with pytest.raises(jaxexec.FeedError):
            model(wrong)


def test_results_share_no_memory():
    b = Builder()
    x = b.input("x", (-1, 8))
    out = b.linear(x, 6)
    flat = [b.op("reshape2", {"X": one}, shape=[-1]) for one in (x, out)]
    run = b.runner(out, *flat)
    for rows in 3, 4, 5:
        arrays = [given := floats(rows, 8), *run(x=given)]
        assert not any(np.shares_memory(a, b) for at, a in enumerate(arrays) for b in arrays[:at])
        assert_same(arrays[3], arrays[1].ravel())


def test_lent_arrays_live_as_long_as_the_vector_and_no_longer_than_a_finished_call(monkeypatch):
    (model, _), own, vectors = dense_layer(), Loans.lend, []

    def lend(*args):
        vectors.append((loan := own(*args)).vector)
        return loan

    def interrupted(array):
        jax.block_until_ready(array)
        raise KeyboardInterrupt

    def outlives_its_call():
        given = weakref.ref(x := floats(5, 8).copy())
        with pytest.raises(KeyboardInterrupt):
            model(x)
            raise KeyboardInterrupt
        del x
        gc.collect()
        return given() is not None

    model(floats(4, 8))
    monkeypatch.setattr(Loans, "lend", lend)
    assert not outlives_its_call()
    monkeypatch.setattr(executable, "ready", interrupted)
    assert outlives_its_call()


def test_the_kernels_refuse_a_copy_of_the_table_and_an_array_that_is_too_small(monkeypatch, caplog):
    own = Loans.lend

    def with_a_copy(*args):
        loan = own(*args)
        loan.held.append(loan.vector)  # or XLA's own copy could land at its address
        return loan._replace(vector=loan.vector.copy())

    caplog.set_level("INFO", "jaxexec")
    for reason, lend in {
        "has been copied": with_a_copy,
        "smaller than the program needs": lambda loans, given, sizes: own(
            loans, [x[:1] if isinstance(x, np.ndarray) else x for x in given], sizes
        ),
    }.items():
        monkeypatch.setattr(Loans, "lend", lend)
        model, function = dense_layer()
        np.testing.assert_allclose(model(floats(4, 8))[0], function(floats(4, 8)), atol=1e-5)
        assert reason in caplog.text


def test_another_process_traces_nothing_for_another_shape(monkeypatch, tmp_path):
    monkeypatch.setenv("JAXEXEC_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(jaxexec._compiler.disk, "MIN_KEPT_SECONDS", 0)
    dense_layer()[0](floats(4, 8))
    monkeypatch.delattr(Segment, "trace")
    model, function = dense_layer(compile=False)
    np.testing.assert_allclose(model(floats(300, 8))[0], function(floats(300, 8)), atol=1e-5)


def test_a_bad_first_input_does_not_cost_later_ones_their_one_trace():
    b = Builder()
    run = b.runner(b.conv(b.input("x", (1, 3, -1, -1)), 4, size=5, padding=0))
    with pytest.raises(jaxexec.OpError):
        run(x=floats(1, 3, 2, 2))
    assert [run(x=floats(1, 3, side, 9))[0].shape[2] for side in (6, 50, 700)] == [2, 46, 696]
    assert run.executor.cache_info().compiles == 1

"""Memory on request: what is freed, and what stays."""

import ctypes
import platform
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from programs import Builder
from saved_models import MODELS, assert_close, recorded

import jaxexec
from jaxexec import demo, inference
from jaxexec._compiler.staging import Staging
from jaxexec._runtime.shrinking import idle_bytes


def resident_mebibytes():
    return psutil.Process().memory_info().rss >> 20


def falls_to(mebibytes):
    """XLA's thread lets go of a call's buffers only after it has woken the caller."""
    deadline = time.monotonic() + 10
    while resident_mebibytes() > mebibytes and time.monotonic() < deadline:
        time.sleep(0.01)
    return resident_mebibytes() <= mebibytes


def widening(**options):
    """Its input and result are small. Between them lies a KiB for each pixel, which the mean needs all at once."""
    b = Builder()
    wide = b.conv(b.input("x", (1, 1, 128, 1024)), 256, 1)
    mean = b.op("reduce_mean", {"X": wide}, dim=[2, 3], keep_dim=True)
    return b.model(b.conv(b.op("elementwise_sub", {"X": wide, "Y": mean}), 1, 1), **options)


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators free pages when they see fit")
@pytest.mark.parametrize("native", [True, False])
def test_the_temporaries_go_and_the_code_stays(native):
    model = widening(native=native, place=jaxexec.CPUPlace())
    predictor, x = inference.Predictor(inference.predictor.Engine(model)), np.ones((1, 1, 128, 1024), "float32")
    (expected,), compiled = predictor.run([x]), model.cache_info()
    for shrink in model.shrink_memory, predictor.try_shrink_memory:
        before = resident_mebibytes()
        assert shrink() > 100 << 20 or not native
        assert falls_to(before - 100)
        np.testing.assert_array_equal(predictor.run([x])[0], expected)
    before = resident_mebibytes()
    predictor.clear_intermediate_tensor()
    ctypes.CDLL(None).malloc_trim(0)
    assert falls_to(before - 100)
    assert model.cache_info() == compiled


def test_a_client_that_shrinks_after_every_small_run_keeps_its_temporaries():
    predictor = inference.create_predictor(inference.Config(demo.folder()))
    for _ in range(2):  # the first may free what other tests have left
        predictor.run([demo.samples().images])
        predictor.try_shrink_memory()
    assert idle_bytes(predictor.model.executor._target) > 0
    predictor.clear_intermediate_tensor()
    assert idle_bytes(predictor.model.executor._target) == 0


def test_the_room_for_inputs_goes_in_every_thread():
    def stage():
        with Staging() as staging:
            staging.room((1 << 20,), np.dtype("float32"))
        return weakref.ref(staging.memory)

    with ThreadPoolExecutor(1) as pool:
        _, memory = (pool.submit(stage).result() for _ in range(2))
        assert memory().nbytes == 4 << 20
        jaxexec.Executor().shrink_memory()
        assert memory() is None


@pytest.mark.parametrize("method", ["clear_intermediate_tensor", "try_shrink_memory"])
def test_inner_variables_go_and_inputs_and_outputs_stay(method):
    predictor = inference.create_predictor(inference.Config(str(MODELS / "desc/branching/inference")))
    free, (feed, expected) = getattr(predictor, method), recorded("desc")
    free()
    inner, outputs = predictor.get_output_handle("tmp_0"), predictor.get_output_names()
    predictor.run([feed["x"], feed["ids"]])
    with ThreadPoolExecutor(1) as pool:
        pool.submit(free).result()
    assert_close([np.tanh(inner.copy_to_cpu())], expected[1:])  # it is not the other thread's to free
    free()
    with pytest.raises(jaxexec.ProgramError, match="holds nothing"):
        inner.copy_to_cpu()
    assert_close([predictor.get_output_handle(name).copy_to_cpu() for name in outputs], expected)
    predictor.run()
    assert_close([np.tanh(inner.copy_to_cpu())], expected[1:])


@pytest.mark.parametrize("native", [True, False])
def test_other_threads_go_on_running(native, monkeypatch):
    for name in "MAX_REUSED_BYTES", "LEFT_TO_MALLOC":  # so that a small model has a workspace
        monkeypatch.setattr(f"jaxexec._backends.cpu_xla.workspace.{name}", 0)
    model, images = jaxexec.load(demo.folder(), native=native), np.tile(demo.samples().images[:8], (1, 1, 2, 2))
    (expected,), done = model(images), threading.Event()

    def shrink():
        while not done.wait(0.001):
            model.shrink_memory()

    with ThreadPoolExecutor(3) as pool:
        shrinking = pool.submit(shrink)
        try:
            assert_close(pool.map(lambda _: model(images)[0], range(60)), [expected] * 60)
        finally:
            done.set()
        shrinking.result()

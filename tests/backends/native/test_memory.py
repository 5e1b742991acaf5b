"""The kernels' temporaries: what stays while they are idle, and what happens when they cannot be had."""

import contextlib
import gc
import sys
from pathlib import Path

import numpy as np
import pytest
from programs import Builder

import jaxexec
from jaxexec._backends.cpu_native import library

resource = pytest.importorskip("resource")
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


def mapped_and_resident():
    return [int(pages) * resource.getpagesize() for pages in Path("/proc/self/statm").read_text().split()[:2]]


@contextlib.contextmanager
def spare_memory(size):
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (mapped_and_resident()[0] + size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


def widening(size=(-1, -1)):
    """Its input and result are small. Between them lies a KiB for each pixel, which the mean needs all at once."""
    b = Builder()
    wide = b.conv(b.input("x", (1, 1, *size)), 256, 1)
    mean = b.op("reduce_mean", {"X": wide}, dim=[2, 3], keep_dim=True)
    return b, b.conv(b.op("elementwise_sub", {"X": wide, "Y": mean}), 1, 1)


def image(mebibytes):
    return np.ones((1, 1, mebibytes, 1024), "float32")


def test_idle_temporaries_have_a_cap_and_go_with_the_model():
    b, out = widening()
    model = b.model(out)
    model(image(1))
    gc.collect()
    library.library().release_memory()
    before = mapped_and_resident()[1]

    def kept():
        return mapped_and_resident()[1] - before >> 20

    model(image(600))
    assert kept() < 100
    model(image(200))
    assert kept() > 190
    del model
    gc.collect()
    assert kept() < 100


def test_a_call_without_its_memory_raises_an_error_and_the_next_one_works():
    b, out = widening()
    model = b.model(out)
    (want,) = model(image(1))
    for call in model, lambda x: np.array(model.on_device(x)[0]):
        with spare_memory(1 << 30), pytest.raises(jaxexec.PlaceError, match=r"out of memory.*smaller batch"):
            call(image(4000))
    np.testing.assert_array_equal(model(image(1))[0], want)


def test_a_step_that_fitted_before_and_now_does_not_changes_no_variable():
    b, out = widening((300, 1024))
    count, one = b.weight(1, low=0, high=0), b.op("cos", {"X": b.op("mean", {"X": out}, ())})
    b.op("elementwise_add", {"X": count, "Y": one}, out={"Out": count})
    step = b.runner(one)
    for _ in range(2):
        step(x=image(300))
    library.library().release_memory()
    with spare_memory(150 << 20), pytest.raises(jaxexec.PlaceError, match="out of memory"):
        step(x=image(300))
    step(x=image(300))
    assert np.array(step.scope.find_var(count.name).get_tensor()) == pytest.approx(3)


def test_a_wide_page_needs_less_than_one_of_its_layers():
    """Each has 512 MiB, and one row of it would fill a quarter of the cache or more."""
    b = Builder()
    x = b.conv(b.input("x", (1, 1, -1, -1)), 64)
    inner = b.conv(b.conv(x, 64, groups=64), 64, 1)
    joined = b.op("concat", {"X": [b.op("elementwise_add", {"X": inner, "Y": x}), x]}, (1, 128, -1, -1), axis=1)
    model = b.model(b.conv(joined, 1, 1), threads=2)
    (small,) = model(np.ones((1, 1, 8, 8), "float32"))
    with spare_memory(300 << 20):
        (large,) = model(np.ones((1, 1, 1024, 2048), "float32"))
    np.testing.assert_allclose(large[..., -4:, -4:], small[..., -4:, -4:], atol=1e-5)

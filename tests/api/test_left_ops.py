"""Plans and profiles say which ops the native kernels do not compute, and why."""

import logging

import numpy as np
import pytest
from programs import Builder

from jaxexec._backends.cpu_native import library
from jaxexec._compiler import disk

pytestmark = pytest.mark.skipif(not library.load(), reason="without kernels, XLA computes every op")

FEED = {"x": np.ones((2, 8, 9, 9, 9), "float32"), "grid": np.zeros((2, 12, 12, 12, 3), "float32")}


def sampler(**options):
    """XLA fuses the end of the sampling with the three ops after it."""
    b = Builder()
    x, grid = (b.input(name, array.shape) for name, array in FEED.items())
    x = b.op("grid_sampler", {"X": b.op("softmax", {"X": x}), "Grid": grid}, (2, 8, 12, 12, 12), "Output")
    x = b.op("asinh", {"X": b.op("abs", {"X": b.op("transpose2", {"X": x}, axis=[0, 2, 3, 4, 1])})})
    return b.model(b.op("where_index", {"Condition": x}, (-1, 5), kind="int64"), **options)


def test_a_plan_lists_them_also_from_the_disk_cache(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("JAXEXEC_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(disk, "MIN_KEPT_SECONDS", 0)
    caplog.set_level(logging.INFO, "jaxexec")
    for _ in range(2):
        *_, declined, _, cheap, unknown, host = sampler().plan(FEED).explain().splitlines()
        assert declined == "XLA computes 1 op, first grid_sampler (block 0, op 1): its input is not a batch of images"
        assert cheap.endswith("abs (block 0, op 3): it is cheap, and follows an op that XLA computes")
        assert unknown.endswith("asinh (block 0, op 4): no kernel computes it")
        assert host.startswith("the host computes 1 op, first where_index (block 0, op 5): ")
    assert "loaded a segment" in caplog.text
    assert "XLA computes" not in sampler(native=False).plan(FEED).explain()


def test_a_profile_gives_their_time_and_the_reasons():
    profile = sampler().profile(FEED, runs=2)
    assert profile.keys() - {"(XLA's own)"} == {"softmax", "grid_sampler", "where_index (host)"}
    assert profile.reasons.keys() == {"grid_sampler", "where_index (host)"} and all(profile.reasons.values())
    assert "grid_sampler: left to XLA, as its input is not a batch of images" in str(profile)

"""Compiling ahead for ranges of shapes, and refusing to compile."""

import os
import shlex
import subprocess
import sys

import numpy as np
import pytest
from networks import image_network, text_network
from programs import Builder
from replay import assert_same
from table import floats, ints

import jaxexec
from jaxexec import demo
from jaxexec.cli import main


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXEXEC_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.mark.parametrize("native", [True, False])
def test_one_executable_from_the_disk_serves_a_range_and_nothing_outside_it(native, cache):
    b, out = image_network(["excite", "strided"])
    b.model(out, native=native).warmup([{"x": (range(1, 4), 3, range(9, 22), range(10, 31))}])
    served, eager = b.model(out, native=native, compile=False), b.model(out, mode="eager")
    for shape in (1, 3, 9, 10), (3, 3, 21, 30), (2, 3, 14, 11):
        assert_same(served(floats(*shape))[0], eager(floats(*shape))[0])
    for shape in (4, 3, 9, 10), (1, 3, 22, 10), (1, 3, 9, 9):
        with pytest.raises(jaxexec.Error, match=f"jaxexec warmup MODEL --shape x={','.join(map(str, shape))}"):
            served(floats(*shape))
    assert served.cache_info().compiles == 0


@pytest.mark.parametrize("native", [True, False])
def test_a_range_of_pages_is_covered_for_a_network_that_ends_in_grid_sample(native, cache):
    """As UVDoc does, it finds a grid on a small copy of the page, and resizes that to the page's size."""
    b = Builder()
    page, resizing = b.input("page", (1, 3, -1, -1)), {"interp_method": "bilinear", "align_corners": True}
    shape = b.op("shape", {"Input": page}, kind="int32")
    size = b.op("slice", {"Input": shape}, kind="int32", axes=[0], starts=[2], ends=[4])
    small = b.op("bilinear_interp_v2", {"X": page}, (1, 3, 12, 10), out_h=12, out_w=10, **resizing)
    coarse = b.op("tanh", {"X": b.conv(b.conv(small, 8, stride=2), 2)})
    grid = b.op("bilinear_interp_v2", {"X": coarse, "OutSize": size}, **resizing)
    out = b.op("grid_sampler", {"X": page, "Grid": b.op("transpose2", {"X": grid}, axis=[0, 2, 3, 1])}, out="Output")
    b.model(out, native=native).warmup({"page": (1, 3, range(8, 61), range(8, 71))})
    served, eager = b.model(out, native=native, compile=False), b.model(out, mode="eager")
    for sides in (8, 70), (41, 33):
        np.testing.assert_allclose(served(floats(1, 3, *sides))[0], eager(floats(1, 3, *sides))[0], atol=1e-3)
    assert served(floats(1, 3, 60, 8))[0].shape == (1, 3, 60, 8) and served.cache_info().compiles == 0


def test_a_warm_range_needs_no_disk_and_no_later_compilation():
    b, *fetches = text_network()
    model = b.model(*fetches)
    model.warmup({"ids": (range(1, 5), range(1, 31))})
    for shape in (1, 1), (4, 30), (2, 7):
        model(ints(*shape, high=20))
    assert model.cache_info().compiles == 1


def test_the_segments_after_a_host_step_are_warmed_too(cache):
    b = Builder()
    printed = b.op("print", {"In": b.linear(b.input("x", (-1, 4)), 5)}, first_n=0, summarize=1, message="")
    out = b.op("softmax", {"X": b.linear(printed, 3)})
    b.model(out).warmup({"x": (range(1, 100), 4)})
    assert_same(b.model(out, compile=False)(floats(37, 4))[0], b.model(out)(floats(37, 4))[0])


def test_a_range_may_start_empty(cache):
    b = Builder()
    joined = b.op("concat", {"X": [b.input("past", (1, -1, 4)), b.input("new", (1, -1, 4))]}, axis=1)
    out = b.op("softmax", {"X": joined}, axis=1)
    b.model(out).warmup({"past": (1, range(40), 4), "new": (1, range(1, 9), 4)})
    for past, new in (0, 8), (39, 1):
        assert b.model(out, compile=False)(floats(1, past, 4), floats(1, new, 4))[0].shape == (1, past + new, 4)


def test_a_range_that_cannot_be_padded_is_compiled_shape_by_shape_or_refused(cache):
    b = Builder()
    out = b.op("inverse", {"Input": b.input("x", (-1, -1))}, out="Output")
    with pytest.raises(jaxexec.Error, match=r"(?s)inverse .*9,801 shapes"):
        b.model(out).warmup({"x": (range(1, 100), range(1, 100))})
    model = b.model(out, compile=False)
    model.warmup({"x": (range(2, 4), range(2, 4))})
    assert_same(model(2 * np.eye(3, dtype="float32"))[0], np.eye(3, dtype="float32") / 2)


@pytest.mark.parametrize("span", [range(0), range(5, 1, -1), range(-1, 3)])
def test_a_range_without_sizes_is_refused(span):
    with pytest.raises(jaxexec.FeedError, match="range"):
        jaxexec.load(demo.folder()).warmup({"image": (span, 1, 28, 28)})


def test_the_command_in_the_error_makes_the_call_work_on_one_core_from_a_read_only_cache(cache, monkeypatch):
    monkeypatch.setenv("JAXEXEC_COMPILE", "0")
    with pytest.raises(jaxexec.Error, match="compiling is turned off") as refusal:
        jaxexec.load(demo.folder())(np.zeros((2, 1, 20, 24), "float32"))
    assert (
        main(shlex.split(str(refusal.value).partition(": jaxexec ")[2].replace("=2,", "=1:3,"), posix=os.name != "nt"))
        == 0
    )
    cache.chmod(0o500)
    code = """
import os
hasattr(os, "sched_setaffinity") and os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
import numpy, jaxexec.demo
jaxexec.load(jaxexec.demo.folder())(numpy.zeros((3, 1, 20, 24), "float32"))
"""
    subprocess.run([sys.executable, "-c", code], check=True, env=os.environ)


def test_the_command_says_when_it_has_nowhere_to_write(capsys):
    assert main(["warmup", str(demo.folder()), "--shape", "image=1:2,1,28,28"]) == 1
    assert "JAXEXEC_CACHE_DIR" in capsys.readouterr().err


def test_a_range_that_has_been_dropped_from_memory_is_loaded_again(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXEXEC_CACHE_DIR", str(tmp_path))
    model, images = jaxexec.load(demo.folder(), compile=False), demo.samples().images[:3]
    model.warmup([{"image": (range(1, 9), 1, 28, 28)}])
    (expected,) = model(images)
    model.executor._target.cache.clear()
    np.testing.assert_array_equal(model(images)[0], expected)

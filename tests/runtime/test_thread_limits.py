"""How many threads a model computes on."""

import os
import pickle
import re
import time

import numpy as np
import pytest
from programs import Builder
from systems import not_on_windows

import jaxexec
from jaxexec import demo, inference
from jaxexec._core import cores


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """A function that sets up a host of 16 cores with two hardware threads each, and any further files."""

    def forget():
        cores._quota.cache_clear()
        cores._physical_cores.cache_clear()

    def set_up(files=(), allowed=range(32)):
        siblings = {
            f"sys/devices/system/cpu/cpu{n}/topology/thread_siblings_list": f"{n % 16},{n % 16 + 16}" for n in range(32)
        }
        for name, text in (siblings | dict(files)).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(allowed), raising=False)
        forget()

    monkeypatch.setattr(cores, "ROOT", tmp_path)
    monkeypatch.setattr(cores, "_most_asked", 0)
    yield set_up
    forget()


def version_2(own, quotas):
    return {"proc/self/cgroup": f"0::{own}"} | {
        f"sys/fs/cgroup/{at}/cpu.max": f"{n} 100000" for at, n in quotas.items()
    }


def version_1(own, quotas):
    files = {"proc/self/cgroup": f"5:cpuset:/other\n4:cpu,cpuacct:{own}\n0::/"}
    for at, quota in quotas.items():
        files |= {
            f"sys/fs/cgroup/cpu/{at}/cpu.cfs_quota_us": quota,
            f"sys/fs/cgroup/cpu/{at}/cpu.cfs_period_us": 100000,
        }
    return files


@not_on_windows("a folder's name has a colon")
@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 16),
        (version_2("/", {".": "max"}), 16),
        (version_2("/", {".": 200000}), 2),
        (version_2("/", {".": 250000}), 3),
        (version_2("/", {".": 10000}), 1),
        (version_2("/", {".": 6400000}), 16),
        (version_2("/pods/a:b/app", {"pods/a:b/app": "max", "pods/a:b": 400000, "pods": 800000, "other": 100000}), 4),
        (version_1("/", {".": -1}), 16),
        (version_1("/docker/0f3a", {".": 200000}), 2),  # the container's own group is mounted at the top
        (version_1("/jobs/7", {".": -1, "jobs/7": 600000, "other": 100000}), 6),
    ],
)
def test_the_default_follows_the_quota_and_the_cores(machine, files, expected):
    machine(files)
    assert cores.thread_count() == expected


@pytest.mark.parametrize(("allowed", "expected"), [([0, 1, 2, 16, 17, 18], 3), ([0, 1, 2], 3), ([0, 16], 2), ([5], 1)])
def test_the_default_counts_only_cores_that_the_process_may_use(machine, allowed, expected):
    machine(allowed=allowed)
    assert cores.thread_count() == expected


def threads_of(model):
    return model.executor._target.threads


def predictor_with(threads):
    config = inference.Config(demo.folder())
    if threads is not None:
        config.set_cpu_math_library_num_threads(threads)
    return inference.create_predictor(config)


def test_an_argument_goes_before_the_variable_and_neither_past_the_quota(machine, monkeypatch):
    machine(version_2("/", {".": 2400000}))
    assert [threads_of(jaxexec.load(demo.folder(), threads=n)) for n in (None, np.int64(3), 20, 99)] == [16, 3, 20, 24]
    assert [threads_of(predictor_with(n).clone().model) for n in (None, -1, 0, 1, 10, 20)] == [16, 16, 16, 1, 10, 16]
    assert threads_of(pickle.loads(pickle.dumps(jaxexec.load(demo.folder(), threads=3)))) == 3
    monkeypatch.setenv("JAXEXEC_THREADS", "4")
    assert [threads_of(jaxexec.load(demo.folder(), threads=n)) for n in (None, 2, 6)] == [4, 2, 6]
    assert [threads_of(predictor_with(n).model) for n in (None, 2, 10)] == [4, 2, 4]


def test_xla_starts_no_more_threads_than_can_be_used(machine, monkeypatch):
    def size():
        with cores.xla_pool_sized():
            return os.environ.get("PJRT_NPROC")

    for name in ("NPROC", "PJRT_NPROC"):
        monkeypatch.delenv(name, raising=False)
    machine()
    assert size() is None
    machine(version_2("/", {".": 800000}))
    assert size() == "8" and "PJRT_NPROC" not in os.environ
    monkeypatch.setenv("JAXEXEC_THREADS", "2")
    assert size() == "2"
    jaxexec.Executor(threads=5)
    assert size() == "5"
    monkeypatch.setenv("PJRT_NPROC", "30")
    assert size() == "30"


@pytest.mark.parametrize("threads", [0, -1, 1.5, "2", True])
def test_a_number_of_threads_that_is_none_is_refused(threads, monkeypatch):
    with pytest.raises(jaxexec.Error, match="threads must be a whole number above 0"):
        jaxexec.Executor(threads=threads)
    monkeypatch.setenv("JAXEXEC_THREADS", "all" if threads == "2" else str(threads))
    with pytest.raises(jaxexec.Error, match="JAXEXEC_THREADS must be a whole number above 0"):
        jaxexec.Executor()


def tower(size=(-1, -1), **options):
    b = Builder()
    x = b.input("x", (1, 64, *size))
    for _ in range(4):
        x = b.conv(x, 64)
    return b.model(x, **options)


@pytest.mark.parametrize("size", [(-1, -1), (96, 96)], ids=["any_size", "exact"])
def test_one_thread_leaves_the_others_idle_and_gives_the_same_bits(size):
    one, every, x = tower(size, threads=1), tower(size), np.random.default_rng(0).random((1, 64, 96, 96), "float32")
    one(x)
    own, total = time.thread_time(), time.process_time()
    while time.thread_time() - own < 0.2:
        (result,) = one(x)
    assert time.process_time() - total < 1.2 * (time.thread_time() - own)
    np.testing.assert_array_equal(result, every(x)[0])


@pytest.mark.skipif(cores.thread_count() < 2, reason="XLA cuts its loops only for several cores")
def test_xlas_own_loops_are_compiled_for_one_thread_too():
    b = Builder()
    out, feed = b.op("asinh", {"X": b.input("x", (2048, 2048))}), {"x": np.ones((2048, 2048), "float32")}
    one, two = (b.model(out, threads=count, place=jaxexec.CPUPlace()).plan(feed).segments[0].hlo for count in (1, 2))
    is_cut = [bool(re.search(r'outer_dimension_partitions":\["', text)) for text in (one, two)]
    assert is_cut == [False, True]


@pytest.mark.parametrize(("warmed", "served"), [(None, 1), (1, None), (1, 1), (2, 1)])
@pytest.mark.parametrize("native", [True, False])
def test_a_warmed_cache_serves_any_number_of_threads(warmed, served, native, monkeypatch, tmp_path):
    monkeypatch.setenv("JAXEXEC_CACHE_DIR", str(tmp_path))
    x, first = np.ones((1, 64, 5, 5), "float32"), tower(threads=warmed, native=native)
    first.warmup([{"x": x.shape}])
    np.testing.assert_array_equal(tower(threads=served, native=native, compile=False)(x)[0], first(x)[0])

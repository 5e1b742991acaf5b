"""Print how many times as fast a model runs on many threads as on one: simulated, or measured on a large machine.

    python benchmarks/scaling.py                                  PP-OCRv4's detector and recognizer, simulated
    python benchmarks/scaling.py FOLDER:1,3,224,224 --threads 16  any saved model with one input, that the kernels cover
    python benchmarks/scaling.py --real                           on this machine's own cores

The simulation builds the kernels with `simulated_pool.cc`, which takes a minute. The real planner and kernels cut the
work for that many threads, and each task is run and timed on one core. All that the caller does alone counts in full,
Python included, and the figure in brackets is for the kernels alone.

It knows nothing of the memory's bandwidth, of cores that slow down together, or of waking a thread that sleeps, so a
real machine may gain less. It undercounts a batch that has a sample for every thread, since it runs the last of those
after the others.
"""

import argparse
import ctypes
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jaxlib
import numpy as np

import jaxexec
from jaxexec._backends.cpu_native import library
from jaxexec._core import cores

ROOT = Path(__file__).resolve().parents[1]
SOURCES = ROOT / "jaxexec/_backends/cpu_native/csrc"
FLAGS = ["-std=c++17", "-O2", "-fPIC", "-fvisibility=hidden", "-ffp-contract=off", "-fno-math-errno", f"-I{SOURCES}"]
PUBLISHED = {"ocr_det": "1,3,640,640", "ocr_rec": "6,3,48,320"}


def build_simulation(folder):
    sources = [path for path in SOURCES.glob("*.cc") if path.name != "thread_pool.cc"]
    sources.append(Path(__file__).with_name("simulated_pool.cc"))
    compiler = ["c++", *FLAGS, "-isystem", Path(jaxlib.__file__).with_name("include")]
    with ThreadPoolExecutor(cores.thread_count()) as pool:
        list(pool.map(lambda path: subprocess.run([*compiler, "-c", path], cwd=folder, check=True), sources))
    subprocess.run(["c++", "-shared", *folder.glob("*.o"), "-o", folder / "simulated.so"], check=True)
    return folder / "simulated.so"


def simulated_timer(path, threads):
    """Call it before XLA starts."""
    library.PATH, os.environ["PJRT_NPROC"] = path, str(threads)
    cores._allowed_cpus, cores._quota = lambda: frozenset(range(threads)), lambda: None
    simulation = ctypes.CDLL(str(path))
    simulation.seconds_saved.restype = simulation.seconds_in_kernels.restype = ctypes.c_double

    def seconds(model, x):
        simulation.start_call()
        start = time.process_time()
        model(x)
        return np.array([time.process_time() - start, simulation.seconds_in_kernels()]) - simulation.seconds_saved()

    return seconds


def real_seconds(model, x):
    start = time.perf_counter()
    model(x)
    return np.array([time.perf_counter() - start])


def report(name, folder, shape, counts, seconds, rounds):
    """The numbers of threads take turns, and each ratio is the median over the rounds."""

    def fastest(model):
        seconds(model, x)  # from whose times the simulated threads take their tasks
        return np.min([seconds(model, x) for _ in range(4)], axis=0)

    x = np.random.default_rng(0).random([int(size) for size in shape.split(",")], "float32")
    models = [jaxexec.load(folder, place=jaxexec.CPUPlace(), threads=count) for count in (1, *counts)]
    times = np.array([[fastest(model) for model in models] for _ in range(rounds)])
    ratios = np.median(times[:, :1] / times[:, 1:], axis=0)
    cells = [f"{whole:.1f}" + "".join(f" ({one:.1f})" for one in kernels) for whole, *kernels in ratios]
    row = [f"{name}, {shape.replace(',', 'x')}", f"{np.median(times[:, 0, 0]) * 1e3:.1f}", *cells]
    print("|", " | ".join(row), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", metavar="FOLDER:SHAPE")
    parser.add_argument("--threads", type=int, nargs="+", default=[8, 16, 32, 64])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--real", action="store_true")
    args = parser.parse_args()
    models = [(Path(folder).name, folder, shape) for folder, shape in (one.rsplit(":", 1) for one in args.models)]
    if not models:
        sys.path.insert(0, str(ROOT / "tests" / "support"))
        import published_models

        models = [(name, published_models.folder(name), shape) for name, shape in PUBLISHED.items()]
    os.environ["JAXEXEC_CACHE_DIR"] = ""
    with tempfile.TemporaryDirectory() as scratch:
        counts = [count for count in args.threads if not args.real or count == cores.thread_count(count)]
        seconds = real_seconds if args.real else simulated_timer(build_simulation(Path(scratch)), max(counts))
        kind = "Measured" if args.real else "Simulated"
        print(f"| {kind} | ms on one thread |", *(f"{count} threads |" for count in counts))
        print("| --- |" + " ---: |" * (1 + len(counts)))
        for model in models:
            report(*model, counts, seconds, args.rounds)


if __name__ == "__main__":
    main()

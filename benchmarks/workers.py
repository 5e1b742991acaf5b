"""How much memory do three workers take together on one model of 400 MB? Sums their proportional set sizes (Linux).

python benchmarks/workers.py [--precision bfloat16]
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests" / "support"))

WORKERS, LAYERS, WIDTH = 3, 24, 2048
WORKER = f"""
import sys, time, numpy as np, jaxexec
start, x = time.perf_counter(), np.ones((4, {WIDTH}), "float32")
model = jaxexec.load(sys.argv[1], place=jaxexec.CPUPlace(), precision=sys.argv[2])
model(x)
print(time.perf_counter() - start, flush=True)
sys.stdin.read()
"""


def save_model(folder):
    from programs import Builder

    builder = Builder()
    x = builder.input("x", (-1, WIDTH))
    for _ in range(LAYERS):
        x = builder.op("tanh", {"X": builder.linear(x, WIDTH)})
    builder.model(x).save(folder)


def measure(label, model, cache, precision):
    """The workers start at the same time."""
    command, settings = [sys.executable, "-c", WORKER, model, precision], os.environ | {"JAXEXEC_CACHE_DIR": cache}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    workers = [subprocess.Popen(command, env=settings, **pipes) for _ in range(WORKERS)]
    seconds = max(float(worker.stdout.readline()) for worker in workers)
    sizes = [psutil.Process(worker.pid).memory_full_info() for worker in workers]
    for worker in workers:
        worker.communicate()
    total, own = sum(size.pss for size in sizes) / 1e6, max(size.uss for size in sizes) / 1e6
    print(f"{label:12}{total:6.0f} MB in all, {own:4.0f} MB of each one's own; first result after {seconds:.2f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--precision", default="float32")
    precision = parser.parse_args().precision
    with tempfile.TemporaryDirectory(dir=".") as scratch:  # the system's temporary folder may lie in memory
        save_model(model := f"{scratch}/model")
        print(f"{WORKERS} workers, {Path(model, 'inference.pdiparams').stat().st_size / 1e6:.0f} MB of weights")
        for label, cache in ("no cache", ""), ("cold cache", f"{scratch}/cache"), ("warm cache", f"{scratch}/cache"):
            measure(label, model, cache, precision)

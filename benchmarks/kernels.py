"""Print where a model's time goes in the native kernels, and each one's share of the machine's peak.

    python benchmarks/kernels.py                                PP-OCRv4's detector, fetched on first use
    python benchmarks/kernels.py FOLDER --shape x=1,3,224,224   any saved model
    JAXEXEC_ISA=avx2 python benchmarks/kernels.py --layers      another instruction set, and a line for each shape

The peak is a loop of multiply-adds on every core, which takes turns with the model. Winograd's algorithm is credited
with the multiply-adds of a direct convolution, so it can exceed the peak.
"""

import argparse
import ctypes
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import jaxexec
from jaxexec._backends.cpu_native.library import library
from jaxexec._core.cores import thread_count

CORES = thread_count()
PRODUCTS = ("conv", "winograd", "depthwise", "matmul", "recurrent")


def compiled_peak(folder):
    """A function that gives one core's multiply-adds in a second."""
    flags = ["-O2", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC", f"-DLANES={library().lanes}"]
    subprocess.run(["c++", *flags, Path(__file__).with_name("peak.cc"), "-o", f"{folder}/peak.so"], check=True)
    loop = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_float)(("multiply_adds", ctypes.CDLL(f"{folder}/peak.so")))

    def core_peak(_):
        start = time.perf_counter()
        return loop(0.999) / (time.perf_counter() - start)

    return core_peak


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", nargs="?")
    parser.add_argument("--shape", action="append", default=[], metavar="NAME=1,3,...")
    parser.add_argument("--layers", action="store_true")
    parser.add_argument("--runs", type=int, default=30)
    args = parser.parse_args()
    if not args.folder:
        sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
        import published_models

        args.folder, args.shape = published_models.folder("ocr_det"), args.shape or ["x=1,3,640,640"]
    model = jaxexec.load(args.folder, place=jaxexec.CPUPlace())
    shapes = {name: tuple(map(int, sizes.split(","))) for name, sizes in (one.split("=") for one in args.shape)}
    feed = {one.name: np.random.rand(*shapes.get(one.name, one.shape)).astype(one.dtype) for one in model.inputs}
    model(**feed)

    with tempfile.TemporaryDirectory() as scratch:
        core_peak, peaks = compiled_peak(scratch), []
    with library().profiling() as timings, ThreadPoolExecutor(CORES) as threads:
        for _ in range(args.runs):
            model(**feed)
            time.sleep(0.002)  # until the model's workers have left
            peaks.append(sum(threads.map(core_peak, range(CORES))))
    peak, totals = np.median(peaks), defaultdict(lambda: np.zeros(2))
    for one in timings:
        shapes = f"{one.input} -> {one.result}" * args.layers
        totals[one.kernel, one.window, shapes] += one.nanoseconds / 1e9 / args.runs, one.work / args.runs
    whole = sum(seconds for seconds, _ in totals.values())
    print(f"{library().isa} on {CORES} cores: the peak is {2 * peak / 1e9:.0f} GFLOP/s")
    print(f"{'ms':>8} {'of all':>7} {'of peak':>8}  kernel")
    for key, (seconds, work) in sorted(totals.items(), key=lambda pair: -pair[1][0]):
        share = f"{work / seconds / peak:.0%}" if key[0] in PRODUCTS else ""
        print(f"{seconds * 1e3:8.3f} {seconds / whole:7.0%} {share:>8}  {' '.join(key)}")


if __name__ == "__main__":
    main()

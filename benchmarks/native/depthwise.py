"""An experiment, not part of jaxexec: what would a native depthwise kernel gain?

It needs g++, and the kernel has one thread, so run it as:
taskset -c 0 python benchmarks/native/depthwise.py
"""

import ctypes
import statistics
import subprocess
import tempfile
import timeit
from pathlib import Path

import jax
import numpy as np
from jaxexec.translators.nn.activations import hardswish

from jaxexec._backends.cpu_xla.ops.convolution import conv2d
from jaxexec._compiler.options import accepted

KEEP_BARRIERS = {"xla_disable_hlo_passes": "cse_barrier_expander"}  # as the CPU backend does
LAYERS = [(3, 6, 80, 240, 5), (3, 12, 80, 128, 3), (1, 160, 160, 48, 3), (1, 40, 40, 192, 5), (1, 14, 14, 576, 3)]


def register():
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-O3", "-march=native", "-std=c++17", "-shared", "-fPIC", "-w", f"-I{jax.ffi.include_dir()}"]
        subprocess.run(["g++", *flags, Path(__file__).with_suffix(".cc"), "-o", f"{folder}/kernel.so"], check=True)
        jax.ffi.register_ffi_target("depthwise", jax.ffi.pycapsule(ctypes.CDLL(f"{folder}/kernel.so").depthwise))


def by_xla(x, filter, bias):
    return hardswish(conv2d(x, filter, paddings=[len(filter) // 2] * 2, groups=len(bias)) + bias)


def native(x, filter, bias):
    return jax.ffi.ffi_call("depthwise", jax.ShapeDtypeStruct(x.shape, x.dtype))(x, filter, bias)


def race(*shape):
    """The times of XLA and of the kernel, and the median of their ratios."""
    *shape, window = shape
    sizes = shape, (window, window, 1, shape[3]), shape[3:]
    inputs = [jax.numpy.asarray(np.random.default_rng(0).normal(size=size), "float32") for size in sizes]
    both = [jax.jit(function).lower(*inputs).compile(accepted(KEEP_BARRIERS)) for function in (by_xla, native)]
    np.testing.assert_allclose(*(compiled(*inputs) for compiled in both), atol=1e-4)
    rounds = [
        [timeit.timeit(lambda f=f: f(*inputs).block_until_ready(), number=10) / 10 for f in both] for _ in range(15)
    ]
    return *map(statistics.median, zip(*rounds)), statistics.median(ours / theirs for ours, theirs in rounds)


if __name__ == "__main__":
    register()
    for layer in LAYERS:
        xla, kernel, ratio = race(*layer)
        print(
            f"{layer[:4]!s:20} {layer[4]}x{layer[4]}   XLA {xla * 1e3:.2f} ms",
            f"  native {kernel * 1e3:.2f} ms   {ratio:.1f} times",
        )

"""Does memory level off over a stream of new shapes? Compares the resident size after 600 with that after 300 (Linux).

python benchmarks/memory.py
"""

import os
import sys
import warnings
from pathlib import Path

import numpy as np

import jaxexec
from jaxexec import demo

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests" / "support"))
from programs import Builder


def resident():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") >> 20


def stream(label, call, executor):
    shapes = [(1, 1, height, width) for height in range(20, 45) for width in range(20, 44)]
    sizes = []
    for number, shape in enumerate(np.random.default_rng(0).permutation(shapes), 1):
        call(np.ones(shape, "float32"))
        if number % 300 == 0:
            sizes.append(resident())
    print(
        f"{label}: {sizes[0]} MB after 300 shapes, {sizes[1]} after 600, ratio {sizes[1] / sizes[0]:.2f};",
        executor.cache_info(),
    )


if __name__ == "__main__":
    os.environ["JAXEXEC_CACHE_DIR"] = ""
    warnings.simplefilter("ignore", RuntimeWarning)
    model = jaxexec.load(demo.folder(), place=jaxexec.CPUPlace())
    stream("padded", model, model)
    builder = Builder()
    jaxexec.rule("mirrored")(lambda x: x[..., ::-1])  # it declares no padding
    flipped = builder.op("mirrored", {"X": builder.input("x", (1, 1, -1, -1))})
    run = builder.runner(builder.op("softmax", {"X": flipped}), place=jaxexec.CPUPlace())
    stream("compiled for each shape", lambda x: run(x=x), run.executor)

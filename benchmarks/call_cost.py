"""The fixed cost of calling a tiny model, beside a bare `jax.jit` of the same function. Both are NumPy in, NumPy out.

python benchmarks/call_cost.py
"""

import statistics
import sys
import timeit
from pathlib import Path

import jax
import numpy as np

import jaxexec

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests" / "support"))
from programs import Builder

CALLS, ROUNDS = 2000, 15

if __name__ == "__main__":
    builder, x = Builder(), np.ones((1, 4), "float32")
    out = builder.linear(builder.input("x", (-1, 4)), 4)
    model = jaxexec.Model(builder.program(), builder.weights, [out.name], jaxexec.Executor(jaxexec.CPUPlace()))
    bare, weights = jax.jit(lambda x, w, b: x @ w + b), jax.device_put(list(builder.weights.values()))
    calls = {"jax.jit": lambda: np.asarray(bare(x, *weights)), "Model": lambda: model(x)}
    rounds = [[timeit.timeit(call, number=CALLS) / CALLS for call in calls.values()] for _ in range(ROUNDS)]
    for name, times in zip(calls, zip(*rounds)):
        print(f"{name:8} {statistics.median(times) * 1e6:5.1f} microseconds")
    print(f"ratio {statistics.median(ours / theirs for theirs, ours in rounds):.2f}")

"""Where the time to a first result goes, in a new process: with an empty disk cache, and with a full one.

    python benchmarks/starting.py                           PP-OCRv4's detector and recognizer, fetched on first use
    python benchmarks/starting.py FOLDER 1,3,224,224        any saved model of one float32 input

"Added" is all that comes between JAX's own import and the start of the computation. Each figure is the least of some
runs. Python must be able to keep bytecode, or else it compiles jaxexec's source in every process.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests" / "support"))

PUBLISHED = {"ocr_det": "1,3,640,640", "ocr_rec": "6,3,48,320"}
STAGES = ("import jax", "import jaxexec", "load", "first call", "added")
RUNS = 5
PROCESS = """
import json, sys, time, numpy as np
x, times = np.ones(json.loads(f"[{sys.argv[2]}]"), np.float32), [time.perf_counter()]
import jax
times.append(time.perf_counter())
import jaxexec
times.append(time.perf_counter())
model = jaxexec.load(sys.argv[1], place=jaxexec.CPUPlace())
times.append(time.perf_counter())
call, starts = jax.stages.Compiled.__call__, []
jax.stages.Compiled.__call__ = lambda *args: starts.append(time.perf_counter()) or call(*args)
model(x)
print(json.dumps([*np.diff([*times, time.perf_counter()]), starts[0] - times[1]]))
"""


def seconds(folder, shape, cache):
    command, settings = [sys.executable, "-c", PROCESS, folder, shape], os.environ | {"JAXEXEC_CACHE_DIR": cache}
    return json.loads(subprocess.run(command, env=settings, check=True, stdout=subprocess.PIPE).stdout)


def report(name, folder, shape):
    runs = []
    for _ in range(RUNS):
        with tempfile.TemporaryDirectory() as cache:
            runs.append([seconds(folder, shape, cache), seconds(folder, shape, cache)])
    for state, times in zip(("empty", "full"), zip(*runs)):
        print(f"{name:16}{state:6}", *(f"{min(stage):15.3f}" for stage in zip(*times)))


if __name__ == "__main__":
    print(f"{'seconds':16}{'cache':6}", *(f"{stage:>15}" for stage in STAGES))
    if sys.argv[1:]:
        report(Path(sys.argv[1]).name, *sys.argv[1:])
    else:
        import published_models

        for name, shape in PUBLISHED.items():
            report(name, published_models.folder(name), shape)

"""Race jaxexec against whichever peers are installed, in float32, NumPy in and NumPy out.

    python benchmarks/race.py                                  PP-OCRv4's three models, fetched on first use
    python benchmarks/race.py FOLDER --shape x=1,3,224,224     any saved model
    python benchmarks/race.py --python paddle=venv/bin/python  a peer that has an environment of its own
    python benchmarks/race.py --device gpu                     on CUDAPlace(0); `make gpu` does it with --write
    python benchmarks/race.py --write                          also put the table into docs/performance.md

Each engine has its own process, must agree with jaxexec's result, and takes turns with the others. A model is run at
its batch size and at ten times that. The ratio is the median over the rounds of an engine's time over jaxexec's.
"""

import argparse
import contextlib
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
ENGINES = {
    "jaxexec": "jaxexec",
    "eager": "jaxexec, eager",
    "paddle": "Paddle Inference",
    "openvino": "OpenVINO",
    "onnxruntime": "ONNX Runtime",
    "pytorch": "PyTorch",
}
PUBLISHED = {"ocr_det": (1, 3, 640, 640), "ocr_rec": (6, 3, 48, 320), "ocr_cls": (6, 3, 48, 192)}
HEADER = [
    "| Model, input | Engine | Steady, ms | Time over jaxexec's | First result, s | With a warm cache, s | Peak, MB |",
    "| --- | --- | ---: | ---: | ---: | ---: | ---: |",
]


class Contestant:
    def __init__(self, engine, python, folder, scratch, device):
        self.outputs, self.times = scratch / f"{engine}.npz", []
        command = [
            python,
            Path(__file__).with_name("contestant.py"),
            engine,
            folder,
            scratch / "feed.npz",
            self.outputs,
            device,
        ]
        settings = os.environ | {"JAXEXEC_CACHE_DIR": str(scratch / "cache"), "FLAGS_enable_pir_api": "0"}
        settings["MKL_DEBUG_CPU_TYPE"] = "5"  # without it, Paddle's MKL takes a far slower path on AMD
        # On a GPU, the engines share its memory, and none may round float32 products to TF32.
        settings |= {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "NVIDIA_TF32_OVERRIDE": "0"}
        with open(scratch / "log", "w") as log:
            self.process = subprocess.Popen(
                command, env=settings, stdin=-1, stdout=-1, stderr=log, text=True, bufsize=1
            )
        self.report = json.loads(self.process.stdout.readline() or "null")
        if not self.report:
            self.close()
            print(
                f"{ENGINES[engine]} is left out: {(scratch / 'log').read_text(errors='replace').splitlines()[-1:]}",
                file=sys.stderr,
            )

    def agrees_with(self, other):
        ours, theirs = np.load(self.outputs), np.load(other.outputs)
        return all(
            np.allclose(ours[name], theirs[name], atol=5e-3 * max(np.abs(theirs[name]).max(), 1)) for name in theirs
        )

    def take_turn(self):
        print(file=self.process.stdin)
        self.times.append(float(self.process.stdout.readline()))

    def close(self):
        self.process.kill()
        self.process.wait()


def race(label, folder, feed, engines, args):
    """The table's rows for one model and feed."""
    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as stack:
        np.savez(Path(name, "feed.npz"), **feed)

        def start(engine):
            python = dict(text.split("=", 1) for text in args.python).get(engine, sys.executable)
            return stack.enter_context(contextlib.closing(Contestant(engine, python, folder, Path(name), args.device)))

        running = {engine: found for engine in engines if (found := start(engine)).report}
        ours, again = running["jaxexec"], start("jaxexec")
        again.close()
        for _ in range(args.rounds):
            for contestant in running.values():
                contestant.take_turn()
        label += ", " + " ".join("x".join(map(str, array.shape)) for array in feed.values())
        for engine, one in running.items():
            ratio = f"{np.median(np.divide(one.times, ours.times)):.2f}" if one.agrees_with(ours) else "results differ"
            cached = f"{again.report['first']:.1f}" if one is ours else ""
            figures = f"{statistics.median(one.times) * 1e3:.1f}", ratio, f"{one.report['first']:.1f}", cached
            cells = label * (one is ours), ENGINES[engine], *figures, str(one.report["peak"] >> 20)
            yield f"| {' | '.join(cells)} |"


def workloads(args):
    if args.model:
        pairs = (text.split("=") for text in args.shape)
        yield args.model.name, args.model, {name: tuple(map(int, sizes.split(","))) for name, sizes in pairs}
        return
    sys.path.append(str(ROOT / "tests" / "support"))
    import published_models

    for name, shape in PUBLISHED.items():
        yield name, published_models.folder(name), {"x": shape}


def main():
    import jaxexec

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", nargs="?", type=Path)
    parser.add_argument("--shape", action="append", default=[], metavar="NAME=1,3,...")
    parser.add_argument("--python", action="append", default=[], metavar="ENGINE=PATH", help=", ".join(ENGINES))
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--write", action="store_true")
    args = parser.parse_args()
    rows, random = list(HEADER), np.random.default_rng(0)
    print(*rows, sep="\n")
    for label, folder, shapes in workloads(args):
        inputs = jaxexec.load(folder, place=jaxexec.CPUPlace()).inputs
        for times in (1, 10):
            sizes = {found: (shapes[found.name][0] * times, *shapes[found.name][1:]) for found in inputs}
            feed = {found.name: random.uniform(0, 2, size).astype(found.dtype) for found, size in sizes.items()}
            for row in race(
                label, folder, feed, [engine for engine in ENGINES if times == 1 or engine != "eager"], args
            ):
                print(row, flush=True)
                rows.append(row)
    if args.write:
        page = ROOT / "docs" / "performance.md"
        start = f"<!-- race on the {args.device} -->"
        table = "\n".join([start, *rows, "<!-- end -->"])
        page.write_text(re.sub(rf"(?s){start}.*?<!-- end -->", lambda _: table, page.read_text()))


if __name__ == "__main__":
    main()

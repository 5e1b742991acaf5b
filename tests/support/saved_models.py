"""The small models that `record_models.py` saved, and Paddle's results for them."""

import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np

MODELS = Path(__file__).parents[1] / "models"


def files_of(form, name="branching"):
    """The paths of the program and the weights."""
    prefix = MODELS / form / name / "inference"
    return prefix.with_suffix(".json" if form == "pir" else ".pdmodel"), prefix.with_suffix(".pdiparams")


def recorded(form, name="branching"):
    """A feed, and the outputs that Paddle gave."""
    with np.load(MODELS / form / f"{name}.npz") as saved:
        feed = {key: saved[key] for key in saved if not key.startswith("arr_")}
        return feed, [saved[key] for key in saved if key not in feed]


def assert_close(outputs, expected):
    for got, want in zip(outputs, expected, strict=True):
        np.testing.assert_allclose(np.asarray(got), want, rtol=1e-4, atol=1e-6, strict=True)


def run_python(code, *args, python=sys.executable):
    """What the code prints in a process of its own."""
    done = subprocess.run([python, "-c", textwrap.dedent(code), *args], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout

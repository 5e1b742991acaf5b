"""Paddle's own programs on jaxexec, and files that pass between the two. The scripts are in `with_paddle.py`."""

import os
import subprocess
from pathlib import Path

import pytest

import jaxexec

SCRIPT = Path(__file__).parents[1] / "support" / "with_paddle.py"
BOTH = ["training", "evaluating", "changing", "control_flow", "resuming", "inference_model", "checkpoints"]
# The families of `every_layer.py`, and the check that they hold all of `paddle.nn`.
LAYERS = ["activations", "dense", "convolutions", "pooling", "losses", "recurrent", "cells", "attention"]
BOTH += [*LAYERS, "no_layer_is_missed", "recurrent_round_trip"]
SCRIPTS = {"PADDLE2_PYTHON": [*BOTH, "file_ops"], "PADDLE3_PYTHON": [*BOTH, "fine_tuning"]}


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    """One process for each Paddle runs all of its scripts, since the imports are slow."""
    runs = {}

    def of(variable, script):
        if variable not in runs:
            folder = tmp_path_factory.mktemp(variable)
            command = [os.environ[variable], SCRIPT, folder, *SCRIPTS[variable]]
            runs[variable] = folder, subprocess.run(command, capture_output=True, text=True, timeout=900).stderr
        folder, errors = runs[variable]
        path = folder / script / "outcome"
        return path.read_text() if path.exists() else f"the process ended early:\n{errors[-3000:]}"

    return of


@pytest.mark.paddle
@pytest.mark.parametrize(("variable", "script"), [(key, name) for key, names in SCRIPTS.items() for name in names])
def test_beside_paddle(variable, script, outcome):
    if variable not in os.environ:
        pytest.skip(f"set {variable} to a Python that has Paddle and jaxexec with its test extra")
    assert (found := outcome(variable, script)) == "passed", found


def test_without_paddle_there_is_no_default_program():
    with pytest.raises(jaxexec.Error, match="expected a Program, got None"):
        jaxexec.Executor().run()


def test_places_by_name():
    assert jaxexec.Executor("cpu").place == jaxexec.CPUPlace()
    assert jaxexec.Executor("gpu:1").place == jaxexec.CUDAPlace(1)
    with pytest.raises(jaxexec.Error, match="not a place"):
        jaxexec.Executor("xpu:0")

"""`to_static` on jaxexec against Paddle alone, and live layers. The scripts are in `dynamic_graphs.py`."""

import os
import subprocess
from functools import cache
from pathlib import Path

import pytest

import jaxexec
from jaxexec import demo

SCRIPT = Path(__file__).parents[1] / "support" / "dynamic_graphs.py"
NAMES = ["statistics_and_modes", "loss_of_any_length", "several_results", "control_flow", "buffers", "dropout"]
NAMES += ["stays_on_paddle", "live_layer", "beyond_one_backward_pass", "small_graphs", "hooks", "some_gradients"]
NAMES += ["second_order", "unused_input", "views", "shared_memory", "step_between_the_passes", "freeing", "devices"]
NAMES += ["recomputing", "recomputing_dropout", "recomputing_keeps_less", "workers"]
NAMES += ["retranslation", "auto_cast"]


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    """One process for each Paddle runs all the scripts, since the imports are slow."""

    @cache
    def of(variable):
        folder = tmp_path_factory.mktemp(variable)
        command = [os.environ[variable], SCRIPT, folder, *NAMES]
        return folder, subprocess.run(command, capture_output=True, text=True, timeout=600).stderr

    return of


@pytest.mark.paddle
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("variable", ["PADDLE2_PYTHON", "PADDLE3_PYTHON"])
def test_beside_paddle(variable, name, outcomes):
    if variable not in os.environ:
        pytest.skip(f"set {variable} to a Python that has Paddle and jaxexec with its test extra")
    folder, errors = outcomes(variable)
    assert (folder / name).exists(), f"the process ended early:\n{errors[-3000:]}"
    assert (found := (folder / name).read_text()) == "passed", found


def test_input_spec_is_only_for_layers():
    with pytest.raises(jaxexec.Error, match="input_spec is for a live"):
        jaxexec.load(demo.folder(), input_spec=[])

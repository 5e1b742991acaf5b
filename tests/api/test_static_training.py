"""`paddle.static.Executor` on jaxexec. The scripts are in `static_on_jaxexec.py`."""

import json
import os
import subprocess
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[1] / "support" / "static_on_jaxexec.py"
NAMES = ["one_scope", "exporting", "element_types", "seeding", "staying_on_paddle", "paddles_errors", "plain_executor"]
NAMES += ["tied_weights", "mixed_precision", "borrowed_memory", "a_signal_that_waits", "a_large_frozen_weight"]


@pytest.fixture(scope="module", params=["PADDLE2_PYTHON", "PADDLE3_PYTHON"])
def outcomes(request, tmp_path_factory):
    """One process for each Paddle runs all of the scripts, since the imports are slow."""
    if request.param not in os.environ:
        pytest.skip(f"set {request.param} to a Python that has Paddle and jaxexec with its test extra")
    folder = tmp_path_factory.mktemp(request.param)
    command = [os.environ[request.param], SCRIPT, folder, *NAMES]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads((folder / "outcomes.json").read_text())


@pytest.mark.paddle
@pytest.mark.parametrize("name", NAMES)
def test_the_script(name, outcomes):
    assert outcomes[name] == "passed", outcomes[name]

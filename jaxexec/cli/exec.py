"""Run an unchanged Python script, with `import paddle` served by jaxexec."""

import argparse
import atexit
import os
import runpy
import shutil
import sys
import tempfile
import traceback
from pathlib import Path

from jaxexec import inference
from jaxexec.errors import Error, FileError

# Python processes that the script starts, such as `spawn` workers, find this as `paddle`.
_STUB = "import sys, jaxexec.inference\ndel sys.modules[__name__]\njaxexec.inference.install()\n"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "command", nargs=argparse.REMAINDER, metavar="SCRIPT [ARGS]", help="the script and its arguments"
    )


def run(args: argparse.Namespace) -> int:
    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not command or not os.path.isfile(command[0]):
        raise FileError(
            f"cannot find the script {' '.join(command[:1])}".rstrip() + ". Use: jaxexec exec SCRIPT [ARGS]"
        )
    inference.install()
    folder, owner = tempfile.mkdtemp(prefix="jaxexec-"), os.getpid()
    atexit.register(lambda: shutil.rmtree(folder) if os.getpid() == owner else None)  # not from a forked worker
    Path(folder, "paddle.py").write_text(_STUB)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")]))
    sys.argv, sys.path[:0] = command, [str(Path(command[0]).resolve().parent), folder]
    try:
        runpy.run_path(command[0], run_name="__main__")
    except Error:  # where in the script it arose is what the user needs to know
        traceback.print_exc()
        return 1
    return 0

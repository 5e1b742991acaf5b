"""Run an unchanged Python script, module or command on jaxexec.

Its predictors run on jaxexec, and the rest on real Paddle if that is installed. With --train, Paddle's static graphs
and `to_static` run on jaxexec too, and a last line says what ran where.
"""

import argparse
import atexit
import gc
import importlib
import importlib.util
import os
import runpy
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import traceback
from collections.abc import Callable
from importlib.machinery import FileFinder
from pathlib import Path

from jaxexec._api.executor import precision_from_environment
from jaxexec.cli import _options
from jaxexec.errors import Error, FileError

_USAGE = "jaxexec exec [--train] [--precision PRECISION] (SCRIPT | COMMAND | -m MODULE) [ARGS]"

# Python processes that the script starts, such as `spawn` workers, find this as `paddle`. It hides its own folder,
# and so makes way for the stand-in or for real Paddle.
_STUB = """\
import importlib.machinery, os, sys, {package}
folder = os.path.dirname(__file__)
sys.path_importer_cache[folder] = importlib.machinery.FileFinder(folder)
del sys.modules[__name__]
{package}.install()
import paddle
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = _USAGE
    parser.add_argument("--train", action="store_true", help="also run real Paddle's programs on jaxexec")
    _options.add_precision(parser, default="JAXEXEC_PRECISION, or what the script asks for")
    parser.add_argument("-m", dest="module", action="store_true", help="run a module, as `python -m` does")
    parser.add_argument(
        "command", nargs=argparse.REMAINDER, metavar="SCRIPT [ARGS]", help="what to run, and its own arguments"
    )


def run(args: argparse.Namespace) -> int:
    name, *arguments = (args.command[1:] if args.command[:1] == ["--"] else args.command) or [""]
    target = _find_module(name) if args.module else _find_script(name)
    _set_precision(args.precision, args.train)
    folder = _scratch_folder()
    _serve("jaxexec.training" if args.train else "jaxexec.inference", folder)
    if args.train:
        _summarize_at_exit(folder)
        gc.freeze()  # Paddle's translator collects garbage for each function, and need not look through JAX's modules
    if not args.module and not _is_python(target):
        status = subprocess.call([os.path.abspath(target), *arguments])
        return status if status >= 0 else 128 - status  # a shell reports a signal in this way
    sys.argv = [target, *arguments]
    try:
        if args.module:
            runpy.run_module(target, run_name="__main__", alter_sys=True)
        else:
            sys.path.insert(0, str(Path(target).resolve().parent))
            runpy.run_path(target, run_name="__main__")
    except Error:  # where in the script it arose is what the user needs to know
        traceback.print_exc()
        return 1
    return 0


def _set_precision(precision: str | None, trains: bool) -> None:
    """The environment carries it to the processes that the script starts."""
    if trains and precision:
        from jaxexec.training import _precision

        if precision not in _precision.PRECISIONS:
            raise Error(f"--precision {precision} is for inference. --train takes float32 or bfloat16.")
        _precision.choose(precision)
    if precision:
        os.environ["JAXEXEC_PRECISION"] = precision
    precision_from_environment()  # a bad value is refused here, where the script cannot catch the error


def _find_module(name: str) -> str:
    """It looks only for the top package, because nothing may be imported before `paddle` is served."""
    sys.path.insert(0, os.getcwd())
    top = name.partition(".")[0]
    if not top or (top != "paddle" and importlib.util.find_spec(top) is None):
        raise FileError(f"cannot find the module {name}".rstrip() + f". Use: {_USAGE}")
    return name


def _find_script(name: str) -> str:
    """A file comes first, then a command on the PATH, then one that pip installed for this interpreter."""
    if os.path.isfile(name):
        return name
    if found := shutil.which(name) or shutil.which(name, path=sysconfig.get_path("scripts")):
        return found
    raise FileError(f"cannot find the script {name}".rstrip() + f". Use: {_USAGE}")


def _is_python(path: str) -> bool:
    """Whether this process runs it. A shell script or a binary needs a process of its own."""
    if path.lower().endswith((".bat", ".cmd")):
        return False
    if path.endswith((".py", ".pyc", ".pyz")) or not os.access(path, os.X_OK):
        return True
    with open(path, "rb") as file:
        start = file.read(256)
    return b"python" in start.partition(b"\n")[0] if start.startswith(b"#!") else b"\0" not in start


def _at_exit(action: Callable[[], object]) -> None:
    owner = os.getpid()
    atexit.register(lambda: action() if os.getpid() == owner else None)  # not from a forked worker


def _scratch_folder() -> str:
    folder = tempfile.mkdtemp(prefix="jaxexec-")
    _at_exit(lambda: shutil.rmtree(folder))
    return folder


def _summarize_at_exit(folder: str) -> None:
    from jaxexec.training import _summary

    notes = Path(folder, "notes")
    _summary.keep_in(notes)
    _at_exit(lambda: print(f"jaxexec: {_summary.read(notes)}", file=sys.stderr))


def _serve(package: str, folder: str) -> None:
    """Call the package's `install` in this process, and arrange the same for those that it starts."""
    importlib.import_module(package).install()
    Path(folder, "paddle.py").write_text(_STUB.format(package=package))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")]))
    sys.path.insert(1, folder)  # `spawn` workers inherit this list
    sys.path_importer_cache[folder] = FileFinder(folder)  # it has no loaders, so this process finds nothing there

"""The `jaxexec` command.

Each module here whose name has no leading underscore is a command. Its docstring is the help, `configure(parser)` adds
its arguments, and `run(args)` does the work and may return an exit status.
"""

import argparse
import importlib
import importlib.metadata
import io
import os
import pkgutil
import sys
from collections.abc import Sequence

from jaxexec._backends import select_backend
from jaxexec.errors import Error


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in ("jaxexec", "jax"))
        print(f"{versions}; the CPU runs {select_backend('cpu', native=True).name}")
        parser.exit()


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="jaxexec", description="Run PaddlePaddle programs on JAX and XLA.")
    parser.add_argument("--version", action=_Version, nargs=0, help="show the versions, and what computes on the CPU")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in [found.name for found in pkgutil.iter_modules(__path__) if not found.name.startswith("_")]:
        module = importlib.import_module(f"{__name__}.{name}")
        command = commands.add_parser(name, help=(module.__doc__ or "").partition("\n")[0], description=module.__doc__)
        command.set_defaults(run=module.run)
        module.configure(command)
    args = parser.parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":  # a name may not fit the encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = args.run(args) or 0
        sys.stdout.flush()
        return status
    except Error as error:
        print(f"jaxexec: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as after `| head`; Python would complain again when it flushes at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141

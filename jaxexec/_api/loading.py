"""`paddle.static`'s calls that read a model into a scope."""

import os
from typing import Any

from jaxexec._api.paddle_objects import as_program
from jaxexec._api.program import Program, VariableInfo
from jaxexec._formats.files import Location, path_of
from jaxexec._formats.layouts import PROGRAM_SUFFIXES, WEIGHTS_SUFFIX
from jaxexec._formats.saved_model import stored_variables, weights_at
from jaxexec._formats.weights import read_weights
from jaxexec._runtime.scope import global_scope
from jaxexec._runtime.sharing import SharedWeights
from jaxexec.errors import FileError


def load_inference_model(
    path_prefix: Location | None,
    executor: Any = None,
    model_filename: Location | None = None,
    params_filename: Location | None = None,
) -> tuple[Program, list[str], list[VariableInfo]]:
    """Put a saved model's weights in the global scope, and return its program, input names and outputs.

    path_prefix: anything that `load` takes; or the folder that holds the two named files; or None if they are bytes.
    """
    program = path_prefix if model_filename is None else _within(path_prefix, model_filename, *PROGRAM_SUFFIXES)
    if program is None:
        raise FileError("pass a path_prefix, or the program's bytes as model_filename")
    if model_filename is None and params_filename is not None:
        path_prefix = path_prefix if isinstance(program, str | os.PathLike) and os.path.isdir(program) else None
    shared = SharedWeights(program, _within(path_prefix, params_filename, WEIGHTS_SUFFIX) if params_filename else None)
    saved = shared.read()
    global_scope()._assign(saved.weights)
    shared.follow(global_scope(), saved)
    loaded = Program(saved.program, saved.source)
    return loaded, list(saved.source.feeds), [loaded.var(name) for name in saved.source.fetches]


def load_persistables(
    executor: Any, dirname: Location | None, main_program: Any = None, filename: Location | None = None
) -> None:
    """Put the persistable variables of `main_program` in the global scope. If any cannot be read, none is changed.

    filename: the one file in `dirname` that holds them all, or its bytes. Without it each has a file of its own.
    """
    source = as_program(main_program)._source
    location = _within(dirname, filename) if filename else dirname
    if location is None:
        raise FileError("pass the folder of the weights as dirname, or their bytes as filename")
    if variables := stored_variables(source):
        global_scope()._assign(read_weights(variables, weights_at(location), source))


def _within(folder: Location | None, name: Location, *suffixes: str) -> Location:
    """Paddle lets the name of a file leave out its suffix."""
    if folder is None or not isinstance(name, str | os.PathLike):
        return name
    path = path_of(folder) / name
    return next((f"{path}{suffix}" for suffix in suffixes if os.path.isfile(f"{path}{suffix}")), path)

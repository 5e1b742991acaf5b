"""`paddle.static`'s calls that write a scope's variables and a program, and `Model.save`."""

import io
import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from jaxexec._api import paddle_objects
from jaxexec._api.params import Params, fit_params
from jaxexec._api.program import Program
from jaxexec._core.text import listed
from jaxexec._formats import recognize
from jaxexec._formats.cutting import cut
from jaxexec._formats.files import File, Location, path_of
from jaxexec._formats.layouts import INFO_SUFFIX, WEIGHTS_SUFFIX
from jaxexec._formats.saved_model import stored_variables
from jaxexec._formats.suffixes import require_true_name
from jaxexec._formats.writing import Writer, write_file, write_files, write_values
from jaxexec._runtime.scope import Scope, global_scope
from jaxexec.errors import FileError, ProgramError


def save_persistables(
    executor: Any, dirname: Location | None, main_program: Any = None, filename: str | None = None
) -> bytes | None:
    """Write the persistable variables of `main_program` from the global scope: weights, optimizer state and counters.

    filename: the one file in `dirname` that gets them all. Without it each gets a file of its own.
    With neither `dirname` nor `filename`, the bytes of the one file are returned.
    """
    program, scope = paddle_objects.as_program(main_program), global_scope()
    with scope.lock:
        values = _values(program, scope, {})
        if dirname is None and filename is None:
            write_values(values.values(), stream := io.BytesIO())
            return stream.getvalue()
        folder = Path() if dirname is None else path_of(dirname)
        if filename is None:
            write_files(folder, {name: partial(write_values, [value]) for name, value in values.items()})
        else:
            write_file(folder / path_of(filename), partial(write_values, values.values()))
    return None


def save_inference_model(
    path_prefix: Location,
    feed_vars: Any,
    fetch_vars: Any,
    executor: Any = None,
    *,
    program: Any = None,
    clip_extra: bool = True,
) -> None:
    """Write the part of `program` that computes `fetch_vars` from `feed_vars`, in test mode, with its weights.

    The program goes to `path_prefix` + ".pdmodel", or ".json" if it is PIR, and the weights from the global scope to
    `path_prefix` + ".pdiparams". `clip_extra` is Paddle's and changes nothing.
    """
    whole, feeds, fetches = paddle_objects.for_saving(program, feed_vars, fetch_vars)
    if not fetches:
        raise ProgramError("fetch_vars is empty. Give the variables that the model should return.")
    if len(set(feeds)) < len(feeds):
        raise ProgramError(f"feed_vars has a variable twice: {feeds}")
    prefix = path_of(path_prefix).absolute()
    if os.fsdecode(path_prefix).endswith(("/", os.sep)) or prefix.name in ("", ".."):  # type: ignore[arg-type]
        raise FileError(f"path_prefix names the files, without their suffixes, such as {prefix / 'inference'}")
    _write_model(prefix, _cut(whole, feeds, fetches, for_test=True), global_scope(), {})


def save_model(folder: Location, program: Program, outputs: Sequence[str], scope: Scope, params: Params | None) -> None:
    """See `Model.save`."""
    if not os.path.isdir(path := path_of(folder)):
        require_true_name(path, "", "a folder with Paddle's program and weights", "Leave the suffix out.")
    source = program._source
    given = {} if params is None else fit_params(source, params, outputs)
    if list(outputs) != source.fetches:
        program = _cut(program, source.feeds, outputs, for_test=False)
    _write_model(path / "inference", program, scope, given, source.info if source.layer_names else b"")


def _cut(program: Program, feeds: Sequence[str], fetches: Sequence[str], for_test: bool) -> Program:
    return Program.parse_from_string(cut(program._data, program._source, feeds, fetches, for_test))


def _write_model(prefix: Path, program: Program, scope: Scope, given: Mapping[str, Any], info: bytes = b"") -> None:
    suffix, rival = ".json" if program._source.format == "pir" else ".pdmodel", Path(f"{prefix}.json")
    if suffix != rival.suffix and os.path.isfile(rival) and recognize.is_pir(File.at(rival).read(recognize.HEAD)):
        raise FileError(f"{rival} would be loaded in place of the new {prefix.name}{suffix}. Remove it, or save apart.")
    writers: dict[str, Writer] = {prefix.name + suffix: lambda stream: stream.write(program._data)}
    if info:
        writers[prefix.name + INFO_SUFFIX] = lambda stream: stream.write(info)
    with scope.lock:
        if values := _values(program, scope, given):
            writers[prefix.name + WEIGHTS_SUFFIX] = partial(write_values, values.values())
        write_files(prefix.parent, writers)


def _values(program: Program, scope: Scope, given: Mapping[str, Any]) -> dict[str, Any]:
    """In the order of a combined file."""
    scope.unchecked.raise_failure()
    names = [found.name for found in stored_variables(program._source)]
    values = {name: given.get(name, getattr(scope.find_var(name), "value", None)) for name in names}
    if empty := [name for name in names if values[name] is None]:
        raise ProgramError(
            f"there is nothing to save for {listed(empty)}. "
            "Run the startup program on a jaxexec.Executor, or load the weights, first."
        )
    return values

"""Reading a saved inference model: its program, in either format, and its weights."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from jaxexec._core.collector import collector_paused
from jaxexec._formats import desc, pir, recognize
from jaxexec._formats.files import DiskFolder, File, Folder, Location, path_of
from jaxexec._formats.layouts import Layout, find_model
from jaxexec._formats.source import Declaration, Source
from jaxexec._formats.tensors import STORED_KINDS
from jaxexec._formats.weights import read_weights
from jaxexec.errors import FileError

MAX_PROGRAM_SIZE = 1 << 30  # bytes


@dataclass(frozen=True)
class SavedModel:
    program: bytes
    source: Source
    weights: dict[str, Any]


def parse_program(data: bytes, label: str = "the program") -> Source:
    """Either format."""
    head = data[: recognize.HEAD]
    _refuse_other_files(head, len(data), label)
    try:
        with collector_paused():
            source = pir.parse(data) if recognize.is_json(head) else desc.parse(data)
    except FileError as error:
        raise FileError(f"cannot load {label}: {error}") from error
    source.data = data
    return source


def _refuse_other_files(head: bytes, size: int, label: str) -> None:
    cause = recognize.mistaken(head)
    if recognize.is_weights(head):
        cause = "it holds weights. Is the program missing, or are the two swapped? The program comes first."
    if not cause and size > MAX_PROGRAM_SIZE:
        cause = f"it has {size >> 20:,} MiB, and the limit for a program is {MAX_PROGRAM_SIZE >> 20:,} MiB"
    if cause:
        raise FileError(f"cannot load {label}: {cause}")


def stored_variables(source: Source) -> list[Declaration]:
    """The variables that a weights file holds, in its order."""
    # PIR's shadow_output leaves a result in the scope under a name, which does not make it a weight.
    results = {name for op in source.ops() if op.type == "shadow_output" for name in op.outputs.get("0", ())}
    results.difference_update(source.aliases.values())
    return [
        found
        for name, found in sorted(source.declarations().items())
        if found.persistable and found.type.kind in STORED_KINDS and name not in results
    ]


def weights_at(location: Location) -> File | Folder:
    """A combined file, its bytes, or a folder with a file for each weight."""
    if isinstance(location, str | os.PathLike) and os.path.isdir(path := path_of(location)):
        return DiskFolder(path)
    return File.at(location, "the weights")


def read_program(file: File) -> tuple[bytes, Source]:
    _refuse_other_files(file.read(recognize.HEAD), file.size, file.label)  # before reading what may be huge
    data = file.read()
    return data, parse_program(data, file.label)


def read_info(source: Source, layout: Layout) -> None:
    """Keep it in `source`. A model runs without it, so a file that cannot be read counts as absent."""
    with suppress(FileError):
        if file := layout.info():
            source.info = file.read()


def read_stored(
    source: Source, layout: Layout, weights: Location | None, read: Callable[..., dict[str, Any]] = read_weights
) -> dict[str, Any]:
    variables = stored_variables(source)
    if not variables:  # Paddle writes no file then, though its callers go on naming one
        return {}
    stored = layout.weights([found.name for found in variables]) if weights is None else weights_at(weights)
    return read(variables, stored, source)


def read_model(
    path: Location, weights: Location | None = None, *, read: Callable[..., dict[str, Any]] = read_stored
) -> SavedModel:
    """`weights` is needed only if they do not lie beside the program, under a usual name."""
    with find_model(path) as layout:
        data, source = read_program(layout.program)
        read_info(source, layout)
        return SavedModel(data, source, read(source, layout, weights))

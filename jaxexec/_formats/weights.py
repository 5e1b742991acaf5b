"""Reading weights. Their files hold no names, so each is checked against its declared shape and dtype."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from jaxexec._core.ir import Type
from jaxexec._core.text import listed
from jaxexec._core.values import Ragged, SelectedRows, Vocab
from jaxexec._core.vartype import BFLOAT16, VarType
from jaxexec._formats import recognize
from jaxexec._formats.files import File, Folder
from jaxexec._formats.quantized import LEVELS, Levels
from jaxexec._formats.source import Declaration, Source
from jaxexec._formats.summaries import MIN_SUMMARIZED_BYTES, Summary, summary_of
from jaxexec._formats.tensors import TensorReader
from jaxexec.errors import FileError

# What may stand under a float declaration. Paddle's quantization tools leave integers there.
_NARROW = (np.dtype("float16"), BFLOAT16, *LEVELS)
_ADVICE = "Fetch it again, and check that it does not belong to another model."

_Read = Callable[[TensorReader, Iterable[Declaration]], list[Any]]  # gives the value of each


def read_weights(
    variables: Sequence[Declaration], stored: File | Folder, source: Source | None = None
) -> dict[str, Any]:
    """From one file that holds them all in this order, or from a folder that has a file for each.

    source: the program, which says what quantized weights stand for.
    """
    values, levels = _read_all(variables, stored, _read_values), Levels(source) if source else None
    for variable in variables:
        values[variable.name] = _restored(values[variable.name], variable, levels)
    return values


def summarize_weights(variables: Sequence[Declaration], stored: File | Folder, source: Source) -> dict[str, Any]:
    """Likewise, with the `Summary` of each large tensor in its place. Only one that must be converted is ever held."""
    levels = Levels(source)

    def summary(reader: TensorReader, variable: Declaration) -> Any:
        dtype = variable.type.dtype
        as_it_is = () if dtype is None or dtype in LEVELS else (dtype,)
        value = reader.value(variable.type.kind, partial(_require_fit, variable), as_it_is)
        value = value if isinstance(value, Summary) else _restored(value, variable, levels)
        return summary_of(value) if isinstance(value, np.ndarray) and value.nbytes >= MIN_SUMMARIZED_BYTES else value

    return _read_all(variables, stored, lambda reader, present: [summary(reader, variable) for variable in present])


def _read_values(reader: TensorReader, variables: Iterable[Declaration]) -> list[Any]:
    with reader.in_parallel():
        return [reader.value(variable.type.kind, partial(_require_fit, variable)) for variable in variables]


def _restored(value: Any, variable: Declaration, levels: Levels | None) -> Any:
    return _as_declared(levels.restore(variable.name, value) if levels else value, variable.type)


def _read_all(variables: Sequence[Declaration], stored: File | Folder, read: _Read) -> dict[str, Any]:
    if isinstance(stored, File):
        return _read_file(variables, stored, read)
    files = [(file, variable) for variable in variables if (file := stored.file(variable.name))]
    if absent := sorted({variable.name for variable in variables} - {variable.name for _, variable in files}):
        raise FileError(f"weights are missing: {stored.label} has no file for {listed(absent, 8)}")
    values: dict[str, Any] = {}
    for file, variable in sorted(files, key=lambda pair: pair[0].position):
        values |= _read_file([variable], file, read)
    return {variable.name: values[variable.name] for variable in variables}


def _read_file(variables: Sequence[Declaration], file: File, read: _Read) -> dict[str, Any]:
    def present(reader: TensorReader) -> Iterator[Declaration]:
        for count, variable in enumerate(variables):
            if not reader.remaining:
                raise FileError(f"it ends early, after {count} of the program's {len(variables)} weights")
            yield variable

    with file.open() as stream:
        reader = TensorReader(stream, file.size)
        try:
            values = dict(zip([variable.name for variable in variables], read(reader, present(reader))))
            if not reader.remaining:
                return values
            raise FileError(f"it has {reader.remaining:,} bytes left over after the program's {len(values)} weights")
        except FileError as error:
            cause = f"{error}. {_ADVICE}"
    head = file.read(recognize.HEAD)
    if recognize.is_program(head):
        cause = "it is a program. Are the two swapped? The order is the program, then its weights."
    raise FileError(f"cannot load weights from {file.label}: {recognize.mistaken(head) or cause}")


def _require_fit(variable: Declaration, dtype: np.dtype[Any], shape: tuple[int, ...]) -> None:
    declared = variable.type
    widens = dtype in _NARROW and declared.dtype in (np.float32, np.float64)
    if declared.dtype is not None and dtype != declared.dtype and not widens:
        aspect = "dtype"
    elif not _shape_fits(shape, declared):
        aspect = "shape"
    else:
        return
    raise FileError(
        f"the {aspect} of {variable.name!r} does not match: the program declares "
        f"{declared.dtype} {list(declared.shape or ())}, and the file has {dtype} {list(shape)}"
    )


def _shape_fits(shape: tuple[int, ...], declared: Type) -> bool:
    if declared.shape is None or {shape, declared.shape} == {(), (1,)}:  # before Paddle 2.5 a scalar had the shape [1]
        return True
    if len(declared.shape) == 1 and shape == (1, *declared.shape):  # how quantization stores a scale for each channel
        return True
    first = int(declared.kind == VarType.SELECTED_ROWS)  # it holds any number of rows
    sizes = zip(shape[first:], declared.shape[first:])
    return len(shape) == len(declared.shape) and all(want < 0 or size == want for size, want in sizes)


def _as_declared(value: Any, declared: Type) -> Any:
    if isinstance(value, Vocab):
        return value
    if isinstance(value, SelectedRows):
        return SelectedRows(value.rows, _as_declared(value.values, Type(dtype=declared.dtype)), value.height)
    if isinstance(value, Ragged):
        return value.with_data(_as_declared(value.data, Type(dtype=declared.dtype)))
    if declared.shape in ((), (1,)):
        value = value.reshape(declared.shape)
    return value if declared.dtype is None else value.astype(declared.dtype, copy=False)

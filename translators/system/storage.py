"""Ops that save variables to files and load them, inside the folders that the executor allows."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from jaxexec._core.vartype import VarType
from jaxexec._formats.files import File
from jaxexec._formats.permissions import permitted
from jaxexec._formats.tensors import TensorReader
from jaxexec._formats.writing import write_file, write_values
from jaxexec.errors import FileError
from jaxexec.rules import OpError, Ragged, SelectedRows, dense, rule

from ..tensor.casting import cast


def _halved(value: Any, chops: bool) -> Any:
    if isinstance(value, Ragged):
        return replace(value, data=_halved(value.data, chops))
    # Paddle converts only dense tensors.
    return cast(value, dtype=np.dtype(np.float16), chops=chops) if isinstance(value, np.ndarray) else value


@rule("save_combine", host="it writes a file", effect=True)
def save_combine(
    x: Sequence[Any], *, file_path: str, overwrite: bool = True, save_as_fp16: bool = False, chops: bool = False
) -> tuple[()]:
    path = permitted(file_path, "write")
    if path.exists() and not overwrite:
        raise FileError(f"{path} exists, and the op that saves it has overwrite=False")
    if any(value is None for value in x):
        raise OpError("it saves a variable that nothing has written")
    write_file(path, partial(write_values, [_halved(value, chops) if save_as_fp16 else value for value in x]))
    return ()


@rule("load_combine", host="it reads a file", effect=True)
def load_combine(*, file_path: str, kinds: Sequence[int], load_as_fp16: bool = False, chops: bool = False) -> list[Any]:
    """`kinds` has the VarType of each variable, since the file does not say."""
    file = File.at(permitted(file_path, "read"))
    with file.open() as stream:
        reader = TensorReader(stream, file.size)
        try:
            values = [reader.value(VarType(kind)) for kind in kinds]
        except FileError as error:
            raise FileError(f"cannot load {file.label}: {error}") from None
    if reader.remaining:
        raise FileError(f"cannot load {file.label}: it holds more than the {len(kinds)} variables that the op reads")
    return [_halved(value, chops) if load_as_fp16 else value for value in values]


@rule("load", host="it reads a file", effect=True)
def load(
    *,
    file_path: str,
    kinds: Sequence[int],
    load_as_fp16: bool = False,
    chops: bool = False,
    seek: int = -1,
    shape: Sequence[int] = (),
) -> Any:
    """With `seek`, the part of the tensor that starts at that element and has that `shape`."""
    (value,) = load_combine(file_path=file_path, kinds=kinds, load_as_fp16=load_as_fp16, chops=chops)
    if seek == -1 or isinstance(value, SelectedRows):
        return value
    if not 0 <= seek <= dense(value).size - math.prod(shape):
        raise OpError(f"the part {list(shape)} from element {seek} is out of range for {dense(value).size} elements")
    return dense(value).ravel()[seek : seek + math.prod(shape)].reshape(shape)

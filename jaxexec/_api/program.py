"""A parsed Paddle program."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from jaxexec._core.ir import Type
from jaxexec._core.text import escaped
from jaxexec._core.vartype import VarType
from jaxexec._formats.saved_model import parse_program
from jaxexec._formats.source import Source
from jaxexec.errors import ProgramError


@dataclass(frozen=True)
class VariableInfo:
    """A variable as the program declares it. A size of -1 is free."""

    name: str
    shape: tuple[int, ...] | None
    dtype: np.dtype[Any] | None
    kind: VarType = VarType.DENSE_TENSOR
    persistable: bool = False

    def __str__(self) -> str:
        return f"{escaped(self.name)}: {Type(self.kind, self.dtype, self.shape)}"


class Program:
    """A Paddle program in either format. It is immutable. See `parse_from_string` or `load_inference_model`."""

    def __init__(self, data: bytes, source: Source) -> None:
        self._data, self._source = data, source

    @staticmethod
    def parse_from_string(binary_str: bytes | str) -> Program:
        """From the contents of a `.pdmodel` or of Paddle 3's `.json`."""
        data = binary_str.encode() if isinstance(binary_str, str) else bytes(binary_str)
        return Program(data, parse_program(data))

    def serialize_to_string(self) -> bytes:
        """The bytes that it was parsed from."""
        return self._data

    def list_vars(self) -> list[VariableInfo]:
        """Every variable of every block."""
        return list(self._variables.values())

    def var(self, name: str) -> VariableInfo:
        """The variable of that name."""
        found = self._variables.get(self._source.aliases.get(name, name))
        if found is None:
            raise ProgramError(f"the program has no variable {name!r}. `jaxexec inspect --ops` lists the names.")
        return found

    @cached_property
    def _variables(self) -> dict[str, VariableInfo]:
        return {
            name: VariableInfo(name, found.type.shape, found.type.dtype, found.type.kind, found.persistable)
            for name, found in self._source.declarations().items()
        }

    @cached_property
    def _digest(self) -> str:
        return hashlib.sha256(self._data).hexdigest()

    def _repr_html_(self) -> str:
        from jaxexec._api.display import program_html

        return program_html(repr(self).strip("<>"), self._source, self._source.fetches)

    def __repr__(self) -> str:
        form = "PIR" if self._source.format == "pir" else "ProgramDesc"
        return f"<Program: {form}, {sum(1 for _ in self._source.ops())} ops in {len(self._source.blocks)} blocks>"

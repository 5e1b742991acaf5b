"""A program as its file states it, before any op is bound to a rule. Both formats are parsed into this."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from jaxexec._core.ir import Origin, Type
from jaxexec.errors import FileError

MAX_NESTING = 32  # blocks inside blocks


@dataclass(frozen=True, slots=True)
class Ref:
    """A variable, where an argument could also be a constant."""

    name: str
    optional: bool = False  # if nothing has written it, the rule gets None


@dataclass(frozen=True, slots=True)
class Declaration:
    name: str
    type: Type
    persistable: bool = False
    is_input: bool = False  # meant to be fed
    trainable: bool = False


@dataclass(frozen=True, eq=False)
class SourceOp:
    """Slots have Paddle's names in a ProgramDesc and are "0", "1"... in PIR. None is an absent variable."""

    origin: Origin
    inputs: dict[str, tuple[str | None, ...]]
    outputs: dict[str, tuple[str | None, ...]]
    attrs: dict[str, Any]  # a sub-block is a SourceBlock: under its attribute's name, or "0", "1"... in PIR

    @property
    def type(self) -> str:
        return self.origin.type

    @property
    def blocks(self) -> list[SourceBlock]:
        return [attr for attr in self.attrs.values() if isinstance(attr, SourceBlock)]


@dataclass(eq=False)
class SourceBlock:
    index: int
    variables: dict[str, Declaration] = field(default_factory=dict)
    ops: list[SourceOp] = field(default_factory=list)
    args: tuple[str, ...] = ()  # PIR's block arguments
    forward: int = -1  # the block that a ProgramDesc's gradient block belongs to


@dataclass(eq=False)
class Source:
    format: Literal["desc", "pir"]
    release: tuple[int, int]  # of the Paddle that wrote it
    blocks: list[SourceBlock]
    feeds: list[str]
    fetches: list[str]
    aliases: dict[str, str] = field(default_factory=dict)  # other names of a variable, such as its id in PIR
    info: bytes = b""  # the `.pdiparams.info` file
    data: bytes = field(default=b"", init=False, repr=False)  # what it was parsed from; a changed copy has none

    @cached_property
    def layer_names(self) -> dict[str, str]:
        """For a weight, its key in a state_dict, if that is known."""
        from jaxexec._formats.checkpoints import load_checkpoint

        try:
            entries = load_checkpoint(self.info)
        except FileError:
            return {}
        keys = {name: about.get("structured_name") for name, about in entries.items() if isinstance(about, dict)}
        return {name: key for name, key in keys.items() if isinstance(key, str)}

    def ops(self) -> Iterator[SourceOp]:
        for block in self.blocks:
            yield from block.ops

    def declarations(self) -> dict[str, Declaration]:
        """By name. Where blocks declare the same name, the outermost wins."""
        return {name: found for block in reversed(self.blocks) for name, found in block.variables.items()}

    @cached_property
    def operands(self) -> frozenset[str | None]:
        """The variables that some op computes with. Fetching one does not count."""
        return frozenset(
            name for op in self.ops() if op.type != "fetch" for names in op.inputs.values() for name in names
        )

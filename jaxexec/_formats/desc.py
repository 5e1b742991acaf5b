"""Parsing a ProgramDesc: `.pdmodel` and `__model__`."""

import re
from dataclasses import replace
from typing import Any

from google.protobuf.message import DecodeError

from jaxexec._core.ir import Origin, Type
from jaxexec._core.vartype import DTYPES, VarType
from jaxexec._formats.schema import ProgramDesc
from jaxexec._formats.source import MAX_NESTING, Declaration, Ref, Source, SourceBlock, SourceOp
from jaxexec.errors import FileError, ProgramError

# The field that holds an attribute's value, by the id of its type.
_ATTR_FIELDS = (
    *("i", "f", "s", "ints", "floats", "strings", "b", "bools", "block_idx", "l", "blocks_idx", "longs", "float64s"),
    *("var_name", "vars_name", "float64", "scalar", "scalars"),
)
_LAST_OF_PADDLE_2 = (2, 6)
_STRETCH = re.compile(r"/auto_parallel/rc_(\d+)")  # the name scope of the ops under one call of `recompute`


def parse(data: bytes) -> Source:
    try:
        message = ProgramDesc.FromString(data)
    except (DecodeError, UnicodeDecodeError) as error:
        raise FileError("it is truncated or damaged, not a whole ProgramDesc. Fetch it again.") from error
    if not message.blocks:
        raise FileError("it is damaged: it has no blocks. Fetch it again.")
    blocks = [SourceBlock(index) for index in range(len(message.blocks))]
    for block, found in zip(blocks, message.blocks):
        block.forward = found.forward_block_idx if found.HasField("forward_block_idx") else -1
        block.variables = {var.name: _declaration(var) for var in found.vars}
        block.ops = [_op(op, block.index, index, blocks) for index, op in enumerate(found.ops)]
        _forget_wrong_shapes(block)
    _check_nesting(blocks[0], (), set())

    def columns(kind: str, slots: str, slot: str) -> list[str]:
        ops = [op for op in blocks[0].ops if op.type == kind]
        if not all(isinstance(op.attrs.get("col", 0), int) and any(getattr(op, slots).get(slot, ())) for op in ops):
            raise FileError(f"it is damaged: a {kind} op lacks its variable or its column. Fetch it again.")
        ops.sort(key=lambda op: op.attrs.get("col", 0))
        return [name for op in ops for name in getattr(op, slots)[slot] if name]

    feeds = columns("feed", "outputs", "Out") or [name for name, var in blocks[0].variables.items() if var.is_input]
    number = message.version.version  # 2006002 for 2.6.2; 0 from a development build or an early Fluid
    release = (number // 1_000_000, number // 1000 % 1000) if number else _LAST_OF_PADDLE_2
    return Source("desc", release, blocks, feeds, columns("fetch", "inputs", "X"))


def _forget_wrong_shapes(block: SourceBlock) -> None:
    """Paddle declares a determinant, and so a gradient that is fed for it, with the shape of the matrix."""
    for op in (op for op in block.ops if op.type.removesuffix("_grad") == "determinant"):
        for name in (*op.outputs.get("Out", ()), *op.inputs.get("Out@GRAD", ())):
            if found := block.variables.get(str(name)):
                block.variables[found.name] = replace(found, type=replace(found.type, shape=None))


def _text(name: str | bytes) -> str:
    if isinstance(name, bytes):  # what protobuf makes of a string that is not UTF-8
        raise FileError(f"it is damaged: the name {name!r:.60} is not text. Fetch it again.")
    return name


def _declaration(var: Any) -> Declaration:
    try:
        kind = VarType(var.type.type)
    except ValueError:
        raise FileError(f"it is damaged: {var.name!r} is of the unknown kind {var.type.type}") from None
    holder = var.type.tensor_array if kind == VarType.DENSE_TENSOR_ARRAY else var.type.lod_tensor
    tensor = var.type.selected_rows if kind == VarType.SELECTED_ROWS else holder.tensor
    described = Type(kind)
    if tensor.HasField("data_type"):
        described = Type(kind, DTYPES.get(tensor.data_type), tuple(tensor.dims), holder.lod_level)
    return Declaration(
        _text(var.name), described, var.persistable, var.need_check_feed, var.is_parameter and not var.stop_gradient
    )


def _op(op: Any, block: int, index: int, blocks: list[SourceBlock]) -> SourceOp:
    def slots(found: Any) -> dict[str, tuple[str | None, ...]]:
        return {
            _text(slot.parameter): tuple(None if name == "@EMPTY@" else _text(name) for name in slot.arguments)
            for slot in found
            if slot.arguments
        }

    attrs = {_text(attr.name): _attribute(attr, blocks) for attr in op.attrs if attr.name != "op_callstack"}
    if op.type == "pylayer" and isinstance(attrs.get("blocks"), tuple) and attrs["blocks"]:
        # A second block is the gradient's, which the grad op runs.
        attrs["blocks"] = _block(attrs["blocks"][0], blocks)
    kind = "fetch" if op.type == "fetch_v2" else _text(op.type)  # the name that Paddle's executor gives those it adds
    stretch = _STRETCH.fullmatch(str(attrs.get("op_namescope", "")))
    return SourceOp(
        Origin(kind, block, index, str(attrs.pop("op_device", "")), stretch=int(stretch[1]) if stretch else None),
        slots(op.inputs),
        slots(op.outputs),
        attrs,
    )


def _block(index: Any, blocks: list[SourceBlock]) -> SourceBlock:
    if not isinstance(index, int) or not 0 <= index < len(blocks):
        raise ProgramError(f"the program is damaged: an op runs block {index}, but there are {len(blocks)}")
    return blocks[index]


def _attribute(attr: Any, blocks: list[SourceBlock]) -> Any:
    if not 0 <= attr.type < len(_ATTR_FIELDS):
        raise FileError(f"it is damaged: the attribute {attr.name!r} has the unknown type {attr.type}")
    field = _ATTR_FIELDS[attr.type]
    value = getattr(attr, field)
    match field:
        case "s":
            return value.decode(errors="replace")
        case "strings":
            return tuple(text.decode(errors="replace") for text in value)
        case "var_name":
            return Ref(_text(value))
        case "vars_name":
            return tuple(Ref(_text(name)) for name in value)
        case "scalar":
            return _scalar(value)
        case "scalars":
            return tuple(map(_scalar, value))
        case "block_idx":
            return _block(value, blocks)
    return value if isinstance(value, int | float) else tuple(value)


def _scalar(scalar: Any) -> Any:
    return {1: scalar.b, 2: scalar.i, 3: scalar.r}.get(scalar.type, complex(scalar.c.r, scalar.c.i))


def _check_nesting(block: SourceBlock, around: tuple[int, ...], seen: set[int]) -> None:
    if block.index in around:
        raise ProgramError(f"the program is damaged: block {block.index} runs itself")
    if block.index in seen:
        raise ProgramError(f"the program is damaged: two ops run block {block.index}")
    if len(around) > MAX_NESTING:
        raise ProgramError(f"the program nests blocks more than {MAX_NESTING} deep, which is the limit")
    seen.add(block.index)
    for op in block.ops:
        for inner in op.blocks:
            _check_nesting(inner, (*around, block.index), seen)

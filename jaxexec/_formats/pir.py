"""Parsing PIR, the JSON that Paddle 3 writes. Values become variables, named `%10` after their ids."""

import json
import re
from dataclasses import replace
from typing import Any

import numpy as np

from jaxexec._core.ir import Origin, Type
from jaxexec._core.vartype import BFLOAT16, DTYPE_IDS, FLOAT8_E4M3, FLOAT8_E5M2, VarType
from jaxexec._formats.source import MAX_NESTING, Declaration, Source, SourceBlock, SourceOp
from jaxexec.errors import FileError, ProgramError

RELEASES = {1: (3, 0), 2: (3, 1), 3: (3, 2), 4: (3, 3)}  # by the version in the file
MAX_JSON_DEPTH = 400  # a block inside a block takes six levels
ELEMENT_TYPES = {
    "t_bool": np.dtype("bool"),
    "t_i8": np.dtype("int8"),
    "t_ui8": np.dtype("uint8"),
    "t_i16": np.dtype("int16"),
    "t_i32": np.dtype("int32"),
    "t_i64": np.dtype("int64"),
    "t_f8e4m3fn": FLOAT8_E4M3,
    "t_f8e5m2": FLOAT8_E5M2,
    "t_f16": np.dtype("float16"),
    "t_bf16": BFLOAT16,
    "t_f32": np.dtype("float32"),
    "t_f64": np.dtype("float64"),
    "t_c64": np.dtype("complex64"),
    "t_c128": np.dtype("complex128"),
}
_KINDS = {
    "t_dtensor": VarType.DENSE_TENSOR,
    "t_selected_rows": VarType.SELECTED_ROWS,
    "t_dense_tensor_array": VarType.DENSE_TENSOR_ARRAY,
}
_DTYPE_NAMES = {dtype.name: dtype for dtype in DTYPE_IDS}


def parse(data: bytes) -> Source:
    # Python's JSON parser recurses, and overflows the stack in a process that has raised the recursion limit.
    if _depth(data) > MAX_JSON_DEPTH and _depth(re.sub(rb'"(?:[^"\\]|\\.)*+"?', b"", data)) > MAX_JSON_DEPTH:
        raise FileError(f"it is damaged: its JSON is nested more than {MAX_JSON_DEPTH} deep, which is the limit")
    try:
        document = json.loads(data)
        if "base_code" not in document:
            raise FileError("it is JSON, but not a program that Paddle wrote. Pass the model's folder.")
        return from_document(document)
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise FileError(f"it is truncated or damaged, not whole PIR ({error!s:.100}). Fetch it again.") from error


def _depth(data: bytes) -> int:
    steps = data.translate(bytes.maketrans(b"[{]}", b"\1\1\xff\xff"), bytes({*range(256)} - {*b"[{]}"}))
    return int(np.frombuffer(steps, np.int8).cumsum(dtype=np.int32).max(initial=0))


def from_document(document: Any) -> Source:
    version = document["base_code"]["version"]
    if version not in RELEASES:
        raise FileError(
            f"it is PIR version {version}, and jaxexec reads versions 1 to {max(RELEASES)}. "
            "Upgrade jaxexec, or export the model with Paddle 3.3."
        )
    parser = _Parser(Source("pir", RELEASES[version], [], [], []))
    parser.block(document["program"]["regions"][0], 0)
    parser.source.fetches = [name for _, name in sorted(parser.fetches)]
    return parser.source


class _Parser:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.names: dict[int, tuple[str | None, ...]] = {0: ()}  # a vector has several; id 0 is an absent operand
        self.fetches: list[tuple[int, str]] = []
        self.stretches: dict[int, int] = {}

    def block(self, region: Any, depth: int) -> SourceBlock:
        if depth > MAX_NESTING:
            raise ProgramError(f"the program nests blocks more than {MAX_NESTING} deep, which is the limit")
        block = SourceBlock(len(self.source.blocks))
        self.source.blocks.append(block)
        for found in region["blocks"][:1]:
            block.args = tuple(
                name for arg in found["args"] for name in self.define(block, arg["#"], arg["TT"]) if name
            )
            for index, op in enumerate(found["ops"]):
                self.op(block, index, op, depth)
        return block

    def define(self, block: SourceBlock, number: int, described: Any) -> tuple[str | None, ...]:
        if described["#"] == "NULL":
            types = {}
        elif described["#"].endswith(".t_vec"):
            types = {f"%{number}.{position}": item for position, item in enumerate(described["D"])}
        else:
            types = {f"%{number}": described}
        for name, item in types.items():
            block.variables[name] = Declaration(name, _type(item))
        self.names[number] = tuple(types)
        return self.names[number]

    def name(self, result: Any, names: tuple[str | None, ...]) -> None:
        """Let an id stand for variables that exist already."""
        if not result["%"]:  # an absent result, such as a frozen weight's part of a vector of gradients
            return
        self.names[result["%"]] = names
        if len(names) == 1 and names[0]:
            self.source.aliases[f"%{result['%']}"] = names[0]

    def declare(self, declaration: Declaration) -> None:
        self.source.blocks[0].variables[declaration.name] = declaration

    def op(self, block: SourceBlock, index: int, op: Any, depth: int) -> None:
        if op["#"] == "p":
            name = str(op["A"][3])
            # A recurrent layer's dropout state is a parameter that is not persistable, so no file holds it.
            persistable, frozen, trainable = map(bool, op.get("OA") or ["__non_persistable" not in name, 0, 1])
            self.declare(Declaration(name, _type(op["O"]["TT"]), persistable, trainable=trainable and not frozen))
            self.name(op["O"], (name,))
            return
        dialect, _, kind = op["#"].partition(".")
        attrs = {attr["N"]: _attribute(attr["AT"]) for attr in op["A"]}
        call = attrs.pop("fwd_recompute_id", None)  # Paddle counts them through all the programs of a process
        stretch = None if call is None else self.stretches.setdefault(call, len(self.stretches))
        origin = Origin(kind, block.index, index, str(attrs.pop("op_device", "")), stretch=stretch)
        for operand in op["I"]:
            if operand["%"] not in self.names:
                raise ProgramError(
                    f"{origin} reads the value %{operand['%']}, which no op defines. The file is damaged."
                )
        operands, results = [self.names[operand["%"]] for operand in op["I"]], op["O"]
        match kind:
            case "combine" if dialect == "0":
                self.names[results[0]["%"]] = tuple(names[0] if names else None for names in operands)
            case "split" if dialect == "0":
                for result, item in zip(results, operands[0] or [None] * len(results), strict=True):
                    self.name(result, (item,))
            case "slice" if dialect == "0":
                self.name(results[0], (operands[0][attrs["index"]],))
            case "data" | "feed":
                name = str(attrs["name"])
                flags = {attr["N"]: _attribute(attr["AT"]) for attr in op.get("OA", ())}
                persistable = any(flags.get("persistable", ()))
                self.declare(Declaration(name, _input_type(results[0]["TT"]), persistable, is_input=True))
                self.name(results[0], (name,))
                if not persistable and name not in self.source.feeds:
                    self.source.feeds.append(name)
            case "fetch" | "set_parameter" | "shadow_output":
                name = str(attrs.get("name") or attrs.get("parameter_name") or attrs["output_name"])
                (held,) = operands[0]
                if kind == "fetch":
                    self.fetches.append((int(attrs["col"]), name))
                    self.name(results[0], (name,))
                if name not in self.source.blocks[0].variables:
                    described = block.variables.get(str(held)) or self.source.blocks[0].variables[str(held)]
                    self.declare(Declaration(name, described.type, persistable=kind != "fetch"))
                block.ops.append(SourceOp(origin, {"0": operands[0]}, {"0": (name,)}, {}))
            case _:
                inner = {
                    str(number): self.block(region, depth + 1) for number, region in enumerate(op.get("regions", ()))
                }
                inputs = {str(number): names for number, names in enumerate(operands)}
                outputs = {str(number): self.define(block, out["%"], out["TT"]) for number, out in enumerate(results)}
                block.ops.append(SourceOp(origin, inputs, outputs, attrs | inner))


def _input_type(encoded: Any) -> Type:
    """A size of 0 is free: Paddle infers it from a free size, as after a transposed convolution, and accepts any."""
    found = _type(encoded)
    return replace(found, shape=found.shape and tuple(size or -1 for size in found.shape))


def _type(described: Any) -> Type:
    kind = _KINDS.get(described["#"].partition(".")[2])
    if kind is None:
        return Type(VarType.RAW)
    element, shape, *_ = described["D"]
    return Type(kind, ELEMENT_TYPES.get(element["#"].partition(".")[2]), tuple(int(size) for size in shape))


def _attribute(attr: Any) -> Any:
    """The value, whatever its width: versions differ in which attributes are 32 or 64 bits wide."""
    kind = attr["#"].partition(".")[2]
    if "VD" in attr:  # JSON has no infinity or NaN
        return float(attr["VD"])
    value = attr["D"]
    match kind:
        case "a_array":
            return tuple(_attribute(item) for item in value)
        case "a_dtype":
            if value not in _DTYPE_NAMES and not value.startswith("Undefined"):
                raise FileError(f"it uses the element type {value!r:.40}, which jaxexec lacks. Export it with another.")
            return _DTYPE_NAMES.get(value)
        case "a_scalar":  # its dtype's name, then the number or a complex number's two parts
            return complex(*value[1:]) if len(value) > 2 else value[1]
        case "a_c64" | "a_c128":
            return complex(*value)
    return tuple(value) if isinstance(value, list) else value

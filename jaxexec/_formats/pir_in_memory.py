"""Reading a PIR program that Paddle holds in memory, by walking its ops.

Paddle's own serializer aborts on, or erases, the stack ops of the gradient of a loop or a branch.
"""

import json
import tempfile
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from jaxexec._formats.pir import ELEMENT_TYPES, RELEASES
from jaxexec.errors import ProgramError

Key = tuple[int, int]  # the id of a value's op, which Paddle never gives twice, and its place among the results

_DIALECTS = {"builtin": "0", "pd_op": "1", "cf": "2"}
_ELEMENTS = {dtype.name: name for name, dtype in ELEMENT_TYPES.items()}
_FLAGS = ("persistable", "stop_gradient", "trainable")
_NOTES = ("op_callstack", "is_parameter", "is_distributed", "need_clip", *_FLAGS)


def key_of(value: Any) -> Key | None:
    op = value.get_defining_op() if value.initialized() else None
    return None if op is None else (op.id(), value.index())


def read(program: Any, paddle: Any, without: Collection[int] = ()) -> tuple[bytes, dict[Key, str]]:
    """The program as JSON that jaxexec parses, and the name in it of each value of the outermost block.

    without: the ids of ops to leave out.
    """
    release = (int(paddle.version.major), int(paddle.version.minor))
    version = max((number for number, first in RELEASES.items() if first <= release), default=max(RELEASES))
    walk, block = _Walk(paddle, without), program.global_block()
    document = {"base_code": {"magic": "pir", "version": version}, "program": {"regions": [walk.region(block)]}}
    names = {
        (op.id(), index): f"%{walk.number(value)}"
        for op in block.ops
        for index, value in enumerate(op.results())
        if walk.number(value)
    }
    return json.dumps(document).encode(), names


class _Walk:
    def __init__(self, paddle: Any, without: Collection[int]) -> None:
        self.without = without
        self.dtype_class = paddle.base.core.DataType
        self.numbers: dict[int, int] = {}

    def number(self, value: Any) -> int:
        if value is None or not value.initialized():
            return 0
        return self.numbers.setdefault(value.hash(), len(self.numbers) + 1)

    def region(self, block: Any) -> Any:
        args = [{"#": self.number(arg), "TT": _value_type(arg)} for arg in block.args()]
        return {"blocks": [{"args": args, "ops": [self.op(op) for op in block.ops if op.id() not in self.without]}]}

    def op(self, op: Any) -> Any:
        dialect, _, kind = op.name().partition(".")
        attrs = op.attrs()
        operands = [{"%": self.number(value)} for value in op.operands_source()]
        results = [{"%": self.number(value), "TT": _value_type(value)} for value in op.results()]
        if op.name() == "builtin.parameter":
            flags = [int(any(attrs.get(name, [name != "stop_gradient"]))) for name in _FLAGS]
            return {"#": "p", "A": [0, 1, 1, attrs["parameter_name"]], "O": results[0], "OA": flags}
        return {
            "#": f"{_DIALECTS.get(dialect, dialect)}.{kind}",
            "A": [{"N": name, "AT": self.attribute(value)} for name, value in attrs.items() if name not in _NOTES],
            "I": operands,
            "O": results,
            "OA": [{"N": name, "AT": self.attribute(attrs[name])} for name in _FLAGS if name in attrs],
            "regions": [self.region(block) for block in op.blocks()],
        }

    def attribute(self, value: Any) -> Any:
        if isinstance(value, self.dtype_class):
            return {"#": "1.a_dtype", "D": "Undefined" if value.name == "UNDEFINED" else value.name.lower()}
        if isinstance(value, complex):
            return {"#": "0.a_c128", "D": [value.real, value.imag]}
        if isinstance(value, list) and not all(isinstance(item, int | float | str) for item in value):
            return {"#": "0.a_array", "D": [self.attribute(item) for item in value]}
        return {"#": "0.a_any", "D": value if isinstance(value, int | float | str | list) else str(value)}


def _value_type(value: Any) -> Any:
    return _type(value.type()) if value.initialized() else {"#": "NULL"}


def _type(found: Any) -> Any:
    text = str(found)
    if text.startswith("vec["):
        return {"#": "0.t_vec", "D": [_type(item) for item in found.as_vec_type().as_list()]}
    # Paddle has no other way to ask a type for its kind. It prints `tensor<2x3xf32>`, with a dialect before 3.1.
    kind = text.partition("<")[0].rpartition(".")[2]
    if kind == "tensor_array":
        return {"#": "1.t_dense_tensor_array", "D": [{"#": ""}, []]}
    if kind not in ("tensor", "selectedrows"):
        return {"#": "NULL" if "NULL" in text else "2.t_other"}
    element = {"#": f"0.{_ELEMENTS.get(found.dtype.name.lower())}"}
    return {"#": "0.t_dtensor" if kind == "tensor" else "1.t_selected_rows", "D": [element, found.shape]}


def _nested(ops: Sequence[Any]) -> Iterator[Any]:
    for op in ops:
        yield op
        for block in op.blocks():
            yield from _nested(block.ops)


def serialize(program: Any, keys: Sequence[Key], paddle: Any) -> tuple[bytes, list[str]]:
    """Paddle's own file for the ops up to the last of these values, and the names that the values have in it."""
    places = {op.id(): place for place, op in enumerate(program.global_block().ops)}
    copy = program.clone()
    block = copy.global_block()
    makers = [block.ops[places[op]].id() for op, _ in keys]
    for op in reversed(block.ops[max(places[op] for op, _ in keys) + 1 :]):
        block.remove_op(op)
    stacks = [op for op in _nested(block.ops) if op.name().startswith("cf.") and op.name() != "cf.yield"]
    if any(op.name() in ("cf.tuple_pop", "cf.has_elements") for op in stacks):
        raise ProgramError("Paddle's files cannot hold the gradient of a loop or branch. Save forward results only.")
    for op in sorted(stacks, key=lambda op: op.name() != "cf.tuple_push"):
        op.get_parent_block().remove_op(op)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "program.json")
        paddle.base.core.serialize_pir_program(copy, str(path), overwrite=True, readable=False, trainable=True)
        data = path.read_bytes()
    from jaxexec._formats.cutting import results_of  # which imports all that binds ops

    written = dict(zip((op.id() for op in block.ops), json.loads(data)["program"]["regions"][0]["blocks"][0]["ops"]))
    return data, [f"%{results_of(written[op])[index]['%']}" for op, (_, index) in zip(makers, keys)]

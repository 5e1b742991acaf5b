"""Cutting a program down to what some outputs need of some inputs, as a file that Paddle loads."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from jaxexec._core.vartype import VarType
from jaxexec._formats.linking import LinkingBinder
from jaxexec._formats.pir import ELEMENT_TYPES
from jaxexec._formats.schema import ProgramDesc
from jaxexec._formats.source import Ref, Source, SourceOp
from jaxexec.errors import ProgramError

_INT, _BLOCK, _BLOCKS = 0, 8, 10  # types of a ProgramDesc's attributes


@dataclass(frozen=True)
class Selection:
    ops: set[int]  # by their place in the first block
    variables: set[str]  # every one that those ops, and the ops inside them, read or write


def _nested(op: SourceOp) -> Iterator[SourceOp]:
    yield op
    for block in op.blocks:
        for inner in block.ops:
            yield from _nested(inner)


def _reads(op: SourceOp) -> Iterator[str | None]:
    for attr in op.attrs.values():
        yield from (item.name for item in (attr if isinstance(attr, tuple) else (attr,)) if isinstance(item, Ref))
    yield from (name for names in op.inputs.values() for name in names)


def select(source: Source, feeds: Sequence[str], fetches: Sequence[str]) -> Selection:
    """What computes the fetches from the feeds and the weights."""
    binder, declared = LinkingBinder(source), source.declarations()
    binder.block(source.blocks[0])  # which finds what PIR's in-place ops overwrite
    resolve = binder.resolve
    for name in (*feeds, *fetches):
        if source.aliases.get(name, name) not in source.blocks[0].variables:
            raise ProgramError(f"the program has no variable {name!r} outside its loops and branches")
    stored = {name for name, found in declared.items() if found.persistable}
    inputs = {*source.feeds, *(name for name, found in declared.items() if found.is_input)} - stored
    fed, steps = set(map(resolve, feeds)), []
    unmade = fed - inputs - stored  # a feed in the middle of the program replaces the first op that writes it
    for op in source.blocks[0].ops:
        if op.type not in ("feed", "read"):
            reads = {resolve(name) for each in _nested(op) for name in _reads(each) if name}
            writes = {resolve(name) for each in _nested(op) for out in each.outputs.values() for name in out if name}
            is_update = not writes.isdisjoint(stored)
            views = {name for each in _nested(op) for name in binder.through_views[each.origin] if not is_update}
            steps.append((op, reads | views, writes | views, writes & unmade))
            unmade -= writes
    # A weight that is only fetched must not draw in its optimizer, nor running statistics another use of their layer.
    variables = {*fed, *map(resolve, fetches)}
    updated = {name for _, reads, writes, _ in steps for name in reads & writes & stored}
    live, ops = set(map(resolve, fetches)) - updated, set()
    for op, reads, writes, replaced in reversed(steps):
        if not live.isdisjoint(writes - replaced - (stored if "is_test" in op.attrs else set())):
            if replaced:
                raise ProgramError(f"{min(replaced)!r} cannot be an input: other results of {op.origin} are needed too")
            ops.add(op.origin.index)
            live |= reads
            variables |= reads | writes
    if absent := sorted(live & inputs - fed):
        raise ProgramError(f"the outputs also need the inputs {absent}. Add those to feed_vars.")
    return Selection(ops, variables)


def cut(data: bytes, source: Source, feeds: Sequence[str], fetches: Sequence[str], for_test: bool) -> bytes:
    """A program in the same format with just these inputs and outputs, and no call stacks."""
    write = _cut_desc if source.format == "desc" else _cut_pir
    return write(data, source, select(source, feeds, fetches), feeds, fetches, for_test)


def _cut_desc(
    data: bytes, source: Source, selection: Selection, feeds: Sequence[str], fetches: Sequence[str], for_test: bool
) -> bytes:
    message = ProgramDesc.FromString(data)
    whole, main = ProgramDesc.FromString(data).blocks, message.blocks[0]
    del message.blocks[1:], main.ops[:], main.vars[:]
    main.vars.extend(var for var in whole[0].vars if var.name in selection.variables)
    for var in main.vars:
        var.need_check_feed = var.need_check_feed and var.name in feeds

    def add_columns(kind: str, holder: VarType, names: Sequence[str]) -> None:
        main.vars.add(name=kind, persistable=True).type.type = holder
        for column, name in enumerate(names):
            op = main.ops.add(type=kind)
            op.inputs.add(parameter="X", arguments=[kind if kind == "feed" else name])
            op.outputs.add(parameter="Out", arguments=[name if kind == "feed" else kind])
            op.attrs.add(name="col", type=_INT, i=column)

    add_columns("feed", VarType.FEED_MINIBATCH, feeds)
    main.ops.extend(whole[0].ops[index] for index in sorted(selection.ops))
    add_columns("fetch", VarType.FETCH_LIST, fetches)

    numbers = {0: 0}

    def keep_block(index: int) -> int:
        if index not in numbers:
            numbers[index] = len(message.blocks)
            message.blocks.append(whole[index])
        return numbers[index]

    done = 0
    while done < len(message.blocks):
        for op in message.blocks[done].ops:
            for position, attr in reversed(list(enumerate(op.attrs))):
                if attr.name in ("op_callstack", "op_role_var"):
                    del op.attrs[position]
                elif attr.name == "is_test" and for_test:
                    attr.b = True
                elif attr.type == _BLOCK:
                    attr.block_idx = keep_block(attr.block_idx)
                elif attr.type == _BLOCKS:
                    attr.blocks_idx[:] = [keep_block(index) for index in attr.blocks_idx]
        done += 1
    for block in message.blocks[1:]:
        block.idx, block.parent_idx = numbers[block.idx], numbers.get(block.parent_idx, 0)
        if block.HasField("forward_block_idx"):
            block.forward_block_idx = numbers.get(block.forward_block_idx, -1)
    return message.SerializeToString()


def _pir_ops(op: Any) -> Iterator[Any]:
    yield op
    for region in op.get("regions", ()):
        for block in region["blocks"]:
            for inner in block["ops"]:
                yield from _pir_ops(inner)


def results_of(op: Any) -> list[Any]:
    """Of an op in a PIR document."""
    return [op["O"]] if op["#"] == "p" else op["O"]


def _attr(name: str, kind: str, value: Any) -> dict[str, Any]:
    return {"N": name, "AT": {"#": kind, "D": value}}


def _cut_pir(
    data: bytes, source: Source, selection: Selection, feeds: Sequence[str], fetches: Sequence[str], for_test: bool
) -> bytes:
    document = json.loads(data)
    block = document["program"]["regions"][0]["blocks"][0]
    ops = block["ops"]
    makers = {result["%"]: (op, result) for op in ops for result in results_of(op)}
    numbers = {source.aliases.get(f"%{number}", f"%{number}"): number for number in makers}
    # These ops only give a value a name, which passes to the new fetch op.
    labels = {
        str(op.outputs["0"][0]): op.origin.index
        for op in source.blocks[0].ops
        if op.type == "fetch" or (op.type == "shadow_output" and op.outputs["0"][0] not in numbers)
    }

    def number_of(name: str) -> int:
        name = source.aliases.get(name, name)
        if name not in labels and name not in numbers:
            raise ProgramError(f"{name!r} cannot be an input or output of a saved model: no op gives it by itself")
        return ops[labels[name]]["I"][0]["%"] if name in labels else numbers[name]

    fed, fetched = [number_of(name) for name in feeds], [number_of(name) for name in fetches]
    kept, needed, chosen = [], set(fetched), selection.ops - set(labels.values())
    for index, op in reversed(list(enumerate(ops))):
        if index in chosen or any(result["%"] in needed and result["%"] not in fed for result in results_of(op)):
            if any(result["%"] in fed for result in results_of(op)):
                raise ProgramError(f"a result of op {index} cannot be an input: its other results are needed too")
            kept.append(op)
            needed.update(operand["%"] for each in _pir_ops(op) for operand in each.get("I", ()))
    block["ops"] = [_data_op(*makers[number], column) for column, number in enumerate(fed)] + kept[::-1]

    spare = 1 + max((result["%"] for op in ops for each in _pir_ops(op) for result in results_of(each)), default=0)
    for column, (name, number) in enumerate(zip(fetches, fetched)):
        if name not in labels or name in numbers.keys() - source.fetches or name in fetches[:column]:
            name = f"fetch_name_{column}"
            while name in fetches or name in feeds:
                name += "_"
        block["ops"].append(
            {
                "#": "1.fetch",
                "A": [_attr("name", "0.a_str", name), _attr("col", "0.a_i32", column)],
                "I": [{"%": number}],
                "O": [{"%": spare + column, "TT": makers[number][1]["TT"]}],
                "OA": [_attr("persistable", "0.a_array", [{"#": "0.a_bool", "D": True}])],
            }
        )
    for op in (each for outer in block["ops"] for each in _pir_ops(outer) if each["#"] != "p"):
        if op["#"].startswith("2.") and op["#"] != "2.yield":
            raise ProgramError("Paddle's files cannot hold the stacks of a loop's or branch's gradient")
        op["A"] = [attr for attr in op["A"] if attr["N"] != "op_callstack"]
        for attr in op["A"]:
            if attr["N"] == "is_test" and for_test:
                attr["AT"]["D"] = True
    return json.dumps(document, separators=(",", ":"), sort_keys=True).encode()


def _data_op(maker: Any, result: Any, column: int) -> Any:
    if maker["#"] in ("1.data", "1.feed"):
        return maker
    element, shape, *_ = result["TT"]["D"]
    attrs = [
        _attr("name", "0.a_str", f"feed_name_{column}"),
        _attr("shape", "1.a_intarray", shape),
        _attr("dtype", "1.a_dtype", ELEMENT_TYPES[element["#"].partition(".")[2]].name),
        _attr("place", "1.a_place", [0, 0, ""]),
    ]
    return {"#": "1.data", "A": attrs, "I": [], "O": [result], "OA": []}

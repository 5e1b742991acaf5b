"""Binding the ops whose meaning depends on other ops: on a grad op, a reader's maker, or a buffer that they share."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

from jaxexec._core.ir import Origin
from jaxexec._core.vartype import VarType
from jaxexec._formats.binding import Binder
from jaxexec._formats.source import Declaration, Ref, Source, SourceBlock, SourceOp
from jaxexec._formats.table import COPY, Names, Statement, flat
from jaxexec._formats.views import Fusion, Ties, Views

_SCOPE_SLOTS = {"conditional_block": "Scope", "pylayer": "Scope", "while": "StepScopes", "recurrent": "step_scopes"}
_SHARING = ("share_data", "share_buffer", "set_parameter")  # each output is a view of the input at its position


@dataclass(frozen=True)
class Link:
    """What a ProgramDesc's branch or loop and its grad op know of each other. Both get it as the attribute `link`."""

    forward: SourceOp
    kept: dict[str, Declaration]  # the variables of the forward pass that the gradient's block reads
    arrays: frozenset[str]  # the program's tensor arrays


def _names(slots: dict[str, Names]) -> set[str]:
    return {name for names in slots.values() for name in names if name}


def _reads(*blocks: SourceBlock) -> Iterator[str]:
    for op in (op for block in blocks for op in block.ops):
        yield from _names(op.inputs)
        for attr in op.attrs.values():
            yield from (item.name for item in (attr if isinstance(attr, tuple) else (attr,)) if isinstance(item, Ref))
        yield from _reads(*op.blocks)


def _reads_in_loops(block: SourceBlock) -> Iterator[str]:
    for op in block.ops:
        for inner in op.blocks:
            yield from _reads(inner) if op.type == "while" else _reads_in_loops(inner)


class LinkingBinder(Binder):
    def __init__(self, source: Source, ties: Ties = ()) -> None:
        super().__init__(source)
        self.declared = source.declarations()
        self.arrays = frozenset(
            name for name, found in self.declared.items() if found.type.kind == VarType.DENSE_TENSOR_ARRAY
        )
        self.links = self._link_gradients() if source.format == "desc" else {}
        self.readers: dict[str, str] = {}  # the reader that each decorator wraps
        self.views = Views(ties)
        self.through_views: dict[Origin, set[str]] = defaultdict(set)  # what each op writes without naming it
        self.single: set[str] = set()  # PIR's stacks that no loop uses, and so hold one entry at most
        self.in_loops = {name for block in source.blocks[:1] for name in _reads_in_loops(block)}

    def block(self, block: SourceBlock) -> list[Statement]:
        if not block.index:
            return super().block(block)
        own = {name for name, found in block.variables.items() if not found.persistable}
        return self.views.inside(own, partial(super().block, block))

    def op(self, op: SourceOp) -> list[Statement]:
        linked = self._link_desc(op) if self.source.format == "desc" else self._link_pir(op)
        if linked is None:
            return []
        statements = super().op(linked)
        if linked.origin != op.origin:
            statements = [replace(statement, origin=op.origin) for statement in statements]
        return list(self._with_views(linked, statements))

    @cached_property
    def _readers_of(self) -> dict[str | None, list[SourceOp]]:
        found: dict[str | None, list[SourceOp]] = defaultdict(list)
        for op in self.source.ops():
            for name in _names(op.inputs):
                found[name].append(op)
        return found

    def _link_gradients(self) -> dict[SourceOp, Link]:
        forward, gradients = {}, defaultdict(list)
        for op in self.source.ops():
            if slot := _SCOPE_SLOTS.get(op.type):
                forward[op.outputs.get(slot)] = op
            elif slot := _SCOPE_SLOTS.get(op.type.removesuffix("_grad")):
                gradients[op.inputs.get(slot)].append(op)
        links: dict[SourceOp, Link] = {}
        for scope, ops in gradients.items():
            if scope and scope in forward:
                read = {name for op in ops for name in _reads(*op.blocks)}
                kept = {name: found for name, found in self._keepable(forward[scope]).items() if name in read}
                links |= dict.fromkeys([forward[scope], *ops], Link(forward[scope], kept, self.arrays))
        return links

    def _keepable(self, op: SourceOp) -> dict[str, Declaration]:
        """The block's own variables. A loop also copies its dense inputs, unless one op reads and writes them."""
        own = {name: found for block in op.blocks for name, found in block.variables.items() if not found.persistable}
        if op.type != "while":
            return own
        inner = [inner for block in op.blocks for inner in block.ops]
        in_place = {name for each in inner for name in _names(each.inputs) & _names(each.outputs)}
        inputs = [self.declared[name] for name in op.inputs.get("X", ()) if name in self.declared]
        dense = [found for found in inputs if found.type.kind == VarType.DENSE_TENSOR and found.name not in in_place]
        return {found.name: Declaration(found.name, found.type) for found in dense} | own

    def _link_desc(self, op: SourceOp) -> SourceOp:
        if op in self.links:
            return replace(op, attrs=op.attrs | {"link": self.links[op]})
        for name in op.inputs.get("UnderlyingReader", ()) if op.type == "create_double_buffer_reader" else ():
            self.readers |= dict.fromkeys(_names(op.outputs), self.readers.get(str(name), str(name)))
        for name in op.inputs.get("Reader", ()) if op.type == "read" else ():
            return replace(op, attrs=op.attrs | {"reader": self.readers.get(str(name), name)})
        return op

    def _link_pir(self, op: SourceOp) -> SourceOp | None:
        """A stack, its inlet and its outlet become one variable, which pushes and pops overwrite."""
        if op.type == "array_pop":  # in place, despite its name
            return replace(op, origin=replace(op.origin, type="array_pop_"))
        if op.type not in ("stack_create", "create_stack", "tuple_push", "tuple_pop"):
            return op
        inputs, outputs = ([name for names in slots.values() for name in names] for slots in (op.inputs, op.outputs))
        if not inputs:
            self.aliases |= {str(name): str(outputs[0]) for name in outputs[1:]}
            uses = [other.type for other in {other for name in outputs for other in self._readers_of.get(name, ())}]
            if self.in_loops.isdisjoint(outputs) and sorted(uses) == ["tuple_pop", "tuple_push"]:
                self.single.add(str(outputs[0]))
                return None
            return replace(op, outputs={"0": tuple(outputs[:1])})
        stack = self.resolve(str(inputs[0]))
        if stack in self.single:  # as a plain variable, it lets the branch be compiled
            kind, given, made = (
                ("keep", inputs[1:], [stack]) if op.type == "tuple_push" else ("recall", [stack], outputs)
            )
            return SourceOp(replace(op.origin, type=kind), {"0": tuple(given)}, {"0": tuple(made)}, {})
        if op.type == "tuple_push":
            return replace(op, inputs={"0": (stack,), "1": tuple(inputs[1:])}, outputs={"0": (stack,)})
        return replace(op, outputs={"0": (stack,), "1": tuple(outputs)})

    def _with_views(self, op: SourceOp, statements: list[Statement]) -> Iterator[Statement]:
        """Note the views that the op makes, or else follow each of its writes with those of the other views."""
        makes_views = not any(statement.problem for statement in statements) and self._note_views(op, statements)
        for statement in statements:
            is_write = not makes_views and (statement.rule != COPY or self.source.format == "desc")  # PIR's only rename
            written = [self.resolve(name) for names in statement.outputs for name in names if name and is_write]
            yield from self.views.before_write(written, statement.origin)
            yield statement
            for update in self.views.after_write(written, statement.origin):
                self.through_views[update.origin].update(name for names in update.outputs for name in names if name)
                yield update

    def _note_views(self, op: SourceOp, statements: list[Statement]) -> bool:
        kind = op.type.removesuffix("_")
        if kind in _SHARING:
            sources = next(iter(op.inputs.values()), ())
            for view, source in (pair for names in op.outputs.values() for pair in zip(names, sources)):
                if view and source:
                    self.views.share(self.resolve(view), [self.resolve(source)])
        elif kind in ("if", "pylayer", "while") and self.source.format == "pir":
            self._note_yielded(op)
        elif kind == "coalesce_tensor":
            self._note_fusion(statements[0])
        else:
            return False
        return True

    def _note_yielded(self, op: SourceOp) -> None:
        """The result of a branch or loop is the very tensor that it yields."""
        yields = [inner for block in op.blocks for inner in block.ops if inner.type == "yield"]
        yielded = [[self.resolve(str(name)) for name in flat(each.inputs)] for each in yields]
        yielded = [names[op.type == "while" :] for names in yielded]  # a loop's condition comes first
        fresh = {
            name
            for block, names in zip(op.blocks, yielded)
            for name, count in Counter(names).items()
            if count == 1 and name in block.variables and name not in self.views
        }
        for result, *sources in zip(flat(op.outputs), *yielded):
            if result and self.declared[result].type.kind == VarType.DENSE_TENSOR and not fresh.issuperset(sources):
                self.views.share(result, [*sources, result] if op.type == "while" else sources)  # it may make no trip

    def _note_fusion(self, statement: Statement) -> None:
        (parts, fused), inputs = statement.outputs, statement.args["input"]
        parts = parts or tuple(ref.name for ref in (inputs if isinstance(inputs, tuple) else (inputs,)))
        layout = tuple((name, arg) for name, arg in statement.args.items() if name in ("use_align", "align_size"))
        for name in filter(None, fused):
            self.views.fuse(Fusion(name, tuple(self.resolve(str(part)) for part in parts), layout))

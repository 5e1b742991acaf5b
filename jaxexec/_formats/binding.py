"""Binding each op of a file to a rule, by the op's row or by the default conventions."""

from typing import Any

from jaxexec._core.gradients import find_rule
from jaxexec._core.ir import Problem
from jaxexec._core.registry import OWN, Rule, find_builtin, registered, snake_case
from jaxexec._core.vartype import dtype_of
from jaxexec._formats import inert
from jaxexec._formats.onednn_int8 import Int8Variables
from jaxexec._formats.source import Ref, Source, SourceBlock, SourceOp
from jaxexec._formats.table import COPY, Body, Call, Names, Refusal, Row, Statement, rows
from jaxexec.errors import ProgramError

GRAD = "@GRAD"


class _NoRule(Exception):
    pass


class Binder:
    """Binds the blocks of one program."""

    def __init__(self, source: Source) -> None:
        self.source, self.declared = source, source.declarations()
        self.aliases = dict(source.aliases)  # grows: the result of an in-place op is its operand, under another name
        self.int8 = Int8Variables()

    def resolve(self, name: str) -> str:
        name = self.aliases.get(name, name)
        return self.aliases.get(name, name)

    def block(self, block: SourceBlock) -> list[Statement]:
        return [statement for op in block.ops for statement in self.op(op)]

    def op(self, op: SourceOp) -> list[Statement]:
        try:
            call = self._desc(op) if self.source.format == "desc" else self._pir(op)
            if not call.rule:  # its row has said all in `before` and `after`
                return [*call.before, *call.after]
            rule = None if call.rule == COPY else _rule(call.rule)
            args = _checked(call.args, rule) if rule else call.args
            return [*call.before, Statement(call.rule, args, call.outputs, op.origin, resolved=rule), *call.after]
        except _NoRule:
            problem = Problem(signature=self._signature(op))
        except (Refusal, ProgramError) as refusal:
            problem = Problem(str(refusal))
        except (LookupError, TypeError, ValueError) as error:
            problem = Problem(f"its operands or attributes are malformed ({type(error).__name__}: {error})")
        reads = {slot: tuple(Ref(name) for name in names if name) for slot, names in op.inputs.items()}
        # With no outputs it is never removed: there is no telling what an in-place op or a sub-block overwrites.
        kept = [Statement(op.type, {}, [], op.origin, problem)] if op.blocks or op.type.endswith("_") else []
        return [*kept, Statement(op.type, reads, list(op.outputs.values()), op.origin, problem)]

    def _call(
        self, op: SourceOp, row: Row, given: dict[str, Any], outputs: list[Names], gradient: bool = False
    ) -> Call:
        args = dict(row.fixed)
        rule = find_rule(row.rule)
        renamed = {name for names in row.renames.values() for name in names}
        for name, value in given.items():
            if name in renamed or name in row.ignore or (name in row.neutral and value == row.neutral[name]):
                continue
            is_inert = name in inert.IGNORED or (name in inert.NEUTRAL and value == inert.NEUTRAL[name])
            if not is_inert or (rule and name in rule.params):
                args[snake_case(name)] = value
        for parameter, names in row.renames.items():
            if present := [name for name in names if name in given]:
                args[parameter] = given[present[0]]
        return Call(op, self.source, row.rule, args, outputs, self.block, self.declared, gradient)

    def _desc(self, op: SourceOp) -> Call:
        row = _row("desc", op.type)
        if row is None and op.type.endswith("_grad"):
            forward = op.type.removesuffix("_grad")
            if ("desc", forward) in rows() or not registered(op.type) or registered(forward):
                return self._desc_gradient(op, _row("desc", forward) or Row(forward))
        row = row or Row(op.type)
        slots = _output_slots(row, op)
        unknown = op.outputs.keys() - {*slots, "XShape"} - row.ignore
        # Slots come last, so that a tensor wins over the attribute of the same name.
        given = op.attrs | {slot: _refs(names) for slot, names in op.inputs.items()}
        call = self._call(op, row, given, [op.outputs.get(slot, ()) for slot in slots])
        if "XShape" in op.outputs and "X" in op.inputs:
            call.before.append(Statement("xshape", {"x": given["X"]}, [op.outputs["XShape"]], op.origin))
        self.int8.adapt(call, row.adapt or (lambda _: None))
        if unknown:  # an error only if something reads them
            problem = Problem(f"its output {' and '.join(sorted(unknown))} is not computed")
            written = [op.outputs[slot] for slot in sorted(unknown)]
            call.after.append(Statement(op.type, {}, written, op.origin, problem))
        return call

    def _desc_gradient(self, op: SourceOp, row: Row) -> Call:
        """A grad op has the forward op's slots and attributes, with `@GRAD` after the names of gradients."""
        forward = _rule(row.rule)
        results = dict(zip(_output_slots(row, op), forward.outputs))
        given = dict(op.attrs)
        for slot, names in op.inputs.items():
            base = slot.removesuffix(GRAD)
            if base not in row.ignore:
                name = results[base] + "_grad" * (base != slot) if base in results else slot
                given[name] = _refs(names, optional=base != slot)  # a gradient that nothing has written is zero
        xshape = given.pop("XShape", None)
        call = self._call(op, row, given, [], gradient=True)
        if xshape and "x" not in call.args:
            call.args["x"] = call.emit("from_xshape", xshape=xshape)
        if row.adapt:
            row.adapt(call)
        forward = _rule(call.rule)
        call.rule += "_grad"
        rule = _rule(call.rule)
        spare = {*forward.params, *forward.outputs, *(f"{name}_grad" for name in forward.outputs)} - rule.params.keys()
        call.args = {name: value for name, value in call.args.items() if name not in spare}
        parameters = {name: parameter for parameter, names in row.renames.items() for name in names}
        wanted = {}
        for slot, names in op.outputs.items():
            base = slot.removesuffix(GRAD)
            if any(names) and slot not in row.ignore:
                wanted[f"{parameters.get(base, snake_case(base))}_grad"] = names
        if unknown := wanted.keys() - set(rule.outputs):
            raise Refusal(f"its output {' and '.join(sorted(unknown))} is not computed")
        call.outputs = [wanted.get(name, ()) for name in rule.outputs]
        return call

    def _pir(self, op: SourceOp) -> Call:
        plain = op.type.removesuffix("_")
        row = _row("pir", op.type) or _row("pir", plain) or Row(op.type if op.type in OWN else plain)
        names = list(row.operands)
        if not names and not op.blocks:
            rule = _rule(row.rule)
            if rule.builtin and not registered(rule.name):  # the order of a grad op's operands cannot be guessed
                raise _NoRule
            names = [name for name, param in rule.params.items() if param.positional]
        if len(op.inputs) > len(names) and not op.blocks:
            raise Refusal(f"it has {len(op.inputs)} operands, and its rule takes {len(names)}")
        operands = dict(zip(names, op.inputs.values()))
        outputs = list(op.outputs.values())
        if op.type.endswith("_"):
            for number, name in enumerate((row.inplace or names[:1])[: len(outputs)]):
                if targets := operands.get(name):
                    self.aliases.update(
                        {new: self.resolve(old) for new, old in zip(outputs[number], targets) if new and old}
                    )
                    outputs[number] = targets
        call = self._call(
            op, row, op.attrs | {name: _refs(found) for name, found in operands.items() if found}, outputs
        )
        if row.adapt:
            row.adapt(call)
        return call

    def _signature(self, op: SourceOp) -> str:
        inputs = [snake_case(slot).replace("@", "_") if not slot.isdigit() else f"x{slot}" for slot in op.inputs]
        attrs = [name for name in op.attrs if name not in inert.IGNORED and name not in inert.NEUTRAL]
        outputs = f", outputs={tuple(op.outputs)}" if self.source.format == "desc" and [*op.outputs] != ["Out"] else ""
        parameters = ", ".join([*inputs, *["*"] * bool(attrs), *map(snake_case, attrs)])
        return f'@jaxexec.rule("{op.type}"{outputs})\ndef {op.type}({parameters}): ...'


def _row(form: str, kind: str) -> Row | None:
    """A user's rule under a name that only a row knows takes the op as the file has it."""
    found = rows().get((form, kind))
    return None if kind in OWN and found and (found.rule != kind or found.adapt) and not find_builtin(kind) else found


def _rule(name: str) -> Rule:
    if (found := find_rule(name)) is None:
        raise _NoRule
    return found


def _refs(names: Names, optional: bool = False) -> Any:
    refs = tuple(Ref(name, optional) if name else None for name in names)
    return refs[0] if len(refs) == 1 else refs


def _output_slots(row: Row, op: SourceOp) -> list[str]:
    if row.outputs or (row.adapt and not find_rule(row.rule)):
        return list(row.outputs or op.outputs)
    slots = {snake_case(slot.removesuffix(GRAD)): slot.removesuffix(GRAD) for slot in [*op.inputs, *op.outputs]}
    return [slots.get(name, name) for name in _rule(row.rule).outputs]


def _checked(args: dict[str, Any], rule: Rule) -> dict[str, Any]:
    """The arguments, once each is known to be one that the rule understands."""
    if unknown := sorted(args.keys() - rule.params.keys()):
        raise Refusal("its rule does not understand " + ", ".join(f"{name}={args[name]!r:.60}" for name in unknown))
    implied = {"state"} if any(isinstance(arg, Body) for arg in args.values()) else set()
    checked = dict(args)
    for name, param in rule.params.items():
        if name in args:
            if "DType" in param.kinds and isinstance(args[name], int):
                checked[name] = dtype_of(args[name])
        elif param.required and name not in implied:
            if not param.is_list:
                raise Refusal(f"it lacks {name!r}, which its rule needs")
            checked[name] = ()
    return checked

"""Turning statements, which overwrite named variables, into the IR, where each write is a new value."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

from jaxexec._core.ir import Op, Region, Type, Value, substitute
from jaxexec._core.registry import Rule, builtin
from jaxexec._core.values import TensorArray
from jaxexec._core.vartype import VarType
from jaxexec._formats.linking import LinkingBinder
from jaxexec._formats.source import Declaration, Ref, Source
from jaxexec._formats.table import COPY, Body, Statement
from jaxexec._formats.views import Ties
from jaxexec.errors import ProgramError


@dataclass(frozen=True)
class Graph:
    """A block as a function of the variables that it reads before writing them."""

    region: Region  # its params are named after those variables; its results are the fetches, then the mutated ones
    mutated_variables: tuple[str, ...]  # the variables that outlive the run
    ties: Ties  # which of the variables in the scope are views of one buffer afterwards


class _Names:
    """The current value of each variable, as one block sees it."""

    def __init__(self, builder: _Builder, declared: dict[str, Declaration], outer: _Names | None) -> None:
        self.builder, self.declared, self.outer = builder, declared, outer
        self.values: dict[str, Any] = {}

    def type_of(self, name: str) -> Type:
        if name in self.declared:
            return self.declared[name].type
        return self.outer.type_of(name) if self.outer else Type()

    def read(self, name: str, optional: bool = False) -> Any:
        """With `optional`, a temporary that nothing has written gives None."""
        name = self.builder.resolve(name)
        if name in self.values:
            return self.values[name]
        if self.outer:
            return self.outer.read(name, optional)
        if not self.builder.is_external(name) and name not in self.builder.around:
            if self.type_of(name).kind == VarType.DENSE_TENSOR_ARRAY:
                return TensorArray()  # no op makes an array in a ProgramDesc
            if optional:
                return None
        self.values[name] = self.builder.inputs[name] = Value(name, self.type_of(name))
        return self.values[name]

    def write(self, name: str, declared: Type | None = None) -> Value:
        name = self.builder.resolve(name)
        self.values[name] = Value(name, declared or self.type_of(name))
        return self.values[name]


class _Builder:
    def __init__(self, source: Source, binder: LinkingBinder, fed: Collection[str], block: int, ties: Ties) -> None:
        tied = {name: Declaration(name, Type(), persistable=True) for tie in ties for name in tie.names}
        self.declared, self.resolve, self.fed = tied | source.declarations(), binder.resolve, fed
        if clashes := [name for name in tied if not self.declared[name].persistable]:
            raise ProgramError(
                f"{clashes[0]!r} is a temporary of this program, but in the scope it is a view of a variable that the "
                "program writes. Erase it from the scope first."
            )
        self.around = source.blocks[0].variables if block else {}  # in the scope, for a sub-block that runs alone
        self.inputs: dict[str, Value] = {}
        self.overwritten: dict[Body, list[str]] = {}
        # A write through another view changes no shape. Paddle 2's executor makes a view for each op that can run in
        # place, and grad ops then read only its shape, so those writes need not take place.
        self.unwritten: dict[Value, Value] = {}

    def is_external(self, name: str) -> bool:
        found = self.declared.get(name)
        return name in self.fed or bool(found and (found.persistable or found.is_input))

    def writes(self, statements: Iterable[Statement]) -> list[str]:
        names = []
        for statement in statements:
            names += [self.resolve(name) for group in statement.outputs for name in group if name]
            names += self.state_of(statement)
        return list(dict.fromkeys(names))

    def state_of(self, statement: Statement) -> list[str]:
        """The outer variables that the statement's sub-blocks overwrite."""
        bodies = [arg for arg in statement.args.values() if isinstance(arg, Body)]
        for body in bodies:
            if body not in self.overwritten:
                own = {name for name, found in body.block.variables.items() if not found.persistable} | {*body.params}
                self.overwritten[body] = [name for name in self.writes(body.statements) if name not in own]
        return list(dict.fromkeys(name for body in bodies for name in self.overwritten[body]))

    def ops(self, statements: Iterable[Statement], names: _Names) -> tuple[Op, ...]:
        ops = []
        for statement in statements:
            if statement.rule == COPY:
                sources = statement.args["x"] if isinstance(statement.args["x"], tuple) else (statement.args["x"],)
                values = [names.read(source.name, source.optional) if source else None for source in sources]
                targets = [name for group in statement.outputs for name in group]
                names.values.update({self.resolve(name): value for name, value in zip(targets, values) if name})
                continue
            state = self.state_of(statement)
            args = {name: self.argument(arg, names, state) for name, arg in statement.args.items()}
            rule, outputs = _rule_of(statement), list(statement.outputs)
            if self.unwritten:
                args |= {name: substitute(args[name], self.unwritten) for name in rule.shape_only if name in args}
            if any(isinstance(arg, Region) for arg in args.values()):
                args["state"] = tuple(names.read(name, optional=True) for name in state)
                outputs.append(tuple(state))
            results = tuple(
                tuple(names.write(name, statement.type) if name else None for name in group) for group in outputs
            )
            ops.append(op := Op(rule, args, results, statement.origin, statement.problem))
            if op.name == "write_through" and op.result:
                self.unwritten[op.result] = self.unwritten.get(args["view"], args["view"])
        return tuple(ops)

    def argument(self, arg: Any, names: _Names, state: list[str]) -> Any:
        if isinstance(arg, Ref):
            return names.read(arg.name, arg.optional)
        if isinstance(arg, tuple):
            return tuple(names.read(item.name, item.optional) if isinstance(item, Ref) else item for item in arg)
        if isinstance(arg, Body):
            inner = _Names(self, arg.block.variables, names)
            params = tuple(inner.write(name) for name in (*arg.params, *state))
            ops = self.ops(arg.statements, inner)
            return Region(params, ops, tuple(inner.read(name, optional=True) for name in (*arg.results, *state)))
        return arg


def _rule_of(statement: Statement) -> Rule:
    if statement.problem:  # such an op is reported or removed before anything calls it
        return Rule(statement.rule, NotImplementedError, declared={}, effect=not any(map(any, statement.outputs)))
    return statement.resolved or builtin(statement.rule)


def to_graph(
    source: Source,
    fed: Collection[str],
    fetches: Iterable[str],
    block: int = 0,
    keep_all: bool = False,
    ties: Ties = (),
) -> Graph:
    """One block as IR. With `keep_all` its temporaries outlive the run too, as its persistable variables do.

    ties: the views that earlier runs have left in the scope.
    """
    if not 0 <= block < len(source.blocks):
        raise ProgramError(f"there is no block {block}: the program has {len(source.blocks)}")
    binder = LinkingBinder(source, ties)
    statements = binder.block(source.blocks[block])
    builder = _Builder(source, binder, fed, block, ties)
    names = _Names(builder, builder.declared | source.blocks[block].variables, None)
    ops = builder.ops(statements, names)
    results = []
    for name in fetches:
        if (
            binder.resolve(name) not in names.values
            and binder.resolve(name) not in builder.declared
            and name not in fed
        ):
            raise ProgramError(
                f"the program has no variable {name!r} to fetch. `jaxexec inspect --ops` lists the names."
            )
        results.append(names.read(name))
    mutated_variables = [
        name
        for name in builder.writes(statements)
        if (name in builder.declared and keep_all) or (builder.is_external(name) and name not in fed)
    ]
    results += [names.values[name] for name in mutated_variables]
    stored = {name for name, found in builder.declared.items() if found.persistable and name not in fed}
    region = Region(tuple(builder.inputs.values()), ops, tuple(results))
    return Graph(region, tuple(mutated_variables), binder.views.ties(stored.__contains__))

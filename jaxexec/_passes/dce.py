"""Removing what no result needs, and reporting what is needed but cannot run."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

from jaxexec._core.ir import Op, Region, values_in
from jaxexec._core.text import escaped
from jaxexec.errors import UnsupportedOpError

# What stays if a key does. Each is a value, an op, or an op and the number of a variable in its state.
_Needs = defaultdict[Any, list[Any]]


def has_effect(op: Op) -> bool:
    return op.rule.effect or any(has_effect(inner) for region in op.regions for inner in region.ops)


def is_repeatable(op: Op) -> bool:
    """The only effect that a built-in op can have in compiled code is to fail a check."""
    rule = op.rule
    return not rule.collective and (not rule.effect or (rule.builtin and not rule.host_reason(op.args)))


def eliminate_dead_code(region: Region) -> Region:
    if not any(op.regions for op in region.ops):
        return _in_one_sweep(region)
    needs: _Needs = defaultdict(list)
    live, pending = set(), [*values_in(region.results), *_link(region, needs)]
    while pending:
        if (item := pending.pop()) not in live:
            live.add(item)
            pending += needs.get(item, ())
    return _sweep(region, live)


def _in_one_sweep(region: Region) -> Region:
    """Without loops, an op is needed only by those after it."""
    live, ops = set[Any](values_in(region.results)), []
    for op in reversed(region.ops):
        if op.rule.effect or not live.isdisjoint(op.outputs):
            ops.append(op if live.issuperset(op.outputs) else _swept(op, live))
            live.update(op.operands)
    return Region(region.params, tuple(reversed(ops)), region.results)


def drop_unused_params(region: Region) -> Region:
    used = {*values_in(region.results), *(value for op in region.ops for value in op.operands)}
    return replace(region, params=tuple(param for param in region.params if param in used))


def _link(region: Region, needs: _Needs) -> list[Op]:
    """Note what each part of the region needs, at any depth, and give its ops that have an effect."""
    effects = []
    for op in region.ops:
        for value in op.outputs:
            needs[value].append(op)
        if op.regions:
            inner_effects = _link_regions(op, needs)
        else:
            inner_effects, needs[op] = [], list(op.operands)
        if inner_effects or op.rule.effect:
            effects.append(op)
    return effects


def _link_regions(op: Op, needs: _Needs) -> list[Op]:
    """A variable of the state stays if it is read after the op or in a region. Gives the inner ops with an effect."""
    state, effects = op.args["state"], []
    for name, arg in op.args.items():
        if name != "state" and not isinstance(arg, Region):
            needs[op] += values_in(arg)
    for number, output in enumerate(op.results[-1]):
        needs[output].append((op, number))
    for region in op.regions:
        effects += _link(region, needs)
        needs[op] += values_in(region.results[: len(region.results) - len(state)])
        for number, initial in enumerate(state):
            needs[region.params[number - len(state)]].append((op, number))
            needs[op, number] += values_in((initial, region.results[number - len(state)]))
    needs[op] += effects
    return effects


def _sweep(region: Region, live: set[Any]) -> Region:
    return replace(region, ops=tuple(_swept(op, live) for op in region.ops if op in live))


def _swept(op: Op, live: set[Any]) -> Op:
    results = tuple(tuple(value if value in live else None for value in group) for group in op.results)
    if not op.regions:
        return op if results == op.results else replace(op, results=results)
    count = len(op.args["state"])
    kept = [number - count for number in range(count) if (op, number) in live]

    def narrow(items: tuple) -> tuple:
        return (*items[: len(items) - count], *(items[place] for place in kept))

    op = op.map_regions(lambda inner: _sweep(Region(narrow(inner.params), inner.ops, narrow(inner.results)), live))
    return replace(op.with_args(state=narrow(op.args["state"])), results=(*results[:-1], narrow(results[-1])))


def require_rules(region: Region) -> None:
    """Raise one error that lists every op that cannot run."""
    groups: dict[tuple[str, str], dict[object, Op]] = defaultdict(dict)
    for op in region.walk():
        if op.problem:
            groups[op.origin.type, op.problem.reason][op.origin] = op
    if not groups:
        return
    lines, signatures = [], []
    width = max(len(kind) for kind, _ in groups)
    for (kind, reason), found in groups.items():
        first, *others = found.values()
        line = f"  {kind:{width}}   block {first.origin.block}, op {first.origin.index}"
        line += f" (and {len(others)} more)" if others else f", writes {first.outputs[0].name}" if first.outputs else ""
        lines.append(escaped(f"{line}: {reason}" if reason else line))
        if first.problem and first.problem.signature:
            signatures.append("  " + first.problem.signature.replace("\n", "\n  "))
    lack = "no rule" if len(signatures) == len(lines) else "no rule that fits"
    head = (
        f"this program uses 1 op that has {lack}:"
        if len(lines) == 1
        else f"this program uses {len(lines)} ops that have {lack}:"
    )
    raise UnsupportedOpError(
        "\n".join([head, *lines, "Add one with @jaxexec.rule: see docs/adding-an-op.md.", *signatures])
    )

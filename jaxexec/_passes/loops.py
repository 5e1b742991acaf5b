"""Preparing loops for XLA: fewer carries, no work that every trip repeats, and a trip count where there is one."""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxexec._core.ir import Op, Region, Value, substitute, substitute_operands, values_in
from jaxexec._core.registry import builtin
from jaxexec._core.traits import Inequality
from jaxexec._passes.indices import Indices, whole_number


def loops(region: Region) -> Region:
    """The result may have carries that nothing reads, which dead code elimination removes."""
    changes: dict[Value, Any] = {}
    ops: list[Op] = []
    for op in region.ops:
        op = substitute_operands(op, changes).map_regions(loops)
        if op.name != "while":
            ops.append(op)
            continue
        op = _without_repeats(op, changes)
        invariants, rest = _split_invariants(op.args["body"])
        runs = bool(whole_number(op.args["cond"]))
        if runs or all(inner.rule.light for inner in invariants):
            ops += [*invariants, *_prepared(op.with_args(body=rest))] if runs else _prepared(op)
        else:
            ops.append(_guarded(op.with_args(body=rest), invariants))
    return Region(region.params, tuple(ops), substitute(region.results, changes))


def _unread(body: Region) -> set[Value]:
    return set(body.params) - {*values_in(body.results), *(value for op in body.ops for value in op.operands)}


def _without_repeats(loop: Op, changes: dict[Value, Any]) -> Op:
    """Stop carrying what never changes, and what is only a second name for another carry."""
    body, outputs = loop.args["body"], list(loop.results[-1])
    carries = list(zip(body.params, body.results[1:], loop.args["state"]))
    unread = _unread(body) if whole_number(loop.args["cond"]) else set()
    # For each result, the first carry that has it and is read.
    twins = {id(result): n for n, (param, result, _) in reversed(list(enumerate(carries))) if param not in unread}
    fixed = {}
    for number, (param, result, initial) in enumerate(carries):
        twin = twins.get(id(result))
        if result is param and initial is not None:
            fixed[param] = same = initial
        elif param in unread and twin is not None and carries[twin][0] is not result and outputs[number]:
            outputs[twin] = same = outputs[twin] or replace(carries[twin][0])
        else:
            continue
        if output := outputs[number]:
            changes[output], outputs[number] = same, None
    body = Region(
        body.params, tuple(substitute_operands(op, fixed) for op in body.ops), substitute(body.results, fixed)
    )
    return replace(loop.with_args(body=body), results=(tuple(outputs),))


def _split_invariants(body: Region) -> tuple[list[Op], Region]:
    """The ops that give the same on every trip, and the rest. A fill stays, for XLA to fuse with its reader."""
    varying = set(body.params)
    invariant = []
    for op in body.ops:
        rule = op.rule
        if op.regions or rule.effect or rule.is_random(op.args) or not varying.isdisjoint(op.operands):
            varying.update(op.outputs)
        else:
            invariant.append(op)
    needed = {value for op in invariant for value in op.operands}
    moved = dict.fromkeys(op for op in invariant if op.operands or not needed.isdisjoint(op.outputs))
    return list(moved), replace(body, ops=tuple(op for op in body.ops if op not in moved))


def _guarded(loop: Op, invariants: list[Op]) -> Op:
    """`if cond: invariants; loop`, since work that was taken out of a loop of no trips must not run, or fail."""
    body = loop.args["body"]
    given, kept, after = (tuple(replace(param) for param in body.params) for _ in range(3))
    inner = replace(loop.with_args(cond=np.array(True), state=given), results=(after,))
    branches = {"then": Region(given, (*invariants, *_prepared(inner)), after), "otherwise": Region(kept, (), kept)}
    return Op(
        builtin("if"), {"cond": loop.args["cond"], "state": loop.args["state"], **branches}, loop.results, loop.origin
    )


def _prepared(loop: Op) -> list[Op]:
    """The loop, after the ops that give it its trip count and drop its placeholders."""
    body, cond = loop.args["body"], loop.args["cond"]
    ops = []

    def emit(name: str, like: Value, **args: Any) -> Value:
        ops.append(Op(builtin(name), args, ((result := replace(like),),), loop.origin))
        return result

    unread = _unread(body)
    state = []
    for param, result, initial in zip(body.params, body.results[1:], loop.args["state"]):
        if param in unread and whole_number(cond):
            initial = None
        elif param in unread and initial is not None and _differ(initial, result):
            initial = emit("loops.drop_placeholder", param, x=initial, runs=cond)
        state.append(initial)
    if counted := count_trips(loop):
        loop = loop.with_args(trips=emit("loops.trip_count", Value("trips"), cond=cond, **counted))
    return [*ops, loop.with_args(state=tuple(state))]


def _differ(first: Any, second: Any) -> bool:
    """Whether the declared types say that two values cannot have one shape and dtype."""
    described: list[Any] = [item.type if isinstance(item, Value) else item for item in (first, second)]
    if any(getattr(item, "shape", None) is None for item in described):
        return False
    a, b = described
    sizes_differ = any(m != n and min(m, n) >= 0 for m, n in zip(a.shape, b.shape))
    return bool(a.dtype != b.dtype or len(a.shape) != len(b.shape) or sizes_differ)


def count_trips(loop: Op) -> dict[str, Any] | None:
    """The arguments of `trip_count`, if the loop goes on while a sum that rises by a constant step is negative."""
    body = loop.args["body"]
    indices = Indices(body.ops)
    test = indices.producers.get(body.results[0]) if isinstance(body.results[0], Value) else None
    margin = indices.computed(test) if test and isinstance(test.rule.integers, Inequality) else None
    if margin is None:
        return None
    carries = dict(zip(body.params, zip(body.results[1:], loop.args["state"])))
    step, firsts = 0, []
    for value, factor in margin.terms.items():
        result, initial = carries.get(value, (value, value))
        after = indices.as_sum(result)
        if value in indices.producers or initial is None or after is None or after.terms != {value: 1}:
            return None
        step += factor * after.constant
        firsts.append(initial)
    factors = tuple(margin.terms.values())
    return {"terms": tuple(firsts), "factors": factors, "constant": margin.constant, "step": step} if step > 0 else None

"""Applying one op in a padded trace."""

from collections.abc import Mapping
from typing import Any

from jaxexec._compiler.padding import arithmetic
from jaxexec._core import context
from jaxexec._core.evaluate import Env, RunRegion, apply, bind_results, blaming, closure_of, evaluate, read
from jaxexec._core.ir import Op, Region, Value
from jaxexec._core.padding.context import Padded, Padding, PaddingContext, is_padded, is_symbolic, padding_rule
from jaxexec._core.padding.shapes import BoundsDiffer, SymbolicDim, Unpaddable, bound_of
from jaxexec._core.values import Ragged
from jaxexec.errors import Error


def apply_padded(op: Op, env: Mapping[Value, Any], padding: Padding, run_region: RunRegion = evaluate) -> Env:
    operands = [env[value] for value in op.operands]
    try:
        if is_padded(operands) or is_symbolic(operands):
            return _with_equal_bounds(op, dict(zip(op.operands, operands)), padding, run_region)
        return apply(op, dict(zip(op.operands, padding.plain(operands))), run_region)
    except (Unpaddable, Error, context.NeedsHost) as reason:  # the last two may be due to the bounds alone
        raise Unpaddable(f"{op.origin}: {reason}", op) from reason


def _with_equal_bounds(op: Op, env: Env, padding: Padding, run_region: RunRegion) -> Env:
    """Where the op pairs up axes that are padded to different bounds, the longer is cut down to the shorter."""
    try:
        return _by_rule(op, env, padding, run_region)
    except BoundsDiffer as found:
        smaller, larger = found.smaller, found.larger
        cut = {value: x for value, x in env.items() if type(x) is Padded and larger in x.dims}
        if not isinstance(larger, SymbolicDim) or bound_of(smaller) < 2 or not cut:
            raise
        if any(isinstance(x.value, Ragged) for x in cut.values()):
            raise
    larger.shape_env.guard(smaller, larger)
    larger.shape_env.formulas.is_partial |= not isinstance(smaller, SymbolicDim)
    for value, x in cut.items():
        dims = [smaller if size == larger else size for size in x.dims]
        env[value] = padding.padded(x.value[tuple(slice(bound_of(size)) for size in dims)], dims)
    return _with_equal_bounds(op, env, padding, run_region)


def _by_rule(op: Op, env: Mapping[Value, Any], padding: Padding, run_region: RunRegion) -> Env:
    rule = op.rule
    if op.regions and not rule.padding:
        raise Unpaddable("it has no padding rule")
    context.current().origin = op.origin
    args: dict[str, Any] = {}
    for name, arg in op.args.items():
        args[name] = closure_of(arg, env, run_region) if isinstance(arg, Region) else read(arg, env)
        if isinstance(arg, Value) and rule.params[name].is_list and "Array" in rule.params[name].kinds:
            args[name] = [args[name]]  # as `evaluate.call` gives one tensor to a rule that takes several
    ctx = PaddingContext(op, args, padding)
    handler = padding_rule(op)
    with blaming(op, {}):
        results = arithmetic.on_sizes(ctx)
        if results is None and handler:
            results = handler(ctx)
        elif results is None and is_padded(list(ctx.args.values())):
            unproved = rule.padding[-1].refused(rule.params, op.args) if rule.padding else []
            raise Unpaddable("it has no padding rule" + (f" for its {unproved[0]}" if unproved else ""))
        elif results is None:
            results = ctx.run()
        results = results if isinstance(results, tuple) else (results,)
        if any(any(group) for group in op.results[len(results) :]):
            raise Unpaddable("one of its further results is read")
        return bind_results(op, results)

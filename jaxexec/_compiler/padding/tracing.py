"""Applying one op in a padded trace."""

from collections.abc import Mapping
from typing import Any

from jaxexec._compiler.padding import arithmetic
from jaxexec._core import context
from jaxexec._core.evaluate import Env, RunRegion, apply, bind_results, blaming, evaluate, read
from jaxexec._core.ir import Op, Value
from jaxexec._core.padding.context import Padding, PaddingContext, is_padded, is_symbolic, padding_rule
from jaxexec._core.padding.shapes import Unpaddable
from jaxexec.errors import Error


def apply_padded(op: Op, env: Mapping[Value, Any], padding: Padding, run_region: RunRegion = evaluate) -> Env:
    operands = [env[value] for value in op.operands]
    try:
        if is_padded(operands) or (is_symbolic(operands) and not op.regions):
            return _by_rule(op, env, padding)
        return apply(op, dict(zip(op.operands, padding.plain(operands))), run_region)
    except (Unpaddable, Error, context.NeedsHost) as reason:  # the last two may be due to the bounds alone
        raise Unpaddable(f"{op.origin}: {reason}") from reason


def _by_rule(op: Op, env: Mapping[Value, Any], padding: Padding) -> Env:
    rule = op.rule
    if op.regions:
        raise Unpaddable("branches and loops are not padded")
    context.current().origin = op.origin
    ctx = PaddingContext(op, {name: read(arg, env) for name, arg in op.args.items()}, padding)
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

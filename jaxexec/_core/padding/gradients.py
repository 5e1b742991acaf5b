"""What the padding rules of grad ops share. The forward op's padding rule says which sizes must agree."""

from collections.abc import Callable, Mapping
from typing import Any

from jaxexec._core import context
from jaxexec._core.ir import Op
from jaxexec._core.padding.context import Padded, PaddingContext, dims_of, is_padded, padding_rule
from jaxexec._core.padding.shapes import Unpaddable
from jaxexec._core.registry import Rule, builtin
from jaxexec._core.values import Ragged


def items_in(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def differentiated(ctx: PaddingContext) -> list[str]:
    """The operands whose gradients are the op's results."""
    return [output.removesuffix("_grad") for output in ctx.rule.outputs]


def forward_results(ctx: PaddingContext, forward: Rule, changes: Mapping[str, Any], **implied: Any) -> tuple[Any, ...]:
    """The forward op's padded results. Their gradients among the grad op's operands must have the same sizes."""
    shared = {name: arg for name, arg in ctx.op.args.items() if name in forward.params}
    op = Op(forward, shared | implied, (), ctx.op.origin)
    handler = padding_rule(op)
    if handler is None:
        raise Unpaddable(f"{forward.name} has no padding rule for these attributes")
    args = {name: changes.get(name, ctx.args[name]) for name in shared} | implied
    with context.nested(checking=False):  # the forward op has checked
        results = handler(PaddingContext(op, args, ctx.padding))
    results = results if isinstance(results, tuple) else (results,)
    for number, output in enumerate(forward.outputs):
        is_read = output not in forward.params and output not in ctx.rule.shape_only
        for name in [f"{output}_grad", output][: 1 + is_read]:
            if ctx.args.get(name) is None or (name == output and number >= len(results) and not is_padded(ctx[name])):
                continue
            if number >= len(results):
                raise Unpaddable(f"it reads {name}, which the padding rule of {forward.name} does not give")
            for made, given in zip(items_in(results[number]), items_in(ctx[name]), strict=True):
                if given is not None:
                    ctx.alike(dims_of(made), dims_of(given))
    return results


def gradient_of(ctx: PaddingContext, primal: Any, grad: Any) -> Any:
    """A gradient with its operand's dims. As any result does, it takes the LoD of an operand with the same rows."""
    if isinstance(grad, list):
        return [gradient_of(ctx, *pair) for pair in zip(items_in(primal), grad, strict=True)]
    if grad is None or primal is None:
        return None
    dims = dims_of(primal)
    if not isinstance(grad, Ragged):
        sources = [item for name, arg in ctx.args.items() if ctx.rule.lod in (True, name) for item in items_in(arg)]
        ragged = [item for item in sources if isinstance(item, Padded) and isinstance(item.value, Ragged)]
        if ragged and ragged[0].dims[:1] == dims[:1]:
            grad = ragged[0].value.with_data(grad)
    return ctx.padding.padded(grad, dims)


def zero_filled(forward: str, fills: Mapping[str, float] | None = None, **implied: Any) -> Callable[..., Any]:
    """The padding rule of a grad op that is exact if all padded regions hold 0, or else what `fills` says.

    `implied` are arguments of the forward op that the grad op lacks.
    """

    def padded(ctx: PaddingContext) -> Any:
        forward_results(ctx, builtin(forward), {}, **implied)
        read = [name for name in ctx.args if name not in ctx.rule.shape_only]
        grads = ctx.run(**{name: ctx.padding.filled(ctx[name], (fills or {}).get(name, 0)) for name in read})
        return tuple(gradient_of(ctx, ctx[name], grad) for name, grad in zip(differentiated(ctx), grads))

    return padded

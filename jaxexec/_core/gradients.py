"""Grad rules that are derived from forward rules with `jax.vjp`."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from jaxexec._core import context
from jaxexec._core.padding.context import Padded, PaddingContext
from jaxexec._core.padding.gradients import differentiated, forward_results, gradient_of, items_in
from jaxexec._core.padding.shapes import Unpaddable
from jaxexec._core.registry import Rule, builtin, register, registered, rules
from jaxexec._core.signatures import Param
from jaxexec._core.traits import ChannelsLast, Pads, Vjp
from jaxexec._core.values import Ragged, Structured, dense


def gradient(forward: str, operands: str = "", *, wrt: str = "", name: str = "") -> None:
    """Declare the grad op of a rule that is registered already. It is `grad=Vjp(operands, wrt, name)` on that rule."""
    register(replace(derive(registered(forward) or rules()[forward], Vjp(operands, wrt, name)), builtin=False))


def find_rule(name: str) -> Rule | None:
    """The rule for an op of a program. A grad op that has none gets one with the default operands."""
    found = registered(name)
    if found and found.forward and (forward := registered(found.forward.name)) and forward is not found.forward:
        # The forward rule was replaced, so the gradient must follow it. The op keeps its operands and results.
        operands = [param.name for param in found.params.values() if param.positional]
        wrt = [output.removesuffix("_grad") for output in found.outputs]
        return derive(forward, Vjp(" ".join(operands), " ".join(wrt), name))
    if found is None and (plain := registered(name.removesuffix("_grad"))):
        return derive(plain, Vjp())
    return found


def derive(forward: Rule, vjp: Vjp) -> Rule:
    operands, wrt = vjp.operands.split(), vjp.wrt.split()
    positional = [param for param in forward.params.values() if param.positional]
    tensors = [param.name for param in positional if not param.static and param.kinds & {"Array", "Ragged"}]
    cotangents = [f"{output}_grad" for output in forward.outputs]
    if not operands:
        operands = [*tensors, cotangents[0], *(param.name for param in positional if param.name not in tensors)]
    wrt = wrt or [tensor for tensor in tensors if tensor in operands]

    params = {}
    for word in [*operands, *forward.params, *cotangents]:
        param = forward.params.get(word) or Param(word, frozenset(["Array"]), False, False, True, None)
        params[word] = replace(param, positional=word in operands)

    def function(**args: Any) -> Any:
        return pull_back(forward, args, wrt)

    unread = [word for word in operands if word not in forward.params and word not in cotangents]
    is_padded = forward.elementwise or (forward.padding and not forward.name.endswith("_grad"))
    padding = Pads(partial(_padded_pull_back, forward), " ".join(params))
    return Rule(
        vjp.name or f"{forward.name}_grad",
        function,
        builtin=forward.builtin,
        outputs=tuple(f"{word}_grad" for word in wrt),
        shape_only=(*unread, *wrt) if vjp.linear else tuple(unread),
        host=forward.host,
        random=forward.random,
        padding=(padding,) if is_padded else (),
        layout=forward.layout if isinstance(forward.layout, ChannelsLast) else None,
        autocast=(*forward.autocast, cotangents[0]) if forward.autocast else (),
        merging="never" if forward.merging == "never" else "always",
        forward=forward,
        declared=params,
    )


def pull_back(forward: Rule, args: Mapping[str, Any], wrt: list[str]) -> tuple[Any, ...]:
    """The gradients of `wrt`, given the forward rule's arguments and its outputs' gradients. A missing one is zero."""
    primals = {name: value for name, value in args.items() if name in forward.params}
    given = {
        number: args[f"{name}_grad"]
        for number, name in enumerate(forward.outputs)
        if args.get(f"{name}_grad") is not None
    }
    varied = {name: _data(primals[name]) for name in wrt if _is_inexact(primals.get(name))}

    def run(varied: dict[str, Any]) -> dict[int, Any]:
        with context.nested(checking=False):  # the forward op has checked
            results = forward.function(**primals | {name: _like(primals[name], data) for name, data in varied.items()})
        results = results if isinstance(results, tuple) else (results,)
        return {number: _data(results[number]) for number in given if _is_inexact(results[number])}

    outputs, back = jax.vjp(run, varied)
    (grads,) = back({number: _cotangent(given[number], output) for number, output in outputs.items()})
    # Paddle's complex gradient is the conjugate of JAX's.
    grads = jax.tree.map(jnp.conj, grads)
    zeros = {name: jax.tree.map(jnp.zeros_like, _data(primals.get(name))) for name in wrt if name not in grads}
    return tuple(_like(primals.get(name), (grads | zeros)[name]) for name in wrt)


def as_derived(forward: str) -> Callable[[PaddingContext], Any]:
    """The padding rule of a written grad op that gives what one derived from that forward rule would."""

    def padded(ctx: PaddingContext) -> Any:
        if not all(_is_inexact(ctx.padding.plain(ctx[name])) for name in differentiated(ctx)):
            raise Unpaddable("it gives the gradient of integers")
        return _padded_pull_back(builtin(forward), ctx)

    return padded


def _padded_pull_back(forward: Rule, ctx: PaddingContext) -> tuple[Any, ...]:
    """Differentiates the forward op's padding rule. The padded regions add only products of 0 and finite numbers."""
    padding, wrt = ctx.padding, differentiated(ctx)
    primals = {name: _finite(ctx, name) for name in forward.params if name in ctx.args}
    given = [name for output in forward.outputs if (name := f"{output}_grad") in ctx.args]
    cotangents = {name: _data(padding.plain(padding.filled(ctx[name], 0))) for name in given}

    def function(**varied: Any) -> tuple[Any, ...]:
        changes = primals | {name: _holding(primals[name], value) for name, value in varied.items()}
        return tuple(map(padding.plain, forward_results(ctx, forward, changes)))

    args = {name: padding.plain(primals[name]) for name in wrt if name in primals} | cotangents
    grads = pull_back(replace(forward, function=function, declared=forward.params), args, wrt)
    return tuple(gradient_of(ctx, ctx.args.get(name), grad) for name, grad in zip(wrt, grads))


def _finite(ctx: PaddingContext, name: str) -> Any:
    """A forward operand with 1 in its padded regions, or all zeros if only its shape may be read."""
    value, plain = ctx[name], ctx.padding.plain(ctx[name])
    if any(isinstance(dense(item), Structured) for item in items_in(plain)):
        raise Unpaddable(f"its {name} is not a dense tensor")
    if name in ctx.rule.shape_only:
        return _holding(value, _like(plain, jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), _data(plain))))
    return value if ctx.rule.params[name].static or not _is_inexact(plain) else ctx.padding.filled(value, 1)


def _holding(model: Any, value: Any) -> Any:
    """The value with the dims of the model."""
    if isinstance(model, list):
        return [_holding(*pair) for pair in zip(model, value)]
    return Padded(value, model.dims) if isinstance(model, Padded) else value


def _data(value: Any) -> Any:
    return [dense(item) for item in value] if isinstance(value, list) else dense(value)


def _like(model: Any, data: Any) -> Any:
    if isinstance(model, list):
        return [_like(*pair) for pair in zip(model, data)]
    return model.with_data(data) if isinstance(model, Ragged) else data


def _is_inexact(value: Any) -> bool:
    leaves = jax.tree.leaves(_data(value))
    return bool(leaves) and all(jnp.issubdtype(jnp.result_type(leaf), jnp.inexact) for leaf in leaves)


def _cotangent(grad: Any, output: Any) -> Any:
    if isinstance(output, list):
        return [_cotangent(*pair) for pair in zip(grad if isinstance(grad, list) else [grad], output, strict=True)]
    if grad is None:
        return jnp.zeros_like(output)
    return jnp.conj(jnp.asarray(grad)).astype(output.dtype).reshape(output.shape)

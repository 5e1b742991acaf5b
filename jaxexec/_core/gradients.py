"""Grad rules that are derived from forward rules with `jax.vjp`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp

from jaxexec._core import context
from jaxexec._core.registry import Rule, register, rules
from jaxexec._core.signatures import Param
from jaxexec._core.traits import ChannelsLast, Vjp
from jaxexec._core.values import Ragged, dense


def gradient(forward: str, operands: str = "", *, wrt: str = "", name: str = "") -> None:
    """Declare the grad op of a rule that is registered already. It is `grad=Vjp(operands, wrt, name)` on that rule."""
    register(replace(derive(rules()[forward], Vjp(operands, wrt, name)), builtin=False))


def find_rule(name: str) -> Rule | None:
    """The rule for an op of a program. A grad op that has none gets one with the default operands."""
    known = rules()
    found = known.get(name)
    if found and found.forward and (forward := known[found.forward.name]) is not found.forward:
        # The forward rule was replaced, so the gradient must follow it. The op keeps its operands and results.
        operands = [param.name for param in found.params.values() if param.positional]
        wrt = [output.removesuffix("_grad") for output in found.outputs]
        return derive(forward, Vjp(" ".join(operands), " ".join(wrt), name))
    if found is None and (plain := known.get(name.removesuffix("_grad"))):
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

    return Rule(
        vjp.name or f"{forward.name}_grad",
        function,
        builtin=forward.builtin,
        outputs=tuple(f"{word}_grad" for word in wrt),
        shape_only=tuple(word for word in operands if word not in forward.params and word not in cotangents),
        host=forward.host,
        random=forward.random,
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

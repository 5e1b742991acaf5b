"""Elementwise ops that have no step of their own. Each primitive that JAX traces the rule to becomes a step."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from typing import Any

import jax
import numpy as np

from jaxexec._core import context
from jaxexec._core.jaxprs import inner_jaxprs, is_literal
from jaxexec._core.registry import builtin
from jaxexec._core.values import aligned_shape
from jaxexec._passes.rewrite import Declined

from .elementwise import combined, power, step
from .gradients import summed_to
from .integers import number
from .masks import NOT, where
from .table import Lazy, broadcast, lowers, require

_WITH_GRADIENTS = """
    expm1 log1p log10 tan atan logit tanh_shrink softsign hardshrink softshrink thresholded_relu stanh soft_relu lerp
    masked_fill sigmoid_cross_entropy_with_logits log_loss kldiv_loss huber_loss hinge_loss
"""
_ONLY_GRADIENTS = """
    exp log log2 sqrt rsqrt reciprocal square abs sin cos erf floor ceil round pow clip logsigmoid elu selu celu
    softplus divide maximum minimum where bce_loss
"""
_STEPS = "exp expm1 log log1p sqrt square abs sign floor ceil sin cos tan atan tanh"  # named as the primitives are
_TYPES = ("float32", "bool")  # steps hold truth as the floats 1 and 0
_CALLS = ("jit", "pjit", "custom_jvp_call")


def _unary(*steps: Any) -> Callable[[Lazy], Lazy]:
    return lambda x: x.then(*steps)


def _chosen(condition: Lazy, otherwise: Lazy, then: Lazy) -> Lazy:
    if condition.constant is None:
        return where(condition, then, otherwise)
    return then if condition.constant else otherwise


_PRIMITIVES: dict[str, Callable[..., Lazy]] = {
    **{name: _unary(step(name)) for name in _STEPS.split()},
    "logistic": _unary(step("sigmoid")),
    "neg": _unary(step("multiply", -1)),
    "not": _unary(NOT),
    "one_minus_square": _unary(step("square"), step("subtract_from", 1)),
    "add": partial(combined, "add"),
    "add_any": partial(combined, "add"),
    "sub": partial(combined, "subtract"),
    "mul": partial(combined, "multiply"),
    "div": partial(combined, "divide"),
    "pow": partial(combined, "power"),
    "max": partial(combined, "maximum"),
    "min": partial(combined, "minimum"),
    "and": partial(combined, "multiply"),
    "or": partial(combined, "maximum"),
    "eq": partial(combined, "equal"),
    "ne": lambda x, y: combined("equal", x, y).then(NOT),
    "lt": partial(combined, "less"),
    "le": partial(combined, "less_equal"),
    "gt": lambda x, y: combined("less", y, x),
    "ge": lambda x, y: combined("less_equal", y, x),
    "select_n": _chosen,
}


@dataclass(frozen=True, eq=False)
class _Term:
    """A function of other terms, or else an argument's name or a number."""

    source: Callable[..., Lazy] | str | float
    operands: Sequence[_Term] = ()


def _decline(primitive: str, *operands: Lazy) -> Lazy:
    raise Declined(f"no step computes its {primitive}")


def _term_of(equation: Any, operands: list[_Term]) -> _Term:
    name, given, made = equation.primitive.name, [one.aval for one in equation.invars], equation.outvars[0].aval
    is_constant = isinstance(operands[0].source, float) if operands else False
    if name == "convert_element_type" and made.dtype == np.float32 and (is_constant or given[0].dtype.name in _TYPES):
        return operands[0]
    if name in ("broadcast_in_dim", "reshape") and given[0].shape in ((), made.shape):
        return operands[0]
    if all(one.dtype.name in _TYPES for one in (*given, made)):
        if name == "integer_pow":
            return _Term(partial(power, y=equation.params["y"]), operands)
        if name in _PRIMITIVES:
            return _Term(_PRIMITIVES[name], operands)
    return _Term(partial(_decline, name))  # only if a result needs it


def _terms_of(jaxpr: Any, inputs: Sequence[_Term]) -> list[_Term]:
    terms = dict(zip([*jaxpr.constvars, *jaxpr.invars], inputs, strict=True))

    def read(atoms: Sequence[Any]) -> list[_Term]:
        return [_Term(float(atom.val)) if is_literal(atom) else terms[atom] for atom in atoms]

    for equation in jaxpr.eqns:
        operands = read(equation.invars)
        if equation.primitive.name in _CALLS:
            terms.update(zip(equation.outvars, _terms_of(next(inner_jaxprs(equation)), operands)))
        else:
            terms.update(dict.fromkeys(equation.outvars, _term_of(equation, operands)))
    return read(jaxpr.outvars)


@lru_cache(256)
def _formula(name: str, tensors: tuple[tuple[str, Any], ...], **others: Any) -> tuple[list[_Term], Counter[_Term]]:
    """The rule's results, and how often each term is read."""
    names = [word for word, _ in tensors]
    with context.entering(context.RuleContext(tracing=True)) as inner:
        traced = jax.make_jaxpr(lambda *arrays: builtin(name).function(**dict(zip(names, arrays)), **others))
        closed = traced(*(example for _, example in tensors))
    require(not inner.messages, "no step checks its input")
    results = _terms_of(closed.jaxpr, [*(_Term(float(value)) for value in closed.consts), *map(_Term, names)])
    reads, waiting = Counter[_Term](), list(results)
    while waiting:
        reads[term := waiting.pop()] += 1
        waiting += term.operands if reads[term] == 1 else ()
    return results, reads


def _aligned(tensors: dict[str, Lazy], axis: int) -> dict[str, Lazy]:
    rank = max(x.ndim for x in tensors.values())
    return {name: x.reshape(aligned_shape(x.shape, axis, rank)) for name, x in tensors.items()}


def by_formula(name: str, /, axis: int = -1, **args: Any) -> Iterator[Lazy]:
    rule = builtin(name)
    given = {word: arg for word, arg in args.items() if isinstance(arg, Lazy)}
    require(all(x.dtype.name in _TYPES for x in given.values()), "one of its operands is of another type")
    scalars = {word: x.reshape() for word, x in given.items() if "Scalar" in rule.params[word].kinds}
    tensors = _aligned({word: x for word, x in given.items() if word not in scalars}, axis)
    shape = broadcast(*(x.shape for x in tensors.values()))
    if rule.forward:  # its rule would reshape a gradient of another shape, and not broadcast it
        given[f"{rule.forward.outputs[0]}_grad"].shaped_as(shape)
    # With two elements, a rule that sums or mixes them shows that it does.
    examples = ((word, jax.ShapeDtypeStruct(() if word in scalars else (2,), x.dtype)) for word, x in given.items())
    results, reads = _formula(name, tuple(examples), **{word: args[word] for word in args if word not in given})

    @cache
    def computed(term: _Term) -> Lazy:
        if isinstance(term.source, float):
            return number(term.source, np.float32)
        if isinstance(term.source, str):
            made = (tensors | scalars)[term.source].astype(np.float32)
        else:
            made = term.source(*map(computed, term.operands))
        return made.shared() if reads[term] > 1 else made

    for output, result in zip(rule.outputs, results):
        made = computed(result).broadcast_to(shape)
        if output.endswith("_grad") and (operand := given.get(output.removesuffix("_grad"))):
            made = summed_to(made, operand, axis)
        yield made


@lowers("elementwise_pow_grad")
def elementwise_pow_grad(x: Lazy, y: Lazy, out_grad: Lazy, axis: int) -> Iterator[Lazy]:
    """Paddle writes `x**2` in this way. The formula for an exponent that is a number can multiply instead."""
    general = by_formula("elementwise_pow_grad", axis, x=x, y=y, out_grad=out_grad)
    if y.constant is not None and y.count == 1 and y.ndim <= x.ndim:
        yield from by_formula("pow_grad", x=x, out_grad=out_grad.shaped_as(x.shape), y=y.constant)
        next(general)
    yield from general


for _name in ["sign", *_WITH_GRADIENTS.split(), *map("{}_grad".format, (_WITH_GRADIENTS + _ONLY_GRADIENTS).split())]:
    lowers(_name, any_type="condition mask")(partial(by_formula, _name))

"""Cutting a very long computation into functions that XLA does not inline. It stays one executable.

On the CPU, XLA orders the kernels of a function by comparing their buffers, which takes time cubic in their number:
under a second for 1,000 kernels, and twenty for 5,000. It orders each function that is called on its own.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import jax

from jaxexec._backends.cpu_xla.liveness import is_fused, variables

if TYPE_CHECKING:
    from jax.extend import core

LONGEST_WHOLE = 1000  # unfused equations; a cut keeps its two sides from fusing or overlapping, so most models get none
LONGEST_PIECE = 200


def in_pieces(stage: Any, sharding: Any) -> Any:
    """A segment's `jax.stages.Traced`, or one in pieces that takes and gives the same."""
    whole = stage.jaxpr.jaxpr
    if whole.effects or sum(map(_is_kernel, whole.eqns)) <= LONGEST_WHOLE:
        return stage
    from jax.experimental.xla_metadata import set_xla_metadata
    from jax.extend import core

    def segment(*args: Any) -> Any:
        env = dict(zip([*whole.constvars, *whole.invars], [*stage.jaxpr.consts, *jax.tree.leaves(args)]))
        for piece in _pieces(whole):
            call = jax.jit(core.jaxpr_as_fun(core.ClosedJaxpr(piece, ())))
            first, *others = call(*(env[var] for var in piece.invars))
            env.update(zip(piece.outvars, [set_xla_metadata(first, inlineable="false"), *others]))  # marks the call
        results = [atom.val if isinstance(atom, core.Literal) else env[atom] for atom in whole.outvars]
        return jax.tree.unflatten(jax.tree.structure(stage.out_info), results)

    segment.__name__ = stage.fun_name
    shapes = jax.tree.map(lambda arg: jax.ShapeDtypeStruct(arg.shape, arg.dtype, sharding=sharding), stage.args_info[0])
    return jax.jit(segment, donate_argnums=1, out_shardings=sharding).trace(*shapes)


def _is_kernel(equation: core.JaxprEqn) -> bool:
    return not is_fused(equation) or equation.primitive.name.startswith("reduce")


def _runs(equations: Sequence[core.JaxprEqn]) -> Iterator[list[core.JaxprEqn]]:
    run: list[core.JaxprEqn] = []
    kernels = 0
    for equation in equations:
        kernels += _is_kernel(equation)
        if kernels > LONGEST_PIECE:
            yield run
            run, kernels = [], 1
        run.append(equation)
    yield run


def _pieces(whole: core.Jaxpr) -> list[core.Jaxpr]:
    """In order. Each gives what a later one, or the caller, reads."""
    pieces, later = [], set(variables(whole.outvars))
    for run in reversed(list(_runs(whole.eqns))):
        made = dict.fromkeys(var for equation in run for var in equation.outvars)
        read = dict.fromkeys(var for equation in run for var in variables(equation.invars) if var not in made)
        if results := [var for var in made if var in later]:
            names = whole.debug_info.with_unknown_names()
            pieces.append(whole.replace(constvars=[], invars=list(read), outvars=results, eqns=run, debug_info=names))
            later.update(read)
    return pieces[::-1]

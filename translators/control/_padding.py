"""Padding rules of branches and loops. A variable of the state must have the same sizes on every path."""

from collections.abc import Callable
from typing import Any

from jaxexec._core.padding.context import Padded, PaddingContext, dims_of
from jaxexec._core.padding.shapes import Unpaddable
from jaxexec._core.values import Ragged


def branch(ctx: PaddingContext) -> Any:
    return _with_state(ctx, ("then", "otherwise"), carries=False)


def loop(ctx: PaddingContext) -> Any:
    return _with_state(ctx, ("body",), carries=True)


def choice(ctx: PaddingContext) -> Any:
    ctx.only("xs")
    first, *others = (x for x in ctx["xs"] if x is not None)
    for other in others:
        _require_alike(ctx, first, other)
    return ctx.result(dims_of(first))


def _with_state(ctx: PaddingContext, bodies: tuple[str, ...], carries: bool) -> Any:
    """XLA's control flow carries the whole arrays, and each body gets their sizes back."""
    ctx.only("state")
    padding, state = ctx.padding, ctx["state"]
    after: list[Any] = list(state) if carries else [None] * len(state)  # for each variable, a value with its sizes

    def sized(value: Any, like: Any) -> Any:
        return padding.padded(value, like.dims) if isinstance(like, Padded) else value

    def wrapped(body: Callable[..., list[Any]]) -> Callable[..., list[Any]]:
        def run(*given: Any) -> list[Any]:
            results = body(*map(sized, given, after if carries else state))
            extra = len(results) - len(state)
            for result in results[:extra]:
                ctx.fixed(dims_of(result))
            for number, result in enumerate(results[extra:]):
                _require_alike(ctx, after[number], result)
                after[number] = result if after[number] is None else after[number]
            return list(padding.plain(results))

        return run

    (results,) = ctx.run(**{name: wrapped(ctx[name]) for name in bodies})
    return list(map(sized, results, after))


def _require_alike(ctx: PaddingContext, earlier: Any, later: Any) -> None:
    if any(isinstance(value, Padded) and isinstance(value.value, Ragged) for value in (earlier, later)):
        raise Unpaddable("it carries sequences")
    if earlier is not None and later is not None and (isinstance(earlier, Padded) or isinstance(later, Padded)):
        if len(dims_of(earlier)) != len(dims_of(later)):
            raise Unpaddable("a variable changes its rank in it")
        for sizes in zip(dims_of(earlier), dims_of(later)):
            ctx.same(*sizes)

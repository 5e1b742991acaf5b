"""Padding rules of the sequence ops. They go by the LoD offsets, so they never read rows past the last sequence."""

from typing import Any

from jaxexec._core.padding.context import PaddingContext, items_of
from jaxexec._core.padding.shapes import Dim, Unpaddable, bound_of
from jaxexec._core.values import Ragged, dense


def _sequences(ctx: PaddingContext, name: str) -> tuple[Dim, Dim]:
    """An operand's number of rows and of sequences."""
    value = ctx.padding.plain(ctx[name])
    if not isinstance(value, Ragged):
        raise Unpaddable(f"its {name} has no LoD")
    rows, *others = ctx.dims(name)
    ctx.fixed(others)
    return rows, ctx.padding.count_of(value.offsets[-1])


def _with_rows(ctx: PaddingContext, rows: Dim, count: int = 1) -> tuple[Any, ...]:
    return tuple(ctx.padding.padded(result, [rows, *dense(result).shape[1:]]) for result in ctx.run()[:count])


def row_for_row(ctx: PaddingContext) -> Any:
    ctx.only("x")
    return _with_rows(ctx, _sequences(ctx, "x")[0])


def recurrent(ctx: PaddingContext) -> Any:
    ctx.only("input", "h0", "c0")
    rows, count = _sequences(ctx, "input")
    for start in ("h0", "c0"):
        if ctx.args.get(start) is not None:
            ctx.same(ctx.dims(start)[0], count)
    return _with_rows(ctx, rows, 1 + (ctx.op.name == "lstm"))


def crf_decoding(ctx: PaddingContext) -> Any:
    ctx.only("emission", "label")
    rows, _ = _sequences(ctx, "emission")
    if ctx["label"] is not None:
        ctx.same(ctx.dims("label")[0], rows)
    return _with_rows(ctx, rows)


def sequence_pool(ctx: PaddingContext) -> Any:
    return _with_rows(ctx, _sequences(ctx, "x")[1])


def sequence_expand_as(ctx: PaddingContext) -> Any:
    rows, count = _sequences(ctx, "y")
    ctx.same(ctx.dims()[0], count)
    ctx.fixed(ctx.dims()[1:])
    return _with_rows(ctx, rows)


def lod_reset(ctx: PaddingContext) -> Any:
    ctx.same(ctx.dims()[0], _sequences(ctx, "y")[0])
    return ctx.result(ctx.dims())


def sequence_mask(ctx: PaddingContext) -> Any:
    (width,) = items_of(ctx["max_len"])
    if bound_of(width) < 0:
        raise Unpaddable("its width is the longest of the lengths")
    return ctx.result([*ctx.dims(), width], max_len=bound_of(width))

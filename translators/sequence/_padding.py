"""Padding rules of the sequence ops. They go by the LoD offsets, so they never read rows past the last sequence."""

from __future__ import annotations

from typing import Any

from jaxexec._core.padding.context import Site, pads
from jaxexec._core.padding.shapes import Dim, Unpaddable
from jaxexec._core.values import Ragged, dense


def _sequences(site: Site, name: str) -> tuple[Dim, Dim]:
    """An operand's number of rows and of sequences."""
    value = site.padding.plain(site[name])
    if not isinstance(value, Ragged):
        raise Unpaddable(f"its {name} has no LoD")
    rows, *others = site.dims(name)
    site.fixed(others)
    site.padding.couple(rows)
    return rows, site.padding.count_of(value.offsets[-1])


def _with_rows(site: Site, rows: Dim, count: int = 1) -> tuple[Any, ...]:
    return tuple(site.padding.padded(result, [rows, *dense(result).shape[1:]]) for result in site.run()[:count])


@pads("sequence_softmax sequence_conv sequence_reverse row_conv", "filter context_length context_start")
def row_for_row(site: Site) -> Any:
    site.only("x")
    return _with_rows(site, _sequences(site, "x")[0])


@pads("gru", "h0 weight bias is_reverse gate_activation activation origin_mode")
@pads("lstm", "h0 c0 weight bias is_reverse gate_activation cell_activation candidate_activation use_peepholes")
def recurrent(site: Site) -> Any:
    site.only("input", "h0", "c0")
    rows, count = _sequences(site, "input")
    for start in ("h0", "c0"):
        if site.args.get(start) is not None:
            site.same(site.dims(start)[0], count)
    return _with_rows(site, rows, 1 + (site.op.name == "lstm"))


@pads("crf_decoding", "label")
def crf_decoding(site: Site) -> Any:
    site.only("emission", "label")
    rows, _ = _sequences(site, "emission")
    if site["label"] is not None:
        site.same(site.dims("label")[0], rows)
    return _with_rows(site, rows)


@pads("sequence_pool", "pooltype pad_value")
def sequence_pool(site: Site) -> Any:
    return _with_rows(site, _sequences(site, "x")[1])


@pads("sequence_expand_as")
def sequence_expand_as(site: Site) -> Any:
    rows, count = _sequences(site, "y")
    site.same(site.dims()[0], count)
    site.fixed(site.dims()[1:])
    return _with_rows(site, rows)


@pads("lod_reset", "y target_lod append")
def lod_reset(site: Site) -> Any:
    site.same(site.dims()[0], _sequences(site, "y")[0])
    return site.result(site.dims())

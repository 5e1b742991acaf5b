"""Filters that are trained or computed, and so are packed on every call."""

import math

from jaxexec._backends.cpu_native.library import Dot, library
from jaxexec._backends.cpu_native.narrow_packing import Bfloat16
from jaxexec._core import context

from .table import Lazy, Packed, Packing


def permitted_dot() -> Dot | None:
    """That of bfloat16, if the op is to run in it."""
    return library().dot_of("bfloat16") if context.current().origin.runs_in.startswith("bfloat16") else None


def packed_filter(filter: Lazy, packing: Packing, order: str = "plain") -> Packed:
    """With any order but the plain one, the filter's first two axes change places."""
    view = filter.reshape(packing.groups, -1, filter.shape[1], math.prod(filter.shape[2:]))
    view = view if order == "plain" else view.swapaxes(1, 2)
    fields = {"mode": order, "panel": packing.panel}
    if not (dot := permitted_dot()):
        return Packed(Lazy.computed_by("pack_filter", [packing.size], view, **fields), packing)
    form = Bfloat16(packing, dot)
    return Packed(
        Lazy.computed_by("pack_filter_bfloat16", [form.size], view, dot=dot.code, **fields), form, is_exact=False
    )

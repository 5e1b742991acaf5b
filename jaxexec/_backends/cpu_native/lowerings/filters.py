"""Filters that are trained or computed, and so are packed on every call."""

import math

from jaxexec._backends.cpu_native.narrow_packing import Bfloat16

from .dots import permitted_dot
from .table import Lazy, Packed, Packing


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

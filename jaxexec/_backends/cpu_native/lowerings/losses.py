"""Norms, and the losses and metrics that check their input. Other losses are in `formulas.py`."""

from collections.abc import Iterator

import numpy as np

from .checks import ensured, probabilities
from .creation import size_of
from .elementwise import combined, step
from .gradients import with_axes
from .integers import exactly, number, whole
from .masks import where
from .reductions import counted, reduced, total
from .table import Lazy, lowers, require


@lowers("bce_loss")
def bce_loss(x: Lazy, label: Lazy) -> Lazy:
    x = probabilities(x, "a probability is out of range: it must be from 0 to 1").shared()
    hit = combined("multiply", x.then(step("log"), step("maximum", -100)), label.shared())
    miss = x.then(step("multiply", -1), step("log1p"), step("maximum", -100))
    return combined("subtract", combined("multiply", miss, label.then(step("subtract", 1))), hit)


@lowers("accuracy", any_type="indices label")
def accuracy(indices: Lazy, label: Lazy) -> Iterator[Lazy]:
    require(indices.ndim == 2, "its indices are not a matrix")
    rows, label = indices.shape[0], whole(label).shared().reshape(indices.shape[0], 1)
    label = ensured(label, exactly("less", number(-1, label.dtype), label, bool), "a label is negative")
    hits = reduced(exactly("equal", whole(indices), label, bool).astype(np.float32), [1], "max").shared()
    yield combined("divide", reduced(hits, [0], "sum"), counted([rows])).reshape()
    yield total(hits.astype(np.int32), [], np.int32, False, True)
    yield size_of(rows).astype(np.int32)


def _sum_of_squares(x: Lazy) -> Lazy:
    return reduced(x.then(step("square")), range(x.ndim), "sum")


lowers("squared_l2_norm")(lambda x: _sum_of_squares(x).reshape(1))


@lowers("clip_by_norm")
def clip_by_norm(x: Lazy, max_norm: float) -> Lazy:
    length = _sum_of_squares(x.shared()).then(step("sqrt")).shared()
    is_short, share = (length.then(step(kind, max_norm)) for kind in ("less_equal", "divide_into"))
    return combined("multiply", x, where(is_short, number(1, np.float32), share))


@lowers("p_norm", "epsilon", porder=[1, 2])
def p_norm(x: Lazy, porder: float, axis: int, keepdim: bool, asvector: bool) -> Lazy:
    out = total(x.then(step("square" if porder == 2 else "abs")), [axis], None, keepdim, asvector)
    return out.then(step("sqrt")) if porder == 2 else out


@lowers("p_norm_grad", "keepdim", porder=[1, 2])
def p_norm_grad(x: Lazy, out: Lazy, out_grad: Lazy, porder: float, axis: int, epsilon: float, asvector: bool) -> Lazy:
    norm, grad = (with_axes(one, x, [axis], asvector)[0] for one in (out, out_grad))
    if porder == 2:
        return combined("multiply", combined("divide", x, norm.then(step("add", epsilon))), grad)
    return combined("multiply", x.then(step("sign"), step("divide", 1 + epsilon)), grad)

"""A scale and a shift that are learned numbers, and their gradients."""

from collections.abc import Iterator

import numpy as np

from .elementwise import with_operand
from .table import Lazy, lowers


@lowers("native.scalar_affine", "data_format")
def scalar_affine(x: Lazy, scale: Lazy, shift: Lazy) -> Iterator[Lazy]:
    numbers = [number.shared().reshape() for number in (scale, shift)]
    yield x.then(*(with_operand(kind, x, number) for kind, number in zip(("multiply", "add"), numbers)))
    terms = Lazy.dense((2,))
    for place, number in enumerate(numbers):
        number.write_to(terms[place,])
    yield terms


@lowers("native.scalar_affine_grad", "data_format", heavy=True)
def scalar_affine_grad(
    x: Lazy,
    out_grad: Lazy,
    scale: Lazy,
    terms: Lazy | None,
    outer_scale: Lazy | None,
    activation: str,
    negative_slope: float,
) -> tuple[Lazy, ...]:
    order = x.order
    grad, flat = (z.shaped_as(x.shape).laid_out(order).permuted(order).reshape(-1) for z in (out_grad, x))
    neutral = Lazy.of(np.array([1, 0], np.float32))
    numbers = (terms or neutral).laid_out(), scale.reshape(1), (outer_scale or neutral[:1,]).reshape(1)
    x_grad, *others = Lazy.all_computed_by(
        "scalar_affine_grad",
        [flat.shape, *[(1,)] * 4],
        grad,
        flat,
        *numbers,
        mode=activation,
        numbers=(negative_slope,),
    )
    return x_grad.reshape(x.permuted(order).shape).unpermuted(order), *others

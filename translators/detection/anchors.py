"""Anchor boxes: the same few boxes, repeated at each cell of a feature map."""

import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxexec.rules import Array, DType, OpError, namespace, rule

from ..tensor.creation import namespace_for


def cell_numbers(height: int, width: int, dtype: DType, xp: Any = jnp) -> Array:
    """The column and the row of each cell of a map, as [height, width, 2]."""
    return xp.stack(xp.meshgrid(xp.arange(width, dtype=dtype), xp.arange(height, dtype=dtype)), -1)


def _cells(input: Array, xp: Any = jnp) -> Array:
    return cell_numbers(input.shape[2], input.shape[3], input.dtype, xp)[:, :, None]


def _extent(tensor: Array, dtype: DType, xp: Any = jnp) -> Array:
    return xp.asarray([tensor.shape[3], tensor.shape[2]], dtype)


def _steps(input: Array, image: Array, step_w: float, step_h: float, xp: Any = jnp) -> Array:
    if step_w == 0 or step_h == 0:
        return _extent(image, input.dtype, xp) / _extent(input, input.dtype, xp)
    return xp.asarray([step_w, step_h], input.dtype)


def _around(centers: Array, sizes: Sequence[tuple[float, float]]) -> Array:
    xp = namespace(centers)
    half = xp.asarray(sizes, centers.dtype) / 2
    return xp.concatenate([centers - half, centers + half], -1)


def _with_variances(boxes: Array, variances: Sequence[float]) -> tuple[Array, Array]:
    xp = namespace(boxes)
    return boxes, xp.broadcast_to(xp.asarray(variances, boxes.dtype), boxes.shape).copy()


def _stretched(size: float, ratio: float) -> tuple[float, float]:
    return size * math.sqrt(ratio), size / math.sqrt(ratio)


@rule("prior_box", outputs=("out", "var"), shape_only=("input", "image"), lod=False)
def prior_box(
    input: Array,
    image: Array,
    *,
    min_sizes: Sequence[float],
    max_sizes: Sequence[float] = (),
    aspect_ratios: Sequence[float] = (),
    variances: Sequence[float] = (),
    flip: bool = True,
    clip: bool = True,
    step_w: float = 0.0,
    step_h: float = 0.0,
    offset: float = 0.5,
    min_max_aspect_ratios_order: bool = False,
) -> tuple[Array, Array]:
    if max_sizes and len(max_sizes) != len(min_sizes):
        raise OpError(f"it has {len(min_sizes)} min_sizes and {len(max_sizes)} max_sizes, which must be as many")
    ratios = [1.0]
    for ratio in aspect_ratios:
        if all(abs(ratio - known) >= 1e-6 for known in ratios):
            ratios += [ratio, 1 / ratio] if flip else [ratio]
    sizes = []
    for number, size in enumerate(min_sizes):
        shapes = [_stretched(size, ratio) for ratio in ratios]
        if max_sizes:
            side = math.sqrt(size * max_sizes[number])
            shapes.insert(1 if min_max_aspect_ratios_order else len(shapes), (side, side))
        sizes += shapes
    is_plain = input.dtype == np.float32 and all(isinstance(size, int) for size in image.shape[2:])
    xp = namespace_for([*input.shape[2:], len(sizes), 4]) if is_plain else jnp
    centers = (_cells(input, xp) + offset) * _steps(input, image, step_w, step_h, xp)
    boxes = _around(centers, sizes) / xp.tile(_extent(image, input.dtype, xp), 2)
    return _with_variances(boxes.clip(0, 1) if clip else boxes, variances)


@rule("density_prior_box", outputs=("out", "var"), shape_only=("input", "image"), lod=False)
def density_prior_box(
    input: Array,
    image: Array,
    *,
    variances: Sequence[float],
    fixed_sizes: Sequence[float] = (),
    fixed_ratios: Sequence[float] = (),
    densities: Sequence[int] = (),
    clip: bool = True,
    flatten_to_2d: bool = False,
    step_w: float = 0.0,
    step_h: float = 0.0,
    offset: float = 0.5,
) -> tuple[Array, Array]:
    steps = _steps(input, image, step_w, step_h)
    span = steps.mean().astype(jnp.int32)  # Paddle spaces a cell's boxes by whole pixels
    sizes, shifts = [], []
    for size, density in zip(fixed_sizes, densities, strict=True):
        places = cell_numbers(density, density, input.dtype).reshape(-1, 2)
        for ratio in fixed_ratios:
            sizes += [_stretched(size, ratio)] * density**2
            shifts.append((places + 0.5) * (span // density).astype(input.dtype) - span.astype(input.dtype) / 2)
    centers = (_cells(input) + offset) * steps + jnp.concatenate(shifts)
    boxes = _around(centers, sizes) / jnp.tile(_extent(image, input.dtype), 2)
    # Even without `clip`, the first corner is at least 0 and the second at most 1.
    boxes = jnp.concatenate([boxes[..., :2].clip(min=0), boxes[..., 2:].clip(max=1)], -1)
    boxes = boxes.clip(0, 1) if clip else boxes
    return _with_variances(boxes.reshape(-1, 4) if flatten_to_2d else boxes, variances)


@rule("anchor_generator", outputs=("anchors", "variances"), shape_only=("input",), lod=False)
def anchor_generator(
    input: Array,
    *,
    anchor_sizes: Sequence[float],
    aspect_ratios: Sequence[float],
    variances: Sequence[float],
    stride: Sequence[float] = (16.0, 16.0),
    offset: float = 0.5,
) -> tuple[Array, Array]:
    sizes = []
    for ratio in aspect_ratios:
        width = math.floor(math.sqrt(stride[0] * stride[1] / ratio) + 0.5)
        height = math.floor(np.float32(width * ratio) + 0.5)
        sizes += [(size / stride[0] * width - 1, size / stride[1] * height - 1) for size in anchor_sizes]
    steps = jnp.asarray(stride, input.dtype)
    return _with_variances(_around(_cells(input) * steps + offset * (steps - 1), sizes), variances)

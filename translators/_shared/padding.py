"""Padding rules of elementwise ops, products, reductions and normalizations."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxexec._core.evaluate import call
from jaxexec._core.padding.context import Site, dims_of, pads
from jaxexec._core.padding.shapes import Size, Unpaddable
from jaxexec._core.registry import rules
from jaxexec._core.values import Array, Ragged, dense
from jaxexec._passes.builder import aligned_shape


def with_margins(site: Site, name: str, axes: Iterable[int], fill: Any) -> Any:
    """The operand with `fill` in the margins of those axes, and its LoD."""
    whole, data = site.padding.plain(site[name]), site.padding.masked(site[name], axes, fill)
    return whole.with_data(data) if isinstance(whole, Ragged) else data


def extreme(site: Site, lowest: bool) -> Any:
    dtype = dense(site.padding.plain(site["x"])).dtype
    if jnp.issubdtype(dtype, jnp.floating):
        return -np.inf if lowest else np.inf
    return not lowest if dtype == np.bool_ else np.iinfo(dtype).min if lowest else np.iinfo(dtype).max


def elementwise(site: Site) -> Any:
    names = [name for name in site.args if "Array" in site.rule.params[name].kinds and site[name] is not None]
    site.only(*names)
    shapes = [dims_of(x) for name in names for x in (site[name] if isinstance(site[name], list) else [site[name]])]
    rank, axis = max(map(len, shapes)), site.args.get("axis", -1)
    return site.result(site.broadcast([aligned_shape(shape, axis, rank) for shape in shapes]))


@pads("dropout", "seed_tensor p mode seed fix_seed axis", is_test=[True])
@pads("prelu", "data_format", mode=["all"])
def pointwise(site: Site) -> Any:
    site.only("x")
    return site.result(site.dims())


@pads("prelu", "data_format", mode=["channel"])
@pads("batch_norm_inference", "scale bias epsilon data_format")
@pads("affine_channel", "data_layout")
def per_channel(site: Site) -> Any:
    dims = site.dims()
    last = site["data_layout"] != "NCHW" if site.op.name == "affine_channel" else site["data_format"].endswith("C")
    site.fixed([dims[-1 if last else min(1, len(dims) - 1)]])
    return pointwise(site)


@pads("embedding", "padding_idx column")
@pads("one_hot", "num_classes dtype allow_out_of_range column")
def look_up(site: Site) -> Any:
    site.only("x")
    dims = site.dims()
    site.fixed(dims[-1:] if site["column"] else [])
    found = site.run(x=with_margins(site, "x", range(len(dims)), 0))[0]
    return site.padding.padded(found, [*dims[: dense(found).ndim - 1], dense(found).shape[-1]])


@pads("matmul", "transpose_x transpose_y")
def matmul(site: Site) -> Any:
    x, y = site.dims("x"), site.dims("y")
    if len(x) < 2 or len(y) < 2:
        raise Unpaddable("it multiplies by a vector")
    inner_x, inner_y = len(x) - 1 - site["transpose_x"], len(y) - 2 + site["transpose_y"]
    site.same(x[inner_x], y[inner_y])
    dims = [
        *site.broadcast([x[:-2], y[:-2]]),
        x[-1 if site["transpose_x"] else -2],
        y[-2 if site["transpose_y"] else -1],
    ]
    return site.result(dims, x=with_margins(site, "x", [inner_x], 0), y=with_margins(site, "y", [inner_y], 0))


@pads("tuned.dense")
def tuned_dense(site: Site) -> Any:
    site.only("x")
    site.fixed(site.dims()[-1:])
    return site.result([*site.dims()[:-1], site.dims("y")[1]])


@pads("mul fc", "x_num_col_dims y_num_col_dims bias in_num_col_dims activation_type padding_weights")
def dense_layer(site: Site) -> Any:
    name, count = ("x", site["x_num_col_dims"]) if site.op.name == "mul" else ("input", site["in_num_col_dims"])
    site.only(name)
    site.fixed(site.dims(name)[count:])
    product = site.run()[0]
    return site.padding.padded(product, [*site.dims(name)[:count], *dense(product).shape[count:]])


@pads("softmax log_softmax", "axis")
def softmax(site: Site) -> Any:
    dims = site.dims()
    return site.result(dims, x=with_margins(site, "x", [site.axis("axis", len(dims))], -np.inf))


@pads("cumsum", "axis exclusive reverse")
def cumsum(site: Site) -> Any:
    dims = site.dims()
    return site.result(dims, x=with_margins(site, "x", [site.axis("axis", len(dims))], 0))


@pads("layer_norm", "scale bias epsilon begin_norm_axis")
def layer_norm(site: Site) -> Any:
    site.only("x")
    site.fixed(site.dims()[site["begin_norm_axis"] :])
    return site.result(site.dims())


def divided(total: Array, count: Array) -> Array:
    """A true division, as in the plain mean. XLA would turn `/` into a product with the reciprocal."""
    return call(rules()["divide"], {"x": total, "y": count})[0]


def true_mean(site: Site, axes: Collection[int], keepdim: bool) -> Array:
    """The sum of the real elements over their number."""
    x, dims = site.padding.masked(site["x"], axes, 0), site.dims()
    if not jnp.issubdtype(x.dtype, jnp.floating):
        raise Unpaddable(f"it takes a mean of {x.dtype}")
    total = x.sum(tuple(axes), jnp.promote_types(x.dtype, np.float32), keepdims=keepdim)
    count = math.prod(site.padding.read(dims[axis]).astype(total.dtype) for axis in axes)
    return divided(total, count).astype(x.dtype)


@pads("sum mean max min any all argmax argmin", "axis dtype keepdim keepdims reduce_all")
def reduction(site: Site) -> Any:
    name, old = site.op.name, site.dims()
    axes = {axis % len(old) for axis in site.integers("axis")}
    if not axes or site.args.get("reduce_all"):
        axes = set(range(len(old)))
    fill = extreme(site, lowest=name.endswith("max")) if name.endswith(("max", "min")) else name == "all"
    if name == "mean" and any(isinstance(old[axis], Size) for axis in axes):
        reduced = true_mean(site, axes, site["keepdim"])
    else:
        reduced = dense(site.run(x=site.padding.masked(site["x"], axes, fill))[0])
    keeps = reduced.ndim == len(old)
    dims = [1 if axis in axes else size for axis, size in enumerate(old) if keeps or axis not in axes]
    whole = site.padding.plain(site["x"])
    return site.padding.padded(
        whole.with_data(reduced) if isinstance(whole, Ragged) and 0 not in axes else reduced, dims
    )

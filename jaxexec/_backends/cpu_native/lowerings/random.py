"""Dropout, and uniform and normal draws. The kernels derive each op's key and draw from it just as the rules do."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxexec._core import context

from .checks import probabilities
from .elementwise import Operand, combined, number_of, step
from .integers import number
from .layout import axis_of
from .masks import where
from .table import Dim, Lazy, lowers, positive, require

_UPSCALE = "upscale_in_train"


def _words(*numbers: int) -> Lazy:
    return Lazy.of(np.array(numbers, np.uint32).view(np.int32))


def folded(key: Lazy, number: int) -> Lazy:
    """What `jax.random.fold_in` gives."""
    return Lazy.computed_by("fold_in", [2], key, _words(number)).shared()


def key_of_op(seed: int = 0) -> Lazy:
    """The words of `context.random_key`."""
    if seed:
        return _words(*context.words_of_seed(seed))
    key: Any = context.current().key
    require(key is not None, "it has no key")
    return folded(Lazy.of(key if key.dtype == np.int32 else key.astype(np.int32)), context.number_of_op())


def _drawn(kernel: str, key: Lazy, shape: Sequence[Dim], *numbers: float) -> Lazy:
    return Lazy.computed_by(kernel, [math.prod(map(positive, shape))], key, numbers=numbers).reshape(shape)


def _keep_rate(p: Operand) -> float:
    return float(1 - np.float32(number_of(p)))


def dropout_mask(key: Lazy, shape: Sequence[Dim], p: Operand) -> Lazy:
    return _drawn("dropout_mask", key, shape, _keep_rate(p)).shared()


def masked(x: Lazy, mask: Lazy, p: Operand, mode: str = _UPSCALE) -> Lazy:
    """The result has the layout of a mask that is as large, since the kernel transposes only floats quickly."""
    divisor = _keep_rate(p) if mode == _UPSCALE else 1
    if x.ndim and mask.strides[-1:] == (1,) and x.strides[-1] != 1:
        x = x.laid_out()
    return Lazy.elementwise("masked", np.float32, x, mask.astype(np.uint8), numbers=(divisor or 1,))


def _at_inference(x: Lazy, p: Operand, mode: str) -> Lazy:
    return x if mode == _UPSCALE else x.then(step("multiply", _keep_rate(p)))


@lowers("native.dropout_key", heavy=True, any_type="seed_tensor")
def dropout_key(seed_tensor: Lazy | None, seed: int) -> Lazy:
    key = key_of_op(seed)
    if not seed_tensor:
        return key
    given = seed_tensor.reshape(1).astype(np.int32).shared()
    return where(given, given.broadcast_to([2]), key).laid_out()


class Dropping(NamedTuple):
    """Dropout inside another kernel."""

    key: Lazy
    numbers: tuple[float, float]  # the share that is kept, and its factor

    @classmethod
    def of(cls, key: Lazy, p: float, mode: str = _UPSCALE) -> "Dropping":
        require(0 <= p < 1, "its dropout keeps nothing")
        rate = _keep_rate(p)
        return cls(key.reshape(2).astype(np.int32).laid_out().shared(), (rate, 1 / rate if mode == _UPSCALE else 1))


@lowers("dropout", any_type="seed_tensor")
def dropout(
    x: Lazy, seed_tensor: Lazy | None, p: Operand, is_test: bool, mode: str, seed: int, fix_seed: bool, axis: list[int]
) -> Iterator[Lazy]:
    if is_test:
        yield _at_inference(x, p, mode)
        yield number(1, np.uint8).broadcast_to(x.shape)
        return
    key = dropout_key(seed_tensor, seed if fix_seed else 0)
    varied = {axis_of(one, x.ndim) for one in axis} or range(x.ndim)
    mask = dropout_mask(key, [size if one in varied else 1 for one, size in enumerate(x.shape)], p)
    yield masked(x, mask, p, mode)
    yield mask


@lowers("dropout_grad", any_type="mask")
def dropout_grad(mask: Lazy | None, out_grad: Lazy, p: Operand, is_test: bool, mode: str) -> Lazy:
    if is_test:
        return _at_inference(out_grad, p, mode)
    require(mask, "it has no mask")
    assert mask
    return masked(out_grad, mask, p, mode)


def _as_jax_draws(kernel: str, shape: Sequence[Dim], seed: int = 0) -> Lazy:
    require(jax.threefry_partitionable.value, "JAX is set to draw in its older way")
    return _drawn(kernel, key_of_op(seed), shape)


@lowers("uniform", "diag_step diag_val")
def uniform(shape: list[Dim], min: Operand, max: Operand, dtype: Any, seed: int) -> Lazy:
    require(dtype == np.float32, f"no kernel draws {dtype}")
    low, high = np.float32(number_of(min)), np.float32(number_of(max))
    scaling = step("multiply", float(high - low)), step("add", float(low)), step("maximum", float(low))
    return _as_jax_draws("uniform", shape, seed).then(*scaling * bool(low or high != 1))


@lowers("gaussian")
def gaussian(shape: list[Dim], mean: float, std: float, seed: int, dtype: Any) -> Lazy:
    require(dtype == np.float32, f"no kernel draws {dtype}")
    return _as_jax_draws("gaussian", shape, seed).then(step("multiply", std), step("add", mean))


@lowers("bernoulli")
def bernoulli(x: Lazy) -> Lazy:
    chances = x.buffer.array
    if not (isinstance(chances, np.ndarray) and np.all((chances >= 0) & (chances <= 1))):
        x = probabilities(x, "a probability is out of range: it must be between 0 and 1")
    return combined("less", _as_jax_draws("uniform", x.shape), x)

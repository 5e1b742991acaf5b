"""Holding what a user feeds to what the program declares."""

from typing import Any

import jax
import jax.dlpack
import numpy as np

from jaxexec._core.ir import Type
from jaxexec._core.values import Ragged, String, Strings, Structured, TensorArray, dense, kind_of, without_inherited
from jaxexec._core.vartype import SPELLINGS, VarType
from jaxexec._runtime.tensor import Tensor
from jaxexec.errors import FeedError

DLPACK_CUDA = 2  # `kDLCUDA`


def convert_feed(name: str, given: Any, declared: Type) -> Any:
    """The value of a feed, in the declared dtype. It may share memory with `given`."""
    if isinstance(given, Tensor):
        given = given.value
    elif _is_foreign(given):
        given = _from_dlpack(name, given)
    elif hasattr(given, "lod"):  # Paddle's own tensor
        given = Ragged.of(np.array(given), given.lod()) if given.lod() else np.array(given)
    given = without_inherited(given) if isinstance(given, jax.Array | Structured) else given
    if declared.kind in (VarType.STRINGS, VarType.STRING) and not isinstance(given, Structured):
        return _text(name, given, declared)
    if declared.kind == VarType.DENSE_TENSOR_ARRAY and isinstance(given, list):
        return TensorArray(tuple(convert_feed(name, item, Type(dtype=declared.dtype)) for item in given))
    if kind_of(given) != declared.kind:
        raise FeedError(f"{name!r} expects a {declared.kind.name} but got a {kind_of(given).name}")
    if declared.kind != VarType.DENSE_TENSOR:
        return given
    array = _as_dtype(name, dense(given), declared)
    if declared.shape is not None and not _fits(array.shape, declared.shape):
        raise FeedError(
            f"{name!r} expects {declared} but got {array.dtype} {list(array.shape)}."
            + _hint(array.shape, declared.shape)
        )
    return given.with_data(array) if isinstance(given, Ragged) else array


def _is_foreign(array: Any) -> bool:
    """Whether it is another library's tensor that only DLPack reaches: one on a GPU, or one that NumPy cannot read."""
    if not hasattr(array, "__dlpack_device__") or isinstance(array, np.ndarray | jax.Array):
        return False
    return not hasattr(array, "__array__") or array.__dlpack_device__()[0] == DLPACK_CUDA


def _from_dlpack(name: str, given: Any) -> jax.Array:
    try:
        return jax.dlpack.from_dlpack(given)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise FeedError(f"DLPack cannot read {name!r}. Pass a contiguous tensor with no gradient: {error}") from error


def _text(name: str, given: Any, declared: Type) -> Strings | String:
    if declared.kind == VarType.STRING and isinstance(given, str):
        return String(given)
    if isinstance(given, list | tuple | np.ndarray) and all(isinstance(text, str) for text in given):
        return Strings(tuple(map(str, given)))
    raise FeedError(f"{name!r} expects a list of str but got {given!r:.60}")


def _as_dtype(name: str, given: Any, declared: Type) -> Any:
    if isinstance(given, jax.Array) and given.dtype == declared.dtype:
        return given
    if isinstance(given, jax.Array) and not _lies_on_host(given) and _converts_unchecked(given.dtype, declared.dtype):
        return given.astype(declared.dtype or given.dtype)
    try:
        array = np.asarray(given)
    except ValueError as error:
        raise FeedError(
            f"{name!r} expects {declared} but got rows of different lengths. Pad them to one length."
        ) from error
    if array.dtype.kind not in "biufc" and array.dtype not in SPELLINGS:
        raise FeedError(
            f"{name!r} expects {declared} but got {given!r:.60}. Pass numbers; decode files and text first."
        )
    dtype = declared.dtype
    if dtype is None or array.dtype == dtype:
        return array
    if dtype in SPELLINGS and array.dtype == SPELLINGS[dtype]:
        return array.view(dtype)
    if array.dtype.kind == "c" and dtype.kind != "c":
        raise FeedError(f"{name!r} expects {declared} but got complex numbers")
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
    if dtype.kind in "biu" and not np.array_equal(converted, array):
        raise FeedError(
            f"{name!r} expects {declared} but got {array.dtype} values that are fractions or out of its range"
        )
    return converted


def _lies_on_host(array: jax.Array) -> bool:
    return next(iter(array.devices())).platform == "cpu"


def _converts_unchecked(source: np.dtype[Any], wanted: np.dtype[Any] | None) -> bool:
    """Whether every value is acceptable, so that the device can convert them without the host looking."""
    if wanted is None or source.kind == "c" or (wanted in SPELLINGS and source == SPELLINGS[wanted]):
        return wanted is None
    return bool(jax.numpy.issubdtype(wanted, np.inexact) or np.can_cast(source, wanted))


def _fits(shape: tuple[int, ...], declared: tuple[int, ...]) -> bool:
    return len(shape) == len(declared) and all(want < 0 or size == want for size, want in zip(shape, declared))


def _hint(shape: tuple[int, ...], declared: tuple[int, ...]) -> str:
    if len(shape) > 2 and _fits((shape[0], shape[-1], *shape[1:-1]), declared):
        return " Is the image channels-last? Transpose it."
    if _fits((1, *shape), declared):
        return " Is the batch axis missing?"
    return ""

"""Keeping a scope of jaxexec's equal to one of Paddle's.

Paddle's scope has the true values. Paddle writes to them in place, from Python and from C++, and leaves no mark. So a
run first compares the bytes of what it reads, and at last copies what it wrote into Paddle's own buffers.
"""

from __future__ import annotations

import ctypes
import math
import threading
import weakref
from collections.abc import Collection, Iterable, Mapping, Sequence
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from jaxexec._core.signals import HeldSignals
from jaxexec._core.threads import in_xla
from jaxexec._core.values import Ragged, Structured, dense, is_jax, kind_of, ready
from jaxexec._core.vartype import SPELLINGS
from jaxexec._runtime.scope import Scope
from jaxexec._runtime.tensor import Tensor
from jaxexec.errors import KindError
from jaxexec.training._memory import Span, require_apart, same_bytes

_SPELT = {"BF16": "bfloat16", "FP8_E4M3FN": "float8_e4m3fn", "FP8_E5M2": "float8_e5m2"}  # NumPy gets these as integers


class _Bytes(NamedTuple):
    """Where the elements of a plain array lie."""

    array: Any  # keeps them alive
    address: int
    size: int
    form: tuple[list[int], Any]  # the shape, and Paddle's element type


class Mirror:
    """jaxexec's copy of the variables that its runs use. It does not keep Paddle's scope alive."""

    def __init__(self, paddle: ModuleType) -> None:
        self.paddle, self.scope, self.lock = paddle, Scope(), threading.RLock()
        self._known: dict[str, _Bytes] = {}  # what each variable of `scope` holds
        self._element_types: dict[np.dtype[Any], Any] = {}

    @staticmethod
    def of(paddle: ModuleType, theirs: Any) -> Mirror:
        return _MIRRORS.get(theirs) or _MIRRORS.setdefault(theirs, Mirror(paddle))

    def pull(self, theirs: Any, read: Collection[str], written: Collection[str]) -> None:
        """Take over each of the variables in `read` that Paddle holds another value for."""
        tensors = {name: _filled_tensor(theirs, name) for name in (*read, *written)}
        if written:
            spans = [self._span(name, tensor) for name, tensor in tensors.items() if tensor is not None]
            require_apart(spans, set(written))
        for name in read:
            tensor, known = tensors[name], self._known.get(name)
            if tensor is None:
                self._known.pop(name, None)
                self.scope.erase([name])
            elif not (known and _fits(tensor, known) and same_bytes(tensor._ptr(), known.address, known.size)):
                self._known.pop(name, None)
                array = np.ascontiguousarray(tensor).reshape(tensor.shape())
                array = array.view(_SPELT.get(tensor._dtype().name, array.dtype))
                self.scope.var(name).value = Ragged.of(array, tensor.lod()) if tensor.lod() else array
                if not tensor.lod():
                    self._known[name] = _bytes_of(array, tensor._dtype())
        for name in written:  # the run takes over their buffers, and may not get as far as `push`
            self._known.pop(name, None)

    def _span(self, name: str, tensor: Any) -> Span:
        size = math.prod(tensor.shape()) * self.paddle.base.core.size_of_dtype(tensor._dtype())
        return Span(tensor._ptr(), size, name)

    def push(self, theirs: Any, written: Iterable[str], fed: Mapping[str, Any], fetched: Sequence[Any]) -> None:
        """Give Paddle all of a run's writes and its `fed` persistable variables, or raise and give it none."""
        values = {
            name: found.value for name in written if (found := self.scope.find_var(name)) and found.held is not None
        }
        for name, value in values.items():
            if isinstance(value, Structured) and not isinstance(value, Ragged):
                raise KindError(f"it keeps a {kind_of(value).name} in {name!r}, and only dense tensors are shared")
        with in_xla:
            for result in fetched:
                for item in result if isinstance(result, list) else [result]:
                    if isinstance(item, Tensor):
                        ready(item._data())
            for value in values.values():
                ready(dense(value))
            signals = HeldSignals()
            signals.hold()
            try:
                for name, given in fed.items():
                    if name not in values:
                        _fill(self.paddle, _tensor(theirs, name), given)
                for name, value in values.items():
                    self._write(name, _tensor(theirs, name), value)
            finally:
                signals.release()

    def _write(self, name: str, tensor: Any, value: Any) -> None:
        is_plain = is_jax(value) or (isinstance(value, np.ndarray) and value.flags.c_contiguous)
        if is_plain and (element_type := self._element_types.get(value.dtype)) is not None:
            known = self._known[name] = _bytes_of(value, element_type)
            if tensor._is_initialized() and _fits(tensor, known):
                ctypes.memmove(tensor._ptr(), known.address, known.size)
                return
        _fill(self.paddle, tensor, Tensor(value))
        if is_plain:
            self._element_types[value.dtype] = tensor._dtype()
            self._known[name] = _bytes_of(value, tensor._dtype())


_MIRRORS: weakref.WeakKeyDictionary[Any, Mirror] = weakref.WeakKeyDictionary()


def _bytes_of(array: Any, element_type: Any) -> _Bytes:
    """A NumPy view of one of XLA's buffers would keep it from being donated, so this takes only its address."""
    address = array.ctypes.data if isinstance(array, np.ndarray) else array.unsafe_buffer_pointer()
    return _Bytes(array, address, array.nbytes, (list(array.shape), element_type))


def _fits(tensor: Any, known: _Bytes) -> bool:
    return (tensor.shape(), tensor._dtype()) == known.form and not tensor.lod() and tensor._place().is_cpu_place()


def _filled_tensor(theirs: Any, name: str) -> Any:
    """None if the variable holds nothing."""
    tensor = (found := theirs.find_var(name)) and found.get_tensor()
    return tensor if tensor is not None and tensor._is_initialized() else None


def _tensor(theirs: Any, name: str) -> Any:
    return (theirs.find_var(name) or theirs.var(name)).get_tensor()


def _spelt(given: Any) -> np.ndarray:
    array = np.array(given, order="C")
    return array.view(SPELLINGS[array.dtype]) if array.dtype in SPELLINGS else array


def _fill(paddle: ModuleType, tensor: Any, given: Any) -> None:
    tensor.set(_spelt(given), paddle.CPUPlace())
    tensor.set_lod(given.lod() if hasattr(given, "lod") else [])


def as_fetched(paddle: ModuleType, value: Any, as_numpy: bool) -> Any:
    """A result of jaxexec's, in the form that Paddle's executor gives it."""
    if isinstance(value, list):
        return [as_fetched(paddle, item, as_numpy) for item in value]
    if not isinstance(value, Tensor):
        return value
    if as_numpy and not value.lod():
        return _spelt(value)
    core = paddle.base.core
    tensor = (getattr(core, "DenseTensor", None) or core.LoDTensor)()
    _fill(paddle, tensor, value)
    return paddle.base.executor.as_numpy(tensor, copy=True) if as_numpy else tensor

"""Keeping a scope of jaxexec's equal to one of Paddle's.

Paddle's scope has the true values. A run borrows Paddle's own memory where it can, and the optimizer's kernel updates
that in place. Other variables, such as the weights that are packed, are copies. Paddle writes in place, from Python and
from C++, and leaves no mark. So a run first compares the bytes of those, or their checksums, and at last copies back
what it wrote.
"""

from __future__ import annotations

import ctypes
import math
import threading
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from jaxexec._api.paddle_tensors import SharedMemory
from jaxexec._backends.cpu_native.library import library
from jaxexec._core.signals import HeldSignals
from jaxexec._core.threads import in_xla
from jaxexec._core.values import Ragged, Structured, is_jax, kind_of
from jaxexec._core.vartype import SPELLINGS
from jaxexec._runtime.prepared_program import PreparedProgram
from jaxexec._runtime.scope import Scope
from jaxexec._runtime.storage import Storage
from jaxexec._runtime.tensor import Revision, Tensor
from jaxexec._runtime.transaction import wait_for
from jaxexec.errors import KindError
from jaxexec.training._memory import Span, require_apart, same_bytes

MIN_SUMMED_BYTES = 1 << 16  # of a weight that is known by its checksum
_SPELT = {"BF16": "bfloat16", "FP8_E4M3FN": "float8_e4m3fn", "FP8_E5M2": "float8_e5m2"}  # NumPy gets these as integers

_Place = tuple[int, list[int], Any]  # a tensor's address, shape and element type


class _Bytes(NamedTuple):
    """Where the elements of a plain array lie."""

    array: Any  # keeps them alive
    address: int
    size: int
    form: tuple[list[int], Any]  # the shape, and Paddle's element type

    def are_at(self, address: int) -> bool:
        return same_bytes(address, self.address, self.size)


class _Checksum(NamedTuple):
    """Stands for the bytes of a large weight, of which the scope then keeps only the packed form."""

    number: int
    size: int
    form: tuple[list[int], Any]

    def are_at(self, address: int) -> bool:
        return library().checksum(address, self.size) == self.number


class Committed(Exception):
    """A run has raised its `__cause__` although Paddle's scope has all its writes, as when a signal has waited."""


class Mirror(Scope):
    """The variables that jaxexec's runs use. It does not keep Paddle's scope alive."""

    def __init__(self, paddle: ModuleType) -> None:
        super().__init__()
        self.paddle, self._busy = paddle, threading.RLock()
        self._known: dict[str, _Bytes | _Checksum] = {}  # what each variable holds that is a copy of Paddle's
        self._places: dict[str, _Place | None] = {}  # of Paddle's tensors, as the last run found them
        self._borrowed: dict[str, Storage] = {}  # the memory at those places
        self._element_types: dict[np.dtype[Any], Any] = {}
        self._apart = weakref.WeakSet[PreparedProgram]()  # the programs that write no memory which is shared there
        self._unpushed: tuple[Any, Collection[str], Mapping[str, Any]] | None = None  # of the run that is under way

    @staticmethod
    def of(paddle: ModuleType, theirs: Any) -> Mirror:
        return _MIRRORS.get(theirs) or _MIRRORS.setdefault(theirs, Mirror(paddle))

    def run(
        self, theirs: Any, prepared: PreparedProgram, fed: Mapping[str, Any], run: Callable[[], list[Any]]
    ) -> list[Any]:
        """Paddle gets the run's writes and the `fed` variables: all, or none if it raises but not `Committed`."""
        with self._busy:
            self._pull(theirs, prepared)
            self._unpushed = theirs, prepared.mutated_variables, fed
            try:
                fetched = run()
                if self._unpushed:
                    with in_xla, HeldSignals(), self._committing({}, fetched):
                        pass
                return fetched
            except Exception as error:
                if self._unpushed:
                    raise
                raise Committed from error
            finally:
                self._unpushed = None

    def _pull(self, theirs: Any, prepared: PreparedProgram) -> None:
        """Make each variable that the program reads equal to Paddle's."""
        written = prepared.mutated_variables
        donated = () if prepared.in_place else set(written)
        # Paddle's objects are dropped one by one, since thousands of them would start Python's collector.
        for param in prepared.state:
            tensor = self._find(theirs, name := param.name)
            if name in donated or not self._borrow(name, tensor):
                self._copy(name, tensor)
        for param in prepared.weights.prelude.params:
            self._copy(param.name, self._find(theirs, param.name), may_sum=prepared.target.backend.has_kernels)
        for name in prepared.only_written:
            self._find(theirs, name)
        if written and prepared not in self._apart:
            names = {*written, *(param.name for param in (*prepared.state, *prepared.weights.prelude.params))}
            require_apart([self._span(name, place) for name in names if (place := self._places[name])], set(written))
            self._apart.add(prepared)
        for name in prepared._written.intersection(self._known):  # the run takes over their buffers, and may not commit
            del self._known[name]

    def _find(self, theirs: Any, name: str) -> Any:
        """Paddle's tensor, or None if the variable holds nothing. It notes the tensor's place."""
        tensor = (found := theirs.find_var(name)) and found.get_tensor()
        place = (tensor._ptr(), tensor.shape(), tensor._dtype()) if found and tensor._is_initialized() else None
        if place != self._places.get(name, ()):
            self._borrowed.pop(name, None)
            self._apart.clear()
            self._places[name] = place
        return place and tensor

    def _borrow(self, name: str, tensor: Any) -> bool:
        """Have the variable lie in Paddle's own memory, if that holds a plain float32 tensor."""
        if tensor is None or tensor.lod():
            return False
        if not (storage := self._borrowed.get(name)):
            if tensor._dtype().name not in ("FP32", "FLOAT32") or 0 in tensor.shape() or not _is_on_cpu(tensor):
                return False
            memory = np.asarray(SharedMemory(tensor, np.dtype(np.float32)))
            storage = self._borrowed[name] = Storage(memory, self._storages, is_foreign=True)
        if (variable := self.var(name))._storage is not storage:
            self._known.pop(name, None)
            storage.is_exclusive = True
            variable._move_to(storage)
            Revision.advance()
        return True

    def _copy(self, name: str, tensor: Any, may_sum: bool = False) -> None:
        """Take over Paddle's value, unless the variable is a copy of it already."""
        known = self._known.get(name)
        if tensor is None:
            self._known.pop(name, None)
            self.erase([name])
        elif not (known and _fits(tensor, known) and known.are_at(tensor._ptr())):
            self._known.pop(name, None)
            array = np.ascontiguousarray(tensor).reshape(tensor.shape())
            array = array.view(_SPELT.get(tensor._dtype().name, array.dtype))
            self.var(name).value = Ragged.of(array, tensor.lod()) if tensor.lod() else array
            if not tensor.lod():
                known = self._known[name] = _bytes_of(array, tensor._dtype())
                if may_sum and known.size >= MIN_SUMMED_BYTES:
                    self._known[name] = _Checksum(library().checksum(known.address, known.size), known.size, known.form)

    def _span(self, name: str, place: _Place) -> Span:
        address, shape, element_type = place
        return Span(address, math.prod(shape) * self.paddle.base.core.size_of_dtype(element_type), name)

    @contextmanager
    def _committing(self, new: Mapping[str, Any], fetched: Sequence[Any]) -> Iterator[None]:
        """No signal handler runs in it. Whatever may fail comes before the first write."""
        assert self._unpushed
        theirs, written, fed = self._unpushed
        for name, value in new.items():
            if isinstance(value, Structured) and not isinstance(value, Ragged):
                raise KindError(f"it keeps a {kind_of(value).name} in {name!r}, and only dense tensors are shared")
        items = (item for result in fetched for item in (result if isinstance(result, list) else [result]))
        wait_for([*new.values(), *(item._data() if isinstance(item, Tensor) else item for item in items)])
        yield
        self._unpushed = None
        for name, given in fed.items():
            if new.get(name) is None:
                _fill(self.paddle, _tensor(theirs, name), given)
        for name in written:
            variable = self.find_var(name)
            is_borrowed = variable and (storage := variable._storage) and storage.is_foreign
            if variable and not is_borrowed and variable.held is not None:
                self._write(name, _tensor(theirs, name), wait_for(variable.value))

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


def _fits(tensor: Any, known: _Bytes | _Checksum) -> bool:
    return (tensor.shape(), tensor._dtype()) == known.form and not tensor.lod() and _is_on_cpu(tensor)


def _is_on_cpu(tensor: Any) -> bool:
    return bool(tensor._place().is_cpu_place())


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

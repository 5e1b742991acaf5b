"""Scopes: where variables live between runs."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

import numpy as np

from jaxexec._core.threads import in_xla
from jaxexec._core.values import (
    RankTable,
    SelectedRows,
    Strings,
    Structured,
    TensorArray,
    Vocab,
    kind_of,
    to_host,
)
from jaxexec._core.vartype import VarType
from jaxexec._formats.views import Ties
from jaxexec._runtime.checks import LateChecks
from jaxexec._runtime.storage import Storage, Storages
from jaxexec._runtime.tensor import Revision, Tensor
from jaxexec._runtime.ties import retie, ties_of
from jaxexec._runtime.variable_views import SelectedRowsView, TensorArrayView
from jaxexec.errors import KindError


class Variable:
    """A named holder of one kind of value."""

    def __init__(self, name: str, lock: Any, unchecked: LateChecks) -> None:
        self.name = name
        self._holder = Tensor()
        self._holder._lock, self._holder._unchecked = lock, unchecked

    @property
    def value(self) -> Any:
        return self._holder.value

    @value.setter
    def value(self, value: Any) -> None:
        self._holder.value = value

    @property
    def held(self) -> Any:
        """The value as it is stored, which may be `Encoded`."""
        return self._holder._value

    @property
    def version(self) -> int:
        """How often it has been set. What is derived from its value is good while this stays the same."""
        return self._holder._version

    def recast(self, form: Any, version: int, storage: Storage | None = None) -> None:
        """Hold the value of `version` in another layout or on another device, unless it has been set since.

        The caller has the scope's lock, but a signal handler or a rule on its own thread may still have set it.
        """
        if self._holder._version == version:
            self._holder._hold(form, version, storage)

    @property
    def _storage(self) -> Storage | None:
        """Its memory, if a step may update that in place."""
        storage = self._holder._storage
        return storage if storage and storage.is_exclusive else None

    def _move_to(self, storage: Storage) -> None:
        """Take what the storage now holds as its new value. The caller has the lock, and advances the `Revision`."""
        self._holder._hold(storage.memory, self._holder._version + 1, storage)

    def kind(self) -> VarType | None:
        """What it holds, or None while it is empty."""
        return None if self.held is None else kind_of(self.held)

    def require(self, kind: VarType) -> Any:
        """The value, which must be of that kind unless the variable is empty."""
        held = self.kind()
        if held is not None and held != kind:
            raise KindError(f"the variable {self.name!r} holds a {held.name}, but is used as a {kind.name}")
        return self.held

    def get_tensor(self) -> Tensor:
        """The dense tensor in it. Setting that changes the variable."""
        self.require(VarType.DENSE_TENSOR)
        return self._holder

    def _holding(self, empty: Structured) -> Tensor:
        """As in Paddle, an empty variable takes the kind that it is first asked for."""
        with self._holder._lock:
            if self.require(empty.kind) is None:
                self.value = empty
        return self._holder

    def get_selected_rows(self) -> SelectedRowsView:
        """The sparse rows in it. Setting their parts changes the variable."""
        return SelectedRowsView(self._holding(SelectedRows(np.zeros(0, np.int64), np.zeros(0, np.float32), 0)))

    def get_lod_tensor_array(self) -> TensorArrayView:
        """The tensor array in it. Changing that changes the variable."""
        return TensorArrayView(self._holding(TensorArray()))

    get_dense_tensor_array = get_lod_tensor_array  # Paddle 3's name

    def get_lod_rank_table(self) -> dict[int, int]:
        """The length of each sequence by its number, longest first. As in Paddle, `items()` gives the pairs."""
        table = self._holding(RankTable((), ())).value
        return dict(zip(table.indices, table.lengths))

    def set_string_list(self, texts: Sequence[str]) -> None:
        """Hold these strings."""
        self._holding(Strings()).value = Strings(tuple(texts))

    def get_string_tensor(self) -> list[str]:
        """A copy of the strings in it."""
        return list(self._holding(Strings()).value.texts)

    def set_vocab(self, ids: Mapping[str, int]) -> None:
        """Hold this vocabulary: the id of each token."""
        self._holding(Vocab()).value = Vocab(dict(ids))

    def get_map_tensor(self) -> dict[str, int]:
        """A copy of the vocabulary in it."""
        return dict(self._holding(Vocab()).value.ids)


class Scope:
    """Variables by name. A scope made by `new_scope` also sees those of the scopes around it."""

    def __init__(self) -> None:
        self._variables: dict[str, Variable] = {}
        self._parent: Scope | None = None
        self.lock = threading.RLock()  # held to read or replace several variables as of one moment
        self.runs: set[Any] = set()  # the transactions that are under way
        self.unchecked = LateChecks()  # of the steps that an accelerator may still be running
        self._storages = Storages()
        SCOPES.add(self)

    def __getstate__(self) -> tuple[Any, ...]:
        with self.lock, in_xla:
            self.unchecked.raise_failure()
            values = {name: to_host(found.value) for name, found in self._variables.items()}
            return self._parent, values, *self._ties_of(values)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        parent, values, *ties = state
        vars(self).update(vars(parent.new_scope() if parent else Scope()))
        SCOPES.add(self)
        for name, value in values.items():
            self.var(name).value = value
        self._retie((), tuple(ties))

    def var(self, name: str) -> Variable:
        """This scope's own variable of that name, made if need be."""
        if name not in self._variables:
            self._variables.setdefault(name, Variable(name, self.lock, self.unchecked))
            Revision.advance()
        return self._variables[name]

    def find_var(self, name: str) -> Variable | None:
        """The variable of that name, here or in a scope around this one."""
        found = self._variables.get(name)
        return self._parent.find_var(name) if found is None and self._parent else found

    def new_scope(self) -> Scope:
        """A scope inside this one."""
        inner = Scope()
        inner._parent, inner.lock, inner.runs, inner.unchecked = self, self.lock, self.runs, self.unchecked
        inner._storages = self._storages
        return inner

    def local_var_names(self) -> list[str]:
        """The names of this scope's own variables."""
        return list(self._variables)

    def erase(self, names: list[str]) -> None:
        """Remove this scope's own variables of those names."""
        with self.lock:
            for name in names:
                if (found := self._variables.pop(name, None)) and found._holder._buffer:
                    found._holder._buffer.remove(name)
            Revision.advance()

    def _assign(self, values: Mapping[str, Any]) -> None:
        """Set this scope's own variables, and with them their views, at one moment."""
        with self.lock:
            new = {self.var(name)._holder: value for name, value in values.items()}
            for buffer in {tensor._buffer for tensor in new} - {None}:
                new |= buffer.with_views(new)
            for tensor, value in new.items():
                tensor.value = value

    def _committing(self, new: Mapping[str, Any], fetched: Sequence[Any]) -> AbstractContextManager[None]:
        """Around the moment at which a run's writes take effect, for a scope that stands for another."""
        return nullcontext()

    def _ties_of(self, names: Iterable[str]) -> Ties:
        tied = [found._holder for found in map(self.find_var, names) if found and found._holder._buffer]
        return ties_of(tied) if tied else ()

    def _retie(self, old: Ties, new: Ties) -> None:
        with self.lock:
            retie(old, new, lambda name: (self.find_var(name) or self.var(name))._holder)


SCOPES = weakref.WeakSet[Scope]()  # whose arrays a forked child takes from the old client
_CURRENT: ContextVar[Scope] = ContextVar("jaxexec_scope", default=Scope())  # noqa: B039


def global_scope() -> Scope:
    """The scope that runs use unless they are given one."""
    return _CURRENT.get()


@contextmanager
def scope_guard(scope: Scope) -> Iterator[None]:
    """Make `scope` the global scope inside the `with` block, for this thread or task."""
    token = _CURRENT.set(scope)
    try:
        yield
    finally:
        _CURRENT.reset(token)

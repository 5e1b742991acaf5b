"""Scopes: where variables live between runs."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from jaxexec._core.threads import in_xla
from jaxexec._core.values import (
    Encoded,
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
from jaxexec._runtime.checks import LateChecks
from jaxexec._runtime.tensor import Revision, Tensor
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

    def encode(self, form: Encoded) -> None:
        """Hold the same value in another form, so that the old one can be freed. The first form stays."""
        if not isinstance(self.held, Encoded):
            self._holder._value = form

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

    def __getstate__(self) -> tuple[Scope | None, dict[str, Any]]:
        with self.lock, in_xla:
            self.unchecked.raise_failure()
            return self._parent, {name: to_host(found.value) for name, found in self._variables.items()}

    def __setstate__(self, state: tuple[Scope | None, dict[str, Any]]) -> None:
        parent, values = state
        vars(self).update(vars(parent.new_scope() if parent else Scope()))
        for name, value in values.items():
            self.var(name).value = value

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
        return inner

    def local_var_names(self) -> list[str]:
        """The names of this scope's own variables."""
        return list(self._variables)

    def erase(self, names: list[str]) -> None:
        """Remove this scope's own variables of those names."""
        for name in names:
            self._variables.pop(name, None)
        Revision.advance()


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

"""What `Variable.get_selected_rows` and `get_lod_tensor_array` return: views that read and write the variable."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jaxexec._core.values import TensorArray
from jaxexec._runtime.tensor import Tensor


class _Part(Tensor):
    """A tensor inside another value."""

    def __init__(self, whole: Tensor, get: Callable[[], Any], put: Callable[[Any], None]) -> None:
        self._get, self._put, self._checks, self._unchecked = get, put, None, whole._unchecked
        self._lock = whole._lock

    @property
    def _value(self) -> Any:
        return self._get()

    @_value.setter
    def _value(self, value: Any) -> None:
        self._put(value)


class SelectedRowsView:
    """Some rows of a taller tensor, like Paddle's `SelectedRows`."""

    def __init__(self, holder: Tensor) -> None:
        self._holder = holder

    def _parts(self) -> tuple[Any, Any]:
        """The rows and the values, less the unused ones that compiled code pads them with."""
        held = self._holder.value
        rows = np.asarray(held.rows)
        if held.height and (rows == held.height).any() and len(rows) == len(held.values):
            return rows[rows != held.height], np.asarray(held.values)[rows != held.height]
        return rows, held.values

    def _set(self, **changes: Any) -> None:
        with self._holder._lock:
            self._holder.value = replace(self._holder.value, **dict(zip(("rows", "values"), self._parts())) | changes)

    def rows(self) -> list[int]:
        """The numbers of the rows that it has."""
        self._holder._raise_failure()
        return list(self._parts()[0].tolist())

    def set_rows(self, rows: Sequence[int]) -> None:
        """Say which rows the values are."""
        self._set(rows=np.array(rows, np.int64))

    def height(self) -> int:
        """The number of rows of the whole tensor."""
        return int(self._holder.value.height)

    def set_height(self, height: int) -> None:
        """Say how many rows the whole tensor has."""
        self._set(height=int(height))

    def get_tensor(self) -> Tensor:
        """The values of the rows. Setting that changes the variable."""
        return _Part(self._holder, lambda: self._parts()[1], lambda values: self._set(values=values))


class TensorArrayView(Sequence[Tensor]):
    """A list of tensors, like Paddle's `LoDTensorArray`."""

    def __init__(self, holder: Tensor) -> None:
        self._holder = holder

    def __len__(self) -> int:
        return len(self._holder.value.items)

    def __getitem__(self, index: Any) -> Any:
        place = range(len(self))[index]
        if isinstance(place, range):
            return [self[each] for each in place]
        return _Part(self._holder, lambda: self._holder.value.items[place], lambda value: self._put(place, value))

    def __setitem__(self, index: int, tensor: Any) -> None:
        self[index].set(tensor)

    def append(self, tensor: Any) -> None:
        """Add a copy of a tensor or an array."""
        (copy := Tensor()).set(tensor)
        with self._holder._lock:
            self._put(len(self), copy.value)

    def _put(self, place: int, value: Any) -> None:
        items = self._holder.value.items
        self._holder.value = TensorArray((*items[:place], value, *items[place + 1 :]))

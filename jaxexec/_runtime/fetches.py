"""Handing fetched values to the user."""

from typing import Any

import numpy as np

from jaxexec._core.values import Ragged, SelectedRows, String, Strings, Structured, TensorArray, Vocab, dense, ready
from jaxexec._runtime.checks import Checks
from jaxexec._runtime.tensor import Tensor


def deliver(value: Any, checks: Checks, as_numpy: bool) -> Any:
    """A writable NumPy array or a Tensor; a list for a tensor array or strings."""
    if isinstance(value, Ragged) or not isinstance(value, Structured):
        return np.array(ready(dense(value))) if as_numpy else Tensor(value, checks)
    match value:
        case TensorArray(items):
            return [None if item is None else deliver(item, checks, as_numpy) for item in items]
        case SelectedRows(rows, values, height):
            return deliver(np.asarray(ready(values))[np.asarray(rows) < height], checks, as_numpy)
        case Strings(texts):
            return list(texts)
        case String(text):
            return text
        case Vocab(ids):
            return dict(ids)
    return value

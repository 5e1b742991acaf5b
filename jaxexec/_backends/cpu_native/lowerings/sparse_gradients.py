"""The ids and the rows of sparse gradients."""

import numpy as np

from .integers import whole
from .layout import joined
from .table import Lazy, lowers, require


@lowers("native.joined_rows", heavy=True, any_type="ids")
def joined_rows(ids: list[Lazy], grads: list[Lazy]) -> tuple[Lazy, Lazy]:
    require(all(ids) and all(grads), "one of its lookups is empty")
    rows = [whole(one).astype(np.int64).reshape(one.count) for one in ids]
    values = [grad.reshape(one.count, grad.shape[-1]) for one, grad in zip(ids, grads)]
    return joined(rows, 0), joined(values, 0)


@lowers("native.merged_rows", heavy=True, any_type="rows")
def merged_rows(rows: Lazy, values: Lazy) -> Lazy:
    values = values.with_contiguous_rows()
    return Lazy.computed_by("merge_rows", values.shape, values, rows.reshape(values.shape[0], 1))

"""Where each sequence lies among the rows of a tensor.

Nothing here reads the offsets on the host, so it can be traced, and rows that belong to no sequence are never used.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxexec.rules import Array, OpError, Ragged, Scalar, check, dense, is_traced, namespace

_FEW = 64  # sequences; up to here, comparing each row with every offset beats a binary search


def select(keep: Scalar, x: Scalar, otherwise: Any = 0) -> Array:
    """`where`, with a mask on the leading axes."""
    otherwise = namespace(otherwise).asarray(otherwise).astype(x.dtype)
    return namespace(keep, x, otherwise).where(keep.reshape(*keep.shape, *[1] * (x.ndim - keep.ndim)), x, otherwise)


def take(x: Array, index: Array) -> Array:
    """Rows of `x`. An index out of range gives some row."""
    xp = namespace(x, index)
    if x.shape[0] == 0:
        return xp.zeros((*index.shape, *x.shape[1:]), x.dtype)
    return xp.take(x, index, axis=0, mode="clip")


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Layout:
    """A pytree, so that a long computation on it can be jitted and costs eager mode one compilation."""

    starts: Array  # of each sequence
    lengths: Array
    owner: Array  # for each row, the number of its sequence
    longest: int = field(metadata={"static": True})

    @classmethod
    def of(cls, x: Ragged, *, nested: bool = False) -> Layout:
        """The layout of the last LoD level. Unless `nested`, it must be the only one."""
        if len(x.offsets) > 1 and not nested:
            raise OpError(f"it takes sequences with one LoD level, not {len(x.offsets)}")
        offsets, rows = x.offsets[-1], np.arange(x.data.shape[0], dtype=np.int32)
        owner: Array
        if not is_traced(offsets):
            offsets = np.asarray(offsets)
            owner = np.searchsorted(offsets[1:], rows, "right").astype(np.int32)
        else:
            owner = jnp.searchsorted(
                offsets[1:], rows, "right", method="compare_all" if len(offsets) <= _FEW else "scan"
            )
        return cls(offsets[:-1], offsets[1:] - offsets[:-1], owner, x.longest)

    @classmethod
    def of_batch(cls, lengths: Array, count: int, width: int) -> Layout:
        """The layout of a [count, width, ...] batch of padded sequences, once its first two axes are merged."""
        check((lengths >= 0) & (lengths <= width), "a sequence length is out of range")
        lengths = lengths if is_traced(lengths) else np.asarray(lengths)
        numbers = namespace(lengths).arange(count, dtype=np.int32)
        owner = namespace(lengths).broadcast_to(numbers[:, None], (count, width)).ravel()
        return cls(numbers * width, lengths.reshape(count).astype(np.int32), owner, width)

    @property
    def count(self) -> Any:
        return self.starts.shape[0]

    @property
    def rows(self) -> Array:
        return namespace(self.owner).arange(self.owner.shape[0], dtype=np.int32)

    @property
    def position(self) -> Array:
        """Of each row, from the start of its sequence."""
        return self.rows - take(self.starts, self.owner)

    @property
    def remaining(self) -> Array:
        """For each row, how many follow it in its sequence. Negative for a row that is in none."""
        return take(self.starts + self.lengths, self.owner) - self.rows - 1

    @property
    def real(self) -> Array:
        return self.remaining >= 0

    def first(self, x: Array) -> Array:
        return select(self.lengths > 0, take(x, self.starts))

    def last(self, x: Array) -> Array:
        return select(self.lengths > 0, take(x, self.starts + self.lengths - 1))

    def sum(self, x: Array) -> Array:
        return jax.ops.segment_sum(select(self.real, x), self.owner, self.count, indices_are_sorted=True)

    def max(self, x: Array) -> Array:
        """Only for a layout with LoD, where a row that is in no sequence has no owner."""
        return jax.ops.segment_max(x, self.owner, self.count, indices_are_sorted=True)

    def spread(self, x: Array) -> Array:
        """From a row for each sequence to a row for each row."""
        return select(self.real, take(x, self.owner))

    def shifted(self, x: Array, shift: int, fill: Any = 0) -> Array:
        """For each row, the one that is `shift` further on in its sequence."""
        inside = self.real & (self.position + shift >= 0) & (self.remaining >= shift)
        return select(inside, take(x, self.rows + shift), fill)

    def padded(self, x: Array, width: int, fill: Any = 0) -> Array:
        """The sequences as a [count, width, ...] batch."""
        steps = namespace(self.starts).arange(width, dtype=np.int32)
        return select(steps < self.lengths[:, None], take(x, self.starts[:, None] + steps), fill)

    def one_each(self, x: Array, name: str) -> Array:
        """An operand with a row for each sequence, with more for the empty sequences that padding has added."""
        message = f"its operand {name!r} must have one row for each sequence"
        check(x.shape[0] <= self.count, message)
        check(self.lengths[x.shape[0] :] == 0, message)
        return take(x, np.arange(self.count, dtype=np.int32))


def merged(batch: Array) -> Array:
    """The first two axes as one."""
    return batch.reshape(batch.shape[0] * batch.shape[1], *batch.shape[2:])


def rows_of(x: Ragged | Array, lengths: Array | None, name: str) -> tuple[Array, Layout]:
    """The rows and layout of an operand that either has LoD, or is a padded batch with `lengths`."""
    if lengths is not None:
        return merged(dense(x)), Layout.of_batch(lengths, *dense(x).shape[:2])
    if not isinstance(x, Ragged):
        raise OpError(f"its operand {name!r} has neither LoD nor lengths. Feed it with jaxexec.create_lod_tensor.")
    return x.data, Layout.of(x)

"""The arithmetic of the sliding windows of convolutions and pools. A length may be a number or symbolic."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from jax import core

from jaxexec._core.padding.shapes import SymbolicDim, combine
from jaxexec.errors import OpError

Sizes = Sequence[Any]  # one for each spatial axis


class Window(NamedTuple):
    """Along one axis, with the padding before and after it."""

    size: Any = 1
    stride: Any = 1
    dilation: Any = 1
    before: Any = 0
    after: Any = 0

    @property
    def reach(self) -> Any:
        return self.dilation * (self.size - 1) + 1

    def travel(self, length: Any) -> Any:
        """How far it can move along an axis of that length."""
        return length + (self.before + self.after - self.reach)

    def places(self, length: Any) -> Any:
        return (length + self.travel(self.stride)) // self.stride

    def covered(self, places: Any) -> Any:
        """The shortest axis on which it has that many places, which is what a transposed convolution gives."""
        return places * self.stride - self.travel(self.stride)

    def rounded_up(self, ceil_mode: bool) -> "Window":
        """With `ceil_mode`, a last window may start inside the axis and end past its padding."""
        return self._replace(after=self.after + (self.stride - 1) * ceil_mode)

    def fitted(self, length: Any, is_empty: bool) -> "Window":
        """Paddle's division rounds towards zero, so a window a little wider than its axis has one place, or none."""
        lack = -self.travel(length) if isinstance(length, int) else 0
        if lack >= 2 * self.stride and not is_empty:
            raise OpError(f"its window of {self.reach} does not fit in an axis of {length}")
        return self._replace(after=self.after + lack) if 0 < lack < self.stride else self


def windows_over(
    lengths: Sizes, sizes: Sizes, strides: Sizes, dilations: Sizes, paddings: Sizes, algorithm: str
) -> list[Window]:
    """The window along each spatial axis, from an op's attributes."""
    windows = [Window(*own) for own in zip(sizes, strides, dilations, strict=True)]
    if algorithm == "SAME":
        lacks = [one.reach - 1 - (length - 1) % one.stride for one, length in zip(windows, lengths, strict=True)]
        totals: list[Any] = [combine("max", n, 0) if isinstance(n, SymbolicDim) else core.max_dim(n, 0) for n in lacks]
        paddings = [side for total in totals for side in (total // 2, total - total // 2)]
    elif algorithm == "VALID":
        paddings = [0] * len(lengths)
    if len(paddings) not in (len(lengths), 2 * len(lengths)):
        raise OpError(f"it has {len(paddings)} paddings for {len(lengths)} spatial axes")
    pairs = zip(paddings, paddings) if len(paddings) == len(lengths) else zip(paddings[::2], paddings[1::2])
    return [one._replace(before=before, after=after) for one, (before, after) in zip(windows, pairs, strict=True)]

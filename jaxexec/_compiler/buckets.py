"""Choosing the buckets from which one segment serves a stream of shapes.

When no compiled bucket fits an input, a larger one is compiled and the call waits. Padding wastes time, so each call
estimates how much each smaller bucket would have saved. Once a bucket's total saving exceeds the time of one
compilation, it is compiled in the background.
"""

import itertools
import math
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence

from jaxexec._compiler.padding.bucket import Address, Bucket, Extents, Groups, sizes_in

REMEMBERED = 16  # distinct shapes, from which it is told which axes vary
MAX_WASTE = 4  # how many times larger than the largest recent input a new bucket may be, unless it is small anyway
SMALL = 4096
MAX_CANDIDATES = 256
MIN_PAGE_PIXELS = 256  # pixels along each side
MIN_ROWS, MIN_SEQUENCES, MIN_LENGTH = 256, 16, 64  # the smallest sizes of the first bucket for sentences


class Buckets:
    """`batch` has the extents that are always the first run-time size; `ragged`, the rank of each input with LoD."""

    def __init__(self, batch: tuple[Address, ...], ragged: Mapping[int, int]) -> None:
        self.batch, self.ragged = batch, ragged
        self.seen: deque[Extents] = deque(maxlen=REMEMBERED)
        self.credit: dict[tuple[Groups, tuple[int, ...]], float] = defaultdict(float)
        self.outgrown = False

    def observe(self, extents: Extents) -> None:
        if extents not in self.seen:
            self.seen.append(extents)

    def exact(self, extents: Extents) -> Bucket | None:
        return Bucket(extents, (self.batch,), rowwise=True) if self.batch else None

    def page(self, extents: Extents, declared: Sequence[Sequence[int]]) -> Bucket | None:
        """A large image of free height and width gets a bucket of exactly its size, which smaller images can use."""
        free = [(n, axis) for n, shape in enumerate(declared) for axis, size in enumerate(shape) if axis and size < 0]
        if len(free) != 2 or free[0][0] != free[1][0] or len(extents[free[0][0]]) != 4:
            return None
        groups = (*[self.batch] * bool(self.batch), (free[0],), (free[1],))
        is_large = min(sizes_in(extents, groups)[-2:]) >= MIN_PAGE_PIXELS
        return Bucket(extents, groups, bool(self.batch)) if is_large else None

    def covering_bucket(self, extents: Extents) -> Bucket:
        """A bucket in which every axis that has varied is padded. Axes that have always agreed share a size."""
        histories: dict[tuple[int, ...], list[Address]] = {}
        for number, own in enumerate(extents):
            for axis in range(len(own)):
                history = tuple(seen[number][axis] for seen in self.seen)
                least = self._least(number, axis)
                if (len(set(history)) > 1 or least > 1) and (number, axis) not in self.batch:
                    histories.setdefault((*history, least if least < MIN_ROWS else 1), []).append((number, axis))
        groups = (*[self.batch] * bool(self.batch), *map(tuple, histories.values()))
        sizes = sizes_in(extents, groups)
        wanted = [_expected(column) for column in zip(*(sizes_in(seen, groups) for seen in self.seen))]
        sides = [number for number, group in enumerate(groups) if self._is_side(group, extents)]
        for number in sides:  # pages come upright and sideways
            wanted[number] = max(wanted[side] for side in sides)
        # Once sizes have outgrown a bucket they may well go on, so the next has a power of two.
        bits, self.outgrown = int(not self.outgrown), True
        bounds = [self._round(size, group, bits) for size, group in zip(wanted, groups)]
        largest = max(math.prod(sizes_in(seen, groups)[bool(self.batch) :]) for seen in self.seen)
        if math.prod(bounds[bool(self.batch) :]) > max(MAX_WASTE * largest, SMALL):
            bounds = [self._round(size, group, 1) for size, group in zip(sizes, groups)]
        bounds = [max(bound, *itertools.starmap(self._least, group)) for bound, group in zip(bounds, groups)]
        return Bucket.around(extents, groups, bounds, bool(self.batch))

    def record_padding_cost(self, used: Bucket, extents: Extents, seconds: float, price: float) -> Bucket | None:
        """Account for a call of `seconds`. Returns a tighter bucket once it would have saved `price` seconds."""
        sizes = sizes_in(extents, used.groups)
        choices = [self._between(size, bound, group) for size, bound, group in zip(sizes, used.bounds, used.groups)]
        volume = used.volume
        for bounds in itertools.islice(itertools.product(*choices), MAX_CANDIDATES):
            self.credit[used.groups, bounds] += seconds * (1 - math.prod(bounds) / volume)
            if self.credit[used.groups, bounds] > price:
                self.credit.clear()
                return Bucket.around(extents, used.groups, bounds, used.rowwise)
        return None

    def _is_side(self, group: Sequence[Address], extents: Extents) -> bool:
        """Whether the group is the height or width of a large image."""
        number, axis = group[0]
        return (
            len(extents[number]) == 4 and axis > 0 and min(seen[number][axis] for seen in self.seen) >= MIN_PAGE_PIXELS
        )

    def _least(self, number: int, axis: int) -> int:
        """Sentences vary in every way sooner or later, so their first bucket does not wait to see it."""
        rank = self.ragged.get(number)
        if rank is None or 0 < axis < rank:
            return 1
        return MIN_ROWS if axis == 0 else MIN_LENGTH if axis == len(self.seen[0][number]) - 1 else MIN_SEQUENCES

    def _between(self, size: int, bound: int, group: Sequence[Address]) -> list[int]:
        steps, bits = [], 0 if self.ragged else 2
        while (size := self._round(size, group, bits)) < bound:
            steps.append(size)
            size += 1
        return [*steps, bound]

    def _round(self, size: int, group: Sequence[Address], bits: int) -> int:
        """Up to a number with `bits` binary digits after its first, and to a power of two that divides every size seen.

        A network that halves an image five times and doubles it again fits together only on multiples of 32.
        """
        number, axis = group[0]
        if tuple(group) == self.batch:
            return size  # a row more is a whole image more
        common = math.gcd(*(seen[number][axis] for seen in self.seen)) or 1
        coarsest = 16 if bits < 2 and size > 4 else 1
        step = max(1 << max(size.bit_length() - 1 - bits, 0), min(common & -common, 32), coarsest)
        return -(-size // step) * step


def _expected(history: Sequence[int]) -> int:
    """The largest size so far; or well beyond it, for one that grows by one at each call as a decoder's cache does."""
    grows = len(history) > 2 and all(b - a == 1 for a, b in itertools.pairwise(history))
    return max(4 * history[-1], 64) if grows else max(history)

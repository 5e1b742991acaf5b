"""Choosing the buckets from which one segment serves a stream of shapes. Only the shapes that it has seen decide.

When no compiled bucket fits an input, a larger one is compiled and the call waits. Padding wastes work, so each call
estimates how much each smaller bucket would have saved. Once a bucket's total saving exceeds the cost of one
compilation, it is compiled in the background.
"""

import itertools
import math
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from jaxexec._compiler.cost import Cost
from jaxexec._compiler.padding.bucket import Address, Bucket, Extents, Groups, sizes_in


@dataclass(frozen=True)
class BucketPolicy:
    recent: int = 128  # the calls that are remembered
    frequent: int = 32  # a shape that made up that many of them gets an executable of its own
    constant: int = 3  # so does the only shape that has come, after that many calls
    refinements: int = 3  # the most buckets that are compiled only because they waste less
    horizon: int = 2000  # a saving that takes more calls than this to repay a compilation is not counted
    refusals: int = 4  # after that many buckets that cannot be padded, each shape is compiled exactly
    examples: int = 6  # the most executables for all sizes; one more is traced if each has a guard that fails
    hosted: int = 4  # that many NumPy arrays of fixed sizes are lent sooner than XLA takes them
    waste: int = 4  # how many times larger than the largest recent input a new bucket may be
    small: int = 4096  # a bucket whose bounds multiply to no more than this may waste any amount
    page: int = 256  # pixels along each side, from which an image counts as a page
    cheap: int = 64  # the least bound on an axis other than the batch, where padding costs little
    tokens: int = 512  # the first bound on a prompt and on a decoder's cache
    sentences: tuple[int, int, int] = (256, 16, 64)  # the first bounds on the rows, sequences and lengths of LoD


POLICY = BucketPolicy()
_MAX_OFFSET = 8  # by which two sizes that move together may differ, as a cache and its mask do
_MAX_CANDIDATES = 256


class Buckets:
    """`declared` has each input's shape in the program, and `ragged` the rank of each input that has LoD.

    A declared size of -1 is free. So is a lower one, and the axes that have the same are known to agree.
    """

    def __init__(self, declared: Sequence[Sequence[int]], ragged: dict[int, int]) -> None:
        self.ragged = ragged
        self.unknown = [(n, axis) for n, shape in enumerate(declared) for axis, size in enumerate(shape) if size < 0]
        self.named = {(n, axis): declared[n][axis] for n, axis in self.unknown if declared[n][axis] < -1}
        self.free = [(n, axis) for n, axis in self.unknown if axis]
        self.recent: deque[Extents] = deque(maxlen=POLICY.recent)
        self.credit: dict[tuple[Groups, tuple[int, ...]], float] = defaultdict(float)
        self.refinements = 0
        self.outgrown = False

    def is_frequent(self, extents: Extents) -> bool:
        return self.recent.count(extents) >= min(POLICY.frequent, max(len(self.recent), POLICY.constant))

    def page(self, extents: Extents) -> Iterator[Bucket]:
        """A large image of free height and width gets a bucket of exactly its size, which smaller images can use."""
        if len(self.free) == 2 and self.free[0][0] == self.free[1][0] and len(extents[self.free[0][0]]) == 4:
            groups = tuple((address,) for address in self.free)
            if min(sizes_in(extents, groups)) >= POLICY.page:
                yield Bucket(extents, groups)

    def lending(self, extents: Extents, on_host: Sequence[int], has_transients: bool) -> Iterator[Bucket]:
        """Buckets without limits: first for every axis that the program leaves open, then for those that have varied.

        An axis of one element stays so, since it broadcasts. Inputs share a size if they have always agreed in it.
        If many other inputs are `on_host`, as a training step's weights are, those are lent too. So are a few, if
        the segment `has_transients`, such as gradients: only a call that lends can recycle their memory.
        """
        seen = list(dict.fromkeys(self.recent))
        for expected in set(self.unknown), set():
            groups: dict[tuple[int, ...], list[Address]] = defaultdict(list)
            for number, own in enumerate(extents):
                for axis, size in enumerate(own):
                    history = tuple(one[number][axis] for one in seen)
                    if size > 1 and (len(set(history)) > 1 or (number, axis) in expected):
                        groups[self.named.get((number, axis), axis), *history].append((number, axis))
            varying = {number for group in groups.values() for number, _ in group}
            hosted = tuple(number for number in on_host if number not in varying and 0 not in extents[number][1:])
            hosted = hosted if len(hosted) >= POLICY.hosted or has_transients else ()
            yield Bucket(extents, tuple(map(tuple, groups.values())), lends=True, hosted=hosted)

    def covering(self, extents: Extents, generates: bool, is_cheap: bool) -> Iterator[Bucket]:
        """Buckets in which every axis that has varied is padded, the roomiest first: a model may not take that one.

        generates: the segment has had an empty input, as a decoder's cache is at first, so its free axes will vary.
        is_cheap: padding costs little beside a compilation.
        """
        seen = list(dict.fromkeys(self.recent))
        groups = self._groups(extents, seen, generates)
        sizes, histories = sizes_in(extents, groups), list(zip(*(sizes_in(one, groups) for one in seen)))
        wanted = [_expected(history) for history in histories]
        sides = [number for number, group in enumerate(groups) if self._is_side(group, seen)]
        for number in sides:  # pages come upright and sideways
            wanted[number] = max(wanted[side] for side in sides)
        # Once sizes have outgrown a bucket they may well go on, so the next has a power of two.
        bits, self.outgrown = int(not (self.outgrown or is_cheap)), True
        largest = max(math.prod(sizes_in(one, groups)) for one in seen)
        roomy = [self._round(size, group, bits) for size, group in zip(wanted, groups)]
        tight = [self._round(size, group, 1) for size, group in zip(sizes, groups)]
        choices = [[max(2 * size, POLICY.tokens) for size in roomy]] if generates else []
        if is_cheap and not self.ragged:  # short inputs would soon outgrow one bucket after another
            choices.append([max(size, POLICY.cheap) if group[0][1] else size for size, group in zip(roomy, groups)])
        if is_cheap or math.prod(roomy) <= max(POLICY.waste * largest, POLICY.small):
            choices.append(roomy)
        for bounds in (*choices, tight, [max(history) for history in histories]):
            bounds = [max(bound, *itertools.starmap(self._least, group)) for bound, group in zip(bounds, groups)]
            yield Bucket.around(extents, groups, _keeping_offsets(bounds, histories, generates))

    def refined(self, used: Bucket, extents: Extents, cost: Cost) -> Bucket | None:
        """Account for one call. Returns a tighter bucket once that would have saved the cost of compiling it."""
        if self.refinements >= POLICY.refinements or cost.call * POLICY.horizon < cost.compilation:
            return None
        sizes, volume = sizes_in(extents, used.groups), used.volume
        choices = [self._between(size, bound, group) for size, bound, group in zip(sizes, used.bounds, used.groups)]
        for bounds in itertools.islice(itertools.product(*choices), _MAX_CANDIDATES):
            self.credit[used.groups, bounds] += cost.call * (1 - math.prod(bounds) / volume)
            if self.credit[used.groups, bounds] > cost.compilation * 2**self.refinements:
                self.credit.clear()
                self.refinements += 1
                offset = (
                    _keeping_offsets(bounds, [(size,) for size in used.bounds], True) if len(bounds) > 1 else bounds
                )
                fits = all(size <= bound for size, bound in zip(sizes, offset))
                return Bucket.around(extents, used.groups, offset if fits else bounds)
        return None

    def _groups(self, extents: Extents, seen: Sequence[Extents], generates: bool) -> Groups:
        """Axes that have always agreed share a run-time size."""
        groups: dict[tuple[int, ...], list[Address]] = {}
        for number, own in enumerate(extents):
            for axis, size in enumerate(own):
                history, least = tuple(one[number][axis] for one in seen), self._least(number, axis)
                will_vary = least > 1 or (generates and size > 1 and (number, axis) in self.free)
                if len(set(history)) > 1 or will_vary:
                    groups.setdefault((*history, least if least < POLICY.sentences[0] else 1), []).append(
                        (number, axis)
                    )
        return tuple(map(tuple, groups.values()))

    def _is_side(self, group: Sequence[Address], seen: Sequence[Extents]) -> bool:
        """Whether the group is the height or width of a page."""
        number, axis = group[0]
        return len(seen[0][number]) == 4 and axis > 0 and min(one[number][axis] for one in seen) >= POLICY.page

    def _least(self, number: int, axis: int) -> int:
        """Sentences vary in every way sooner or later, so their first bucket does not wait to see it."""
        rank, (rows, sequences, length) = self.ragged.get(number), POLICY.sentences
        if rank is None or 0 < axis < rank:
            return 1
        return rows if axis == 0 else length if axis == len(self.recent[0][number]) - 1 else sequences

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
        common = math.gcd(*(one[number][axis] for one in itertools.islice(reversed(self.recent), 16))) or 1
        coarsest = 16 if bits < 2 and size > 4 and axis else 1
        step = max(1 << max(size.bit_length() - 1 - bits, 0), min(common & -common, 32), coarsest)
        return -(-size // step) * step


def _expected(history: Sequence[int]) -> int:
    """The largest size so far; or well beyond it, for one that grows by one at each call as a decoder's cache does."""
    grows = len(history) > 2 and all(b - a == 1 for a, b in itertools.pairwise(history[-8:]))
    return max(4 * history[-1], 64) if grows else max(history)


def _keeping_offsets(bounds: Sequence[int], histories: Sequence[Sequence[int]], trusting: bool) -> list[int]:
    """Sizes that have always differed by the same few get bounds that do. One call shows that only if `trusting`."""
    kept = list(bounds)
    order = sorted(range(len(kept)), key=lambda number: histories[number][0])
    for low, high in itertools.pairwise(order):
        offsets = {b - a for a, b in zip(histories[low], histories[high])}
        if len(offsets) == 1 and 0 < (offset := offsets.pop()) <= _MAX_OFFSET and (trusting or len(histories[low]) > 1):
            kept[high] = kept[low] + offset
    return kept

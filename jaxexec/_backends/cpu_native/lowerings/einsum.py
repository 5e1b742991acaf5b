"""`einsum`, as transposes, sums and matrix products."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from .elementwise import combined
from .gradients import summed_to
from .products import matmul
from .reductions import reduced
from .table import Lazy, broadcast, lowers, require

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


class _Labelled(NamedTuple):
    tensor: Lazy
    labels: Sequence[str]

    def arranged(self, labels: Sequence[str]) -> Lazy:
        """With those axes. It is summed along the others, and has one element along those that it lacks."""
        summed = reduced(self.tensor, [axis for axis, label in enumerate(self.labels) if label not in labels], "sum")
        sizes = dict(zip(self.labels, summed.shape))
        own = summed.permuted([self.labels.index(label) for label in labels if label in sizes])
        return own.reshape([sizes.get(label, 1) for label in labels])


def _labels(term: str, spare: int) -> list[str]:
    """An ellipsis stands for `spare` axes, whose labels are numbers that count from its end."""
    match = _TERM.fullmatch(term)
    require(match, "its equation is malformed")
    assert match
    labels = [*match[1], *map(str, range(spare if match[2] else 0, 0, -1)), *match[3]]
    require(len(set(labels)) == len(labels), "it takes a diagonal")
    return labels


def _product(x: _Labelled, y: _Labelled, needed: Sequence[str]) -> _Labelled:
    """Summed along the axes that are not `needed`."""
    shared = [label for label in x.labels if label in y.labels]
    batch, depth = [label for label in shared if label in needed], [label for label in shared if label not in needed]
    rows, columns = ([one for one in side.labels if one in needed and one not in shared] for side in (x, y))
    labels = [*batch, *rows, *columns]
    if not depth:
        return _Labelled(combined("multiply", x.arranged(labels), y.arranged(labels)), labels)
    left, right = x.arranged([*batch, *rows, *depth]), y.arranged([*batch, *depth, *columns])
    first, summed = len(batch), left.shape[-len(depth) :]
    height, width = left.shape[first : -len(depth)], right.shape[first + len(depth) :]
    right.shaped_as((*right.shape[:first], *summed, *width))
    out = matmul(
        left.reshape(*left.shape[:first], -1, math.prod(summed)),
        right.reshape(*right.shape[:first], -1, math.prod(width)),
    )
    return _Labelled(out.reshape(*out.shape[:first], *height, *width), labels)


def _parsed(x: list[Lazy], equation: str) -> tuple[list[_Labelled], list[str]]:
    """The operands, and the labels of the result."""
    given, arrow, result = equation.replace(" ", "").partition("->")
    terms = given.split(",")
    require(len(terms) == len(x) and all(x), "its operands do not fit its equation")
    # With more, the order of the products matters, and XLA chooses it.
    require(len(x) <= 2, "it has over two operands")
    operands = [_Labelled(one, _labels(term, one.ndim - len(term) + 3)) for one, term in zip(x, terms)]
    require(all(one.tensor.ndim == len(one.labels) for one in operands), "its operands do not fit its equation")
    uses = Counter(label for one in operands for label in one.labels)
    if not arrow:
        result = "..." + "".join(sorted(label for label in uses if label.isalpha() and uses[label] == 1))
    wanted = _labels(result, sum(label.isdigit() for label in uses))
    require(uses.keys() >= set(wanted), "its result has an axis that no operand has")
    return operands, wanted


def _contracted(operands: Sequence[_Labelled], wanted: Sequence[str]) -> Lazy:
    return (_product(operands[0], operands[1], wanted) if operands[1:] else operands[0]).arranged(wanted)


@lowers("einsum", heavy=True)
def einsum(x: list[Lazy], equation: str) -> Iterator[Any]:
    yield _contracted(*_parsed(x, equation))
    yield from [x, x]


@lowers("einsum_grad", "inner_cache", heavy=True)
def einsum_grad(x: list[Lazy], out_grad: Lazy, equation: str) -> list[Lazy]:
    operands, wanted = _parsed([one and one.shared() for one in x], equation)
    require(out_grad.ndim == len(wanted), "its gradient does not fit its equation")
    grads = []
    for own in operands:
        others = [other for other in operands if other is not own]
        grad = _contracted([_Labelled(out_grad.shared(), wanted), *others], own.labels)
        grads.append(summed_to(grad.broadcast_to(broadcast(grad.shape, own.tensor.shape)), own.tensor))
    return grads

"""Group and instance norm, and their gradients. The sums of each channel come first, so an image keeps its layout."""

from collections.abc import Iterator

from .elementwise import combined, per_channel, scaled_and_shifted, step
from .normalization import inverse_root
from .reductions import counted, reduced
from .table import Lazy, fixed, lowers, require


class _Groups:
    """Each statistic has the input's rank, and a number for each sample and channel."""

    def __init__(self, x: Lazy, epsilon: float, count: int, data_format: str) -> None:
        require(x.ndim >= 2 and count > 0, "its input has no channels")
        self.x, self.count = x.shared(), count
        self.axis = x.ndim - 1 if data_format.endswith("C") else 1
        self.space = [other for other in range(1, x.ndim) if other != self.axis]
        self.mean = self.averaged(reduced(x, self.space, "mean")).shared()
        self.variance = self.averaged(reduced(self.centered().then(step("square")), self.space, "mean")).shared()
        self.factor = inverse_root(self.variance, epsilon).shared()

    def averaged(self, values: Lazy) -> Lazy:
        grouped = values.reshape(self.x.shape[0], self.count, -1)
        return reduced(grouped, [2], "mean").broadcast_to(grouped.shape).reshape(values.shape)

    def of_each(self, statistic: Lazy) -> Lazy:
        return statistic.reshape(self.x.shape[0], self.count, -1)[:, :, 0]

    def centered(self) -> Lazy:
        """It is quicker to subtract again than to store."""
        return combined("subtract", self.x, self.mean)

    def normalized(self, scale: Lazy | None, bias: Lazy | None) -> Lazy:
        out = combined("multiply", self.centered(), self.factor)
        return scaled_and_shifted(out, *(y and per_channel(y, self.x, self.axis) for y in (scale, bias)))


@lowers("group_norm", heavy=True)
def group_norm(
    x: Lazy, scale: Lazy | None, bias: Lazy | None, epsilon: float, groups: int, data_format: str
) -> Iterator[Lazy]:
    found = _Groups(x, epsilon, groups, data_format)
    yield found.normalized(scale, bias)
    yield from map(found.of_each, (found.mean, found.variance))


@lowers("group_norm_grad", "out mean variance", heavy=True)
def group_norm_grad(
    x: Lazy, scale: Lazy | None, bias: Lazy | None, out_grad: Lazy, epsilon: float, groups: int, data_format: str
) -> Iterator[Lazy | None]:
    found, grad = _Groups(x, epsilon, groups, data_format), out_grad.shaped_as(x.shape).shared()
    level = reduced(grad, found.space, "sum").shared()
    moment = reduced(combined("multiply", found.centered(), grad), found.space, "sum")
    slope = combined("multiply", moment, found.factor).shared()
    gain = combined("multiply", found.factor, per_channel(scale, x, found.axis)).shared() if scale else found.factor
    pixels = counted([x.shape[axis] for axis in found.space]).then(step("multiply", -1)).shared()

    def share(total: Lazy) -> Lazy:
        return combined("divide", found.averaged(combined("multiply", total, gain)), pixels)

    through_statistics = scaled_and_shifted(
        found.centered(), combined("multiply", share(slope), found.factor), share(level)
    )
    yield scaled_and_shifted(grad, gain, through_statistics)
    for part, like in (slope, scale), (level, bias):
        yield like and reduced(part, [0], "sum").reshape(like.shape)


def _channels(x: Lazy) -> int:
    require(x.ndim >= 2, "its input has no channels")
    return fixed(x.shape[1])


@lowers("instance_norm", heavy=True)
def instance_norm(x: Lazy, scale: Lazy | None, bias: Lazy | None, epsilon: float) -> Iterator[Lazy]:
    found = _Groups(x, epsilon, _channels(x), "NCHW")
    yield found.normalized(scale, bias)
    yield from (statistic.reshape(-1) for statistic in (found.mean, found.factor))


@lowers("instance_norm_grad", "saved_mean saved_variance", heavy=True)
def instance_norm_grad(
    x: Lazy, scale: Lazy | None, bias: Lazy | None, out_grad: Lazy, epsilon: float
) -> Iterator[Lazy | None]:
    return group_norm_grad(x, scale, bias, out_grad, epsilon, _channels(x), "NCHW")

"""What convolutions, pools and resizing share: the layout of an image, and where windows stand."""

from collections.abc import Sequence

from jaxexec._backends.cpu_native.sizes import Size, computed
from jaxexec._backends.cpu_native.tensor import Tensor
from jaxexec._passes.rewrite import require


def channels_last(x: Tensor, data_format: str) -> Tensor:
    """A view with the axes that the kernels take. It moves no element."""
    require(x.ndim == 4, "its input is not a batch of images")
    return x if data_format.endswith("C") else x.permuted((0, 2, 3, 1))


def in_format(image: Tensor, data_format: str) -> Tensor:
    return image if data_format.endswith("C") else image.permuted((0, 3, 1, 2))


def margins(
    image: Tensor, reaches: Sequence[int], strides: Sequence[int], paddings: Sequence[int], algorithm: str
) -> list[tuple[Size, Size]]:
    """The padding before and after the rows and the columns, for windows that reach over that many pixels."""
    require(len(strides) == len(reaches) == 2 and min(*strides, *reaches) > 0, "its windows are not those of an image")
    if algorithm == "VALID":
        return [(0, 0)] * 2
    if algorithm == "SAME":
        lasts = [computed("%", size - 1, stride) + 1 for size, stride in zip(image.shape[1:3], strides)]
        totals = [computed("max", reach - last, 0) for reach, last in zip(reaches, lasts)]
        return [(total // 2, total - total // 2) for total in totals]
    require(len(paddings) in (2, 4) and min(paddings) >= 0, "its paddings are not those of an image")
    return list(zip(paddings, paddings) if len(paddings) == 2 else zip(paddings[::2], paddings[1::2]))


def window_count(size: Size, reach: int, stride: int, padding: Size) -> Size:
    return (size + (padding + (stride - reach))) // stride

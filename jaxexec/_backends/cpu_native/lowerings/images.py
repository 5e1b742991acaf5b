"""What convolutions, pools and resizing share: the layout of an image, and where windows stand."""

from jaxexec._core.windows import windows_over

from .table import Dim, Lazy, Shape, Window, require


def channels_last(x: Lazy, data_format: str) -> Lazy:
    """A view with the axes that the kernels take. It moves no element."""
    require(x.ndim == 4, "its input is not a batch of images")
    return x if data_format.endswith("C") else x.permuted((0, 2, 3, 1))


def in_format(image: Lazy, data_format: str) -> Lazy:
    return image if data_format.endswith("C") else image.permuted((0, 3, 1, 2))


def image_windows(
    image: Lazy, sizes: list[int], strides: list[int], dilations: list[int], paddings: list[int], algorithm: str
) -> list[Window]:
    """Along the rows and the columns."""
    is_plain = len(sizes) == len(strides) == len(dilations) == 2 and min(*sizes, *strides, *dilations) > 0
    require(is_plain and min(paddings, default=0) >= 0, "its windows are not those of an image")
    return windows_over(image.shape[1:3], sizes, strides, dilations, paddings, algorithm)


def slid(image: Lazy, y: Window, x: Window, channels: Dim) -> Shape:
    """The shape of a result that has a pixel for each place of the windows."""
    return image.shape[0], y.places(image.shape[1]), x.places(image.shape[2]), channels

"""The gradients of sliding, global and adaptive pools."""

from .elementwise import combined
from .images import channels_last, image_windows, in_format, slid
from .reductions import counted
from .table import Dim, Lazy, Window, at_most, fixed, lowers, require

MAX_OVERLAP = 256  # windows over one place of an axis; `mean_pool_grad` lists them all
MAX_WINDOW = (1 << 20) - 1  # that an instruction can have


@lowers("pool2d_grad", "out", heavy=True, pooling_type=["max", "avg"])
def pool2d_grad(
    x: Lazy,
    out_grad: Lazy,
    kernel_size: list[Dim],
    strides: list[int],
    paddings: list[int],
    ceil_mode: bool,
    exclusive: bool,
    data_format: str,
    pooling_type: str,
    global_pooling: bool,
    adaptive: bool,
    padding_algorithm: str,
) -> Lazy:
    image, grad, is_mean = channels_last(x, data_format), channels_last(out_grad, data_format), pooling_type == "avg"
    samples, *sizes, channels = image.shape
    require(not adaptive or (is_mean and not global_pooling), "it is adaptive in a way that Paddle does not document")
    if is_mean and (global_pooling or (adaptive and list(kernel_size) == [1, 1])):
        each = combined("divide", grad.shaped_as((samples, 1, 1, channels)), counted(sizes)).laid_out().shared()
        return in_format(each.broadcast_to(image.shape), data_format)
    grad = grad.with_contiguous_rows()
    if adaptive:
        grad = grad.shaped_as((samples, *kernel_size, channels))
        return in_format(Lazy.computed_by("mean_pool_grad", image.shape, grad, mode="adaptive"), data_format)
    if global_pooling:
        require(all(at_most(size, MAX_WINDOW) for size in sizes), "its image is too large")
        rows, columns = (Window(size, size) for size in sizes)
        grad = grad.shaped_as((samples, 1, 1, channels))
    else:
        windows = image_windows(image, list(map(fixed, kernel_size)), strides, [1, 1], paddings, padding_algorithm)
        rows, columns = (one.rounded_up(ceil_mode) for one in windows)
        grad = grad.shaped_as(slid(image, rows, columns, channels))
    if is_mean:
        require(all(one.size <= MAX_OVERLAP * one.stride for one in (rows, columns)), "its windows overlap too much")
        mode = "inside" if exclusive else "padded"
        out = Lazy.computed_by("mean_pool_grad", image.shape, grad, mode=mode, y=rows, x=columns)
    else:
        out = Lazy.computed_by("max_pool_grad", image.shape, grad, image.with_contiguous_rows(), y=rows, x=columns)
    return in_format(out, data_format)


@lowers("max_pool_with_index_grad", heavy=True, any_type="mask")
def max_pool_with_index_grad(x: Lazy, mask: Lazy, out_grad: Lazy) -> Lazy:
    shape = channels_last(x, "NCHW").shape
    grad, places = (channels_last(one, "NCHW").with_contiguous_rows() for one in (out_grad, mask))
    grad = grad.shaped_as((shape[0], *places.shape[1:3], shape[3])).shaped_as(places.shape)
    return in_format(Lazy.computed_by("pool_indices_grad", shape, grad, places), "NCHW")

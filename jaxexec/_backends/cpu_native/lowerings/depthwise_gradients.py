"""The gradients of depthwise convolutions."""

from .table import Lazy, Window


def depthwise_grads(image: Lazy, filter: Lazy, grad: Lazy, rows: Window, columns: Window) -> tuple[Lazy, Lazy]:
    """Those of the image and the filter, from that of the result. The images are channels-last."""
    image, grad = (x.with_contiguous_rows().shared() for x in (image, grad))
    weights = filter.transpose(2, 3, 1, 0).laid_out().reshape(-1)
    image_grad = Lazy.computed_by("depthwise_transposed", image.shape, grad, weights, y=rows, x=columns)
    shape = filter.shape[0], rows.size * columns.size
    filter_grad = Lazy.computed_by("depthwise_filter_grad", shape, image, grad, y=rows, x=columns)
    return image_grad, filter_grad.reshape(filter.shape)

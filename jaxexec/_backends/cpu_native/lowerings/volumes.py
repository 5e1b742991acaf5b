"""What convolutions and pools in three dimensions share: a volume's layout, and its slices as a batch of images."""

from .table import Dim, Lazy, require


def channels_last(x: Lazy, data_format: str) -> Lazy:
    require(x.ndim == 5, "its input is not a batch of volumes")
    return x if data_format.endswith("C") else x.permuted((0, 2, 3, 4, 1))


def in_format(volume: Lazy, data_format: str) -> Lazy:
    return volume if data_format.endswith("C") else volume.permuted((0, 4, 1, 2, 3))


def as_images(volume: Lazy) -> Lazy:
    shape = volume.shape[0] * volume.shape[1], *volume.shape[2:]
    return volume.viewed(shape) or volume.laid_out().reshape(shape)


def as_volume(images: Lazy, samples: Dim, slices: Dim) -> Lazy:
    return images.reshape(samples, slices, *images.shape[1:])

"""Making, padding and rearranging sequences. An op whose shape depends on their lengths runs on the host."""

from collections.abc import Sequence

import numpy as np

from jaxexec.rules import Array, DType, NeedsHost, OpError, Pads, Ragged, Vjp, check, dense, is_traced, namespace, rule

from . import _padding
from .sequence_layout import Layout, merged, select, take

LENGTHS = "its shape depends on the lengths of the sequences"


def offsets_of(lengths: Sequence[int] | Array) -> Array:
    return np.append(0, np.cumsum(lengths)).astype(np.int32)


def ranges(starts: Array, lengths: Array) -> Array:
    """The numbers from each start on, as many as its length says, one run after another."""
    offsets = offsets_of(lengths)
    return np.repeat(starts - offsets[:-1], lengths) + np.arange(int(offsets[-1]))


def levels_of(x: Ragged | Array) -> tuple[Array, ...]:
    return x.offsets if isinstance(x, Ragged) else ()


def with_levels(data: Array, levels: Sequence[Array]) -> Ragged | Array:
    return Ragged.of(data, levels) if levels else data


def pick(x: Ragged | Array, items: Array, level: int = 0) -> Ragged | Array:
    """The given sequences of a LoD level, with the levels below it. Below the last level are the rows."""
    levels = []
    for offsets in levels_of(x)[level:]:
        lengths = np.diff(offsets)[items]
        levels.append(offsets_of(lengths))
        items = ranges(offsets[items], lengths)
    return with_levels(dense(x)[items], levels)


def join(parts: Sequence[Ragged | Array]) -> Ragged | Array:
    """The sequences of all the parts, one part after another."""
    data = [dense(part) for part in parts]
    by_level = zip(*map(levels_of, parts), strict=True)
    levels = [offsets_of(np.concatenate([np.diff(offsets) for offsets in level])) for level in by_level]
    return with_levels(namespace(*data).concatenate(data), levels)


@rule("sequence_mask", outputs=("y",), light=True, lod=False, padding=Pads(_padding.sequence_mask, "max_len out_dtype"))
def sequence_mask(x: Array, max_len: int = -1, *, out_dtype: DType) -> Array:
    if max_len < 0:
        if is_traced(x):
            raise NeedsHost("its width is the longest of the lengths")
        max_len = int(x.max(initial=0))
    return (namespace(x).arange(max_len, dtype=x.dtype) < x[..., None]).astype(out_dtype)


@rule(
    "sequence_pad",
    outputs=("out", "length"),
    host=lambda args: LENGTHS if args.get("padded_length", -1) == -1 else None,
    lod=False,
)
def sequence_pad(x: Ragged, pad_value: Array, *, padded_length: int = -1) -> tuple[Array, Array]:
    layout = Layout.of(x)
    width = int(layout.lengths.max(initial=0)) if padded_length == -1 else padded_length
    check(layout.lengths <= width, f"a sequence is longer than its padded_length, {width}")
    fill = pad_value.reshape(() if pad_value.size == 1 else x.data.shape[1:])
    return layout.padded(x.data, width, fill), layout.lengths.astype(int)


@rule("sequence_pad_grad", lod=False)
def sequence_pad_grad(x: Ragged, out_grad: Array) -> Ragged:
    layout = Layout.of(x)
    return x.with_data(select(layout.real, take(merged(out_grad), layout.owner * out_grad.shape[1] + layout.position)))


@rule("sequence_unpad", host=LENGTHS, lod=False)
def sequence_unpad(x: Array, length: Array) -> Ragged:
    lengths = length.reshape(x.shape[0])
    check((lengths >= 0) & (lengths <= x.shape[1]), "a sequence length is out of range")
    rows = x[np.arange(x.shape[1]) < lengths[:, None]]
    return Ragged.of(rows[:, None] if x.ndim == 2 else rows, [offsets_of(lengths)])


@rule("sequence_unpad_grad", shape_only=("x",), lod=False)
def sequence_unpad_grad(x: Array, out_grad: Ragged) -> Array:
    return Layout.of(out_grad).padded(out_grad.data, x.shape[1]).reshape(x.shape)


@rule("sequence_expand", host=LENGTHS, lod=False, grad=Vjp(wrt="x"))
def sequence_expand(x: Ragged | Array, y: Ragged, *, ref_level: int = -1) -> Ragged | Array:
    """Repeat each sequence of `x`, or each row if it has no LoD, as often as its counterpart in `y` is long."""
    repeats, levels = np.diff(y.offsets[ref_level]), levels_of(x)
    if len(levels) > 1 or len(repeats) != (len(levels[0]) - 1 if levels else dense(x).shape[0]):
        raise OpError(f"`x` must have {len(repeats)} rows, or as many sequences in one LoD level")
    return pick(x, np.repeat(np.arange(len(repeats)), repeats))


@rule("sequence_concat", host=LENGTHS, lod=False, grad=Vjp())
def sequence_concat(x: Sequence[Ragged]) -> Ragged:
    """Sequence `i` of the result is sequence `i` of each operand, end to end."""
    layouts = [Layout.of(part) for part in x]
    if len({layout.count for layout in layouts}) > 1:
        raise OpError("its operands must have the same number of sequences")
    order = np.argsort(np.concatenate([layout.owner for layout in layouts]), kind="stable")
    return Ragged.of(dense(join(x))[order], [sum(part.offsets[0] for part in x)])


@rule("sequence_slice", host=LENGTHS, lod=False, grad=Vjp(wrt="x"))
def sequence_slice(x: Ragged, offset: Array, length: Array) -> Ragged:
    layout = Layout.of(x)
    offset, length = offset.reshape(layout.count), length.reshape(layout.count)
    check((offset >= 0) & (length >= 0) & (offset + length <= layout.lengths), "a slice is out of range")
    return Ragged.of(x.data[ranges(layout.starts + offset, length)], [offsets_of(length)])


@rule("sequence_reshape", light=True, lod=False, grad=Vjp())
def sequence_reshape(x: Ragged, *, new_dim: int) -> Ragged:
    width = x.data.shape[1]
    check(Layout.of(x).lengths * width % new_dim == 0, f"a sequence cannot be cut into rows of {new_dim}")
    return Ragged(x.data.reshape(-1, new_dim), (x.offsets[0] * width // new_dim,), -(-x.longest * width // new_dim))


def keep_rows(x: Ragged, kept: Array) -> Ragged:
    return Ragged.of(x.data.reshape(-1, 1)[kept], [*x.offsets[:-1], offsets_of(kept)[x.offsets[-1]]])


@rule("sequence_erase", host="its shape depends on the tokens that it finds", lod=False)
def sequence_erase(x: Ragged, *, tokens: Sequence[int]) -> Ragged:
    return keep_rows(x, ~np.isin(x.data.ravel(), tokens))


@rule(
    "im2sequence",
    host=lambda args: "its shape depends on the images' sizes" if args.get("y") is not None else None,
    lod=False,
    grad=Vjp(wrt="x"),
)
def im2sequence(
    x: Array,
    y: Array | None = None,
    *,
    kernels: Sequence[int],
    strides: Sequence[int] = (1, 1),
    paddings: Sequence[int] = (0, 0, 0, 0),
    out_stride: Sequence[int] = (1, 1),
) -> Ragged:
    """A sequence of patches for each image. `y` has each image's own height and width, before `out_stride`."""
    xp, count = namespace(x), x.shape[0]
    before, after, kernel = np.array(paddings[:2]), np.array(paddings[2:]), np.array(kernels)
    # Paddle does not look at `y` in a batch of one.
    sizes = np.tile(x.shape[2:], (count, 1)) if y is None or count == 1 else -(-np.asarray(y, int) // out_stride)
    grids = (sizes.reshape(count, 2) + before + after - kernel) // strides + 1
    check(grids > 0, "an image is smaller than the kernel")
    grid = grids.max(0, initial=1)
    reach = (grid - 1) * strides + 1
    x = xp.pad(x, [(0, 0), (0, 0), *zip(before, np.maximum(reach + kernel - 1 - before - x.shape[2:], 0))])
    taps = [x[:, :, i : i + reach[0] : strides[0], j : j + reach[1] : strides[1]] for i, j in np.ndindex(*kernels)]
    patches = xp.stack(taps, -1).transpose(0, 2, 3, 1, 4).reshape(-1, x.shape[1] * len(taps))
    inside = (grids[:, None] > np.indices(grid).reshape(2, -1).T).all(-1).ravel()
    return Ragged.of(patches if inside.all() else patches[inside], [offsets_of(grids.prod(1))])

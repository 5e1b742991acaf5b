"""The shift of some channels to the next or the previous frame of a video, and its gradient."""

from functools import partial

import numpy as np

from .images import channels_last, in_format
from .integers import number
from .table import Lazy, fixed, lowers, require


def _shifted(delay: int, x: Lazy, seg_num: int, shift_ratio: float, data_format: str) -> Lazy:
    frames = channels_last(x.shared(), data_format)
    require(seg_num > 1 and 0 <= shift_ratio <= 0.5, "it has no frames or channels to shift")
    clips, channels = frames.reshape(-1, seg_num, *frames.shape[1:]), fixed(frames.shape[3])
    cuts = [0, *(int(np.float32(channels * times) * np.float32(shift_ratio)) for times in (1, 2)), channels]
    out = Lazy.dense(clips.shape)
    for start, end, by in zip(cuts, cuts[1:], (delay, -delay, 0)):
        if start == end:
            continue
        given, made = (one.narrowed(4, start, end - start) for one in (clips, out))
        given.narrowed(1, max(-by, 0), seg_num - abs(by)).write_to(made.narrowed(1, max(by, 0), seg_num - abs(by)))
        if by:
            blank = made.narrowed(1, 0 if by > 0 else seg_num - 1, 1)
            number(0, np.float32).broadcast_to(blank.shape).write_to(blank)
    return in_format(out.reshape(frames.shape), data_format)


lowers("temporal_shift")(partial(_shifted, 1))


@lowers("temporal_shift_grad")
def temporal_shift_grad(out_grad: Lazy, seg_num: int, shift_ratio: float, data_format: str) -> Lazy:
    return _shifted(-1, out_grad, seg_num, shift_ratio, data_format)

"""Sums of batch norms, as the branches of a block have. One pass reads them all, and none of them is stored."""

from dataclasses import replace

from jaxexec._backends.cpu_native.instructions import Instruction
from jaxexec._backends.cpu_native.lazy import record
from jaxexec._backends.cpu_native.views import Buffer

from .table import Lazy

MAX_BRANCHES = 4  # of one instruction


def _norms_of(x: Lazy) -> Instruction | None:
    writer = x.writer
    return writer if writer and writer.kernel in ("batch_norm", "batch_norm_sum") and not writer.steps else None


def joined_branches(x: Lazy, y: Lazy) -> Lazy | None:
    """Their sum, if both are results of batch norms that one instruction can compute."""
    first = _norms_of(x)
    second = first and _norms_of(y)
    if (
        not first
        or not second
        or (x.shape, x.strides, first.outs[0].shape) != (y.shape, y.strides, second.outs[0].shape)
    ):
        return None
    if (count := first.groups + second.groups) > MAX_BRANCHES:
        return None
    inputs = first.inputs[: 2 * first.groups] + second.inputs[: 2 * second.groups]
    spare, buffer = inputs[:2] * (MAX_BRANCHES - count), Buffer(x.buffer.size)
    record(
        replace(first, kernel="batch_norm_sum", outs=(first.outs[0].on(buffer),), inputs=inputs + spare, groups=count)
    )
    return x.on(buffer)

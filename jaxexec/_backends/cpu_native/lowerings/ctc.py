"""The CTC loss on a padded batch. As in Paddle, the forward op also gives the gradient, which the grad op scales."""

from typing import Any

import numpy as np

from jaxexec._backends.cpu_native.instructions import Instruction
from jaxexec._backends.cpu_native.lazy import record

from .elementwise import combined
from .indexing import as_indices
from .table import Lazy, lowers, require


@lowers("warpctc", "norm_by_times", heavy=True, any_type="label logits_length labels_length")
def warpctc(
    logits: Any, label: Any, logits_length: Lazy | None, labels_length: Lazy | None, blank: int
) -> tuple[Lazy, Lazy]:
    require(logits_length and labels_length, "its lengths are LoD")
    require(isinstance(logits, Lazy) and isinstance(label, Lazy), "its operands have LoD")
    require(logits.ndim == 3 and label.ndim == 2 and blank >= 0, "its operands do not fit")
    scores = logits.with_contiguous_rows().swapaxes(0, 1)
    batch = scores.shape[0]
    lengths = (as_indices(one).reshape(batch) for one in (logits_length, labels_length) if one)
    labels = as_indices(label).shaped_as((batch, label.shape[1]))
    grad, loss = Lazy.dense(scores.shape, scores.order), Lazy.dense([batch])  # so it may overwrite the logits
    record(Instruction("ctc", (grad, loss), (scores, labels, *lengths), groups=blank))
    return loss.reshape(batch, 1), grad.swapaxes(0, 1)


@lowers("warpctc_grad", "logits blank", any_type="logits_length")
def warpctc_grad(logits_length: Lazy | None, warpctcgrad: Lazy, loss_grad: Lazy, norm_by_times: bool) -> Lazy:
    require(logits_length, "its lengths are LoD")
    factor = loss_grad.reshape(-1, 1)
    if norm_by_times and logits_length:
        factor = combined("divide", factor, logits_length.reshape(-1, 1).astype(np.float32))
    return combined("multiply", warpctcgrad, factor)

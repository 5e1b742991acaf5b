"""Attention as one instruction: from the ops that stand for it, or from two products with a softmax between them."""

from collections.abc import Iterator, Sequence

import numpy as np

from jaxexec._backends.cpu_native.instructions import Instruction
from jaxexec._backends.cpu_native.views import View

from .dots import dot_code
from .elementwise import step
from .integers import exactly, number
from .random import Dropping, key_of_op
from .table import Lazy, Step, fixed, lowers, require, same

NO_FLOOR = -104.0  # the exponential of a logit that far below the largest is 0


def attention(
    queries: View,
    keys: View,
    values: View,
    on_scores: Sequence[Step],
    floor: float,
    mode: str = "",
    dot: int = 0,
    dropping: Dropping | None = None,
) -> Lazy:
    """The operands are [batch, head, position, width], but for the keys, which are transposed."""
    shape, numbers = (
        (*queries.shape[:3], values.shape[3]),
        (floor, len(on_scores), *(dropping.numbers if dropping else ())),
    )
    kernel, key = ("attention_dropout", [dropping.key]) if dropping else ("attention", [])
    fields = {"mode": mode, "dot": dot, "numbers": numbers, "steps": tuple(on_scores)}
    return Lazy.computed_by(kernel, shape, queries, keys, values, *key, **fields)


def attention_of(weights: Lazy, values: Lazy, dot: int) -> Lazy | None:
    """Their product, if the weights are the softmax of another product in the same type that nothing else reads."""
    softmax = _made_by("softmax", weights)
    if not softmax or softmax.steps:
        return None
    scores = _made_by("matmul_bfloat16" if dot else "matmul", softmax.inputs[0])
    if not scores:
        return None
    return attention(scores.inputs[0], scores.inputs[1], values, scores.steps, softmax.numbers[0], dot=dot)


def _made_by(kernel: str, x: View) -> Instruction | None:
    """The instruction whose result is just this tensor, if nothing else reads that."""
    writer = Lazy.at(x).writer
    is_same = writer and (writer.kernel, writer.outs[0].shape, writer.outs[0].strides) == (kernel, x.shape, x.strides)
    return writer if is_same else None


def heads_first(q: Lazy, k: Lazy, v: Lazy, have_one_length: bool) -> tuple[Lazy, Lazy, Lazy]:
    """The operands of `flash_attn`, which are [batch, position, head, width]."""
    require(q.ndim == k.ndim == v.ndim == 4, "its operands do not have four axes")
    if have_one_length:
        same(q.shape[1], k.shape[1])
    for x, y, axis in (q, k, 0), (q, v, 0), (q, k, 3), (k, v, 1):
        same(x.shape[axis], y.shape[axis])
    return q.swapaxes(1, 2), k.swapaxes(1, 2), v.swapaxes(1, 2)


def factor_of_scores(q: Lazy, scale: float) -> float:
    return fixed(q.shape[3]) ** -0.5 if scale < 0 else scale


def readable_bias(bias: Lazy) -> Lazy:
    return bias if bias.ndim == 0 or bias.strides[-1] in (0, 1) else bias.laid_out()


def on_scores(q: Lazy, k: Lazy, factor: float, bias: Lazy | None) -> list[Step]:
    added = [Step("add", (readable_bias(bias).broadcast_to((*q.shape[:3], k.shape[2])),))] if bias else []
    return [step("multiply", factor)] * (factor != 1) + added


def flash_dropping(rate: float, is_test: bool, seed: Lazy | None) -> Dropping | None:
    return None if is_test or not rate else Dropping.of(seed or key_of_op(), rate)


@lowers("flash_attn", "rounds_logits", heavy=True, any_type="fixed_seed_offset seed_offset")
def flash_attn(
    q: Lazy,
    k: Lazy,
    v: Lazy,
    fixed_seed_offset: Lazy | None,
    attn_mask: Lazy | None,
    seed_offset: Lazy | None,
    dropout: float,
    causal: bool,
    is_test: bool,
    scale: float,
    from_start: bool,
) -> Iterator[Lazy]:
    dropping = flash_dropping(dropout, is_test, seed_offset or fixed_seed_offset)
    q, k, v = heads_first(q, k, v, causal and not from_start)
    steps, mode = on_scores(q, k, factor_of_scores(q, scale), attn_mask), "causal" if causal else "all"
    yield attention(q, k.swapaxes(2, 3), v, steps, NO_FLOOR, mode, dot_code(), dropping).swapaxes(1, 2)
    if dropping:
        yield exactly("and", dropping.key.astype(np.int64), number(2**32 - 1, np.int64))  # the words have no sign
    else:
        yield Lazy.of(np.zeros(2, np.int64))

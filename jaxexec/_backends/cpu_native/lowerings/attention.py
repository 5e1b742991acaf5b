"""Attention as one instruction: from the ops that stand for it, or from two products with a softmax between them."""

from collections.abc import Sequence

from jaxexec._backends.cpu_native.instructions import Instruction
from jaxexec._backends.cpu_native.views import View

from .elementwise import step
from .table import Lazy, Step, fixed, lowers, require, same

_NO_FLOOR = -104.0  # the exponential of a logit that far below the largest is 0


def attention(
    queries: View, keys: View, values: View, on_scores: Sequence[Step], floor: float, mode: str = "", dot: int = 0
) -> Lazy:
    """The operands are [batch, head, position, width], but for the keys, which are transposed."""
    fields = {"mode": mode, "dot": dot, "numbers": (floor, len(on_scores)), "steps": tuple(on_scores)}
    return Lazy.computed_by("attention", (*queries.shape[:3], values.shape[3]), queries, keys, values, **fields)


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


@lowers("flash_attn", "fixed_seed_offset seed_offset rounds_logits", heavy=True)
def flash_attn(
    q: Lazy,
    k: Lazy,
    v: Lazy,
    attn_mask: Lazy | None,
    dropout: float,
    causal: bool,
    is_test: bool,
    scale: float,
    from_start: bool,
) -> Lazy:
    """The operands are [batch, position, head, width]."""
    require(is_test or not dropout, "it has dropout")
    require(q.ndim == k.ndim == v.ndim == 4, "its operands do not have four axes")
    if causal and not from_start:
        same(q.shape[1], k.shape[1])
    samples, width = same(same(q.shape[0], k.shape[0]), v.shape[0]), same(q.shape[3], k.shape[3])
    same(k.shape[1], v.shape[1])
    steps = [step("multiply", fixed(width) ** -0.5 if scale < 0 else scale)]
    if attn_mask:
        mask = attn_mask if attn_mask.ndim == 0 or attn_mask.strides[-1] in (0, 1) else attn_mask.laid_out()
        steps.append(Step("add", (mask.broadcast_to((samples, q.shape[2], q.shape[1], k.shape[1])),)))
    operands = q.swapaxes(1, 2), k.transpose(0, 2, 3, 1), v.swapaxes(1, 2)
    return attention(*operands, steps, _NO_FLOOR, "causal" if causal else "all").swapaxes(1, 2)

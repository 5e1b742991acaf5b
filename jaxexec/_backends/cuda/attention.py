"""Attention that is written out as two products and a softmax, as the one op that cuDNN has a kernel for."""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxexec._core.ir import Op, Type, Value, type_of, values_in
from jaxexec._passes.precision import HALVES
from jaxexec._passes.rewrite import (
    MULTIPLY,
    Declined,
    Match,
    Rewrite,
    RewriteBuilder,
    either_way,
    profitable,
    require,
    rewrite,
)

SCORES = Match("matmul scaled_matmul", "transpose_y alpha")
SCALE = Match("scale", "scale bias_after_scale")
MASK, DIVIDE = Match("add"), Match("divide", "axis")
SOFTMAX = Match("softmax", axis=[-1, 3])
IDLE_DROPOUT = Match("dropout", "p seed fix_seed seed_tensor axis", is_test=[True], mode=["upscale_in_train"])
SWAP_HEADS = (0, 2, 1, 3)  # between [batch, head, position, width] and the op's [batch, position, head, width]


def fuse_attention(is_half: bool) -> Rewrite:
    @rewrite(Match("matmul scaled_matmul"))
    def fuse_attention(b: RewriteBuilder, last: Op) -> Value:
        dropout = _sole_source(b, last["x"], IDLE_DROPOUT)
        softmax = _sole_source(b, dropout["x"] if dropout else last["x"], SOFTMAX)
        if not softmax:
            raise Declined("its first operand is not a softmax that nothing else reads")
        first, scale, mask = _scores(b, softmax["x"])
        q, k, v = first["x"], first["y"], last["y"]
        types = [type_of(x) for x in (q, k, v)]
        require(b.guessed.isdisjoint(values_in((q, k, v, mask))), "the ranks of its operands are not certain")
        require(all(len(one.shape or ()) == 4 for one in types), "its operands do not have four axes")
        heads = {one.shape[1] for one in types if one.shape}
        require(len(heads) == 1 and min(heads) > 0, "its operands do not have the same known number of heads")
        require(len({one.dtype for one in types}) == 1, "its operands differ in type")
        require(mask is None or len(type_of(mask).shape or [0] * 5) <= 4, "its mask may have more than four axes")
        profitable(is_half or types[0].dtype in HALVES.values(), "cuDNN's attention is for half precision")
        orders = SWAP_HEADS, SWAP_HEADS if first["transpose_y"] else (0, 3, 1, 2), SWAP_HEADS
        moved = {
            name: b.emit("transpose", last, Value(name, Type(dtype=one.dtype)), x=x, perm=order)
            for name, x, one, order in zip("qkv", (q, k, v), types, orders)
        }
        out = Value(last.outputs[0].name, replace(types[0], shape=None))
        b.emit(
            "flash_attn",
            last,
            out,
            **moved,
            attn_mask=mask,
            scale=scale,
            rounds_logits=types[0].dtype in HALVES.values(),
        )
        return b.add("transpose", x=out, perm=SWAP_HEADS)

    return fuse_attention


def _sole_source(b: RewriteBuilder, arg: Any, match: Match) -> Op | None:
    """The op that made an operand, if it matches and nothing else reads that."""
    op = b.producer(arg, match)
    return op if op and b.uses[arg] == 1 and arg is op.result else None


def _scores(b: RewriteBuilder, logits: Any) -> tuple[Op, float, Any]:
    """The product of queries and keys, its factor, and the mask that is then added to it."""
    for scores, mask in [(logits, None), *either_way(_sole_source(b, logits, MASK))]:
        scores, scale = _unscaled(b, scores)
        if product := _sole_source(b, scores, SCORES):
            scale *= product.args.get("alpha", 1.0)
            require(0 < scale < np.inf, "the factor of its scores is not positive")
            return product, scale, mask
    raise Declined("its softmax is not of a product that nothing else reads")


def _unscaled(b: RewriteBuilder, x: Any) -> tuple[Any, float]:
    """What a constant factor was applied to, and that factor."""
    for match, name, power in (SCALE, "scale", 1), (MULTIPLY, "y", 1), (DIVIDE, "y", -1):
        op = _sole_source(b, x, match)
        if op and not isinstance(op[name], Value) and np.size(op[name]) == 1 and np.ndim(op[name]) <= 4:
            return op["x"], float(np.float64(np.asarray(op[name]).item()) ** power)
    return x, 1.0

"""Calls that reach the lowerings of dense layers, normalizations and attention in training."""

import numpy as np
from calls import Call, w
from native_cases import BOTH, dense, heads, positions, row, scores, squashed, text, vector

PAIR, THREE = (1, 1), (1, 1, 1)
KEY = np.int32([-5, 77])


def dropped_attention(name, **args):
    return Call(name, q=heads(), k=heads(), v=heads(), key=KEY, transpose_k=True, p=0.2, **args)


DENSE_KERNELS = {
    "attention_dropout": dropped_attention("native.attention"),
    "attention_dropout_grad": dropped_attention("native.attention_grad", results=THREE, out_grad=heads()),
    "attention_grad": Call(
        "native.attention_grad", results=THREE, q=heads(), k=heads(), v=heads(), out_grad=heads(), transpose_k=True
    ),
    "normalize_grad": Call(
        "layer_norm_grad", results=THREE, x=squashed(), scale=w(37), bias=w(37), out_grad=squashed(), begin_norm_axis=2
    ),
    "softmax_grad": Call("softmax_grad", out=Call("softmax", x=text), out_grad=squashed()),
}
DENSE_CASES = {
    "product gradients": [
        Call("matmul_grad", results=PAIR, x=text, y=w(37, 300), out_grad=dense(outputs=300)),
        Call("matmul_grad", results=PAIR, x=text, y=w(24, 37), out_grad=dense(), transpose_y=True),
        Call("matmul_grad", results=PAIR, x=heads(), y=heads(), out_grad=scores(), transpose_y=True),
        Call("matmul_grad", results=PAIR, x=scores(), y=heads(), out_grad=heads(), transpose_x=BOTH),
        Call("matmul_grad", results=PAIR, x=text, y=vector, out_grad=Call("matmul", x=squashed(), y=vector)),
        Call("matmul_grad", results=PAIR, x=vector, y=w(37, 24), out_grad=dense(vector)),
        Call("scaled_matmul", x=[vector, text], y=vector, alpha=0.5),
        Call("scaled_matmul_grad", results=PAIR, x=heads(), y=heads(), out_grad=scores(), transpose_y=True, alpha=0.5),
        Call("mul_grad", results=PAIR, x=text, y=w(37, 4, 6), out_grad=dense(), x_num_col_dims=2),
        Call("linear_v2_grad", results=THREE, x=text, weight=w(37, 24), bias=w(24), out_grad=dense()),
        Call("addmm", input=[w(24), dense(row)], x=row, y=w(37, 24), beta=[1.0, 0.0, 0.5], alpha=[2.0, 1.0]),
        Call("addmm_grad", results=THREE, input=w(24), x=row, y=w(37, 24), out_grad=dense(row), beta=0.5, alpha=2.0),
    ],
    "normalization gradients": [
        *(
            Call(f"{name}_grad", out=Call(name, x=text), out_grad=squashed(), axis=[-1, 1])
            for name in ("softmax", "log_softmax")
        ),
        Call("layer_norm", results=THREE, x=squashed(), begin_norm_axis=2),
        Call("layer_norm_grad", x=squashed(), out_grad=squashed(), begin_norm_axis=[2, 1]),
        Call("rms_norm", results=THREE, x=squashed()),
        Call("rms_norm_grad", results=THREE, x=squashed(), norm_weight=w(37), norm_bias=w(37), out_grad=squashed()),
    ],
    "attention gradients": [
        Call(
            "native.attention_grad",
            results=THREE,
            q=heads(),
            k=heads(),
            v=[heads(), Call("mean", x=heads(), axis=(1,), keepdim=True)],
            out_grad=heads(),
            bias=[None, w(3, 1, 1), scores()],
            transpose_k=True,
            factor=[1.0, 0.3],
        ),
        dropped_attention("native.attention", bias=[None, w(3, 1, 1)], mode=["upscale_in_train", "downgrade_in_infer"]),
        dropped_attention("native.attention_grad", results=THREE, out_grad=heads(), bias=scores(), factor=0.3),
        Call("native.dropout_key", seed_tensor=[None, np.int32([0]), np.int32([9])], seed=[0, 3]),
        Call("flash_attn", results=PAIR, q=positions(6), k=positions(2), v=positions(2), dropout=0.3, causal=BOTH),
        Call(
            "flash_attn_grad",
            results=THREE,
            q=positions(6),
            k=positions(2),
            v=positions(2),
            out_grad=positions(6),
            seed_offset=np.int64([2**32 - 5, 77]),
            dropout=0.3,
            causal=BOTH,
        ),
        Call("flash_attn", results=PAIR, q=positions(2), k=positions(2), v=positions(2)),
        Call(
            "flash_attn_grad",
            results=THREE,
            q=positions(6),
            k=positions(2),
            v=positions(2),
            out_grad=positions(6),
            attn_mask=[None, w(6, 1, 1)],
            causal=BOTH,
        ),
    ],
    "dense kernels": list(DENSE_KERNELS.values()),
}

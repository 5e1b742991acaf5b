"""Calls that reach the lowerings of dense layers, normalizations and attention in training."""

from calls import Call, w
from native_cases import BOTH, dense, heads, row, scores, squashed, text, vector

PAIR, THREE = (1, 1), (1, 1, 1)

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
        Call("log_softmax_grad", out=Call("log_softmax", x=text), out_grad=squashed(), axis=[-1, 1]),
        Call("softmax_grad", out=Call("softmax", x=text), out_grad=squashed(), axis=[-1, 1]),
        Call(
            "layer_norm_grad",
            results=(1, 1, 1),
            x=squashed(),
            scale=w(37),
            bias=w(37),
            out_grad=squashed(),
            begin_norm_axis=2,
        ),
        Call("layer_norm_grad", x=squashed(), out_grad=squashed(), begin_norm_axis=2),
        Call("layer_norm", results=(1, 1, 1), x=squashed(), begin_norm_axis=2),
    ],
}

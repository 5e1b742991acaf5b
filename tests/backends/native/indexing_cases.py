"""Calls that reach the lowerings of indexing, masks and integers. `native_cases.py` says how to read them."""

import numpy as np
from calls import Call, w
from native_cases import BOTH, END, below, conv, dense, image, row, size, small, squashed, text, vector, whole

BOOL, INT32, INT64, FLOAT32, FLOAT64, UINT8 = map(np.dtype, ("bool", "int32", "int64", "float32", "float64", "uint8"))
COMPARISONS = "less_than less_equal greater_than greater_equal equal not_equal"


def truth(x=text):
    return Call("greater_than", x=x, y=np.float32([0.3]))


def ties(x=text):
    return Call("round", x=x)


def column(x):
    return Call("unsqueeze", x=x, axis=(-1,))


def around(size, x=text):
    """Indices of which some count from the end."""
    return Call("scale", x=below(2 * size, x), bias=float(-size))


def huge(x=text):
    """Integers that float32 and float64 would round."""
    return Call("add", x=whole(x), y=np.int64([2**60 + 1]))


def wide(x=text):
    return Call("cast", x=x, dtype=FLOAT64)


def divisor(dtype):
    return Call("bitwise_or", x=whole(vector, dtype, 3.0), y=np.array(1, dtype))


def length(x=text, axis=1):
    return Call("cast", x=size(x, axis), dtype=INT64)


def square():
    return Call("full", value=1.5, shape=(size(text, 1), size(text, 1)), dtype=FLOAT32)


INDEXING_CASES = {
    "indexing": [
        Call("embedding", x=[below(11), below(11, row, "int32")], weight=[w(11, 19), w(11, 1)], padding_idx=[-1, 3]),
        Call("embedding", x=column(below(12, row)), weight=w(11, 40), padding_idx=11, column=True),
        Call("gather", x=[small, whole(small)], index=[around(6, vector), column(below(6, vector))], axis=[1, 2, -1]),
        Call("gather", x=text, index=[np.int64([-1, 0, 0]), np.array(0), np.int32([[0, -1]])], axis=[1, 0]),
        Call("index_select", x=truth(), index=below(37, vector), axis=2, wraps=False),
        Call("gather_nd", x=w(5, 5, 3), index=[column(around(5)), Call("stack", xs=(around(5), below(5)), axis=-1)]),
        Call("gather_nd", x=image, index=np.int64([[0, 3, -1], [-1, 18, 0]])),
        Call("take_along_axis", x=[text, huge()], indices=around(37), axis=-1),
        Call("take_along_axis", x=w(4, 40), indices=below(4, row), axis=0),
        Call("index_sample", x=row, index=below(37, row, "int32")),
        Call("one_hot", x=below(5, row), num_classes=5, dtype=[None, INT64]),
        Call("one_hot", x=column(whole(row)), num_classes=5, allow_out_of_range=True, column=True),
        Call("flip", x=[conv(), whole(image)], axis=[(2,), (1, 3)]),
        Call("roll", x=[small, truth(small)], shifts=[(2, -3), (np.int64([6, 13]),)], axis=(2, 3)),
        Call("roll", x=text, shifts=(-4,), axis=[(1,), ()]),
    ],
    "integers": [
        *(
            Call(name, x=[huge(), whole(dtype="int32")], y=[whole(vector), whole(vector, "int32")])
            for name in (
                "add",
                "subtract",
                "multiply",
                "maximum",
                "minimum",
                "bitwise_and",
                "bitwise_or",
                "bitwise_xor",
            )
        ),
        *(
            Call(name, x=x, y=divisor(dtype))
            for name in ("divide", "trunc_divide", "floor_divide", "remainder")
            for x, dtype in ((huge(), "int64"), (whole(dtype="int32"), "int32"))
        ),
        Call("add", x=whole(), y=text),
        Call("bitwise_not", x=[whole(), truth()]),
        Call("cast", x=whole(spread=200.0), dtype=[INT32, FLOAT32, BOOL, UINT8]),
        Call("cast", x=[truth(), whole(image, "uint8", 50.0), huge()], dtype=FLOAT32),
        Call("cast", x=Call("transpose", x=ties(), perm=(2, 0, 1)), dtype=[BOOL, INT32]),
        Call("scale", x=huge(), scale=[1.0, -2.7], bias=3.9, bias_after_scale=BOTH),
        Call("increment", x=huge(), value=2.0),
        Call("clip", x=whole(), min=[-3.5, -3e38], max=[4.0, 3e38]),
        Call("cumsum", x=[huge(), whole(dtype="int32"), squashed()], axis=[-1, 1, 0], exclusive=BOTH),
        Call("cumsum", x=whole(), flatten=True),
        *(Call(name, x=[huge(), whole(dtype="int32")], axis=[(1,), ()], keepdim=BOTH) for name in ("max", "min")),
        Call("sum", x=[huge(), truth()], axis=[(1,), ()], dtype=[None, INT32], keepdim=BOTH),
        Call("concat", xs=[(whole(), huge()), (truth(), truth())], axis=[1, 2]),
        Call("tile", x=truth(row), repeat_times=(2, 1, 3)),
        Call("repeat_interleave", x=[text, whole()], repeats=3, axis=[1, -1]),
        Call("flatten_to_matrix", x=whole(), axis=2),
        Call("expand_as", x=whole(vector), y=text),
        Call(
            "meshgrid",
            results=(2,),
            xs=(Call("arange", start=0, end=size(text, 1), step=1, dtype=INT64), whole(vector)),
        ),
        Call("set_value_with_tensor", x=whole(), values=w(1), starts=(3,), ends=(21,), steps=(2,), axes=(2,)),
        Call("multiply", x=huge(), y=length()),
    ],
    "masks": [
        *(Call(name, x=[ties(), ties(vector), huge()], y=[ties(vector), ties()]) for name in COMPARISONS.split()),
        *(Call(name, x=huge(), y=huge(vector)) for name in COMPARISONS.split()),
        Call("equal", x=text, y=np.float32([0.5]), tolerance=0.25),
        *(Call(name, x=text) for name in ("isnan", "isinf", "isfinite")),
        *(Call(f"logical_{name}", x=[truth(), whole()], y=truth(vector)) for name in ("and", "or", "xor")),
        Call("logical_not", x=[truth(), ties()]),
        Call("where", condition=[truth(), truth(vector)], x=[dense(outputs=37), w(1)], y=np.float32([-np.inf])),
        Call("where", condition=truth(vector), x=w(37), y=dense(outputs=37)),
        Call("where", condition=truth(), x=huge(), y=whole(vector)),
        Call("where", condition=truth(), x=truth(ties()), y=truth(vector)),
        Call("where", condition=truth(), x=wide(huge()), y=wide(truth(vector))),
        *(Call(name, x=wide(), y=wide(vector)) for name in ("subtract", "multiply", "divide")),
        Call("cast", x=wide(), dtype=[FLOAT32, BOOL, INT64]),
        Call("select_input", xs=(None, truth()), mask=np.int32([1])),
        *(Call(name, x=truth(small), axis=[(2,), (1, 3)], keepdim=BOTH) for name in ("all", "any")),
        *(Call(name, x=[text, square(), truth()], diagonal=[0, 2, -1]) for name in ("tril", "triu")),
        Call("slice", x=Call("tril", x=square()), axes=(0,), starts=(-1,), ends=(END,), decrease_axis=[(), (0,)]),
        Call("full", value=[length(), 2.5], shape=(size(text, 0), 3), dtype=[FLOAT32, INT32]),
        Call("full_like", x=text, value=[0.0, w(1)], dtype=[None, BOOL]),
        Call("full_batch_size_like", x=text, shape=(2, -1), dtype=INT64, value=7.0, input_dim_idx=1, output_dim_idx=1),
        Call("arange", start=[0, -3, size(text, 0)], end=size(image, 3), step=[1, 2], dtype=[INT64, FLOAT32]),
    ],
    "functions": [
        *(Call(name, x=text) for name in ["log", "sin", "cos", "erf", "floor", "ceil", "logsigmoid", "selu"]),
        Call("softplus", x=text, beta=[1.0, 3.0], threshold=[20.0, 2.0]),
        Call("elu", x=text, alpha=0.7),
        Call("celu", x=text, alpha=0.7),
        Call("hardtanh", x=text, t_min=-0.5, t_max=1.0),
        Call("pow", x=text, y=[0.0, 1.0, 3.0, 4.0, 0.5, -1.5]),
        Call("elementwise_pow", x=[text, w(37, low=0.1)], y=[ties(), np.float32([3])]),
        Call("log_softmax", x=[text, conv()], axis=[-1, 1]),
        *(Call(name, x=image, axis=[(1,), (2, 3)]) for name in ("min", "amin", "amax")),
    ],
}

"""Each padding rule gives the exact result or refuses, for every attribute of its ops and whatever the margins hold.

The ops that can be padded are read from their declarations. One without a call in `CASES` is checked on the operands
that it gets in its recorded rows.
"""

import functools
from dataclasses import replace
from unittest import mock

import jax
import numpy as np
import ops_page
import pytest
from calls import OUTLIERS, Call, Drawn, Together, draws, w, with_outlier
from replay import Replay
from table import floats

from jaxexec._compiler.padding.bucket import Bucket, extents_of
from jaxexec._core import evaluate
from jaxexec._core.ir import Op, Origin, Region, Value
from jaxexec._core.padding.shapes import Unpaddable
from jaxexec._core.registry import BUILTIN, Rule
from jaxexec._core.traits import Pads
from jaxexec._core.values import Array, Ragged, dense

# The letters are the sizes that are padded. An input with LoD has r rows, in n sequences that are at most l long.
BOUNDS = {"n": 4, "h": 12, "w": 14, "r": 16, "l": 8}
SHAPES = {
    "image": ("n", 4, "h", "w"),
    "last": ("n", "h", "w", 9),
    "small": ("n", 4, 5, 6),
    "volume": ("n", 4, 2, 3, 3),
    "text": ("n", "h", 4),
    "row": ("n", 4),
    "ids": ("n", "h", 1),
    "words": ("r", 4, "n", "l"),
    "tags": ("r", 1, "n", "l"),
}
FEEDS = image, last, small, volume, text, row, ids, words, tags = [Value(name) for name in SHAPES]

BOTH, LAYOUTS, END = [False, True], ["NCHW", "NHWC"], 2**31 - 1
F32, I32, I64 = map(np.dtype, ("float32", "int32", "int64"))
WINDOW = {
    "strides": [(1, 1), (2, 1), (2, 3)],
    "paddings": [(1, 1), (0, 0), (0, 1, 1, 2)],
    "padding_algorithm": ["EXPLICIT", "EXPLICIT", "SAME", "VALID"],
}
DILATED = WINDOW | {"dilations": [(1, 1), (1, 2)]}
POOLING = WINDOW | {"kernel_size": [(2, 2), (3, 2), (1, 1)], "ceil_mode": [False, False, True], "exclusive": BOTH}
KINDS = ["avg", "max"]
MODES = ["constant", "reflect", "replicate", "circular"]
CUBES = {"strides": (1, 2, 1), "paddings": (1, 0, 1), "padding_algorithm": ["EXPLICIT", "SAME"], "data_format": "NCDHW"}
RESIZING = {
    "align_corners": [False, False, True],
    "align_mode": [0, 1],
    "scale_sets_ratio": BOTH,
    "scale_in_double": BOTH,
    "single_at_start": BOTH,
    "data_format": "NCHW",
}
REDUCING = {"axis": [(1,), (0, -1), ()], "keepdim": BOTH, "reduce_all": [False, False, True]}
GATES = {"is_reverse": BOTH, "gate_activation": ["sigmoid", "tanh"]}


def size(axis, dtype=I32):
    whole = Call("shape" if dtype == I32 else "shape64", x=image)
    return Call("slice", x=whole, axes=(0,), starts=(axis,), ends=(axis + 1,))


def times(x, factor, dtype=I32):
    return Call("multiply", x=x, y=np.array([factor], dtype))


def wider(x, channels):
    return Call("matmul", x=x, y=w(4, channels))


def pool(x, **args):
    return Call("pool2d", x=x, **POOLING | args)


def nearest(**args):
    return Call("nearest_interp", x=image, interp_method="nearest", **RESIZING | args)


# A filter's gradient multiplies the last pixels by the zeros in the padded region, as docs/limits.md says.
FINITE = Call("fmin", x=Call("fmax", x=last, y=F32.type([-2])), y=F32.type([2]))

CASES = {
    "quantization": [
        Call("quantization.levels", x=image, factor=w(low=0.5), bound=[None, w(low=0.5)], lowest=-1, highest=2),
        Call("quantization.values", x=image, scale=w(), highest=127),
    ],
    "images": [
        Call("conv2d", x=image, filter=[w(4, 2, 3, 2), w(2, 2, 1, 1)], groups=2, data_format="NCHW", **DILATED),
        Call("conv2d", x=last, filter=w(2, 9, 3, 3), data_format="NHWC"),
        Call("cuda.conv2d", x=image, filter=w(4, 2, 3, 2), bias=w(4), groups=2, relu=True, **DILATED),
        Call("cuda.conv2d", x=last, filter=w(2, 3, 2, 9), channels_last=True, data_format="NHWC"),
        Call("cpu.conv2d", x=last, filter=w(2, 2, 1, 9), groups=9, **DILATED),
        Call("conv2d_transpose", x=image, filter=w(4, 1, 3, 3), groups=2, data_format="NCHW", **DILATED),
        Call("conv2d_transpose", x=image, filter=w(4, 1, 3, 3), strides=(2, 2), output_padding=(1, 0)),
        Call("conv2d_transpose", x=[small, image], filter=w(4, 1, 2, 2), strides=(2, 2), output_size=(11, 12)),
        Call("conv3d", x=volume, filter=w(2, 2, 2, 2, 2), groups=2, dilations=(1, 1, 2), **CUBES),
        Call("cpu.max_pool2d", x=last, kernel_size=(3, 2), **WINDOW),
        pool(image, pooling_type="max"),
        pool(last, pooling_type="avg", data_format="NHWC"),
        pool(image, pooling_type=KINDS, exclusive=True, ceil_mode=True, kernel_size=(3, 3), strides=[(2, 2), (2, 3)]),
        pool(image, pooling_type="avg", exclusive=False, ceil_mode=False, kernel_size=(2, 2), strides=(1, 1)),
        Call("pool2d", x=image, kernel_size=(1, 1), pooling_type=KINDS, global_pooling=True),
        Call("pool2d", x=image, kernel_size=(1, 1), pooling_type=KINDS, adaptive=True),
        Call("pool2d", x=[small, image], kernel_size=[(2, 3), (5, 1), (13, 9)], pooling_type="avg", adaptive=True),
        Call("pool2d", x=image, kernel_size=(1, 1), pooling_type=KINDS, adaptive=True, global_pooling=True),
        Call(
            "pool3d",
            x=volume,
            kernel_size=(2, 2, 2),
            pooling_type=KINDS,
            **dict.fromkeys(("ceil_mode", "exclusive", "global_pooling", "adaptive"), BOTH),
            **CUBES,
        ),
        nearest(scale=[(2.0, 3.0), (0.7, 0.7), (1.0, 7.0)], antialias=False),
        nearest(scale=[0.0, (), (-1.0, -1.0)], out_d=0, out_h=24, out_w=28, align_corners=False),
        nearest(scale_tensor=np.array([2], F32), align_corners=False),
        nearest(size_tensor=(times(size(2), 2), size(3))),
        nearest(out_size=[(24, 28), Call("concat", xs=(size(2), times(size(3), 3)))], align_corners=False),
        *(
            Call(
                f"{method}_interp",
                x=[small, small, image],
                interp_method=method,
                scale=[(1.5, 0.7), ()],
                antialias=BOTH,
                **dict.fromkeys(("out_d", "out_h", "out_w"), 3),
                **dict.fromkeys(("out_size", "size_tensor", "scale_tensor")),
                **RESIZING,
            )
            for method in ("bilinear", "bicubic")
        ),
        Call("cpu.depth_to_space", x=last, block=(3, 1)),
        *(
            Call(
                "cpu.conv2d_grad",
                results=(1, 1),
                x=FINITE,
                out_grad=Call("conv2d", x=last, filter=kernel, groups=groups, data_format="NHWC", **DILATED),
                filter=kernel,
                groups=groups,
                **DILATED,
            )
            for kernel, groups in ((w(9, 1, 3, 3), 9), (w(2, 9, 2, 1), 1))
        ),
        Call(
            "cpu.max_pool2d_grad",
            x=last,
            out=(pooled := Call("pool2d", x=last, kernel_size=(3, 2), data_format="NHWC", **WINDOW)),
            out_grad=Call("cos", x=pooled),
            kernel_size=(3, 2),
            **WINDOW,
        ),
        Call("pyramid.add_taps", x=last, block=(2, 4)),
        Call("pyramid.add_lateral", x=last, y=last, widening=w(4, 9, 1, 1), filter=w(9, 4, 3, 3), gate=w(1, 1, 1, 4)),
        Call("group_norm", x=[small, image], scale=w(4), bias=w(4), epsilon=0.1, groups=2, data_format="NCHW"),
        Call("instance_norm", x=[small, image], scale=w(4), bias=w(4), epsilon=0.1),
        Call("pixel_shuffle", x=small, upscale_factor=2, data_format="NCHW"),
        Call("channel_shuffle", x=small, groups=2, data_format=LAYOUTS),
        Call("pad3d", x=volume, paddings=(1,) * 6, mode=["constant", "reflect"], pad_value=2.0, data_format="NCDHW"),
    ],
    "layers": [
        Call("add", x=text, y=[row, w(4), text], axis=[0, -1, -2]),
        Call("add", x=image, y=row, axis=[0, -3]),
        Call("increment", x=text, value=2.0),
        Call("cpu.barrier", x=text),
        Call("rounding.round", x=text),
        Call("add_n", inputs=(text, text)),
        Call("lerp", x=text, y=w(4), weight=[w(), text]),
        Call("where", condition=Call("greater_than", x=ids, y=np.array([1], I64)), x=text, y=w(4)),
        Call("masked_fill", x=text, mask=Call("isfinite", x=text), value=w()),
        Call("divide", x=text, y=Call("cast", x=size(2), dtype=F32)),
        Call(
            "dropout",
            x=text,
            seed_tensor=None,
            p=0.2,
            is_test=True,
            seed=1,
            fix_seed=True,
            axis=(0,),
            mode="upscale_in_train",
        ),
        Call("prelu", x=image, alpha=w(1), mode="all"),
        Call("prelu", x=image, alpha=w(4), mode="channel", data_format=LAYOUTS),
        Call("prelu", x=small, alpha=w(4, 5, 6), mode="element"),
        Call(
            "batch_norm_inference",
            x=[image, text, small],
            **dict.fromkeys(("mean", "variance", "scale", "bias"), w(4, low=0.1)),
            epsilon=0.1,
            data_format=LAYOUTS,
        ),
        Call("affine_channel", x=text, scale=w(4), bias=w(4), data_layout=["AnyLayout", "NHWC"]),
        Call("affine_channel", x=image, scale=w(14), bias=w(14), data_layout="NHWC"),
        Call("native.affine", x=image, affine=w(2, 4), data_format="NCHW"),
        Call("native.scalar_affine", results=(1, 1), x=text, scale=w(1), shift=w(1), data_format="NCHW"),
        *(
            Call(
                name,
                x=image,
                out_grad=Call("tanh", x=image),
                activation="leaky_relu",
                negative_slope=0.1,
                data_format="NCHW",
                **args,
            )
            for name, args in {
                "native.batch_norm_grad": {
                    "results": (1,) * 3,
                    "terms": w(3, 4),
                    "saved_variance": w(4),
                    "scale": w(4),
                },
                "native.scalar_affine_grad": {"results": (1,) * 5, "terms": w(2), "scale": w(1), "outer_scale": w(1)},
            }.items()
        ),
        Call("embedding", x=ids, weight=w(4, 3), padding_idx=[-1, 0], column=BOTH),
        Call("one_hot", x=ids, num_classes=4, dtype=[F32, I64], allow_out_of_range=BOTH, column=BOTH),
        Call("matmul", x=text, y=text, transpose_x=BOTH, transpose_y=True),
        Call("matmul", x=text, y=text, transpose_x=True),
        Call("mul", x=text, y=w(2, 2, 3), x_num_col_dims=[2, 1], y_num_col_dims=2),
        Call("fc", input=text, w=w(8, 7), bias=w(3), in_num_col_dims=2, activation_type="relu", padding_weights=True),
        *(Call(name, x=text, axis=[1, 0, -1]) for name in ("softmax", "log_softmax")),
        Call("cumsum", x=text, axis=[1, 0], flatten=[False, False, True], exclusive=BOTH, reverse=BOTH),
        Call("layer_norm", x=text, scale=w(4), bias=w(4), epsilon=0.1, begin_norm_axis=[2, 1]),
        Call("sum", x=[text, ids], dtype=[None, F32], **REDUCING),
        *(Call(name, x=[text, ids, words], **REDUCING) for name in ("mean", "max", "min")),
        *(Call(name, x=Call("greater_than", x=text, y=w(1)), **REDUCING) for name in ("any", "all")),
        *(
            Call(name, x=text, axis=[1, 0], keepdims=BOTH, flatten=[False, False, True], dtype=[I32, I64])
            for name in ("argmax", "argmin")
        ),
    ],
    "shapes": [
        Call("reshape", x=text, shape=[(0, 0, 2, 2), (0, -1), (-1, 4), (size(0), -1, 2), (4, -1)], zero_is_size=BOTH),
        Call("flatten", x=text, start_axis=[1, 0], stop_axis=[2, -1, 1]),
        Call("squeeze", x=ids, axis=[(2,), (), (0,), (-1,)]),
        Call("unsqueeze", x=text, axis=[(0,), (-1, 1)]),
        Call("transpose", x=text, perm=[(1, 0, 2), (-1, 0, 1)]),
        Call("assign", x=text),
        Call("full_like", x=text, value=2.0, dtype=[None, I64]),
        Call("full", value=[1.0, size(2)], shape=(size(0), 2), dtype=F32),
        Call("full_batch_size_like", x=text, shape=(2, 3), dtype=F32, value=1.0, input_dim_idx=1, output_dim_idx=1),
        Call("expand", x=ids, shape=[(-1, -1, 3), (2, -1, size(2), size(3))]),
        Call("arange", start=[0, size(0)], end=size(2), step=[1, 1, 2], like=None, dtype=I64, inclusive=[*BOTH, False]),
        Call("stack", xs=(text, text), axis=[0, -1]),
        Call("concat", xs=(text, Call("exp", x=text), text), axis=[1, 0, -1]),
        Call("split", results=(2,), x=text, sections=(1, -1), axis=[2, 1]),
        Call("split_with_num", results=(2,), x=text, num=2, axis=[-1, 1]),
        Call("unstack", results=(4,), x=text, axis=[2, 0]),
        Call("slice", x=text, axes=(1,), starts=[(1,), (-3,), (size(0),)], ends=[(END,), (-1,), (9,), (2**63 - 1,)]),
        Call("slice", x=text, axes=(-2,), starts=(-1,), ends=[(0,), (END,)], decrease_axis=[(1,), (-2,)]),
        *(Call(name, x=image, diagonal=[0, -1]) for name in ("tril", "triu")),
        *(Call(name, x=text, index=np.array([3, 0]), axis=[2, 1], wraps=BOTH) for name in ("gather", "index_select")),
        # Sizes that wrap, that exceed 32 bits, and that are divided by what may be 0.
        Call("remainder", x=times(size(2), 1103515245), y=np.array([7], I32)),
        Call("remainder", x=times(Call("shape", x=image), 2**29 + 1), y=np.array([7], I32)),
        Call("remainder", x=times(Call("subtract", x=np.array([13], I32), y=size(2)), 2**30), y=np.array([7], I32)),
        Call("add", x=ids, y=times(size(2, I64), 2**29, I64)),
        Call("cast", x=[size(2, I64), times(size(2, I64), 2**29, I64)], dtype=[I32, F32, I32, I64]),
        Call("add", x=size(2), y=np.array([5], I64)),
        Call("scale", x=size(2), scale=[2.0, 0.5, 3e6 + 1], bias=[-1.0, 0.5], bias_after_scale=BOTH),
        *(
            Call(name, x=Call("subtract", x=size(0), y=size(2)), y=[np.array([-3], I32), size(3)])
            for name in ("floor_divide", "remainder", "minimum", "maximum")
        ),
    ],
    "training": [
        *(
            Call(name, x=text, y=[w(4), text, Call("cast", x=ids, dtype=F32), row], axis=[-1, 0])
            for name in ("subtract", "multiply", "divide", "maximum")
        ),
        Call("matmul", x=[text, w(4)], y=[w(4), text, w(3, 4)], transpose_y=True),
        Call("scaled_matmul", x=text, y=text, transpose_x=BOTH, transpose_y=True, alpha=0.5, head_number=1),
        Call("linear_v2", x=text, weight=w(4, 4), bias=w(4), transpose_weight=BOTH),
        Call("einsum", x=(text, text), equation=["bid,bjd->bij", "...id,...ie", "bid,bid->d"]),
        Call("dropout", results=(1, 1), x=text, p=0.4, seed=3, fix_seed=True, axis=[(), (1, 2)]),
        *(
            Call(
                name,
                results=results,
                x=[image, row],
                **dict.fromkeys(("mean", "variance", "scale", "bias"), w(4, low=0.1)),
                momentum=0.8,
                epsilon=0.1,
                data_format="NCHW",
            )
            for name, results in (("batch_norm", (1,) * 5), ("native.batch_norm", (1, 1, 1, 1, 1, 0, 1)))
        ),
        Call("layer_norm", results=(1, 1, 1), x=text, begin_norm_axis=2),
        Call("group_norm", results=(1, 1, 1), x=image, groups=2),
        Call("instance_norm", results=(1, 1, 1), x=image),
        Call(
            "rms_norm",
            results=(1, 1, 1),
            x=text,
            residual=text,
            **dict.fromkeys(("bias", "norm_weight", "norm_bias"), w(4)),
            epsilon=0.1,
            begin_norm_axis=2,
        ),
        Call("swiglu", x=text, y=[None, text]),
        Call("dot", x=row, y=row),
        Call(
            "flash_attn",
            **dict.fromkeys("qkv", Call("reshape", x=text, shape=(0, 0, 2, 2))),
            **dict.fromkeys(("fixed_seed_offset", "seed_offset")),
            attn_mask=[None, Call("reshape", x=Call("cast", x=ids, dtype=F32), shape=(0, 1, 1, -1))],
            causal=BOTH,
            from_start=BOTH,
            rounds_logits=True,
            is_test=False,
            dropout=0.0,
            scale=0.7,
        ),
        Call("cross_entropy_with_softmax", results=(1, 1), logits=text, label=ids, ignore_index=[-100, 0], axis=-1),
        Call("cross_entropy_with_softmax", results=(1, 1), logits=text, label=text, soft_label=True, use_softmax=True),
        Call("cross_entropy", x=Call("softmax", x=text), label=ids, soft_label=False, ignore_index=1),
        Call(
            "nll_loss",
            results=(1, 1),
            x=Call("transpose", x=text, perm=(0, 2, 1)),
            label=Call("squeeze", x=ids, axis=(2,)),
            weight=[None, w(4, low=0.1)],
            ignore_index=1,
            reduction=["mean", "none", "sum"],
        ),
        Call("kldiv_loss", x=text, label=text, reduction=["mean", "none", "batchmean"], log_target=BOTH),
        Call(
            "sigmoid_cross_entropy_with_logits",
            x=text,
            label=Call("sigmoid", x=text),
            pos_weight=[None, w(4)],
            normalize=BOTH,
            ignore_index=-100,
            weigh_hinge=BOTH,
        ),
        Call(
            "accuracy",
            results=(1, 1, 1),
            indices=Call("reshape", x=ids, shape=(-1, 1)),
            label=Call("reshape", x=Call("argmax", x=text, axis=2), shape=(-1, 1)),
        ),
        Call("reshape", x=image, shape=[(0, 4, -1), (-1, 2), (size(0), size(3), -1, 2)]),
        Call("reshape", x=Call("flatten", x=text, start_axis=0, stop_axis=1), shape=(-1, size(2), 2, 2)),
        Call("flatten_to_matrix", x=text, axis=[1, 2]),
        Call("from_xshape", xshape=Call("xshape", x=text)),
        Call(
            "add_n",
            inputs=(w(4, 4), Call("embedding_grad", x=ids, weight=w(4, 4), out_grad=text, sparse=True)),
        ),
        Call("embedding_grad", x=ids, weight=w(4, 4), out_grad=text, padding_idx=[-1, 0], scaled=BOTH, sparse=False),
        *(Call(name, x=text, **REDUCING) for name in ("prod", "amax", "amin", "logsumexp")),
        Call("cumprod", x=text, dim=1, exclusive=BOTH, reverse=BOTH),
        Call(
            "rnn",
            x=Call("transpose", x=text, perm=(1, 0, 2)),
            pre_state=Call("unsqueeze", x=row, axis=(0,)),  # one tensor, in place of a list
            weight_list=(w(12, 4),) * 2 + (w(12),) * 2,
            mode="GRU",
            is_test=True,
        ),
        Call(
            "rnn",
            results=(1, 0, 2),
            x=Call("transpose", x=text, perm=(1, 0, 2)),
            pre_state=(Call("stack", xs=(row, row)),) * 2,
            weight_list=(w(16, 4),) * 4 + (w(16),) * 4,
            sequence_length=[None, Call("argmax", x=row, axis=1)],
            mode="LSTM",
            is_bidirec=True,
            num_layers=1,
            dropout_prob=0.0,
            seed=0,
            is_test=False,
        ),
    ],
    "moving": [
        Call(
            "strided_slice",
            x=text,
            axes=(1,),
            starts=[(0,), (1,), (-5,)],
            ends=[(END,), (-1,), (5,)],
            strides=[(2,), (3,)],
            decrease_axis=(),
            lowest_end=None,
        ),
        Call(
            "strided_slice",
            x=text,
            axes=(1,),
            starts=[(END,), (-2,), (4,)],
            ends=[(-END,), (0,), (-1,), (-20,)],
            strides=[(-1,), (-2,)],
            lowest_end=[None, 0, -1],
        ),
        Call(
            "set_value_with_tensor",
            x=text,
            values=[w(4), w()],
            axes=(1,),
            starts=[(1,), (-1,)],
            ends=(END,),
            steps=[(2,), (1,)],
            decrease_axes=(),
            none_axes=(),
            lowest_end=None,
        ),
        Call("expand", x=Call("unsqueeze", x=row, axis=(1,)), shape=(-1, size(2), 4)),
        Call("flip", x=text, axis=[(1,), (0, -1)]),
        Call("roll", x=text, shifts=[(2, -7), (size(0), 1)], axis=(1, 2)),
        Call("tile", x=text, repeat_times=[(1, 2, 2), (2, 1, size(0), 1), (3,)]),
        Call("repeat_interleave", x=text, repeats=2, axis=[1, -1], output_size=-1),
        Call("expand_as", x=Call("exp", x=Call("cast", x=ids, dtype=F32)), y=text, target_shape=()),
        Call("meshgrid", results=(2,), xs=(Call("sum", x=row, axis=(1,)), w(3))),
        Call("numel", x=text),
        Call("pad", x=text, pad_value=2.0, paddings=[(0, 1, 2, 1, 1, 0), (0, 0, -1, -1, 0, 0)]),
        Call("pad2d", x=image, paddings=[(1, 2, 3, 0), (0, -1, -1, 2)], mode=MODES, pad_value=2.0, data_format="NCHW"),
        Call("pad3d", x=Call("unsqueeze", x=image, axis=(2,)), paddings=(2, 1, 0, 3, 0, 0), mode=MODES),
        Call("index_select", x=text, index=[np.array([-1, 0]), Call("argmax", x=row, axis=1)], axis=1),
        Call("gather_nd", x=image, index=[np.array([[-1, 2, -2]]), np.array([[0], [-1]])], wraps=True),
        Call("take_along_axis", x=text, indices=ids, axis=[2, 1], wraps=BOTH),
        Call("index_sample", x=row, index=Call("squeeze", x=ids, axis=(2,))),
        Call("topk", results=(1, 1), x=text, k=2, axis=[1, -1], largest=BOTH, sorted=True),
        Call("argsort", results=(1, 1), x=text, axis=[1, -1], descending=BOTH, stable=True),
        Call("kthvalue", results=(1, 1), x=text, k=2, axis=1, keepdim=BOTH),
        Call("p_norm", x=text, porder=[2.0, -np.inf, 3.0], axis=1, epsilon=1e-12, keepdim=BOTH, asvector=BOTH),
        Call("pixel_shuffle", x=image, upscale_factor=2),
        Call("pixel_unshuffle", x=image, downscale_factor=2, data_format="NCHW"),
        Call("unfold", x=small, kernel_sizes=(2, 2), strides=(1, 2), paddings=(0, 1, 0, 1), dilations=(1, 1)),
        Call(
            "grid_sample",
            x=[small, image],
            grid=[
                Call("reshape", x=row, shape=(0, 1, 2, 2)),
                Call("slice", x=Call("tanh", x=FINITE), axes=(3,), starts=(0,), ends=(2,)),
            ],
            mode=["bilinear", "nearest"],
            padding_mode=["zeros", "border", "reflection"],
            align_corners=BOTH,
            ties_to_even=BOTH,
        ),
        Call(
            "affine_grid",
            input=Call("reshape", x=wider(row, 6), shape=(0, 2, 3)),
            output_shape=[(size(0), 1, size(2), size(3)), (size(0), 1, 3, size(2))],
            align_corners=BOTH,
        ),
        Call(
            "roi_align",
            x=image,
            boxes=Call(
                "add", x=Call("tanh", x=Call("cast", x=Call("isnan", x=row), dtype=F32)), y=F32.type([1, 2, 9, 7])
            ),
            boxes_num=Call("full", value=1, shape=(size(0),), dtype=I32),
            pooled_height=2,
            pooled_width=3,
            spatial_scale=1.0,
            sampling_ratio=[-1, 2],
            aligned=BOTH,
        ),
        *(
            Call(
                f"{method}_interp",
                x=x,
                interp_method=method,
                **{"scale": (), "out_size": None, "size_tensor": None, "scale_tensor": None} | sizes,
                **dict.fromkeys(("out_d", "out_h", "out_w"), 1),
                antialias=False,
                **RESIZING,
            )
            for method, x, sizes in (
                ("bilinear", image, {"scale": [(2.0, 2.0), (1.5, 0.5), ()]}),
                ("bilinear", image, {"size_tensor": [(size(3), size(2)), (size(2), size(3)), (5, 9)]}),
                ("nearest", image, {"size_tensor": (size(3), size(0))}),
                ("linear", text, {"size_tensor": (size(2),)}),
                ("trilinear", Call("unsqueeze", x=image, axis=(2,)), {"scale": (2.0,)}),
            )
        ),
    ],
    "others": [
        Call("frobenius_norm", x=text, axis=[(1, 2), (0,)], keep_dim=BOTH, reduce_all=False),
        Call("nansum", x=text, dtype=None, **REDUCING),
        *(Call(name, x=text) for name in ("l1_norm", "squared_l2_norm")),
        Call("norm", results=(1, 1), x=text, axis=[1, -1], epsilon=0.1, is_test=False),
        Call("skip_layernorm", x=text, y=text, scale=w(4), bias=w(4), epsilon=0.1),
        Call("fused_bias_act", x=text, bias=w(4), act_method=["gelu", "swiglu"]),
        Call(
            "fused_bias_residual_layernorm",
            results=(1, 1),
            x=text,
            residual=text,
            **dict.fromkeys(("bias", "norm_weight", "norm_bias"), w(4)),
            epsilon=0.1,
            residual_alpha=0.5,
            begin_norm_axis=2,
        ),
        Call(
            "yolo_box",
            results=(1, 1),
            x=Call("conv2d", x=small, filter=w(7, 4, 1, 1)),
            img_size=Call("full", value=64, shape=(size(0), 2), dtype=I32),
            anchors=(10, 13),
            class_num=2,
            conf_thresh=0.3,
            downsample_ratio=8,
            clip_bbox=BOTH,
            scale_x_y=1.0,
            iou_aware=False,
            iou_aware_factor=0.5,
        ),
        Call("maxout", x=image, groups=2, axis=1),
        Call("lrn", results=(1, 1), x=image, n=3, k=2.0, alpha=0.1, beta=0.75, data_format="NCHW"),
        Call("conv_bias", x=image, filter=w(2, 4, 3, 2), bias=w(2), groups=1, data_format="NCHW", **DILATED),
        Call(
            "conv3d_transpose",
            x=volume,
            filter=w(4, 1, 2, 2, 2),
            output_size=(),
            output_padding=(),
            groups=1,
            dilations=(1, 1, 1),
            **CUBES,
        ),
        Call("lp_pool2d", x=small, kernel_size=(2, 2), ceil_mode=False, data_format="NCHW", norm_type=2.0, **WINDOW),
        Call("sequence_mask", x=ids, max_len=[3, size(3)], out_dtype=F32),
    ],
    "sequences": [
        Call("sequence_softmax", x=wider(words, 1)),
        Call("sequence_reverse", x=words),
        Call(
            "sequence_conv",
            x=words,
            filter=w(12, 2),
            context_length=3,
            context_start=[-1, 0, -2],
            padding_trainable=[False, False, True],
            padding_data=[None, None, w(2, 4)],
        ),
        Call("row_conv", x=words, filter=w(2, 4)),
        Call(
            "gru",
            input=wider(words, 12),
            h0=[None, row],
            weight=w(4, 12),
            bias=w(1, 12),
            activation=["tanh", "sigmoid"],
            origin_mode=BOTH,
            **GATES,
        ),
        Call(
            "lstm",
            results=(1, 1),
            input=wider(words, 16),
            weight=w(4, 16),
            bias=w(1, 28),
            use_peepholes=True,
            h0=(start := [None, row]),
            c0=start,
            cell_activation=["tanh", "sigmoid"],
            candidate_activation=["tanh", "sigmoid"],
            **GATES,
        ),
        Call("crf_decoding", emission=words, transition=w(6, 4), label=[None, tags], length=None),
        Call("sequence_pool", x=words, pooltype=["AVERAGE", "SUM", "SQRT", "MAX", "FIRST", "LAST"], pad_value=2.0),
        Call("sequence_expand_as", x=row, y=words),
        Call("lod_reset", x=words, y=[tags, None], target_lod=(0, 16), append=BOTH),
    ],
}


def feed(sizes, random):
    cuts = np.linspace(0, sizes["r"], sizes["n"] + 1).astype(I32)
    for name, shape in SHAPES.items():
        shape = [sizes.get(size, size) for size in shape[: 2 if "l" in shape else None]]
        x = random.randint(4, size=shape) if name in ("ids", "tags") else random.uniform(-2, 1, shape).astype(F32)
        yield Ragged(x, (cuts,), sizes["l"]) if "l" in SHAPES[name] else x


def bucket_of(together, arrays):
    places = [(size, (number, axis)) for number, shape in enumerate(SHAPES.values()) for axis, size in enumerate(shape)]
    groups = tuple(tuple(place for size, place in places if size == letter) for letter in BOUNDS)
    extents = tuple(map(extents_of, together.inputs(arrays).dynamic))
    return Bucket.around(extents, groups, list(BOUNDS.values()))


def is_served(drawn, arrays, sizes):
    alone = Together([drawn], FEEDS)
    bucket = bucket_of(alone, arrays)
    try:
        trace = alone.segment.trace(alone.inputs(bucket.abstract(arrays)), bucket)
    except Unpaddable as reason:
        print(reason)
        return False
    return bool(trace.crops.formulas.evaluate(list(sizes.values())))


def with_nan_margins(bucket, arrays):
    for x, padded in zip(arrays, bucket.pad(arrays)):
        data = np.full_like(dense(padded), np.nan if dense(x).dtype.kind in "fc" else 3)
        data[tuple(map(slice, dense(x).shape))] = dense(x)
        yield padded.with_data(data) if isinstance(x, Ragged) else data


def test_every_attribute_of_an_op_with_drawn_calls_is_drawn():
    ops = [op for calls in CASES.values() for call in calls for one in draws(call, np.random) for op in one.ops]
    ops = [op for op in ops if op.name in drawn_ops()]
    given = {(op.name, name) for op in ops for name in op.args}
    assert not {(op.name, name) for op in ops if op.rule.padding for name in op.rule.params} - given


@pytest.mark.sweep
@pytest.mark.parametrize("family", CASES)
def test_padded_is_exact(family, draw):
    random = np.random.RandomState(draw)
    sizes = {"n": 3, "h": 6, "w": 8, "r": 10, "l": 4}
    if draw:
        sizes = {letter: random.randint(1, BOUNDS[letter] + 1) for letter in "nhw"}
        sizes |= {"r": sizes["n"] * 3 + 1, "l": 4}
    arrays = list(feed(sizes, random))
    calls = [drawn for call in CASES[family] for drawn in draws(call, random)]
    served = [drawn for drawn in calls if is_served(drawn, arrays, sizes)]
    if not draw:  # a rule that refused all its cases would prove nothing
        assert {drawn.ops[-1].name for drawn in calls} == {drawn.ops[-1].name for drawn in served}

    exact, padded = Together(served, FEEDS), Together(served, FEEDS, shipped=True)
    bucket = bucket_of(padded, arrays)
    crops = padded.segment.executable(padded.inputs(bucket.abstract(arrays)), bucket).crops
    for outlier in (0.0, *OUTLIERS):
        given = [with_outlier(x, outlier, random) for x in arrays]
        got = padded.run(with_nan_margins(bucket, given), bucket, crops.formulas.evaluate(list(sizes.values())))
        assert not exact.differences(got, exact.run(given)), outlier


def grad_rule(name):
    """The op's grad rule, if that can be padded."""
    rule = BUILTIN.get(f"{name}_grad")
    return rule if rule and rule.padding and "." not in name else None


def differentiated(drawn):
    """The call followed by its grad op, which is bound by the names of the forward op's arguments and outputs."""
    *ops, op = drawn.ops
    rule = grad_rule(op.name)
    results = dict(zip(op.rule.outputs, op.results))
    read = [name for name in op.rule.outputs if name in rule.params and name not in rule.shape_only]
    results |= {name: (Value(name),) for name in read if not results.get(name)}
    last = max(op.rule.outputs.index(name) for name in results)
    ops.append(replace(op, results=tuple(results.get(name, ()) for name in op.rule.outputs[: last + 1])))
    known = {name: group[0] if len(group) == 1 else group for name, group in results.items() if group}
    for name, group in results.items():
        if f"{name}_grad" in rule.params and (name in ("out", "loss", "y", "state") or name == op.rule.outputs[0]):
            grads = tuple(Value("cotangent") for _ in group)
            ops += [Op(BUILTIN["cos"], {"x": x}, ((grad,),), op.origin) for x, grad in zip(group, grads)]
            known[f"{name}_grad"] = grads[0] if len(grads) == 1 else grads
    args = {name: arg for name, arg in (known | op.args).items() if name in rule.params}
    primals = [op.args.get(name.removesuffix("_grad")) for name in rule.outputs]
    counts = [len(primal) if isinstance(primal, tuple) else int(primal is not None) for primal in primals]
    groups = tuple(tuple(Value("gradient") for _ in range(count)) for count in counts)
    return Drawn([*ops, Op(rule, args, groups, Origin(rule.name))], drawn.weights)


def is_on_floats(op):
    """Whether its `x` is neither ids nor arithmetic on sizes."""
    source = getattr(op.args.get("x"), "name", "")
    return op.name == "embedding" or source not in ("ids", "slice", "subtract", "multiply")


@pytest.mark.sweep
@pytest.mark.parametrize("family", CASES)
def test_padded_gradients_are_exact(family):
    random, sizes = np.random.RandomState(0), {"n": 3, "h": 6, "w": 8, "r": 10, "l": 4}
    arrays = list(feed(sizes, random))
    calls = [drawn for call in CASES[family] if grad_rule(call.name) for drawn in draws(call, random)]
    calls = [differentiated(drawn) for drawn in calls if is_on_floats(drawn.ops[-1])]
    served = [drawn for drawn in calls if is_served(drawn, arrays, sizes)]
    assert {drawn.ops[-1].name for drawn in calls} == {drawn.ops[-1].name for drawn in served}

    exact, padded = Together(served, FEEDS), Together(served, FEEDS, shipped=True)
    bucket = bucket_of(padded, arrays)
    crops = padded.segment.executable(padded.inputs(bucket.abstract(arrays)), bucket).crops
    got = padded.run(with_nan_margins(bucket, arrays), bucket, crops.formulas.evaluate(list(sizes.values())))
    assert not exact.differences(got, exact.run(arrays))


def with_backward_pass(drawn):
    """The ops of a loss, then their grad ops and the sums of gradients. Then each weight's gradient."""
    ops, origin = list(drawn.ops), Origin("backward")
    terms = {drawn.results[0]: [np.ones((), F32)]}

    def total(value):
        ops.append(Op(BUILTIN["add_n"], {"inputs": tuple(terms[value])}, ((Value("sum"),),), origin))
        return ops[-1].outputs[0]

    for op in reversed(drawn.ops):
        rule, made = (
            BUILTIN.get(f"{op.name}_grad"),
            {name: value for name, (value,) in zip(op.rule.outputs, op.results)},
        )
        if rule and (grads := {f"{name}_grad": total(value) for name, value in made.items() if value in terms}):
            args = {name: arg for name, arg in (made | op.args | grads).items() if name in rule.params}
            primals = [op.args[name.removesuffix("_grad")] for name in rule.outputs]
            ops.append(Op(rule, args, tuple((Value("gradient"),) for _ in primals), origin))
            for primal, grad in zip(primals, ops[-1].outputs):
                terms.setdefault(primal, []).append(grad)
    whole = Drawn(list(ops), drawn.weights)
    for weight in drawn.weights:
        total(weight)
    return [whole, *(Drawn([op]) for op in ops[len(whole.ops) :])]


def test_a_training_step_gives_the_exact_gradient_of_each_weight():
    random, sizes = np.random.RandomState(0), {"n": 3, "h": 7, "w": 11, "r": 10, "l": 4}
    x = Call("embedding", x=Call("argmax", x=text, axis=2), weight=w(4, 6))
    x = Call("layer_norm", results=(1, 1, 1), x=x, scale=w(6), bias=w(6), begin_norm_axis=2)
    scores = Call("softmax", x=Call("matmul", x=Call("matmul", x=x, y=w(6, 6)), y=x, transpose_y=True))
    mixed = Call("dropout", results=(1, 1), x=Call("matmul", x=scores, y=x), p=0.3)
    x = Call("gelu", x=Call("add", x=Call("add", x=x, y=mixed), y=w(6)))
    logits = Call("matmul", x=Call("reshape", x=x, shape=(-1, 6)), y=w(6, 4))
    (drawn,) = draws(Call("mean", x=Call("log_softmax", x=logits)), random)
    whole, *gradients = with_backward_pass(drawn)

    arrays = list(feed(sizes, random))
    exact, padded = (Together([whole, *gradients], FEEDS, shipped) for shipped in (False, True))
    bucket = bucket_of(padded, arrays)
    crops = padded.segment.executable(padded.inputs(bucket.abstract(arrays)), bucket).crops
    got = padded.run(with_nan_margins(bucket, arrays), bucket, crops.formulas.evaluate(list(sizes.values())))
    want = exact.run(arrays)
    assert all(np.any(grad) for grad in want[-len(gradients) :])
    assert not exact.differences(got, want)


def test_a_padded_mean_of_equal_values_is_that_value():
    """To the last bit, which a product with a reciprocal or a ratio of two means would lose."""
    random, sizes = np.random.RandomState(0), {"n": 3, "h": 7, "w": 11, "r": 10, "l": 4}
    means = [
        Call("mean", x=image, axis=[(2, 3), (3,), ()]),
        Call("pool2d", x=image, kernel_size=(1, 1), pooling_type="avg", global_pooling=True),
        Call("pool2d", x=image, kernel_size=[(3, 3), (7, 5)], pooling_type="avg", paddings=(2, 1)),
    ]
    padded = Together([drawn for call in means for drawn in draws(call, random)], FEEDS, shipped=True)
    _, *others = arrays = list(feed(sizes, random))
    bucket = bucket_of(padded, arrays)
    crops = padded.segment.executable(padded.inputs(bucket.abstract(arrays)), bucket).crops
    for value in range(1, 60):
        given = with_nan_margins(bucket, [np.full_like(arrays[0], value), *others])
        for mean in padded.run(given, bucket, crops.formulas.evaluate(list(sizes.values()))):
            np.testing.assert_array_equal(mean, value)


def drawn_ops():
    return {call.name for calls in CASES.values() for call in calls}


def is_drawn(name):
    """Whether it is called in `CASES`, or is the grad op of such a call."""
    calls = [
        drawn
        for group in CASES.values()
        for call in group
        if f"{call.name}_grad" == name
        for drawn in draws(call, np.random)
    ]
    return name in drawn_ops() or (bool(BUILTIN[name].padding) and any(is_on_floats(one.ops[-1]) for one in calls))


@functools.cache
def calls_in(family, name, form):
    """Each call of a rule in an eager run of the row, with its arguments and results."""
    found, call = [], evaluate.call

    def copied(x):
        return np.array(x) if isinstance(x, jax.Array) else x

    def spy(rule, args, *options):
        results = call(rule, args, *options)
        if rule.padding or rule.elementwise:
            found.append((rule, *jax.tree.map(copied, (args, results))))
        return results

    with mock.patch.object(evaluate, "call", spy):
        Replay(family, name, form, "eager").run(return_numpy=False)
    return found


def ways_to_pad(extents):
    """Axes of one size are padded together: all of them, or else those of one size, or one axis, or the sequences."""
    places = [(size, (number, axis)) for number, sizes in enumerate(extents) for axis, size in enumerate(sizes)]
    places = [(size, place) for size, place in places if size > 1]
    by_size = {size: tuple(place for own, place in places if own == size) for size, _ in places}
    but_one = [{size: group for size, group in by_size.items() if size != kept} for kept in by_size]
    singly = [{size: group} for size, group in [*by_size.items(), *((size, (place,)) for size, place in places)]]
    return [way for way in (by_size, *but_one, *singly) if way]


def padded_is_exact(rule, args, results):
    """Whether the call gives the same results on padded operands. None if it refuses every way to pad them.

    Many padding rules give only the first results, and refuse if another is read.
    """
    for count in range(len(results), 0, -1):
        if results[count - 1] is not None and (verdict := gives_when_padded(rule, args, results[:count])) is not None:
            return verdict
    return None


def gives_when_padded(rule, args, results):
    feeds = {}

    def lifted(arg, static):
        if isinstance(arg, list):
            return tuple(lifted(item, static) for item in arg)
        if static or not isinstance(arg, np.ndarray | Ragged):
            return arg
        feeds[value := Value("operand")] = arg
        return value

    groups = [item if isinstance(item, list) else [] if item is None else [item] for item in results]
    want = [item for group in groups for item in group]
    given = {name: lifted(arg, rule.params[name].static) for name, arg in args.items()}
    op = Op(rule, given, tuple(tuple(Value("result") for _ in group) for group in groups), Origin(rule.name))
    alone, arrays, verdicts = Together([Drawn([op])], feeds, shipped=True), list(feeds.values()), []
    extents = tuple(map(extents_of, arrays))
    for way in ways_to_pad(extents):
        bucket = Bucket.around(extents, tuple(way.values()), [size + 3 for size in way])
        try:
            crops = alone.segment.executable(alone.inputs(bucket.abstract(arrays)), bucket).crops
        except Unpaddable:
            continue
        if sizes := crops.formulas.evaluate(list(way)):
            verdicts.append(not alone.differences(alone.run(with_nan_margins(bucket, arrays), bucket, sizes), want))
            if (rule.forward or rule).elementwise:  # an elementwise op treats all axes alike
                break
    return all(verdicts) if verdicts else None


def test_axes_that_must_be_equal_may_have_different_bounds():
    x, y = feeds = [Value("x"), Value("y")]
    calls = [Call("add", x=x, y=y), Call("concat", xs=(y, x), axis=1), Call("matmul", x=x, y=y, transpose_x=True)]
    together = Together([drawn for call in calls for drawn in draws(call, np.random)], feeds, shipped=True)
    bucket, arrays = Bucket(((6, 8), (9, 5)), (((0, 0),), ((0, 1),), ((1, 0),), ((1, 1),))), [floats(4, 3)] * 2
    formulas = together.segment.executable(together.inputs(bucket.abstract(arrays)), bucket).crops.formulas
    got = together.run(with_nan_margins(bucket, arrays), bucket, formulas.evaluate([4, 3, 4, 3]))
    assert not together.differences(got, together.run(arrays))
    assert not formulas.evaluate([4, 3, 5, 3]) and not formulas.evaluate([4, 6, 4, 5])


def test_a_branch_and_a_loop_give_their_bodies_the_true_sizes():
    def op(name, **args):
        return Op(BUILTIN[name], args, ((Value(name),),), Origin(name))

    def region(name, *more):
        state = Value("state")
        inner = op(name, x=state, axis=1)
        return Region((state,), (inner,), (*more, inner.result))

    x, cond = Value("x"), Value("cond")
    ops = (
        op("if", cond=cond, state=(x,), then=region("softmax"), otherwise=region("cumsum")),
        op("while", cond=cond, state=(x,), body=region("softmax", np.array(False))),
    )
    both = Together([Drawn([one]) for one in ops], [x, cond], shipped=True)
    bucket = Bucket(((4, 9), ()), (((0, 0),), ((0, 1),)))
    for taken in True, False:
        arrays = [floats(3, 5), np.array(taken)]
        crops = both.segment.executable(both.inputs(bucket.abstract(arrays)), bucket).crops
        got = both.run(with_nan_margins(bucket, arrays), bucket, crops.formulas.evaluate([3, 5]))
        assert not both.differences(got, both.run(arrays))


@pytest.mark.sweep
@pytest.mark.parametrize(
    "name",
    [
        name
        for name, rule in BUILTIN.items()
        if (rule.padding or rule.elementwise) and not is_drawn(name) and name not in ("if", "while")
    ],
)
def test_an_op_without_drawn_calls_is_exact_when_its_recorded_operands_are_padded(name):
    served = 0
    for row in ops_page.rows_by_rule().get(name, ()):
        for rule, args, results in calls_in(*row):
            if rule.name == name and (verdict := padded_is_exact(rule, args, results)) is not None:
                assert verdict, f"padding changes its result in the row {row}"
                served += 1
                if (rule.forward or rule).elementwise or served == 20:  # `xshape` is in hundreds of rows
                    return
    assert served, "it declares padding, but no row in tests/rows gives it operands that it pads, and CASES has no call"


def test_the_check_on_recorded_operands_tells_a_false_declaration():
    def centered(x: Array) -> Array:
        return x - x.mean()

    x = floats(2, 3)
    assert padded_is_exact(Rule("centered", centered, elementwise=True), {"x": x}, (centered(x),)) is False
    assert padded_is_exact(Rule("centered", centered), {"x": x}, (centered(x),)) is None


@pytest.mark.parametrize(("fills", "verdict"), [((0, -np.inf), True), ((1, -np.inf), False), ((0, 9), False)])
def test_the_check_on_recorded_operands_tells_a_wrong_fill_in_any_result(fills, verdict):
    def sum_and_max(x: Array) -> tuple[Array, Array]:
        return x.sum(), x.max()

    def padded(ctx):
        return tuple(ctx.run(x=ctx.padding.masked(ctx["x"], [0, 1], fill))[at] for at, fill in enumerate(fills))

    x, rule = floats(2, 3), Rule("sum_and_max", sum_and_max, outputs=("sum", "max"), padding=(Pads(padded),))
    assert padded_is_exact(rule, {"x": x}, sum_and_max(x)) is verdict

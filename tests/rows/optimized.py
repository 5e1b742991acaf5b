"""The fused ops that Paddle Inference's passes write into a ProgramDesc. `test_optimized.py` runs whole models."""

from table import Row, Sequences, floats, raw


def fused(op_type, inputs, outputs="Out", finish=lambda p, out: out, **attrs):
    """`inputs` has a tensor for each slot, or a list of them."""
    groups = {slot: given if isinstance(given, list) else [given] for slot, given in inputs.items()}

    def build(p, *variables):
        rest = iter(variables)
        slots = {slot: [next(rest) for _ in group] for slot, group in groups.items()}
        return finish(p, raw(p, op_type, slots, outputs, **attrs))

    return Row(build, *(tensor for group in groups.values() for tensor in group), formats="desc")


def onednn(op_type, inputs, outputs="Out", **attrs):
    def choose_kernel(p, out):
        out.op.desc._set_bool_attr("use_mkldnn", True)  # Paddle drops it from the attributes of a new op
        return out

    return fused(op_type, inputs, outputs, choose_kernel, **attrs)


def pooled(op_type, inputs, **attrs):
    """The fused kernels give each row a sequence, which the ops that they replace do not. Only values are compared."""
    return fused(op_type, inputs, finish=lambda p, out: raw(p, "transpose", {"X": out}, axis=[1, 0]), **attrs)


def ragged(width, low=-2.0):
    return Sequences(floats(6, width, low=low, seed=width), [[3, 1, 2]])


def weights(*shape):
    return floats(*shape, low=-0.5, high=0.5)


PAIR = {"X": floats(2, 3, 4), "Y": floats(3, low=0.5)}
ACTIVATIONS = {
    "abs": (0.0, 0.0),
    "clip": (-0.5, 1.0),
    "gelu_erf": (0.0, 0.0),
    "gelu_tanh": (0.0, 0.0),
    "hard_sigmoid": (0.3, 0.4),
    "hard_swish": (0.25, 0.4),
    "leaky_relu": (0.1, 0.0),
    "mish": (0.0, 0.0),
    "relu6": (0.0, 1.5),
    "swish": (2.0, 0.0),
}

ROWS = {
    **{
        f"add_{name}": onednn(
            "fused_elementwise_add", PAIR, axis=1, fuse_activation=name, fuse_alpha=alpha, fuse_beta=beta
        )
        for name, (alpha, beta) in ACTIVATIONS.items()
    },
    "divide": onednn("fused_elementwise_div", PAIR, axis=1, fuse_activation="tanh", fused_output_scale=3.0),
    "multiply": onednn("fused_elementwise_mul", PAIR, axis=1, fused_unsqueeze2_axes=[0, 2]),
    "softplus": onednn("fused_softplus", {"X": floats(2, 3)}, beta=2.0, fuse_activation="sqrt"),
    "transpose": onednn(
        "fused_transpose", {"X": floats(2, 3, 4)}, "Out (XShape)", axis=[0, 2, 1], fused_reshape2_shape=[2, -1]
    ),
    "matmul": onednn(
        "fused_matmul",
        {"X": floats(2, 3, 4), "Y": floats(2, 5, 4), "ResidualData": floats(2, 3, 5)},
        trans_y=True,
        matmul_alpha=0.5,
        fuse_activation="sigmoid",
        fused_output_scale=3.0,
    ),
    "conv3d": onednn(
        "fused_conv3d",
        {"Input": floats(1, 2, 3, 3, 3), "Filter": floats(3, 2, 2, 2, 2), "Bias": floats(3)},
        "Output",
        strides=[1, 1, 1],
        paddings=[0, 0, 0],
        dilations=[1, 1, 1],
        fuse_activation="relu",
    ),
    "repeated_fc": fused(
        "fusion_repeated_fc_relu",
        {"X": floats(4, 3), "W": [floats(3, 5), floats(5, 2)], "Bias": [floats(5), floats(2)]},
        "Out (ReluOut)",
    ),
    "squared_mat_sub": fused(
        "fusion_squared_mat_sub",
        {"X": floats(2, 3), "Y": floats(3, 4)},
        "Out (SquaredX) (SquaredY) (SquaredXY)",
        scalar=0.5,
    ),
    **{
        "_".join(functors): fused(
            "fused_elemwise_activation",
            {"X": floats(2, 3), "Y": floats(2, 3, seed=1)},
            "Out IntermediateOut",
            functor_list=functors,
            scale=0.5,
            save_intermediate_out=True,
        )
        for functors in (["gelu", "elementwise_add"], ["elementwise_mul", "scale"])
    },
    "gru": fused(
        "fusion_gru",
        {"X": ragged(2), "H0": floats(3, 3), "WeightX": weights(2, 9), "WeightH": weights(3, 9), "Bias": floats(1, 9)},
        "Hidden (ReorderedH0) (XX) (BatchedInput) (BatchedOut)",
        is_reverse=True,
    ),
    "lstm": fused(
        "fusion_lstm",
        {"X": ragged(3), "WeightX": weights(3, 8), "WeightH": weights(2, 8), "Bias": floats(1, 14)},
        "Hidden Cell (XX) (BatchedInput) (BatchedHidden) (BatchedCell) (ReorderedH0) (ReorderedC0) (CheckedCell)",
    ),
    "sequence_conv": fused(
        "fusion_seqconv_eltadd_relu",
        {"X": ragged(2), "Filter": floats(6, 4), "Bias": floats(1, 4)},
        "Out (ColMat)",
        contextLength=3,
        contextStart=-1,
    ),
    "sequence_pool": pooled("fusion_seqpool_concat", {"X": [ragged(2), ragged(2, 0.0)]}, pooltype="SQRT"),
    "sequence_pool_cvm": pooled(
        "fusion_seqpool_cvm_concat", {"X": [ragged(3, 0.0), ragged(3, 1.0)], "CVM": floats(3, 2)}
    ),
    "sequence_expand": fused(
        "fusion_seqexpand_concat_fc",
        {"X": [ragged(2), Sequences(floats(3, 3), [[1, 1, 1]])], "FCWeight": floats(5, 4), "FCBias": floats(4)},
        "Out (FCOut)",
        fc_activation="tanh",
    ),
}

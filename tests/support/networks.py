"""Seeded random networks, made of the layers that the layout, folding and padding passes act on."""

from programs import Builder


def _batch_norm(b, x):
    channels = x.shape[1]
    statistics = {"Mean": b.weight(channels), "Variance": b.weight(channels, low=0.5, high=2.0)}
    return b.op(
        "batch_norm",
        {"X": x, "Scale": b.weight(channels), "Bias": b.weight(channels), **statistics},
        out="Y",
        is_test=True,
    )


def _pool(b, x, kind, size, **attrs):
    return b.op("pool2d", {"X": x}, pooling_type=kind, ksize=[size] * 2, **attrs)


def _excite(b, x):
    squeezed = b.conv(_pool(b, x, "avg", 1, adaptive=True), x.shape[1], 1)
    gate = b.op("hard_sigmoid", {"X": squeezed}, (*x.shape[:2], 1, 1), slope=0.2, offset=0.5)
    return b.op("elementwise_mul", {"X": x, "Y": gate})


def _transposed(b, x, size, padding):
    inputs = {"Input": x, "Filter": b.weight(x.shape[1], 4, size, size, low=-0.3, high=0.3)}
    return b.op("conv2d_transpose", inputs, (-1, 4, -1, -1), "Output", strides=[2, 2], paddings=[padding] * 2)


def _pyramid(b, x):
    parts = [IMAGE_LAYERS["upsample"](b, b.conv(x, 3, 1)), _transposed(b, x, 2, 0), IMAGE_LAYERS["upsample"](b, x)]
    return b.conv(b.op("concat", {"X": parts}, (-1, x.shape[1] + 7, -1, -1), axis=1), 4)


def top_down(b, coarse, fine, gate="residual"):
    """A step of a feature pyramid: `coarse` is upsampled, and added to `fine` once that is widened and gated."""
    lateral = b.conv(fine, 3 * fine.shape[1], 1)
    if gate == "residual":
        lateral = b.op("elementwise_add", {"X": lateral, "Y": _excite(b, lateral)})
    elif gate:
        lateral = _excite(b, lateral)
    above = IMAGE_LAYERS["upsample"](b, b.conv(coarse, lateral.shape[1]))
    return b.conv(b.op("elementwise_add", {"X": lateral, "Y": above}), 4)


IMAGE_LAYERS = {
    "conv": lambda b, x: b.conv(x, 6),
    "strided": lambda b, x: b.conv(x, 5, stride=2),
    "dilated": lambda b, x: b.conv(x, 4, padding=2, dilations=[2, 2]),
    "same": lambda b, x: b.conv(x, 4, 2, padding_algorithm="SAME"),
    "pointwise": lambda b, x: b.conv(x, 8, 1),
    "depthwise": lambda b, x: b.conv(x, x.shape[1], 5, groups=x.shape[1]),
    "wide": lambda b, x: b.conv(b.conv(x, 48, 1), 48),
    "normalized": lambda b, x: _batch_norm(b, b.conv(x, 4)),
    "affine": lambda b, x: b.op(
        "elementwise_add",
        {"X": b.op("elementwise_mul", {"X": b.weight(1), "Y": (y := b.conv(x, 3))}, y.shape), "Y": b.weight(3)},
        axis=1,
    ),
    "exponential": lambda b, x: b.op("exp", {"X": b.op("tanh", {"X": x})}),
    "residual": lambda b, x: b.op("elementwise_add", {"X": x, "Y": b.conv(x, x.shape[1])}),
    "joined": lambda b, x: b.op("concat", {"X": [x, b.conv(x, 2)]}, (-1, x.shape[1] + 2, -1, -1), axis=1),
    "excite": _excite,
    "max_pool": lambda b, x: _pool(b, x, "max", 3, strides=[2, 2], paddings=[1, 1]),
    "mean_pool": lambda b, x: _pool(b, x, "avg", 3, strides=[1, 1], paddings=[1, 1], exclusive=True),
    "upsample": lambda b, x: b.op(
        "nearest_interp_v2", {"X": x}, scale=[2.0, 2.0], align_corners=False, interp_method="nearest"
    ),
    "pyramid": _pyramid,
    "top_down": lambda b, x: top_down(b, x, _transposed(b, x, 2, 0)),
    "blocks": lambda b, x: _transposed(b, x, 2, 0),
    "overlapping": lambda b, x: _transposed(b, x, 3, 1),
    "centred": lambda b, x: b.op(
        "elementwise_sub", {"X": x, "Y": b.op("reduce_mean", {"X": x}, dim=[2, 3], keep_dim=True)}
    ),
    "softmax": lambda b, x: b.op("softmax", {"X": x}, axis=-1),
}


def image_network(layers, seed=0):
    """A builder and its output, for an input `x` of [batch, 3, height, width]."""
    b = Builder(seed)
    x = b.conv(b.input("x", (-1, 3, -1, -1)), 4)
    for name in layers:
        x = IMAGE_LAYERS[name](b, x)
    return b, x


def attention(b, x, past=None):
    """Two heads over `x` of [batch, time, 8], and over the `past` before it."""

    def heads(x):
        split = b.op("reshape2", {"X": b.linear(x, 8)}, (-1, -1, 2, 4), shape=[0, 0, 2, 4])
        return b.op("transpose2", {"X": split}, (-1, 2, -1, 4), axis=[0, 2, 1, 3])

    seen = x if past is None else past
    scores = b.op("matmul_v2", {"X": heads(x), "Y": heads(seen)}, (-1, 2, -1, -1), trans_y=True)
    mixed = b.op("matmul_v2", {"X": b.op("softmax", {"X": scores}, axis=-1), "Y": heads(seen)}, (-1, 2, -1, 4))
    joined = b.op("reshape2", {"X": b.op("transpose2", {"X": mixed}, axis=[0, 2, 1, 3])}, (-1, -1, 8), shape=[0, -1, 8])
    return b.op("layer_norm", {"X": joined, "Scale": b.weight(8), "Bias": b.weight(8)}, out="Y", begin_norm_axis=2)


def text_network():
    """A builder, and the features and their maximum over time, for `ids` of [batch, time]. It has a position table."""
    b = Builder()
    ids = b.input("ids", (-1, -1), "int64")
    length = b.op(
        "slice",
        {"Input": b.op("shape", {"Input": ids}, (2,), kind="int32")},
        (1,),
        kind="int32",
        axes=[0],
        starts=[1],
        ends=[2],
    )
    places = b.op(
        "slice", {"Input": b.weight(64, 8), "EndsTensorList": [length]}, (-1, 8), axes=[0], starts=[0], ends=[-1]
    )
    words = b.op("lookup_table_v2", {"Ids": ids, "W": b.weight(20, 8)}, (-1, -1, 8))
    features = attention(b, b.op("elementwise_add", {"X": words, "Y": places}))
    return b, features, b.op("reduce_max", {"X": features}, (-1, 8), dim=[1])


def counted_loop(step, shape):
    """A builder, and the result of `x = step(builder, x)` done `steps` times."""
    b = Builder()
    carried, steps = b.op("assign", {"X": b.input("x", shape)}), b.input("steps", (1,), "int64")
    count = b.op("fill_constant", {}, (1,), kind="int64", shape=[1], dtype=3, value=0.0)
    again = b.op("less_than", {"X": count, "Y": steps}, kind="bool")
    outer, b.block = b.block, b.message.blocks.add(idx=1, parent_idx=0)
    b.op("assign", {"X": step(b, carried)}, out={"Out": carried})
    b.op("increment", {"X": count}, out={"Out": count}, step=1.0)
    b.op("less_than", {"X": count, "Y": steps}, out={"Out": again})
    b.block = outer
    b.op("while", {"Condition": again}, out={"Out": [carried]}, sub_block=1)
    return b, carried

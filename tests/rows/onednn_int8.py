"""oneDNN's int8 kernels, each between a `quantize` and a `dequantize`. `test_optimized.py` runs whole models."""

from table import Row, floats, raw

SCALES = [50.0, 63.0, 90.0]  # the last saturates a weight


def onednn(p, op_type, inputs, outputs="Out", **attrs):
    out = raw(p, op_type, inputs, outputs, **attrs)
    op = p.static.default_main_program().current_block().ops[-1].desc
    for name, value in {"use_mkldnn": True, **attrs}.items():  # Paddle drops these from the attributes of a new op
        (op._set_bool_attr if isinstance(value, bool) else op._set_attr)(name, value)
    return out


def int8(op_type, inputs, outputs="Out", signed="", unsigned="", gives_floats=False, **attrs):
    """The slots in `signed` and `unsigned` are quantized first. The result is the op's levels."""

    def build(p, *variables):
        slots = dict(zip(inputs, variables))
        for slot in [*signed.split(), *unsigned.split()]:
            negative = slot in signed.split()
            slots[slot] = onednn(
                p, "quantize", {"Input": slots[slot]}, "Output", Scale=70.3, is_negative_input=negative
            )
        out = onednn(p, op_type, slots, outputs, mkldnn_data_type="int8", **attrs)
        if gives_floats:
            return out
        return [onednn(p, "dequantize", {"Input": part}, "Output", Scale=1.0) for part in p.utils.flatten(out)]

    return Row(build, *inputs.values(), formats="desc")


def conv(residual=False, **attrs):
    inputs = {"Input": floats(2, 3, 4, 4), "Filter": floats(3, 3 // attrs.get("groups", 1), 3, 3), "Bias": floats(3)}
    if residual:
        inputs["ResidualData"] = floats(2, 3, 4, 4, seed=1)
        attrs |= {"fuse_residual_connection": True, "Scale_in_eltwise": 23.0}
    scales = {"Scale_in": 70.3, "Scale_weights": SCALES, "Scale_out": 21.7}
    window = {"strides": [1, 1], "paddings": [1, 1], "dilations": [1, 1], "is_test": True}
    return int8("fused_conv2d", inputs, "Output", **scales | window | attrs)


def fc(**attrs):
    inputs = {"Input": floats(2, 4, 5), "W": floats(5, 3), "Bias": floats(3)}
    return int8("fc", inputs, in_num_col_dims=2, Scale_in=70.3, Scale_weights=SCALES, Scale_out=41.7, **attrs)


def matmul(**attrs):
    inputs = {"X": floats(2, 3, 4), "Y": floats(2, 5, 4)}
    scales = {"Scale_x": 70.3, "Scale_y": 60.0, "Scale_out": 61.7, "matmul_alpha": 0.7}
    return int8("fused_matmul", inputs, signed="X Y", trans_y=True, **scales, **attrs)


def elementwise(name, **attrs):
    inputs = {"X": floats(2, 3, 4), "Y": floats(1, 3, 1)}
    return int8(f"fused_elementwise_{name}", inputs, scale_x=70.3, scale_y=51.9, scale_out=59.1, **attrs)


def transpose(**attrs):
    return int8("fused_transpose", {"X": floats(2, 3, 4)}, "Out (XShape)", axis=[0, 2, 1], **attrs)


ONE, IMAGE = {"Input": floats(4, 6)}, {"X": floats(1, 2, 5, 5)}
FLOATS = {"gives_floats": True, "force_fp32_output": True}

ROWS = {
    "quantize_shifted": int8("quantize", ONE, "Output", Scale=80.0, Shift=128.0, is_negative_input=True),
    "dequantize_shifted": int8("dequantize", ONE, "Output", unsigned="Input", gives_floats=True, Scale=9.0, Shift=12.0),
    "requantize": int8(
        "requantize", ONE, "Output", "Input", Scale_in=70.3, Scale_out=91.0, Shift_in=0.0, Shift_out=0.0
    ),
    "conv": conv(signed="Input", fuse_activation="hard_swish", fuse_alpha=1 / 6, fuse_beta=0.5),
    "conv_relu6": conv(unsigned="Input", fuse_activation="relu6", fuse_beta=6.0, Scale_out=40.1, groups=3),
    "conv_floats": conv(signed="Input", Scale_weights=[60.0], **FLOATS),
    "conv_signed_residual": conv(True, signed="Input ResidualData", fuse_activation="relu"),
    "conv_unsigned_residual": conv(True, signed="Input", unsigned="ResidualData"),
    "fc_relu": fc(signed="Input", activation_type="relu"),
    "fc_fused_relu": fc(unsigned="Input", fuse_activation="relu", fused_output_scale=1.5),
    "fc_floats": fc(signed="Input", fuse_activation="gelu_erf", **FLOATS),
    "matmul": matmul(fused_output_scale=1.5),
    "matmul_relu": matmul(fuse_activation="relu"),
    "matmul_floats": matmul(**FLOATS),
    "add": elementwise("add", signed="X Y"),
    "add_activation": elementwise("add", signed="X Y", fuse_activation="clip", fuse_alpha=-30.0, fuse_beta=6.0),
    "add_unsigned": elementwise("add", unsigned="X Y"),
    "subtract": elementwise("sub", signed="X Y"),
    "subtract_unsigned": elementwise("sub", unsigned="X Y"),
    "multiply_unsigned": elementwise("mul", unsigned="X Y"),
    "multiply": elementwise("mul", signed="X Y"),
    "transpose_quantizes": transpose(scale=70.3, output_data_type="int8"),
    "transpose_shifts": transpose(scale=70.3, shift=100.0, output_data_type="uint8"),
    "transpose_dequantizes": transpose(unsigned="X", gives_floats=True, scale=0.1, shift=7.0, output_data_type="fp32"),
    "transpose2": int8("transpose2", IMAGE, "Out (XShape)", signed="X", axis=[0, 2, 3, 1]),
    "split": int8("split", IMAGE, "Out*2", signed="X", axis=1, num=2),
    "average": int8("pool2d", IMAGE, signed="X", pooling_type="avg", ksize=[2, 2], paddings=[1, 1], is_test=True),
    "maximum": int8("pool2d", IMAGE, signed="X", pooling_type="max", ksize=[3, 3], paddings=[1, 1], is_test=True),
}

"""Rows for `translators/convolution.py`."""

from jaxexec.formats.legalize.epilogues import unfuse
from jaxexec.formats.table import Call, desc, pir


def settle_attributes(call: Call) -> None:
    if call.args.get("padding_algorithm") == "SAME" and "dilations" in call.args:  # Paddle then dilates nothing
        call.args["dilations"] = (1,) * len(call.args["dilations"])
    if call.args.get("data_format") == "AnyLayout":
        call.args["data_format"] = "NCHW"


def _fused(call: Call) -> None:
    """An optimized model's convolution may add a bias and a residual, and apply an activation."""
    settle_attributes(call)
    axis = -1 if call.args.get("data_format", "NCHW").endswith("C") else 1
    bias = None if call.gradient else call.args.pop("bias", None)
    unfuse(call, *[("add", {"y": bias, "axis": axis})] * bool(bias))


def _fused_for_cudnn(call: Call) -> None:
    call.args["fuse_activation"] = call.args.pop("activation", "relu")
    _fused(call)


for _name in ("conv2d", "conv3d", "conv2d_transpose", "conv3d_transpose"):
    _types = [_name, f"depthwise_{_name}"] if "2d" in _name else [_name]
    desc(" ".join(_types), _name, outputs="Output", x="Input", adapt=_fused)
    pir(" ".join(_types), _name, adapt=_fused)
    pir(" ".join(f"{kind}_grad" for kind in _types), f"{_name}_grad", adapt=settle_attributes)

for _name in ("conv2d", "conv3d"):
    desc(f"fused_{_name}", _name, outputs="Output", x="Input", adapt=_fused)
    pir(f"fused_{_name}", _name, operands="x filter bias residual_data", adapt=_fused)
pir("conv2d_transpose_bias", "conv2d_transpose", operands="x filter bias output_size", adapt=_fused)
desc("conv2d_transpose_bias", "conv2d_transpose", outputs="Output", x="Input", adapt=_fused)
desc(
    "conv2d_fusion fused_conv2d_add_act",
    "conv2d",
    outputs="Output",
    neutral={"split_channels": ()},
    x="Input",
    adapt=_fused_for_cudnn,
)

pir("depthwise_conv2d_bias depthwise_conv3d_bias", "conv_bias", adapt=settle_attributes)
pir("depthwise_conv2d_bias_grad depthwise_conv3d_bias_grad", "conv_bias_grad", adapt=settle_attributes)

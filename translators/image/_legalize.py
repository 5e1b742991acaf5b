"""How each op of this family in a ProgramDesc or PIR file becomes a call of its rule."""

from typing import Any

from jaxexec._formats.epilogues import unfuse
from jaxexec._formats.table import Call, Refusal, desc, pir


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


def _resize(call: Call) -> None:
    call.follow_release(scale_in_double=call.release >= (3, 3))


def _linear(call: Call) -> None:
    _resize(call)
    if call.release >= (3, 3):
        call.args["single_at_start"] = False


def _pir(kind: str, rule: str, **row: Any) -> None:
    for suffix in ("", "_grad"):
        pir(kind + suffix, rule + suffix, **row)


_SLOTS: dict[str, Any] = {"data_format": "data_layout", "scale_tensor": "Scale"}

for _method in ("nearest", "linear", "bilinear", "trilinear", "bicubic"):
    _name, _adapt = f"{_method}_interp", _linear if _method in ("linear", "trilinear") else _resize
    desc(_name, fixed={"interp_method": _method, "scale_sets_ratio": False}, **_SLOTS)
    desc(f"{_name}_v2", _name, fixed={"interp_method": _method}, adapt=_adapt, **_SLOTS)
    _pir(_name, _name, adapt=_adapt)

_pir("legacy_nearest_interp", "nearest_interp", fixed={"scale_sets_ratio": False})
_pir("legacy_bilinear_interp", "bilinear_interp", fixed={"scale_sets_ratio": False})
_pir("interp_antialias", "bicubic_interp", fixed={"antialias": True, "single_at_start": False}, adapt=_resize)

desc("shuffle_channel", "channel_shuffle", groups="group")
pir("shuffle_channel", "channel_shuffle", groups="group")
# Paddle's gradient of this older op shuffles again, which undoes the shuffle only if `group` squared is the channels.
desc("shuffle_channel_grad", "channel_shuffle", outputs="X@GRAD", x="Out@GRAD", groups="group")
pir("shuffle_channel_grad", "channel_shuffle", groups="group")
desc("fold unfold", outputs="Y")

desc("pool2d pool3d", kernel_size="ksize")
pir("lp_pool2d lp_pool2d_grad", ignore="exclusive pooling_type", neutral={"global_pooling": False, "adaptive": False})

_WINDOW = (
    "ksize kernel_size strides padding paddings global_pooling adaptive ceil_mode output_size random_u return_mask"
)

desc("max_pool2d_with_index max_pool3d_with_index", kernel_size="ksize")
pir("fractional_max_pool2d fractional_max_pool3d", ignore="return_mask")
desc(
    "max_pool2d_with_index_grad max_pool3d_with_index_grad",
    "max_pool_with_index_grad",
    outputs="X@GRAD",
    ignore=_WINDOW,
    out_grad="Out@GRAD",
)
pir(
    "max_pool2d_with_index_grad max_pool3d_with_index_grad fractional_max_pool2d_grad fractional_max_pool3d_grad",
    "max_pool_with_index_grad",
    ignore=_WINDOW,
)


def _channels_first(call: Call) -> None:
    if call.args.pop("data_format", "NCHW") not in ("NCHW", "NCDHW"):
        raise Refusal("it takes only channels-first data: transpose its operands and its result")


_UNPOOL: dict[str, Any] = {"neutral": {"unpooling_type": "max"}, "adapt": _channels_first}

desc("unpool unpool3d", "unpool", **_UNPOOL)
pir("unpool unpool3d", "unpool", paddings="paddings padding", **_UNPOOL)
pir(
    "unpool_grad unpool3d_grad",
    "unpool_grad",
    operands="x indices out out_grad output_size",
    ignore=f"x out {_WINDOW}",
    **_UNPOOL,
)


def _grid_sample(call: Call) -> None:
    call.args["ties_to_even"] = call.release >= (3, 2)


desc("grid_sampler", "grid_sample", outputs="Output", adapt=_grid_sample)
pir("grid_sample grid_sample_grad", adapt=_grid_sample)
desc("affine_grid", outputs="Output", input="Theta", output_shape="OutputShape output_shape")
desc("deformable_conv deformable_conv_v1", "deformable_conv", outputs="Output", ignore="im2col_step", x="Input")
pir("deformable_conv deformable_conv_grad", ignore="im2col_step")
desc("correlation", outputs="Output")

"""How each op of this family in a ProgramDesc or PIR file becomes a call of its rule."""

from jaxexec._core.vartype import VarType
from jaxexec._formats.source import Ref
from jaxexec._formats.table import COPY, Call, Refusal, desc, pir


def _cast(call: Call) -> None:
    if call.release < (3, 0) and call.args["dtype"] in (VarType.FP16, VarType.BF16):
        call.args["chops"] = True


desc("cast transfer_dtype", "cast", dtype="out_dtype", ignore="in_dtype", adapt=_cast)

desc("where_index", "nonzero")
desc("unique", outputs="Out Indices Index Counts")
desc("unique_with_counts", "unique", outputs="Out Indices Index Count")
desc("histogram", input="X")


def _exact_value(call: Call) -> None:
    # Paddle reads the text as a double, which has more digits than the float32 attribute.
    text = call.args.pop("str_value", "")
    if text and not isinstance(call.args.get("value"), Ref):
        call.args["value"] = complex(text) if "j" in text else float(text)


def typed_values(call: Call) -> None:
    """Before Paddle 2.6, and in places after it, each element type has an attribute of its own."""
    lists = [call.args.pop(f"{kind}_values", ()) for kind in ("bool", "fp16", "fp32", "fp64", "int32", "int64")]
    call.args["values"] = call.args.get("values") or next(filter(None, lists), ())


def _range(call: Call) -> None:
    call.args["like"] = call.args["start"]


SHAPE = "ShapeTensor ShapeTensorList shape"

desc("fill_constant", "full", shape=SHAPE, value="ValueTensor value", adapt=_exact_value)
desc("empty", "full", shape=SHAPE, fixed={"value": 0})
desc("fill_any_like", "full_like")
desc("fill_zeros_like fill_zeros_like2", "fill", fixed={"value": 0}, ignore="dtype")
desc("fill_any", "fill")
desc("fill_constant_batch_size_like", "full_batch_size_like", x="Input", adapt=_exact_value)
desc("fill", "assign_value", values="value")
desc("assign_value", adapt=typed_values)
desc("range", "arange", adapt=_range)
desc("linspace", number="Num")

pir("range_v2", "arange", fixed={"inclusive": True})
pir("full_with_tensor", "full")
pir("full_", "full_like", ignore="shape")
pir("empty", "full", operands="shape", fixed={"value": 0})
pir("empty_like", "full_like", fixed={"value": 0})
pir("assign_out_", COPY, operands="x target", inplace="target", ignore="target")


def wraps_since_3(call: Call) -> None:
    """Paddle 2 refuses a negative index."""
    call.follow_release(wraps=call.release >= (3, 0))


def _gather(call: Call) -> None:
    wraps_since_3(call)
    if call.gradient:  # a fault of Paddle 2's CPU kernel, with which its programs were trained
        call.follow_release(repeats_first=call.release < (3, 0))


desc("gather", axis="Axis axis", ignore="overwrite", adapt=_gather)
desc("gather_nd", adapt=wraps_since_3)
desc("index_select", axis="dim", adapt=wraps_since_3)
desc("take_along_axis", x="Input", indices="Index", outputs="Result", adapt=wraps_since_3)
desc("multiplex", xs="X", index="Ids")
desc("masked_select", outputs="Y")
desc("one_hot_v2", "one_hot", num_classes="depth_tensor depth")
desc("one_hot", num_classes="depth_tensor depth", fixed={"column": True})


def _split(call: Call) -> None:
    num = call.args.pop("num", 0)
    if not call.args.get("sections"):
        call.args.pop("sections", None)
        call.rule, call.args["num"] = "split_with_num", num


def _concat(call: Call) -> None:
    """Paddle 2 never allocates the gradient of an empty part. That shows where it is fetched, and not computed with."""
    if call.gradient and call.release < (3, 0):
        fetched = tuple(bool(name) and name not in call.source.operands for name in call.op.outputs.get("X@GRAD", ()))
        if any(fetched):
            call.args["unallocated"] = fetched


# The gradient of a split is a concat that keeps the split's attributes.
desc("concat", xs="X", axis="AxisTensor axis", ignore="num sections", adapt=_concat)
desc("stack", xs="X", outputs="Y")
desc("split", sections="SectionsTensorList sections", axis="AxisTensor axis", adapt=_split)
desc("unstack", outputs="Y", ignore="num")
desc("unbind", "unstack")
desc("partial_concat partial_sum", xs="X")

pir("unstack unbind", "unstack", ignore="num")

desc("pad3d", pad_value="value")


def _repeat_interleave(call: Call) -> None:
    if isinstance(call.args["repeats"], Ref):
        call.rule = "repeat_interleave_with_tensor_index"


desc("expand_v2", "expand", shape="Shape expand_shapes_tensor shape")
desc("expand_as_v2", "expand_as")
desc("expand", "tile", repeat_times="ExpandTimes expand_times_tensor expand_times")
desc("tile", repeat_times="RepeatTimes repeat_times_tensor repeat_times")
desc("broadcast_tensors", xs="X")
desc("meshgrid", xs="X", out_grad="outputs@GRAD")
desc("repeat_interleave", repeats="RepeatsTensor Repeats", axis="dim", adapt=_repeat_interleave)

desc("scatter", index="Ids", adapt=wraps_since_3)
desc("scatter_nd_add index_add", adapt=wraps_since_3)
desc("put_along_axis", x="Input", indices="Index", values="Value", outputs="Result", adapt=wraps_since_3)

_NHWC, _NCHW = 1, 2


def _reshape(call: Call) -> None:
    call.follow_release(zero_is_size=call.release >= (3, 0))


def _transfer_layout(call: Call) -> None:
    layouts = (call.args.pop("src_layout", -1), call.args.pop("dst_layout"))
    perms = {(_NCHW, _NHWC): (0, 2, 3, 1), (_NHWC, _NCHW): (0, 3, 1, 2)}
    # A tensor whose layout is not given is channels-first.
    layouts = (layouts[0] if layouts[0] > 0 else _NCHW, layouts[1])
    if layouts not in perms:
        raise Refusal("only changes between NCHW and NHWC are supported. Export the model without oneDNN")
    call.args["perm"] = perms[layouts]


desc("shape", x="Input")
desc("size", "numel", x="Input")
desc("reshape reshape2", "reshape", shape="ShapeTensor Shape shape", ignore="inplace", adapt=_reshape)
desc("squeeze squeeze2", "squeeze", axis="axes")
desc("unsqueeze unsqueeze2", "unsqueeze", axis="AxesTensor AxesTensorList axes")
desc("flatten_contiguous_range", "flatten")
desc("flatten flatten2", "flatten_to_matrix")
desc("transpose transpose2", "transpose", perm="axis", ignore="data_format")
desc("transfer_layout", "transpose", adapt=_transfer_layout)
desc("reverse", "flip")
desc("roll", shifts="ShiftsTensor shifts")

pir("transpose", ignore="data_format")
pir("reverse", "flip")


def _strided_slice(call: Call) -> None:
    if call.release < (3, 0):
        call.args["lowest_end"] = 0


def _set_value(call: Call) -> None:
    """Values that come as an attribute become a tensor."""
    if not isinstance(call.args.get("values"), Ref):
        typed_values(call)
        like = call.args.get("x") or call.args["out_grad"]
        call.args["values"] = call.emit(
            "assign_value", x=like, shape=call.args.get("shape", ()), values=call.args["values"]
        )
    call.args = {name: arg for name, arg in call.args.items() if name != "shape" and not name.endswith("_values")}
    if call.release < (3, 0):
        call.args["lowest_end"] = -1


STARTS, ENDS = "StartsTensor StartsTensorList starts", "EndsTensor EndsTensorList ends"

desc("slice", x="Input", ignore="infer_flags", starts=STARTS, ends=ENDS)
desc(
    "strided_slice",
    x="Input",
    starts=STARTS,
    ends=ENDS,
    strides="StridesTensor StridesTensorList strides",
    ignore="infer_flags",
    adapt=_strided_slice,
)
desc("crop crop_tensor", "crop", shape="Shape ShapeTensor shape", offsets="Offsets OffsetsTensor offsets")
desc(
    "set_value",
    "set_value_with_tensor",
    x="Input",
    values="ValueTensor values",
    starts=STARTS,
    ends=ENDS,
    steps="StepsTensorList steps",
    ignore="dtype",
    adapt=_set_value,
)

pir("slice slice_grad", ignore="infer_flags")
pir("set_value", "set_value_with_tensor", operands="x starts ends steps", adapt=_set_value)

desc("arg_max", "argmax")
desc("arg_min", "argmin")
desc("top_k top_k_v2", "topk", k="K k")
pir("max_with_index min_with_index", neutral={"flatten": False}, axis="dim")
pir("max_with_index_grad min_with_index_grad", operands="x out indices out_grad", ignore="out", axis="dim")

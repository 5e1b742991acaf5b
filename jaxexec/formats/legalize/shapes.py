"""Rows for `translators/shapes.py`."""

from jaxexec.formats.table import Call, Refusal, desc, pir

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

"""Rows for `translators/matmul.py`."""

from jaxexec.formats.legalize.epilogues import Step, activation, reshaping, unfuse
from jaxexec.formats.table import Call, desc, pir


def _fused(call: Call) -> None:
    """An optimized model's product may reshape and transpose each operand first."""
    for name in "xy":
        if shape := call.args.pop(f"fused_reshape_{name}", ()):
            rule, args = reshaping(shape)
            call.args[name] = call.emit(rule, x=call.args[name], **args)
        if perm := call.args.pop(f"fused_transpose_{name}", ()):
            call.args[name] = call.emit("transpose", x=call.args[name], perm=perm)
    alpha = call.args.pop("matmul_alpha", 1.0)
    unfuse(call, *[("scale", {"scale": alpha})] * (alpha != 1))


def _fc(call: Call) -> None:
    """A layer over the last axis becomes the ordinary ops, which the passes know."""
    args, steps = call.args, list[Step]()
    declared = call.declared.get(args["input"].name)
    rank = len(declared.type.shape or ()) if declared else 0
    if rank == args.get("in_num_col_dims", 1) + 1 and not args.get("padding_weights") and not call.gradient:
        args.pop("in_num_col_dims", None)
        args.pop("padding_weights", None)
        call.rule, args["x"], args["y"] = "matmul", args.pop("input"), args.pop("w")
        steps += [("add", {"y": args.pop("bias")})] if "bias" in args else []
    if residual := args.pop("residual_data", None):
        steps.append(("add", {"y": residual}))
    unfuse(call, *steps, *activation(args.pop("activation_type", "")))


desc("matmul_v2", "matmul", transpose_x="trans_x", transpose_y="trans_y", adapt=_fused)
# Paddle's passes leave the attributes of the op that they replace.
desc(
    "fused_matmul",
    "matmul",
    ignore="alpha transpose_X transpose_Y",
    neutral={"head_number": 1},
    transpose_x="trans_x",
    transpose_y="trans_y",
    adapt=_fused,
)
pir("fused_matmul", "matmul", operands="x y residual_data", transpose_x="trans_x", transpose_y="trans_y", adapt=_fused)
desc("fc", adapt=_fc)
pir("fc", adapt=_fc)
desc("matmul", "scaled_matmul", adapt=_fused)
pir("legacy_matmul", "scaled_matmul")
pir("legacy_matmul_grad", "scaled_matmul_grad")
pir("matmul_with_flatten", "mul")
pir("matmul_with_flatten_grad", "mul_grad")
desc("bmm", "matmul")
pir("bmm mv", "matmul")
pir("bmm_grad mv_grad", "matmul_grad")
desc("mv", "matmul", y="Vec")
pir("gemm_epilogue", "fc")

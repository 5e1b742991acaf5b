"""How each op of this family in a ProgramDesc or PIR file becomes a call of its rule."""

import numpy as np

from jaxexec._formats.epilogues import RuleCall, activation, reshaping, unfuse
from jaxexec._formats.releases import gradient_before
from jaxexec._formats.table import Call, desc, pir


def _rank_dtype(call: Call) -> None:
    call.args["dtype"] = np.dtype(np.int64 if call.release >= (3, 1) else np.int32)


def _real_gradient(call: Call) -> None:
    """Paddle 2 gives a real matrix a real gradient, and Paddle 3 a complex one. The declaration tells which it was."""
    if call.gradient:
        (name,) = call.op.outputs["X@GRAD"]
        dtype = call.source.declarations()[str(name)].type.dtype
        call.args["real"] = dtype is not None and dtype.kind != "c"


desc("eig", adapt=_real_gradient)
desc("lu", outputs="Out Pivots Infos", pivot="pivots", fixed={"scalar_infos": False})
# Results that these flags turn off are left undefined.
desc("lu_unpack", ignore="unpack_ludata unpack_pivots")
pir("lu_unpack lu_unpack_grad", ignore="unpack_ludata unpack_pivots")
pir("svd_grad", ignore="full_matrices")
desc("eigvalsh", "eigh")
pir("eigvalsh", "eigh")
pir("eigvalsh_grad", "eigh_grad", operands="eigenvectors eigenvalues_grad", ignore="uplo")
desc("matrix_rank", tol="TolTensor tol")
pir("matrix_rank matrix_rank_tol", "matrix_rank", adapt=_rank_dtype)
pir("matrix_rank_atol_rtol", "matrix_rank", fixed={"rtol_if_no_tol": True}, adapt=_rank_dtype)


def _tril_triu(call: Call) -> None:
    call.rule = "tril" if call.args.pop("lower") else "triu"


desc("tril_triu", "tril", adapt=_tril_triu)
desc("diag_v2", "diag")
desc("diag", x="Diagonal")
desc("diagonal diag_embed", x="Input")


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
    args, steps = call.args, list[RuleCall]()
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

pir("baddbmm", "addmm")
pir("baddbmm_grad", "addmm_grad")
desc("einsum", outputs="Out InnerCache XShape", x="Operands x_shape")
desc("cross", axis="dim")
desc("trace", x="Input", fixed={"sort_axes": True})
desc("bilinear_tensor_product", "bilinear")
desc("kron", adapt=gradient_before((3, 0), truncates=True))


def _since_3_1(attribute: str, call: Call) -> None:
    call.args[attribute] = call.release >= (3, 1)


desc("inverse", outputs="Output", x="Input")
desc("determinant", "det", x="Input")
pir("det_grad", adapt=lambda call: _since_3_1("tiny_is_singular", call))
desc("slogdeterminant", "slogdet", x="Input")
pir("lstsq", adapt=lambda call: _since_3_1("sparing", call))

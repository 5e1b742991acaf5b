"""What Paddle's fusing passes hang on an op as attributes, turned back into the ordinary ops that it stands for."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxexec._formats.source import Ref
from jaxexec._formats.table import Call, Refusal, Statement

RuleCall = tuple[str, dict[str, Any]]  # a rule, and all its arguments but `x`


def follow(call: Call, *steps: RuleCall) -> None:
    """Pass the op's first result through these rules in turn."""
    outputs = call.outputs
    for rule, args in steps:
        name = call.temporary()
        target, outputs[0] = outputs[0], (name,)
        outputs = [target]
        call.after.append(Statement(rule, {"x": Ref(name), **args}, outputs, call.op.origin))


def activation(name: str, alpha: float = 0.0, beta: float = 0.0) -> list[RuleCall]:
    """`alpha` and `beta` mean what they do in oneDNN."""
    match name:
        case "" | "identity":
            return []
        case "relu" | "leaky_relu":
            return [("leaky_relu", {"negative_slope": alpha}) if alpha else ("relu", {})]
        case "abs" | "mish" | "sigmoid" | "sqrt" | "tanh":
            return [(name, {})]
        case "silu":
            return [("swish", {})]
        case "gelu" | "gelu_erf" | "gelu_tanh":
            return [("gelu", {"approximate": name == "gelu_tanh"})]
        case "relu6":  # older files have the bound in `alpha`
            return [("relu6", {"threshold": beta or alpha or 6.0})]
        case "clip":
            return [("clip", {"min": alpha, "max": beta})]
        case "swish":
            return [("swish", {"beta": alpha})]
        case "hard_sigmoid":
            return [("hardsigmoid", {"slope": alpha, "offset": beta})]
        case "hard_swish":  # older files have neither number
            width = float(np.float32(1 / alpha)) if alpha else 6.0
            return [("hardswish", {"offset": beta * width if alpha else 3.0, "scale": width, "threshold": width})]
    raise Refusal(f"it has the unknown fused activation {name!r}. Use the model that this one was optimized from")


def reshaping(shape: tuple[int, ...]) -> RuleCall:
    return "reshape", {"shape": shape, "zero_is_size": False}


def _steps(args: dict[str, Any]) -> Iterator[RuleCall]:
    """In the order in which Paddle's kernels apply them."""
    args.pop("fuse_residual_connection", None)
    if residual := args.pop("residual_data", None):
        yield "add", {"y": residual}
    if args.pop("fuse_relu", False) | args.pop("fuse_with_relu", False):
        yield "relu", {}
    yield from activation(args.pop("fuse_activation", ""), args.pop("fuse_alpha", 0.0), args.pop("fuse_beta", 0.0))
    if (scale := args.pop("fused_output_scale", 1.0)) != 1:
        yield "scale", {"scale": scale}
    if perm := args.pop("fused_transpose_out", ()):
        yield "transpose", {"perm": perm}
    if axes := args.pop("fused_unsqueeze2_axes", ()):
        yield "unsqueeze", {"axis": axes}
    if shape := args.pop("fused_reshape_out", ()) + args.pop("fused_reshape2_shape", ()):
        yield reshaping(shape)


def unfuse(call: Call, *first: RuleCall) -> None:
    """Follow the op with the steps `first`, and then with all that its attributes ask for."""
    if call.outputs and not call.op.type.endswith("_grad"):
        follow(call, *first, *_steps(call.args))

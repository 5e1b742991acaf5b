"""Fusing an activation's gradient with that of the batch norm, or the learned scale and shift, before it.

The new op computes the activation's input again, so the forward pass does not store it.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from jaxexec._backends.cpu_native import activation_ops  # noqa: F401 (registers the ops that this pass inserts)
from jaxexec._core.ir import Op, Region, Type, Value, type_of
from jaxexec._core.registry import builtin
from jaxexec._passes.builder import Builder
from jaxexec._passes.manager import Pass
from jaxexec._passes.rewrite import Match, either_way

FLOAT32 = np.dtype("float32")

_NAMES = "relu relu6 leaky_relu hardswish swish silu"
ACTIVATION = Match(_NAMES, "negative_slope")
ACTIVATION_GRAD = Match(" ".join(f"{name}_grad" for name in _NAMES.split()), "x out out_grad negative_slope")
NORM = Match("batch_norm", "scale bias momentum epsilon data_format")
NORM_GRAD = Match("batch_norm_grad", "scale data_format")
ADD, MULTIPLY = Match("add"), Match("multiply")
ADD_GRAD, MULTIPLY_GRAD = Match("add_grad", "out_grad"), Match("multiply_grad", "out_grad")


class _Affine(NamedTuple):
    """`scale * x + shift` for two learned numbers, and its grad ops."""

    add: Op
    add_grad: Op
    multiply_grad: Op
    args: dict[str, Value]
    grads: tuple[Value | None, ...]  # of x, the scale and the shift


def _has_operands_of(op: Op, grad: Op) -> bool:
    return op["x"] is grad["x"] and op["y"] is grad["y"]


def _named(activation_grad: Op) -> dict[str, Any]:
    name = activation_grad.name.removesuffix("_grad")
    slope = activation_grad["negative_slope"] if name == "leaky_relu" else 0.0
    return {"activation": "swish" if name == "silu" else name, "negative_slope": slope}


class _Fuser(Builder):
    def __init__(self, region: Region) -> None:
        super().__init__(region)
        self.replacements: dict[Op, Op | None] = {}

    def producer(self, arg: Any, match: Match) -> Op | None:
        op = self.producers.get(arg) if isinstance(arg, Value) else None
        return op if match(op) and op not in self.replacements else None

    def feeder(self, grad: Op, match: Match) -> Op | None:
        """The grad op that gives `out_grad`, if nothing else reads that."""
        op = self.producer(grad["out_grad"], match)
        return op if op and self.uses[grad["out_grad"]] == 1 else None

    def activation_grad(self, grad: Op, x: Value | None) -> Op | None:
        """That of an activation of `x`, if it feeds `grad`."""
        found = self.feeder(grad, ACTIVATION_GRAD)
        if not x or not found:
            return None
        is_of_x = found["x"] is x if "x" in found.rule.params else self.is_activated(found["out"], x, found)
        return found if is_of_x else None

    def is_activated(self, out: Any, x: Value | None, grad: Op) -> bool:
        """Whether `out` comes from `x` by the activation that has that gradient."""
        op = self.producer(out, ACTIVATION)
        if not op or f"{op.name}_grad" != grad.name or op["x"] is not x:
            return False
        return op.name != "leaky_relu" or bool(op["negative_slope"] == grad["negative_slope"])

    def fuse_norm(self, grad: Op) -> None:
        norm = self.producer(grad["saved_mean"], NORM)
        if not norm or not (activation := self.activation_grad(grad, norm.result)):
            return
        is_pair = grad["saved_mean"] is norm.result_at(3) and grad["x"] is norm["x"]
        if not is_pair or grad["data_format"] != norm["data_format"] or type_of(norm["x"]).dtype != FLOAT32:
            return
        (channels, *_) = type_of(norm["mean"]).shape or [-1]
        terms = Value(f"{norm.outputs[0].name}@terms", Type(dtype=FLOAT32, shape=(3, channels)))
        results = (*((norm.result_at(number),) for number in range(6)), (terms,))
        self.replacements[norm] = replace(norm, rule=builtin("native.batch_norm"), results=results)
        args = {name: grad[name] for name in ("x", "saved_variance", "scale", "data_format")}
        args |= {"terms": terms, "out_grad": activation["out_grad"], **_named(activation)}
        self.replacements[grad] = replace(grad, rule=builtin("native.batch_norm_grad"), args=args)

    def tensor_side(self, op: Op) -> int | None:
        """Which operand is the tensor, if the other is one number that the program is given."""
        for side, (tensor, number) in enumerate(either_way(op)):
            is_given = isinstance(number, Value) and number not in self.producers and number.type.shape == (1,)
            if is_given and type_of(tensor).shape and number.type.dtype == type_of(tensor).dtype == FLOAT32:
                return side
        return None

    def affine(self, multiply_grad: Op | None) -> _Affine | None:
        if not multiply_grad or not (add_grad := self.feeder(multiply_grad, ADD_GRAD)):
            return None
        first, second = self.tensor_side(multiply_grad), self.tensor_side(add_grad)
        if first is None or second is None or add_grad.result_at(second) is not multiply_grad["out_grad"]:
            return None
        (x, scale), (product, shift) = either_way(multiply_grad)[first], either_way(add_grad)[second]
        multiply = self.producer(product, MULTIPLY)
        if not multiply or not _has_operands_of(multiply, multiply_grad):
            return None
        add = next((op for op in self.readers[product] if ADD(op) and _has_operands_of(op, add_grad)), None)
        if not add or add in self.replacements:
            return None
        grads = multiply_grad.result_at(first), multiply_grad.result_at(1 - first), add_grad.result_at(1 - second)
        return _Affine(add, add_grad, multiply_grad, {"x": x, "scale": scale, "shift": shift}, grads)

    def fuse_affine(self, multiply_grad: Op) -> None:
        """The new grad op stands where the first of the old ones did, so it comes before all that read them."""
        if not (inner := self.affine(multiply_grad)):
            return
        args: dict[str, Any] = {name: inner.args[name] for name in ("x", "scale")}
        first, grads = inner.add_grad, inner.grads
        if activation := self.activation_grad(first, inner.add.result):
            terms = Value(f"{inner.add.outputs[0].name}@terms", Type(dtype=FLOAT32, shape=(2,)))
            first, args = activation, args | {"terms": terms, **_named(activation)}
            outer = self.affine(self.feeder(activation, MULTIPLY_GRAD))
            is_next = outer and self.is_activated(outer.args["x"], inner.add.result, activation)
            if outer and is_next and outer.grads[0] is activation["out_grad"]:
                self.replace_affine(outer, None)
                self.replacements[activation] = None
                first, args["outer_scale"], grads = outer.add_grad, outer.args["scale"], grads + outer.grads[1:]
        self.replace_affine(inner, args.get("terms"))
        args["out_grad"], results = first["out_grad"], tuple((grad,) for grad in grads)
        self.replacements[first] = Op(builtin("native.scalar_affine_grad"), args, results, multiply_grad.origin)

    def replace_affine(self, affine: _Affine, terms: Value | None) -> None:
        results = (affine.add.result,), (terms,)
        self.replacements[affine.add] = Op(builtin("native.scalar_affine"), affine.args, results, affine.add.origin)
        self.replacements[affine.add_grad] = self.replacements[affine.multiply_grad] = None


def fuse_activations(region: Region) -> Region:
    fuser = _Fuser(region)
    for op in reversed(region.ops):  # so an inner scale comes before the outer one, which it takes along
        if NORM_GRAD(op):
            fuser.fuse_norm(op)
        elif MULTIPLY_GRAD(op) and op not in fuser.replacements:
            fuser.fuse_affine(op)
    if not fuser.replacements:
        return region
    return replace(region, ops=tuple(new for op in region.ops if (new := fuser.replacements.get(op, op))))


FUSED_ACTIVATIONS: Pass = ("activations", lambda region, _: fuse_activations(region))

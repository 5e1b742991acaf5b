"""Which type each product runs in. A precision is a permission: it is used where it is faster and loses little."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

from jaxexec._backends.cpu_native.library import Dot, library
from jaxexec._backends.cpu_native.narrow_packing import (
    Bfloat16,
    Int8,
    Levels,
    WidenedIntegers,
    Winograd,
)
from jaxexec._backends.cpu_native.packing import Form, Packing
from jaxexec._backends.cpu_native.paired_packing import PAIRED, Paired
from jaxexec._core.ir import Op, Value, type_of
from jaxexec._passes.integer_products import range_of_levels
from jaxexec._passes.precision import may_be_depthwise
from jaxexec._passes.rewrite import Declined, note_attempt, profitable, require

MIN_RATE = 1.5  # times float32's, which pays for converting the input
MIN_COLUMNS = 8  # that share the conversion of an input
MIN_DEPTH = 24  # for bfloat16. With less, converting the input and finishing the result take most of the time
MIN_WIDE_DEPTH, WIDE = 16, 64  # the same where that many columns share the conversion
MIN_DENSE_DEPTH = 8  # from there it is as fast. A short convolution reads pixels or few features, and would lose more
MIN_TRAINED_CHANNELS = 32  # each side is the depth of one of the three products of a step
MIN_WINOGRAD_CHANNELS = 32  # with fewer, the transforms take longer than the products that they save
MIN_INT8_INPUTS, MIN_INT8_OUTPUTS = 128, 64  # they share the work of finding a pixel's scale, and of applying it
MIN_WIDENED_WEIGHTS = 1 << 17  # fewer stay in the cache, where their size does not matter
# For Winograd's inner product, to prepare an input and to scale a result each take as long as that many multiply-adds.
PAIRED_INPUT_COST, PAIRED_RESULT_COST = 10, 8
MAX_PAIRED_COST = 0.075  # for each of its own; it saves a quarter, but less while another thread shares the core
MAX_INT8_DEPTH = 1 << 16  # so that no sum leaves 32 bits

_MATMULS = ("matmul", "scaled_matmul", "mul", "fc", "linear_v2", "addmm")
_WITH_GRADIENTS = (*_MATMULS, "native.rnn")
COMPUTED_PRODUCTS = {
    *_WITH_GRADIENTS,
    *(f"{name}_grad" for name in _WITH_GRADIENTS),
    "native.attention",
    "native.attention_grad",
}
CONVOLUTIONS = {"conv2d", "conv2d_grad", "conv2d_transpose", "conv2d_transpose_grad"}

_KEEP_MEANS = ("native.affine", "transpose", "concat", "prelu", "dropout", "pool2d", "mean")  # as elementwise ops do

Producers = Mapping[Value, Op]


class Choice(NamedTuple):
    """`runs_in` says it in words, for a plan. It is empty for plain float32."""

    runs_in: str = ""
    packing: Form | None = None


def choose_for_layer(op: Op, plain: Packing, precision: str, producers: Producers) -> Choice:
    """For a product whose weight would be packed as `plain`. The first form that suits it wins."""
    layer = _Layer(op, plain, producers)
    if range_of_levels(op[op.rule.autocast[0]], producers):
        return _first(op, layer.integers)
    if precision == "bfloat16":
        return _first(op, layer.bfloat16_winograd, layer.bfloat16, layer.bfloat16_weights, layer.paired)
    if precision == "int8":  # Winograd's algorithm in bfloat16 is as fast as plain int8, and keeps more digits
        narrow = layer.int8_winograd, layer.bfloat16_winograd, layer.int8, layer.int8_weights, layer.bfloat16
        return _first(op, *narrow, layer.paired)
    return _first(op, layer.paired)


def choose_for_matmul(op: Op, precision: str, producers: Producers, is_training: bool) -> Choice:
    """For a product of two computed tensors, or its gradients."""
    names = ("x", "y") if op.name == "addmm" else () if op.name.endswith("_grad") else op.rule.autocast[:2]
    operands = [op[name] for name in names]
    ranges = [range_of_levels(operand, producers) for operand in operands]

    def small_integers() -> Choice:
        require(all(ends and max(map(abs, ends)) <= 256 for ends in ranges), "bfloat16 would round its levels")
        _fast_dot("bfloat16")
        return Choice("bfloat16, which holds its levels exactly")

    def bfloat16_matmul() -> Choice:
        """The kernel leaves a matrix of one row in float32. In inference, that must not happen to a batch of one."""
        if not is_training:
            x, y = (type_of(operand).shape or (-1,) for operand in operands)
            require(min(len(x), len(y)) > 2 or min(x) > 0, "its rows may be a batch of any size")
        _fast_dot("bfloat16")
        return Choice("bfloat16, or float32 for a single row")

    def paired_matmul() -> Choice:
        """Not for the weight's gradient: both of its factors may be sparse, and its zeros must stay exact."""
        given = op.args.get("y", op.args.get("weight"))
        shape = type_of(given).shape or ()
        require(len(shape) == 2 and min(shape) > 0 and op.rule.autocast, "it is no dense layer")
        is_transposed = bool(op.args.get("transpose_y") or op.args.get("transpose_weight"))
        _require_paired(op, *shape[:: -1 if is_transposed != op.name.endswith("_grad") else 1])
        return Choice(PAIRED)

    if ranges and all(ranges):
        return _first(op, small_integers)
    forms = [bfloat16_matmul] * (precision in ("bfloat16", "int8"))
    return _first(op, *forms, *[paired_matmul] * is_training)


def choose_for_trained_filter(op: Op, precision: str) -> Choice:
    """For a convolution, or its gradients, whose filter is packed anew in each step."""

    def bfloat16_convolution() -> Choice:
        shape = type_of(op["filter"]).shape or ()
        require(len(shape) == 4 and min(shape) > 0, "its filter's shape is not known")
        outputs, inputs = shape[0] // op["groups"], shape[1]
        is_wide = min(outputs, math.prod(shape[1:])) >= MIN_TRAINED_CHANNELS and inputs >= MIN_COLUMNS
        profitable(is_wide, "it has few channels")
        profitable(op["groups"] > 1 or not _is_filtered(op, shape), "minimal filtering saves more")
        _fast_dot("bfloat16")
        return Choice("bfloat16")

    is_narrow = precision in ("bfloat16", "int8") and not may_be_depthwise(op)
    return _first(op, bfloat16_convolution) if is_narrow else Choice()


def _is_filtered(op: Op, shape: tuple[int, ...]) -> bool:
    """Whether Winograd's F(4, 3) would take about a third of the multiplications."""
    if op.name not in ("conv2d", "conv2d_grad") or len(op["strides"]) != 2 or len(op["dilations"]) != 2:
        return False
    axes = zip(shape[2:], op["strides"], op["dilations"])
    return all(size > 2 * stride and 1 in (stride, dilation) for size, stride, dilation in axes)


def _first(op: Op, *forms: Callable[[], Choice]) -> Choice:
    for form in forms:
        try:
            choice = form()
        except Declined as reason:
            note_attempt(form.__name__, op.origin, str(reason))
        else:
            note_attempt(form.__name__, op.origin, "")
            return choice
    return Choice()


def _fast_dot(type: str, least: float = MIN_RATE) -> Dot:
    dot = library().dot_of(type)
    require(dot, f"this CPU has no dot product of {type}")
    assert dot
    profitable(dot.rate >= least, f"this CPU's dot product of {type} is no faster than float32")
    return dot


def _require_paired(op: Op, depth: int, outputs: int) -> None:
    require(not op.origin.exact, "a later op would show its rounding")
    profitable(library().has_adders, "this CPU's adders do not work beside its multipliers")
    profitable(PAIRED_INPUT_COST / outputs + PAIRED_RESULT_COST / depth <= MAX_PAIRED_COST, "it has few channels")


class _Layer(NamedTuple):
    """Each public method is a form that the layer may take, or declines."""

    op: Op
    plain: Packing
    producers: Producers

    def integers(self) -> Choice:
        """A quantized model's sums are exact in integers, so the dot product need only be as fast as float32."""
        lowest, highest = range_of_levels(self.op[self.op.rule.autocast[0]], self.producers) or (0, math.inf)
        require(-128 <= lowest <= highest <= (127 if lowest < 0 else 255), "its levels take more than 8 bits")
        require(math.prod(self.plain.depth_shape) <= MAX_INT8_DEPTH, "its sums could overflow")
        self._require_wide()
        return Choice("int8", Levels(self.plain, _fast_dot("int8", least=1), (lowest, highest)))

    def int8_winograd(self) -> Choice:
        self._require_winograd()
        return Choice("int8", Winograd(self.plain, self._dot_of_int8()))

    def int8(self) -> Choice:
        self._require_wide()
        return Choice("int8", Int8(self.plain, self._dot_of_int8()))

    def int8_weights(self) -> Choice:
        """Where the dot product of int8 is fast, a layer that has declined it is better off in another form."""
        dot = library().dot_of("int8")
        require(not dot or dot.rate < MIN_RATE, "this CPU has a dot product of int8")
        self._require_large_matrix()
        span = -(-self.plain.depth_shape[0] // 8) * 8
        return Choice("float32, on int8 weights", WidenedIntegers(self.plain, 8, span))

    def bfloat16_winograd(self) -> Choice:
        self._require_winograd()
        return Choice("bfloat16", Winograd(self.plain, _fast_dot("bfloat16")))

    def bfloat16(self) -> Choice:
        self._require_wide()
        depth, outputs = math.prod(self.plain.depth_shape), self.plain.blocks[0]
        least = MIN_DENSE_DEPTH if len(self.plain.shape) == 2 else MIN_WIDE_DEPTH if outputs >= WIDE else MIN_DEPTH
        profitable(depth >= least, "its depth is short")
        return Choice("bfloat16", Bfloat16(self.plain, _fast_dot("bfloat16")))

    def bfloat16_weights(self) -> Choice:
        self._require_large_matrix()
        return Choice("float32, on bfloat16 weights", Bfloat16(self.plain, None))

    def paired(self) -> Choice:
        """In float32, by Winograd's inner product."""
        op, depth, outputs = self.op, math.prod(self.plain.depth_shape), self.plain.blocks[0]
        require(self.plain.groups == op.args.get("groups", 1) == len(self.plain.blocks), "it has groups")
        _require_paired(op, depth, outputs)
        profitable(self.plain.depth_shape[-1] >= library().lanes, "it has few inputs")
        profitable(not _is_filtered(op, self.plain.shape), "minimal filtering saves more")
        return Choice(packing=Paired(self.plain, 2 * library().lanes))

    def _dot_of_int8(self) -> Dot:
        inputs, outputs = self.plain.depth_shape[-1], self.plain.blocks[0]
        require(inputs <= MAX_INT8_DEPTH, "its sums could overflow")
        profitable(inputs >= MIN_INT8_INPUTS and outputs >= MIN_INT8_OUTPUTS, "it has few channels")
        require(not self._follows_depthwise(), "after a depthwise layer, int8 would lose too much")
        return _fast_dot("int8")

    def _require_winograd(self) -> None:
        op, (*channels, height, width) = self.op, self.plain.shape
        require(op.name == "conv2d" and op["groups"] == 1, "it is no plain convolution")
        require({*op["strides"], *op["dilations"]} == {1} and height % 3 == width % 3 == 0, "its window does not suit")
        require(not op.origin.exact, "a later op would show its rounding")
        profitable(min(channels) >= MIN_WINOGRAD_CHANNELS, "it has few channels")

    def _require_wide(self) -> None:
        require(self.plain.groups == self.op.args.get("groups", 1), "it is depthwise")
        profitable(self.plain.blocks[0] >= MIN_COLUMNS, "it has few outputs")

    def _require_large_matrix(self) -> None:
        require(len(self.plain.shape) == 2, "it is no dense layer")
        profitable(math.prod(self.plain.shape) >= MIN_WIDENED_WEIGHTS, "its weights fit in the cache")

    def _follows_depthwise(self) -> bool:
        """Such channels have large means beside their spread, so a weight's rounding shifts every pixel alike."""
        pending, seen = [self.op[self.op.rule.autocast[0]]], set[Op]()
        while pending:
            if (op := self.producers.get(pending.pop())) and op not in seen:
                seen.add(op)
                if op.name == "conv2d" and may_be_depthwise(op):
                    return True
                if op.rule.elementwise or op.name in _KEEP_MEANS:
                    pending += op.operands
        return False

"""Tracing a region with native kernels.

An op that has a lowering only records instructions. When another op needs one of their results, or the region ends,
all that are waiting become one custom call. So a model that the kernels cover whole is a single call, and XLA has
nothing to compile.
"""

import logging
from contextlib import suppress
from typing import Any

import numpy as np

from jaxexec._backends.cpu_native.bundling import Bundle
from jaxexec._backends.cpu_native.calling import call_lowering, data_of
from jaxexec._backends.cpu_native.coverage import after_heavy_ops, has_heavy_op, leading_to
from jaxexec._backends.cpu_native.lazy import Lazy
from jaxexec._backends.cpu_native.lowerings import lowering_of
from jaxexec._backends.cpu_native.traced_values import TracedValues
from jaxexec._backends.interface import ApplyOp
from jaxexec._core import context
from jaxexec._core.evaluate import Env, bind_results, read
from jaxexec._core.ir import Op, Region, Value, substitute, substitute_operands, values_in
from jaxexec._core.padding.context import Padded, Padding, SymbolicTensor, is_symbolic
from jaxexec._core.padding.shapes import SymbolicDim, Unpaddable
from jaxexec._core.values import dense, is_jax
from jaxexec._passes.constant_folding import is_pure_and_light
from jaxexec._passes.partition import value_operands
from jaxexec._passes.rewrite import Declined, require
from jaxexec.errors import OpError

MAX_CONSTANT_ELEMENTS = 1 << 20  # a larger constant would make the executable slow to build and to load

_LOG = logging.getLogger("jaxexec.native")


def trace(region: Region, env: Env, padding: Padding | None, apply_op: ApplyOp, in_loop: bool = False) -> list[Any]:
    values = TracedValues(env, padding, in_loop)
    try:
        _Tracer(values, apply_op, has_heavy_op(region)).apply(region)
        return values.results_of(region)
    except Declined as reason:  # a lowering's results can always be copied, so this is a lent input
        raise Unpaddable(f"no kernel copies an input for XLA: {reason}") from reason


class _Tracer:
    """It chooses for each op between its lowering and its rule."""

    def __init__(self, values: TracedValues, apply_op: ApplyOp, is_heavy: bool) -> None:
        self.values, self.apply_op, self.is_heavy = values, apply_op, is_heavy
        self.env, self.padding = values.env, values.padding
        self.from_xla: set[Value] = set()  # results of ops that XLA computes
        self.declined: dict[Op, str] = {}  # why, for each op whose lowering did
        self.for_kernels: set[Value] = set()  # values that a kernel is likely to read
        self.upstream: set[Value] = set()  # those, and all that light ops make them from

    def _trace_body(self, region: Region, env: Env) -> list[Any]:
        return trace(region, env, self.padding, self.apply_op, in_loop=True)

    def apply(self, region: Region) -> None:
        self.values.will_read(region)
        if self.is_heavy:
            wanted = after_heavy_ops(region).union(values_in(region.results))
            self.for_kernels |= leading_to(wanted, region, lambda op: bool(lowering_of(op)) or op.name == "if")
            self.upstream |= leading_to(self.for_kernels, region, is_pure_and_light)
        for op in region.ops:
            results = self._evaluate(op)
            if on_device := [value for value, result in results.items() if _is_on_device(result)]:
                self._note_why_left(op)
                self.from_xla.update(on_device)
            self.values.have_read(value_operands(op))
            self.values.add(results)

    def _note_why_left(self, op: Op) -> None:
        """For plans and profiles. Ops that compute nothing of their own would only blame the op that they stand for."""
        if op.regions or op.name in ("rounding.round", "native.part"):
            return
        if op in self.declined or not lowering_of(op):
            reason = self.declined.get(op, "no kernel computes it")
        elif self.from_xla.isdisjoint(op.operands):
            reason = "it is cheap, and no kernel is near it"
        else:
            reason = "it is cheap, and follows an op that XLA computes"
        context.current().left_to_xla.setdefault(op.origin, reason)

    def _evaluate(self, op: Op) -> Env:
        """A cheap op is left to XLA if it follows XLA's ops, which fuse with it, or if no kernel is near it."""
        if not self.is_heavy:
            return self._by_rule(op)
        if branch := self._taken_branch(op):
            with suppress(context.NeedsHost, Unpaddable):  # the rule raises it again, and blames the whole branch
                return self._inlined(op, branch)
        lowering, operands = lowering_of(op), set(value_operands(op))
        follows_kernel = any(map(self.values.is_pending, operands))
        is_stand_in = not any(self.values.reads[value] for value in op.outputs)  # only its shape is read
        if lowering and (
            lowering.is_heavy or follows_kernel or is_stand_in or any(map(self.values.needs_kernel, op.operands))
        ):
            return self._lower(op) or self._by_rule(op)
        is_for_kernel = not self.for_kernels.isdisjoint(op.outputs) and self.from_xla.isdisjoint(operands)
        if not self._may_be_known(op):
            return (is_for_kernel and self._lower(op)) or self._by_rule(op)
        results = self._by_rule(op, folds=not self.upstream.isdisjoint(op.outputs))
        return (is_for_kernel and any(map(_is_on_device, results.values())) and self._lower(op)) or results

    def _by_rule(self, op: Op, folds: bool = False) -> Env:
        """With `folds`, NumPy computes even a large constant now, since a kernel would otherwise do so on each call."""
        if any(map(self.values.has_any_size, value_operands(op))):
            raise Unpaddable(f"{op.origin} has no kernel", op)
        context.current().max_constant = MAX_CONSTANT_ELEMENTS if folds else context.RuleContext.max_constant
        return self.apply_op(op, self.values.operands_for_rule(op), self._trace_body)

    def _may_be_known(self, op: Op) -> bool:
        """Whether it is arithmetic on constants or on sizes. No NumPy array has a size that is symbolic."""
        if not all(isinstance(self.env[value], np.ndarray | SymbolicTensor) for value in value_operands(op)):
            return False
        data = (value for name, arg in op.args.items() if not op.rule.params[name].static for value in values_in(arg))
        return any(is_symbolic(self.env[value]) for value in data) or not any(
            _depends_on_sizes(self.env[value]) for value in op.operands
        )

    def _taken_branch(self, op: Op) -> Region | None:
        condition = read(op["cond"], self.env) if op.name == "if" else None
        is_known = isinstance(condition, np.ndarray) and condition.size == 1
        return op["then" if condition else "otherwise"] if is_known else None

    def _inlined(self, op: Op, branch: Region) -> Env:
        """The ops of a branch that is known to be taken join the same custom call."""
        state = dict(zip(branch.params, op["state"], strict=True))
        branch = Region(
            (), tuple(substitute_operands(one, state) for one in branch.ops), substitute(branch.results, state)
        )
        self.apply(branch)
        self.values.have_read(values_in(branch.results))
        return bind_results(op, (read(branch.results, self.env),))

    def _lower(self, op: Op) -> Env | None:
        if not (lowering := lowering_of(op)):
            return None
        context.current().origin = op.origin
        try:
            refused = lowering.accepts.refused(op.rule.params, op.args)
            require(not refused, f"no kernel takes its {', '.join(refused)}")
            return call_lowering(lowering, op, self.env, self.padding)
        except (Declined, Unpaddable, OpError) as reason:  # the rule raises the error again, and says more
            _LOG.debug("%s is left to XLA: %s", op.origin, reason)
            self.declined[op] = str(reason)
            return None


def _depends_on_sizes(value: Any) -> bool:
    shape = tensor.shape if isinstance(tensor := data_of(value), Lazy) else ()
    return isinstance(value, Padded | SymbolicTensor) or any(isinstance(size, SymbolicDim) for size in shape)


def _is_on_device(value: Any) -> bool:
    return isinstance(value, Bundle) or is_jax(dense(value.value if isinstance(value, Padded) else value))

"""Tracing a region with native kernels.

An op that has a lowering only records instructions. When another op needs one of their results, or the region ends,
all that are waiting become one custom call. So a model that the kernels cover whole is a single call, and XLA has
nothing to compile.
"""

import logging
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from jaxexec._backends.cpu_native import program
from jaxexec._backends.cpu_native.bundling import Bundle
from jaxexec._backends.cpu_native.calling import call_lowering, data_of
from jaxexec._backends.cpu_native.coverage import after_heavy_ops, has_heavy_op, leading_to
from jaxexec._backends.cpu_native.lazy import Lazy
from jaxexec._backends.cpu_native.lowerings import lowering_of
from jaxexec._backends.cpu_native.packing import Packed
from jaxexec._backends.cpu_native.views import Buffer
from jaxexec._backends.interface import ApplyOp
from jaxexec._core import context
from jaxexec._core.evaluate import Env, bind_results, read
from jaxexec._core.ir import Op, Region, Value, substitute, substitute_operands, values_in
from jaxexec._core.padding.context import MAX_PASSED_LOANS, Lent, Padded, Padding, SymbolicTensor, is_symbolic
from jaxexec._core.padding.guards import at_most
from jaxexec._core.padding.shapes import SymbolicDim, Unpaddable, bound_of
from jaxexec._core.values import Ragged, dense, is_jax
from jaxexec._passes.constant_folding import is_pure_and_light
from jaxexec._passes.partition import value_operands
from jaxexec._passes.rewrite import Declined, require
from jaxexec.errors import OpError

MAX_CONSTANT_ELEMENTS = 1 << 20  # a larger constant would make the executable slow to build and to load

_LOG = logging.getLogger("jaxexec.native")


def trace(region: Region, env: Env, padding: Padding | None, apply_op: ApplyOp, in_loop: bool = False) -> list[Any]:
    try:
        return _Tracer(region, env, padding, apply_op, in_loop).run()
    except Declined as reason:  # a lowering's results can always be copied, so this is a lent input
        raise Unpaddable(f"no kernel copies an input for XLA: {reason}") from reason


class _Tracer:
    """A value in `env` is what the rules take, or a Lazy, or a Ragged or Packed whose data is a Lazy."""

    def __init__(self, region: Region, env: Env, padding: Padding | None, apply_op: ApplyOp, in_loop: bool) -> None:
        self.region, self.env, self.padding, self.apply_op = region, dict(env), padding, apply_op
        # Whether the threads should wait a moment for the next call, which they do at the end.
        self.keep_alive = in_loop
        # How often the elements of each value have yet to be read.
        self.reads = Counter[Value]()
        self.waiting: set[Value] = set()  # values that are lazy tensors, and will be read
        self.from_xla: set[Value] = set()  # results of ops that XLA computes
        self.declined: dict[Op, str] = {}  # why, for each op whose lowering did
        self.exported: Env = {}
        self.is_heavy = has_heavy_op(region)
        self.for_kernels: set[Value] = set()  # values that a kernel is likely to read
        self.upstream: set[Value] = set()  # those, and all that light ops make them from
        self.passed = 0  # loans between two calls
        self.lends = context.current().lends and not in_loop
        for value, given in env.items():
            if isinstance(given, Lent):
                self.env[value] = tensor = Lazy.dense(given.dims, dtype=given.dtype)
                tensor.buffer.array = given
                self.waiting.add(value)

    def run(self) -> list[Any]:
        self._apply(self.region)
        given, self.keep_alive = list(values_in(self.region.results)), True
        lent = dict.fromkeys(filter(self._is_lent, given))
        given = [value for value in given if value not in lent]
        made: list[Any] = read(self.region.results, dict(zip([*given, *lent], self._for_xla(given, list(lent)))))
        return made

    def _is_lent(self, result: Value) -> bool:
        tensor, padding = self.env[result], self.padding
        is_for_kernels = isinstance(tensor, Lazy) and (tensor.buffer.writers or isinstance(tensor.buffer.array, Lent))
        is_wanted = self.lends and padding and result in padding.lent_results
        return self._has_any_size(result) or bool(is_wanted and is_for_kernels)

    def _has_any_size(self, value: Value) -> bool:
        """Whether it is a tensor that XLA cannot be given, because the sizes of this trace have no limit."""
        tensor = data_of(self.env[value])
        return self.lends and isinstance(tensor, Lazy) and not all(isinstance(size, int) for size in tensor.shape)

    def _trace_body(self, region: Region, env: Env) -> list[Any]:
        return trace(region, env, self.padding, self.apply_op, in_loop=True)

    def _apply(self, region: Region) -> None:
        self.reads.update([*values_in(region.results), *(v for op in region.ops for v in value_operands(op))])
        self._note({value: self.env[value] for value in self.waiting})
        if self.is_heavy:
            wanted = after_heavy_ops(region).union(values_in(region.results))
            self.for_kernels |= leading_to(wanted, region, lambda op: bool(lowering_of(op)) or op.name == "if")
            self.upstream |= leading_to(self.for_kernels, region, is_pure_and_light)
        for op in region.ops:
            results = self._evaluate(op)
            if on_device := [value for value, result in results.items() if _is_on_device(result)]:
                self._note_why_left(op)
                self.from_xla.update(on_device)
            self.env.update(results)
            self._have_read(value_operands(op))
            self._note(results)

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

    def _have_read(self, values: Iterable[Value]) -> None:
        for value in values:
            self.reads[value] -= 1
            if not self.reads[value]:
                self.waiting.discard(value)

    def _note(self, results: Env) -> None:
        for value, result in results.items():
            if isinstance(tensor := data_of(result), Lazy) and self.reads[value]:
                self.waiting.add(value)
                tensor.buffer.is_shared |= self.reads[value] > 1

    def _evaluate(self, op: Op) -> Env:
        """A cheap op is left to XLA if it follows XLA's ops, which fuse with it, or if no kernel is near it."""
        if not self.is_heavy:
            return self._by_rule(op)
        if branch := self._taken_branch(op):
            with suppress(context.NeedsHost, Unpaddable):  # the rule raises it again, and blames the whole branch
                return self._inlined(op, branch)
        lowering, operands = lowering_of(op), set(value_operands(op))
        follows_kernel = any(data_of(self.env[value]).buffer.writers for value in operands & self.waiting)
        is_stand_in = not any(self.reads[value] for value in op.outputs)  # only its shape is read
        if lowering and (
            lowering.is_heavy or follows_kernel or is_stand_in or any(map(self._needs_kernel, op.operands))
        ):
            return self._lower(op) or self._by_rule(op)
        is_for_kernel = not self.for_kernels.isdisjoint(op.outputs) and self.from_xla.isdisjoint(operands)
        if not self._may_be_known(op):
            return (is_for_kernel and self._lower(op)) or self._by_rule(op)
        results = self._by_rule(op, folds=not self.upstream.isdisjoint(op.outputs))
        return (is_for_kernel and any(map(_is_on_device, results.values())) and self._lower(op)) or results

    def _needs_kernel(self, value: Value) -> bool:
        """Whether XLA could be given it only as a copy, or not at all."""
        tensor = data_of(self.env[value])
        return (
            self.lends
            and isinstance(tensor, Lazy)
            and (isinstance(tensor.buffer.array, Lent) or self._has_any_size(value))
        )

    def _by_rule(self, op: Op, folds: bool = False) -> Env:
        """With `folds`, NumPy computes even a large constant now, since a kernel would otherwise do so on each call."""
        if any(map(self._has_any_size, value_operands(op))):
            raise Unpaddable(f"{op.origin} has no kernel", op)
        context.current().max_constant = MAX_CONSTANT_ELEMENTS if folds else context.RuleContext.max_constant
        return self.apply_op(op, self._operands_for_rule(op), self._trace_body)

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
        self._apply(branch)
        self._have_read(values_in(branch.results))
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

    def _operands_for_rule(self, op: Op) -> Env:
        needed = list(dict.fromkeys(value_operands(op)))
        env = dict(zip(needed, self._for_xla(needed)))
        for value in op.operands:
            given = env.get(value, self.env[value])
            if isinstance(given, Packed) and not op.regions:
                given = given.decoded()
            elif isinstance(tensor := dense(given), Lazy):  # only its shape is read
                blank = np.broadcast_to(np.zeros((), tensor.dtype), list(map(bound_of, tensor.shape)))
                given = Padded(blank, tensor.shape) if self._has_any_size(value) else self._held(given, blank)
            env[value] = given
        return env

    def _for_xla(self, values: Iterable[Value], lent: Sequence[Value] = ()) -> list[Any]:
        """Then come the arrays that the host lends for the results `lent`."""
        values = list(values)
        wanted = {value: data_of(self.env[value]) for value in values if value in self.waiting}
        arranged = {value: _as_xla_lays_out(tensor) for value, tensor in wanted.items() if value not in self.exported}
        results = {
            tensor.buffer: list(map(bound_of, tensor.shape)) for tensor in arranged.values() if tensor.buffer.writers
        }
        loans = self._loans(lent, results)
        if results or any(buffer.writers for buffer in loans):
            self._compute(results, loans, [*values, *lent])
        for value, tensor in arranged.items():
            array = tensor.buffer.array.reshape(list(map(bound_of, tensor.shape)))
            self.exported[value] = self._held(self.env[value], array)
        return [*(self.exported.get(value, self.env[value]) for value in values), *loans.values()]

    def _compute(self, results: dict[Buffer, list[int]], loans: dict[Buffer, Lent], now: list[Value]) -> None:
        """One call, for the values `now`. It keeps all else that will be read, unless it only copies inputs."""
        sources = (view.buffer for buffer in (*results, *loans) for one in buffer.writers for view in one.reads)
        is_copy = all(one.kernel == "map" and not one.steps for buffer in results for one in buffer.writers)
        loans = {buffer: loan for buffer, loan in loans.items() if buffer.writers}
        for buffer in self._still_read(now) if not is_copy or any(source.writers for source in sources) else ():
            if not buffer.writers or buffer in results or buffer in loans:
                continue
            if self.lends and self.padding and isinstance(buffer.size, SymbolicDim):
                if (passed := self.passed + 1) > MAX_PASSED_LOANS:
                    raise Unpaddable("too many tensors of any size pass from one call of the kernels to the next")
                self.passed, loans[buffer] = passed, self.padding.lend([buffer.size], buffer.dtype)
            else:
                at_most(buffer.size, bound_of(buffer.size))
                results[buffer] = [bound_of(buffer.size)]
        done = program.compute(results, self.keep_alive, loans, self.padding and self.padding.done)
        if self.padding and loans:
            self.padding.done = done

    def _loans(self, values: Sequence[Value], taken: Collection[Buffer]) -> dict[Buffer, Lent]:
        """A buffer of its own for each of those results, in which it is dense."""
        loans: dict[Buffer, Lent] = {}
        for value in values:
            if not isinstance(tensor := self.env[value], Lazy):
                raise Unpaddable("one of its results has LoD")
            out = Lazy.dense(tensor.shape, dtype=tensor.dtype)
            buffer = tensor.buffer
            is_new = buffer.writers and buffer.initial is None and buffer not in loans and buffer not in taken
            if is_new and (tensor.strides, tensor.offset, buffer.size) == (out.strides, 0, out.buffer.size):
                out = tensor
            elif bound_of(tensor.count):
                tensor.write_to(out)
            assert self.padding
            loans[out.buffer] = self.padding.lend(tensor.shape, tensor.dtype)
        return loans

    def _still_read(self, now: list[Value]) -> Iterator[Buffer]:
        """The buffers of the tensors that will be read after the values `now` have been, in the order of their ops."""
        counts = Counter(now)
        for value in self.env:
            if value in self.waiting and self.reads[value] > counts[value]:
                yield data_of(self.env[value]).buffer

    def _held(self, value: Any, array: Any) -> Any:
        """The value as the rules take it, with that array in place of its Lazy."""
        if isinstance(value, Packed):
            return replace(value, data=array)
        held = value.with_data(array) if isinstance(value, Ragged) else array
        if self.padding and dense(value).shape[:1] == (0,):
            return self.padding.outline(array, dense(value).shape)
        return self.padding.padded(held, dense(value).shape) if self.padding else held


def _depends_on_sizes(value: Any) -> bool:
    shape = tensor.shape if isinstance(tensor := data_of(value), Lazy) else ()
    return isinstance(value, Padded | SymbolicTensor) or any(isinstance(size, SymbolicDim) for size in shape)


def _as_xla_lays_out(tensor: Lazy) -> Lazy:
    if tensor.shape[:1] == (0,) and not isinstance(tensor.buffer.array, Lent):
        return tensor
    out = Lazy.dense(tensor.shape, room=list(map(bound_of, tensor.shape)), dtype=tensor.dtype)
    is_lent = isinstance(tensor.buffer.array, Lent)
    if not is_lent and (tensor.strides, tensor.offset, tensor.buffer.size) == (out.strides, 0, out.buffer.size):
        return tensor
    is_held = not tensor.buffer.writers and not is_lent
    if is_held and tensor.strides == out.strides and isinstance(tensor.offset, int):
        end = tensor.offset + bound_of(out.buffer.size)
        if end <= tensor.buffer.array.size:  # XLA can slice it, and no instruction that is waiting has to run yet
            out.buffer.array = tensor.buffer.array.ravel()[tensor.offset : end]
            return out
    tensor.write_to(out)
    return out


def _is_on_device(value: Any) -> bool:
    return isinstance(value, Bundle) or is_jax(dense(value.value if isinstance(value, Padded) else value))

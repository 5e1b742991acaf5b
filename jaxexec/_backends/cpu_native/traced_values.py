"""The values of a region that is being traced, and their way from the kernels to XLA or to the host."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jaxexec._backends.cpu_native import program
from jaxexec._backends.cpu_native.calling import data_of
from jaxexec._backends.cpu_native.lazy import Lazy
from jaxexec._backends.cpu_native.packing import Packed
from jaxexec._backends.cpu_native.views import Buffer
from jaxexec._core import context
from jaxexec._core.evaluate import Env, read
from jaxexec._core.ir import Op, Region, Value, values_in
from jaxexec._core.padding.context import MAX_PASSED_LOANS, Lent, Padded, Padding
from jaxexec._core.padding.guards import at_most
from jaxexec._core.padding.shapes import SymbolicDim, Unpaddable, bound_of
from jaxexec._core.values import Ragged, dense
from jaxexec._passes.partition import value_operands


class TracedValues:
    """A value in `env` is what the rules take, or a Lazy, or a Ragged or Packed whose data is a Lazy."""

    def __init__(self, env: Env, padding: Padding | None, in_loop: bool) -> None:
        self.env, self.padding = dict(env), padding
        # Whether the threads should wait a moment for the next call, which they do at the end.
        self.keep_alive = in_loop
        self.reads = Counter[Value]()  # how often the elements of each value have yet to be read
        self.waiting: set[Value] = set()  # values that are lazy tensors, and will be read
        self.exported: Env = {}
        self.passed = 0  # loans between two calls
        self.lends = context.current().lends and not in_loop
        for value, given in env.items():
            if isinstance(given, Lent):
                self.env[value] = tensor = Lazy.dense(given.dims, dtype=given.dtype)
                tensor.buffer.array = given
                self.waiting.add(value)

    def results_of(self, region: Region) -> list[Any]:
        """It makes the last call of the kernels."""
        given, self.keep_alive = list(values_in(region.results)), True
        lent = dict.fromkeys(filter(self._is_lent, given))
        given = [value for value in given if value not in lent]
        made: list[Any] = read(region.results, dict(zip([*given, *lent], self._for_xla(given, list(lent)))))
        return made

    def _is_lent(self, result: Value) -> bool:
        tensor, padding = self.env[result], self.padding
        is_for_kernels = isinstance(tensor, Lazy) and (tensor.buffer.writers or isinstance(tensor.buffer.array, Lent))
        is_wanted = self.lends and padding and result in padding.lent_results
        return self.has_any_size(result) or bool(is_wanted and is_for_kernels)

    def has_any_size(self, value: Value) -> bool:
        """Whether it is a tensor that XLA cannot be given, because the sizes of this trace have no limit."""
        tensor = data_of(self.env[value])
        return self.lends and isinstance(tensor, Lazy) and not all(isinstance(size, int) for size in tensor.shape)

    def will_read(self, region: Region) -> None:
        self.reads.update([*values_in(region.results), *(v for op in region.ops for v in value_operands(op))])
        self.add({value: self.env[value] for value in self.waiting})

    def have_read(self, values: Iterable[Value]) -> None:
        for value in values:
            self.reads[value] -= 1
            if not self.reads[value]:
                self.waiting.discard(value)

    def add(self, results: Env) -> None:
        self.env.update(results)
        for value, result in results.items():
            if isinstance(tensor := data_of(result), Lazy) and self.reads[value]:
                self.waiting.add(value)
                tensor.buffer.is_shared |= self.reads[value] > 1

    def is_pending(self, value: Value) -> bool:
        """Whether the instructions that compute it have yet to be called."""
        return value in self.waiting and bool(data_of(self.env[value]).buffer.writers)

    def needs_kernel(self, value: Value) -> bool:
        """Whether XLA could be given it only as a copy, or not at all."""
        tensor = data_of(self.env[value])
        return (
            self.lends
            and isinstance(tensor, Lazy)
            and (isinstance(tensor.buffer.array, Lent) or self.has_any_size(value))
        )

    def operands_for_rule(self, op: Op) -> Env:
        needed = list(dict.fromkeys(value_operands(op)))
        env = dict(zip(needed, self._for_xla(needed)))
        for value in op.operands:
            given = env.get(value, self.env[value])
            if isinstance(given, Packed) and not op.regions:
                given = given.decoded()
            elif isinstance(tensor := dense(given), Lazy):  # only its shape is read
                blank = np.broadcast_to(np.zeros((), tensor.dtype), list(map(bound_of, tensor.shape)))
                given = Padded(blank, tensor.shape) if self.has_any_size(value) else self._held(given, blank)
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

"""Turning the instructions that some buffers wait for into one custom call."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxexec._backends.cpu_native.encoding import Program, distinct, encode
from jaxexec._backends.cpu_native.instructions import Instruction
from jaxexec._backends.cpu_native.library import library
from jaxexec._backends.cpu_native.ordering import in_order
from jaxexec._backends.cpu_native.views import Buffer
from jaxexec._core import context
from jaxexec._core.cores import thread_count
from jaxexec._core.interrupts import control_word
from jaxexec._core.padding.context import Lent
from jaxexec._core.padding.shapes import bound_of
from jaxexec._core.text import escaped


def compute(
    results: Mapping[Buffer, Sequence[int]],
    keep_alive: bool,
    lent: Mapping[Buffer, Lent] | None = None,
    after: Any = None,
) -> Any:
    """Give each of the buffers an array of its shape, and fill those that are `lent`. Returns one of the arrays.

    after: a result of an earlier call. XLA cannot see that this one reads what that one has put into lent arrays.
    """
    lent, vector = lent or {}, context.current().vector
    instructions = in_order([*results, *lent])
    reads = (view.buffer for instruction in instructions for view in instruction.reads)
    earlier = [] if after is None else [Buffer(after.size, after.dtype, after)]
    arguments = distinct([*(buffer for buffer in reads if not buffer.writers), *earlier])
    written = (out.buffer for instruction in instructions for out in instruction.outs)
    updated = {buffer: results.get(buffer, [buffer.initial.size]) for buffer in written if buffer.initial is not None}
    created = {buffer: shape for buffer, shape in results.items() if buffer not in updated}
    if not (given := updated | created):  # XLA would drop a call of which it has no result
        given = created = {Buffer(1): [1]}
    first_failure = len(context.current().messages) + 1
    program = Program(instructions, arguments, updated, [*created, *lent], keep_alive, first_failure)
    types = [jax.ShapeDtypeStruct(shape, buffer.dtype) for buffer, shape in given.items()]
    # Each lent array's place among the call's operands and results, of which those that are updated count twice.
    read = [(place, buffer.array) for place, buffer in enumerate(arguments) if isinstance(buffer.array, Lent)]
    filled = list(enumerate(lent.values(), len(arguments) + len(updated) + len(given)))
    loans = [(place, one.slot, library().types[one.dtype], place < len(arguments)) for place, one in read + filled]
    arrays = library().call(
        encode(program),
        [
            np.array([control_word(thread_count())], np.int32) if vector is None else vector,
            *(buffer.array for buffer in arguments if not isinstance(buffer.array, Lent)),
        ],
        [buffer.initial.reshape(shape) for buffer, shape in updated.items()],
        types + [jax.ShapeDtypeStruct((), np.int32)] * bool(program.failures),
        labels="\n".join(escaped(instruction.origin.type) for instruction in instructions),
        scratch_bytes=_scratch_bytes(instructions, {*given, *lent}),
        **({"lent": np.array(loans, np.int64).ravel()} if loans else {}),
    )
    for buffer, array in (*zip(given, arrays), *lent.items()):
        buffer.array, buffer.writers = array, []
    if failures := program.failures:
        context.report(arrays[-1], [f"{instruction.origin}: {message}" for instruction, message in failures.items()])
    return arrays[0]


def _scratch_bytes(instructions: Sequence[Instruction], results: Collection[Buffer]) -> int:
    """The most that the temporaries take at once, for a plan. Running them strip by strip may take less."""
    alive: set[Buffer] = set()
    most = 0
    for instruction in reversed(instructions):
        alive.update(view.buffer for view in instruction.reads if view.buffer.writers and view.buffer not in results)
        most = max(most, sum(bound_of(buffer.size) * buffer.dtype.itemsize for buffer in alive))
        alive.difference_update(out.buffer for out in instruction.outs if instruction is out.buffer.writers[0])
    return most

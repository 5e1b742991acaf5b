"""Turning the instructions that some buffers wait for into one custom call."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jaxexec._backends.cpu_native.encoding import Program, distinct, encode
from jaxexec._backends.cpu_native.instructions import Instruction
from jaxexec._backends.cpu_native.library import library
from jaxexec._backends.cpu_native.sizes import bound
from jaxexec._backends.cpu_native.views import Buffer
from jaxexec._core.text import escaped


def compute(results: Mapping[Buffer, Sequence[int]], sizes: Any, lingers: bool) -> None:
    """Give each of the buffers an array of its shape. `sizes` is the vector of a padded executable, or None."""
    instructions = list(_in_order(list(results)))
    reads = (view.buffer for instruction in instructions for view in instruction.reads)
    arguments = distinct(buffer for buffer in reads if not buffer.writers)
    words = encode(Program(instructions, arguments, results, lingers))
    operands = [np.zeros(1, np.int32) if sizes is None else sizes, *(buffer.array for buffer in arguments)]
    labels = "\n".join(escaped(instruction.origin.type) for instruction in instructions)
    arrays = library().call(
        words, operands, results.values(), labels=labels, scratch_bytes=_scratch_bytes(instructions, results)
    )
    for buffer, array in zip(results, arrays):
        buffer.array, buffer.writers = array, []


def _in_order(results: Sequence[Buffer]) -> Iterator[Instruction]:
    """Each instruction follows the writer of its largest operand directly, so that the two can run strip by strip."""
    seen: set[Buffer | Instruction] = set()
    stack: list[Buffer | Instruction] = list(reversed(results))
    while stack:
        item = stack.pop()
        if isinstance(item, Buffer):
            stack += () if item in seen else reversed(item.writers)
        elif item in seen:
            yield item
        else:
            operands = [view.buffer for view in item.reads if view.buffer.writers]
            stack += [item, *sorted(operands, key=lambda buffer: -bound(buffer.size))]
        seen.add(item)


def _scratch_bytes(instructions: Sequence[Instruction], results: Collection[Buffer]) -> int:
    """The most that the temporaries take at once, for a plan. Running them strip by strip may take less."""
    alive: set[Buffer] = set()
    most = 0
    for instruction in reversed(instructions):
        alive.update(view.buffer for view in instruction.reads if view.buffer.writers and view.buffer not in results)
        most = max(most, sum(bound(buffer.size) for buffer in alive))
        if instruction is instruction.out.buffer.writers[0]:
            alive.discard(instruction.out.buffer)
    return 4 * most

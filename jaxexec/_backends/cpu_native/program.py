"""Turning the instructions that some buffers wait for into one custom call. `csrc/program.cc` reads the encoding."""

import hashlib
import struct
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jaxexec._backends.cpu_native.instructions import Instruction
from jaxexec._backends.cpu_native.library import library
from jaxexec._backends.cpu_native.sizes import Product, Size, bound
from jaxexec._backends.cpu_native.views import Buffer, View
from jaxexec._core.padding.context import MAX_SIZE_STEPS
from jaxexec._core.padding.shapes import Unpaddable
from jaxexec._core.text import escaped


def compute(results: Mapping[Buffer, Sequence[int]], sizes: Any, lingers: bool) -> None:
    """Give each of the buffers an array of its shape. `sizes` is the vector of a padded executable, or None."""
    instructions = list(_in_order(list(results)))
    read = dict.fromkeys(view.buffer for instruction in instructions for view in instruction.reads)
    arguments = {id(buffer.array): buffer for buffer in read if not buffer.writers}  # several may hold one array
    buffers = dict.fromkeys([*arguments.values(), *results, *(buffer for buffer in read if buffer.writers)])
    numbers = {buffer: number for number, buffer in enumerate(buffers)}
    encoder = _Encoder(
        numbers | {buffer: numbers[arguments[id(buffer.array)]] for buffer in read if not buffer.writers}
    )
    encoder.add(lingers, len(buffers), len(arguments), len(results), *(buffer.size for buffer in buffers))
    encoder.add(len(instructions))
    for instruction in instructions:
        encoder.add_instruction(instruction)
    operands = [np.zeros(1, np.int32) if sizes is None else sizes, *(buffer.array for buffer in arguments.values())]
    labels = "\n".join(escaped(instruction.origin.type) for instruction in instructions)
    arrays = library().call(
        encoder.finish(), operands, results.values(), labels=labels, scratch_bytes=_scratch_bytes(instructions, results)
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


class _Encoder:
    def __init__(self, buffers: Mapping[Buffer, int]) -> None:
        self.buffers = buffers
        self.words: list[int] = []
        self.products: dict[Product, int] = {}

    def add(self, *sizes: Size) -> None:
        products = self.products
        self.words += [~products.setdefault(n, len(products)) if isinstance(n, Product) else n for n in sizes]

    def add_floats(self, numbers: Sequence[float], count: int) -> None:
        with np.errstate(over="ignore"):
            self.words += np.array([*numbers, *[0] * (count - len(numbers))], np.float32).view(np.uint32).tolist()

    def add_view(self, view: View) -> None:
        self.add(self.buffers[view.buffer], view.offset, view.ndim, *view.shape, *view.strides)

    def add_instruction(self, instruction: Instruction) -> None:
        codes, views = library(), [instruction.out, *instruction.reads]
        self.add(codes.kernels[instruction.kernel], codes.modes[instruction.mode], *instruction.y, *instruction.x)
        self.add(instruction.groups, instruction.panel)
        self.add_floats(instruction.numbers, 4)
        self.add(len(views))
        for view in views:
            self.add_view(view)
        self.add(len(instruction.steps))
        operand = 1 + len(instruction.inputs)
        for step in instruction.steps:
            self.add(codes.steps[step.kind], operand if step.operands else 0)
            self.add_floats(step.numbers, 3)
            operand += len(step.operands)

    def finish(self) -> np.ndarray:
        """A digest, the steps of the run-time sizes that the program reads, the products of those, and the words."""
        steps = sorted({factor.step for product in self.products for factor in product.factors})
        if steps and steps[-1] >= MAX_SIZE_STEPS:
            raise Unpaddable("it computes too many different sizes")
        head = [len(steps), *steps, len(self.products)]
        for product in self.products:
            head += [product.coefficient, len(product.factors), *(steps.index(f.step) for f in product.factors)]
        body = np.array(head + self.words, np.int64)
        return np.concatenate([struct.unpack("2q", hashlib.blake2b(body.tobytes(), digest_size=16).digest()), body])

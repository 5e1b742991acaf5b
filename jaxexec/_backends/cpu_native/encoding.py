"""Instructions as the words that `csrc/program.cc` reads, and asking the library whether it would run one."""

import hashlib
from array import array
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from jaxexec._backends.cpu_native.instructions import Instruction
from jaxexec._backends.cpu_native.library import library
from jaxexec._backends.cpu_native.views import Buffer
from jaxexec._core.padding.context import MAX_SIZE_TERMS
from jaxexec._core.padding.shapes import Dim, SymbolicDim, Unpaddable


class Program(NamedTuple):
    """Any other buffer that the instructions write is a temporary."""

    instructions: Sequence[Instruction]
    arguments: Collection[Buffer]  # no two hold the same array
    updated: Collection[Buffer]  # results that already hold values
    created: Collection[Buffer]  # the other results
    keep_alive: bool = False  # the threads should wait a moment for the next call
    first_failure: int = 1  # the number of the first of `failures`

    @property
    def failures(self) -> dict[Instruction, str]:
        """The message of each instruction that can fail, in the order of their ops. A last result says which did."""
        ordered = sorted(self.instructions, key=lambda one: (one.origin.block, one.origin.index))
        usual = (library().kernels[one.kernel].failure for one in ordered)
        return {one: one.failure or failure for one, failure in zip(ordered, usual) if failure}


def encode(program: Program) -> np.ndarray:
    """A digest, the terms of the run-time sizes that the program reads, the products of those, and its words."""
    products: dict[SymbolicDim, int] = {}
    words = [~products.setdefault(n, len(products)) if isinstance(n, SymbolicDim) else n for n in _words(program)]
    terms = sorted({factor for product in products for factor in product.factors})
    if terms and terms[-1] >= MAX_SIZE_TERMS:
        raise Unpaddable("it computes too many different sizes")
    head = [len(terms), *terms, len(products)]
    for product in products:
        head += [product.coefficient, len(product.factors), *map(terms.index, product.factors)]
    body = array("q", head + words)
    return np.array(array("q", hashlib.blake2b(body, digest_size=16).digest()) + body, np.int64)


def refusal(instruction: Instruction) -> str:
    """Why the library would not run the instruction, with run-time sizes at their bounds. Empty if it would."""
    results = [out.buffer for out in instruction.outs]
    arguments = distinct(view.buffer for view in instruction.reads if view.buffer not in results)
    words = _words(Program([instruction], arguments, results, ()))
    no_head = [0] * 4  # the digest's two words, and no run-time size or product
    return library().refusal(array("q", no_head + [n.bound if isinstance(n, SymbolicDim) else n for n in words]))


def distinct(buffers: Iterable[Buffer]) -> list[Buffer]:
    """Buffers that hold the same array count as one."""
    return list({_identity(buffer): buffer for buffer in buffers}.values())


def _identity(buffer: Buffer) -> int:
    return id(buffer if buffer.array is None else buffer.array)


def _words(program: Program) -> list[Dim]:
    (instructions, arguments, updated, created, keep_alive, first_failure), codes = program, library()
    failures = {instruction: number for number, instruction in enumerate(program.failures, first_failure)}
    results = [*updated, *created, *[Buffer(1, np.dtype("int32"))] * bool(failures)]
    buffers = distinct([*arguments, *results, *(out.buffer for one in instructions for out in one.outs)])
    numbers = {_identity(buffer): number for number, buffer in enumerate(buffers)}
    words: list[Dim] = [keep_alive, len(buffers), len(arguments), len(results), len(updated)]
    words += [word for buffer in buffers for word in (codes.types[buffer.dtype], buffer.size)]
    words.append(len(instructions))
    for instruction in instructions:
        kernel, views = codes.kernels[instruction.kernel], [*instruction.outs, *instruction.reads]
        words += kernel.code, kernel.modes.index(instruction.mode) if instruction.mode else 0
        words += *instruction.y[:4], *instruction.x[:4]  # the padding after an axis follows from the result's size
        words += instruction.groups, instruction.panel, instruction.dot, failures.get(instruction, 0)
        words += *_bits(instruction.numbers, 4), len(views)
        for view in views:
            words += numbers[_identity(view.buffer)], view.offset, view.ndim, *view.shape, *view.strides
        words.append(len(instruction.steps))
        operand = len(instruction.outs) + len(instruction.inputs)
        for step in instruction.steps:
            words += codes.steps[step.kind][0], operand if step.operands else 0, *_bits(step.numbers, 3)
            operand += len(step.operands)
    return words


def _bits(numbers: Sequence[float], count: int) -> Sequence[int]:
    """The numbers as float32, filled up with zeros to `count`."""
    return array("I", array("f", [*numbers, *[0] * (count - len(numbers))]).tobytes())

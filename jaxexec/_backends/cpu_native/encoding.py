"""Instructions as the words that `csrc/program.cc` reads, and asking the library whether it would run one."""

import hashlib
from array import array
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from jaxexec._backends.cpu_native.instructions import Instruction
from jaxexec._backends.cpu_native.library import library
from jaxexec._backends.cpu_native.sizes import Product, Size, bound
from jaxexec._backends.cpu_native.views import Buffer, View
from jaxexec._core.padding.context import MAX_SIZE_STEPS
from jaxexec._core.padding.shapes import Unpaddable


class Program(NamedTuple):
    """Any other buffer that the instructions write is a temporary."""

    instructions: Sequence[Instruction]
    arguments: Collection[Buffer]  # no two hold the same array
    results: Collection[Buffer]
    lingers: bool = False  # the threads should wait a moment for the next call


def encode(program: Program) -> np.ndarray:
    """A digest, the steps of the run-time sizes that the program reads, the products of those, and its words."""
    products: dict[Product, int] = {}
    words = [~products.setdefault(n, len(products)) if isinstance(n, Product) else n for n in _words(program)]
    steps = sorted({factor.step for product in products for factor in product.factors})
    if steps and steps[-1] >= MAX_SIZE_STEPS:
        raise Unpaddable("it computes too many different sizes")
    head = [len(steps), *steps, len(products)]
    for product in products:
        head += [product.coefficient, len(product.factors), *(steps.index(f.step) for f in product.factors)]
    body = array("q", head + words)
    return np.array(array("q", hashlib.blake2b(body, digest_size=16).digest()) + body, np.int64)


def refusal(instruction: Instruction) -> str:
    """Why the library would not run the instruction, with run-time sizes at their bounds. Empty if it would."""
    arguments = distinct(view.buffer for view in instruction.reads)
    words = _words(Program([instruction], arguments, [instruction.out.buffer]))
    no_head = [0] * 4  # the digest's two words, and no run-time size or product
    return library().refusal(array("q", no_head + [bound(n) if isinstance(n, Product) else n for n in words]))


def distinct(buffers: Iterable[Buffer]) -> list[Buffer]:
    """Buffers that hold the same array count as one."""
    return list({_identity(buffer): buffer for buffer in buffers}.values())


def _identity(buffer: Buffer) -> int:
    return id(buffer if buffer.array is None else buffer.array)


def _words(program: Program) -> list[Size]:
    instructions, arguments, results, lingers = program
    buffers = distinct([*arguments, *results, *(instruction.out.buffer for instruction in instructions)])
    numbers = {_identity(buffer): number for number, buffer in enumerate(buffers)}
    words: list[Size] = [lingers, len(buffers), len(arguments), len(results), *(buffer.size for buffer in buffers)]
    words.append(len(instructions))
    codes = library()
    for instruction in instructions:
        views: list[View] = [instruction.out, *instruction.reads]
        words += codes.kernels[instruction.kernel], codes.modes[instruction.mode], *instruction.y, *instruction.x
        words += instruction.groups, instruction.panel, *_bits(instruction.numbers, 4), len(views)
        for view in views:
            words += numbers[_identity(view.buffer)], view.offset, view.ndim, *view.shape, *view.strides
        words.append(len(instruction.steps))
        operand = 1 + len(instruction.inputs)
        for step in instruction.steps:
            words += codes.steps[step.kind], operand if step.operands else 0, *_bits(step.numbers, 3)
            operand += len(step.operands)
    return words


def _bits(numbers: Sequence[float], count: int) -> Sequence[int]:
    """The numbers as float32, filled up with zeros to `count`."""
    return array("I", array("f", [*numbers, *[0] * (count - len(numbers))]).tobytes())

"""The order of the instructions of one call, which decides what is still in the cache and how much memory they take."""

from collections.abc import Iterator, Sequence

from jaxexec._backends.cpu_native.instructions import Instruction
from jaxexec._backends.cpu_native.views import Buffer
from jaxexec._core.padding.shapes import bound_of


def in_order(results: Sequence[Buffer]) -> list[Instruction]:
    """The results and the gradients come in the order of their ops. All else waits until one of them needs it.

    So a layer's gradients are all taken before the next layer's are begun.
    """
    turns: dict[Buffer, int] = {}  # an instruction that has taken in later ops may have to wait for their operands
    gradients = []
    for one in _depth_first(results):
        turn = max(one.origin.index, *(turns.get(view.buffer, 0) for view in (*one.outs, *one.reads)))
        turns.update((out.buffer, turn) for out in one.outs)
        if one.origin.type.endswith("_grad"):
            gradients.append(one.outs[0].buffer)
    return list(_depth_first(sorted([*gradients, *results], key=lambda buffer: turns.get(buffer, 0))))


def _depth_first(results: Sequence[Buffer]) -> Iterator[Instruction]:
    """Each instruction follows the writer of its largest operand directly, so that the two can run strip by strip."""
    seen: set[Buffer | Instruction] = set()
    stack: list[tuple[Buffer | Instruction, bool]] = [(buffer, False) for buffer in reversed(results)]
    while stack:
        item, has_operands = stack.pop()
        if has_operands and isinstance(item, Instruction):
            yield item
        elif item not in seen and isinstance(item, Buffer):
            stack += [(writer, False) for writer in reversed(item.writers)]
        elif item not in seen and isinstance(item, Instruction):
            operands = sorted((view.buffer for view in item.reads), key=lambda buffer: -bound_of(buffer.size))
            stack += [(item, True), *((buffer, False) for buffer in operands)]
        seen.add(item)

"""One call of a kernel. `csrc/program.h` has the same records, and each kernel's file says what it takes."""

from dataclasses import dataclass, field
from typing import NamedTuple

from jaxexec._backends.cpu_native.views import View
from jaxexec._core import context
from jaxexec._core.ir import Origin
from jaxexec._core.windows import Window


class Step(NamedTuple):
    """An elementwise operation on an instruction's result. A binary one with no operand takes the first number."""

    kind: str
    operands: tuple[View, ...] = ()
    numbers: tuple[float, ...] = ()


@dataclass(frozen=True, eq=False, slots=True)
class Instruction:
    """In each view of several axes, the first counts samples and the second rows. Threads divide the work by those."""

    kernel: str
    outs: tuple[View, ...]
    inputs: tuple[View, ...]
    mode: str = ""  # by default the kernel's first
    y: Window = Window()  # noqa: RUF009 (a tuple)
    x: Window = Window()  # noqa: RUF009
    groups: int = 1
    panel: int = 0
    dot: int = 0  # the code of a dot product, for a narrow one
    numbers: tuple[float, ...] = ()
    steps: tuple[Step, ...] = ()
    failure: str = ""  # the user's error, if there is more to say than the kernel's record does
    origin: Origin = field(default_factory=lambda: context.current().origin)

    @property
    def reads(self) -> list[View]:
        return [*self.inputs, *(operand for step in self.steps for operand in step.operands)]

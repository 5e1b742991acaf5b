"""Building a ProgramDesc without Paddle, for tests that compare jaxexec with itself."""

from dataclasses import dataclass

import numpy as np

import jaxexec
from jaxexec._core.vartype import DTYPE_IDS
from jaxexec._formats.schema import ProgramDesc

_FIELDS = {bool: (6, "b"), int: (0, "i"), float: (1, "f"), str: (2, "s")}
_LIST_FIELDS = {int: (3, "ints"), float: (4, "floats")}


@dataclass(frozen=True)
class Var:
    name: str
    shape: tuple  # as declared


class Builder:
    """Ops go into the block `self.block`."""

    def __init__(self, seed=0):
        self.message, self.weights, self.random = ProgramDesc(), {}, np.random.RandomState(seed)
        self.message.version.version = 2006002
        self.block = self.message.blocks.add(idx=0, parent_idx=-1)
        self.count = 0

    def var(self, shape, dtype="float32", name=None, **flags):
        self.count += 1
        declared = self.block.vars.add(name=name or f"v{self.count}", **flags)
        declared.type.type = jaxexec.VarType.DENSE_TENSOR
        declared.type.lod_tensor.tensor.data_type = DTYPE_IDS[np.dtype(dtype)]
        declared.type.lod_tensor.tensor.dims.extend(shape)
        return Var(declared.name, tuple(shape))

    def input(self, name, shape, dtype="float32"):
        return self.var(shape, dtype, name, need_check_feed=True)

    def weight(self, *shape, low=-1.0, high=1.0):
        var = self.var(shape, persistable=True)
        self.weights[var.name] = np.asarray(self.random.uniform(low, high, shape), "float32")
        return var

    def op(self, op_type, inputs, declared=None, out="Out", kind="float32", **attrs):
        """Returns the output `out`, of the `declared` shape or the first input's. `out` may be a dict of variables."""
        first = next(iter(inputs.values()), None)
        if isinstance(out, str):
            out = {
                out: self.var(
                    (first[0] if isinstance(first, list) else first).shape if declared is None else declared, kind
                )
            }
        op = self.block.ops.add(type=op_type)
        for slots, given in ((op.inputs, inputs), (op.outputs, out)):
            for slot, variables in given.items():
                slots.add(
                    parameter=slot,
                    arguments=[v.name for v in (variables if isinstance(variables, list) else [variables])],
                )
        for name, value in attrs.items():
            number, field = (
                _LIST_FIELDS[type(value[0]) if value else int] if isinstance(value, list) else _FIELDS[type(value)]
            )
            number, field = (8, "block_idx") if name == "sub_block" else (number, field)
            op.attrs.add(name=name, type=number, **{field: value.encode() if isinstance(value, str) else value})
        return next(iter(out.values()), None)

    def conv(self, x, channels, size=3, stride=1, padding=None, groups=1, **attrs):
        spread = (3 / (size * size * x.shape[1] // groups)) ** 0.5
        inputs = {
            "Input": x,
            "Filter": self.weight(channels, x.shape[1] // groups, size, size, low=-spread, high=spread),
        }
        window = {
            "strides": [stride] * 2,
            "paddings": [size // 2 if padding is None else padding] * 2,
            "groups": groups,
        }
        return self.op("conv2d", inputs, (x.shape[0], channels, -1, -1), "Output", **window, **attrs)

    def linear(self, x, width):
        product = self.op(
            "matmul_v2", {"X": x, "Y": self.weight(x.shape[-1], width, low=-0.5, high=0.5)}, (*x.shape[:-1], width)
        )
        return self.op("elementwise_add", {"X": product, "Y": self.weight(width)})

    def program(self):
        return jaxexec.Program.parse_from_string(self.message.SerializeToString())

    def scope(self):
        scope = jaxexec.Scope()
        for name, value in self.weights.items():
            scope.var(name).get_tensor().set(value)
        return scope

    def model(self, *fetches, **options):
        """A Model that takes the inputs in the order in which they were made."""
        return jaxexec.Model(self.program(), self.weights, [var.name for var in fetches], jaxexec.Executor(**options))

    def runner(self, *fetches, **options):
        """A function from feeds to the fetches, with its executor as `.executor`."""
        program, scope, executor = self.program(), self.scope(), jaxexec.Executor(**options)

        def run(**feed):
            return executor.run(program, feed, fetches, scope=scope)

        run.executor, run.scope = executor, scope
        return run

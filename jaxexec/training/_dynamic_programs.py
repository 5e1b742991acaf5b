"""Reading the program, with its gradients, that `to_static` has made of a layer or a function."""

from dataclasses import dataclass, replace
from functools import cached_property
from types import ModuleType
from typing import Any

from jaxexec._core.collector import collector_paused
from jaxexec._core.vartype import VarType
from jaxexec._formats import pir_in_memory
from jaxexec._formats.saved_model import parse_program
from jaxexec._formats.source import Source
from jaxexec.errors import ProgramError


@dataclass(frozen=True)
class Subgraph:
    """A program, and the names in it of a call's tensors. None stands for a gradient that it does not have."""

    source: Source
    tensors: list[str]  # the inputs, then the parameters and buffers
    gradients: list[str | None]  # of the tensors
    outputs: list[str]
    cotangents: list[str | None]  # the gradients of the outputs, which the backward pass is given
    stops: list[bool]  # each output's `stop_gradient`
    idle: list[int]  # the positions of the tensors that no output depends on, but that Paddle gives a gradient of zeros

    def __post_init__(self) -> None:
        declared = self.source.blocks[0].variables
        for name in filter(None, [*self.gradients, *self.outputs]):
            if name in declared and declared[name].type.kind != VarType.DENSE_TENSOR:
                raise ProgramError(f"it gives a {declared[name].type.kind.name}, as a sparse embedding's gradient is")
        for name in self.tensors:  # so that a write to any of them counts
            if name in declared:
                declared[name] = replace(declared[name], is_input=True)

    @cached_property
    def varying(self) -> list[int]:
        """The positions of the outputs that have a gradient."""
        return [position for position, stops in enumerate(self.stops) if not stops]

    @cached_property
    def passed_on(self) -> dict[int, int]:
        """The position of each output that is one of the tensors, and the position of that tensor."""
        return {place: self.tensors.index(name) for place, name in enumerate(self.outputs) if name in self.tensors}


@collector_paused()
def from_pir(layer: Any, paddle: ModuleType) -> Subgraph:
    """For a `PartialProgramLayer` of Paddle 3, in its present mode."""
    runnable = layer.program
    own = {*runnable.x_names, *runnable.param_names}
    labels = {  # they only name values, some of which are absent or are stacks
        op.id()
        for op in runnable.program.global_block().ops
        if op.name() == "builtin.shadow_output" and op.attrs()["output_name"] not in own
    }
    data, numbers = pir_in_memory.read(runnable.program, paddle, labels)
    source = parse_program(data)

    def names(values: list[Any]) -> list[Any]:
        keys = [None if paddle.pir.is_fake_value(value) else pir_in_memory.key_of(value) for value in values]
        return [key and source.aliases.get(numbers[key], numbers[key]) for key in keys]

    tensors, outputs = names(runnable.x_values + runnable.param_values), names(runnable.out_values)
    gradients = names(runnable.x_grad_values + runnable.param_grad_values) or [None] * len(tensors)
    cotangents = names(runnable.out_grad_values) or [None] * len(outputs)
    block, given = source.blocks[0], set(filter(None, cotangents))
    block.ops = [op for op in block.ops if given.isdisjoint(op.outputs.get("0", ()))]  # those fill them with ones
    idle = _absent(gradients[: len(runnable.x_values)]) if layer.training else []
    return Subgraph(source, tensors, gradients, outputs, cotangents, list(runnable.out_stop_gradients), idle)


@collector_paused()
def from_desc(layer: Any, inputs: list[str]) -> Subgraph:
    """For a `PartialProgramLayer` of Paddle 2.6, in its present mode."""
    program = layer.program if layer.training else layer._create_program(is_infer_mode=True)
    source = parse_program(program.desc.serialize_to_string())
    variables = [layer._outputs[index] for index in layer._outputs.var_ids]
    tensors, outputs = [*inputs, *(param.name for param in layer._params)], [found.name for found in variables]
    stops = [found.stop_gradient for found in variables]
    if not layer.training or not outputs:
        return Subgraph(source, tensors, [None] * len(tensors), outputs, [None] * len(outputs), stops, [])
    ops, end = source.blocks[0].ops, layer.get_forward_end_op_idx(program)
    del ops[end : end + len(outputs)]  # they fill the outputs' gradients with ones
    written = {name for op in ops[end:] for names in op.outputs.values() for name in names}
    known = layer._grad_var_names
    cotangents = [name if name in source.blocks[0].variables else None for name in known["out"]]
    if len(given := list(filter(None, cotangents))) > len(set(given)):
        raise ProgramError("it returns one tensor twice")
    gradients = [name if name in written or name in given else None for name in (*known["x"], *known["param"])]
    declared = source.blocks[0].variables  # a parameter counts too, if a `paddle.grad` inside has declared its gradient
    idle = [at for at in _absent(gradients) if at < len(inputs) or f"{tensors[at]}@GRAD" in declared]
    return Subgraph(source, tensors, gradients, outputs, cotangents, stops, idle)


def _absent(names: list[str | None]) -> list[int]:
    return [position for position, name in enumerate(names) if name is None]

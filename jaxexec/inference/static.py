"""The part of `paddle.static` and `fluid.io` that loads a saved model and runs it on an executor."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from jaxexec._api import executor as executors
from jaxexec._api import loading
from jaxexec._api import program as programs
from jaxexec._api.program import VariableInfo
from jaxexec._core.place import CPUPlace, CUDAPlace, Place
from jaxexec._formats.files import File, Location, path_of
from jaxexec._formats.saved_model import parse_program
from jaxexec._formats.source import Source, SourceBlock, SourceOp
from jaxexec.errors import ProgramError
from jaxexec.inference.helpers import chosen_place, cuda_device_count

Loaded = list[Any]  # the program, the names of its inputs, and its outputs


@dataclass(frozen=True)
class Operator:
    """An op, as a client reads it to find the name of an inner variable."""

    type: str
    input_arg_names: list[str]
    output_arg_names: list[str]

    @staticmethod
    def of(op: SourceOp) -> Operator:
        names = ([name for slot in slots.values() for name in slot if name] for slots in (op.inputs, op.outputs))
        return Operator(op.type, *names)


class Block:
    """A view of a block's variables and ops. It cannot be edited."""

    def __init__(self, program: Program, block: SourceBlock) -> None:
        self.program, self.idx = program, block.index
        self.vars = {name: program.var(name) for name in block.variables}
        self.ops = tuple(map(Operator.of, block.ops))

    def var(self, name: str) -> VariableInfo:
        return self.program.var(name)

    def has_var(self, name: str) -> bool:
        return self.program._source.aliases.get(name, name) in self.vars


class Program(programs.Program):
    """A saved program, with the queries of Paddle's. `Program()` is empty, and stays so."""

    def __init__(self, data: bytes = b"", source: Source | None = None) -> None:
        super().__init__(data, source or Source("desc", (0, 0), [SourceBlock(0)], [], []))

    @property
    def num_blocks(self) -> int:
        return len(self._source.blocks)

    @property
    def blocks(self) -> list[Block]:
        return [self.block(index) for index in range(self.num_blocks)]

    def block(self, index: int) -> Block:
        return Block(self, self._source.blocks[index])

    def global_block(self) -> Block:
        return self.block(0)

    def clone(self, for_test: bool = False) -> Program:
        """It is immutable, and an inference model is saved in test mode, so it is its own copy."""
        return self


class CompiledProgram(Program):
    """Every program is compiled here, so this one runs as the program that it wraps."""

    def __init__(self, program_or_graph: programs.Program, build_strategy: Any = None) -> None:
        if not isinstance(program_or_graph, programs.Program):
            raise ProgramError(f"expected a Program, got {program_or_graph!r:.60}. See load_inference_model.")
        super().__init__(program_or_graph._data, program_or_graph._source)

    def with_data_parallel(self, *args: Any, **kwargs: Any) -> CompiledProgram:
        """The whole batch runs on the executor's place."""
        return self


class Strategy(SimpleNamespace):
    """Settings for Paddle's own passes and threads. They change nothing here."""


class Executor(executors.Executor):
    """Also takes the empty default programs, and a feed in a list. Without `fetch_list` it gives the saved outputs."""

    def __init__(self, place: Place | Sequence[Place] | None = None, **options: Any) -> None:
        super().__init__(chosen_place() if place is None else place, **options)

    def run(
        self, program: Any = None, feed: Any = None, fetch_list: Sequence[Any] | None = None, *args: Any, **kwargs: Any
    ) -> list[Any]:
        if program is None or (isinstance(program, Program) and not program._data):
            if feed or fetch_list:
                raise ProgramError("the program is empty. Pass the one that load_inference_model returned.")
            return []
        if isinstance(feed, list | tuple) and len(feed) == 1 and isinstance(feed[0], Mapping):
            feed = feed[0]
        if fetch_list is None and isinstance(program, Program):
            fetch_list = program._source.fetches
        return super().run(program, feed, fetch_list, *args, **kwargs)


@contextmanager
def program_guard(main_program: Any, startup_program: Any = None) -> Iterator[None]:
    """No call of the stand-in adds an op, so it does not matter which program would get it."""
    yield


def cpu_places(device_count: int | None = None) -> list[Place]:
    return [CPUPlace()] * (int(os.environ.get("CPU_NUM", "1")) if device_count is None else device_count)


def cuda_places(device_ids: Sequence[int] | None = None) -> list[Place]:
    """Without a GPU it names the first, so that a run says what is missing."""
    return [CUDAPlace(index) for index in (range(cuda_device_count() or 1) if device_ids is None else device_ids)]


def load_inference_model(*args: Any, **kwargs: Any) -> Loaded:
    """See `jaxexec.load_inference_model`."""
    program, names, targets = loading.load_inference_model(*args, **kwargs)
    return [Program(program._data, program._source), names, targets]


def load_fluid_model(
    dirname: Location | None,
    executor: Any = None,
    model_filename: Location | None = None,
    params_filename: Location | None = None,
) -> Loaded:
    """`fluid.io.load_inference_model`. It looks for both files in `dirname`, whatever folder their names have."""
    program, weights = (
        path_of(name).name if dirname is not None and isinstance(name, str | os.PathLike) else name
        for name in (model_filename, params_filename)
    )
    if program is None and isinstance(dirname, str | os.PathLike) and os.path.isdir(dirname):
        program = "__model__" if (path_of(dirname) / "__model__").is_file() else None
        dirname = os.path.join(dirname, "")  # the folder, even beside a model with that prefix
    return load_inference_model(dirname, executor, program, weights)


def load_from_file(path: Location) -> bytes:
    return File.at(path).read()


def deserialize_program(data: bytes) -> Program:
    return Program(data, parse_program(data))


def deserialize_persistables(program: programs.Program, data: bytes, executor: Any = None) -> None:
    loading.load_persistables(executor, None, program, data)

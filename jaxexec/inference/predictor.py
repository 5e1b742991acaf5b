"""`Predictor` and its tensor handles."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from jaxexec._api.model import Model
from jaxexec._api.program import Program, VariableInfo
from jaxexec._core.values import dense
from jaxexec._runtime import tensor as runtime
from jaxexec._runtime.seeding import seeded
from jaxexec._runtime.shrinking import idle_bytes, release_temporaries
from jaxexec.errors import Error, FeedError, OpError, ProgramError
from jaxexec.inference import real
from jaxexec.inference.config import Config
from jaxexec.inference.enums import DataType, data_type_of
from jaxexec.inference.tensors import handed, taken, with_lod

# OCR clients shrink after every run. The page faults of the next one would slow them by a sixth, and lower no peak.
MIN_SHRUNK_BYTES = 64 << 20

on_load: list[Callable[[Model], None]] = []  # called for the model of each new predictor


class Engine:
    """The weights and compiled code that a predictor shares with its clones."""

    def __init__(self, model: Model, by_name: bool = False) -> None:
        self.model, self.by_name = model, by_name
        self.inputs = {info.name: info for info in model.inputs}
        self.outputs = {info.name: info for info in model.outputs}

    def run(self, feed: Mapping[str, Any], inner: Sequence[str] = ()) -> list[Any]:
        """The outputs, and then the `inner` variables.

        Paddle Inference does not hold an input to its declared sizes, and clients count on that.
        """
        executor, fetches = self.model.executor, [*self.model._fetches, *inner]

        def run(program: Program) -> list[Any]:  # it waits, so that a failed check raises here and timings are true
            prepared = executor._prepared(program, feed, fetches)
            paddle = real.imported() if prepared.is_random else None  # `paddle.seed` then acts on its random ops
            with seeded(paddle.base.core.default_cpu_generator().random()) if paddle else nullcontext():
                return executor._run(prepared, feed, self.model.scope, waits=True)

        try:
            return run(self.model.program)
        except FeedError as refusal:
            try:
                return run(self._with_free_sizes)
            except OpError as error:
                raise refusal from error

    def repeats(self, feed: Mapping[str, Any], outputs: Sequence[Any]) -> bool:
        """Whether another run on `feed` computes what the one did that gave `outputs`."""
        prepared = self.model.executor._prepared(self.model.program, feed, self.model.outputs)
        if prepared.is_random or prepared.mutated_variables:
            return False
        return all(map(_agree, self.run(feed), outputs))  # the caller may have changed an array that it shared

    @cached_property
    def _with_free_sizes(self) -> Program:
        source = self.model.program._source
        variables = dict(source.blocks[0].variables)
        for found in [variables[name] for name in self.inputs if name in variables]:
            shape = found.type.shape and (-1,) * len(found.type.shape)
            variables[found.name] = replace(found, type=replace(found.type, shape=shape))
        blocks = [replace(source.blocks[0], variables=variables), *source.blocks[1:]]
        return Program(self.model.program.serialize_to_string() + b"free sizes", replace(source, blocks=blocks))


def _agree(first: Any, second: Any) -> bool:
    if isinstance(first, list):
        return len(first) == len(second) and all(map(_agree, first, second))
    if not isinstance(first, runtime.Tensor):
        return bool(first == second)
    x, y = np.asarray(first), np.asarray(second)
    if x.dtype.kind in "biu" or x.shape != y.shape:
        return np.array_equal(x, y)
    return np.allclose(x.astype(complex), y.astype(complex), rtol=1e-4, atol=1e-6, equal_nan=True)


@dataclass
class _Exchange:
    """What one thread has put into the handles, and what came of it."""

    inputs: dict[str, Any] = field(default_factory=dict)
    lods: dict[str, list[list[int]]] = field(default_factory=dict)
    shapes: dict[str, list[int]] = field(default_factory=dict)
    outputs: dict[str, Any] = field(default_factory=dict)
    ran_on: dict[str, Any] | None = None  # the feed that gave those
    is_spent: bool = False  # the thread has run these inputs itself, so it was not filling them for another


class _Exchanges(threading.local):
    own: _Exchange | None = None


class Predictor:
    """Runs a model on what was put into its input handles.

    Threads may share one. A thread that has set an input sees only its own inputs and outputs. Any other thread sees
    those of the thread that set one last, and may run them unless that thread has done so.
    """

    def __init__(self, config: Config | Engine) -> None:
        if not isinstance(config, Config | Engine):
            raise Error(
                f"expected a jaxexec.inference.Config, not {config!r:.60}. Call install() before importing Config."
            )
        if isinstance(config, Config):
            config = Engine(config._load(), config._settings.get("specify_input_name", False))
            for observe in on_load:
                observe(config.model)
        self._engine = config
        self._inner: tuple[str, ...] = ()  # the variables, other than outputs, that have a handle
        self._threads, self._latest = _Exchanges(), _Exchange()

    @property
    def model(self) -> Model:
        """The `jaxexec.Model` behind it, for `warmup`, `cache_info` and the rest."""
        return self._engine.model

    def _reading(self) -> _Exchange:
        return self._threads.own or self._latest

    def _writing(self) -> _Exchange:
        own = self._latest = self._threads.own = self._threads.own or _Exchange()
        own.is_spent = False
        return own

    def _running(self) -> _Exchange:
        if own := self._threads.own:
            own.is_spent = True
            return own
        if (latest := self._latest).is_spent:
            raise FeedError(
                f"this thread has set none of the inputs {self.get_input_names()}, and those in the handles belong to "
                "a request that another thread has run. Set them in this thread."
            )
        return latest

    def get_input_names(self) -> list[str]:
        return list(self._engine.inputs)

    def get_output_names(self) -> list[str]:
        return [info.name for info in self.model.outputs]

    def get_input_handle(self, name: str) -> Tensor:
        if name not in self._engine.inputs:
            raise FeedError(f"the model has no input {name!r}. Its inputs are {self.get_input_names()}.")
        return Tensor(self, self._engine.inputs[name], is_input=True)

    def get_output_handle(self, name: str) -> Tensor:
        """On an output, or on any other variable of the outermost block. Every later run then keeps that one too."""
        program = self.model.program
        own_name = name if name in self._engine.outputs else program._source.aliases.get(name, name)
        if own_name in self._engine.outputs:
            return Tensor(self, self._engine.outputs[own_name], is_input=False)
        if own_name not in program._source.blocks[0].variables:
            raise ProgramError(
                f"the model has no output {name!r}, and no such variable outside its loops and branches. "
                f"Its outputs are {self.get_output_names()}, and `jaxexec inspect --ops` lists the other names."
            )
        self._catch_up(own_name)
        if own_name not in self._inner:
            self._inner += (own_name,)
        return Tensor(self, program.var(own_name), is_input=False)

    def _catch_up(self, name: str) -> None:
        """Compute a variable that the last run did not keep."""
        exchange = self._reading()
        if exchange.ran_on is None or name in exchange.outputs:
            return
        if not self._engine.repeats(exchange.ran_on, [exchange.outputs[out] for out in self.get_output_names()]):
            raise ProgramError(
                f"the last run did not keep {name!r}, and cannot be repeated: the model is random or has state, or "
                "a shared input has changed. Call get_output_handle before the first run."
            )
        exchange.outputs[name] = self._engine.run(exchange.ran_on, [name])[-1]

    def run(self, inputs: Sequence[Any] | None = None) -> Any:
        """Run on the handles; or on `inputs`, in the order of their names, and return the outputs.

        Those are Paddle's tensors if real Paddle has been imported, and otherwise NumPy arrays that have `numpy()`.
        """
        if inputs is not None:
            names = self.get_input_names()
            if not isinstance(inputs, list | tuple) or len(inputs) != len(names):
                raise FeedError(f"run takes a list with an array for each of {names}")
            self._writing().inputs.update(zip(names, inputs))
        exchange = self._running()
        exchange.outputs, exchange.ran_on = {}, None  # a run that fails must not leave the last one's results
        place = self.model.executor.place
        feed = {name: with_lod(taken(value, place), exchange.lods.get(name)) for name, value in exchange.inputs.items()}
        own, inner = self.get_output_names(), self._inner
        try:
            outputs = self._engine.run(feed, inner)
        except FeedError as error:
            if feed and (unset := [name for name in self._engine.inputs if name not in feed]):
                raise FeedError(f"{error}. Threads do not share inputs, and this request lacks {unset}.") from None
            raise
        exchange.outputs, exchange.ran_on = dict(zip([*own, *inner], outputs)), feed
        return None if inputs is None else [handed(output, name, place) for name, output in zip(own, outputs)]

    def clone(self, stream: Any = None) -> Any:
        """A predictor with handles of its own, that shares this one's weights and compiled code."""
        return type(self)(self._engine)

    def register_input_hook(self, hookfunc: Callable[[str, str, Any], Any]) -> None:
        """Call `hookfunc(op_type, variable_name, tensor)` for each input of each op, here and in clones."""
        self.model.register_input_hook(partial(_for_each_value, hookfunc))

    def register_output_hook(self, hookfunc: Callable[[str, str, Any], Any]) -> None:
        """Likewise for each output."""
        self.model.register_output_hook(partial(_for_each_value, hookfunc))

    def clear_intermediate_tensor(self) -> None:
        """Free the temporaries, and the inner variables that the last run kept. Inputs and outputs stay."""
        self._drop_inner_variables()
        release_temporaries(self.model.executor._target)

    def try_shrink_memory(self) -> int:
        """Likewise, and give the memory back to the system, unless the temporaries are small. Return its bytes."""
        self._drop_inner_variables()
        return self.model.shrink_memory() if idle_bytes(self.model.executor._target) >= MIN_SHRUNK_BYTES else 0

    def _drop_inner_variables(self) -> None:
        """Not those of a request that another thread has run, and may be about to read."""
        exchange = self._reading()
        if exchange is self._threads.own or not exchange.is_spent:
            for name in exchange.outputs.keys() - self._engine.outputs:
                exchange.outputs.pop(name, None)


def _for_each_value(hookfunc: Callable[[str, str, Any], Any], op: Any, values: Mapping[str, Any]) -> None:
    for name, value in values.items():
        hookfunc(op.type, name, handed(value, name, None) if isinstance(value, np.ndarray) else value)


class Tensor:
    """A handle on one of a predictor's inputs or outputs."""

    def __init__(self, predictor: Predictor, info: VariableInfo, is_input: bool) -> None:
        self._predictor, self._info, self._is_input = predictor, info, is_input

    def _held(self) -> Any:
        exchange = self._predictor._reading()
        return (exchange.inputs if self._is_input else exchange.outputs).get(self._info.name)

    def _writing(self) -> _Exchange:
        if not self._is_input:
            raise FeedError(f"{self._info.name!r} is an output, and cannot be set")
        return self._predictor._writing()

    def name(self) -> str:
        return self._info.name

    def reshape(self, shape: Sequence[int]) -> None:
        """Optional, as in Paddle: the shape that counts is that of the array which is copied in."""
        self._writing().shapes[self._info.name] = list(shape)

    def copy_from_cpu(self, data: Any) -> None:
        """Set the input to a copy of an array, or to a list of str."""
        self.share_external_data(list(data) if isinstance(data, list | tuple) else np.array(data, order="C"))

    def share_external_data(self, data: Any) -> None:
        """Set the input without a copy. It may be a tensor of Paddle or JAX, already on the device."""
        exchange = self._writing()
        exchange.inputs[self._info.name] = data
        exchange.shapes.pop(self._info.name, None)

    def set_lod(self, lod: Sequence[Sequence[int]]) -> None:
        """Group the input's rows in sequences, by offsets."""
        self._writing().lods[self._info.name] = [list(level) for level in lod]

    def copy_to_cpu(self) -> np.ndarray:
        if (held := self._held()) is None:
            step = "copy_from_cpu" if self._is_input else "the predictor's run"
            raise ProgramError(f"{self._info.name!r} holds nothing yet. Call {step} first.")
        return np.array(held)

    def lod(self) -> list[list[int]]:
        if self._is_input:
            return [list(level) for level in self._predictor._reading().lods.get(self._info.name, ())]
        return held.lod() if isinstance(held := self._held(), runtime.Tensor) else []

    def shape(self) -> list[int]:
        """Of what it holds, or else as the model declares it."""
        if self._is_input and (shape := self._predictor._reading().shapes.get(self._info.name)) is not None:
            return list(shape)
        if hasattr(held := self._held(), "lod"):  # a LoD tensor, of either library
            return list(held.shape())
        return list((self._info.shape or ()) if held is None else np.shape(held))

    def type(self) -> DataType:
        held = self._held()
        return data_type_of(dense(held.value).dtype if isinstance(held, runtime.Tensor) else self._info.dtype)


def create_predictor(config: Config) -> Predictor:
    """Load the model. No device is touched until the first run."""
    return Predictor(config)


class PredictorPool:
    """`size` predictors that share their weights and compiled code."""

    def __init__(self, config: Config, size: int = 1) -> None:
        if size < 1:
            raise Error(f"a pool needs at least one predictor, not {size}")
        first = Predictor(config)
        self._predictors = [first, *(first.clone() for _ in range(size - 1))]

    def retrieve(self, index: int) -> Predictor:
        if not 0 <= index < len(self._predictors):
            raise Error(f"there is no predictor {index} in a pool of {len(self._predictors)}")
        return self._predictors[index]

    retrive = retrieve  # Paddle 2's spelling

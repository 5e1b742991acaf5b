"""`paddle.jit.load`: a saved model as a layer to call."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

import numpy as np

from jaxexec._api.model import Model, load
from jaxexec._api.program import VariableInfo
from jaxexec._formats.files import Location, path_of
from jaxexec._formats.layouts import PROGRAM_SUFFIXES, WEIGHTS_SUFFIX
from jaxexec._formats.saved_model import stored_variables
from jaxexec.errors import Error, FeedError
from jaxexec.inference import real
from jaxexec.inference.helpers import EagerTensor, chosen_place
from jaxexec.inference.predictor import Engine
from jaxexec.inference.static import Program
from jaxexec.inference.tensors import handed, taken


@dataclass(frozen=True)
class _Method:
    """One saved function of a layer."""

    engine: Engine

    def __call__(self, *inputs: Any) -> Any:
        names = list(self.engine.inputs)
        if len(inputs) != len(names):
            raise FeedError(f"the layer takes a tensor for each of {names}, but got {len(inputs)}")
        paddle, place = real.imported(), self.engine.model.executor.place
        if paddle and paddle.is_grad_enabled() and not all(getattr(x, "stop_gradient", True) for x in inputs):
            raise Error("this layer is jaxexec's, and passes no gradient. Call it under paddle.no_grad().")
        results = self.engine.run({name: taken(x, place) for name, x in zip(names, inputs)})
        outputs = [handed(result, info.name, place) for info, result in zip(self.engine.model.outputs, results)]
        return outputs[0] if len(outputs) == 1 else outputs


class TranslatedLayer:
    """It has `forward`, and each other method that `paddle.jit.save` wrote. It is always in evaluation mode."""

    training = False

    def __init__(self, loaders: dict[str, Callable[[], Model]]) -> None:
        self._loaders = loaders
        self._methods: dict[str, _Method] = {}
        if "forward" in loaders:
            self._method("forward")

    def _method(self, name: str) -> _Method:
        """Each has weights of its own, so it is read only when it is first used."""
        if name not in self._loaders:
            raise Error(f"the layer was saved without {name!r}. Its methods are {sorted(self._loaders)}.")
        if name not in self._methods:
            self._methods.setdefault(name, _Method(Engine(self._loaders[name]())))
        return self._methods[name]

    def __getattr__(self, name: str) -> _Method:
        if name not in vars(self).get("_loaders", ()):
            raise AttributeError(f"a layer from jaxexec's stand-in for paddle.jit.load has no attribute {name!r}")
        return self._method(name)

    def forward(self, *inputs: Any) -> Any:
        """One output comes as a tensor, and several in a list."""
        return self._method("forward")(*inputs)

    def __call__(self, *inputs: Any) -> Any:
        return self.forward(*inputs)

    def eval(self) -> None:
        """It is in that mode already."""

    def train(self) -> NoReturn:
        raise Error(
            "a layer from jaxexec's stand-in for paddle.jit.load cannot be trained. "
            "Install a Paddle that reads its files, and run the script with `jaxexec exec --train`."
        )

    def set_state_dict(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise Error(
            "a layer from jaxexec's stand-in for paddle.jit.load keeps its saved weights. "
            "To run it with others, use jaxexec.load(path, params=...)."
        )

    set_dict = load_dict = set_state_dict

    def state_dict(self) -> dict[str, EagerTensor]:
        """Read-only copies of the weights of `forward`, under the layer's own keys if the files have them."""
        model = self._method("forward").engine.model
        source, weights = model.program._source, {}
        for found in stored_variables(source):
            weight = np.array(model.scope.var(found.name).get_tensor()).view(EagerTensor)
            weight.name, weight.flags.writeable = found.name, False
            weights[source.layer_names.get(found.name, found.name)] = weight
        return weights

    def parameters(self) -> list[EagerTensor]:
        return list(self.state_dict().values())

    def named_parameters(self) -> list[tuple[str, EagerTensor]]:
        return list(self.state_dict().items())

    def program(self, method_name: str = "forward") -> Program:
        program = self._method(method_name).engine.model.program
        return Program(program._data, program._source)

    def _input_spec(self, method_name: str = "forward") -> list[VariableInfo]:
        return list(self._method(method_name).engine.model.inputs)

    def _output_spec(self, method_name: str = "forward") -> list[VariableInfo]:
        return list(self._method(method_name).engine.model.outputs)


def load_layer(
    path: Location, model_filename: str | None = None, params_filename: str | None = None
) -> TranslatedLayer:
    """From a prefix, or anything else that `jaxexec.load` takes. As in Paddle, file names count only in a folder."""
    read = partial(load, place=chosen_place())
    if not isinstance(path, str | os.PathLike):
        return TranslatedLayer({"forward": partial(read, path)})
    prefix = path_of(path).absolute()  # a method may be read after the working folder has changed
    if prefix.is_dir() and not (_is_prefix(prefix) and not os.fsdecode(path).endswith(("/", os.sep))):
        program = prefix / model_filename if model_filename else os.path.join(prefix, "")
        weights = prefix / params_filename if params_filename else None
        return TranslatedLayer({"forward": partial(read, program, weights)})
    loaders: dict[str, Callable[[], Model]] = {}
    for file in prefix.parent.iterdir() if prefix.parent.is_dir() else ():
        owner, _, method = file.stem.rpartition(".")
        if owner == prefix.name and method.isidentifier() and file.suffix in PROGRAM_SUFFIXES:
            own = file.with_suffix(WEIGHTS_SUFFIX).exists()
            loaders[method] = partial(read, file.with_suffix(""), None if own else f"{prefix}{WEIGHTS_SUFFIX}")
    if _is_prefix(prefix) or not loaders:
        loaders["forward"] = partial(read, path)
    return TranslatedLayer(loaders)


def _is_prefix(path: os.PathLike[str]) -> bool:
    return any(os.path.isfile(os.fspath(path) + suffix) for suffix in PROGRAM_SUFFIXES)

"""Holding the parameters that a user gives, as a dict or a checkpoint, to what a program declares."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxexec._core.ir import Type
from jaxexec._core.text import listed
from jaxexec._core.values import Structured
from jaxexec._formats.checkpoints import Checkpoint, VariableName, load_checkpoint
from jaxexec._formats.files import Location
from jaxexec._formats.layer_names import match_layers
from jaxexec._formats.layouts import find_model
from jaxexec._formats.saved_model import SavedModel, read_info, read_program, read_stored, stored_variables
from jaxexec._formats.source import Declaration, Source
from jaxexec._formats.ssa import to_graph
from jaxexec._passes.dce import drop_unused_params, eliminate_dead_code
from jaxexec._runtime.feeds import convert_feed
from jaxexec.errors import FeedError

Params = Mapping[str, Any] | Location


def fit_params(source: Source, params: Params, outputs: Sequence[str]) -> dict[str, Any]:
    """Copies, by variable name and in the declared dtypes. Only weights that are not trained may be left out."""
    checkpoint = Checkpoint.of(params) if isinstance(params, Mapping) else load_checkpoint(params)
    stored = {found.name: found for found in stored_variables(source)}
    checkpoint.variable_names = match_layers(checkpoint, source.layer_names, stored)
    given = checkpoint.by_variable()
    floats = {name for name, found in stored.items() if jnp.issubdtype(found.type.dtype or bool, jnp.inexact)}
    trained = {name for name in floats if stored[name].trainable} or floats  # old files do not say
    if absent := trained - given.keys():
        region = drop_unused_params(eliminate_dead_code(to_graph(source, source.feeds, outputs).region))
        absent &= {param.name for param in region.params}
    keys = {name: key for key, name in checkpoint.variable_names.items() if key != name}
    unknown = [f"{keys[name]} ({name})" if name in keys else str(name) for name in given if name not in stored]
    if absent or unknown:
        lists = {"missing from params": sorted(absent), "not in the model": unknown}
        raise FeedError(
            "params do not match the model's weights:"
            + "".join(f"\n  {label}: {listed(names)}" for label, names in lists.items() if names)
            + "\nUse the checkpoint that the model was exported from, or rename or drop entries of its by_variable()."
        )
    return {name: _fitted(value, stored[name]) for name, value in given.items()}


def _fitted(value: Any, variable: Declaration) -> Any:
    declared = variable.type
    value = convert_feed(variable.name, value, Type(declared.kind, declared.dtype))
    if isinstance(value, Structured):
        return value
    if {value.shape, declared.shape} == {(), (1,)}:  # before Paddle 2.5 a scalar had the shape [1]
        value = value.reshape(declared.shape)
    is_scale = value.ndim == 2 and value.shape == (1, *(declared.shape or ()))  # as quantization stores it
    return np.array(value if is_scale else convert_feed(variable.name, value, declared))


def read_model_with(
    params: Params, path: Location, weights: Location | None, outputs: Sequence[str] | None
) -> SavedModel:
    """A saved model with other parameters. Its own weights are read only for what those leave out."""
    with find_model(path) as layout:
        data, source = read_program(layout.program)
        read_info(source, layout)
        fitted = fit_params(source, params, source.fetches if outputs is None else outputs)
        named = {str(name): name.layer_name for name in fitted if isinstance(name, VariableName)}
        source.layer_names = named | source.layer_names
        whole = len(fitted) == len(stored_variables(source))
        return SavedModel(data, source, fitted if whole else read_stored(source, layout, weights) | fitted)

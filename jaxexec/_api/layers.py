"""Reading a live `paddle.nn.Layer` as a model. Paddle is never imported here: the user has done that."""

import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jaxexec._api.params import Params, fit_params
from jaxexec._formats.saved_model import SavedModel, read_model
from jaxexec.errors import ProgramError


def read_layer(
    layer: Any, input_spec: Sequence[Any] | None, params: Params | None, outputs: Sequence[str] | None
) -> SavedModel:
    """Paddle exports it to a temporary folder. The layer keeps its mode."""
    modes = [(part, part.training) for part in layer.sublayers(include_self=True)]
    tracer = sys.modules["paddle"].base.framework._dygraph_tracer()
    was_training = tracer and tracer._train_mode
    with tempfile.TemporaryDirectory() as folder:
        try:
            layer.eval()
            sys.modules["paddle"].jit.save(layer, str(Path(folder, "inference")), input_spec=input_spec)
        except Exception as error:
            advice = "" if input_spec else " Give input_spec=[paddle.static.InputSpec(shape, dtype), ...]."
            raise ProgramError(f"Paddle cannot export this {type(layer).__name__}.{advice} It says: {error}") from error
        finally:
            for part, training in modes:
                part.training = training
            if tracer:
                tracer._train_mode = was_training
        saved = read_model(Path(folder, "inference"))
    source = saved.source
    source.layer_names |= {found.name: key for key, found in layer.state_dict().items() if found.name in saved.weights}
    given = {} if params is None else fit_params(source, params, source.fetches if outputs is None else outputs)
    return SavedModel(saved.program, source, saved.weights | given)

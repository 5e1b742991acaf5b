"""Run the programs of an unchanged Paddle training script on jaxexec, beside real Paddle."""

import os
from types import ModuleType

from jaxexec._api.paddle_objects import warn_in_script
from jaxexec.inference import deferred, predictor
from jaxexec.training import _dynamic, _loaders, _precision, _static, _summary, _translator

__all__ = ["install"]


def install(precision: str | None = None) -> None:
    """From now on, `paddle.static.Executor`, `paddle.jit.to_static` and predictors compute on jaxexec.

    The first two need Paddle 2.6, or 3.1 or later. With another release they stay on Paddle, with a RuntimeWarning.
    It does not import Paddle, so a script can still set Paddle's flags before it does. A second call adds no hooks.

    precision: "bfloat16" lets the products and convolutions of the first two round to that, and "float32" has them
        ignore an `auto_cast` that Paddle ignores. It holds for the processes that the script starts too.
    """
    if precision is not None:
        _precision.choose(precision)
    # Paddle's OpenMP threads would spin for 200 ms after each op. That takes the kernels' cores, and delays a fork.
    os.environ.setdefault("KMP_BLOCKTIME", "1")
    deferred.install().after_import(_hook)
    if _summary.note_predictor not in predictor.on_load:
        predictor.on_load.append(_summary.note_predictor)


def _hook(paddle: ModuleType) -> None:
    if not _dynamic.can_hook(paddle):
        _summary.note(_summary.Fact.OTHER_RELEASE, paddle.__version__)
        warn_in_script(_summary.of_other_release(paddle.__version__))
        return
    _static.install(paddle)
    _dynamic.install(paddle)
    _loaders.install()
    _precision.install(paddle)
    if _summary.is_kept():
        _translator.watch()

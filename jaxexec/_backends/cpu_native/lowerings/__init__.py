"""How each op becomes instructions. An op with no lowering here, or whose lowering declines, is traced for XLA."""

import functools
import importlib
import pkgutil
from collections.abc import Mapping

from jaxexec._core.ir import Op
from jaxexec._core.registry import importing

from .table import LOWERINGS, Lowering


@functools.cache
def lowerings() -> Mapping[str, Lowering]:
    """A model that comes from the disk cache needs none."""
    with importing():
        for module in pkgutil.iter_modules(__path__, f"{__name__}."):  # each adds to the table
            importlib.import_module(module.name)
    return LOWERINGS


def lowering_of(op: Op) -> Lowering | None:
    return lowerings().get(op.name)

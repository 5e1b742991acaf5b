"""How each op becomes instructions. An op with no lowering here, or whose lowering declines, is traced for XLA."""

import importlib
import pkgutil

from jaxexec._core.ir import Op

from .table import LOWERINGS, Lowering

for _module in pkgutil.iter_modules(__path__, f"{__name__}."):  # each adds to the table
    importlib.import_module(_module.name)


def lowering_of(op: Op) -> Lowering | None:
    return LOWERINGS.get(op.name)

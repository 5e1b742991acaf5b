"""What all GPUs and TPUs share. XLA chooses their layouts and calls their vendors' convolutions."""

from collections.abc import Sequence

from jaxexec._backends.interface import Backend
from jaxexec._passes.fold_batch_norm import FOLD_BATCH_NORM
from jaxexec._passes.manager import Pass
from jaxexec._passes.quantization import QUANTIZATION


class Accelerator(Backend):
    name = "XLA"
    runs_ahead = True

    def passes(self) -> Sequence[Pass]:
        return [QUANTIZATION, FOLD_BATCH_NORM]

    def matmul_precision(self, precision: str) -> str | None:
        # Accelerators round float32 products to fewer bits unless they are told not to.
        return "tensorfloat32" if precision == "tf32" else "highest"

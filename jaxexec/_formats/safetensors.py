"""Checkpoints in the safetensors format, as `paddle.save(..., safetensors=True)` and PaddleNLP write them."""

import numpy as np

from jaxexec._core.vartype import BFLOAT16, FLOAT8_E4M3, FLOAT8_E5M2
from jaxexec._formats.files import File
from jaxexec.errors import FileError

_DTYPES = {
    **{f"{kind.upper()}{8 * size}": np.dtype(f"{kind}{size}") for kind in "iuf" for size in (2, 4, 8)},
    "BOOL": np.dtype("bool"),
    "I8": np.dtype("int8"),
    "U8": np.dtype("uint8"),
    "U16": BFLOAT16,  # Paddle's way to spell it in NumPy
    "BF16": BFLOAT16,
    "F8_E4M3": FLOAT8_E4M3,
    "F8_E5M2": FLOAT8_E5M2,
    "C64": np.dtype("complex64"),
}


def read_safetensors(file: File) -> dict[str, np.ndarray]:
    """The library's own NumPy reader knows neither bfloat16 nor float8."""
    import safetensors

    try:
        tensors = dict(safetensors.deserialize(file.read()))
        if unknown := sorted({tensor["dtype"] for tensor in tensors.values()} - _DTYPES.keys()):
            raise FileError(f"cannot load {file.label}: Paddle has no element type {unknown[0]}. Save it with another.")
        return {
            name: np.frombuffer(tensor["data"], _DTYPES[tensor["dtype"]]).reshape(tensor["shape"])
            for name, tensor in sorted(tensors.items())
        }
    except (safetensors.SafetensorError, ValueError) as error:
        raise FileError(f"{file.label} is truncated or damaged ({error!s:.100}). Fetch it again.") from error

import numpy as np
from table import Row, floats

ROWS = {
    "rounding_to_half": Row(
        lambda p, x: [(x.astype(half).astype("float32") - x) / x for half in ("float16", "bfloat16")],
        np.float32([1.0009, -77.77, 3e-6, 0.3337, 6e4]),
    ),
    "cast": Row(lambda p, x: [x.astype(to) for to in ("float64", "float16", "int64", "bool")], floats(5), grad=True),
    "cast_what_does_not_fit": Row(
        lambda p, x: [x.astype(to) for to in ("uint8", "int32", "int64")], np.float32([-1.5, 300, np.nan, 3e9, np.inf])
    ),
    "cast_through_float8": Row(
        lambda p, x: [
            (x.astype(source).astype(narrow).astype("float32"))
            for narrow in ("float8_e4m3fn", "float8_e5m2")
            for source in ("float32", "float16")
        ],
        np.float32([0.3, -1.0625, 1.1875, 1e-3, 2e-5, 464, 465, -480, 61439, 61440, 65536, -np.inf, np.nan]),
        formats="pir",
    ),
    "cast_complex": Row(
        lambda p, x: [x.astype("float32"), x.astype("bool")], np.complex64([0, 2j, 1 - 1j]), formats="pir"
    ),
}

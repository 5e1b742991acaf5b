"""Rows for `translators/interpolation.py`."""

from typing import Any

from jaxexec.formats.table import Call, desc, pir


def _resize(call: Call) -> None:
    call.follow_release(scale_in_double=call.release >= (3, 3))


def _linear(call: Call) -> None:
    _resize(call)
    if call.release >= (3, 3):
        call.args["single_at_start"] = False


def _pir(kind: str, rule: str, **row: Any) -> None:
    for suffix in ("", "_grad"):
        pir(kind + suffix, rule + suffix, **row)


_SLOTS: dict[str, Any] = {"data_format": "data_layout", "scale_tensor": "Scale"}

for _method in ("nearest", "linear", "bilinear", "trilinear", "bicubic"):
    _name, _adapt = f"{_method}_interp", _linear if _method in ("linear", "trilinear") else _resize
    desc(_name, fixed={"interp_method": _method, "scale_sets_ratio": False}, **_SLOTS)
    desc(f"{_name}_v2", _name, fixed={"interp_method": _method}, adapt=_adapt, **_SLOTS)
    _pir(_name, _name, adapt=_adapt)

_pir("legacy_nearest_interp", "nearest_interp", fixed={"scale_sets_ratio": False})
_pir("legacy_bilinear_interp", "bilinear_interp", fixed={"scale_sets_ratio": False})
_pir("interp_antialias", "bicubic_interp", fixed={"antialias": True, "single_at_start": False}, adapt=_resize)

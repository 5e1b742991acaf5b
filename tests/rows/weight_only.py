"""Paddle quantizes on the CPU. The ops that read its result have only GPU kernels, so plain ops give their values."""

import numpy as np
from table import FORMATS, Row, floats, ints

from ._gpu_only import _append

WEIGHT = floats(192, 32, dtype="float16") * (np.arange(32) != 5).astype("float16")
X, BIAS = floats(2, 3, 128, dtype="float16"), floats(32, dtype="float16")


def quantize(p, weight, bits, arch, group):
    return p.nn.quant.weight_quantize(weight, f"weight_only_int{bits}", arch, **grouping(group))


def grouping(group):
    return {"group_size": group} if group > 0 else {}


def lossless(bits, group):
    """A weight that quantizing keeps exactly, with scales that differ by column and by group."""
    highest = 2 ** (bits - 1) - 1
    levels = ints(128, 32, low=-highest, high=highest + 1)
    levels[::64] = highest
    size = group if group > 0 else 128
    return (levels * 2.0 ** -ints(128 // size, 32, low=bits - 1, high=bits + 2).repeat(size, 0)).astype("float16")


def quantizing(bits, arch, group=-1):
    return Row(lambda p, w: quantize(p, w, bits, arch, group), WEIGHT, formats="pir" if group > 0 else FORMATS)


def dequantizing(bits, group=-1):
    def build(p, w):
        weight, scale = quantize(p, w, bits, 80, group)
        attrs = {"algo": f"weight_only_int{bits}"}
        attrs |= {"out_dtype": 4} if p.__version__.startswith("2.") else {"group_size": group}
        return _append(p, "weight_dequantize", {"x": weight, "scale": scale}, {"out": w}, attrs)["out"]

    return Row(build, lossless(bits, group), oracle=lambda p, w: p.assign(w), formats="pir" if group > 0 else FORMATS)


def linear(bits, arch, group=-1, biased=True):
    def build(p, x, w, bias):
        weight, scale = quantize(p, w, bits, arch, group)
        inputs = {"x": x, "weight": weight, "weight_scale": scale} | ({"bias": bias} if biased else {})
        attrs = {"weight_dtype": f"int{bits}", "arch": arch}
        attrs |= {} if p.__version__.startswith("2.") else {"group_size": group}
        return _append(p, "weight_only_linear", inputs, {"out": oracle(p, x, w, bias)}, attrs)["out"]

    def oracle(p, *given):
        x, w, bias = (z.astype("float32") for z in given)
        return (x @ w + bias * float(biased)).astype("float16")

    return Row(build, X, lossless(bits, group), BIAS, oracle=oracle, formats="pir" if group > 0 else FORMATS)


ROWS = {
    **{f"quantize_{bits}_sm{arch}": quantizing(bits, arch) for bits in (8, 4) for arch in (70, 80)},
    **{f"quantize_groups_sm{arch}": quantizing(8, arch, 64) for arch in (75, 86, 89, 90)},
    "quantize_4_short_group": quantizing(4, 80, 128),
    **{f"dequantize_{bits}": dequantizing(bits) for bits in (8, 4)},
    "dequantize_groups": dequantizing(4, 64),
    **{f"linear_{bits}_sm{arch}": linear(bits, arch) for bits in (8, 4) for arch in (70, 80)},
    "linear_groups": linear(8, 86, 64, biased=False),
}

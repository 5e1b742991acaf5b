"""Replacing channels-last ops of a training step by the forms in `ops/`."""

from dataclasses import replace

import numpy as np

from jaxexec._backends.cpu_xla import tuning
from jaxexec._backends.cpu_xla.forms import SMALL_MAX_POOL, arguments_for
from jaxexec._backends.cpu_xla.ops import gradients  # noqa: F401 (registers its ops)
from jaxexec._core.ir import Op, type_of
from jaxexec._core.registry import builtin
from jaxexec._core.traits import WINDOW, each
from jaxexec._passes.rewrite import Match, RewriteBuilder, float32_shape, require, rewrite


def _as(name: str, op: Op, *needed: str) -> Op:
    require(type_of(op["x"]).dtype == np.float32, "it is not in float32")
    require(all(op.args.get(word) is not None for word in needed), f"it lacks one of {', '.join(needed)}")
    return replace(op, rule=builtin(name), args=arguments_for(name, op))


@rewrite(Match("conv2d_grad", f"{WINDOW} out_grad dilations", data_format=["NHWC"]))
def conv_grad_by_taps(b: RewriteBuilder, grad: Op) -> Op:
    """XLA's own gradient is left for full filters over many channels, where it is fast."""
    _, inputs, height, width = float32_shape(grad, "filter", 4)
    require(height * width == 1 or height * width * inputs <= tuning.MAX_STEM_PRODUCTS, "it has a full filter")
    return _as("cpu.conv2d_grad", grad, "out_grad")


@rewrite(Match("conv2d_grad", f"{WINDOW} out_grad dilations groups", data_format=["NHWC"]))
def depthwise_grad_by_taps(b: RewriteBuilder, grad: Op) -> Op:
    outputs, inputs, _, _ = float32_shape(grad, "filter", 4)
    require(outputs == grad["groups"] != 1 and inputs == 1, "it is not depthwise")
    return _as("cpu.conv2d_grad", grad, "out_grad")


@rewrite(Match("pool2d_grad", f"{WINDOW} out out_grad exclusive", kernel_size=each(1, 2, 3), data_format=["NHWC"]))
def max_pool_grad_by_taps(b: RewriteBuilder, grad: Op) -> Op:
    return _as("cpu.max_pool2d_grad", grad, "out", "out_grad")


@rewrite(SMALL_MAX_POOL)
def trained_max_pool_by_taps(b: RewriteBuilder, pool: Op) -> Op:
    has_gradient = any(op.name == "pool2d_grad" for op in b.readers.get(pool.outputs[0], ()))
    require(has_gradient, "the program does not have its gradient")
    return _as("cpu.max_pool2d", pool)


REWRITES = (conv_grad_by_taps, depthwise_grad_by_taps, max_pool_grad_by_taps, trained_max_pool_by_taps)

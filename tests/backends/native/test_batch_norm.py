"""Batch norm's statistics, and the gradients that compute an activation's input again."""

from collections import Counter

import numpy as np
import pytest
from calls import Together
from native_fixtures import instruction_sets, kernels  # noqa: F401

from jaxexec._backends.cpu_native.fused_activations import fuse_activations
from jaxexec._core.ir import Op, Origin, Region, Type, Value
from jaxexec._core.registry import builtin
from jaxexec._passes.backward import split_backward
from jaxexec._passes.dce import eliminate_dead_code

FLOAT32 = np.dtype("float32")
ACTIVATIONS = {"relu": {}, "relu6": {}, "leaky_relu": {"negative_slope": 0.1}, "hardswish": {}, "swish": {}, "silu": {}}


class Step:
    """A forward pass, to which `backward` adds the grad ops. It serves `Together` as one call."""

    def __init__(self, shape=(3, 19, 5, 7)):
        self.random, self.shape = np.random.RandomState(0), shape
        self.ops, self.tape, self.results, self.feeds, self.weights = [], [], [], {}, {}

    def given(self, *shape, array=None):
        value = Value("given", Type(dtype=FLOAT32, shape=shape))
        self.feeds[value] = np.float32(self.random.uniform(-4, 4, shape) if array is None else array)
        return value

    def emit(self, name, shapes, /, **args):
        results = [Value(name, Type(dtype=FLOAT32, shape=shape)) for shape in shapes]
        self.ops.append(Op(builtin(name), args, tuple((result,) for result in results), Origin(name)))
        return results

    def norm(self, x):
        each = self.shape[1:2]
        weights = {name: self.given(*each) for name in ("mean", "variance", "scale", "bias")}
        out, *running, mean, inverse = self.emit("batch_norm", [self.shape, *[each] * 4], x=x, **weights)
        self.results += running
        saved = {"x": x, "saved_mean": mean, "saved_variance": inverse, "scale": weights["scale"]}
        self.tape.append(("batch_norm_grad", [self.shape, each, each], saved, 0))
        return out

    def activated(self, name, x, **attributes):
        (out,) = self.emit(name, [self.shape], x=x, **attributes)
        saved = {word: value for word, value in (("x", x), ("out", out)) if word in builtin(f"{name}_grad").params}
        self.tape.append((f"{name}_grad", [self.shape], saved | attributes, 0))
        return out

    def affine(self, x, sides=(1, 0), size=1):
        for name, side in zip(("multiply", "add"), sides):
            operands = {"xy"[side]: x, "yx"[side]: self.given(size)}
            (x,) = self.emit(name, [self.shape], **operands)
            self.tape.append((f"{name}_grad", [operands[word].type.shape for word in "xy"], operands, side))
        return x

    def backward(self, out):
        self.count, self.cotangent = len(self.results) + 1, self.given(*self.shape)
        self.results, self.grads = [*self.results, out], [self.cotangent]
        for name, shapes, saved, side in reversed(self.tape):
            grads = self.emit(name, shapes, **saved, out_grad=self.grads[-1])
            self.grads.append(grads.pop(side))
            self.results += grads
        self.results.append(self.grads[-1])
        return self

    def fused(self):
        region = Region(tuple(self.feeds), tuple(self.ops), tuple(self.results))
        return eliminate_dead_code(fuse_activations(region))

    def stored(self):
        """How many tensors that the forward pass computes are kept for the backward pass, or are its results."""
        forward, _ = split_backward(self.fused(), self.count, [self.cotangent])
        return sum(value.type.shape == self.shape for value in set(forward.results) - set(self.feeds))

    def run(self, **options):
        return Together([self], list(self.feeds), **options).run(list(self.feeds.values()))

    def assert_agrees(self):
        """The kernels and the new ops' own rules both give what the old ops do."""
        want, natively = self.run(), self.run(rewritten=True, native=True)
        self.ops = list(self.fused().ops)
        for got in natively, self.run():
            for pair in zip(got, want, strict=True):
                np.testing.assert_allclose(*pair, rtol=1e-5, atol=2e-6 * abs(pair[1]).max(), strict=True)


def grad_ops(step):
    return Counter(op.name for op in step.fused().ops if op.name.endswith("_grad"))


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_nothing_is_stored_between_a_norm_or_a_scale_and_its_activation(name, kernels):
    step = Step()
    x = step.activated(name, step.norm(step.given(*step.shape)), **ACTIVATIONS[name])
    step.backward(step.affine(step.activated(name, step.affine(x), **ACTIVATIONS[name]), sides=(0, 1)))
    assert grad_ops(step) == {"native.batch_norm_grad": 1, "native.scalar_affine_grad": 1}
    assert step.stored() == 2  # the input of the first scale, and the result
    step.assert_agrees()


@pytest.mark.parametrize("shape", [(9, 19), (2, 19, 11), (1, 19, 1, 1)])
def test_other_ranks_and_a_single_value(shape, kernels):
    step = Step(shape)
    x = step.activated("hardswish", step.norm(step.given(*shape)))
    step.backward(step.affine(step.activated("relu", step.affine(step.affine(x)))))
    assert grad_ops(step) == {"native.batch_norm_grad": 1, "native.scalar_affine_grad": 2}
    step.assert_agrees()


def test_an_empty_batch_keeps_the_statistics(kernels):
    """As on Paddle. A detector's head gets one from an image without objects."""
    step = Step((0, 19, 5, 7))
    step.backward(step.activated("relu", step.norm(step.given(*step.shape))))
    _, mean, variance, *_ = step.feeds.values()
    for results in step.run(), step.run(rewritten=True, native=True):
        np.testing.assert_array_equal(results[:2], [mean, variance])
        assert not any(np.any(grad) for grad in results[3:])


@pytest.mark.parametrize("read", range(1, 7))
def test_a_gradient_that_is_read_on_the_way_is_still_computed(read, kernels):
    step = Step()
    x = step.activated("relu", step.norm(step.given(*step.shape)))
    step.backward(step.affine(step.activated("hardswish", step.affine(x))))
    step.results.append(step.grads[read])
    step.assert_agrees()


def test_other_attributes_and_longer_scales_are_left_alone():
    step = Step()
    x = step.activated("relu6", step.norm(step.given(*step.shape)), threshold=2.0)
    step.backward(step.activated("hardswish", step.affine(x, size=7)))
    assert step.fused().ops == tuple(step.ops)


def test_branches_are_summed_in_one_pass(kernels):
    step = Step()
    total = step.norm(step.given(*step.shape))
    for _ in range(3):
        (total,) = step.emit("add", [step.shape], x=total, y=step.norm(step.given(*step.shape)))
    step.results.append(step.activated("hardswish", total))
    with kernels.profiling() as timings:
        np.asarray(step.run(native=True)[-1])
    ran = Counter(timing.kernel for timing in timings if timing.kernel != "map")
    assert ran == {"batch_statistics": 4, "batch_norm_sum": 1}


def test_statistics_do_not_cancel(instruction_sets):
    step = Step((150_001, 7))
    x = step.random.normal(0, 1, step.shape) + np.array([0, 1e4, 0, 0, 0, 0, 0])
    x[0, 2], x[:, 3], x[:, 4], x[77, 5], x[5, 6] = 1e5, 0.1, np.arange(len(x)), np.inf, 1e30
    x = x.astype("float32")
    lists = {name: step.given(7, array=np.zeros(7)) for name in ("mean", "variance")}
    step.results = step.emit("batch_norm", [None] * 3, x=step.given(*x.shape, array=x), momentum=0.0, **lists)
    with np.errstate(all="ignore"):
        want_mean, want_variance = x.mean(0, "float64"), np.float32(x.var(0, "float64"))
    for _ in instruction_sets():
        out, mean, variance = step.run(native=True)
        np.testing.assert_allclose(mean, want_mean, rtol=1e-5, atol=1e-6)
        np.testing.assert_allclose(variance, want_variance, rtol=1e-4)
        assert not out[:, 3].any()  # a constant channel stays on the kink of a ReLU


def test_the_gradient_of_a_sum_keeps_the_layout_of_its_terms(kernels):
    """A transpose of a term would count as a second reader, and the term would be stored."""
    step = Step()
    x, y = (
        step.emit("conv2d", [step.shape], x=step.given(*step.shape), filter=step.given(19, 19, 1, 1))[0] for _ in "xy"
    )
    x, y = step.norm(x), step.norm(y)
    (total,) = step.emit("add", [step.shape], x=x, y=y)
    step.results += [total, *step.emit("add_grad", [step.shape] * 2, x=x, y=y, out_grad=step.given(*step.shape))]
    with kernels.profiling() as timings:
        np.asarray(step.run(native=True, rewritten=True)[-1])
    assert "batch_norm_sum" in {timing.kernel for timing in timings}


@pytest.mark.parametrize("is_fixed", [False, True])
def test_a_frozen_norm_and_its_gradient_are_steps_of_the_convolutions(is_fixed, kernels):
    step = Step()
    frozen = {name: step.given(19, array=step.random.uniform(0.5, 2, 19)) for name in ("mean", "variance", "scale")}
    conv = {"x": step.given(*step.shape), "filter": step.given(19, 19, 1, 1)}
    (x,), (grad,) = (step.emit("conv2d", [step.shape], **conv) for _ in range(2))
    (out,) = step.emit("batch_norm_inference", [step.shape], x=x, **frozen)
    (x_grad,) = step.emit("batch_norm_inference_grad", [step.shape], x=x, out_grad=grad, **frozen)
    step.results += [step.emit("mean", [None], x=one, axis=(2, 3))[0] for one in (out, x_grad)]
    step.weights = {value: step.feeds.pop(value) for value in frozen.values() if is_fixed}
    with kernels.profiling() as timings:
        got = list(map(np.asarray, step.run(native=True, rewritten=True)))
    assert all(timing.work <= 19 for timing in timings if timing.op.startswith("batch_norm"))
    np.testing.assert_allclose(got, step.run(), atol=1e-4)


def test_a_learned_scale_is_rounded_before_its_shift_is_added(kernels):
    step = Step()
    step.backward(step.activated("relu", step.affine(step.given(*step.shape))))
    x, scale, shift, _ = step.feeds.values()
    assert grad_ops(step) == {"native.scalar_affine_grad": 1}
    np.testing.assert_array_equal(step.run(rewritten=True, native=True)[0], np.maximum(x * scale + shift, 0))

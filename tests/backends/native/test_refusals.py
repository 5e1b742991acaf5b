"""No program is refused because of a kernel: what the library would not run is left to XLA."""

import logging

import jax
import numpy as np
import pytest
from calls import Call, Together, draws, w
from native_cases import FEEDS, image
from programs import Builder
from test_lowerings import feed

from jaxexec._backends.cpu_native import lazy
from jaxexec._compiler.executable import Executable


def assert_as_eager(b, out, *inputs):
    (got,), (want,) = b.model(out)(*inputs), b.model(out, mode="eager")(*inputs)
    np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-5)


def filter_gradient():
    """Of so few pixels that the kernel's one part is the result, and the next op could be fused with it."""
    filter = w(5, 19, 3, 3)
    grad = Call("conv2d", x=image, filter=filter)
    return Call("conv2d_grad", results=(0, 1), x=image, filter=filter, out_grad=grad)


@pytest.mark.parametrize(
    ("name", "args"),
    [("scale", {"scale": 0.5}), ("clip", {"min": -1.0, "max": 1.0}), ("square", {}), ("add", {"y": w(5, 19, 3, 3)})],
)
def test_an_op_may_follow_a_kernel_that_takes_no_steps(name, args, caplog):
    random = np.random.RandomState(0)
    calls = draws(Call(name, x=filter_gradient(), **args), random)
    arrays = list(feed({"n": 2, "h": 6, "w": 7, "r": 8, "l": 8}, random))
    plain = Together(calls, FEEDS)
    caplog.set_level(logging.DEBUG, "jaxexec.native")
    assert not plain.differences(Together(calls, FEEDS, native=True).run(arrays), plain.run(arrays))
    assert "left to XLA" not in caplog.text


@pytest.mark.parametrize("rank", [7, 9, 11])
def test_a_transpose_may_have_any_number_of_axes(rank):
    b = Builder()
    x = b.op("softmax", {"X": b.input("x", (2**rank,))})
    x = b.op("reshape2", {"X": x}, (2,) * rank, shape=[2] * rank)
    out = b.op("transpose2", {"X": x}, axis=list(range(rank))[::-1])
    assert_as_eager(b, out, b.random.uniform(-9, 9, 2**rank).astype("float32"))


@pytest.mark.parametrize(("window", "stride"), [(1 << 20, 1 << 20), (2, 1 << 20)])
def test_a_pool_may_be_of_any_width(window, stride):
    b, shape = Builder(), (1, 1, 1, 1 << 21)
    out = b.op("pool2d", {"X": b.input("x", shape)}, pooling_type="max", ksize=[1, window], strides=[1, stride])
    assert_as_eager(b, out, b.random.uniform(-1, 1, shape).astype("float32"))


def test_a_sum_in_float64_is_left_to_xla():
    b = Builder()
    x = b.op("softmax", {"X": b.input("x", (3, 5))})
    (total,) = b.model(b.op("reduce_sum", {"X": x}, (3,), kind="float64", dim=[1], in_dtype=5, out_dtype=6))(
        np.zeros((3, 5), "float32")
    )
    np.testing.assert_array_equal(total, np.full(3, 5 * float(np.float32(0.2))), strict=True)


def small_network():
    b = Builder()
    x = b.op("relu", {"X": b.conv(b.input("x", (-1, 3, -1, -1)), 6)})
    x = b.op("pool2d", {"X": x}, pooling_type="avg", ksize=[2, 2], strides=[2, 2])
    return b, b.op("softmax", {"X": b.conv(b.op("concat", {"X": [x, x]}, (-1, 12, -1, -1), axis=1), 4, 1)}, axis=1)


@pytest.mark.parametrize("kernel", ["conv", "pool", "softmax"])
def test_whatever_the_library_refuses_is_left_to_xla(kernel, monkeypatch, caplog):
    own = lazy.refusal
    monkeypatch.setattr(lazy, "refusal", lambda one: "no" if one.kernel == kernel else own(one))
    caplog.set_level(logging.DEBUG, "jaxexec.native")
    b, out = small_network()
    assert_as_eager(b, out, b.random.uniform(-1, 1, (2, 3, 8, 10)).astype("float32"))
    assert f"the {kernel} kernel refuses it: no" in caplog.text


def test_a_shape_that_a_padded_executable_fails_on_is_compiled_exactly(monkeypatch):
    own, failed = Executable.__call__, []

    def call(executable, *args):
        if executable.crops:
            failed.append(executable)
            raise jax.errors.JaxRuntimeError("INVALID_ARGUMENT: invalid native program")
        return own(executable, *args)

    monkeypatch.setattr(Executable, "__call__", call)
    b, out = small_network()
    model, reference = b.model(out), b.model(out, mode="eager")
    for width in 8, 10, 12:
        x = b.random.uniform(-1, 1, (1, 3, 8, width)).astype("float32")
        np.testing.assert_allclose(model(x)[0], reference(x)[0], atol=1e-5)
    assert failed

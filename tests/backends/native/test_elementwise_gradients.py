"""What the lowerings of gradients and losses promise besides their values."""

from unittest import mock

import numpy as np
import pytest
from calls import Call, draws, w
from gradient_cases import bounded, part
from native_cases import conv, dense, row, text
from native_fixtures import instruction_sets, kernels  # noqa: F401
from test_kernels import SIZES, computed
from test_lowerings import feed, natively, traces

from jaxexec._backends.cpu_native import program
from jaxexec._backends.cpu_native.instructions import Step
from jaxexec._backends.cpu_native.lazy import Lazy
from jaxexec._backends.cpu_native.lowerings.reductions import reduced

ARRAYS = list(feed(SIZES, np.random.RandomState(0)))


def instructions_of(call, *ops):
    """Those that the ops of these types record."""
    with mock.patch.object(program, "encode", wraps=program.encode) as encode:
        assert traces(natively(draws(call, np.random.RandomState(0))), ARRAYS)
    return [one for made in encode.call_args_list for one in made.args[0].instructions if one.origin.type in ops]


@pytest.mark.parametrize("factor", [(1,), (21, 1, 1), (2, 21, 1, 1)])
def test_the_gradient_of_a_broadcast_factor_stores_no_product(factor, kernels):
    image = bounded(conv())
    call = Call("multiply_grad", x=w(*factor), y=image, out_grad=image)
    made = [one.kernel for one in instructions_of(Call("matmul", x=call, y=w(1, 2)), "multiply_grad")]
    assert made == ["map_sum"]


def test_the_gradients_of_slices_are_not_filled_or_added(kernels):
    call = Call("add_n", inputs=tuple(part(n, n + 1) for n in (2, 0, 1)))
    made = instructions_of(call, "slice_grad", "add_n", "tanh")
    assert {step.kind for one in made for step in one.steps} == {"tanh"}
    assert all(any(one.inputs[0].strides) for one in made)


@pytest.mark.parametrize("shape", [(3_000_001, 1), (70_001, 37), (300, 1100)])
def test_a_long_sum_of_products_keeps_its_digits(shape, instruction_sets):
    x, y = np.random.RandomState(0).uniform(1, 2, (2, *shape)).astype("float32")
    for _ in instruction_sets():
        (got,) = computed(reduced(Lazy.of(x).then(Step("multiply", (Lazy.of(y),))), [0], "mean"))
        np.testing.assert_allclose(got[0], (x.astype(float) * y).mean(0), rtol=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (Call("bce_loss", x=bounded(dense(outputs=37)), label=text), "a probability is out of range"),
        (
            Call(
                "accuracy",
                indices=Call("cast", x=dense(row), dtype=np.dtype("int64")),
                label=Call("cast", x=Call("min", x=dense(row), axis=(1,)), dtype=np.dtype("int64")),
            ),
            "a label is negative",
        ),
    ],
)
def test_a_kernel_checks_what_the_rule_does(call, message, kernels):
    assert "ensure" in {one.kernel for one in instructions_of(call, call.name)}
    with pytest.raises(AssertionError, match=message):
        natively(draws(call, np.random.RandomState(0))).run(ARRAYS)

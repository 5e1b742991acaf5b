"""Dynamic-graph scripts, run by a Python that has Paddle: `dynamic_graphs.py FOLDER NAME...`.

Each runs on Paddle alone, and then again once `jaxexec.training.install()` has been called. Its outcome goes to a file.
"""

import sys
import traceback
import warnings
from pathlib import Path

import jaxexec  # isort: skip
import jax
import numpy as np
import paddle
import pytest
from paddle import nn

import jaxexec.training
from jaxexec.rules import Array
from jaxexec.training._dynamic_passes import Passes


@jaxexec.rule("softsign")
def softsign(x: Array) -> Array:
    raise jaxexec.OpError("it is refused")


def tensor(seed, *shape, varies=False):
    return paddle.to_tensor(np.random.RandomState(seed).randn(*shape).astype("float32"), stop_gradient=not varies)


def filled(layer):
    for seed, parameter in enumerate(layer.parameters()):
        if parameter.ndim > 1:
            parameter.set_value(0.3 * tensor(seed, *parameter.shape))
    return layer


def gradients(*tensors):
    return [np.zeros(0) if found.grad is None else found.grad.numpy() for found in tensors]


def statistics_and_modes():
    """Two calls come before one backward pass, gradients accumulate, and one weight is frozen."""
    net = filled(nn.Sequential(nn.Conv2D(2, 3, 3), nn.BatchNorm2D(3), nn.Tanh(), nn.Flatten(), nn.Linear(12, 2)))
    net[4].weight.stop_gradient = True
    net, x = paddle.jit.to_static(net, full_graph=True), tensor(1, 4, 2, 4, 4, varies=True)
    optimizer = paddle.optimizer.SGD(0.1, parameters=net.parameters())
    for _ in range(2):
        (net(x) * net(2 * x)).mean().backward()
    found = gradients(x, *net.parameters())
    optimizer.step()
    with paddle.no_grad():
        found.append(net(x))
    net.eval()
    return [*found, net(x), *net.state_dict().values()]


def loss_of_any_length():
    """With Paddle's default translator. The loss is scaled, and the gradients accumulate."""
    net, found = filled(nn.Linear(3, 2)), []
    loss_of = paddle.jit.to_static(lambda x: paddle.tanh(net(x)).mean())
    for length in (2, 5, 7):
        loss = loss_of(tensor(length, 2, length, 3))
        (loss / length).backward()
        found += [loss, *gradients(*net.parameters())]
    return found


def several_results():
    """One has no gradient, one is not used, and one is changed in place afterwards. An input is a strided view."""

    def function(x, y):
        return paddle.exp(x), x.argmax(), x * y, y + 1

    x, y = tensor(1, 2, 3, varies=True), tensor(2, 3, 2).transpose([1, 0])
    first, index, _, last = paddle.jit.to_static(function, full_graph=True)(x, y)
    last.scale_(2.0)
    first.sum().backward()
    return [first, index, last, y, *gradients(x), [index.stop_gradient, first.stop_gradient]]


def control_flow():
    """No gradient goes through the loop, since Paddle 3.3.1 itself fails on that."""

    def function(x):
        largest = x.detach().abs().max()
        while largest > 1:
            largest = largest / 2
        x = x * largest
        if x.mean() > 0:  # noqa: SIM108
            y = x * x
        else:
            y = paddle.sin(x)
        return y

    converted, found = paddle.jit.to_static(function, full_graph=True), []
    for values in ([3.0, 5.0], [-1.5, 0.5]):
        x = paddle.to_tensor(values, stop_gradient=False)
        (y := converted(x)).sum().backward()
        found += [y, *gradients(x)]
    return found


def buffers():
    class Counter(nn.Layer):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", paddle.ones([2]))

        def forward(self, x):
            paddle.assign(self.total + x, self.total)
            return self.total * 2

    net = paddle.jit.to_static(Counter(), full_graph=True)
    return [net(tensor(1, 2)), net(tensor(2, 2)), net.total]


def dropout():
    """The draws are not Paddle's, but the seed repeats them and the backward pass uses the same."""
    net, x = paddle.jit.to_static(nn.Dropout(0.5), full_graph=True), tensor(1, 200, varies=True)
    paddle.seed(3)
    first, second = net(x), net(x)
    paddle.seed(3)
    first.sum().backward()
    return [first - net(x), first - x * x.grad, bool((first != second).any())]


def stays_on_paddle():
    """Its activation's rule refuses, as if there were none."""
    net = paddle.jit.to_static(filled(nn.Sequential(nn.Linear(3, 2), nn.Softsign())), full_graph=True)
    return [net(tensor(seed, 2, 3)) for seed in range(2)]


def live_layer():
    net = filled(nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1D(4), nn.Dropout(0.5), nn.Linear(4, 2)))
    model, x = jaxexec.load(net, input_spec=[paddle.static.InputSpec([None, 3], "float32")]), tensor(1, 5, 3)
    assert all(part.training for part in net.sublayers(include_self=True))
    net.eval()
    np.testing.assert_allclose(model(x.numpy())[0], net(x).numpy(), atol=1e-5)
    fn, params = model.to_jax()
    params = jax.tree.map(lambda value: np.array(value) + 0.25, params)
    net.set_state_dict(params, use_structured_name=False)
    np.testing.assert_allclose(fn(params, x.numpy())[0], net(x).numpy(), atol=1e-5)
    jaxexec.save_checkpoint(model.to_jax()[1], path := str(FOLDER / "first.pdparams"))
    net.set_state_dict(paddle.load(path))
    np.testing.assert_allclose(model(x.numpy())[0], net(x).numpy(), atol=1e-5)


def beyond_one_backward_pass():
    """Paddle's own programs crash on these, or leave a gradient out."""

    def squares(x):
        return (x * x).sum()

    function, x = paddle.jit.to_static(squares, full_graph=True), tensor(1, 3, varies=True)
    (loss := function(x)).backward(retain_graph=True)
    with pytest.raises(Exception, match="a second backward pass cannot"):
        loss.backward()
    with pytest.raises(Exception, match="create_graph=True cannot"):
        paddle.grad(function(x), x, create_graph=True)
    x.clear_grad()
    function(x).backward()
    np.testing.assert_allclose(x.grad.numpy(), 2 * x.numpy(), 1e-6)


def compare(name, expected):
    runs.clear()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = globals()[name]()
    refusals = [str(warning.message) for warning in caught if "stays on Paddle" in str(warning.message)]
    if name == "stays_on_paddle":
        assert len(refusals) == 1 and "softsign" in refusals[0], refusals
    else:
        assert runs and not refusals, refusals
    for number, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        np.testing.assert_allclose(np.array(ours), np.array(theirs), 1e-4, 1e-5, err_msg=f"result {number}")


if __name__ == "__main__":
    FOLDER, names = Path(sys.argv[1]), sys.argv[2:]
    on_paddle = {name: globals()[name]() for name in names if name not in ("live_layer", "beyond_one_backward_pass")}
    jaxexec.training.install()
    runs, run = [], Passes.run
    Passes.run = lambda *args: runs.append(args) or run(*args)
    for name in names:
        try:
            compare(name, on_paddle[name]) if name in on_paddle else globals()[name]()
            outcome = "passed"
        except Exception:
            outcome = traceback.format_exc()
        (FOLDER / name).write_text(outcome)

"""Dynamic-graph scripts, run by a Python that has Paddle: `dynamic_graphs.py FOLDER NAME...`.

Each runs on Paddle alone, and then again once `jaxexec.training.install()` has been called. Its outcome goes to a file.
"""

import gc
import os
import sys
import traceback
import warnings
import weakref
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

import jaxexec  # isort: skip
import jax
import numpy as np
import paddle
import pytest
from paddle import nn
from paddle.distributed.fleet.utils import recompute
from paddle.jit.sot.opcode_translator.executor.executor_cache import OpcodeExecutorCache

import jaxexec.training
from jaxexec import demo
from jaxexec._backends.cpu_native.library import library
from jaxexec._backends.cpu_native.precision import MIN_RATE
from jaxexec.rules import Array
from jaxexec.training import _dynamic
from jaxexec.training._dynamic_passes import Passes

IS_PIR = paddle.__version__ >= "3"
ONLY_ON_JAXEXEC = (
    "live_layer",
    "beyond_one_backward_pass",
    "freeing",
    "devices",
    "recomputing_keeps_less",
    "workers",
    "auto_cast",
)
REFUSALS = {"stays_on_paddle": "softsign", "shared_memory": "share their memory", "recomputing_dropout": "random"}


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
    net, found = filled(nn.Sequential(nn.Linear(3, 2), *(nn.Tanh() for _ in range(10)))), []  # not a small graph
    loss_of = paddle.jit.to_static(lambda x: net(x).mean())
    for length in (2, 5, 7):
        loss = loss_of(tensor(length, 2, length, 3))
        (loss / length).backward()
        found += [loss, *gradients(*net.parameters())]
    return found


class Reader(nn.Layer):
    """It reads its sizes, so each translation has other constants or computes them."""

    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2D(4, 4, 3, (2, 1), 1, groups=4), nn.BatchNorm2D(4)
        self.factor = self.create_parameter([1], default_initializer=nn.initializer.Constant(0.7))
        self.dense = nn.Linear(4, 6)

    def forward(self, x):
        x = nn.functional.hardswish(self.factor * (self.norm(self.conv(x)) + x[:, :, ::2]))
        rows = nn.functional.adaptive_avg_pool2d(x, [1, 5]).flatten(2).transpose([0, 2, 1])
        return self.dense(rows).reshape([rows.shape[0], 5, 2, 3]).tanh()


def retranslation():
    """Under either translator, only the first shape is compiled for."""
    found = []
    for full_graph in True, False:
        net, compiled = paddle.jit.to_static(filled(Reader()), full_graph=full_graph), []
        for batch, height in (4, 8), (3, 4), (2, 12):
            x = tensor(height, batch, 4, height, 10, varies=True)
            (net(x) * tensor(1, batch, 5, 2, 3)).sum().backward()
            found += gradients(x, net.conv.weight, net.factor, *net.dense.parameters())
            compiled.append(runs and runs[-1].target.cache.info().compiles)
        assert len(set(compiled)) == 1, compiled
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


def small_graphs():
    """Paddle runs them dynamically, so they write in place, and train after a first call under `no_grad`."""
    net, total = filled(nn.Linear(3, 2)), paddle.zeros([2])

    @paddle.jit.to_static
    def function(x):
        total.add_(x[0, :2])
        return net(x).sum()

    with paddle.no_grad():
        function(tensor(1, 4, 3))
    function(tensor(2, 4, 3)).backward()
    return [total, *gradients(*net.parameters())]


class Heads(nn.Layer):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(3, 3), nn.Linear(3, 2)

    def forward(self, x):
        hidden = paddle.tanh(self.first(x))
        return hidden * 2, self.second(hidden)


def heads():
    return paddle.jit.to_static(filled(Heads()), full_graph=True)


def hooks():
    """On an output, an input and a weight."""
    net, x = heads(), tensor(1, 4, 3, varies=True)
    one, other = net(x)
    for factor, hooked in enumerate([other, x, net.first.weight], 2):
        hooked.register_hook(lambda gradient, factor=factor: -factor * gradient)
    (one.sum() + other.square().sum()).backward()
    return gradients(x, *net.parameters())


def some_gradients():
    """`paddle.grad` leaves each `grad` alone, also where an output is not used."""
    net, x = heads(), tensor(1, 4, 3, varies=True)
    found = paddle.grad(net(x)[1].sum(), x)
    found += paddle.grad(net(net(x)[0])[1].sum(), [net.first.weight, net.second.bias])
    found += paddle.grad(net(x)[0].sum(), net.first.bias, no_grad_vars=[x])
    return found + gradients(x, *net.parameters())


def second_order():
    """Paddle takes the gradient for a constant, and does not say so."""
    net, x = heads(), tensor(1, 4, 3, varies=True)
    with pytest.warns(RuntimeWarning, match="create_graph=True has no effect") if runs is not None else nullcontext():
        (slope,) = paddle.grad(net(x)[1].sum(), x, create_graph=True)
    (slope.square().sum() + net(x)[1].sum()).backward()
    return [slope, *gradients(*net.parameters())]


def unused_input():
    """Its gradient is zero rather than None, so an optimizer still decays the weights before it."""

    def function(x, y):
        return x * y.detach()

    converted, x, y = paddle.jit.to_static(function, full_graph=True), *(tensor(n, 3, varies=True) for n in (1, 2))
    converted(x, y).sum().backward()
    with paddle.no_grad():
        return [*gradients(x, y), converted(x, y).stop_gradient]


def negating_first(x, y):
    paddle.assign(x * paddle.to_tensor([-1.0, 1.0, 1.0, 1.0]), x)
    return x.sum() + y[-1]


def views():
    """A write reaches a contiguous view's base, but no strided view's."""
    converted, table = paddle.jit.to_static(negating_first, full_graph=True), tensor(1, 4, 4)
    return [converted(view, tensor(2, 4)) for view in (table[:, 2], table[1], table.flatten()[1::4])] + [table]


def shared_memory():
    """The two inputs are one buffer."""
    x = tensor(1, 4)
    return [paddle.jit.to_static(negating_first, full_graph=True)(x, x.detach()), x]


def step_between_the_passes():
    """As in a GAN. The second backward pass reads the new weights."""
    net = filled(nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 2)))

    def loss_of(layer, x):
        return layer(x).square().sum()

    converted = paddle.jit.to_static(loss_of, full_graph=True)
    optimizer = paddle.optimizer.SGD(0.1, parameters=net.parameters())
    first, second = converted(net, tensor(1, 4, 3)), converted(net, tensor(2, 4, 3))
    first.backward()
    optimizer.step()
    optimizer.clear_grad()
    (2 * second).backward()
    return gradients(*net.parameters())


def freeing():
    """The activations go with the backward pass though the loss stays, and with the loss if there is no such pass."""
    net, x, held, own = heads(), tensor(1, 4, 3, varies=True), [], Passes.run

    def run(*args):
        forward = own(*args)
        held.append(weakref.ref(forward.backward))
        return forward

    def tensor_of(array, *args, own=_dynamic.tensor_of):
        held.append(weakref.ref(array))
        return own(array, *args)

    with mock.patch.object(Passes, "run", run):
        losses = [net(x)[1].sum() for _ in range(3)]
    assert all(found() is not None for found in held)
    losses[0].backward()
    with mock.patch.object(_dynamic, "tensor_of", tensor_of):  # nobody asks for these gradients but the first
        paddle.grad(losses[1], x)
    del losses[2]
    assert len(held) == 8 and all(found() is None for found in held)


def devices():
    """A program runs on Paddle's device, whichever JAX prefers."""
    function, x = paddle.jit.to_static(negating_first, full_graph=True), tensor(1, 4)
    _dynamic._target_for.cache_clear()
    with mock.patch("jaxexec._compiler.target.places", return_value=[jaxexec.CUDAPlace(0), jaxexec.CPUPlace()]):
        function(x, tensor(2, 4))
    assert runs[-1].target.place == jaxexec.CPUPlace()
    with (
        mock.patch.object(paddle, "get_device", return_value="gpu:99"),
        pytest.warns(RuntimeWarning, match=r"stays on Paddle: CUDAPlace\(99\) is not available"),
    ):
        function(x, tensor(2, 4))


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
    """Paddle's own programs fail on it too."""

    def squares(x):
        return (x * x).sum()

    function, x = paddle.jit.to_static(squares, full_graph=True), tensor(1, 3, varies=True)
    (loss := function(x)).backward(retain_graph=True)
    with pytest.raises(Exception, match="a second backward pass cannot"):
        loss.backward()
    x.clear_grad()
    function(x).backward()
    np.testing.assert_allclose(x.grad.numpy(), 2 * x.numpy(), 1e-6)


class Blocks(nn.Layer):
    def __init__(self, recomputes=True, rate=0.0):
        super().__init__()
        self.recomputes, self.blocks = recomputes, nn.LayerList()
        for _ in range(3):
            wide = nn.Conv2D(4, 16, 3, padding=1), nn.BatchNorm2D(16), nn.Tanh(), nn.Dropout(rate)
            self.blocks.append(nn.Sequential(*wide, nn.Conv2D(16, 4, 1), *(nn.Tanh() for _ in range(6))))

    def forward(self, x):
        for block in self.blocks:
            x = x + (recompute(block, x) if self.recomputes else block(x))
        return x


def recomputing():
    """In one program, Paddle updates the statistics once. Its default translator leaves the blocks to run twice."""
    found = []
    for is_whole in [False, True] if IS_PIR else [False]:  # Paddle 2.6 cannot make one program of it
        net, x = paddle.jit.to_static(filled(Blocks()), full_graph=is_whole), tensor(1, 2, 4, 5, 5, varies=True)
        (loss := net(x).square().mean()).backward()
        found += [loss, *gradients(x, *net.parameters()), *net.state_dict().values()]
    return found


def recomputing_dropout():
    """The default translator leaves the second run to Paddle, so Paddle must draw for the first too."""
    net, x = paddle.jit.to_static(filled(Blocks(rate=0.5)), full_graph=False), tensor(1, 2, 4, 5, 5, varies=True)
    paddle.seed(5)
    (loss := net(x).square().mean()).backward()
    return [loss, *gradients(x)]


def recomputing_keeps_less():
    """Dropout draws the same mask again, so the gradients are those of a network that keeps everything."""

    def step(recomputes):
        net, x = filled(Blocks(recomputes, rate=0.5)), tensor(1, 2, 4, 24, 24, varies=True)
        paddle.seed(5)
        with mock.patch.object(Passes, "_pull_back", autospec=True, side_effect=Passes._pull_back) as pull_back:
            paddle.jit.to_static(net, full_graph=True)(x).square().mean().backward()
        kept = [array for call in pull_back.call_args_list for array in call.args[1]]
        return gradients(x, *net.parameters()), sum(array.nbytes for array in kept) / x.numpy().nbytes

    if IS_PIR:
        (found, kept), (expected, all_kept) = step(True), step(False)
        for ours, theirs in zip(found, expected, strict=True):
            np.testing.assert_allclose(ours, theirs, 1e-4, 1e-6)
        assert kept < all_kept / 4, (kept, all_kept)


class Rows(paddle.io.Dataset):
    def __init__(self, read):
        self.read = read

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return np.float32(self.read()) * np.ones(3, "float32"), np.zeros(2, "float32")


def workers():
    """They start without JAX's warning, unless a thread is in JAX. They can call a model. Their own JAX warns."""

    def own_jax():
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            jax.jit(lambda x: x + 1).trace(0)
        return any("runs JAX code" in str(warning.message) for warning in caught)

    def epoch(read, **options):
        return [float(x.mean()) for x, _ in paddle.io.DataLoader(Rows(read), batch_size=2, num_workers=2, **options)]

    net, model = paddle.jit.to_static(nn.Linear(3, 2), full_graph=True), jaxexec.load(demo.folder())
    images, fitted = demo.samples().images[:1], paddle.Model(net, paddle.static.InputSpec([None, 3], name="x"))
    fitted.prepare(paddle.optimizer.SGD(0.1, parameters=net.parameters()), nn.MSELoss())
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fitted.fit(Rows(lambda: 1), batch_size=2, epochs=2, num_workers=2, verbose=0)
        assert epoch(lambda: gc.get_freeze_count() > 0, persistent_workers=True) == epoch(own_jax) == [1, 1]
        assert epoch(lambda: model(images)[0].argmax()) == [model(images)[0].argmax()] * 2
    assert not [warning for warning in caught if "JAX" in str(warning.message)]
    with pytest.warns(RuntimeWarning, match="JAX is multithreaded"):
        jax.make_jaxpr(lambda: epoch(lambda: 1) and None)()


class Dense(nn.Layer):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(64, 64), *(nn.Softplus() for _ in range(10)), nn.Linear(64, 64))

    def forward(self, x):
        return self.layers(x)


class Uncast(Dense):
    def forward(self, x):
        with paddle.amp.auto_cast(False):
            return self.layers(x)


class Cast(Dense):
    def forward(self, x):
        with paddle.amp.auto_cast(dtype="bfloat16"):
            return self.layers(x)


def auto_cast():
    """The result and each gradient are rounded where the script asks for bfloat16, and nowhere else."""

    def step(net):
        x, scaler = tensor(1, 64, 64, varies=True), paddle.amp.GradScaler()
        net.clear_gradients()
        scaler.scale((y := net(x)).square().mean()).backward()
        assert y.dtype == paddle.float32
        return [y.numpy(), *gradients(x, net.layers[0].weight, net.layers[-1].weight)]

    def is_rounded(net, **options):
        runs.clear()
        with paddle.amp.auto_cast(**options) if options else nullcontext():
            errors = [np.abs(ours - exact).max() / np.abs(exact).max() for ours, exact in zip(step(net), expected)]
        assert runs and (max(errors) < 1e-5 or 1e-4 < min(errors) <= max(errors) < 3e-2), errors
        return max(errors) > 1e-5

    def converted(kind, is_whole=True):
        return paddle.jit.to_static(filled(kind()), full_graph=is_whole)

    expected, net, half = step(filled(Dense())), converted(Dense), {"dtype": "bfloat16"}
    is_faster = bool((dot := library().dot_of("bfloat16")) and dot.rate >= MIN_RATE)
    with pytest.warns(RuntimeWarning, match="auto_cast acts only in to_static programs"):
        assert is_rounded(net, **half) == is_rounded(converted(Dense, is_whole=False), **half) == is_faster
    assert is_rounded(paddle.amp.decorate(net, level="O2", **half), level="O2", **half) == is_faster
    assert not is_rounded(net) and not is_rounded(net, dtype="float16") and not is_rounded(net, enable=False, **half)
    assert not is_rounded(net, custom_black_list=["matmul_v2"], **half)
    if IS_PIR:  # Paddle 2.6 ignores an `auto_cast` inside a program on every device
        assert not is_rounded(converted(Uncast), **half) and is_rounded(converted(Cast)) == is_faster
    with mock.patch.dict(os.environ):
        jaxexec.training.install(precision="bfloat16")
        assert is_rounded(net) == is_faster
        jaxexec.training.install(precision="float32")
        assert not is_rounded(net, **half)


def compare(name, expected):
    runs.clear()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = globals()[name]()
    refusals = [str(warning.message) for warning in caught if "stays on Paddle" in str(warning.message)]
    if name in REFUSALS:
        assert len(refusals) == 1 and REFUSALS[name] in refusals[0], refusals
    else:
        assert bool(runs) == (name != "small_graphs") and not refusals, refusals
    for number, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        np.testing.assert_allclose(np.array(ours), np.array(theirs), 1e-4, 1e-5, err_msg=f"result {number}")


if __name__ == "__main__":
    FOLDER, names = Path(sys.argv[1]), sys.argv[2:]
    runs = None
    on_paddle = {name: globals()[name]() for name in names if name not in ONLY_ON_JAXEXEC}
    OpcodeExecutorCache().clear()  # or else SOT would remember its choices, and the shapes that it has seen
    jaxexec.training.install()
    runs, run = [], Passes.run
    Passes.run = lambda passes, *args: runs.append(passes) or run(passes, *args)
    for name in names:
        try:
            compare(name, on_paddle[name]) if name in on_paddle else globals()[name]()
            outcome = "passed"
        except (Exception, pytest.fail.Exception):
            outcome = traceback.format_exc()
        (FOLDER / name).write_text(outcome)

"""Static-graph scripts that run on Paddle and then with `jaxexec.training`. `test_static_training.py` starts this."""

import contextlib
import json
import signal
import sys
import traceback
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import jaxexec
from jaxexec._backends.cpu_native.library import Library
from jaxexec.training import _static

jaxexec.training.install()
assert "paddle" not in sys.modules

import paddle  # noqa: E402
from paddle import nn, static  # noqa: E402

IS_PIR = paddle.__version__ >= "3"
CPU = paddle.CPUPlace()
RANDOM = np.random.RandomState(0)
BATCH = {"x": RANDOM.rand(8, 3).astype("float32"), "y": RANDOM.rand(8, 2).astype("float32")}
ROWS = {"x": BATCH["x"]}


@contextlib.contextmanager
def afresh():
    with (
        static.program_guard(static.Program(), static.Program()),
        static.scope_guard(static.Scope()),
        paddle.utils.unique_name.guard(),
        jaxexec.scope_guard(jaxexec.Scope()),
    ):
        paddle.seed(1)
        yield


@contextlib.contextmanager
def on_paddle():
    with mock.patch.object(_static._Engine, "run", lambda self, *args: self._own.run(*args)):
        yield


@contextlib.contextmanager
def on_jaxexec():
    """Paddle's engine must be left nothing that is fed."""
    engine = paddle.base.executor._StandaloneExecutor
    with mock.patch.object(engine, "run", autospec=True, side_effect=engine.run) as run:
        yield
    assert not any(call.args[1] for call in run.call_args_list)


def as_on_paddle(script):
    def compare(folder):
        with afresh(), on_paddle():
            want = script(folder / "paddle")
        with afresh(), on_jaxexec():
            got = script(folder / "jaxexec")
        for one, other in zip(got, want, strict=True):
            np.testing.assert_allclose(one, other, rtol=2e-4, atol=1e-5, strict=True)

    return compare


def started():
    exe = static.Executor(CPU)
    exe.run(static.default_startup_program())
    return exe


def linear():
    x = static.data("x", [-1, 3])
    return x, nn.Linear(3, 2, weight_attr="w", bias_attr="b")(x)


def weight(name="w"):
    return static.global_scope().find_var(name).get_tensor()


@as_on_paddle
def one_scope(folder):
    _, out = linear()
    loss = nn.functional.mse_loss(out, static.data("y", [-1, 2]))
    schedule = paddle.optimizer.lr.StepDecay(0.1, 1, 0.5)
    paddle.optimizer.Adam(schedule).minimize(loss)
    exe, main, seen = started(), static.default_main_program(), []
    held = weight()

    def step(program=main):
        seen.extend([*exe.run(program, BATCH, [loss]), np.array(held)])
        schedule.step()

    step()
    static.save(main, str(folder / "first"))
    step(main if IS_PIR else static.CompiledProgram(main))
    held.set(np.ones((3, 2), "float32"), CPU)
    step()
    static.load(main, str(folder / "first"), exe)
    step()
    state = static.load_program_state(str(folder / "first"))
    static.set_program_state(main, state | {"b": np.full(2, 5, "float32")})
    step()
    seen.append(np.array(main.state_dict("param", static.global_scope())["w"]))
    with static.scope_guard(static.Scope()):
        exe.run(static.default_startup_program())
        step()
    step()
    return seen


def normalized_step():
    """A frozen layer, batch norm's statistics, and an optimizer. Gives a step, and a run that only evaluates."""
    frozen = paddle.ParamAttr("frozen", trainable=False)
    hidden = nn.Linear(3, 3, weight_attr=frozen)(static.data("x", [-1, 3]))
    out = nn.Linear(3, 2, weight_attr="w", bias_attr="b")(nn.BatchNorm1D(3)(hidden))
    loss, main = nn.functional.mse_loss(out, static.data("y", [-1, 2])), static.default_main_program()
    paddle.optimizer.Momentum(0.1).minimize(loss)
    exe = started()
    with static.program_guard(test := static.Program(), static.Program()):
        _, predicted = linear()
    return lambda: exe.run(main, BATCH, [loss]), lambda: exe.run(test, ROWS, [predicted])


def all_variables():
    names = (one.name for one in static.default_main_program().list_vars() if one.persistable)
    return [np.array(weight(name)) for name in sorted(set(names) - {"feed", "fetch"})]


@as_on_paddle
def a_large_frozen_weight(folder):
    """It is known only by its checksum."""
    hidden = nn.Linear(3, 5501, weight_attr=paddle.ParamAttr("frozen", trainable=False))(static.data("x", [-1, 3]))
    loss = nn.Linear(5501, 1)(hidden).mean()
    paddle.optimizer.SGD(1e-5).minimize(loss)
    exe, seen = started(), []
    for place in 0, 2, 4099, 3 * 5501 - 1:
        weight("frozen")._set_float_element(place, 100.0)
        seen += exe.run(static.default_main_program(), ROWS, [loss])
    return seen


@as_on_paddle
def borrowed_memory(folder):
    (step, evaluate), seen = normalized_step(), []
    changes = [
        lambda: None,
        lambda: weight()._set_float_element(1, 0.5),
        lambda: weight("frozen")._set_float_element(1, 0.5),
        lambda: (weight()._clear(), weight().set(np.ones((3, 2), "float32"), CPU)),  # in other memory
    ]
    for change in changes:
        for run in step, evaluate, step, step:
            change()
            seen += run()
    return seen + all_variables()


def a_signal_that_waits(folder):
    """Its handler raises once the step is whole, and Paddle must not then take the step again."""
    step, _ = normalized_step()
    with afresh(), on_paddle():
        normalized_step()[0]()
        want = all_variables()
    update, handler = Library.update, signal.signal(signal.SIGINT, mock.Mock(side_effect=TimeoutError))
    signalling = mock.patch.object(Library, "update", lambda *args: (update(*args), signal.raise_signal(signal.SIGINT)))
    with on_jaxexec(), signalling, pytest.raises(TimeoutError):
        step()
    signal.signal(signal.SIGINT, handler)
    for got, wanted in zip(all_variables(), want, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=2e-4, atol=1e-5)


@as_on_paddle
def exporting(folder):
    x, out = linear()
    squared, exe = out * out, started()
    seen = exe.run(feed=ROWS, fetch_list=[out, squared])
    weight()._set_float_element(0, 7.0)  # in place, as Paddle's own ops write
    seen += map(np.array, exe.run(feed=ROWS, fetch_list=[out, squared], return_numpy=False))
    static.save_inference_model(str(folder / "model"), [x], [out, squared], exe)
    with static.scope_guard(static.Scope()):
        program, _, fetches = static.load_inference_model(str(folder / "model"), exe)
        return seen + exe.run(program, ROWS, fetches) + exe.run(program, ROWS, fetches[1:])


@as_on_paddle
def element_types(folder):
    x = static.data("x", [-1, 3])
    return started().run(feed=ROWS, fetch_list=[(x * 9).astype(kind) for kind in ("bfloat16", "int64", "bool")])


def seeding(folder):
    dropped, exe = nn.functional.dropout(static.data("x", [-1, 3])), started()

    def draws(seed):
        paddle.seed(seed)
        return [exe.run(feed=ROWS, fetch_list=[dropped])[0].tolist() for _ in range(2)]

    with on_jaxexec():
        first = draws(1)
        assert first[0] != first[1] and draws(2) != first and draws(1) == first


def staying_on_paddle(folder):
    _, out = linear()
    exe = started()
    with (
        mock.patch.object(jaxexec.Executor, "run", side_effect=jaxexec.UnsupportedOpError("no rule for it")),
        warnings.catch_warnings(record=True) as caught,
    ):
        warnings.simplefilter("always")
        results = [exe.run(feed=ROWS, fetch_list=fetches)[0] for fetches in ([out], [out], [out, out])]
    (warning,) = [one for one in caught if "stays on Paddle" in str(one.message)]
    assert "no rule for it" in str(warning.message) and warning.filename == __file__
    np.testing.assert_allclose(results, [ROWS["x"] @ np.array(weight())] * 3, atol=1e-6)


def tied_weights(folder):
    """They are tied after a first step. Both of a later step's updates reach the one buffer."""

    def script():
        x = static.data("x", [-1, 3])
        loss = nn.Linear(3, 3, weight_attr="v")(nn.Linear(3, 3, weight_attr="w")(x)).square().mean()
        paddle.optimizer.SGD(0.1).minimize(loss)
        exe = started()
        exe.run(feed=ROWS)
        weight("v")._share_data_with(weight("w"))
        for _ in range(2):
            exe.run(feed=ROWS)
        return [np.array(weight(name)) for name in "vw"]

    with afresh(), on_paddle():
        want = script()
    with afresh(), pytest.warns(RuntimeWarning, match="'v' and 'w' share their memory"):
        np.testing.assert_allclose(script(), want, atol=1e-5)


def paddles_errors(folder):
    out, exe = nn.Embedding(4, 2, weight_attr="w")(static.data("ids", [-1], "int64")), started()
    with pytest.raises(ValueError, match="InvalidArgument"):
        exe.run(feed={"ids": np.array([4])}, fetch_list=[out])
    with on_jaxexec():
        np.testing.assert_array_equal(exe.run(feed={"ids": np.array([3])}, fetch_list=[out])[0], np.array(weight())[3:])


def mixed_precision(folder):
    """Against float32, since Paddle's own gradient of a product in bfloat16 fails on a first layer."""

    def losses(level=None):
        net = nn.Sequential(nn.Linear(3, 32), nn.ReLU(), nn.Linear(32, 2))
        optimizer, casting = paddle.optimizer.SGD(0.1, parameters=net.parameters()), contextlib.nullcontext()
        if level and IS_PIR:
            net, optimizer = paddle.amp.decorate(net, optimizer, level=level, dtype="bfloat16")
            casting = paddle.amp.auto_cast(level=level, dtype="bfloat16")
        elif level:
            optimizer = static.amp.bf16.decorate_bf16(optimizer)
        with casting:
            out = net(static.data("x", [-1, 3]))
        loss = nn.functional.mse_loss(out.astype("float32"), static.data("y", [-1, 2]))
        optimizer.minimize(loss)
        assert ("cast" in map(_static._type_of, static.default_main_program().global_block().ops)) or not level
        exe = started()
        return [exe.run(feed=BATCH, fetch_list=[loss])[0] for _ in range(4)]

    with afresh(), on_paddle():
        want = losses()
    for level in ["O1", "O2"] if IS_PIR else ["O1"]:
        with afresh(), on_jaxexec():
            np.testing.assert_allclose(losses(level), want, rtol=2e-2)


def plain_executor(folder):
    zeros = paddle.ParamAttr("w", nn.initializer.Constant(0))
    out, exe = nn.Linear(3, 2, zeros)(static.data("x", [-1, 3])), jaxexec.Executor(CPU)
    exe.run(static.default_startup_program())
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        exe.run(feed=ROWS, fetch_list=[out])
        for value in 1, 2:
            static.global_scope().var("w").get_tensor().set(np.full((3, 2), value, "float32"), CPU)
            with pytest.warns(RuntimeWarning, match="Paddle's scope has new values for 'w'"):
                exe.run(feed=ROWS, fetch_list=[out])
            exe.run(feed=ROWS, fetch_list=[out])


if __name__ == "__main__":
    paddle.enable_static()
    root, *names = sys.argv[1:]
    outcomes = dict.fromkeys(names, "passed")
    for name in names:
        try:
            with afresh():
                globals()[name](Path(root, name))
        except (Exception, pytest.fail.Exception):
            outcomes[name] = traceback.format_exc()
    Path(root, "outcomes.json").write_text(json.dumps(outcomes))

"""Whatever happens to a step, the variables are all of the step before or all of the step after."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from programs import Builder

import jaxexec
from jaxexec._compiler.target import Target
from jaxexec._runtime import transaction

X = np.ones((4, 1), "float32")
HUGE = np.ones((8_000_001, 1), "float32")  # its square fits no address space. A power of two crashes XLA 0.12
IN_PLACE = pytest.mark.parametrize("in_place", [False, True], ids=["added to", "optimized"])


class Counters:
    """A step adds one to each of three variables, by way of a square of the feed's rows.

    in_place: an optimizer updates the first two.
    """

    def __init__(self, in_place=False, **options):
        net = Builder()
        x, self.variables = net.input("x", (-1, 1)), [net.weight(1, low=0, high=0) for _ in range(3)]
        square = net.op("matmul_v2", {"X": x, "Y": x}, (-1, -1), trans_x=False, trans_y=True)
        square = net.op("matmul_v2", {"X": square, "Y": square}, trans_x=False, trans_y=False)
        self.one = net.op("sign", {"X": net.op("mean", {"X": square}, ())})
        optimized, rate = self.variables[: 2 * in_place], net.weight(1, low=-1, high=-1)
        for variable in optimized:
            net.op("sgd", {"Param": variable, "Grad": self.one, "LearningRate": rate}, out={"ParamOut": variable})
        for variable in self.variables[len(optimized) :]:
            net.op("elementwise_add", {"X": variable, "Y": self.one}, out={"Out": variable}, axis=-1)
        self.program, self.scope, self.executor = net.program(), net.scope(), jaxexec.Executor(**options)

    def step(self, x=X, **options):
        return self.executor.run(self.program, {"x": x}, [self.one], scope=self.scope, **options)

    def count(self):
        (count,) = {np.array(self.scope.find_var(one.name).get_tensor()).item() for one in self.variables}
        return count

    def evaluation(self, writes=False, **options):
        """A function that gives the first variable, and its difference from the last."""
        net = Builder()
        net.input("x", (-1, 1))
        first, _, last = (net.weight(1) for _ in range(3))
        out = {"Out": net.var((1,), name="metric", persistable=writes)}
        fetches = [first, net.op("elementwise_sub", {"X": first, "Y": last}, out=out, axis=-1)]
        program, executor = net.program(), jaxexec.Executor(**options)
        return lambda: [value.item() for value in executor.run(program, {}, fetches, scope=self.scope)]


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="this system has no timer")
@pytest.mark.parametrize("hooked", [False, True])
@IN_PLACE
def test_a_signal_at_any_moment_leaves_one_step(mode, hooked, in_place):
    counters, armed, interrupts, span = Counters(in_place, mode=mode), False, 0, 1e-3
    if hooked:
        counters.executor.register_output_hook(lambda *_: None, ["mean"])
    counters.step()

    def interrupt(*_):
        if armed:
            raise KeyboardInterrupt

    handler = signal.signal(signal.SIGALRM, interrupt)
    with jax.enable_x64(False):  # an interrupt may skip the exit from one of JAX's settings
        try:
            for share in np.random.default_rng(0).random(150):
                before = counters.count()
                try:
                    armed = True
                    signal.setitimer(signal.ITIMER_REAL, 1e-6 + share * span)
                    counters.step()
                    armed, span = False, span * 0.7
                except KeyboardInterrupt:
                    armed, span, interrupts = False, span * 1.1, interrupts + 1
                signal.setitimer(signal.ITIMER_REAL, 0)
                assert counters.count() - before in (0, 1)
        finally:
            armed = False
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, handler)
    assert interrupts > 20
    assert not counters.scope.runs


@pytest.mark.parametrize("return_numpy", [True, False])
@pytest.mark.parametrize("kind", ["native", "in place", "jit", "eager", "hooked", "places", "unforeseen"])
def test_a_failed_allocation_changes_nothing(kind, return_numpy, monkeypatch):
    options = {"eager": {"mode": "eager"}, "places": {"place": [jaxexec.CPUPlace(0), jaxexec.CPUPlace(1)]}}
    counters = Counters(kind == "in place", native=kind in ("native", "in place"), **options.get(kind, {}))
    if kind == "hooked":
        counters.executor.register_input_hook(lambda *_: None, ["sign"])
    if kind == "unforeseen":  # as on an accelerator, whose allocator cannot be asked ahead
        monkeypatch.setattr(transaction, "_require_memory", lambda _: None)
    counters.step()
    with pytest.raises(jaxexec.Error, match=r"(?i)out of memory|unable to allocate"):
        counters.step(HUGE, return_numpy=return_numpy)
    assert counters.count() == 1
    counters.step()
    assert counters.count() == 2


@IN_PLACE
def test_threads_that_train_take_turns_and_one_that_evaluates_sees_whole_steps(mode, in_place):
    counters, done = Counters(in_place), threading.Event()
    evaluate = counters.evaluation(mode=mode)

    def watch():
        while not done.is_set():
            assert evaluate()[1] == 0
            np.array(counters.scope.find_var(counters.variables[0].name).get_tensor())

    with ThreadPoolExecutor(3) as pool:
        watching = pool.submit(watch)
        try:
            list(pool.map(lambda _: counters.step(), range(300)))
        finally:
            done.set()
        watching.result()
    assert counters.count() == 300


@pytest.mark.parametrize("writes", [False, True])
@IN_PLACE
def test_a_hook_may_have_another_thread_evaluate(mode, writes, in_place):
    counters, seen = Counters(in_place, mode=mode), []
    evaluate = counters.evaluation(writes)
    with ThreadPoolExecutor(1) as pool:
        counters.executor.register_output_hook(lambda *_: seen.append(pool.submit(evaluate).result(60)), ["sign"])
        counters.step()
        counters.step()
    assert seen == [[0, 0], [1, 0]]


def test_two_models_on_one_executor_keep_their_own_results():
    net, executor = Builder(), jaxexec.Executor()
    net.op("feed", {"X": net.var((), name="feed")}, out={"Out": (x := net.input("x", (-1, 1)))}, col=0)
    weight = net.weight(1)
    y = net.op("elementwise_mul", {"X": x, "Y": weight}, axis=-1)
    models = [jaxexec.Model(net.program(), {weight.name: np.float32([n])}, [y.name], executor) for n in range(2)]
    for number in [0, 0, 0, 1, 1, 1, 0]:
        np.testing.assert_array_equal(models[number](X)[0], X * number)


@IN_PLACE
def test_a_variable_that_is_set_during_a_step_keeps_that_value(mode, in_place):
    counters = Counters(in_place, mode=mode)
    first, second, third = (counters.scope.find_var(one.name).get_tensor() for one in counters.variables)
    counters.step()

    def change():
        first.set(np.float32([7]))
        second.set_lod([[0, 1]])  # it goes on holding the buffer that the step would take over

    with ThreadPoolExecutor(1) as pool:
        counters.executor.register_output_hook(lambda *_: pool.submit(change).result(60), ["mean"])
        counters.step()
    assert [np.array(tensor).item() for tensor in (first, second, third)] == [7, 1, 2]


def set_after(owner, method, monkeypatch, tensor, value):
    """The first call of the method ends by setting the tensor. No lock holds that off, as with a signal handler."""
    original = getattr(owner, method)

    def interrupted(*args, **options):
        result = original(*args, **options)
        monkeypatch.setattr(owner, method, original)
        tensor.set(value)
        return result

    monkeypatch.setattr(owner, method, interrupted)


@pytest.mark.parametrize("width", [4, 512], ids=["kept beside its form", "replaced by its form"])
def test_a_weight_that_is_set_while_it_is_prepared_is_kept(width, monkeypatch):
    net, x = Builder(), np.ones((1, width), "float32")
    inputs = {"X": net.input("x", (-1, width)), "Y": net.weight(width, width)}
    run, ones = net.runner(net.op("matmul_v2", inputs)), np.ones((width, width), "float32")
    weight = run.scope.find_var(inputs["Y"].name).get_tensor()
    set_after(Target, "put", monkeypatch, weight, ones)
    run(x=x)
    np.testing.assert_array_equal(weight, ones)
    np.testing.assert_array_equal(run(x=x)[0], x * width)


def test_a_step_that_a_hook_takes_does_not_change_what_the_run_around_it_reads():
    counters, net = Counters(in_place=True), Builder()
    x, first = net.input("x", (-1, 1)), net.weight(1)
    run = net.runner(net.op("elementwise_mul", {"X": net.op("abs", {"X": x}), "Y": first}, axis=-1))
    run.executor.register_output_hook(lambda *_: counters.step() and None, ["abs"])
    counters.step()
    (got,) = run.executor.run(net.program(), {"x": X}, [f"v{net.count}"], scope=counters.scope)
    assert (got.tolist(), counters.count()) == (X.tolist(), 2)


def test_a_variable_that_is_set_while_it_is_placed_is_kept(monkeypatch):
    counters = Counters()
    first = counters.scope.find_var(counters.variables[0].name).get_tensor()
    set_after(Target, "put", monkeypatch, first, np.float32([7]))
    counters.step()
    assert np.array(first).item() == 7


def test_a_fast_path_that_is_found_during_a_set_is_not_used(monkeypatch):
    net = Builder()
    net.op("feed", {"X": net.var((), name="feed")}, out={"Out": (x := net.input("x", (-1, 1)))}, col=0)
    weight = net.weight(1)
    model = net.model(net.op("elementwise_mul", {"X": x, "Y": weight}, axis=-1))
    set_after(
        jaxexec._runtime.prepared_program,
        "find_fast_path",
        monkeypatch,
        model.scope.var(weight.name).get_tensor(),
        np.float32([7]),
    )
    results = [model(X)[0] for _ in range(4)]
    np.testing.assert_array_equal(results[2:], [X * 7] * 2)

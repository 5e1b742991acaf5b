"""The optimizers' kernel against their rules, and what updating in place must not change."""

import copy

import numpy as np
import pytest
from native_fixtures import instruction_sets, kernels  # noqa: F401
from programs import Builder

import jaxexec

RANDOM = np.random.RandomState(0)
ADAM = "Moment1 Moment2 Beta1Pow Beta2Pow"
L2 = {"regularization_method": "l2_decay", "regularization_coeff": 0.1}
# The op's type, its state, and its attributes.
ANY_GRADIENT = {
    "sgd": ("sgd", "", {}),
    "momentum": ("momentum", "Velocity", {"mu": 0.9, "rescale_grad": 0.5}),
    "nesterov": ("momentum", "Velocity", {"mu": 0.8, "use_nesterov": True, **L2}),
    "adam": ("adam", ADAM, {"epsilon": 0.1}),
    "lazy adam": ("adam", ADAM, {"lazy_mode": True, "beta1": 0.7}),
    "amsgrad": ("adam", f"{ADAM} Moment2Max", {"amsgrad": True, "beta2": 0.5}),
    "adamw": ("adamw", ADAM, {"with_decay": True, "coeff": 0.2, "lr_ratio": 0.5}),
    "lazy adamw": ("adamw", ADAM, {"with_decay": True, "coeff": 0.2, "lazy_mode": True}),
    "global powers": ("adam", ADAM, {"use_global_beta_pow": True}),
    "adagrad": ("adagrad", "Moment", {"epsilon": 0.1}),
    "rmsprop": ("rmsprop", "Moment MeanSquare MeanGrad", {"momentum": 0.5, "epsilon": 0.1}),
    "centered": ("rmsprop", "Moment MeanSquare MeanGrad", {"centered": True, "epsilon": 1.0}),
}
DENSE_GRADIENT = {
    "adamax": ("adamax", "Moment InfNorm Beta1Pow", {"epsilon": 0.1}),
    "adadelta": ("adadelta", "AvgSquaredGrad AvgSquaredUpdate", {"rho": 0.8}),
    "lamb": ("lamb", ADAM, {"weight_decay": 0.1, "epsilon": 0.0}),
    "lamb without decay": ("lamb", ADAM, {"weight_decay": 0.0}),
}
MERGED = {
    "merged adam": ("merged_adam", ADAM, {}),
    "merged momentum": ("merged_momentum", "Velocity", {"mu": 0.9, "rescale_grad": 0.5}),
    "merged nesterov": ("merged_momentum", "Velocity", {"mu": 0.9, "rescale_grad": 0.5, "use_nesterov": True}),
}
OPTIMIZERS = ANY_GRADIENT | DENSE_GRADIENT | MERGED


@pytest.fixture(autouse=True)
def _in_this_process(kernels):
    if not kernels.is_local:
        pytest.skip("the updates need the variables' addresses")


def floats(*shape):
    return RANDOM.uniform(-1, 1, shape).astype("float32")


def optimize(net, name, params, grads, **inputs):
    kind, state, attrs = OPTIMIZERS[name]
    slots = {"Param": params}
    for slot in state.split():
        slots[slot] = [net.weight(*((1,) if "Pow" in slot else one.shape), low=0.1, high=0.9) for one in params]
    out = {f"{slot}Out": given for slot, given in slots.items() if (kind, slot) != ("adamax", "Beta1Pow")}
    rate = net.weight(1, low=0.1, high=0.2)
    net.op(kind, slots | {"Grad": grads, "LearningRate": rate} | inputs, out=out, **attrs)


def sparse_gradient(net, table, suffix=""):
    grad = net.var(table.shape)
    net.block.vars[-1].type.type = jaxexec.VarType.SELECTED_ROWS
    ids, rows = net.input(f"ids{suffix}", (-1,), "int64"), net.input(f"g{suffix}", (-1, table.shape[1]))
    inputs = {"Ids": ids, "W": table, "Out@GRAD": rows}
    return net.op("lookup_table_v2_grad", inputs, out={"W@GRAD": grad}, is_sparse=True)


def variables(run):
    return {name: np.array(run.scope.find_var(name).get_tensor()) for name in run.scope.local_var_names()}


def trained(net, feeds, *fetches, **options):
    run = net.runner(*fetches, **options)
    for feed in feeds:
        run(**feed)
    return run


def is_in_place(run):
    return any(prepared.in_place for prepared in run.executor._programs.values())


def assert_as_the_rules(net, feeds, instruction_sets, *fetches):
    want = variables(trained(net, feeds, *fetches, native=False))
    for isa in instruction_sets():
        run, serial = trained(net, feeds, *fetches), variables(trained(net, feeds, *fetches, threads=1))
        assert is_in_place(run)
        for name, got in variables(run).items():
            np.testing.assert_allclose(got, want[name], rtol=2e-5, atol=2e-6, err_msg=f"{name} on {isa}")
            np.testing.assert_array_equal(got, serial[name])
    return run


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_dense_gradients(name, instruction_sets):
    net, shapes = Builder(), [(), (211, 193), (3, 7)]
    params, grads = [net.weight(*shape) for shape in shapes], [net.input(f"g{n}", s) for n, s in enumerate(shapes)]
    for part in [slice(None)] if name in MERGED else [slice(n, n + 1) for n in range(3)]:
        optimize(net, name, params[part], grads[part])
    feeds = [{grad.name: floats(*grad.shape) for grad in grads} for _ in range(3)]
    feeds[1]["g2"][0, :4] = np.nan, np.inf, -np.inf, 0
    assert not assert_as_the_rules(net, feeds, instruction_sets).executor.cache_info().compiles


@pytest.mark.parametrize("name", ANY_GRADIENT)
def test_sparse_gradients(name, instruction_sets):
    net = Builder()
    optimize(net, name, [table := net.weight(1500, 70)], [sparse_gradient(net, table)])
    repeated, unsorted = RANDOM.zipf(1.5, 600) * 31 % 1500, RANDOM.permutation(1500)[:600]
    feeds = [{"ids": ids, "g": floats(600, 70) / 16} for ids in (repeated, unsorted, np.sort(unsorted))]
    assert not assert_as_the_rules(net, feeds, instruction_sets).executor.cache_info().compiles


def test_gradient_descent_on_rows_that_threads_share(instruction_sets):
    net = Builder()
    optimize(net, "sgd", [table := net.weight(1500, 70)], [sparse_gradient(net, table)])
    assert_as_the_rules(net, [{"ids": RANDOM.zipf(1.5, 4000) % 1501, "g": floats(4000, 70) / 64}], instruction_sets)


def test_a_sparse_gradient_that_is_also_fetched(instruction_sets):
    net = Builder()
    optimize(net, "lazy adam", [table := net.weight(9, 5)], [grad := sparse_gradient(net, table)])
    assert_as_the_rules(net, [{"ids": np.array([8, 0, 8]), "g": floats(3, 5)}] * 2, instruction_sets, grad)


def test_a_skipped_step_and_betas_that_are_fed(instruction_sets):
    net = Builder()
    inputs = {"SkipUpdate": net.input("skip", (1,), "bool"), "Beta1Tensor": net.input("beta", (1,))}
    optimize(net, "adam", [net.weight(5)], [net.input("g", (5,))], **inputs)
    feeds = [{"g": floats(5), "skip": np.array([skip]), "beta": abs(floats(1))} for skip in (False, True, False)]
    assert_as_the_rules(net, feeds, instruction_sets)


def test_a_parameter_that_another_update_reads_has_its_old_value_there(instruction_sets):
    net = Builder()
    first, second = net.weight(40), net.weight(40)
    old = net.op("assign", {"X": first})
    optimize(net, "sgd", [first], [net.input("g", (40,))])
    optimize(net, "sgd", [second], [old])
    assert_as_the_rules(net, [{"g": floats(40)}] * 3, instruction_sets)


@pytest.mark.parametrize("batch", [-1, 3])
def test_large_gradients_in_memory_that_is_kept(batch):
    net = Builder()
    x, weights = net.input("x", (batch, 512)), [net.weight(512, 512, low=-0.05, high=0.05) for _ in range(3)]
    for weight in weights:
        inputs = {"X": x, "Y": weight, "Out@GRAD": net.op("matmul_v2", {"X": x, "Y": weight})}
        optimize(net, "momentum", [weight], [grad := net.op("matmul_v2_grad", inputs, weight.shape, "Y@GRAD")])
    feeds, runs = [floats(3, 512) / 8 for _ in range(4)], [net.runner(grad, native=native) for native in (True, False)]
    got, want = (
        [run.executor.run(net.program(), {"x": x}, [grad], scope=run.scope, return_numpy=False) for x in feeds]
        for run in runs
    )
    np.testing.assert_allclose(got, want, atol=1e-6)
    for one, other in zip(*(variables(run).values() for run in runs), strict=True):
        np.testing.assert_allclose(one, other, atol=1e-6)


def test_moments_that_decay_do_not_become_denormal():
    net = Builder()
    optimize(net, "momentum", [net.weight(200, 200)], [net.input("g", (200, 200))])
    (velocity,) = (name for name, value in list(net.weights.items())[1:] if value.ndim == 2)
    net.weights[velocity][:] = 1.2e-38
    assert not variables(trained(net, [{"g": np.zeros((200, 200), "float32")}]))[velocity].any()
    assert np.float32(1.2e-38) * np.float32(0.5), "the caller's own arithmetic has changed"


class Descent:
    """Each step subtracts ones from a weight of zeros, which it first copies to `backup`."""

    def __init__(self):
        net = self.net = Builder()
        self.weight, self.backup = net.weight(4, 16, low=0, high=0), net.weight(4, 16)
        net.op("assign", {"X": self.weight}, out={"Out": self.backup})
        grad = net.op("sign", {"X": net.op("elementwise_max", {"X": net.input("g", (-1, 16)), "Y": self.weight})})
        inputs = {"Param": self.weight, "Grad": grad, "LearningRate": net.weight(1, low=1, high=1)}
        net.op("sgd", inputs, out={"ParamOut": self.weight})
        self.program, self.scope, self.executor = net.program(), net.scope(), jaxexec.Executor()
        self.variable = self.scope.find_var(self.weight.name)

    def step(self, *fetches, **options):
        return self.executor.run(self.program, {"g": np.ones((4, 16), "float32")}, fetches, scope=self.scope, **options)

    def evaluate(self, mode="jit"):
        net = Builder()
        weight = net.weight(4, 16)
        fetches = [weight, net.op("elementwise_add", {"X": net.input("x", (-1, 16)), "Y": weight}, axis=-1)]
        executor, feed = jaxexec.Executor(mode=mode), {"x": np.zeros((4, 16), "float32")}
        return executor.run(net.program(), feed, fetches, scope=self.scope, return_numpy=False)

    def hooked(self):
        seen = []
        handle = self.executor.register_input_hook(lambda _, values: seen.append(values[self.weight.name]), ["assign"])
        self.step()
        handle.remove()
        return seen

    @property
    def address(self):
        return self.variable.held.ctypes.data


WAYS_TO_HOLD = {
    "fetched": lambda d: d.step(d.weight, d.backup),
    "fetched as tensors": lambda d: d.step(d.weight, d.backup, return_numpy=False),
    "the value": lambda d: [d.variable.value],
    "the value of its backup": lambda d: [d.scope.find_var(d.backup.name).value],
    "through DLPack": lambda d: [np.from_dlpack(d.variable.get_tensor())],
    "in a copy of the scope": lambda d: [copy.copy(d.scope).find_var(d.weight.name).get_tensor()],
    "from an evaluation": Descent.evaluate,
    "from an eager evaluation": lambda d: d.evaluate("eager"),
    "by a hook": Descent.hooked,
}


@pytest.mark.parametrize("way", WAYS_TO_HOLD)
def test_an_array_that_the_user_holds_never_changes(way):
    descent = Descent()
    descent.step()
    held = WAYS_TO_HOLD[way](descent)
    before, start = list(map(np.array, held)), np.array(descent.variable.get_tensor())
    for _ in range(3):
        weight, backup = descent.step(descent.weight, descent.backup)
    np.testing.assert_array_equal([weight, backup], [start - 3, start - 2])
    for got, want in zip(held, before, strict=True):
        np.testing.assert_array_equal(got, want)


def test_an_evaluation_that_is_not_waited_for_has_the_weights_of_its_moment():
    """The step is only an update, since XLA would queue a segment behind the evaluation."""
    training, net = Builder(), Builder()
    optimize(training, "sgd", [training.weight(64)], [training.input("g", (64,))])
    weight, slow = net.weight(64), net.input("x", (700, 700))
    for _ in range(3):
        slow = net.op("matmul_v2", {"X": slow, "Y": slow})
    out = net.op("elementwise_add", {"X": weight, "Y": net.op("mean", {"X": slow}, ())}, axis=-1)
    step, feed = trained(training, [{"g": floats(64)}]), {"x": np.zeros((700, 700), "float32")}
    want = variables(step)[weight.name]
    (seen,) = jaxexec.Executor(native=False).run(net.program(), feed, [out], scope=step.scope, return_numpy=False)
    step(g=floats(64))
    np.testing.assert_array_equal(seen, want)


def test_reading_and_evaluating_leave_a_variable_where_it_is():
    descent = Descent()
    descent.step()
    address = descent.address
    for count in range(2, 6):
        descent.step()
        for seen in descent.variable.get_tensor(), *descent.evaluate():
            assert set(np.array(seen).flat) == {-count}
        assert descent.address == address
    plan = descent.executor.prepare(descent.program, {"g": floats(4, 16)}, scope=descent.scope)
    assert f"update in place: {descent.weight.name}" in str(plan)


@pytest.mark.parametrize("value", [np.zeros((4, 16), "float64"), np.zeros((2, 32), "float32")])
def test_a_variable_that_is_not_as_declared_is_left_to_the_rule(value):
    net = Builder()
    optimize(net, "sgd", [weight := net.weight(4, 16)], [net.input("g", (4, 16))])
    net.weights[weight.name], feeds = value, [{"g": floats(4, 16)}] * 2
    got, want = (variables(trained(net, feeds, native=native))[weight.name] for native in (True, False))
    np.testing.assert_allclose(got, want, rtol=1e-6, strict=True)


def test_a_gradient_of_another_size_changes_nothing():
    net = Builder()
    for name in "ab":
        optimize(net, "adam", [net.weight(6)], [net.input(name, (-1,))])
    run = trained(net, [{"a": floats(6), "b": floats(6)}] * 3)
    before = variables(run)
    with pytest.raises(jaxexec.Error, match=r"adam .*its gradient has the shape \[5\], and its parameter \[6\]"):
        run(a=floats(6), b=floats(5))
    np.testing.assert_equal(variables(run), before)

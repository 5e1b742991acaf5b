"""What users see of `precision="bfloat16"` and `"int8"` on the native kernels: the choices, the price, and no loss."""

import sys
import tempfile

import numpy as np
import pytest
from programs import Builder

import jaxexec
from jaxexec._backends.cpu_native.library import library
from jaxexec._runtime.weight_file import Stored

pytestmark = pytest.mark.parametrize("precision", ["bfloat16", "int8"])
WIDTH = 384  # a dense layer so wide is narrowed on any CPU


def layers(count=2):
    b = Builder()
    x = b.input("x", (-1, WIDTH))
    for _ in range(count):
        x = b.op("scale", {"X": b.linear(x, WIDTH)}, scale=0.2)
    return b, b.linear(x, 2), b.random.uniform(-1, 1, (5, WIDTH)).astype("float32")


def assert_exact_weights(model, b):
    for name, weight in b.weights.items():
        np.testing.assert_array_equal(np.array(model.scope.find_var(name).get_tensor()), weight, strict=True)


def test_the_plan_says_what_each_product_runs_in(precision):
    b, out, x = layers()
    plan = b.model(out, precision=precision).plan({"x": x})
    first, second, last = plan.products
    assert precision in first.runs_in == second.runs_in and (last.type, last.runs_in) == ("matmul_v2", "float32")
    assert f"2 products in {first.runs_in}" in str(plan)


def test_a_precision_leaves_alone_what_it_would_not_speed_up(precision, monkeypatch):
    b = Builder()
    x = b.conv(b.conv(b.input("x", (-1, 8, -1, -1)), 256, 1), 256, 3, groups=256)
    out, given = (
        b.conv(b.op("pool2d", {"X": b.op("relu", {"X": x})}, pooling_type="avg", ksize=[2, 2]), 256, 1),
        np.ones((1, 8, 4, 4), "float32"),
    )
    short, depthwise, after = b.model(out, precision=precision).plan({"x": given}).products
    assert short.runs_in == depthwise.runs_in == "float32" and "int8" not in after.runs_in
    monkeypatch.setattr(library(), "dots", [])
    np.testing.assert_array_equal(b.model(out, precision=precision)(given)[0], b.model(out)(given)[0])


def test_the_scope_save_and_to_jax_have_the_exact_weights(precision, tmp_path):
    b, out, x = layers()
    model, (want,) = b.model(out, precision=precision), b.model(out)(x)
    assert 1e-4 < abs(model(x)[0] - want).max() / abs(want).max() < 3e-2
    assert_exact_weights(model, b)
    model.save(tmp_path)
    np.testing.assert_array_equal(jaxexec.load(tmp_path)(x)[0], want)
    for name, weight in model.to_jax()[1].items():
        np.testing.assert_array_equal(weight, b.weights[name])


def test_a_weight_that_is_set_is_narrowed_again(precision):
    b, out, x = layers()
    model, name = b.model(out, precision=precision), next(iter(b.weights))
    model(x)
    b.weights[name] = -b.weights[name]
    model.scope.find_var(name).get_tensor().set(b.weights[name])
    np.testing.assert_array_equal(model(x)[0], b.model(out, precision=precision)(x)[0])


@pytest.mark.parametrize("has_folder", [True, False])
def test_exact_weights_leave_memory_if_a_file_can_take_them(precision, has_folder, tmp_path, monkeypatch):
    monkeypatch.setattr("jaxexec._runtime.spilling.MIN_TOTAL_BYTES", 0)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path if has_folder else tmp_path / "missing"))
    b, out, x = layers()
    model = b.model(out, precision=precision)
    model(x)
    held = [model.scope.find_var(name).held for name in b.weights]
    assert sum(isinstance(one, Stored) for one in held) == 2 * has_folder
    assert not list(tmp_path.iterdir()) or sys.platform == "win32"  # where it has a name until it is closed
    assert_exact_weights(model, b)
    exact = jaxexec.Executor().run(model.program, {"x": x}, [out.name], scope=model.scope)
    np.testing.assert_array_equal(exact[0], b.model(out)(x)[0])


def test_compare_names_the_layer_that_costs_most(precision):
    """The third layer's large weights cancel on inputs that come in equal pairs, and their rounding errors do not."""
    b, out, x = layers(6)
    second, bias, third = list(b.weights.values())[2:5]
    second[:, 1::2], bias[1::2] = second[:, ::2], bias[::2]
    third += np.repeat(b.random.uniform(20, 40, (WIDTH // 2, WIDTH)), 2, 0) * np.resize([[1], [-1]], (WIDTH, 1))
    model = b.model(out, precision=precision)
    report, products = jaxexec.compare(model, {"x": x}), model.plan({"x": x}).products
    worst, following, *_ = report.costliest
    assert worst.product == products[2] and worst.error > 5 * following.error > 0
    assert str(worst) in repr(report) and not jaxexec.compare(b.model(out), {"x": x}).costliest


def test_without_the_kernels_on_a_cpu_bfloat16_rounds_and_int8_is_float32(precision):
    b, out, x = layers()
    (want,), model = b.model(out)(x), b.model(out, precision=precision, native=False)
    function, params = model.to_jax()
    for got in model(x)[0], function(params, x)[0]:
        assert (abs(got - want).max() < 1e-5 * abs(want).max()) == (precision == "int8")

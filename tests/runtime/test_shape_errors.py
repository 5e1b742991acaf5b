"""A shape error names the program's own op and sizes, whatever the passes have made of them."""

import numpy as np
import pytest
from networks import top_down
from programs import Builder
from table import floats

import jaxexec
from jaxexec._core.place import Place

IMAGES = {"x": floats(1, 3, 6, 10), "y": floats(1, 3, 7, 10)}
SUM = r"^elementwise_add \(block 0, op \d+\) .*x: float32 \[1, 4, 6, 10\], y: float32 \[1, 4, 7, 10\]"


def images(b):
    return b.input("x", (-1, 3, -1, -1)), b.input("y", (-1, 3, -1, -1))


def summed(b, between=lambda x: x):
    x, y = (b.conv(image, 4) for image in images(b))
    return b.op("elementwise_add", {"X": between(x), "Y": y})


def joined(b):
    return b.conv(b.op("concat", {"X": [b.conv(image, 4) for image in images(b)]}, (-1, 8, -1, -1), axis=1), 2)


def pyramid(b):
    return top_down(b, *images(b))


def wrong_filter(b):
    x = b.conv(b.conv(images(b)[0], 4), 5)
    b.weights[list(b.weights)[-1]] = floats(5, 2, 3, 3)
    return x


def wrong_bias(b):
    x = b.op("elementwise_add", {"X": b.conv(images(b)[0], 4), "Y": (bias := b.weight(4))}, axis=1)
    b.weights[bias.name] = floats(5)
    return x


def message(call, *args, **kwargs):
    with pytest.raises(jaxexec.OpError) as caught:
        call(*args, **kwargs)
    return str(caught.value)


@pytest.mark.parametrize("build", [summed, joined, pyramid, wrong_filter, wrong_bias])
def test_it_is_the_error_of_the_program_as_written(build, every_rewrite):
    b = Builder()
    out = build(b)
    op_and_sizes, _ = message(b.model(out, mode="eager"), **IMAGES).split("]): ")  # then NumPy's words, not JAX's
    (got,) = {message(b.model(out, **one), **IMAGES) for one in ({}, {"native": False}, {"precision": "bfloat16"})}
    assert got.startswith(op_and_sizes) and "optimized" not in got


def test_every_way_to_run_or_compile_gives_it():
    b = Builder()
    out = summed(b)
    model, shapes = b.model(out), {name: image.shape for name, image in IMAGES.items()}
    fn, params = model.to_jax()
    for attempt in (
        lambda: model.plan(IMAGES),
        lambda: model.warmup(shapes),
        lambda: model.warmup({name: (1, 3, shape[2], range(4, 11)) for name, shape in shapes.items()}),
        lambda: model.export(shapes),
        lambda: fn(params, **IMAGES),
        lambda: b.model(out, compile=False)(**IMAGES),
        lambda: b.model(out, check_nan_inf=True)(**IMAGES),
        lambda: b.model(out, place=[jaxexec.CPUPlace(0), jaxexec.CPUPlace(1)])(**IMAGES),
    ):
        with pytest.raises(jaxexec.OpError, match=SUM):
            attempt()


def test_a_padded_executable_does_not_show_its_bucket():
    b = Builder()
    model = b.model(summed(b))
    model.warmup(dict.fromkeys("xy", (1, 3, range(4, 17), range(4, 17))))
    with pytest.raises(jaxexec.OpError, match=SUM):
        model(**IMAGES)


def test_finding_it_prints_and_updates_nothing(capsys):
    b = Builder()
    count = b.weight(1, low=0, high=0)
    b.op("increment", {"X": count}, out={"Out": count}, step=1.0)
    out = summed(b, lambda x: b.conv(b.op("print", {"In": x}, message="passing"), 4))
    run = b.runner(out)
    with pytest.raises(jaxexec.OpError, match=SUM):
        run(**IMAGES)
    assert capsys.readouterr().out.count("passing") == 1
    assert np.array(run.scope.find_var(count.name).get_tensor()) == 0


def test_a_batch_from_a_reader_is_not_taken_twice():
    b = Builder()
    reader = b.var((), name="reader", persistable=True)
    b.block.vars[-1].type.type = jaxexec.VarType.READER
    b.op("read", {"Reader": reader}, out={"Out": (batch := [b.var((-1, 3, -1, -1)) for _ in "xy"])})
    x, y = (b.conv(image, 4) for image in batch)
    run = b.runner(b.op("elementwise_add", {"X": x, "Y": y}))
    run.executor.attach_reader("reader", [tuple(IMAGES.values()), (IMAGES["x"],) * 2])
    with pytest.raises(jaxexec.OpError, match=SUM):
        run()
    assert run()[0].shape == (1, 4, 6, 10)
    run.executor.close()


def test_fused_attention_blames_the_op_that_is_wrong(monkeypatch):
    monkeypatch.setattr(Place, "_capability", 9.0)
    b = Builder()
    q, mask = b.input("q", (-1, 2, -1, 8)), b.input("mask", (-1, 1, 1, -1))
    scores = b.op("elementwise_add", {"X": b.op("matmul_v2", {"X": q, "Y": q}, trans_y=True), "Y": mask})
    model = b.model(b.op("matmul_v2", {"X": b.op("softmax", {"X": scores}, axis=-1), "Y": q}), precision="float16")
    with pytest.raises(jaxexec.OpError, match=r"^elementwise_add .*x: float32 \[1, 2, 5, 5\]"):
        model(floats(1, 2, 5, 8), floats(1, 1, 1, 6))

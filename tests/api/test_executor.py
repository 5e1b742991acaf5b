"""The executor's and the model's own promises: fetching, pruning, counting, ownership and errors."""

import itertools

import jax
import numpy as np
import published_models
import pytest
from networks import IMAGE_LAYERS, counted_loop, image_network
from programs import Builder
from replay import assert_same
from table import floats

import jaxexec
from jaxexec import demo


def compiles(runner):
    return runner.cache_info().compiles


def test_the_embedded_model_is_one_computation_with_paddles_results():
    model, samples = jaxexec.load(demo.folder()), demo.samples()
    for _ in range(3):
        assert_same(model(samples.images)[0], samples.probabilities)
        assert_same(model(image=samples.images)[0], samples.probabilities)
        assert compiles(model) == 1


@pytest.mark.published
@pytest.mark.parametrize(
    ("name", "shape"), [("ocr_det", (1, 3, 96, 128)), ("ocr_rec", (2, 3, 48, 320)), ("ocr_cls", (6, 3, 48, 192))]
)
def test_a_published_ocr_model_is_one_computation(name, shape):
    model = jaxexec.load(published_models.folder(name))
    (first,), (second,) = model(floats(*shape)), model(floats(*shape))
    assert compiles(model) == 1
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize("start", range(4))
def test_the_cpu_backend_gives_the_results_of_eager_mode(start):
    b, out = image_network(sorted(IMAGE_LAYERS)[start::4])
    x = floats(2, 3, 13, 18)
    assert_same(b.runner(out)(x=x)[0], b.runner(out, mode="eager")(x=x)[0])


def test_a_loop_of_tiny_rewritten_ops_compiles():
    def step(b, x):
        return b.op("softmax", {"X": b.conv(x, 2, groups=2)}, axis=1)

    b, out = counted_loop(step, (1, 2, 2, 2))
    feed = {"x": floats(1, 2, 2, 2), "steps": [3]}
    assert_same(b.runner(out)(**feed)[0], b.runner(out, mode="eager")(**feed)[0])


def test_a_folded_intermediate_can_be_fetched():
    b = Builder()
    plain = b.conv(b.input("x", (1, 3, -1, -1)), 2)
    shifted = b.op("elementwise_add", {"X": plain, "Y": (bias := b.weight(2))}, axis=1)
    before, after = b.runner(plain, shifted)(x=floats(1, 3, 5, 5))
    assert_same(after - before, np.broadcast_to(b.weights[bias.name][:, None, None], after.shape))


def test_what_no_fetch_needs_is_pruned(mode):
    b = Builder()
    wanted, unwanted = b.op("relu", {"X": b.input("x", (2,))}), b.op("zorb", {"X": b.input("y", (2,))})
    assert b.runner(wanted, mode=mode)(x=[-1, 2])[0].tolist() == [0, 2]
    with pytest.raises(jaxexec.Error, match="zorb"):
        b.runner(unwanted, mode=mode)(y=[0, 0])


def test_a_new_weight_is_seen_without_a_compilation():
    model, images = jaxexec.load(demo.folder()), demo.samples().images[:1]
    model(images), model(images)
    for variable in model.program.list_vars():
        if variable.persistable:
            model.scope.var(variable.name).get_tensor().set(np.ones(variable.shape, variable.dtype))
    (uniform,) = model(images)
    assert_same(uniform, np.full_like(uniform, 1 / uniform.size))
    assert compiles(model) == 1


def test_results_are_the_callers_own():
    model, images = jaxexec.load(demo.folder()), demo.samples().images[:1]
    for _ in range(3):
        (result,) = model(images)
        assert_same(result, demo.samples().probabilities[:1])
        result[:] = 0


def test_state_is_updated_in_place_without_touching_what_the_user_holds(mode):
    b = Builder()
    total = b.weight(3)
    b.op("elementwise_add", {"X": total, "Y": b.input("x", (3,))}, out={"Out": total})
    executor, program, scope, x = jaxexec.Executor(mode=mode), b.program(), b.scope(), jax.numpy.ones(3)
    held = [executor.run(program, {"x": x}, [total], scope=scope, return_numpy=False)[0] for _ in range(3)]
    for count, tensor in enumerate(held, 1):
        assert_same(tensor, b.weights[total.name] + count)
    assert not x.is_deleted()


def test_all_missing_ops_are_listed_at_once():
    b = Builder()
    out = b.op("quibble", {"X": b.op("zorb", {"X": b.op("zorb", {"X": b.input("x", (2,))})})}, level=2)
    with pytest.raises(
        jaxexec.Error, match=r"(?s)2 ops that have no rule.*zorb .*and 1 more.*def quibble\(x, \*, level\)"
    ):
        b.runner(out)(x=floats(2))


def test_an_attribute_that_is_not_understood_is_an_error():
    b = Builder()
    out = b.op("relu", {"X": b.input("x", (2,))}, leak=0.5, use_cudnn=True)
    with pytest.raises(jaxexec.Error, match=r"relu .*does not understand leak=0.5\n"):
        b.runner(out)(x=floats(2))


@pytest.mark.parametrize(
    ("feed", "message"),
    [
        ({"picture": floats(1, 1, 28, 28)}, "no input 'picture'"),
        ({}, "'image'.*missing"),
        ({"image": floats(1, 28, 28)}, "batch axis"),
        ({"image": floats(2, 28, 28, 1)}, "channels-last"),
    ],
)
def test_a_wrong_feed_is_named(feed, message):
    with pytest.raises(jaxexec.Error, match=message):
        jaxexec.load(demo.folder())(**feed)


@pytest.mark.parametrize(
    ("place", "remedy"), [(jaxexec.CUDAPlace(63), "cuda12"), (jaxexec.TPUPlace(63), r"jax\[tpu\]")]
)
def test_an_absent_device_says_what_to_install(place, remedy):
    with pytest.raises(jaxexec.Error, match=remedy):
        jaxexec.load(demo.folder(), place=place)(demo.samples().images)


@pytest.mark.parametrize("precision", ["tf32", "bfloat16", "float16"])
def test_lower_precision_is_close_and_stays_float32(precision, mode):
    samples = demo.samples()
    (got,) = jaxexec.load(demo.folder(), precision=precision, mode=mode, native=False)(samples.images)
    assert_same(got, samples.probabilities, tolerance=0.05)
    assert precision == "tf32" or np.abs(got - samples.probabilities).max() > 1e-5


@pytest.mark.published
@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_the_recognizers_text_does_not_change_in_half_precision(precision):
    from PIL import Image, ImageDraw

    picture = Image.new("RGB", (320, 48), "white")
    ImageDraw.Draw(picture).text((6, 6), "Invoice 2481 paid", "black", font_size=32)
    x = np.asarray(picture, "float32").transpose(2, 0, 1)[None] / 127.5 - 1

    def text(**options):
        best = jaxexec.load(published_models.folder("ocr_rec"), **options)(x)[0][0].argmax(-1)
        return [letter for letter, _ in itertools.groupby(best) if letter]

    assert len(wanted := text()) >= 15 and text(precision=precision) == wanted

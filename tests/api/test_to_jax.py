import jax
import jax.numpy as jnp
import numpy as np
import optax
import published_models
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from networks import counted_loop, image_network, text_network
from programs import Builder
from replay import assert_same
from saved_models import MODELS, assert_close, recorded

import jaxexec
from jaxexec import demo

pytestmark = pytest.mark.filterwarnings("error")
SAMPLES = demo.samples()
IMAGES = SAMPLES.images[:8]


@pytest.fixture(params=[False, True], ids=["x32", "x64"])
def x64(request):
    with jax.enable_x64(request.param):
        yield request.param


@pytest.fixture(scope="module")
def model():
    return jaxexec.load(demo.folder())


@pytest.fixture(scope="module")
def pure(model):
    return model.to_jax()


def cross_entropy(fn):
    return lambda params, images, labels: -jnp.log(fn(params, images)[0][jnp.arange(len(labels)), labels]).mean()


def test_gives_paddles_results(form, x64):
    fn, params = jaxexec.load(MODELS / form / "branching").to_jax()
    feed, expected = recorded(form)
    assert_close(fn(params, **feed), expected)
    assert_close(jax.jit(fn)(params, feed["x"], feed["ids"]), expected)


def test_params_are_the_weights_as_paddle_stores_them(model, pure):
    assert sorted(pure[1]) == sorted(model.scope.local_var_names()) == sorted(model.trainable)
    for name, value in pure[1].items():
        np.testing.assert_array_equal(value, model.scope.find_var(name).get_tensor(), strict=True)


def test_vmap_matches_a_batch(pure):
    fn, params = pure
    (mapped,) = jax.jit(jax.vmap(fn, (None, 0)))(params, IMAGES[:, None])
    assert_same(mapped[:, 0], SAMPLES.probabilities[:8])


@pytest.mark.parametrize("axes", [AxisType.Auto, AxisType.Explicit])
def test_a_sharded_batch_stays_sharded(pure, axes):
    (fn, params), mesh = pure, jax.make_mesh((4,), ("batch",), (axes,))
    across = NamedSharding(mesh, PartitionSpec("batch"))
    (probabilities,) = jax.jit(fn)(params, jax.device_put(IMAGES, across))
    assert_same(probabilities, SAMPLES.probabilities[:8])
    assert probabilities.sharding.is_equivalent_to(across, 2)


def test_fine_tuning_lowers_the_loss_and_is_saved(model, pure, tmp_path):
    (fn, params), labels = pure, (SAMPLES.labels[:8] + 1) % 5
    optimizer = optax.masked(optax.adam(0.02), model.trainable)

    @jax.jit
    def step(params, state):
        loss, grads = jax.value_and_grad(cross_entropy(fn))(params, IMAGES, labels)
        updates, state = optimizer.update(grads, state, params)
        return optax.apply_updates(params, updates), state, loss

    tuned, state, losses = params, optimizer.init(params), []
    for _ in range(30):
        tuned, state, loss = step(tuned, state)
        losses.append(loss)
    assert losses[-1] < losses[0] / 5
    assert {name: bool((tuned[name] != params[name]).any()) for name in params} == model.trainable
    assert sum(not trainable for trainable in model.trainable.values()) == 6  # of three batch norms
    model.save(tmp_path / "tuned", tuned)
    assert_same(jaxexec.load(tmp_path / "tuned")(IMAGES)[0], np.asarray(fn(tuned, IMAGES)[0]))


def test_gradients_match_differences(x64):
    b, out = image_network(["normalized", "depthwise", "blocks", "excite"])
    fn, params = b.model(out).to_jax()
    x = np.random.RandomState(0).rand(1, 3, 5, 4).astype("float32")
    loss = jax.jit(lambda x: jnp.sin(fn(params, x)[0]).sum())
    slope = (loss(x + 0.01) - loss(x - 0.01)) / 0.02
    np.testing.assert_allclose(jax.jit(jax.grad(loss))(x).sum(), slope, rtol=0.02)


def test_a_bad_index_gives_nan_for_that_example(x64):
    b, features, _ = text_network()
    model = b.model(features)
    fn, params = model.to_jax()
    ids = np.array([[[1, 2, 3]], [[1, 20, 3]]])
    (out,) = jax.vmap(fn, (None, 0))(params, ids)
    assert_same(out[0], model(ids[0])[0])
    assert np.isnan(out[1]).all()


def test_a_bad_index_spoils_integers_too():
    b = Builder()
    out = b.op("gather", {"X": b.input("x", (3,), "int32"), "Index": b.input("at", (1,), "int32")}, kind="int32")
    fn, params = b.model(out).to_jax()
    assert [fn(params, [4, 5, 6], [at])[0].item() for at in (2, 3)] == [6, -(2**31)]


def test_an_open_slice_end_clamps(x64):
    b = Builder()
    end = b.op("fill_constant", {}, (1,), kind="int64", shape=[1], dtype=3, str_value=str(2**62))
    out = b.op(
        "slice",
        {"Input": b.input("x", (-1,), "int64"), "EndsTensorList": [end]},
        kind="int64",
        axes=[0],
        starts=[1],
        ends=[0],
    )
    fn, params = b.model(out).to_jax()
    (out,) = fn(params, [7, 8, 9])
    assert out.tolist() == [8, 9] and out.dtype == ("int64" if x64 else "int32")


def test_integers_that_do_not_fit_are_refused_without_x64():
    b = Builder()
    large = b.op("fill_constant", {}, (1,), kind="int64", shape=[1], dtype=3, str_value=str(2**40))
    fn, params = b.model(b.op("elementwise_add", {"X": b.input("x", (1,), "int64"), "Y": large}, kind="int64")).to_jax()
    with pytest.raises(jaxexec.Error, match="jax_enable_x64"):
        fn(params, [1])
    with pytest.raises(jaxexec.Error, match="out of its range"):
        fn(params, [2**40])
    with jax.enable_x64(True):
        assert fn(params, [1])[0].item() == 2**40 + 1


def test_loops_run(x64):
    b, out = counted_loop(lambda b, x: b.op("scale", {"X": x}, scale=2.0), (2,))
    fn, params = b.model(out).to_jax()
    assert jax.jit(fn)(params, jnp.ones(2), jnp.array([3]))[0].tolist() == [8, 8]


def test_the_key_decides_the_draws():
    b = Builder()
    fn, params = b.model(b.op("dropout", {"X": b.input("x", (400,))}, dropout_prob=0.5, is_test=False)).to_jax()
    x = np.ones(400, "float32")
    first, same, other = (
        fn(params, x, key=key)[0] for key in (jax.random.key(0), jax.random.PRNGKey(0), jax.random.key(1))
    )
    assert (first == same).all() and (first != other).any() and 150 < first.sum() < 250
    with pytest.raises(jaxexec.Error, match="key="):
        fn(params, x)


def test_a_host_op_is_named_and_can_be_cut_off():
    b = Builder()
    hidden = b.op("relu", {"X": b.input("x", (3,))})
    model = b.model(b.op("where_index", {"Condition": hidden}, (-1, 1), kind="int64"))
    with pytest.raises(
        jaxexec.Error, match=rf"where_index \(block 0, op 1\) needs the host.*outputs=\['{hidden.name}'\]"
    ):
        model.to_jax()
    fn, params = model.to_jax(outputs=[hidden.name])
    assert fn(params, [-1, 0, 2])[0].tolist() == [0, 0, 2]


def test_an_input_that_decides_a_shape_must_be_known():
    b = Builder()
    fn, params = b.model(b.op("reshape2", {"X": b.input("x", (6,)), "Shape": b.input("to", (2,), "int32")})).to_jax()
    assert [fn(params, jnp.zeros(6), to)[0].shape for to in ([2, 3], [3, 2])] == [(2, 3), (3, 2)]
    with pytest.raises(jaxexec.Error, match=r"reshape2 .*\['to'\] decide shapes"):
        jax.jit(fn)(params, jnp.zeros(6), jnp.array([2, 3]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fn, params: fn(IMAGES), "first argument is the dict of params"),
        (lambda fn, params: fn(params), "'image' .* is missing"),
        (lambda fn, params: fn({}, IMAGES), "params lacks"),
        (lambda fn, params: fn(params | {"typo": 0}, IMAGES), "no weight 'typo'"),
        (lambda fn, params: fn(jax.tree.map(np.transpose, params), IMAGES), "must be"),
        (lambda fn, params: jax.jit(fn)(params, IMAGES[0]), "batch axis missing"),
    ],
)
def test_wrong_arguments_are_refused(pure, call, message):
    with pytest.raises(jaxexec.Error, match=message):
        call(*pure)


@pytest.mark.published
@pytest.mark.parametrize(("name", "size"), [("ocr_det", (32, 32)), ("ocr_rec", (48, 16))])
def test_ocr_models_differentiate_and_batch(name, size):
    model = jaxexec.load(published_models.folder(name))
    fn, params = model.to_jax()
    images = np.random.RandomState(0).rand(2, 3, *size).astype("float32")

    def score(params, image):
        (out,) = fn(params, image[None])
        return jnp.log(out.ravel()[0] + 1e-6), out[0]

    (grads, saliency), outs = jax.jit(jax.vmap(jax.grad(score, (0, 1), has_aux=True), (None, 0)))(params, images)
    assert_same(outs, model(images)[0], 1e-3)
    assert np.isfinite(saliency).all() and np.any(saliency)
    assert all(np.isfinite(grad).all() and (model.trainable[name] or not np.any(grad)) for name, grad in grads.items())

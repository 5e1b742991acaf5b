"""New shapes are served from padded executables, with the results of exact ones."""

import numpy as np
import pytest
from networks import IMAGE_LAYERS, attention, counted_loop, image_network, text_network
from programs import Builder
from replay import assert_same
from table import floats, ints

import jaxexec
from jaxexec._backends.cpu_xla import tuning
from jaxexec._compiler import buckets


@pytest.fixture(autouse=True, params=["native", "xla"])
def backend(request, monkeypatch):
    monkeypatch.setenv("JAXEXEC_NATIVE", str(int(request.param == "native")))


xla_only = pytest.mark.parametrize("backend", ["xla"], indirect=True)


def compiles(run):
    return run.executor.cache_info().compiles


def assert_served_without_compiling(b, fetches, warm, feeds):
    run = b.runner(*fetches)
    for feed in warm:
        run(**feed)
    before = compiles(run)
    for feed in feeds:
        # A new executor compiles for its first shape exactly.
        for got, want in zip(run(**feed), b.runner(*fetches)(**feed), strict=True):
            assert_same(got, want)
    assert compiles(run) == before


@pytest.mark.sweep
@pytest.mark.parametrize("seed", range(4))
def test_random_image_networks(seed):
    random = np.random.RandomState(seed)
    names = sorted(IMAGE_LAYERS)
    b, out = image_network(random.permutation([*names[seed::4], *random.choice(names, 2)]), seed)
    feeds = [{"x": floats(random.randint(1, 4), 3, *random.randint(9, 32, 2))} for _ in range(2)]
    assert_served_without_compiling(b, [out], [{"x": floats(1, 3, 9, 10)}, {"x": floats(3, 3, 31, 29)}], feeds)


def test_attention_over_any_batch_and_length():
    b, *fetches = text_network()
    feeds = [{"ids": ints(*shape, high=20)} for shape in [(1, 3), (4, 30), (2, 17), (1, 1), (3, 31)]]
    assert_served_without_compiling(b, fetches, feeds[:2], feeds[2:])


def test_a_stream_of_sentences_settles_into_a_few_compilations():
    b, random = Builder(), np.random.RandomState(0)
    words = b.op("lookup_table", {"Ids": b.input("ids", (-1, 1), "int64"), "W": b.weight(20, 6)}, (-1, 6))
    inputs = {"Input": b.linear(words, 12), "Weight": b.weight(4, 12), "Bias": b.weight(1, 12)}
    hidden = b.op("gru", inputs, (-1, 4), "Hidden", is_reverse=True)
    fetches = hidden, b.op("softmax", {"X": b.linear(b.op("sequence_pool", {"X": hidden}, pooltype="MAX"), 3)})
    run = b.runner(*fetches)
    for _ in range(200):
        sentences = [
            random.randint(20, size=length).tolist() for length in random.randint(1, 90, random.randint(1, 24))
        ]
        states, classes = run(ids=jaxexec.create_lod_tensor(sentences, [list(map(len, sentences))]))
    assert compiles(run) <= 20
    alone = b.runner(*fetches)(ids=jaxexec.create_lod_tensor(sentences[-1:], [[len(sentences[-1])]]))
    assert_same(states[-len(sentences[-1]) :], alone[0])
    assert_same(classes[-1:], alone[1])


def test_a_bad_id_raises_from_a_padded_executable_too():
    b, features, _ = text_network()
    run = b.runner(features)
    run(ids=ints(1, 3)), run(ids=ints(2, 9))
    with pytest.raises(jaxexec.Error, match="out of range"):
        run(ids=np.full((2, 5), 20))


def test_sizes_that_do_not_fit_together_still_raise():
    b = Builder()
    run = b.runner(b.op("elementwise_add", {"X": b.input("x", (-1,)), "Y": b.input("y", (-1,))}))
    run(x=floats(3), y=floats(3)), run(x=floats(9), y=floats(9))
    assert_same(run(x=floats(5), y=floats(1))[0], floats(5) + floats(1))
    with pytest.raises(jaxexec.Error, match="shapes"):
        run(x=floats(5), y=floats(6))


def test_an_op_without_a_padding_rule_is_compiled_for_each_shape_and_warns_once():
    b = Builder()
    run = b.runner(b.op("roll", {"X": b.input("x", (-1,))}, shifts=[1], axis=[]))
    with pytest.warns(RuntimeWarning, match="roll .*no padding rule") as caught:
        for size in range(1, 20):
            assert_same(run(x=floats(size))[0], np.roll(floats(size), 1))
    assert (compiles(run), len(caught)) == (19, 1)


@xla_only
def test_a_shape_that_keeps_coming_back_gets_its_own_executable():
    b = Builder()
    run = b.runner(b.op("softmax", {"X": b.input("x", (-1,))}))
    run(x=floats(3))
    (first,) = run(x=floats(9))
    for _ in range(buckets.POLICY.frequent + 2):
        run(x=floats(9))
    run.executor._target.cache.settle()
    assert compiles(run) == 3
    assert_same(run(x=floats(9))[0], first)


@xla_only
def test_the_first_large_image_of_a_costly_network_serves_smaller_ones(monkeypatch):
    b, out = image_network(["excite", "strided", "top_down"])
    eager = b.runner(out, mode="eager")
    monkeypatch.setattr(tuning, "MIN_SLOW_OPS", 1)
    monkeypatch.setattr(buckets, "POLICY", buckets.BucketPolicy(page=16))
    run = b.runner(out)
    for sides in [(24, 20), (17, 20), (24, 9)]:
        assert_same(run(x=floats(1, 3, *sides))[0], eager(x=floats(1, 3, *sides))[0])
    assert compiles(run) == 1

    model, x = b.model(out), floats(1, 3, 24, 20)  # if no other shape comes, the masks are soon dropped
    for expected in [1] * (buckets.POLICY.constant - 1) + [2, 2, 2]:
        assert_same(model(x)[0], eager(x=x)[0])
        model.executor._target.cache.settle()
        assert model.executor.cache_info().compiles == expected


def test_a_growing_cache_takes_a_few_compilations():
    def decode(b, cache):
        last = b.op("slice", {"Input": cache}, axes=[1], starts=[-1], ends=[2**31 - 1])
        return b.op("concat", {"X": [cache, attention(b, last, cache)]}, axis=1)

    b, cache = counted_loop(decode, (-1, -1, 8))
    run, feed = b.runner(cache), {"x": floats(2, 1, 8)}
    (got,) = run(**feed, steps=[64])
    assert got.shape == (2, 65, 8) and compiles(run) <= 6
    assert_same(got[:, :7], b.runner(cache, mode="eager")(**feed, steps=[6])[0])

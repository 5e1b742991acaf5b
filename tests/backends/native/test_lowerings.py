"""Each lowering gives what the op's rule gives: on every instruction set, at odd sizes, padded, and with outliers."""

import logging
from dataclasses import replace

import jax
import numpy as np
import pytest
from calls import OUTLIERS, Together, draws, with_outlier
from dense_cases import DENSE_CASES
from gradient_cases import GRADIENT_CASES
from image_cases import IMAGE_CASES
from image_gradient_cases import IMAGE_GRADIENT_CASES
from indexing_cases import INDEXING_CASES
from mobile_cases import MOBILE_CASES
from native_cases import CASES, FEEDS, SHAPES, conv
from native_fixtures import instruction_sets, kernels  # noqa: F401
from recipe_cases import RECIPE_CASES
from sequence_cases import SEQUENCE_CASES
from volume_cases import VOLUME_CASES

from jaxexec._backends.cpu_native.lowerings import lowerings
from jaxexec._compiler.padding.bucket import Bucket, extents_of
from jaxexec._core.padding.shapes import Unpaddable
from jaxexec._core.values import Ragged
from jaxexec.errors import OpError

CASES = CASES | DENSE_CASES | INDEXING_CASES | IMAGE_CASES | GRADIENT_CASES | MOBILE_CASES | SEQUENCE_CASES
CASES |= IMAGE_GRADIENT_CASES | RECIPE_CASES | VOLUME_CASES
BOUNDS = {"n": 4, "h": 24, "w": 26, "r": 16, "l": 8}
OUTSIDE = {"pool2d: one of its windows may lie outside the image"}
# The only reasons for which a drawn call may be declined.
LEFT_TO_XLA = {
    "activations": {"clip: one of its numbers is computed on the device"},
    "pooling": OUTSIDE,
    "pooling gradients": OUTSIDE,
    "recurrent": {"gru: its weight is computed by the program"},
}


def feed(sizes, random):
    for shape in SHAPES.values():
        data = random.uniform(-2, 2, [sizes.get(size, size) for size in shape[: 2 if "r" in shape else None]])
        offsets = [0, *sorted(random.randint(0, sizes["r"] + 1, max(sizes["n"] - 1, 0))), sizes["r"]]
        yield Ragged(data.astype("float32"), (np.int32(offsets),), 8) if "r" in shape else data.astype("float32")


def traces(together, arrays, bucket=None):
    try:
        return together.segment.trace(together.inputs(bucket.abstract(arrays) if bucket else arrays), bucket)
    except (OpError, Unpaddable):
        return None


def bucket_of(together, arrays):
    places = [(size, (number, axis)) for number, shape in enumerate(SHAPES.values()) for axis, size in enumerate(shape)]
    groups = tuple(tuple(place for size, place in places if size == letter) for letter in BOUNDS)
    extents = tuple(map(extents_of, together.inputs(arrays).dynamic))
    return Bucket.around(extents, groups, list(BOUNDS.values()))


def natively(calls, rewritten=True, **options):
    """A convolution goes along, since a segment of cheap ops alone is left to XLA."""
    return Together(
        [*calls, *draws(conv(), np.random.RandomState(0))], FEEDS, rewritten=rewritten, native=True, **options
    )


def drawn_case(family, draw, sizes=None):
    random = np.random.RandomState(draw)
    sizes = sizes or {"n": 2, "h": 13, "w": 17} if not draw else {k: random.randint(1, BOUNDS[k] + 1) for k in "nhw"}
    sizes = {**sizes, "r": 8, "l": 8}
    arrays = list(feed(sizes, random))
    calls = [drawn for call in CASES[family] for drawn in draws(call, random)]
    return [drawn for drawn in calls if traces(Together([drawn], FEEDS), arrays)], arrays, sizes, random


@pytest.mark.parametrize("family", CASES)
def test_native_is_as_the_rules(family, draw, instruction_sets, caplog):
    calls, arrays, _, random = drawn_case(family, draw)
    plain = Together(calls, FEEDS)
    feeds = [arrays, *([with_outlier(x, outlier, random) for x in arrays] for outlier in OUTLIERS)]
    wanted = [plain.run(given) for given in feeds]
    caplog.set_level(logging.DEBUG, "jaxexec.native")
    for isa in instruction_sets():
        for rewritten in (True, False):  # without the passes, each call packs its weights
            native = natively(calls, rewritten)
            for given, want in zip(feeds, wanted if rewritten else wanted[:1]):
                assert not plain.differences(native.run(given)[:-1], want), isa
    if not draw:  # a call that is left to XLA proves nothing
        declined = {f"{one.args[0].type}: {one.args[1]}" for one in caplog.records if one.name == "jaxexec.native"}
        assert declined == LEFT_TO_XLA.get(family, set())


@pytest.mark.sweep
@pytest.mark.parametrize("family", CASES)
def test_sizes_at_run_time_give_the_same_as_fixed_ones(family, draw, kernels):
    calls, arrays, sizes, _ = drawn_case(family, draw)

    def is_served(drawn):
        alone = natively([drawn])
        trace = traces(alone, arrays, bucket_of(alone, arrays))
        return trace and trace.crops.formulas.evaluate(list(sizes.values()))

    served = list(filter(is_served, calls))
    assert draw or {drawn.ops[-1].name for drawn in served} == {drawn.ops[-1].name for drawn in calls}
    native = natively(served)
    bucket = bucket_of(native, arrays)
    crops = native.segment.executable(native.inputs(bucket.abstract(arrays)), bucket).crops
    padded = [np.copy(x) if isinstance(x, np.ndarray) else replace(x, data=x.data.copy()) for x in bucket.pad(arrays)]
    for whole, real in zip(jax.tree.leaves(padded), jax.tree.leaves(arrays)):
        if whole.dtype == np.float32:
            whole[...] = np.nan
            whole[tuple(map(slice, real.shape))] = real
    got = native.run(padded, bucket, crops.formulas.evaluate(list(sizes.values())))
    assert not native.differences(got, native.run(arrays))


@pytest.mark.sweep
@pytest.mark.parametrize("family", CASES)
def test_a_trace_at_small_sizes_serves_larger_ones(family, draw, kernels):
    """Or else a guard refuses them. A lowering must not take a bound for a limit."""
    if not kernels.is_local:
        pytest.skip("another process cannot be lent arrays")
    calls, arrays, sizes, _ = drawn_case(family, draw)
    grown = [sizes[letter] for letter in "nhw"]

    def lending(together):
        extents, groups = tuple(map(extents_of, together.inputs(arrays).dynamic)), bucket_of(together, arrays).groups
        groups = tuple(tuple(at for at in group if not isinstance(arrays[at[0]], Ragged)) for group in groups[:3])
        return replace(Bucket.around(extents, groups, [3, 7, 9]), lends=True)

    def is_served(drawn):
        trace = traces(alone := natively([drawn]), arrays, lending(alone))
        return trace and trace.crops.formulas.evaluate(grown)

    served = list(filter(is_served, calls))
    assert served or draw
    if served:
        bucket = lending(native := natively(served))
        crops = native.segment.executable(native.inputs(bucket.abstract(arrays)), bucket).crops
        assert not native.differences(native.run(arrays, bucket, crops.formulas.evaluate(grown)), native.run(arrays))


@pytest.mark.sweep
@pytest.mark.parametrize("family", CASES)
def test_an_empty_batch_gives_the_same_shapes(family, kernels):
    calls, arrays, *_ = drawn_case(family, 0, {"n": 0, "h": 7, "w": 8})
    plain, native = (traces(together, arrays) for together in (Together(calls, FEEDS), natively(calls)))
    shapes = [[leaf.shape for leaf in jax.tree.leaves(trace.stage.out_info[0])] for trace in (plain, native)]
    assert shapes[0] == shapes[1][:-1]


def test_every_lowering_has_a_case():
    random = np.random.RandomState(0)
    used = {op.name for calls in CASES.values() for call in calls for drawn in draws(call, random) for op in drawn.ops}
    elsewhere = {"native.affine", "native.part", "weight_only_linear", "native.suppress"}  # have tests of their own
    elsewhere |= {"xshape", "from_xshape"}
    assert set(lowerings()) - used == elsewhere

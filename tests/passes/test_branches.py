"""The two `conditional_block`s of one `cond` become one branch."""

import numpy as np
import pytest
from programs import Builder


def pair():
    """Each block writes a variable of its own and a shared one. The second also reads what the first writes."""
    b = Builder()
    x, cond = b.input("x", (2,)), b.input("cond", (1,), "bool")
    first, second, both = (b.op("scale", {"X": x}, scale=factor) for factor in (2.0, 3.0, 5.0))
    for number, (own, other) in enumerate([(first, x), (second, first)], 1):
        outer, b.block = b.block, b.message.blocks.add(idx=number, parent_idx=0)
        b.op("elementwise_mul", {"X": own, "Y": other}, out={"Out": own})
        b.op("elementwise_add", {"X": both, "Y": own}, out={"Out": both})
        b.block = outer
        b.op("conditional_block", {"Cond": cond}, out={"Out": [own, both]}, sub_block=number, is_scalar_condition=True)
        cond = b.op("logical_not", {"X": cond}, kind="bool")
    return b, [first, second, both]


@pytest.mark.parametrize(("taken", "want"), [(True, [8, 6, 18]), (False, [4, 24, 34])])
def test_a_pair_is_one_conditional(taken, want):
    b, fetches = pair()
    model, feed = b.model(*fetches), {"x": np.float32([2, 2]), "cond": np.array([taken])}
    assert [result[0] for result in model(**feed)] == want
    (segment,) = model.plan(feed).segments
    assert segment.stablehlo.count("stablehlo.case") == 1

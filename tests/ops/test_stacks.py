"""The gradients of PIR's loops and branches. Paddle cannot save their stack ops, so the programs are written here."""

import json

import numpy as np
import pytest

import jaxexec

TENSOR = {"#": "0.t_dtensor", "D": [{"#": "0.t_f32"}, [1]]}


def op(kind, inputs, outputs, *blocks, **attrs):
    return {
        "#": kind,
        "A": [{"N": name, "AT": {"#": "0.a_str", "D": value}} for name, value in attrs.items()],
        "I": [{"%": number} for number in inputs],
        "O": [{"%": number, "TT": TENSOR} for number in outputs],
        "regions": blocks,
    }


def region(args, *ops):
    return {"blocks": [{"args": [{"#": number, "TT": TENSOR} for number in args], "ops": ops}]}


# h = x; while h < limit: h = h * x. Then the gradient of h.
FORWARD = region(
    [-1],
    op("1.multiply", [-1, 4], [10]),
    op("1.less_than", [10, 5], [11]),
    op("2.tuple_push", [2, -1, 10], []),
    op("2.yield", [11, 10], []),
)
BACKWARD = region(
    [-2, -3],
    op("2.tuple_pop", [3], [20, 21]),
    op("1.multiply_grad", [20, 4, -2], [22, 23]),
    op("2.has_elements", [1], [24]),
    op("1.add", [-3, 23], [25]),
    op("2.yield", [24, 22, 25], []),
)
MAIN = region(
    [],
    op("2.stack_create", [], [1, 2, 3]),
    *(op("1.data", [], [number], name=name) for number, name in enumerate(["x", "limit", "one", "zero"], 4)),
    op("1.less_than", [4, 5], [8]),
    op("1.while", [8, 4], [12], FORWARD),
    op("2.has_elements", [1], [13]),
    op("1.while", [13, 6, 7], [30, 31], BACKWARD),
    op("1.add", [30, 31], [32]),
)

# exp(x) if x < limit else x, and its gradient.
BRANCHING = region(
    [],
    op("2.stack_create", [], [1, 2, 3]),
    *(op("1.data", [], [number], name=name) for number, name in enumerate(["x", "limit", "one"], 4)),
    op("1.less_than", [4, 5], [8]),
    op(
        "1.if",
        [8],
        [12],
        region([], op("1.exp", [4], [10]), op("2.tuple_push", [2, 10], []), op("2.yield", [10], [])),
        region([], op("2.yield", [4], [])),
    ),
    op(
        "1.if",
        [8],
        [32],
        region([], op("2.tuple_pop", [3], [20]), op("1.exp_grad", [20, 6], [21]), op("2.yield", [21], [])),
        region([], op("2.yield", [6], [])),
    ),
)


def parse(main):
    document = {"base_code": {"magic": "pir", "version": 4}, "program": {"regions": [main]}}
    return jaxexec.Program.parse_from_string(json.dumps(document))


def test_the_gradient_of_a_branch_is_one_computation():
    exe = jaxexec.Executor()
    for limit, want in ((5, [np.e, np.e]), (0, [1, 1])):
        got = exe.run(parse(BRANCHING), {"x": [1], "limit": [limit], "one": [1]}, ["%12", "%32"])
        assert np.ravel(got) == pytest.approx(want)
    assert exe.cache_info().compiles == 1


@pytest.mark.parametrize(("limit", "power"), [(1, 1), (3, 2), (20, 5)])
def test_the_gradient_of_a_loop(mode, limit, power):
    feed = {"x": [2], "limit": [limit], "one": [1], "zero": [0]}
    got = jaxexec.Executor(mode=mode).run(parse(MAIN), feed, ["%12", "%32"])
    assert np.ravel(got).tolist() == [2**power, power * 2 ** (power - 1)]


def test_a_result_that_is_absent_does_not_become_an_absent_operand():
    """Both have the id 0. Paddle's default translator leaves out the part of a vector that is a frozen weight's."""
    main = region(
        [],
        *(op("1.data", [], [number], name=name) for number, name in enumerate(["x", "y"], 1)),
        op("0.combine", [1, 2], [3]),
        op("0.split", [3], [4, 0]),
        op("1.sigmoid_cross_entropy_with_logits", [4, 4, 0], [5]),  # without a weight
    )
    (got,) = jaxexec.Executor(mode="eager").run(parse(main), {"x": [1], "y": [7]}, ["%5"])
    assert got == pytest.approx([np.log1p(np.exp(-1))])

"""The ops under `recompute` run again in the backward pass. `tests/support/dynamic_graphs.py` has Paddle's own."""

import numpy as np
from programs import Builder

import jaxexec
from jaxexec._compiler.target import Target
from jaxexec._formats.saved_model import parse_program
from jaxexec._passes.backward import split_backward
from jaxexec._runtime.preparation import Request, prepare

SHAPE = (16, 8)


def three_blocks(recomputes):
    """The builder, the output and the gradient of `x`. Each block is sin, dropout, sin."""
    b, steps = Builder(), []
    x = value = b.input("x", SHAPE)
    for block in range(3):
        scope = {"op_namescope": f"/auto_parallel/rc_{block}" if recomputes else "/"}
        first, mask = b.op("sin", {"X": value}, **scope), b.var(SHAPE, "uint8")
        dropped = b.op("dropout", {"X": first}, out={"Out": b.var(SHAPE), "Mask": mask}, dropout_prob=0.5, **scope)
        steps += [("sin", {"X": value}, scope), ("dropout", {"Mask": mask}, scope), ("sin", {"X": dropped}, scope)]
        value = b.op("sin", {"X": dropped}, **scope)
    gradient = b.input("given", SHAPE)
    for name, read, scope in reversed(steps):
        gradient = b.op(f"{name}_grad", {**read, "Out@GRAD": gradient}, x.shape, "X@GRAD", **scope)
    return b, value, gradient


def test_the_gradients_and_the_masks_stay_the_same():
    x, given = np.random.RandomState(0).randn(2, *SHAPE).astype("float32")
    found = []
    for recomputes in False, True:
        b, *fetches = three_blocks(recomputes)
        jaxexec.seed(1)
        found.append(b.runner(*fetches)(x=x, given=given))
    assert 0 < np.count_nonzero(found[0][1]) < x.size / 4
    np.testing.assert_allclose(*found, rtol=1e-6)


def test_only_the_input_of_each_block_is_kept():
    def kept(recomputes):
        b, *fetches = three_blocks(recomputes)
        request = Request(("x", "given"), tuple(var.name for var in fetches))
        found = prepare(parse_program(b.message.SerializeToString()), request, Target((jaxexec.CPUPlace(),)))
        forward, _ = split_backward(found.region, 1, [param for param in found.fed if param.name == "given"])
        return len(forward.results) - 1

    assert kept(True) == 3 < kept(False)

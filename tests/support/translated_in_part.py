"""A script for `jaxexec exec --train`, with a function for each way in which Paddle and jaxexec share the work."""

import numpy as np
import paddle

import jaxexec
from jaxexec.rules import Array


@jaxexec.rule("softsign")
def softsign(x: Array) -> Array:
    raise jaxexec.OpError("it is refused")


def many_ops(x):
    for _ in range(12):
        x = paddle.tanh(x)
    return x


def whole(x):
    return many_ops(x)


def split(x):
    x = many_ops(x)
    return x + 1 if x.sum() > 0 else x


def small(x):
    return x * 2


def guarded(x):
    try:
        return paddle.tanh(x)
    finally:
        print("done")


def refused(x):
    return paddle.nn.functional.softsign(x)


for function in whole, split, small, guarded:
    paddle.jit.to_static(function)(paddle.ones([2]))
paddle.jit.to_static(refused, full_graph=True)(paddle.ones([2]))

paddle.enable_static()
doubled = paddle.static.data("x", [2]) * 2
paddle.static.Executor(paddle.CPUPlace()).run(feed={"x": np.ones(2, "float32")}, fetch_list=[doubled])

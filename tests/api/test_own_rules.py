"""Rules that a user registers, as docs/adding-an-op.md shows."""

import functools
import re
from collections.abc import Sequence
from unittest import mock

import numpy as np
import pytest
import table
from programs import Builder
from replay import Replay, assert_same

import jaxexec
from jaxexec._core import registry
from jaxexec._formats.schema import ProgramDesc
from jaxexec.rules import Array, gradient, namespace, rule

PAGE = (table.HERE.parent / "docs" / "adding-an-op.md").read_text(encoding="utf-8")
BLOCKS = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


@pytest.fixture(autouse=True)
def _forget_new_rules():
    with mock.patch.dict(registry.OWN):
        yield


def renamed(family, name, form, mode, old, new):
    """A recorded row in which the op `old` and its grad op have a name that jaxexec does not know."""
    replay = Replay(family, name, form, mode)
    data = replay.record.program
    if form == "desc":
        message = ProgramDesc.FromString(data)
        for op in message.blocks[0].ops:
            op.type = re.sub(f"^{old}(?=$|_grad)", new, op.type)
        data = message.SerializeToString()
    else:
        data = re.sub(rf'(?<="1\.){old}(?="|_grad")'.encode(), new.encode(), data)
    replay.program = jaxexec.Program.parse_from_string(data)
    return replay


def assert_as_recorded(replay):
    for got, want in zip(replay.run(), replay.record.expected, strict=True):
        assert_same(got, want)


def test_the_page_runs_and_shows_the_true_error(capsys):
    exec("".join(BLOCKS), {"__name__": "page"})
    assert capsys.readouterr().out == re.search(r"```text\n(.*?)```", PAGE, re.DOTALL)[1]


@pytest.mark.parametrize("last", [-2, -1], ids=["declared", "written"])
def test_the_gradients_on_the_page(last):
    """The page checks its first gradient. The same check must hold for the other two."""
    check = next(block for block in BLOCKS if "x_grad" in block)
    exec(BLOCKS[0] + BLOCKS[1] + BLOCKS[last] + check, {"__name__": "page"})


def test_a_new_rule_brings_its_gradient(form, mode):
    replay = renamed("arithmetic", "add", form, mode, "sin", "own_sine")
    with pytest.raises(jaxexec.Error, match=r'@jaxexec.rule\("own_sine"'):
        replay.run()
    jaxexec.rule("own_sine")(lambda x: namespace(x).sin(x))
    assert_as_recorded(replay)


def test_a_declared_gradient(form, mode):
    @rule("own_select")
    def own_select(x: Array, index: Array, *, axis: int = 0, dim: int = 0) -> Array:
        return x.take(index, axis or dim)  # the two formats name the axis differently

    gradient("own_select", "x index out_grad", wrt="x")
    assert_as_recorded(renamed("indexing", "index_select", form, mode, "index_select", "own_select"))


def test_a_rule_replaces_the_built_in_one(form, mode):
    called = set()

    @rule("leaky_relu")
    def leaky_relu(x: Array, *, negative_slope: float = 0.02) -> Array:
        called.add("leaky_relu")
        return namespace(x).where(x > 0, x, x * negative_slope)

    @rule("reshape", static=("shape",))
    def reshape(x: Array, shape: Sequence[int]) -> Array:
        called.add("reshape")
        return x.reshape([x.shape[axis] if size == 0 else size for axis, size in enumerate(shape)])

    assert_as_recorded(Replay("shapes", "reshape_an_activation", form, mode))
    assert called == {"leaky_relu", "reshape"}


def test_a_users_convolution_runs_where_the_built_in_one_would_be_rewritten(mode):
    builtin = registry.builtin("conv2d").function

    @rule("conv2d")
    @functools.wraps(builtin)
    def doubled(*args, **attrs):
        return 2 * builtin(*args, **attrs)

    b, x = Builder(), table.floats(2, 3, 5, 5)
    out = b.op("elementwise_add", {"X": b.conv(b.input("x", (-1, 3, 5, 5)), 4), "Y": (bias := b.weight(4, 1, 1))})
    (got,) = b.runner(out, mode=mode)(x=x)
    filter = next(iter(b.weights.values()))
    assert_same(got, 2 * np.asarray(builtin(x, filter, paddings=(1, 1))) + b.weights[bias.name])


def test_ops_that_passes_insert_never_call_a_users_rule():
    called = []

    @rule("transpose")
    def transpose(x: Array, *, perm: Sequence[int]) -> Array:
        called.append(list(perm))
        return x.transpose(perm)

    b, x = Builder(), table.floats(2, 3, 5, 5)
    out = b.op("transpose2", {"X": b.conv(b.input("x", (-1, 3, 5, 5)), 4)}, (-1, 4, -1, -1), axis=[0, 1, 3, 2])
    (got,) = b.runner(out)(x=x)
    assert called == [[0, 1, 3, 2]]
    assert_same(got, b.runner(out, mode="eager")(x=x)[0])


Sizes = Sequence[int]


@pytest.mark.parametrize("annotation", [Sizes, "Sizes", "Sizes | None", "'Sizes'", "Sequence['int']", "list[int]"])
def test_an_annotation_may_be_a_quoted_alias(annotation, mode):
    def reshape(x: "Array", shape) -> "Array":
        assert [type(size) for size in shape] == [int, int]
        return x.reshape(shape)

    reshape.__annotations__["shape"] = annotation
    rule("reshape")(reshape)
    b, x = Builder(), table.floats(2, 3)
    out = b.op("reshape2", {"X": b.input("x", (2, 3)), "Shape": b.input("shape", (2,), "int32")}, (3, 2))
    assert_same(b.runner(out, mode=mode)(x=x, shape=np.int32([3, 2]))[0], x.reshape(3, 2))

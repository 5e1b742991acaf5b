"""Calls of rules with drawn attributes, many to a segment, so that one compilation serves them all."""

from dataclasses import dataclass, field

import jax
import numpy as np
from conftest import SHIPPED

import jaxexec
from jaxexec._backends import select_backend
from jaxexec._compiler.segment import Inputs, Segment
from jaxexec._core.evaluate import evaluate
from jaxexec._core.gradients import find_rule
from jaxexec._core.ir import Op, Origin, Region, Type, Value
from jaxexec._core.registry import rules
from jaxexec._core.values import Ragged
from jaxexec._passes.hoist_weights import hoist_weights
from jaxexec._passes.manager import COMMON, run_passes

OUTLIERS = (1e9, -1e30, 1e-30, np.inf, -np.inf, np.nan)
rules()
select_backend("cpu", native=True)  # each registers its own ops
select_backend("cuda", capability=9.0)


@dataclass(frozen=True)
class Weight:
    shape: tuple
    low: float = -1.0


def w(*shape, low=-1.0):
    return Weight(shape, low)


class Call:
    """An argument is a constant, a Value, a Weight, a Call, a tuple of those, or a list to draw one from."""

    def __init__(self, name, declared=None, results=(1,), **args):
        self.name, self.declared, self.results, self.args = name, declared, results, args

    def width(self):
        """How many draws it takes to use each choice."""
        return max(map(_width, self.args.values()), default=1)


def _width(arg):
    if isinstance(arg, list | tuple):
        return max([len(arg) if isinstance(arg, list) else 1, *map(_width, arg)])
    return arg.width() if isinstance(arg, Call) else 1


@dataclass
class Drawn:
    ops: list = field(default_factory=list)
    weights: dict = field(default_factory=dict)

    @property
    def results(self):
        return self.ops[-1].outputs

    def __str__(self):
        shown = [(op.name, {k: getattr(v, "name", v) for k, v in op.args.items()}) for op in self.ops]
        return "; ".join(f"{name} {args}" for name, args in shown)


def draws(call, random):
    """The call with its first choices, and then in enough random ways to use each choice."""
    orders = {}

    def make(arg, drawn, number, made):
        if isinstance(arg, list):
            order = orders.setdefault(id(arg), [0, *random.permutation(np.resize(range(len(arg))[::-1], count - 1))])
            return make(arg[order[number]], drawn, number, made)
        if isinstance(arg, tuple):
            return tuple(make(item, drawn, number, made) for item in arg)
        if isinstance(arg, Weight):
            value = Value(f"w{arg.shape}", Type(dtype=np.dtype("float32"), shape=arg.shape))
            drawn.weights[value] = np.asarray(random.uniform(arg.low, 1, arg.shape), "float32")
            return value
        if isinstance(arg, Call) and arg not in made:
            args = {name: make(item, drawn, number, made) for name, item in arg.args.items()}
            kind = Type(dtype=np.dtype("float32"), shape=arg.declared)
            results = tuple(tuple(Value(arg.name, kind) for _ in range(size)) for size in arg.results)
            drawn.ops.append(Op(find_rule(arg.name), args, results, Origin(arg.name)))
            made[arg] = drawn.ops[-1].outputs[0]
        return made[arg] if isinstance(arg, Call) else arg

    count = call.width()
    found = [Drawn() for _ in range(count)]
    for number, drawn in enumerate(found):
        make(call, drawn, number, {})
    return found


class Together:
    """Drawn calls as one segment, whose first params are `feeds`. With `shipped`, XLA optimizes as for users."""

    def __init__(self, calls, feeds, shipped=False, rewritten=False, native=False, precision="float32"):
        self.calls, self.weights = calls, {value: x for drawn in calls for value, x in drawn.weights.items()}
        ops, results = (tuple(item for one in calls for item in getattr(one, part)) for part in ("ops", "results"))
        region = Region((*feeds, *self.weights), ops, results)
        options = {"compiler_options": SHIPPED if shipped else {}, "native": native, "precision": precision}
        target = jaxexec.Executor(jaxexec.CPUPlace(), **options)._target
        with target.active():
            passes = [*COMMON, *target.backend.passes()] if rewritten else []
            region = run_passes(region, frozenset(self.weights), passes)
            if native:  # weights are packed ahead
                prelude, region = hoist_weights(region, self.weights)
                self.weights = dict(zip(prelude.results, evaluate(prelude, dict(self.weights))))
        self.segment = Segment(region, frozenset(), {}, target)

    def inputs(self, arrays):
        return Inputs([], [*arrays, *self.weights.values()], [])

    def run(self, arrays, bucket=None, sizes=None):
        inputs, key = self.inputs(arrays), np.uint32([1, 2]) if self.segment.is_random else None
        with jax.enable_x64(True):
            results, failure, messages = self.segment.executable(inputs, bucket)(inputs.dynamic, [], key, sizes)
        assert not failure, messages[int(failure) - 1]
        return results

    def differences(self, got, want, summary=lambda x: x):
        """The calls whose results differ. Each element is held to its own size, so an outlier hides nothing."""
        owners = [drawn for drawn in self.calls for _ in drawn.results]
        return [str(drawn) for drawn, *pair in zip(owners, got, want, strict=True) if not _agree(*pair, summary)]


def _agree(got, want, summary):
    if isinstance(want, Ragged):
        return all(map(np.array_equal, got.offsets, want.offsets)) and _agree(got.data, want.data, summary)
    got, want = np.asarray(got), np.asarray(want)
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        return False
    if want.dtype.kind not in "fc":
        return np.array_equal(got, want)
    ordinary = abs(want[abs(want) < 1e3]).max(initial=1)
    return np.allclose(summary(got), summary(want), rtol=1e-3, atol=1e-4 * ordinary, equal_nan=True)


def with_outlier(x, outlier, random):
    """A copy in which one element of a float tensor is the outlier."""
    if isinstance(x, Ragged):
        return x.with_data(with_outlier(x.data, outlier, random))
    x = x.copy()
    if x.dtype.kind == "f" and x.size:
        x.flat[random.randint(x.size)] = outlier
    return x

"""A program as a pure JAX function of its weights and inputs, which is what `Model.to_jax` returns."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from jaxexec._backends import select_backend
from jaxexec._core import context
from jaxexec._core.evaluate import Env, apply, evaluate, paddle_semantics, read, to_jax_array
from jaxexec._core.ir import Op, Region, Type, Value, values_in
from jaxexec._core.values import Ragged, Structured, TensorArray, is_jax, is_traced, kind_of, to_host
from jaxexec._formats.source import Source
from jaxexec._formats.ssa import to_graph
from jaxexec._passes.dce import drop_unused_params, eliminate_dead_code, require_rules
from jaxexec._passes.manager import COMMON, run_passes
from jaxexec._passes.partition import Traced, partition, value_operands
from jaxexec._passes.precision import lower_precision
from jaxexec._passes.rounding import keep_rounding
from jaxexec._runtime.diagnosis import as_written
from jaxexec._runtime.feeds import convert_feed
from jaxexec._runtime.scope import Scope
from jaxexec.errors import Error, FeedError, OpError, ProgramError, UnsupportedOpError

Known = tuple[tuple[str, np.dtype[Any], tuple[int, ...], bytes], ...]  # inputs by value, in a form that hashes


class Function:
    """With `frozen`, the weights are constants that passes may fold, and there are no params."""

    def __init__(
        self, source: Source, scope: Scope, outputs: Sequence[str], platform: str, precision: str, frozen: bool = False
    ) -> None:
        self._declared, self._outputs, self._platform = source.declarations(), outputs, platform
        backend = select_backend(platform)
        self._matmul, self._half = backend.matmul_precision(precision), backend.half(precision)
        self._written = written = _pure_region(source, outputs)
        stored = [param for param in written.params if param.name not in source.feeds]
        scope.unchecked.raise_failure()
        with scope.lock:
            self._weights = {param.name: _weight(scope, param.name) for param in stored}
        with jax.enable_x64(True), paddle_semantics():
            region = run_passes(written, frozenset(stored if frozen else ()), [*COMMON, *backend.passes()])
        # Params become constants too, if the caller's jit closes over them.
        self._region = region = lower_precision(keep_rounding(region, stored), self._half)
        parts = [part for part in partition(region, {}) if isinstance(part, Traced)]
        self._static = {value.name for part in parts for value in part.static if value in region.params}
        self.is_random = any(op.rule.is_random(op.args) for op in region.walk())

        self.params = {
            name: value
            for name, value in sorted(self._weights.items())
            if not frozen and name not in self._static and _is_inexact(value)
        }
        # Only PIR tells parameters from buffers, and some exports mark every one as frozen.
        marked = {name for name in self.params if self._declared[name].trainable} or set(self.params)
        learned = marked - _statistics(written)
        self.trainable = {name: name in learned for name in self.params}
        self._jitted = jax.jit(self._trace, static_argnums=0)

    def require_traceable(self) -> None:
        """Raise now if an op is sure to need the host."""
        varying = {
            param
            for param in self._region.params
            if param.name not in self._static and (param.name in self.params or param.name not in self._weights)
        }
        if found := _first_host_op(self._region, varying):
            raise self._in_the_way(*found)

    def __call__(self, params: Mapping[str, Any], feed: Mapping[str, Any], key: Any = None) -> list[Any]:
        values = self._checked(params)
        for name in [param.name for param in self._region.params if param.name not in self._weights]:
            if name not in feed:
                raise FeedError(f"the input {name!r} ({self._declared[name].type}) is missing")
        inputs = {name: _input(name, given, self._declared[name].type) for name, given in feed.items()}
        fixed = {name: np.asarray(x) for name, x in inputs.items() if name in self._static and not is_traced(x)}
        known = tuple((name, x.dtype, x.shape, x.tobytes()) for name, x in fixed.items())
        values |= {name: x for name, x in inputs.items() if name not in fixed}
        # Without x64, JAX warns wherever a rule names a 64-bit type. Narrowing is what the caller has chosen.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Explicitly requested dtype")
            return _with_auto_sharding(lambda *args: self._jitted(known, *args), values, key, list(inputs.values()))

    def _checked(self, params: Any) -> dict[str, Any]:
        if not isinstance(params, Mapping):
            raise FeedError(f"the first argument is the dict of params that to_jax gave, not a {type(params).__name__}")
        for name, own in self.params.items():
            if name not in params:
                raise FeedError(f"params lacks {name!r}. Pass every one that to_jax gave.")
            if np.shape(params[name]) != own.shape:
                raise FeedError(f"the param {name!r} must be {list(own.shape)}, not {list(np.shape(params[name]))}")
        if unknown := [name for name in params if name not in self._declared]:
            raise FeedError(f"the model has no weight {unknown[0]!r}")
        return {name: params[name] for name in self.params}

    def _trace(self, known: Known, values: dict[str, Any], key: Any) -> list[Any]:
        given = self._weights | values
        given |= {name: np.frombuffer(data, dtype).reshape(shape) for name, dtype, shape, data in known}
        for name, own in self.params.items():
            value = values[name].astype(jax.dtypes.canonicalize_dtype(own.dtype))
            given[name] = value if self.trainable[name] else jax.lax.stop_gradient(value)
        env: Env = {param: given[param.name] for param in self._region.params}
        bits = None if key is None else jax.random.bits(key, (2,), np.uint32)
        with (
            paddle_semantics(self._matmul),
            context.entering(context.RuleContext(self._platform, bits, tracing=True, half=self._half)) as traced,
        ):
            for op in self._region.ops:
                try:
                    with jax.named_scope(op.origin.type):
                        env.update(apply(op, env))
                except context.NeedsHost as reason:
                    raise self._in_the_way(op, str(reason), sorted(self._static & values.keys())) from None
                except OpError as error:
                    raise as_written(error, lambda: self._trace_written(given)) from None
            results = zip(self._outputs, read(self._region.results, env))
            return [_output(name, value, traced.failure) for name, value in results]

    def _trace_written(self, given: Mapping[str, Any]) -> None:
        with context.nested(half=None), suppress(context.NeedsHost):
            evaluate(self._written, {param: given[param.name] for param in self._written.params})

    def _in_the_way(self, op: Op, reason: str, traced: Sequence[str] = ()) -> Error:
        """`op` stands in the outermost block."""
        computed = {value for earlier in self._written.ops if earlier.operands for value in earlier.outputs}
        operands = [value for own in self._written.ops if own.origin == op.origin for value in own.operands]
        names = list(dict.fromkeys(v.name for v in operands if v in computed and v.name in self._declared))
        advice = f"Cut the model before it, with outputs={names[:8]}." if names else "Call the model itself."
        if traced:
            advice += f" The inputs {traced} decide shapes, so they must be NumPy arrays, which JAX does not trace."
        return UnsupportedOpError(f"{op.origin} needs the host, so a JAX function cannot hold it: {reason}. {advice}")


def _pure_region(source: Source, outputs: Sequence[str]) -> Region:
    """What the outputs need. Writes to variables are dropped, and so is printing or saving that no output waits for."""
    region = to_graph(source, source.feeds, outputs).region
    region = eliminate_dead_code(replace(region, results=region.results[: len(outputs)]))
    while idle := {op for op in region.ops if not op.outputs and (op.problem or op.rule.host_reason(op.args))}:
        region = eliminate_dead_code(replace(region, ops=tuple(op for op in region.ops if op not in idle)))
    require_rules(region)
    return drop_unused_params(region)


def _weight(scope: Scope, name: str) -> Any:
    variable = scope.find_var(name)
    if variable is None or variable.value is None:
        raise ProgramError(f"the program reads {name!r}, which is neither an input nor a weight")
    return to_host(variable.value)


def _is_inexact(value: Any) -> bool:
    return not isinstance(value, Structured) and bool(jnp.issubdtype(value.dtype, jnp.inexact))


def _statistics(region: Region) -> set[str]:
    return {
        value.name
        for op in region.walk()
        for operand in op.rule.statistics
        for value in values_in(op.args.get(operand))
    }


def _first_host_op(region: Region, varying: set[Value]) -> tuple[Op, str] | None:
    """A host op is no obstacle if it only passes values on, or if NumPy has all its operands while tracing."""
    for op in region.ops:
        rule = op.rule
        reason, is_traced = rule.host_reason(op.args), not varying.isdisjoint(value_operands(op))
        if reason and (rule.effect or (is_traced and not rule.opaque)):
            return op, reason
        for inner in op.regions:
            if found := _first_host_op(inner, varying | set(inner.params)):
                return op, f"it contains {found[0].origin}: {found[1]}"
        if is_traced or not (rule.light or reason):
            varying.update(op.outputs)
    return None


def _input(name: str, given: Any, declared: Type) -> Any:
    if declared.dtype is None:
        raise FeedError(f"the input {name!r} is a {declared}, and a JAX function takes only arrays")
    dtype = jax.dtypes.canonicalize_dtype(declared.dtype)
    if is_jax(given) and given.dtype != dtype:
        lossy = jnp.issubdtype(given.dtype, jnp.complexfloating if jnp.issubdtype(dtype, jnp.inexact) else jnp.inexact)
        if lossy and dtype.kind != "c":
            raise FeedError(f"{name!r} expects {declared} but got {given.dtype} {list(given.shape)}")
        given = given.astype(dtype)
    return convert_feed(name, given, replace(declared, dtype=dtype))


def _output(name: str, value: Any, failure: Any) -> Any:
    """A function cannot raise, so a failed check spoils every output, with the values that `jnp.take` fills in."""
    if isinstance(value, TensorArray):
        return [item if item is None else _output(name, item, failure) for item in value.items]
    if value is None or isinstance(value, Structured):
        held = "nothing" if value is None else "LoD" if isinstance(value, Ragged) else f"a {kind_of(value).name}"
        raise UnsupportedOpError(f"{name!r} holds {held}, which a JAX function cannot return. Choose other outputs=.")
    value = to_jax_array(value)
    if failure is None:
        return value
    if _is_inexact(value):  # as a factor, it reaches the gradients too
        return value * jnp.where(failure == 0, 1, jnp.nan).astype(value.dtype)
    fill = True if value.dtype == bool else np.iinfo(value.dtype).min or np.iinfo(value.dtype).max
    return jnp.where(failure == 0, value, np.array(fill, value.dtype))


def _with_auto_sharding(function: Callable[..., Any], values: Any, key: Any, inputs: list[Any]) -> Any:
    """Rules name no shardings, so on a mesh with explicit axes XLA chooses them. A batch stays laid out as it came."""
    types = [jax.typeof(leaf) for leaf in jax.tree.leaves([inputs, values]) if is_jax(leaf)]
    first = next((found for found in types if found.sharding.mesh.explicit_axes), None)
    if first is None:
        return function(values, key)
    mesh = first.sharding.mesh

    def laid_out(output: Any) -> NamedSharding:
        is_batch = output.shape[:1] == first.shape[:1]
        return NamedSharding(mesh, PartitionSpec(*first.sharding.spec[:1]) if is_batch else PartitionSpec())

    def run(values: Any, key: Any) -> Any:
        plain = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), (values, key))
        shardings = jax.tree.map(laid_out, jax.eval_shape(function, *plain))
        with jax.sharding.use_abstract_mesh(mesh):
            return jax.sharding.auto_axes(function, out_sharding=shardings)(values, key)

    return run(values, key) if any(map(is_traced, jax.tree.leaves(values))) else jax.jit(run)(values, key)

"""Calling an op's rule on values. Tracing, folding and the host interpreter all go through `apply`."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxexec._core import context
from jaxexec._core.ir import Op, Region, Value
from jaxexec._core.registry import Rule
from jaxexec._core.signatures import Param
from jaxexec._core.values import Ragged, Structured, dense, is_jax, is_traced, kind_of, to_host
from jaxexec._core.vartype import SPELLINGS
from jaxexec.errors import Error, KindError, OpError

Env = dict[Value, Any]
RunRegion = Callable[[Region, Env], list[Any]]


@contextmanager
def paddle_semantics(matmul_precision: str | None = None) -> Iterator[None]:
    """Pin, for this thread, the settings under which the rules were written, apart from 64-bit types."""
    with (
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
        jax.default_matmul_precision(matmul_precision),
        np.errstate(all="ignore"),
    ):
        yield


def read(arg: Any, env: Mapping[Value, Any]) -> Any:
    """The value of an argument. A tuple becomes a list."""
    if isinstance(arg, Value):
        return env[arg]
    if isinstance(arg, tuple):
        return [env[item] if isinstance(item, Value) else item for item in arg]
    return arg


def evaluate(region: Region, env: Env) -> list[Any]:
    """Apply each op in turn; `env` holds the params and captures. Under a JAX trace, this is what is traced."""
    for op in region.ops:
        with jax.named_scope(op.origin.type):
            env.update(apply(op, env))
    return read(region.results, env)


def apply(op: Op, env: Mapping[Value, Any], run_region: RunRegion = evaluate, on_host: bool = False) -> Env:
    """The op's results. With `on_host`, its operands are first brought to the host, as NumPy arrays."""
    rule = op.rule
    context.current().origin = op.origin
    args = {
        name: closure_of(arg, env, run_region) if isinstance(arg, Region) else read(arg, env)
        for name, arg in op.args.items()
    }
    with blaming(op, args):
        return bind_results(op, call(rule, args, on_host))


@contextmanager
def blaming(op: Op, args: Mapping[str, Any]) -> Iterator[None]:
    """Say in which op a failure arose. An op with regions leaves that to the op inside."""
    try:
        yield
    except (OpError, KindError) as error:
        if not hasattr(error, "origin"):
            error.args = (f"{op.origin}: {error}",)
            vars(error)["origin"] = op.origin
        raise
    except (
        ArithmeticError,
        AssertionError,
        AttributeError,
        LookupError,
        NotImplementedError,
        TypeError,
        ValueError,
    ) as error:
        if str(error).rstrip().endswith("\nKeyboardInterrupt:"):  # JAX 0.12 wraps one that arrives during a look-up
            raise KeyboardInterrupt from error
        if op.regions or op.name == "hook.call":  # what a hook raises is the user's own
            raise
        given = ", ".join(f"{name}: {_describe(value)}" for name, value in args.items() if _describe(value))
        failure = OpError(f"{op.origin} cannot take these shapes and types ({given}): {error}")
        vars(failure)["origin"] = op.origin
        raise failure from error


def call(rule: Rule, args: Mapping[str, Any], on_host: bool = False) -> tuple[Any, ...]:
    """Give each argument the form that the rule's signature asks for, call it, and pass LoD on to the results."""
    prepared, lod = {}, None
    for name, value in args.items():
        param = rule.params[name]
        if param.static:
            prepared[name] = as_static(value, param)
            continue
        if value is None and param.required and "Any" not in param.kinds:
            raise OpError(f"it reads its operand {name!r} from a variable that nothing has written")
        items = value if isinstance(value, list) else [value]
        if lod is None and rule.lod in (True, name) and not param.kinds & {"Ragged", "Any"}:
            lod = next((item for item in items if isinstance(item, Ragged)), None)
        items = [_as_kind(item, param) for item in items]
        if on_host and not rule.opaque and name not in rule.shape_only:
            items = to_host(items)
        prepared[name] = items if isinstance(value, list) or (param.is_list and value is not None) else items[0]
    if not rule.host_reason(args):
        _unify_arrays(rule, prepared)
    results = rule.function(**prepared)
    return tuple(_finish(result, lod) for result in (results if isinstance(results, tuple) else (results,)))


def bind_results(op: Op, results: tuple[Any, ...]) -> Env:
    bound = {}
    for number, group in enumerate(op.results):
        if not any(group):
            continue
        result = results[number] if number < len(results) else None
        items = result if isinstance(result, list) else [result] * len(group) if result is None else [result]
        if len(items) != len(group):
            raise OpError(f"it gives {len(items)} tensors where the program expects {len(group)}")
        bound.update({value: item for value, item in zip(group, items) if value is not None})
    return bound


def as_static(value: Any, param: Param) -> Any:
    """Plain Python for a parameter that must be known: a list or a number, whatever mix of tensors it came as."""
    if value is None or isinstance(value, str | np.dtype):
        return value
    items = [dense(item) for item in (value if isinstance(value, list) else [value])]
    if any(is_traced(item) for item in items):
        raise context.NeedsHost(f"its {param.name} depends on a value that is computed on the device")
    if "Array" in param.kinds:
        return [np.asarray(item) for item in items] if param.is_list else np.asarray(items[0])
    flat = [x for item in items for x in (np.asarray(item).ravel().tolist() if hasattr(item, "shape") else [item])]
    if param.kinds == {"int"}:
        flat = [int(x) if isinstance(x, float) else x for x in flat]
    if param.is_list or (not param.kinds and (isinstance(value, list) or np.ndim(value) > 0)):
        return flat
    if len(flat) != 1:
        raise OpError(f"its {param.name} must be one number, not {len(flat)}")
    return flat[0]


def closure_of(region: Region, env: Mapping[Value, Any], run_region: RunRegion) -> Callable[..., list[Any]]:
    captured = {value: env[value] for value in region.captures}
    return lambda *params: run_region(region, captured | dict(zip(region.params, params, strict=True)))


def _as_kind(value: Any, param: Param) -> Any:
    if value is None or "Any" in param.kinds or type(value).__name__ in param.kinds:
        return value
    takes_dense = param.kinds & {"Array", "Scalar", "Body"}
    if takes_dense and (isinstance(value, Ragged) or not isinstance(value, Structured)):
        return dense(value)
    if param.kinds == {"Ragged"} and not isinstance(value, Structured):
        raise KindError(f"its operand {param.name!r} has no LoD. Feed sequences with jaxexec.create_lod_tensor.")
    kinds = {kind.__name__: kind.kind.name for kind in Structured.__subclasses__()}
    wanted = " or ".join(sorted({kinds.get(name, "DENSE_TENSOR") for name in param.kinds}))
    raise KindError(f"its operand {param.name!r} must be a {wanted}, but holds a {kind_of(value).name}")


def _unify_arrays(rule: Rule, args: dict[str, Any]) -> None:
    """Make the `Array` operands all JAX, unless a light rule has only NumPy. NumPy's bfloat16 is too partial to use."""
    names = [name for name in args if not rule.params[name].static and name not in rule.shape_only]
    if rule.light:
        leaves = jax.tree.leaves([args[name] for name in names])
        if not any(is_jax(leaf) or getattr(leaf, "dtype", None) in SPELLINGS for leaf in leaves):
            return
    for name in names:
        if rule.params[name].kinds & {"Array", "Ragged", "SelectedRows"}:
            args[name] = jax.tree.map(to_jax_array, args[name])


def to_jax_array(leaf: Any) -> Any:
    if not isinstance(leaf, np.ndarray):
        return leaf
    if leaf.dtype == object:  # symbolic sizes, under jax.export
        return jnp.array(leaf.tolist())
    if leaf.dtype == np.int64 and not jax.enable_x64.value and (leaf != leaf.astype(np.int32)).any():
        raise Error("the program has an integer that does not fit in 32 bits. Turn on jax_enable_x64.")
    return jnp.asarray(leaf)


def _finish(result: Any, lod: Ragged | None) -> Any:
    if isinstance(result, list):
        return [_finish(item, lod) for item in result]
    if result is None or isinstance(result, Structured):
        return result
    if not is_jax(result):
        result = np.asarray(result)
    return lod.with_data(result) if lod and result.ndim and result.shape[:1] == lod.data.shape[:1] else result


def _describe(value: Any) -> str:
    if isinstance(value, list):
        return " ".join(filter(None, map(_describe, value)))
    value = dense(value)
    return f"{value.dtype} {list(value.shape)}" if hasattr(value, "shape") and hasattr(value, "dtype") else ""

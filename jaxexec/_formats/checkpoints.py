"""`.pdparams` and `.pdopt`: pickled dicts of arrays. Reading one runs none of the code that it names."""

from __future__ import annotations

import math
import pickle
import pickletools
import re
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from types import SimpleNamespace
from typing import IO, Any

import jax
import numpy as np

from jaxexec._core.vartype import BFLOAT16, DTYPE_IDS, SPELLINGS
from jaxexec._formats import recognize
from jaxexec._formats.files import File, Location, path_of
from jaxexec._formats.safetensors import read_safetensors
from jaxexec._formats.suffixes import require_true_name
from jaxexec._formats.writing import write_file
from jaxexec.errors import FileError, KindError

NAME_TABLE = "StructuredToParameterName@@"
MAX_PIECE = 2**30 - 1  # bytes of an array in pickle protocols 2 and 3; Paddle splits a bigger one
_PIECES = "UnpackBigParamInfor@@"


class VariableName(str):
    """A variable's name that remembers its key in a `state_dict`.

    It equals the plain name, so a dict with such keys is the same pytree, and copies of that dict keep them.
    """

    layer_name: str

    @staticmethod
    def of(name: str, layer_name: str | None) -> str:
        if layer_name is None:
            return name
        named = VariableName(name)
        named.layer_name = layer_name
        return named

    def __deepcopy__(self, memo: Any) -> VariableName:
        return self

    def __reduce__(self) -> Any:
        """A pickle of the params can be read without jaxexec."""
        return str, (str(self),)


def _layer_name(key: Any) -> Any:
    return key.layer_name if isinstance(key, VariableName) else key


@jax.tree_util.register_pytree_node_class
class Checkpoint(dict[str, Any]):
    """A checkpoint's entries, under the names that `paddle.load` gives, such as `fc.weight`.

    variable_names: for each of those, the name in a program, such as `linear_0.w_0`.
    """

    def __init__(self, entries: Any = (), variable_names: Any = ()) -> None:
        super().__init__(entries)
        self.variable_names: dict[str, str] = dict(self.pop(NAME_TABLE, variable_names))

    @staticmethod
    def of(entries: Mapping[str, Any]) -> Checkpoint:
        names = {key.layer_name: str(key) for key in entries if isinstance(key, VariableName)}
        renamed = {_layer_name(key): value for key, value in entries.items()}
        return Checkpoint(renamed, names | getattr(entries, "variable_names", {}))

    def by_variable(self) -> dict[str, Any]:
        """The entries under their names in a program."""
        names = {key: VariableName.of(name, key) for key, name in self.variable_names.items() if key != name}
        return {names.get(key, key): value for key, value in self.items()}

    def tree_flatten(self) -> tuple[list[Any], Any]:
        return list(self.values()), (tuple(self), tuple(self.variable_names.items()))

    @classmethod
    def tree_unflatten(cls, names: Any, values: Iterable[Any]) -> Checkpoint:
        return cls(zip(names[0], values), names[1])


def load_checkpoint(path: Location) -> Checkpoint:
    """Read a `.pdparams`, `.pdopt` or safetensors file, or its bytes, as a dict of NumPy arrays."""
    file = File.at(path, "the checkpoint")
    head = file.read(recognize.HEAD)
    if recognize.is_safetensors(head):
        return Checkpoint(read_safetensors(file))
    if not head.startswith(b"\x80"):
        is_model = recognize.is_weights(head) or recognize.is_program(head)
        cause = "it is part of a saved model. Use jaxexec.load." if is_model else recognize.mistaken(head)
        raise FileError(f"cannot load {file.label}: {cause or 'it is not a checkpoint that paddle.save wrote'}")
    with file.open() as stream:
        try:
            _check_sizes(stream, file.size)
            stream.seek(0)
            entries = _built(_Unpickler(stream, encoding="latin1").load(), {})
            if not isinstance(entries, dict):
                raise FileError(f"it holds a {type(entries).__name__}, not a dict of parameters")
            for name, split in entries.pop(_PIECES, {}).items():
                pieces = [entries.pop(piece) for piece in split["slices"]]
                entries[name] = np.concatenate(pieces).reshape(split["OriginShape"])
            checkpoint = Checkpoint(entries)
            if not all(isinstance(name, str) for name in checkpoint.variable_names.values()):
                raise ValueError("a variable's name is not text")
            return checkpoint
        except FileError as error:
            raise FileError(f"cannot load {file.label}: {error}") from None
        except (pickle.PickleError, ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
            raise FileError(f"{file.label} is truncated or damaged ({error!s:.100}). Fetch it again.") from error


def _check_sizes(stream: IO[bytes], size: int) -> None:
    """The unpickler allocates whatever a file asks for, before it finds that the file is too short."""
    bounded: Any = SimpleNamespace(read=lambda count: stream.read(min(count, size)), readline=stream.readline)
    for opcode, argument, _ in pickletools.genops(bounded):
        if opcode.name.endswith(("PUT", "FRAME")) and not 0 <= (argument or 0) <= size:
            raise ValueError("it declares a size beyond its own")


class _Dtype:
    """NumPy trusts the state that it is unpickled from, so this and `_Array` stand in for its classes."""

    def __init__(self, code: str, *flags: Any) -> None:
        if not re.fullmatch(r"b1|[iu][1248]|f[248]|c8|c16", code):
            raise FileError(f"it holds an array of the type {code!r:.20}, and only arrays of numbers are read")
        self.dtype = np.dtype(code)

    def __setstate__(self, state: Any) -> None:
        self.dtype = self.dtype.newbyteorder(">" if state[1] == ">" else "<")


class _Array:
    def __init__(self, *ignored: Any) -> None:
        self.state: Any = None
        self.axes: Any = None

    @staticmethod
    def from_buffer(data: Any, element: _Dtype, shape: Any, order: str, axes: Any = None) -> _Array:
        """As protocol 5 has it. With `axes`, the buffer holds a transpose of the array."""
        array = _Array()
        array.state, array.axes = (shape, element, order == "F", data), axes
        return array

    def __setstate__(self, state: Any) -> None:
        self.state = state[-4:]

    def build(self) -> np.ndarray:
        (shape, element, fortran, data), self.state = self.state, None
        array = _array(data, element, shape, "F" if fortran else "C")
        if self.axes is not None:
            array = array.transpose(self.axes).copy()
        return array.view(BFLOAT16) if array.dtype == np.uint16 else array  # Paddle's way to spell bfloat16 in NumPy


def _array(data: Any, element: _Dtype, shape: Any, order: Any = "C") -> np.ndarray:
    flat = np.frombuffer(data.encode("latin1") if isinstance(data, str) else data, element.dtype)
    return flat.reshape(shape, order=order).astype(element.dtype.newbyteorder("="), order="C")


_ALLOWED: dict[tuple[str, str], Callable[..., Any]] = {
    ("numpy", "dtype"): _Dtype,
    ("numpy", "ndarray"): _Array,
    ("numpy.core.multiarray", "_reconstruct"): _Array,
    ("numpy.core.multiarray", "scalar"): lambda element, data: _array(data, element, ())[()],
    ("numpy.core.numeric", "_frombuffer"): _Array.from_buffer,
    ("_codecs", "encode"): lambda text, encoding: text.encode("latin1"),
    ("collections", "OrderedDict"): OrderedDict,
    ("builtins", "bytes"): lambda: b"",
    ("builtins", "str"): str.__str__,
    ("builtins", "unicode"): str.__str__,
    # In a list or an inner dict, Paddle writes a Tensor as tuple((name, data)) and a LoDTensor as eval("data", ...).
    ("builtins", "tuple"): lambda named: named[1],
    ("builtins", "eval"): lambda text, variables: variables[text],
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        found = _ALLOWED.get((module.replace("._core", ".core").replace("__builtin__", "builtins"), name))
        if found is None:
            raise FileError(
                f"it names {module:.60}.{name:.60}, and only arrays, numbers, text, lists and dicts are read. "
                "If you trust it, load it with Paddle and save its state_dict alone."
            )
        return lambda *args: found(*args)  # a new function each time, since a pickle can set its attributes


def _built(node: Any, done: dict[int, Any]) -> Any:
    """`done` has what is already built, since a pickle may name one object many times."""
    if id(node) not in done:
        if isinstance(node, _Array):
            done[id(node)] = node.build()
        elif isinstance(node, dict):
            done[id(node)] = {key: _built(value, done) for key, value in dict.items(node)}
        elif isinstance(node, list | tuple):
            done[id(node)] = type(node)(_built(item, done) for item in node)
        elif isinstance(node, _Dtype) or callable(node):
            raise ValueError("an array is not whole")
    return done.get(id(node), node)


def save_checkpoint(params: Mapping[str, Any], path: Location, protocol: int = 4) -> None:
    """Write a dict of NumPy or JAX arrays as a `.pdparams` or `.pdopt` file. An earlier file is replaced whole.

    It may also hold numbers, text, lists and dicts, as an optimizer's state does.
    """
    if not isinstance(params, Mapping):
        raise KindError(f"a checkpoint is a dict of names to arrays, not {params!r:.60}. The path comes second.")
    if protocol not in (2, 3, 4, 5):
        raise FileError(f"Paddle reads the pickle protocols 2 to 5, not {protocol!r}")
    contents = "a pickle, as paddle.save writes it"
    require_true_name(
        path_of(path), ".pdparams .pdopt .pkl .pickle .pt .pth", contents, "End it in .pdparams or .pdopt."
    )
    checkpoint = Checkpoint.of(params)
    entries = {key: _plain(value, key) for key, value in checkpoint.items()}
    arrays = {key: value for key, value in entries.items() if isinstance(value, np.ndarray)}
    entries[NAME_TABLE] = {key: checkpoint.variable_names.get(key, key) for key in arrays}
    for key, array in arrays.items():
        if protocol < 4 and array.size > (step := MAX_PIECE // array.itemsize):
            flat = entries.pop(key).ravel()
            pieces = {f"{key}@@.{n}": flat[n * step : (n + 1) * step] for n in range(math.ceil(flat.size / step))}
            entries.setdefault(_PIECES, {})[key] = {"OriginShape": array.shape, "slices": list(pieces)}
            entries |= pieces
    write_file(path_of(path), lambda stream: _Pickler(stream, protocol).dump(entries))


def _plain(value: Any, key: Any) -> Any:
    if isinstance(value, Mapping):
        return {_layer_name(inner): _plain(item, f"{key}.{inner}") for inner, item in value.items()}
    if isinstance(value, list | tuple):
        items = [_plain(item, key) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or type(value) in (bool, int, float, str):
        return value
    array = np.asarray(value)
    if not hasattr(value, "__array__") or (array.dtype not in DTYPE_IDS and array.dtype != np.uint16):
        raise KindError(f"a checkpoint cannot hold {key!r}, which is {value!r:.60}. Convert it to an array of numbers.")
    return array.view(SPELLINGS.get(array.dtype, array.dtype))


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """NumPy 2 would name a module that NumPy 1 lacks."""
        return (np.ndarray, (0,), value.__reduce__()[2]) if type(value) is np.ndarray else NotImplemented

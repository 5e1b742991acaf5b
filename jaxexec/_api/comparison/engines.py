"""The sides of a comparison. Each run starts from the same state and draws the same random numbers."""

import json
import os
import secrets
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

import jax
import numpy as np

from jaxexec._api.executor import Executor
from jaxexec._api.plan import Product
from jaxexec._api.program import Program
from jaxexec._core.ir import Origin, Type
from jaxexec._core.values import Ragged, Structured, dense, kind_of, to_host
from jaxexec._core.vartype import BFLOAT16, SPELLINGS
from jaxexec._runtime import seeding
from jaxexec._runtime.feeds import convert_feed
from jaxexec._runtime.scope import Scope
from jaxexec._runtime.tensor import Tensor
from jaxexec.errors import Error


class Trial:
    """A program, its feed, and a copy of its variables."""

    def __init__(self, program: Program, feed: Mapping[str, Any], scope: Scope) -> None:
        self.program, self.feed, self.seed = program, feed, secrets.randbits(32)
        self.declared = program._source.declarations()
        with scope.lock:
            scope.unchecked.raise_failure()
            held = {name: found.value for name in self.declared if (found := scope.find_var(name))}
            self.state = {name: _copied(value) for name, value in held.items() if value is not None}

    def up_to(self, last: int | None) -> Program:
        """Without the ops after that one, which might overwrite what it wrote."""
        if last is None:
            return self.program
        first, *others = self.program._source.blocks
        first = replace(first, ops=[op for op in first.ops if op.origin.index <= last])
        source = replace(self.program._source, blocks=[first, *others])
        return Program(f"{self.program._digest} up to {last}".encode(), source)


class Engine(Protocol):
    trial: Trial

    def run(self, names: Sequence[str], last: int | None = None, repeats: int = 0) -> tuple[list[Any], float]:
        """The variables after the op `last`, or after all; and the seconds of the fastest of some further runs."""


class Own:
    """An executor with the places and options of `like`, and none of its hooks.

    narrowed: the only products that its precision applies to, if not all.
    """

    def __init__(self, trial: Trial, like: Executor, mode: str, narrowed: frozenset[Origin] | None = None) -> None:
        target, self.trial = like._target, trial
        options: dict[str, Any] = {"precision": target.precision, "compiler_options": target.compiler_options}
        self.executor = Executor(
            target.chosen or None, mode=mode, native=target.native, threads=target.thread_limit, **options
        )
        self.executor._target.narrowed = narrowed

    def _scope(self) -> Scope:
        scope = Scope()
        for name, value in self.trial.state.items():
            scope.var(name).value = _copied(value)
        return scope

    def products(self, names: Sequence[str]) -> dict[Origin, Product]:
        return self.executor.prepare(self.trial.program, self.trial.feed, names, scope=self._scope())._products

    def run(self, names: Sequence[str], last: int | None = None, repeats: int = 0) -> tuple[list[Any], float]:
        program, feed, scope = self.trial.up_to(last), self.trial.feed, self._scope()
        with seeding.seeded(self.trial.seed):
            results = _plain(self.executor.run(program, feed, names, scope=scope, return_numpy=False))
            times = timeit.repeat(
                lambda: self.executor.run(program, feed, names, scope=scope), repeat=repeats, number=1
            )
        return results, min(times, default=0.0)


class Paddle:
    """Real Paddle, in a process of its own: it has flags to set before import, and aborts on some programs."""

    def __init__(self, trial: Trial) -> None:
        self.trial, self.python = trial, os.environ.get("JAXEXEC_PADDLE_PYTHON") or sys.executable

    def run(self, names: Sequence[str], last: int | None = None, repeats: int = 0) -> tuple[list[Any], float]:
        trial, arrays = self.trial, list[np.ndarray]()

        def pack(name: str, value: Any) -> list[Any]:
            if isinstance(dense(value), Structured):
                raise Error(f"{name!r} holds a {kind_of(value).name}, and only tensors can be handed to Paddle")
            data = np.asarray(dense(value))
            arrays.append(data.view(SPELLINGS[data.dtype]) if data.dtype in SPELLINGS else data)
            return [f"arr_{len(arrays) - 1}", Tensor(value).lod()]

        types = {name: Type(found.type.kind, found.type.dtype) for name, found in trial.declared.items()}
        feed = {name: pack(name, convert_feed(name, given, types[name])) for name, given in trial.feed.items()}
        state = {name: pack(name, value) for name, value in trial.state.items()}
        is_pir = trial.program._source.format == "pir"
        request = {"pir": is_pir, "feed": feed, "state": state, "names": list(names), "last": last, "repeats": repeats}
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "program").write_bytes(trial.program.serialize_to_string())
            Path(folder, "request.json").write_text(json.dumps(request))
            np.savez(Path(folder, "inputs.npz"), *arrays)
            self._call(folder, is_pir)
            reply = json.loads(Path(folder, "reply.json").read_text())
            with np.load(Path(folder, "outputs.npz")) as outputs:
                return [_unpacked(result, outputs) for result in reply["results"]], reply["seconds"]

    def _call(self, folder: str, is_pir: bool) -> None:
        command = [self.python, "-P", str(Path(__file__).with_name("paddle_side.py")), folder]
        advice = "Install paddlepaddle, or set JAXEXEC_PADDLE_PYTHON to a Python that has it. PIR needs Paddle 3."
        try:
            environment = os.environ | {"FLAGS_enable_pir_api": str(int(is_pir))}
            done = subprocess.run(command, env=environment, capture_output=True, text=True, errors="replace")
        except OSError as error:
            raise Error(f"cannot start {self.python}: {error.strerror}. {advice}") from error
        if done.returncode:
            raise Error(f"Paddle could not run the program. {advice} It ended with:\n{done.stderr.strip()[-1000:]}")


def _unpacked(result: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    if isinstance(result, list):
        return [_unpacked(item, arrays) for item in result]
    data = arrays[result["array"]]
    data = data.view(BFLOAT16) if data.dtype == np.uint16 else data
    return Ragged.of(data, result["lod"]) if result["lod"] else data


def _copied(value: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf.copy() if isinstance(leaf, np.ndarray) else leaf, to_host(value))


def _plain(fetched: Any) -> Any:
    if isinstance(fetched, list):
        return [_plain(item) for item in fetched]
    if not isinstance(fetched, Tensor):
        return fetched
    return Ragged.of(np.array(fetched), fetched.lod()) if fetched.lod() else np.array(fetched)

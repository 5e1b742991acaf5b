"""Compiling in another process, for a forked child.

Besides a client's own threads there are two pools for the whole process, which a child cannot start anew: that of XLA's
compiler, and that of MLIR, with which JAX lowers. So the child lowers on one thread, has a fresh Python compile, and
loads the result. JAX has no setting for either, so this replaces its functions, and serves all JAX code in the child.
"""

import io
import os
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any

import jax
from jax._src.interpreters import mlir

from jaxexec._backends import select_backend
from jaxexec._core.place import CPUPlace
from jaxexec.errors import PlaceError

IDLE_SECONDS = 10.0  # after which the compiling process ends, and so frees its memory


class _Compiler:
    """The process, which is started when it is needed."""

    def __init__(self) -> None:
        self._running: tuple[subprocess.Popen[bytes], Connection] | None = None
        self._lock = threading.Lock()

    def compile(self, module: bytes, devices: list[int], options: Any) -> bytes | str:
        """The serialized executable, or XLA's error."""
        with self._lock:
            for _ in range(2):  # it may just have ended
                process, connection = self._running or self._start()
                self._running = None
                try:
                    with suppress(EOFError, ConnectionError):
                        connection.send((module, devices, options))
                        answer: bytes | str = connection.recv()
                        self._running = process, connection
                        return answer
                finally:
                    if not self._running:  # after Ctrl-C too, or the next request would get this one's answer
                        process.kill()
                        process.wait()
        raise _cannot_compile(f"the process that compiles for it ended with status {process.returncode}")

    def _start(self) -> tuple[subprocess.Popen[bytes], Connection]:
        if getattr(sys, "frozen", False):
            raise _cannot_compile("a frozen program has no Python to compile for it")
        settings = {
            "PYTHONPATH": os.pathsep.join(map(str, sys.path)),
            "JAX_PLATFORMS": "cpu",
            "JAX_NUM_CPU_DEVICES": str(jax.device_count("cpu")),
        }
        ours, theirs = Pipe()
        line, shared = [sys.executable, "-P", "-m", __name__, str(theirs.fileno())], [theirs.fileno()]
        try:
            return subprocess.Popen(line, env=os.environ | settings, pass_fds=shared, start_new_session=True), ours
        except OSError as error:
            raise _cannot_compile(f"no Python could be started to do so ({error})") from None
        finally:
            theirs.close()


def _cannot_compile(reason: str) -> PlaceError:
    return PlaceError(
        f"this process was forked after XLA had started, and cannot compile this, because {reason}. Warm the model up "
        'before the fork, or start workers with multiprocessing.get_context("spawn").'
    )


_make_ir_context = mlir.make_ir_context


def compile_remotely() -> None:
    """From now on, in this process."""
    own_client, compiler, last = CPUPlace().device.client, _Compiler(), threading.local()

    def compile_and_load(
        client: Any, module: Any, executable_devices: Any, compile_options: Any, host_callbacks: Sequence[Any] = ()
    ) -> Any:
        if client is not own_client:
            raise _cannot_compile("it reads a JAX array from before the fork, which must go through numpy.asarray")
        if host_callbacks:
            raise _cannot_compile("it calls back into Python")
        module.operation.write_bytecode(file=(stream := io.BytesIO()))
        code = compiler.compile(stream.getvalue(), [device.id for device in executable_devices], compile_options)
        if isinstance(code, str):
            raise jax.errors.JaxRuntimeError(code)
        last.executable, last.code = client.deserialize_executable(code, executable_devices, compile_options), code
        return last.executable

    def serialize_executable(_client: Any, executable: Any) -> Any:
        """XLA would leave out the machine code of one that it has loaded. A cache asks at once, on the same thread."""
        if executable is not getattr(last, "executable", None):
            raise jax.errors.JaxRuntimeError("UNIMPLEMENTED: an executable that was loaded cannot be serialized")
        return last.code

    def make_ir_context() -> Any:
        context = _make_ir_context()
        context.enable_multithreading(False)
        return context

    type(own_client).compile_and_load, type(own_client).serialize_executable = compile_and_load, serialize_executable
    mlir.make_ir_context = make_ir_context


def _serve(connection: Connection) -> None:
    select_backend("cpu", native=True)  # which registers the kernels with XLA
    client = CPUPlace().device.client
    devices = {device.id: device for device in client.devices()}
    with suppress(EOFError, ConnectionError):  # the child has ended
        while connection.poll(IDLE_SECONDS):
            module, numbers, options = connection.recv()
            try:
                executable = client.compile_and_load(module, [devices[number] for number in numbers], options)
                connection.send(client.serialize_executable(executable))
            except jax.errors.JaxRuntimeError as error:
                connection.send(str(error))


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))

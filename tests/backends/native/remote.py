"""The kernels in another process: `runner.cc`, built with sanitizers or for another kind of CPU."""

import shlex
import subprocess
import threading

import jax
import numpy as np
from jax import lax

from jaxexec._backends.cpu_native.library import INSTRUCTION_SETS, Library

START, RUN, REFUSAL, BALANCE, PROFILE = range(5)


def _as_words(array):
    return lax.bitcast_convert_type(array, np.uint32) if array.dtype.itemsize == 8 else array


class RemoteLibrary(Library):
    is_local = False

    def __init__(self, command):
        self.child = subprocess.Popen(shlex.split(command), stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.lock = threading.Lock()
        self.use(INSTRUCTION_SETS[0])

    def _ask(self, request, parts, replies):
        with self.lock:
            for part in (np.int64(request).tobytes(), *parts):
                self.child.stdin.write(np.int64(len(part)).tobytes() + part)
            self.child.stdin.flush()
            return [self._reply() for _ in range(replies)]

    def _reply(self):
        length = self.child.stdout.read(8)
        assert length, f"the runner ended with {self.child.wait()}"
        return self.child.stdout.read(int(np.frombuffer(length, np.int64)[0]))

    def _start(self, isa):
        return self._ask(START, [isa.encode()], 1)[0]

    def _profile(self, goes_on):
        return self._ask(PROFILE, [np.int64(goes_on).tobytes()], 1)[0]

    def refusal(self, program):
        return self._ask(REFUSAL, [program.tobytes()], 1)[0].decode()

    def balance(self, weights, *sizes):
        weights[:] = np.frombuffer(self._ask(BALANCE, [weights.tobytes(), np.int64(sizes).tobytes()], 1)[0], "float32")

    def run(self, program, arguments, updated, types):
        blank = [np.full(kind.shape, 99, kind.dtype) for kind in types[len(updated) :]]
        sizes, *buffers = map(np.asarray, (*arguments, *updated, *updated, *blank))
        codes = np.int64([self.types[array.dtype] for array in buffers])
        parts = [
            part.tobytes() for part in (program, codes, sizes, np.int64(len(arguments) - 1 + len(updated)), *buffers)
        ]
        refusal, *replies = self._ask(RUN, parts, 1 + len(types))
        if refusal:
            raise ValueError(f"invalid native program: {refusal.decode()}")
        return [np.frombuffer(reply, kind.dtype).reshape(kind.shape) for reply, kind in zip(replies, types)]

    def call(self, program, arguments, updated, types, **notes):
        if not any(isinstance(array, jax.core.Tracer) for array in (*arguments, *updated)):
            return jax.device_put(self.run(program, arguments, updated, types))
        # The callback may run on a thread on which JAX narrows 64-bit types, so those cross as pairs of words.
        dtypes = jax.tree.map(lambda array: array.dtype, (arguments, updated))
        crossing = [jax.eval_shape(_as_words, kind) for kind in types]

        def run(*words):
            given = jax.tree.map(lambda array, dtype: np.asarray(array).ravel().view(dtype), words, dtypes)
            results = self.run(program, *given, types)
            return [result.ravel().view(kind.dtype).reshape(kind.shape) for result, kind in zip(results, crossing)]

        results = jax.pure_callback(run, crossing, *jax.tree.map(_as_words, (arguments, updated)))
        return [
            lax.bitcast_convert_type(result, kind.dtype) if kind.dtype.itemsize == 8 else result
            for result, kind in zip(results, types)
        ]

    def release_memory(self):
        pass

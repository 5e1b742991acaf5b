"""The kernels in another process: `runner.cc`, built with sanitizers or for another kind of CPU."""

import json
import math
import shlex
import subprocess
import threading

import jax
import numpy as np

from jaxexec._backends.cpu_native.library import INSTRUCTION_SETS, Library

START, RUN, REFUSAL = range(3)


class RemoteLibrary(Library):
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
        return json.loads(self._ask(START, [isa.encode()], 1)[0])

    def refusal(self, program):
        return self._ask(REFUSAL, [program.tobytes()], 1)[0].decode()

    def call(self, program, arguments, shapes, **notes):
        shapes = list(shapes)

        def run(*arrays):
            counts = np.array([len(arrays) - 1, *map(math.prod, shapes)], np.int64)
            parts = [np.asarray(part).tobytes() for part in (program, counts, *arrays)]
            replies = self._ask(RUN, parts, len(shapes))
            return [np.frombuffer(reply, np.float32).reshape(shape) for reply, shape in zip(replies, shapes)]

        return jax.pure_callback(run, [jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes], *arguments)

    def release_memory(self):
        pass

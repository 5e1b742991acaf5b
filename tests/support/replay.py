"""Running a recorded row on jaxexec, and comparing results."""

import functools

import numpy as np
import table
from table import Sequences

import jaxexec

TOLERANCE = {"float16": 1e-2, "float32": 1e-4, "complex64": 1e-4, "float64": 1e-6, "complex128": 1e-6}


@functools.cache
def records(family, form):
    return table.load(table.path_of(family, form))


def tensor(value):
    return jaxexec.create_lod_tensor(value.data, value.lengths) if isinstance(value, Sequences) else value


class Replay:
    """A recorded row's program, with its state in a scope. `run(x0=...)` replaces some of its inputs."""

    def __init__(self, family, name, form, mode="jit", **options):
        self.record = records(family, form)[name]
        self.program = jaxexec.Program.parse_from_string(self.record.program)
        self.executor, self.scope = jaxexec.Executor(mode=mode, **options), jaxexec.Scope()
        for variable, value in self.record.state.items():
            self.scope.var(variable).get_tensor().set(value)

    def feed(self, **changes):
        return {name: tensor(value) for name, value in (self.record.feed | changes).items()}

    def run(self, return_numpy=True, **changes):
        feed = self.feed(**changes)
        return self.executor.run(self.program, feed, self.record.fetch, scope=self.scope, return_numpy=return_numpy)

    def read(self, variable):
        return np.array(self.scope.find_var(variable).get_tensor())


def assert_same(got, want, tolerance=0.0, name=""):
    """Floats may be off by the tolerance times the largest expected magnitude. All else is exact."""
    if isinstance(want, Sequences):
        assert got.recursive_sequence_lengths() == want.lengths, name
        want = want.data
    got = np.array(got)
    assert (got.shape, got.dtype) == (want.shape, want.dtype), name
    if want.dtype.name not in TOLERANCE:
        np.testing.assert_array_equal(got, want, err_msg=name)
        return
    floor, sizes = TOLERANCE[want.dtype.name], np.abs(want).astype("float64")
    bound = max(tolerance, floor) * sizes[sizes < 1e30].max(initial=0) + floor * 1e-3
    np.testing.assert_allclose(got, want, rtol=1e-6, atol=bound, err_msg=name)

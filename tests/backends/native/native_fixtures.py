"""Fixtures that choose which build of the kernels runs."""

import os

import pytest
from remote import RemoteLibrary

from jaxexec._backends.cpu_native import library


@pytest.fixture(scope="module")
def kernels():
    """The library that is installed, or the one in the command NATIVE_RUNNER."""
    command = os.environ.get("NATIVE_RUNNER")
    found = RemoteLibrary(command) if command else library.load()
    assert found, "the native kernels were not built"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(library, "load", lambda: found)
        yield found


@pytest.fixture
def instruction_sets(kernels):
    """A function that chooses each of this CPU's instruction sets in turn."""

    def each():
        for isa in kernels.supported:
            kernels.use(isa)
            yield isa

    before = kernels.isa
    yield each
    kernels.use(before)


@pytest.fixture
def dots(kernels, instruction_sets, every_rewrite):
    """A function that leaves the kernels each of this CPU's dot products of a type in turn, however slow it is."""

    def each(type):
        for isa in instruction_sets():
            for dot in [dot for dot in kernels.dots if dot.type == type]:
                kernels.dots = [dot]
                yield f"{dot.name} on {isa}"

    return each

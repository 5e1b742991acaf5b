"""Starting XLA anew in a forked child, and moving to the new client what the parent had made on the old one.

The old client's threads are gone, but its arrays can still be read in place, so the weights stay on shared pages.
"""

from contextlib import suppress
from dataclasses import replace

import jax
from jax.experimental import serialize_executable
from jax.extend.backend import backends, clear_backends

from jaxexec._compiler.executable import Executable
from jaxexec._compiler.remote import compile_remotely
from jaxexec._compiler.target import TARGETS, Target
from jaxexec._core.place import forget_backends
from jaxexec._core.threads import forget_workers
from jaxexec._core.values import INHERITED_CLIENTS, without_inherited
from jaxexec._runtime.scope import SCOPES
from jaxexec._runtime.tensor import Revision


def restart() -> None:
    forget_workers()
    INHERITED_CLIENTS.extend(backends().values())
    clear_backends()
    forget_backends()
    targets = [target for target in TARGETS if "backend" in vars(target) and not target.is_absent]
    for target in TARGETS:
        target.forget_devices()
    for backend in {type(target.backend): target.backend for target in targets}.values():
        backend.release_memory()
    for cache, target in {target.cache: target for target in targets}.items():
        cache.replace_each(lambda executable, target=target: _reloaded(executable, target))  # type: ignore[misc]
    for scope in SCOPES:
        for variable in map(scope.var, scope.local_var_names()):
            with suppress(RuntimeError):  # a step that failed has lost it
                variable.recast(without_inherited(variable.held), variable.version)
    Revision.advance()  # so that each program looks at its weights again, and moves them
    compile_remotely()


def _reloaded(executable: Executable, target: Target) -> Executable | None:
    """None if XLA cannot serialize it. Then it is found on the disk or compiled when it is needed."""
    devices = list(target.mesh.devices.flat) if target.mesh else [target.device]
    with suppress(jax.errors.JaxRuntimeError, NotImplementedError, ValueError), jax.enable_x64(True):
        serialized = executable.serialized or serialize_executable.serialize(executable.compiled)
        code, inputs, outputs = serialized
        compiled = serialize_executable.deserialize_and_load(code, inputs, outputs, devices[0].client, devices)
        return replace(executable, compiled=compiled, serialized=serialized)
    return None

"""Executables and prepared programs kept on disk, for other processes to load. The folder is disposable."""

import contextlib
import functools
import hashlib
import os
import pickle
import platform
import re
import stat
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Any

import jax
import jaxlib
import numpy as np
from jax.experimental import serialize_executable

from jaxexec._compiler.executable import Executable
from jaxexec._compiler.target import Target
from jaxexec._core.registry import translators
from jaxexec.errors import FileError

MAX_FOLDER_BYTES = 2 << 30  # bytes; beyond it the least recently used entries go
MIN_KEPT_SECONDS = 0.02  # what builds sooner would not load much sooner
EXECUTABLE, PROGRAM = ".xla", ".ir"  # the suffixes of entries
_CODE_SUFFIXES = (".py", ".pyc", ".so", ".pyd")
_OWN_NAME = re.compile(r"[0-9a-f]{64}\.(xla|ir)(\.\w{8}\.partial)?")  # an entry, or one that is being written


def folder() -> Path | None:
    """JAXEXEC_CACHE_DIR, or `jaxexec` in the user's cache folder. None if the variable is set and empty."""
    chosen = os.environ.get("JAXEXEC_CACHE_DIR")
    if chosen is not None:
        return Path(chosen).expanduser() if chosen else None
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "jaxexec")


def require_writable(home: Path) -> None:
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=home).close()
    except OSError as error:
        raise FileError(f"cannot write to the disk cache {home}: {error.strerror}. Set JAXEXEC_CACHE_DIR.") from None


def files() -> list[tuple[Path, os.stat_result]]:
    """The entries, whole or partial, least recently used first. The folder may hold other files, which are not ours."""
    found = []
    for path in home.glob("*") if (home := folder()) else ():
        with contextlib.suppress(OSError):  # another process has just removed it
            if _OWN_NAME.fullmatch(path.name) and stat.S_ISREG((status := path.lstat()).st_mode):
                found.append((path, status))
    return sorted(found, key=lambda pair: pair[1].st_mtime)


def shrink(size: int = MAX_FOLDER_BYTES) -> None:
    found = files()
    excess = sum(status.st_size for _, status in found) - size
    for path, status in found:
        if excess > 0 or not size:
            path.unlink(missing_ok=True)
            excess -= status.st_size


@dataclass(frozen=True)
class Entry:
    """A file that starts with the SHA-256 of the rest, which is a pickle."""

    path: Path
    device: Any

    def read(self) -> Any:
        """What was written, or None."""
        try:
            data, owner = self.path.read_bytes(), self.path.stat().st_uid
        except OSError:
            return None
        # An entry is code, so only the user's own and the superuser's are run.
        is_trusted = not hasattr(os, "geteuid") or owner in (0, os.geteuid())
        if not is_trusted or hashlib.sha256(data[32:]).digest() != data[:32]:
            return None
        with contextlib.suppress(OSError):
            os.utime(self.path)
        return pickle.loads(data[32:])

    def load(self) -> Executable | None:
        stored: Executable | None = self.read()
        if stored is None:
            return None
        code, inputs, outputs = stored.compiled
        try:
            with jax.enable_x64(True):
                compiled = serialize_executable.deserialize_and_load(
                    code, inputs, outputs, self.device.client, [self.device]
                )
        except jax.errors.JaxRuntimeError:
            return None
        return replace(stored, compiled=compiled)

    def store(self, executable: Executable, always: bool = False) -> None:
        text = executable.compiled.as_text() or ""
        # A LAPACK call is bound while JAX lowers it, which a process that only loads would skip.
        if (sum(executable.seconds.values()) < MIN_KEPT_SECONDS and not always) or 'custom_call_target="lapack' in text:
            return
        try:
            self.write(replace(executable, compiled=serialize_executable.serialize(executable.compiled)))
        except (jax.errors.JaxRuntimeError, NotImplementedError, ValueError, pickle.PicklingError):
            return

    def write(self, item: Any) -> None:
        self.write_pickle(pickle.dumps(item))

    def write_pickle(self, data: bytes) -> None:
        with contextlib.suppress(OSError):  # a read-only or full disk costs only time
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            handle, partial = tempfile.mkstemp(".partial", f"{self.path.name}.", self.path.parent)
            try:
                with open(handle, "wb") as stream:
                    stream.write(hashlib.sha256(data).digest() + data)
                os.replace(partial, self.path)
            finally:
                Path(partial).unlink(missing_ok=True)
            shrink()


def entry(key: Any, target: Target, suffix: str = EXECUTABLE) -> Entry | None:
    """Where an item is kept, or None if the cache is off. The `repr` of `key` must say all that it depends on."""
    if (home := folder()) is None:
        return None
    device = target.device
    machine = (device.client.platform_version, device.device_kind, device.id, os.environ.get("XLA_FLAGS"))
    described = repr((key, sorted(target.compiler_options.items()), target.backend.settings, machine, _installation()))
    return Entry(home / (hashlib.sha256(described.encode()).hexdigest() + suffix), device)


@functools.cache
def _installation() -> str:
    """A digest of jaxexec's release and code, the libraries, and the kind of CPU."""
    packages = sys.modules["jaxexec"], translators()
    versions = [module.__version__ for module in (packages[0], jax, jaxlib, np)]
    digest = hashlib.sha256(repr((sys.version, versions)).encode())
    for path in dict.fromkeys(path for package in packages for path in _code_files(package)):
        with contextlib.suppress(OSError), open(path, "rb", buffering=0) as stream:
            while chunk := stream.read(1 << 16):
                digest.update(chunk)
    features = {platform.machine(), platform.node() + platform.processor()} if sys.platform != "linux" else set()
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as lines:
        features |= {line for line in lines if line.startswith(("flags", "Features", "model name", "CPU part"))}
    return digest.hexdigest() + repr(sorted(features))


def _code_files(package: ModuleType) -> list[str]:
    """Its modules and native library. If the modules are no files, then the zip or frozen program that holds them."""
    found = []
    for parent, folders, names in os.walk(package.__path__[0]):
        folders[:] = sorted(set(folders) - {"__pycache__"})  # what is in there comes and goes with the imports
        found += [os.path.join(parent, name) for name in sorted(names) if name.endswith(_CODE_SUFFIXES)]
    if not any(os.path.basename(path).startswith("__init__.") for path in found):
        found.append(getattr(package.__loader__, "archive", sys.executable))
    return found

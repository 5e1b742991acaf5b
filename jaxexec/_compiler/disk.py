"""Executables, prepared programs and weights kept on disk, for other processes to load. The folder is disposable.

An entry's name is two digests: of what it is, and of the conditions under which it was made. So a process that misses
can find the same thing under other conditions, and use it or say what differs.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
import os
import pickle
import platform
import re
import stat
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import IO, Any, NamedTuple

import jax
import jaxlib
import numpy as np
from jax.experimental import serialize_executable

from jaxexec._compiler import machines
from jaxexec._compiler.executable import Executable
from jaxexec._compiler.target import Target
from jaxexec._core.registry import translators
from jaxexec.errors import FileError

MAX_CODE_BYTES = 2 << 30  # beyond it the least recently used entries go
MAX_WEIGHT_BYTES = 4 << 30  # the same for files of weights, which so never push out code
MIN_WEIGHT_FILES = 4  # that stay, however large they are
MIN_KEPT_SECONDS = 0.02  # what builds sooner would not load much sooner
EXECUTABLE, PROGRAM, WEIGHTS, LOCK = ".xla", ".ir", ".weights", ".lock"  # the suffixes of entries
_CODE_SUFFIXES = (".py", ".pyc", ".so", ".pyd")
_OWN_NAME = re.compile(r"[0-9a-f]{64}\.(xla|ir|weights|lock)(\.\w{8}\.partial)?")  # whole, or being written
_ISA_FLAG = re.compile(r"--xla_cpu_max_isa=\S*")  # what it leaves of the CPU is recorded in the code

Conditions = dict[str, str]  # under the names that a message gives them


def folder() -> Path | None:
    """JAXEXEC_CACHE_DIR, or `jaxexec` in the user's cache folder. None if the variable is empty or the null device."""
    chosen = os.environ.get("JAXEXEC_CACHE_DIR")
    if chosen is not None:  # the shells of Windows cannot set a variable to nothing
        return None if chosen.lower() in ("", os.devnull) else Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "jaxexec")


@contextlib.contextmanager
def _partial(path: Path) -> Iterator[IO[bytes]]:
    """A new file beside `path`, for the block. On Windows, `tempfile` keeps trying if the folder is not writable."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.{os.urandom(4).hex()}.partial")
    stream = open(partial, "xb", opener=lambda name, flags: os.open(name, flags, 0o600))  # noqa: SIM115
    try:
        with stream:
            yield stream
    finally:
        partial.unlink(missing_ok=True)


def try_writing(home: Path) -> None:
    """Make the folder. Raises OSError if it takes no files."""
    with _partial(home / f"{0:064}{LOCK}"):
        pass


def require_writable(home: Path) -> None:
    try:
        try_writing(home)
    except OSError as error:
        raise FileError(f"cannot write to the disk cache {home}: {error.strerror}. Set JAXEXEC_CACHE_DIR.") from None


def files(subject: str = "") -> list[tuple[Path, os.stat_result]]:
    """The entries, whole or partial, least recently used first. The folder may hold other files, which are not ours."""
    found = []
    with contextlib.suppress(OSError):
        for name in os.listdir(home) if (home := folder()) else ():
            if name.startswith(subject) and _OWN_NAME.fullmatch(name):
                with contextlib.suppress(OSError):  # another process has just removed it
                    if stat.S_ISREG((status := (path := Path(home or "", name)).lstat()).st_mode):
                        found.append((path, status))
    return sorted(found, key=lambda pair: pair[1].st_mtime)


def shrink() -> None:
    found = files()
    code = [pair for pair in found if pair[0].suffix != WEIGHTS]
    weights = [pair for pair in found if pair[0].suffix == WEIGHTS]
    for group, limit, kept in (code, MAX_CODE_BYTES, 0), (weights, MAX_WEIGHT_BYTES, MIN_WEIGHT_FILES):
        excess = sum(status.st_size for _, status in group) - limit
        for path, status in group[: max(len(group) - kept, 0)]:
            if excess > 0:
                with contextlib.suppress(OSError):  # Windows keeps a file that is in use
                    path.unlink()
                    excess -= status.st_size


def is_trusted(status: os.stat_result) -> bool:
    """An entry is code, so only the user's own and the superuser's are loaded."""
    return not hasattr(os, "geteuid") or status.st_uid in (0, os.geteuid())


def digest(item: Any) -> str:
    """Half of an entry's name."""
    return hashlib.sha256(repr(item).encode()).hexdigest()[:32]


class Header(NamedTuple):
    conditions: Conditions
    needs: Sequence[str]  # of the backend's `settings`


@dataclass(frozen=True)
class Entry:
    """A file that has the SHA-256 of the rest, then a line of JSON, which any release can read, and then a pickle."""

    path: Path
    target: Target
    conditions: Conditions

    def _contents(self) -> bytes | None:
        try:
            data, status = self.path.read_bytes(), self.path.stat()
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            self.target.unusable.add(f"it cannot be read ({error.strerror})")
            return None
        if not is_trusted(status):
            self.target.unusable.add("its files belong to another user, and only your own and root's are loaded")
        elif hashlib.sha256(data[32:]).digest() != data[:32]:
            self.target.unusable.add("some of its files are damaged")
        else:
            return data[32:]
        return None

    def header(self) -> Header | None:
        data = self._contents()
        return Header(*json.loads(data.partition(b"\n")[0])) if data else None

    def read(self) -> Any:
        """What was written, or None."""
        if not (data := self._contents()):
            return None
        with contextlib.suppress(OSError):
            os.utime(self.path)
        return pickle.loads(data.partition(b"\n")[2])

    def load(self) -> Executable | None:
        """Of the executables that this CPU can run, the one that uses most of it."""
        device, variants = self.target.device, self.read() or {}
        usable = [needs for needs in variants if not machines.lacking(needs, device)]
        if not usable:
            if variants:
                fewest = min((sorted(machines.lacking(needs, device)) for needs in variants), key=len)
                absent = ", ".join(fewest)
                self.target.unusable.add(f"XLA's code in it is for a CPU with {absent}, which this one lacks")
            return None
        stored: Executable = variants[max(usable, key=len)]
        code, inputs, outputs = stored.compiled
        try:
            with jax.enable_x64(True):
                compiled = serialize_executable.deserialize_and_load(code, inputs, outputs, device.client, [device])
        except jax.errors.JaxRuntimeError:
            return None
        return replace(stored, compiled=compiled, serialized=stored.compiled)

    def store(self, executable: Executable, always: bool = False) -> None:
        """Beside what other CPUs have compiled."""
        text = executable.compiled.as_text() or ""
        # A LAPACK call is bound while JAX lowers it, which a process that only loads would skip.
        if (sum(executable.seconds.values()) < MIN_KEPT_SECONDS and not always) or 'custom_call_target="lapack' in text:
            return
        with contextlib.suppress(jax.errors.JaxRuntimeError, NotImplementedError, ValueError, pickle.PicklingError):
            code, *trees = serialize_executable.serialize(executable.compiled)
            if (needs := machines.needs_of(code, self.target.device)) is not None:
                stored = replace(executable, compiled=(machines.claiming_only(needs, code), *trees))
                self.write((self.read() or {}) | {needs: stored})

    def write(self, item: Any) -> None:
        self.write_pickle(pickle.dumps(item))

    def write_pickle(self, data: bytes, needs: Sequence[str] = ()) -> None:
        data = json.dumps(Header(self.conditions, needs)).encode() + b"\n" + data
        with contextlib.suppress(OSError):  # a read-only or full disk costs only time
            with _partial(self.path) as stream:
                stream.write(hashlib.sha256(data).digest() + data)
                stream.close()  # Windows renames no open file
                os.replace(stream.name, self.path)
            shrink()


def entry(key: Any, target: Target, suffix: str = EXECUTABLE, **more: str) -> Entry | None:
    """Where an item is kept, or None if the cache is off. With the conditions, `key`'s `repr` must say all about it."""
    if (home := folder()) is None:
        return None
    found = conditions(target) | more
    return Entry(home / (digest(key) + digest(found) + suffix), target, found)


def versions(key: Any, target: Target, suffix: str) -> list[tuple[Entry, Header]]:
    """The item under any conditions, most recently used first."""
    entries = [Entry(path, target, {}) for path, _ in reversed(files(digest(key))) if path.suffix == suffix]
    return [(one, header) for one in entries if (header := one.header())]


def conditions(target: Target) -> Conditions:
    """What every entry depends on. The CPU is not among them: each entry says what it needs of that."""
    device = target.device
    return installation() | {
        "the device": " ".join(dict.fromkeys([device.device_kind, str(device.id), device.client.platform_version])),
        "XLA_FLAGS": " ".join(_ISA_FLAG.sub("", os.environ.get("XLA_FLAGS", "")).split()),
        "compiler_options": ", ".join(f"{name}={value!r}" for name, value in sorted(target.compiler_options.items())),
        "the precision": target.precision,
    }


@functools.cache
def installation() -> Conditions:
    packages, code = (sys.modules["jaxexec"], translators()), hashlib.sha256()
    for path in dict.fromkeys(path for package in packages for path in _code_files(package)):
        with contextlib.suppress(OSError), open(path, "rb", buffering=0) as stream:
            while chunk := stream.read(1 << 16):
                code.update(chunk)
    return {
        "jaxexec": f"{packages[0].__version__}, build {code.hexdigest()[:16]}",
        "JAX": jax.__version__,
        "jaxlib": jaxlib.__version__,
        "NumPy": np.__version__,
        "Python": f"{sys.version_info.major}.{sys.version_info.minor}",
        "the system": f"{sys.platform} {platform.machine()}",
    }


def _code_files(package: ModuleType) -> list[str]:
    """Its modules and native library. If the modules are no files, then the zip or frozen program that holds them."""
    found = []
    for parent, folders, names in os.walk(package.__path__[0]):
        folders[:] = sorted(set(folders) - {"__pycache__"})  # what is in there comes and goes with the imports
        found += [os.path.join(parent, name) for name in sorted(names) if name.endswith(_CODE_SUFFIXES)]
    if not any(os.path.basename(path).startswith("__init__.") for path in found):
        found.append(getattr(package.__loader__, "archive", sys.executable))
    return found

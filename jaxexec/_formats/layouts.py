"""Finding the program and its weights, in each of the layouts in which people keep a model."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from jaxexec._formats import recognize
from jaxexec._formats.archives import is_archive, open_archive
from jaxexec._formats.files import DiskFolder, File, Folder, Location, path_of
from jaxexec._formats.recognize import HEAD
from jaxexec.errors import FileError

PROGRAM_SUFFIXES = (".json", ".pdmodel")  # where a model is kept in both formats, the first wins
WEIGHTS_SUFFIX = ".pdiparams"
INFO_SUFFIX = ".pdiparams.info"
_FLUID_PROGRAMS = ("__model__", "model")
_FLUID_WEIGHTS = ("__params__", "params")
_MISTAKEN_SUFFIXES = (".pdparams", ".onnx", ".safetensors", ".nb", ".json")


@dataclass(frozen=True)
class Layout:
    """A program file, and where it lies. One that came as bytes has no folder."""

    program: File
    folder: Folder | None = None
    name: str = ""

    def weights(self, variables: list[str]) -> File | Folder:
        """The one file that holds these variables, or the folder that has a file for each."""
        if self.folder is None:
            raise FileError("the weights are missing: pass their bytes or their path after the program")
        stem = _stem(self.name)
        for name in (stem + WEIGHTS_SUFFIX, *(_FLUID_WEIGHTS if stem in _FLUID_PROGRAMS else ())):
            if name not in variables and (found := self.folder.file(name)):
                return found
        if any(map(self.folder.file, variables)):
            return self.folder
        if found := self.folder.file(f"{stem}.pdparams"):  # a few exporters gave plain weights this suffix
            return found
        others = [name for name in self.folder.names() if name.endswith(WEIGHTS_SUFFIX)]
        advice = f"To use {others[0]}, pass it after the program." if others else "Keep the two files together."
        raise FileError(
            f"the weights are missing: {self.folder.label} has {self.name} but no {stem}{WEIGHTS_SUFFIX}. {advice}"
        )

    def info(self) -> File | None:
        """The file in which `paddle.jit.save` notes each weight's key in the layer's `state_dict`."""
        return self.folder.file(_stem(self.name) + INFO_SUFFIX) if self.folder else None


@contextmanager
def find_model(location: Location) -> Iterator[Layout]:
    """From a folder, a prefix, either file of a model, an archive, or the bytes of a program or an archive."""
    if isinstance(location, bytes | bytearray | memoryview):
        layout = Layout(File.at(location, "the program"))
    else:
        layout = _at_path(location)
    if not is_archive(layout.program.read(HEAD)):
        yield layout
        return
    with open_archive(layout.program) as root:
        yield _in_folder(root)


def _at_path(location: str | os.PathLike[str]) -> Layout:
    path = path_of(location)
    parent = DiskFolder(path.parent)
    if os.path.lexists(path) and not os.path.isdir(path):
        if path.suffix == WEIGHTS_SUFFIX or path.name in _FLUID_WEIGHTS:
            stems = [path.stem] if path.suffix else _FLUID_PROGRAMS
            if layout := next(filter(None, (_with_stem(parent, stem) for stem in stems)), None):
                return layout
        return Layout(parent.file(path.name) or File.at(path, "the model"), parent, path.name)
    # As in Paddle, `inference` is a prefix even beside a folder of that name. `inference/` is the folder.
    is_prefix = (
        path.name not in ("", "..") and "\0" not in path.name and not os.fsdecode(location).endswith(("/", os.sep))
    )
    if is_prefix and (layout := _with_stem(parent, path.name)):
        return layout
    if os.path.isdir(path):
        return _in_folder(DiskFolder(path))
    if "://" in os.fsdecode(location):
        raise FileError(f"cannot find {location}: jaxexec fetches nothing. Download it, and pass its path.")
    if os.path.isfile(f"{path}.pdparams"):
        raise FileError(f"cannot load {path}.pdparams: {recognize.CHECKPOINT}")
    raise FileError(
        f"cannot find a model at {path}: there is no such folder or file, nor one with .json or .pdmodel added"
    )


def _stem(name: str) -> str:
    return os.path.splitext(name)[0] if name.endswith(PROGRAM_SUFFIXES) else name


def _with_stem(folder: Folder, stem: str) -> Layout | None:
    """JSON files of other kinds lie beside models, so one counts only if it is PIR or stands alone with its weights."""
    json, desc = (stem + suffix for suffix in PROGRAM_SUFFIXES)
    found = folder.file(json)
    if found and recognize.is_pir(found.read(HEAD)):
        return Layout(found, folder, json)
    for name in (desc, stem) if stem in _FLUID_PROGRAMS else (desc,):
        if other := folder.file(name):
            return Layout(other, folder, name)
    if found and (stem == "__model__" or folder.file(stem + WEIGHTS_SUFFIX)):
        return Layout(found, folder, json)
    return None


def _models(folder: Folder) -> list[Layout]:
    stems = {_stem(name) for name in folder.names() if name.endswith(PROGRAM_SUFFIXES) or name in _FLUID_PROGRAMS}
    found = [layout for stem in sorted(stems) if (layout := _with_stem(folder, stem))]
    # Paddle Inference saves what it made of a model beside the original.
    return [layout for layout in found if _stem(layout.name) != "_optimized"] or found


def _in_folder(folder: Folder) -> Layout:
    found = _models(folder) or [layout for inner in folder.below() for layout in _models(inner)]
    if len(found) == 1:
        return found[0]
    if found:
        listed = "".join(f"\n  {layout.program.label}" for layout in found[:20])
        raise FileError(f"{folder.label} holds {len(found)} models. Pass the path of one, unpacked:{listed}")
    for inner in (folder, *folder.below()):
        for name in inner.names():
            file = inner.file(name) if name.endswith(_MISTAKEN_SUFFIXES) else None
            if file and (cause := recognize.mistaken(file.read(HEAD))):
                raise FileError(f"cannot load {file.label}: {cause}")
    held = ", ".join(folder.names()[:8]) or "no files"
    raise FileError(
        f"the program is missing: {folder.label} has no .pdmodel, __model__ or Paddle .json. It holds {held}."
    )

"""Models as people keep them, and as they damage them."""

import gzip
import io
import json
import pickle
import shutil
import struct
import tarfile
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest
import systems
from saved_models import MODELS, assert_close, files_of, recorded

import jaxexec
from jaxexec._core.ir import Type
from jaxexec._core.values import Ragged, SelectedRows, Strings
from jaxexec._core.vartype import BFLOAT16, DTYPE_IDS, VarType
from jaxexec._formats import archives
from jaxexec._formats.files import File
from jaxexec._formats.saved_model import read_model
from jaxexec._formats.schema import ProgramDesc
from jaxexec._formats.source import Declaration
from jaxexec._formats.tensors import TensorReader, write_value
from jaxexec._formats.weights import read_weights
from jaxexec.errors import FileError, KindError, ProgramError

LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n"


def serialized(*values):
    stream = io.BytesIO()
    for value in values:
        write_value(stream, value)
    return stream.getvalue()


class Copy:
    """The recorded model, in a folder of its own."""

    def __init__(self, root, form):
        self.root, self.folder = root, shutil.copytree(MODELS / form / "branching", root / "saved")
        self.program, self.weights = (self.folder / path.name for path in files_of(form))
        self.values = read_model(self.folder).weights

    def write(self, files):
        for name, data in files.items():
            (self.folder / name).write_bytes(data)
        return self.folder

    def edit(self, path, change):
        return self.write({path.name: change(path.read_bytes())})

    def rename(self, program, weights):
        self.program.rename(self.folder / program)
        self.weights.rename(self.folder / weights)
        return self.folder

    def without(self, *paths):
        for path in paths:
            path.unlink()
        return self

    def separate(self):
        return self.without(self.weights).write({name: serialized(value) for name, value in self.values.items()})

    def pack(self, kind):
        self.write({f"._{self.program.name}": b"\0\5\x16\7"})
        return self.root / shutil.make_archive(str(self.root / "packed"), kind, self.root, "saved")

    def snapshot(self):
        folder = self.root / "hub/snapshots/0a1b"
        folder.mkdir(parents=True)
        for number, path in enumerate((self.program, self.weights)):
            path.rename(self.root / f"hub/blob{number}")
            systems.link(folder / path.name, Path(f"../../blob{number}"))
        return folder

    def packed_snapshot(self):
        self.snapshot()
        return shutil.make_archive(str(self.root / "packed"), "tar", self.root, "hub")

    def cut(self, kind):
        path = self.pack(kind)
        return path.read_bytes()[: path.stat().st_size // 3]


LAYOUTS = {
    "folder": lambda c: c.folder,
    "prefix": lambda c: str(c.folder / "inference"),
    "prefix with a dot": lambda c: c.rename(f"v1.2{c.program.suffix}", "v1.2.pdiparams") / "v1.2",
    "program": lambda c: c.program,
    "weights": lambda c: c.weights,
    "any two names": lambda c: (c.rename("a", "b") / "a", c.folder / "b"),
    "bytes": lambda c: (c.program.read_bytes(), bytearray(c.weights.read_bytes())),
    "fluid": lambda c: c.rename("__model__", "__params__"),
    "a file for each weight": Copy.separate,
    "a folder of weights": lambda c: (c.program.read_bytes(), c.separate()),
    "side files": lambda c: c.write({"config.json": b'{"a": 1}', "inference.yml": b"a: 1", "empty.json": b""}),
    "Chinese and spaces": lambda c: c.folder.rename(c.root / "我的 模型 (1)"),
    "the folder above": lambda c: c.root,
    "snapshot": Copy.snapshot,
    "the cache around a snapshot": lambda c: c.snapshot().parents[1],
    "links in a tar": Copy.packed_snapshot,
    "an archive's bytes": lambda c: c.pack("zip").read_bytes(),
    "separate weights in an archive": lambda c: c.separate() and c.pack("gztar"),
    **{kind: lambda c, kind=kind: c.pack(kind) for kind in ("zip", "tar", "gztar", "bztar", "xztar")},
}

MISTAKES = {
    "no such folder or file": lambda c: c.root / "absent",
    "fetches nothing": lambda c: "scheme://host/model.tar",
    "expected a path": lambda c: 3,
    "git lfs pull": lambda c: c.edit(c.program, lambda _: LFS),
    "weights from .* Git LFS": lambda c: c.edit(c.weights, lambda _: LFS),
    "web page": lambda c: c.edit(c.program, lambda _: b"\n<!DOCTYPE html><html>"),
    "it is empty": lambda c: c.edit(c.weights, lambda _: b""),
    "nothing but zeros": lambda c: c.edit(c.weights, lambda data: bytes(len(data))),
    "truncated or damaged": lambda c: c.edit(c.program, lambda data: data[:999]),
    "truncated: 48 more bytes": lambda c: c.write(
        {
            c.weights.name: serialized(c.values["embedding_0.w_0"], c.values["linear_0.b_0"], c.values["linear_0.w_0"])[
                :-1
            ]
        }
    ),
    "ends early, after 1 of": lambda c: c.write({c.weights.name: serialized(c.values["embedding_0.w_0"])}),
    "3 bytes left over": lambda c: c.edit(c.weights, lambda data: data + b"abc"),
    r"shape of 'embedding_0.w_0' .* \[4, 5\]": lambda c: c.write(
        {c.weights.name: serialized(*(v.T for v in c.values.values()))}
    ),
    "dtype of .* int32": lambda c: c.write({c.weights.name: serialized(*(v.view("int32") for v in c.values.values()))}),
    "no inference.pdiparams": lambda c: c.without(c.weights).folder,
    "To use other.pdiparams": lambda c: c.rename(c.program.name, "other.pdiparams"),
    "weights are missing: pass": lambda c: c.program.read_bytes(),
    "no file for shift": lambda c: c.without(c.separate() / "shift").folder,
    "program is missing": lambda c: c.without(c.program).folder,
    "link to a file that is missing": lambda c: (c.snapshot(), c.without(c.root / "hub/blob1"))[0],
    "swapped": lambda c: (c.weights, c.program),
    "The program comes first": lambda c: (c.weights.read_bytes(), c.program.read_bytes()),
    "checkpoint": lambda c: c.without(c.program, c.weights).write({"best.pdparams": pickle.dumps({"w": 1}, 2)}),
    "ONNX": lambda c: b"\x08\x08\x12\x07pytorch",
    "not a program that Paddle wrote": lambda c: c.write({"config.json": b'{"a": 1}'}) / "config.json",
    "(?s)2 models.*inference.*second": lambda c: c.write({f"second{c.program.suffix}": c.program.read_bytes()}),
    "truncated .*zip": lambda c: c.cut("zip"),
    "truncated .*end-of-stream": lambda c: c.cut("gztar"),
    "nested more than 400": lambda c: b'{"base_code":' + b"[" * 100_000,
}


def arguments(arranged):
    return arranged if isinstance(arranged, tuple) else (arranged,)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_model(layout, form, tmp_path):
    copy = Copy(tmp_path, form)
    saved = read_model(*arguments(LAYOUTS[layout](copy)))
    assert saved.program == files_of(form)[0].read_bytes()
    assert serialized(*saved.weights.values()) == files_of(form)[1].read_bytes()


@pytest.mark.parametrize("cause", MISTAKES)
def test_a_mistake_is_named(cause, form, tmp_path_factory):
    with pytest.raises(FileError, match=cause):
        jaxexec.load(*arguments(MISTAKES[cause](Copy(tmp_path_factory.mktemp("model"), form))))


def test_a_loaded_model_gives_paddles_results(form, mode):
    feed, expected = recorded(form)
    assert_close(jaxexec.load(MODELS / form / "branching", mode=mode)(**feed), expected)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_pir_survives_an_editor(encoding, tmp_path):
    copy = Copy(tmp_path, "pir")
    copy.edit(copy.program, lambda data: json.dumps(json.loads(data), indent=2).replace("\n", "\r\n").encode(encoding))
    assert read_model(copy.folder).source.feeds == ["x", "ids"]


@pytest.mark.parametrize("half", [np.dtype("float16"), BFLOAT16], ids=str)
def test_narrow_weights_are_widened(half, form, tmp_path):
    copy = Copy(tmp_path, form)
    halves = [(value * 9).astype(half) for value in copy.values.values()]
    loaded = read_model(copy.write({copy.weights.name: serialized(*halves)})).weights
    assert_close(loaded.values(), [value.astype("float32") for value in halves])


@pytest.mark.parametrize("name", ["../outside", "a/../../outside", "..\\outside", "{root}/outside", "C:outside"])
def test_a_variables_name_stays_in_the_folder(name, tmp_path):
    copy = Copy(tmp_path, "pir")
    (copy.separate() / "shift").rename(tmp_path / "outside")
    copy.edit(copy.program, lambda data: data.replace(b'"shift"', json.dumps(name.format(root=tmp_path)).encode()))
    with pytest.raises(FileError, match="leads outside"):
        jaxexec.load(copy.folder)


def test_an_archive_is_not_unpacked_and_its_links_do_not_lead_out(tmp_path, monkeypatch):
    copy = Copy(tmp_path, "desc")
    link = tarfile.TarInfo(copy.weights.name)
    link.type, link.linkname = tarfile.SYMTYPE, str(copy.weights)
    with tarfile.open(tmp_path / "model.tar", "w") as tar:
        tar.add(copy.program, copy.program.name)
        tar.add(copy.weights, "../escaped")
        tar.addfile(link)
    monkeypatch.chdir(copy.folder)
    before = set(tmp_path.rglob("*"))
    with pytest.raises(FileError, match="weights are missing"):
        jaxexec.load(tmp_path / "model.tar")
    assert set(tmp_path.rglob("*")) == before


@pytest.mark.parametrize("kind", [tarfile.REGTYPE, tarfile.GNUTYPE_LONGNAME, tarfile.XHDTYPE])
def test_a_huge_tar_member_is_refused_from_its_header(kind):
    header = tarfile.TarInfo("inference.pdiparams")
    header.type, header.size = kind, 1 << 32
    with pytest.raises(FileError, match="more than 256 MiB"):
        jaxexec.load(gzip.compress(header.tobuf(tarfile.GNU_FORMAT) + bytes(4096)))


def test_a_zip_is_held_to_the_limits(monkeypatch):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("small", b"")
        archive.writestr("inference.pdiparams", bytes(2 << 20))
    monkeypatch.setattr(archives, "ALWAYS_ALLOWED", 1 << 20)
    with pytest.raises(FileError, match="more than 1 MiB"):
        jaxexec.load(stream.getvalue())
    monkeypatch.setattr(archives, "MAX_MEMBERS", 0)
    with pytest.raises(FileError, match="more than 0 members"):
        jaxexec.load(stream.getvalue())


def test_a_gzip_checksum_is_verified(tmp_path):
    data = bytearray(Copy(tmp_path, "desc").pack("gztar").read_bytes())
    data[-6] ^= 1
    with pytest.raises(FileError, match="CRC"):
        jaxexec.load(data)


def test_blocks_nest_only_so_deep():
    message = ProgramDesc()
    for index in range(40):
        message.blocks.add().ops.add(type="while").attrs.add(name="sub_block", type=8, block_idx=index + 1)
    message.blocks.add()
    with pytest.raises(ProgramError, match="more than 32 deep"):
        jaxexec.Program.parse_from_string(message.SerializeToString())


def test_a_declared_size_is_not_allocated_unless_the_file_has_it():
    data = struct.pack("<IQIi", 0, 0, 0, 9) + b"\x08\x05\x10\x80\x80\x80\x80\x80\x20"
    with pytest.raises(FileError, match="truncated: 4,398,046,511,104 more bytes"):
        TensorReader(io.BytesIO(data), len(data)).value()


def test_quantization_scales_may_be_stored_as_one_row():
    declared = Declaration("w@scale", Type(dtype=np.dtype("float32"), shape=(3,)))
    loaded = read_weights([declared], File.at(serialized(np.float32([[1, 2, 3]]))))
    assert loaded["w@scale"].tolist() == [[1, 2, 3]]


def test_weights_are_in_memory_once(tmp_path):
    size = 8 << 20
    (tmp_path / "w").write_bytes(serialized(np.ones(size, np.uint8)))
    tracemalloc.start()
    try:
        read_weights([Declaration("w", Type())], File.at(tmp_path / "w"))
        assert size < tracemalloc.get_traced_memory()[1] < 1.1 * size
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("shape", [(), (0, 2), (3, 2)], ids=str)
def test_every_dtype_is_read_as_it_was_written(shape):
    for dtype in DTYPE_IDS:
        array = np.arange(np.prod(shape)).reshape(shape).astype(dtype).T
        data = serialized(array)
        np.testing.assert_array_equal(TensorReader(io.BytesIO(data), len(data)).value(), array, strict=True)


def test_each_kind_of_variable_is_read_and_written_as_paddle_does():
    def read(name, kind):
        data = (MODELS / "desc/variables" / name).read_bytes()
        value = TensorReader(io.BytesIO(data), len(data)).value(kind)
        assert serialized(value) == data
        return value

    values = [[0, 1], [2, 3], [4, 5]]
    lod, rows = read("lod", VarType.DENSE_TENSOR), read("rows", VarType.SELECTED_ROWS)
    assert (lod.data.tolist(), [level.tolist() for level in lod.offsets]) == (values, [[0, 1, 2], [0, 2, 3]])
    assert (rows.rows.tolist(), rows.values.tolist(), rows.height) == ([4, 0, 4], values, 7)
    assert read("vocab", VarType.VOCAB).ids == {"cat": 7, "猫": 2}


def test_padding_is_not_written():
    data = np.arange(4.0)
    assert serialized(Ragged.of(data, [[0, 3]])) == serialized(Ragged.of(data[:3], [[0, 3]]))
    padded, exact = SelectedRows(np.array([1, 5]), data[:2], 5), SelectedRows(np.array([1]), data[:1], 5)
    assert serialized(padded) == serialized(exact)
    with pytest.raises(KindError, match="STRINGS"):
        serialized(Strings(("a",)))


@pytest.mark.parametrize(
    "call",
    [
        lambda c: {"path_prefix": c.folder / "inference"},
        lambda c: {"path_prefix": c.folder, "model_filename": "inference", "params_filename": "inference"},
        lambda c: {"path_prefix": str(c.rename("a", "b")), "model_filename": "a", "params_filename": "b"},
        lambda c: {"path_prefix": c.rename("__model__", "b"), "params_filename": "b"},
        lambda c: {"path_prefix": c.separate(), "model_filename": c.program.name},
        lambda c: {
            "path_prefix": None,
            "model_filename": c.program.read_bytes(),
            "params_filename": c.weights.read_bytes(),
        },
    ],
)
def test_load_inference_model_takes_paddles_arguments(call, form, tmp_path):
    executor, (feed, expected) = jaxexec.Executor(mode="eager"), recorded(form)
    with jaxexec.scope_guard(jaxexec.Scope()):
        program, names, targets = jaxexec.load_inference_model(executor=executor, **call(Copy(tmp_path, form)))
        assert names == ["x", "ids"]
        assert_close(executor.run(program, feed, targets), expected)


@pytest.mark.parametrize("filename", [None, "inference.pdiparams"])
def test_load_persistables_sets_all_or_nothing(filename, form, tmp_path):
    copy, scope = Copy(tmp_path, form), jaxexec.Scope()
    program = jaxexec.Program.parse_from_string(copy.program.read_bytes())
    last = copy.weights if filename else copy.separate() / "shift"
    with jaxexec.scope_guard(scope):
        copy.edit(last, lambda data: data + b"!")
        with pytest.raises(FileError, match="left over"):
            jaxexec.load_persistables(None, copy.folder, program, filename)
        assert scope.local_var_names() == []
        jaxexec.load_persistables(None, copy.edit(last, lambda data: data[:-1]), program, filename)
    assert_close([scope.find_var(name).get_tensor() for name in copy.values], copy.values.values())

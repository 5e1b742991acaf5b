"""Paddle's binary format for a variable: a dense tensor with its LoD, SelectedRows, or a Vocab."""

import io
import math
import os
import struct
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np
from google.protobuf.message import DecodeError

from jaxexec._core.threads import in_parallel
from jaxexec._core.values import Ragged, SelectedRows, Structured, Vocab, dense
from jaxexec._core.vartype import DTYPE_IDS, DTYPES, VarType
from jaxexec._formats.schema import TensorDesc
from jaxexec._formats.summaries import MIN_SUMMARIZED_BYTES, Summary, checksum_of
from jaxexec.errors import FileError, KindError

STORED_KINDS = (VarType.DENSE_TENSOR, VarType.SELECTED_ROWS, VarType.VOCAB)
MAX_RANK = 32  # axes of a tensor, and levels of its LoD
_ALIGNMENT = 64  # XLA can use a buffer in place on the CPU if it starts at a multiple of this
_CHUNK = 1 << 22  # a decompressor copies what it is asked for, so ask for little
_HASHED_CHUNK = 1 << 18  # it stays in the processor's cache
_MIN_POSTPONED = 1 << 16  # bytes of a tensor that are worth a call of their own
_ENDS_EARLY = "it is truncated: it ends before its stated size"

Inspector = Callable[[np.dtype[Any], tuple[int, ...]], None]


class TensorReader:
    """Reads variables one after another from a stream of `size` bytes, straight into their arrays.

    Nothing is allocated for a size that the stream cannot hold.
    """

    def __init__(self, stream: IO[bytes], size: int) -> None:
        self.stream: Any = stream
        self.remaining = size
        self._postponed: list[tuple[memoryview, int]] | None = None  # each with its place in the file

    @contextmanager
    def in_parallel(self) -> Iterator[None]:
        """The tensors that are read in the block have their elements only once it ends.

        Most of the time goes into faulting in fresh pages, which several threads do sooner.
        """
        is_file = isinstance(getattr(self.stream, "raw", None), io.FileIO) and hasattr(os, "preadv")
        self._postponed = [] if is_file and self.remaining > _CHUNK else None
        yield
        postponed, self._postponed = self._postponed, None
        in_parallel(self._fill_from, postponed or ())

    def value(
        self, kind: VarType = VarType.DENSE_TENSOR, inspect: Inspector | None = None, summarized: Collection[Any] = ()
    ) -> Any:
        """The next variable. `inspect` sees a tensor's dtype and shape before its data is read, and may raise.

        summarized: the dtypes for which a large tensor gives only its `Summary`, and takes no memory.
        """
        if kind == VarType.VOCAB:
            return self._vocab()
        self._version()
        return self._selected_rows(inspect) if kind == VarType.SELECTED_ROWS else self._tensor(inspect, summarized)

    def _tensor(self, inspect: Inspector | None, summarized: Collection[Any]) -> Any:
        levels = self._number("<Q")
        if levels > MAX_RANK:
            raise FileError(f"it is damaged: a tensor declares {levels} levels of LoD")
        offsets = [self._array(np.dtype("<i8"), (self._number("<Q") // 8,)) for _ in range(levels)]
        dtype, shape = self._header(inspect)
        size = math.prod(shape) * dtype.itemsize
        if not offsets and dtype in summarized and size >= MIN_SUMMARIZED_BYTES:
            return Summary(dtype, shape, checksum_of(self._chunks(size)))
        data = self._array(dtype, shape, may_wait=True)
        if not offsets:
            return data
        for level, end in zip(offsets, [*(len(below) - 1 for below in offsets[1:]), len(data) if data.ndim else -1]):
            if not level.size or level[0] != 0 or level[-1] != end or (level[1:] < level[:-1]).any():
                raise FileError("it is damaged: a tensor's LoD does not describe its rows")
        return Ragged.of(data, offsets)

    def _selected_rows(self, inspect: Inspector | None) -> SelectedRows:
        rows = self._array(np.dtype("<i8"), (self._number("<Q"),))
        height, values = self._number("<q"), self._array(*self._header(inspect), may_wait=True)
        if values.shape[:1] != rows.shape or ((rows < 0) | (rows >= height)).any():
            raise FileError("it is damaged: the row numbers of a SelectedRows do not fit its values")
        return SelectedRows(rows, values, height)

    def _vocab(self) -> Vocab:
        count, ids = self._number("<Q"), {}
        self._require(count * 12)
        for _ in range(count):
            token = self._bytes(self._number("<Q")).decode(errors="surrogateescape")
            ids[token] = self._number("<i")
        return Vocab(ids)

    def _header(self, inspect: Inspector | None) -> tuple[np.dtype[Any], tuple[int, ...]]:
        self._version()
        try:
            header = TensorDesc.FromString(bytes(self._bytes(self._number("<I"))))
        except DecodeError:
            raise FileError("it is damaged: a tensor's header cannot be read") from None
        shape, dtype = tuple(header.dims), DTYPES.get(header.data_type)
        if dtype is None or not header.HasField("data_type"):
            raise FileError(f"it is damaged: a tensor has the unknown element type {header.data_type}")
        if len(shape) > MAX_RANK or min(shape, default=0) < 0 or math.prod(filter(None, shape)) > 1 << 56:
            raise FileError(f"it is damaged: a tensor declares the shape {list(shape)!s:.80}")
        if inspect:
            inspect(dtype, shape)
        return dtype, shape

    def _chunks(self, size: int) -> Iterator[memoryview]:
        """The next bytes. Each chunk overwrites the last."""
        self._require(size)
        buffer = memoryview(bytearray(_HASHED_CHUNK))
        for left in range(size, 0, -_HASHED_CHUNK):
            self._fill(chunk := buffer[:left])
            yield chunk

    def _version(self) -> None:
        if self._number("<I") != 0:
            raise FileError("it is damaged: there is no tensor where one should start")

    def _require(self, size: int) -> None:
        if size > self.remaining:
            raise FileError(f"it is truncated: {size:,} more bytes are needed and {self.remaining:,} are left")

    def _number(self, layout: str) -> int:
        return struct.unpack(layout, self._bytes(struct.calcsize(layout)))[0]

    def _bytes(self, size: int) -> bytearray:
        self._require(size)
        buffer = bytearray(size)
        self._fill(memoryview(buffer))
        return buffer

    def _array(self, dtype: np.dtype[Any], shape: tuple[int, ...], may_wait: bool = False) -> np.ndarray:
        size = math.prod(shape) * dtype.itemsize
        self._require(size)
        spare = np.empty(size + _ALIGNMENT, np.uint8)
        buffer = spare[-spare.ctypes.data % _ALIGNMENT :][:size]
        if may_wait and self._postponed is not None and size >= _MIN_POSTPONED:
            start = self.stream.seek(size, os.SEEK_CUR) - size
            self._postponed += [(buffer.data[at : at + _CHUNK], start + at) for at in range(0, size, _CHUNK)]
            self.remaining -= size
        else:
            self._fill(buffer.data)
        return buffer.view(dtype).reshape(shape)

    def _fill(self, view: memoryview) -> None:
        self.remaining -= len(view)
        while len(view):
            if not (count := self.stream.readinto(view[:_CHUNK])):
                raise FileError(_ENDS_EARLY)
            view = view[count:]

    def _fill_from(self, piece: tuple[memoryview, int]) -> None:
        view, start = piece
        while len(view):
            if not (count := os.preadv(self.stream.fileno(), [view], start)):
                raise FileError(_ENDS_EARLY)
            view, start = view[count:], start + count


def write_value(stream: IO[bytes], value: Any) -> None:
    """Append a variable, in the form that Paddle loads."""
    if isinstance(value, Vocab):
        stream.write(struct.pack("<Q", len(value.ids)))
        for token, number in value.ids.items():
            text = token.encode(errors="surrogateescape")
            stream.write(struct.pack("<Q", len(text)) + text + struct.pack("<i", number))
    elif isinstance(value, SelectedRows):
        rows = np.asarray(value.rows, "<i8")
        used = rows < value.height
        stream.write(struct.pack("<IQ", 0, used.sum()) + rows[used].tobytes() + struct.pack("<q", value.height))
        _write_plain(stream, np.asarray(value.values)[used])
    elif isinstance(value, Ragged) or not isinstance(value, Structured):
        offsets = [np.asarray(level, "<u8") for level in value.offsets] if isinstance(value, Ragged) else []
        stream.write(struct.pack("<IQ", 0, len(offsets)))
        for level in offsets:
            stream.write(struct.pack("<Q", level.nbytes) + level.tobytes())
        data = np.asarray(dense(value))
        _write_plain(stream, data[: int(offsets[-1][-1])] if offsets else data)
    else:
        raise KindError(f"Paddle's files cannot hold a {value.kind.name}, only tensors, SelectedRows and Vocabs")


def _write_plain(stream: IO[bytes], array: np.ndarray) -> None:
    if array.dtype not in DTYPE_IDS:
        raise KindError(f"Paddle's files cannot hold {array.dtype} values. Convert them first.")
    header = TensorDesc(data_type=DTYPE_IDS[array.dtype], dims=array.shape).SerializeToString()
    stream.write(struct.pack("<Ii", 0, len(header)) + header)
    stream.write(array.ravel().view(np.uint8).data)

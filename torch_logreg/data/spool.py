"""Scratch storage. Its files have no name, so they vanish however the process ends."""

import pickle
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any, Generic, TypeVar

import numpy as np

T = TypeVar("T")


class _Scratch:
    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self.size = 0
        weakref.finalize(self, self.file.close)

    def reader(self, start: int = 0) -> IO[bytes]:
        self.file.seek(start)
        return open(self.file.fileno(), "rb", closefd=False)

    def write(self, data: Any) -> None:
        rest = data.raw() if isinstance(data, pickle.PickleBuffer) else memoryview(data).cast("B")
        self.file.seek(self.size)
        try:
            while len(rest):
                written = self.file.write(rest)
                rest, self.size = rest[written:], self.size + written
        except OSError as error:
            where = f"scratch files in {tempfile.gettempdir()} (TMPDIR moves them)"
            raise OSError(error.errno, error.strerror, where) from None


class Spool(Generic[T]):
    """A list that is kept on disk, and read one item at a time."""

    def __init__(self, items: Iterable[T]) -> None:
        self._scratch, self._starts = _Scratch(), []
        for item in items:
            self._starts.append(self._scratch.size)
            pickle.dump(item, self._scratch, pickle.HIGHEST_PROTOCOL)

    def __iter__(self) -> Iterator[T]:
        for start in self._starts:
            with self._scratch.reader(start) as file:
                item = pickle.load(file)
            yield item


def stored(items: Iterable[T], on_disk: bool) -> Iterable[T]:
    return Spool(items) if on_disk else list(items)


def kept_bytes(pipe: IO[bytes]) -> Callable[[], IO[bytes]]:
    """A way to open, from the start and as often as wanted, what a pipe gives only once."""
    scratch = _Scratch()
    shutil.copyfileobj(pipe, scratch)
    return scratch.reader


class RowFile:
    """A few numbers for each row, kept on disk and read by slices."""

    def __init__(self, parts: Iterable[np.ndarray]) -> None:
        self._scratch = _Scratch()
        self._row: np.dtype = np.dtype(np.int32)
        for part in parts:
            self._row = np.dtype((part.dtype, part.shape[1:]))
            self._scratch.write(np.ascontiguousarray(part))

    def __getitem__(self, rows: slice) -> np.ndarray:
        size = self._row.itemsize
        with self._scratch.reader(size * rows.start) as file:
            return np.frombuffer(bytearray(file.read(size * (rows.stop - rows.start))), self._row)

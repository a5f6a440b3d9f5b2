"""Where rows come from: arrays in memory, a memory map, or batches that can be read again."""

import mmap
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_logreg.core.errors import InputError, listed
from torch_logreg.core.ranks import ALONE, Ranks
from torch_logreg.core.runtime import resolve_device
from torch_logreg.data.convert import as_stored, require_aligned
from torch_logreg.data.dense import DenseMatrix
from torch_logreg.data.labels import IndexedLabels, with_declared_order
from torch_logreg.data.matrix import Matrix
from torch_logreg.data.spool import stored

# The arguments that have a value for each row.
CLUSTERS = "cluster", "second_cluster"
ROW_COLUMNS = ("sample_weight", "offset", "exposure", "trials", "groups", "strata", *CLUSTERS)

CHUNK_VALUES = 2**22
_MAX_CHUNK_ROWS = 2**17
_STREAM_MAPS_FROM = 2**28  # bytes
_SHARE_OF_FREE_GPU_MEMORY = 0.7


class Batches:
    """Rows that are read again for each pass, so that they never have to fit in memory.

    `source` is a `DataLoader`, a list, or anything else that can be iterated over many times.
    It yields `(X, y)`, `(X, y, sample_weight)` or `(X, y, {"offset": ..., ...})`; or frames,
    where the target is given by name. It must give the same rows each time, in any order.
    """

    def __init__(self, source: Iterable[Any]) -> None:
        if isinstance(source, Iterator):
            raise InputError(
                f"A fit reads its batches several times, and a {type(source).__name__} can be "
                "read only once. Give a DataLoader, a list, or an object with __iter__."
            )
        if not (hasattr(source, "__iter__") or hasattr(source, "__getitem__")):
            raise InputError(f"Batches takes a loader, not a {type(source).__name__}.")
        self.source = source
        self._begun: tuple[list[Any], Iterator[Any]] | None = None

    def first(self) -> Any:
        """The first batch, or None. The next pass goes on from it, so that it is read once."""
        if self._begun is None:
            rest = iter(self.source)
            self._begun = list(islice(rest, 1)), rest
        return next(iter(self._begun[0]), None)

    def read(self) -> Iterator[Any]:
        begun, self._begun = self._begun, None
        return iter(self.source) if begun is None else chain(*begun)


@dataclass(frozen=True)
class Chunk:
    """Some rows as they were given."""

    X: Any
    y: Any = None
    columns: dict[str, Any] = field(default_factory=dict)  # from ROW_COLUMNS

    def split(self, values_per_row: float | None = None) -> Iterator["Chunk"]:
        X = as_stored(self.X)
        size = chunk_rows(values_per_row or X.stored / max(len(X), 1))
        for start in range(0, len(X), size):
            rows = slice(start, start + size)
            columns = {name: values[rows] for name, values in self.columns.items()}
            yield Chunk(X.take(rows), None if self.y is None else self.y[rows], columns)


@dataclass(frozen=True)
class Source:
    chunks: Callable[[], Iterator[Chunk]]
    streamed: bool  # if not, there is one chunk at most
    may_change: bool = True  # as our own scratch files cannot

    def with_matrix(self, change: Callable[[Matrix], Any]) -> "Source":
        def chunks() -> Iterator[Chunk]:
            for chunk in self.chunks():
                X = as_stored(chunk.X)
                yield replace(chunk, X=change(X) if len(X) else X)

        return replace(self, chunks=chunks)

    def expanded(self, terms: Callable[[Tensor], Tensor], width: int) -> "Source":
        def chunks() -> Iterator[Chunk]:
            for whole in self.chunks():
                for chunk in whole.split(width) if self.streamed else [whole]:
                    if len(X := as_stored(chunk.X)):
                        yield replace(chunk, X=terms(X.in_float64().dense()))

        return replace(self, chunks=chunks)


def source_of(X: Any, y: Any, columns: Mapping[str, Any], device: Any = None) -> Source:
    columns = {name: values for name, values in columns.items() if values is not None}
    if isinstance(X, Source):
        return X
    if isinstance(X, Batches):
        if given := [*["y"] * (y is not None), *columns]:
            raise InputError(f"With Batches, {given[0]} comes in each batch, not beside them.")
        return Source(lambda: evened(map(as_chunk, X.read())), streamed=True)
    require_aligned({"X": X, "y": y, **columns})
    is_mapped = isinstance(X, np.memmap) and X.nbytes >= _STREAM_MAPS_FROM
    if is_mapped or _exceeds_the_gpu(X, device):
        return sliced(X, y, columns)
    return Source(lambda: iter([Chunk(X, y, dict(columns))]), streamed=False)


def chunk_rows(values_per_row: float) -> int:
    return min(max(int(CHUNK_VALUES / (values_per_row + 1)), 1), _MAX_CHUNK_ROWS)


def kept_source(chunks: Iterable[Chunk], streamed: bool, ranks: Ranks) -> Source:
    """Chunks that were costly to make: in a scratch file or, if there is but one, in memory."""
    kept = stored(map(_portable, ranks.working(chunks)) if streamed else chunks, streamed)
    return Source(lambda: iter(kept), streamed, may_change=False)


def joined_source(chunks: Iterable[Chunk]) -> Source:
    parts = list(_as_stored(chunks))
    return kept_source([_joined(parts)] if len(parts) > 1 else parts, False, ALONE)


def sliced(X: Any, y: Any, columns: Mapping[str, Any], rows: slice = slice(None)) -> Source:
    """Arrays as a stream. A memory map gives its pages back as they are read."""
    whole = as_chunk((X, y, columns), copy=False)
    columns = {name: values[rows] for name, values in whole.columns.items()}
    whole = Chunk(whole.X.take(rows), None if y is None else whole.y[rows], columns)
    # Pages that were written to in a private map would be lost.
    maps = [a for a in (X, y) if isinstance(a, np.memmap) and a.mode in ("r", "r+", "w+")]

    def chunks() -> Iterator[Chunk]:
        for chunk in whole.split():
            yield chunk
            for array in maps if hasattr(mmap, "MADV_DONTNEED") else ():
                array._mmap.madvise(mmap.MADV_DONTNEED)  # type: ignore[attr-defined]

    return Source(chunks, streamed=True, may_change=bool(maps))


def _exceeds_the_gpu(X: Any, device: Any) -> bool:
    if device is None or (where := resolve_device(device)).type != "cuda":
        return False
    values = as_stored(X).values
    cached = torch.cuda.memory_reserved(where) - torch.cuda.memory_allocated(where)
    free = torch.cuda.mem_get_info(where)[0] + cached
    # A sparse matrix is held in float64, with its indices, and again transposed.
    size = 32 * values.numel() if values.ndim == 1 else values.nbytes
    return values.is_cpu and size > _SHARE_OF_FREE_GPU_MEMORY * free


def parts_of(batch: Any) -> tuple[Any, Any, Mapping[str, Any]]:
    """Its X, its y or None, and what else it has for each row."""
    parts = batch if isinstance(batch, tuple | list) else [batch]
    X, y, columns = [*parts, None, None, None][:3]
    if len(parts) > 3 or X is None or isinstance(X, Mapping):
        raise InputError("A batch must be (X, y), (X, y, sample_weight) or (X, y, {...}).")
    if not isinstance(columns, Mapping):
        columns = {} if columns is None else {"sample_weight": columns}
    if unknown := [name for name in columns if name not in ROW_COLUMNS]:
        raise InputError(f"A batch holds {unknown[0]!r}; it may hold {listed(ROW_COLUMNS)}.")
    require_aligned({"X": X, "y": y, **columns})
    return X, y, columns


def as_chunk(batch: Any, copy: bool = True) -> Chunk:
    X, y, columns = parts_of(batch)
    matrix = as_stored(X)

    def per_row(name: str, values: Any) -> Any:
        if np.ma.is_masked(values):
            raise InputError(f"{name} has masked values. Fill them or leave their rows out.")
        if isinstance(values, torch.Tensor):
            values = values.detach().cpu()
            values = (values.float() if values.dtype == torch.bfloat16 else values).numpy()
        array = np.array(values, copy=copy or None)
        if array.shape[:1] != (len(matrix),):
            raise InputError(f"X has {len(matrix):,} rows but {name} has shape {array.shape}.")
        declared = with_declared_order(values) if name == "y" else None
        return declared if isinstance(declared, IndexedLabels) else array

    columns = {name: per_row(name, values) for name, values in columns.items()}
    return Chunk(matrix, None if y is None else per_row("y", y), columns)


def evened(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    """Small batches joined and large ones cut, since each chunk has a cost in time and memory."""
    waiting: list[Chunk] = []
    values, rows = 0, 0
    for chunk in _as_stored(chunks):
        values, rows = values + chunk.X.stored, rows + len(chunk.X)
        if 4 * values < CHUNK_VALUES and 4 * rows < _MAX_CHUNK_ROWS:
            waiting.append(replace(chunk, X=chunk.X.above([])))  # a loader may reuse its buffer
            continue
        yield from (_joined([*waiting, chunk]) if waiting else chunk).split()
        waiting, values, rows = [], 0, 0
    if waiting:
        yield _joined(waiting)


def _as_stored(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """Those that have rows, which must be alike."""
    form = None
    for chunk in (replace(chunk, X=as_stored(chunk.X)) for chunk in chunks):
        if len(chunk.X):
            form = same_form(form, form_of(chunk))
            yield chunk


def _portable(chunk: Chunk) -> Chunk:
    """A slice of a tensor would be written with all the tensor that it was cut from."""
    return replace(chunk, X=chunk.X.above([])) if isinstance(chunk.X, Matrix) else chunk


def _joined(chunks: list[Chunk]) -> Chunk:
    first, y = chunks[0], [chunk.y for chunk in chunks]
    if all(isinstance(part, IndexedLabels) and part.labels == first.y.labels for part in y):
        y = [IndexedLabels(np.concatenate([part.index for part in y]), first.y.labels)]
    return Chunk(
        first.X.above([chunk.X for chunk in chunks[1:]]),
        y[0] if first.y is None or len(y) == 1 else np.concatenate(y),
        {name: np.concatenate([chunk.columns[name] for chunk in chunks]) for name in first.columns},
    )


def form_of(chunk: Chunk) -> str:
    """What every chunk of one problem has in common."""
    X = as_stored(chunk.X)
    kind = "dense" if isinstance(X, DenseMatrix) else "sparse"
    beside = "".join(f", {name}" for name in ["y"] * (chunk.y is not None) + sorted(chunk.columns))
    width = np.shape(chunk.y)[1:] if isinstance(chunk.y, np.ndarray | Tensor) else ()
    beside += f" (y has {width[0]:,} columns)" if width and width[0] > 1 else ""
    return f"{X.shape[1]:,} {kind} columns{beside}"


def same_form(known: str | None, form: str) -> str:
    if known not in (None, form):
        raise InputError(f"Some rows have {known}; others have {form}.")
    return form

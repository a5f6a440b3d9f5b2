"""The data that a path names: one file or a folder of them, whole or as one rank's share."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import unquote

import numpy as np

from torch_logreg.core.errors import InputError, listed
from torch_logreg.core.ranks import ALONE, Ranks
from torch_logreg.data.sources import as_chunk, evened, joined_source, kept_source, sliced
from torch_logreg.tables.files import Arrays, Tables, labelled_codes, read_file
from torch_logreg.tables.reading import Reading

if TYPE_CHECKING:
    from torch_logreg.terms.columns import Column

Data = TypeVar("Data", Tables, Arrays)

_LABELLED_SUFFIXES = {".dta", ".sav", ".zsav", ".por", ".sas7bdat", ".xpt"}
_DATA_SUFFIXES = {".csv", ".tsv", ".parquet", ".pq", ".xlsx", ".npz", *_LABELLED_SUFFIXES}


def read_path(
    path: Path,
    reading: Reading,
    stream: bool = False,
    ranks: Ranks = ALONE,
    labels: str | bool = True,
    trained: "Mapping[str, Column] | None" = None,
) -> Tables | Arrays:
    """For a .npy file, `labels` is the file of its targets, or whether to look for one.

    `trained` holds the columns of the model that the rows are for.
    """
    path = path / "X.npy" if (path / "X.npy").is_file() else path
    if path.suffix == ".npy":
        return _mapped(path, labels, ranks)
    if not (path.is_dir() or ranks.joined):
        data = read_file(path, reading, trained=trained)
        return replace(data, streamed=stream) if isinstance(data, Tables) else data
    if str(path) == "-":
        raise InputError("Ranks cannot share standard input. Give a file or a folder.")

    files, skipped = _files_in(path) if path.is_dir() else ([path], [])
    notices = [f"Skipped in {path}, since their names are not those of data: {listed(skipped)}."]
    holds_arrays, own = files[0].suffix == ".npz", _share(files, ranks)

    def source(file: Path) -> str:
        return str(file.relative_to(path.parent))

    # All the files have to agree on which labelled columns are categories.
    codes: dict[str, set[Any]] | None = None
    if len(files) > 1 and any(_kind(file) in _LABELLED_SUFFIXES for file in files):
        codes = _united(
            ranks.gather(_united(labelled_codes(f, reading, source(f)) for f in ranks.working(own)))
        )

    def read(file: Path, kind: type[Data]) -> Data:
        data = read_file(file, reading, source(file), codes, trained)
        if not isinstance(data, kind):
            raise InputError(f"{file}: shards must all be tables, or all be .npz files.")
        return data

    def pieces() -> Iterator[Any]:
        for file in own:
            for piece in read(file, Tables).pieces():
                piece.notices = piece.notices + notices * bool(skipped)
                for name, value in _partition(file.relative_to(path)).items():
                    piece.fill(name, value)
                yield piece

    if not holds_arrays:
        return Tables(pieces, stream)
    chunks = (as_chunk((data.X, data.y)) for data in (read(file, Arrays) for file in own))
    return Arrays(kept_source(evened(chunks), True, ranks) if stream else joined_source(chunks))


def _united(parts: Iterable[dict[str, set[Any]]]) -> dict[str, set[Any]]:
    united: dict[str, set[Any]] = {}
    for part in parts:
        for name, codes in part.items():
            united.setdefault(name, set()).update(codes)
    return united


def _kind(file: Path) -> str:
    return Path(file.name.lower().removesuffix(".gz").removesuffix(".zip")).suffix


def _files_in(folder: Path) -> tuple[list[Path], list[str]]:
    """Those to read, in order, and the others."""
    kinds = {
        file: _kind(file)
        for file in sorted(_walk(folder))
        if file.is_file() and file.stat().st_size and _kind(file) != ".sas7bcat"
    }
    # Beside tables, a .txt file is likely to be a read-me.
    wanted = _DATA_SUFFIXES if _DATA_SUFFIXES & {*kinds.values()} else {".txt"}
    if not (files := [file for file, kind in kinds.items() if kind in wanted]):
        raise InputError(
            f"{folder} holds no CSV, TSV, xlsx, Parquet, Stata, SPSS, SAS or .npz files."
        )
    return files, [file.name for file, kind in kinds.items() if kind not in wanted]


def _walk(folder: Path) -> Iterator[Path]:
    """Through links too. Names that start with . or _ are programs' notes."""

    def is_data(name: str) -> bool:
        return not name.startswith((".", "_", "~$"))

    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.")

    def is_new(path: Path) -> bool:
        """A link to what is read anyway would repeat its rows, or go round for ever."""
        target = path.resolve()
        if not path.is_symlink():
            return True
        known = any(
            root.is_relative_to(target)
            or (target.is_relative_to(root) and all(map(is_data, target.relative_to(root).parts)))
            for root in roots
        )
        roots.extend([] if known else [target])
        return not known

    roots = [folder.resolve()]
    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        folders[:] = [n for n in sorted(folders) if is_data(n) and is_new(Path(parent, n))]
        yield from (
            Path(parent, n) for n in sorted(files) if is_data(n) and is_new(Path(parent, n))
        )


def _partition(file: Path) -> dict[str, str | None]:
    """The columns that folders such as `region=East` stand for.

    Polars finds them only in a folder of Parquet that it reads whole, and ranks read single files.
    """
    pairs = (part.split("=", 1) for part in file.parent.parts if "=" in part)
    return {unquote(k): None if v == "__HIVE_DEFAULT_PARTITION__" else unquote(v) for k, v in pairs}


def _share(files: list[Path], ranks: Ranks) -> list[Path]:
    """A run of files, so that the ranks' rows in order are the folder's rows in order."""
    sizes = [file.stat().st_size for file in files]
    listing = [(file.name, size) for file, size in zip(files, sizes)]
    if any(theirs != listing for theirs in ranks.gather(listing)):
        raise InputError("The ranks do not all see the same files. They need a shared folder.")
    middles = (end - size / 2 for end, size in zip(accumulate(sizes), sizes))
    total = max(sum(sizes), 1)
    return [f for f, at in zip(files, middles) if int(at * ranks.size / total) == ranks.rank]


def _mapped(path: Path, labels: str | bool, ranks: Ranks) -> Arrays:
    def mapped(file: Path) -> np.memmap:
        try:
            return np.load(file, mmap_mode="r")
        except (ValueError, EOFError) as error:
            raise InputError(f"{file} cannot be mapped as a NumPy array: {error}") from None

    X, y, beside = mapped(path), None, path.with_name(re.sub("^[Xx]", "y", path.name))
    if isinstance(labels, str):
        y = mapped(Path(labels))
    elif labels and (beside == path or not beside.is_file()):
        raise InputError(
            f"{path.name} has no labels beside it. Name their .npy file with --target."
        )
    elif labels:
        y = mapped(beside)
    start, stop = (len(X) * at // ranks.size for at in (ranks.rank, ranks.rank + 1))
    return Arrays(sliced(X, y, {}, slice(start, stop)))

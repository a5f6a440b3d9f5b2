"""Opening a data file of any kind. Arrays are read without the table libraries."""

import gzip
import io
import re
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from torch_logreg.core.errors import InputError, listed
from torch_logreg.data.spool import kept_bytes
from torch_logreg.tables.reading import Reading

if TYPE_CHECKING:
    from torch_logreg.tables.statistical import StatisticalFile
    from torch_logreg.tables.table import Table
    from torch_logreg.terms.columns import Column

_ZIP, _OLD_EXCEL, _GZIP, _PARQUET = b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b", b"PAR1"
_SVMLIGHT = re.compile(
    rb"(\s*#.*\n)*(\s*[-+.\de]+[ \t]*\r?\n)*\s*[-+.\de]+[ \t]+(qid|\d+):[-+.\de]+(\s|$)",
    re.IGNORECASE,
)
_STATISTICAL = re.compile(
    rb"(?P<dta><stata_dta>|[\x66-\x73][\x01\x02]\x01)"
    rb"|(?P<sav>\$FL[23])|(?P<por>.{456,480}SPSSPORT)"
    rb"|\0{12}\xc2\xea\x81(?:(?P<sas7bdat>\x60)|(?P<sas7bcat>\x63))"
    rb"|(?P<xport>HEADER RECORD\*{7}LIB)|(?P<cport>\*\*COMPRESSED\*\* )",
    re.DOTALL,
)
MAX_SPARSE_COLUMNS = 50_000_000


@dataclass(frozen=True)
class Arrays:
    X: Any
    y: Any = None
    names: list[str] | None = None
    target: str = "y"
    open_width: bool = False  # svmlight does not say how many columns there are


@dataclass(frozen=True)
class Tables:
    """A table that is read in pieces. Each call of `pieces` starts again from the top."""

    pieces: "Callable[[], Iterator[Table]]"
    streamed: bool = False  # whether what is made from the pieces is kept on disk


def read_file(
    path: str | Path,
    reading: Reading,
    name_in_folder: str | None = None,
    codes: Mapping[str, set[Any]] | None = None,
    trained: "Mapping[str, Column] | None" = None,
) -> Tables | Arrays:
    """`-` is standard input. The kind of file is told from its first bytes.

    Whether a labelled column is a category depends on its `codes` in the whole folder, or on what
    it was when a model was `trained`.
    """
    source = name_in_folder or ("Standard input" if str(path) == "-" else Path(path).name)
    with _reading(path):
        opener = _opener(path)
        with opener() as file:
            start = file.read(4096)
            if start.startswith(_ZIP) and (b".npy" in start[:512] or source.endswith(".npz")):
                return _read_npz(start + file.read(), source)
            if reading.sheet is not None and not start.startswith((_ZIP, _OLD_EXCEL)):
                raise InputError(f"--sheet is for workbooks, and {source} is not one.")
            if _SVMLIGHT.match(start):
                return _read_svmlight(start + file.read(), source)
        statistical = _statistical(opener, path, source, reading)

    def read() -> "Iterator[Table]":
        from torch_logreg.tables.delimited import read_delimited
        from torch_logreg.tables.parquet import read_parquet
        from torch_logreg.tables.workbook import read_workbook

        if statistical is not None:
            yield from statistical.pieces(codes, trained or {})
        elif start.startswith((_ZIP, _OLD_EXCEL)):
            with opener() as file:
                yield read_workbook(file.read(), source, reading)
        elif start.startswith(_PARQUET):
            yield from read_parquet(opener, source)
        else:
            yield from read_delimited(opener, source, reading)

    def pieces() -> "Iterator[Table]":
        with _reading(path):
            for piece in read():
                piece.has_siblings = name_in_folder is not None
                yield piece

    return Tables(pieces)


def labelled_codes(path: Path, reading: Reading, source: str) -> dict[str, set[Any]]:
    """The values in each column that has value labels."""
    with _reading(path):
        file = _statistical(_opener(path), path, source, reading)
        return {} if file is None else file.codes()


def _statistical(
    opener: Callable[[], IO[bytes]], path: str | Path, source: str, reading: Reading
) -> "StatisticalFile | None":
    with opener() as file:
        if not (found := _STATISTICAL.match(file.read(512))):
            return None
    from torch_logreg.tables.statistical import StatisticalFile

    on_disk = Path(path) if Path(path).is_file() else None
    return StatisticalFile(opener, str(found.lastgroup), source, reading.encoding, on_disk)


@contextmanager
def _reading(path: str | Path) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, zlib.error, zipfile.BadZipFile) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read {path}: {cause}.") from None


def _opener(path: str | Path) -> Callable[[], IO[bytes]]:
    """Opens the file at its start, unzipped. What comes down a pipe is kept in a scratch file."""
    opener: Callable[[], Any] = partial(open, path, "rb")
    if str(path) == "-" or not Path(path).is_file():
        with nullcontext(sys.stdin.buffer) if str(path) == "-" else opener() as pipe:
            opener = kept_bytes(pipe)
    with opener() as file:
        start = file.read(4)
        member = _archived_file(file, path) if start == _ZIP else None

    def gunzipped() -> Any:
        file = gzip.open(raw := opener())  # noqa: SIM115
        file.myfileobj = raw  # so that closing the one closes the other
        return file

    if member is not None:
        with opener() as file, zipfile.ZipFile(file) as archive, archive.open(member) as content:
            return kept_bytes(content)
    return gunzipped if start.startswith(_GZIP) else opener


def _archived_file(file: IO[bytes], path: str | Path) -> str | None:
    """The one file in a zip archive; None for a workbook or NumPy arrays, which are zips too."""
    if not zipfile.is_zipfile(file):
        return None
    with zipfile.ZipFile(file) as archive:
        entries = [e for e in archive.infolist() if not e.is_dir()]
    held = [e.filename for e in entries if not re.search(r"(^|/)(\.|__MACOSX)", e.filename)]
    if {"[Content_Types].xml", "mimetype"} & {*held} or all(n.endswith(".npy") for n in held):
        return None
    if len(held) > 1 or any(entry.flag_bits & 1 for entry in entries):
        what = f"holds several files: {listed(held)}" if len(held) > 1 else "needs a password"
        raise InputError(f"{path} {what}. Unzip it, and give a file or the folder.")
    return held[0]


def _read_npz(data: bytes, source: str) -> Arrays:
    try:
        with np.load(io.BytesIO(data), allow_pickle=False) as arrays:
            held = list(arrays)
            X, y = arrays.get("X"), arrays.get("y")
    except (ValueError, OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{source} cannot be read as NumPy arrays: {error}") from None
    if X is None:
        raise InputError(f"{source} must hold arrays named X and y, and holds {listed(held)}.")
    return Arrays(X, y)


def _read_svmlight(data: bytes, source: str) -> Arrays:
    from sklearn.datasets import load_svmlight_file

    try:
        # Index i is always column i. Guessing the base could shift a later file by one.
        X, y = load_svmlight_file(io.BytesIO(data), zero_based=True)
    except (ValueError, OverflowError) as error:
        raise InputError(f"{source} cannot be read as svmlight: {error}") from None
    if X.shape[1] > MAX_SPARSE_COLUMNS:
        raise InputError(
            f"{source} has {X.shape[1]:,} columns; the limit is {MAX_SPARSE_COLUMNS:,}."
        )
    return Arrays(X, y, open_width=True)


def sample_data(name: str) -> Arrays:
    """One of the public data sets that come with scikit-learn."""
    from sklearn import datasets

    data = getattr(datasets, f"load_{name.replace('-', '_')}")()
    target = {
        "breast-cancer": "diagnosis",
        "digits": "digit",
        "iris": "species",
        "wine": "cultivar",
    }
    return Arrays(
        data.data, data.target_names[data.target], list(map(str, data.feature_names)), target[name]
    )

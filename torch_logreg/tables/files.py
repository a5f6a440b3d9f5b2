"""Opening a data file of any kind. Arrays are read without the table libraries."""

import gzip
import io
import re
import sys
import zipfile
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from torch_logreg.core.errors import InputError, listed
from torch_logreg.tables import names

if TYPE_CHECKING:
    from torch_logreg.tables.table import Table

_ZIP, _OLD_EXCEL, _GZIP, _PARQUET = b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b", b"PAR1"
_SVMLIGHT = re.compile(
    rb"(\s*#.*\n)*(\s*[-+.\de]+[ \t]*\r?\n)*\s*[-+.\de]+[ \t]+(qid|\d+):[-+.\de]+(\s|$)"
)
MOST_SPARSE_COLUMNS = 50_000_000


@dataclass(frozen=True)
class Arrays:
    X: Any
    y: Any = None
    names: list[str] | None = None
    target: str = "y"
    open_width: bool = False  # svmlight does not say how many columns there are


def read_file(
    path: str | Path,
    wanted: Iterable[str] = (),
    sheet: str | None = None,
    encoding: str | None = None,
) -> "Table | Arrays":
    """`-` is standard input. The kind of file is told from its first bytes.

    `wanted` are column names that the header is known to hold.
    """
    source = "Standard input" if str(path) == "-" else Path(path).name
    try:
        data = sys.stdin.buffer.read() if str(path) == "-" else Path(path).read_bytes()
        data = gzip.decompress(data) if data.startswith(_GZIP) else data
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(
            f"Cannot read {path}: {getattr(error, 'strerror', None) or error}."
        ) from None

    keys = {names.key(name) for name in wanted}
    if data.startswith(_ZIP) and (b".npy" in data[:512] or source.endswith(".npz")):
        return _read_npz(data, source)
    if data.startswith((_ZIP, _OLD_EXCEL)):
        from torch_logreg.tables.workbook import read_workbook

        return read_workbook(data, source, keys, sheet)
    if sheet is not None:
        raise InputError(f"--sheet is for workbooks, and {source} is not one.")
    if data.startswith(_PARQUET):
        return _read_parquet(data, source)
    if _SVMLIGHT.match(data[:4096]):
        return _read_svmlight(data, source)
    from torch_logreg.tables.delimited import read_delimited

    return read_delimited(data, source, keys, encoding)


def _read_parquet(data: bytes, source: str) -> "Table":
    import polars as pl

    from torch_logreg.tables.table import assemble, check_width

    try:
        frame = pl.read_parquet(data)
    except (pl.exceptions.PolarsError, OSError) as error:
        raise InputError(f"{source} cannot be read as Parquet: {error}") from None
    check_width(frame.width, source)
    return assemble(frame.columns, frame.get_columns(), np.arange(len(frame)) + 1, source=source)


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
    if X.shape[1] > MOST_SPARSE_COLUMNS:
        raise InputError(
            f"{source} has {X.shape[1]:,} columns; the limit is {MOST_SPARSE_COLUMNS:,}."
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

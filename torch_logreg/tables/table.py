"""A table of cells whose types are not yet decided, and the settings for reading one."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np
import polars as pl

from torch_logreg.core.errors import InputError
from torch_logreg.tables import names

MOST_COLUMNS = 100_000
HEADER_SEARCH_ROWS = 100
GLIMPSE = 200


@dataclass
class Form:
    """How a number column is written, as far as that is known. All its pieces must agree."""

    convention: str | None = None
    percent: bool | None = None
    currency: str | None = None


@dataclass
class Table:
    """A whole table, or a piece of one."""

    columns: dict[str, pl.Series]  # text as it was written, or already typed by the source
    lines: np.ndarray  # where each row is in the source, for messages
    source: str = "The table"
    unit: str = "row"
    delimiter: str | None = None
    notices: list[str] = field(default_factory=list)
    forms: dict[str, Form] = field(default_factory=dict)  # shared among the pieces
    has_siblings: bool = False  # whether messages have to say which file they mean
    glimpses: list[list[str | None]] | None = None

    def __len__(self) -> int:
        return len(self.lines)

    def find(self, name: str) -> str:
        if name in self.columns:
            return name
        return names.find(name, list(self.columns), f"{self.source} has no column")

    def place(self, row: int) -> str:
        return f"{self.unit} {self.lines[row]}" + f" of {self.source}" * self.has_siblings

    def keep_glimpses(self) -> list[list[str | None]]:
        """The first cells of some text columns, as they were before any was converted."""
        if self.glimpses is None:
            text = (cells for cells in self.columns.values() if cells.dtype == pl.String)
            self.glimpses = [cells.head(GLIMPSE).to_list() for cells in islice(text, GLIMPSE)]
        return self.glimpses

    def header(self) -> "Table":
        return Table(dict.fromkeys(self.columns, pl.Series()), self.lines[:0], self.source)

    def like(self, header: "Table", refuse_others: bool) -> "Table":
        """With its columns named as in `header`, which another piece of the data gave."""
        known, columns = list(header.columns), {}
        for name, cells in self.columns.items():
            spelling = name if name in header.columns else names.match(name, known)
            if spelling is None and refuse_others:
                raise InputError(
                    f"{self.source} has a column {name!r}, and {header.source} has none. "
                    "Choose the columns with --features."
                )
            columns[spelling or name] = cells
        # A column without a name is there only in the pieces where it has cells.
        nameless = (name for name in known if name.startswith("(column "))
        blank = {name: pl.Series(dtype=pl.String).clear(len(self)) for name in nameless}
        return replace(self, columns=blank | columns)


def assemble(
    header: Sequence[str], columns: Sequence[pl.Series], lines: np.ndarray, **about: Any
) -> Table:
    """Name the columns, and leave out blank rows and columns that have neither name nor cells."""
    table = Table({}, lines, **about)
    titles = [names.tidy(title) for title in header]
    if repeated := [title for title, count in Counter(titles).items() if title and count > 1]:
        raise InputError(f"{table.source} has more than one column named {repeated[0]!r}.")
    for at, (title, column) in enumerate(zip(titles, columns)):
        if title or not _empty(column).all():
            table.columns[title or unnamed(at)] = column

    # With a single column, an empty cell is a row with a gap.
    if len(table.columns) > 1 and table.unit != "row":
        blank = np.arange(len(lines))
        for column in table.columns.values():
            blank = blank[_empty(column.gather(blank)).to_numpy()]
            if not len(blank):
                break
        if len(blank):
            kept = np.delete(np.arange(len(lines)), blank)
            table.columns = {name: column.gather(kept) for name, column in table.columns.items()}
            table.lines = lines[kept]
    return table


def unnamed(position: int) -> str:
    return f"(column {position + 1})"


def check_width(width: int, source: str) -> None:
    if width > MOST_COLUMNS:
        raise InputError(
            f"{source} has {width:,} columns; the limit is {MOST_COLUMNS:,}. "
            "Wider data can be given as .npz or svmlight."
        )


def header_score(cells: Sequence[str], wanted: set[str]) -> tuple[bool, int, int]:
    """Higher for a row that holds the wanted names and is as wide as the table."""
    keys = {names.key(cell) for cell in cells} - {""}
    hits = len(keys & wanted)
    return hits > 0, hits, sum(bool(cell.strip()) for cell in cells)


def best_header(rows: Sequence[Sequence[str]], wanted: set[str]) -> tuple[tuple[Any, ...], int]:
    """The score and position of the likeliest header among the first rows of a table."""
    scores = [header_score(row, wanted) for row in rows]
    if not any(score[0] for score in scores):
        # No name to go by: take the first row that is nearly as full as the fullest.
        fullest = max((score[2] for score in scores), default=0)
        at = next((at for at, score in enumerate(scores) if score[2] >= 0.7 * fullest), 0)
        return (False, 0, scores[at][2] if scores else 0), at
    at = max(range(len(rows)), key=lambda at: (scores[at], -at))
    return scores[at], at


def from_frame(frame: Any) -> Table:
    """A pandas or polars frame."""
    if isinstance(frame, pl.LazyFrame):
        frame = frame.collect()
    check_width(len(frame.columns), "The frame")
    if isinstance(frame, pl.DataFrame):
        columns = frame.get_columns()
    else:
        columns = [from_pandas(column) for _, column in frame.items()]
    header = [str(name) for name in frame.columns]
    return assemble(header, columns, np.arange(len(frame)), source="The frame")


def from_pandas(column: Any) -> pl.Series:
    """Through NumPy, since polars' own conversion needs pyarrow."""
    if column.dtype.kind in "iuf":
        whole = column.dtype.kind != "f" and not column.hasnans
        return pl.Series(
            column.to_numpy(np.int64) if whole else column.to_numpy(float, na_value=np.nan)
        )
    if column.dtype.kind == "M":
        return pl.Series(column.to_numpy("datetime64[us]"))
    if column.dtype.kind == "b" and not column.hasnans:
        return pl.Series(column.to_numpy(bool))
    codes, values = column.factorize()
    text = pl.Series([*map(str, values), None], dtype=pl.String).gather(codes)
    return text.cast(pl.Categorical) if column.dtype.name == "category" else text


def _empty(column: pl.Series) -> pl.Series:
    if column.dtype == pl.String:
        return (column.str.strip_chars() == "").fill_null(True)
    return column.is_null()


def with_column(table: Table, values: Any, role: str) -> str:
    """The name of the column that `values` names or, having been added to the table, is."""
    if isinstance(values, str):
        return values
    name = getattr(values, "name", None)
    if hasattr(values, "factorize"):
        column = from_pandas(values)
    elif isinstance(values, pl.Series):
        column = values
    else:
        array = np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)
        array = array[:, 0] if array.shape[1:] == (1,) else array
        if array.ndim != 1:
            raise InputError(f"{role} needs one value for each row, but has shape {array.shape}.")
        gapped = (None if cell != cell else cell for cell in array.tolist())
        column = (
            pl.Series(list(gapped), strict=False) if array.dtype == object else pl.Series(array)
        )
    if len(column) != len(table):
        raise InputError(f"X has {len(table):,} rows but {role} has {len(column):,}.")
    # A column that was taken from the frame is not a feature as well.
    if not (isinstance(name, str) and name and table.columns.get(name, column).equals(column)):
        name = role
        while name in table.columns:
            name += "_"
    table.columns[name] = column
    return name

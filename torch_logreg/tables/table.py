"""A table of cells whose types are not yet decided."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
import polars as pl

from torch_logreg.core.errors import InputError
from torch_logreg.tables import names

MAX_COLUMNS = 100_000
GLIMPSE = 200
POSITIONAL = re.compile(r"c[1-9]\d*")


@dataclass
class Form:
    """How a number column is written, as far as that is known. All its pieces must agree."""

    convention: str | None = None
    percent: bool | None = None
    currency: str | None = None


@dataclass
class Table:
    """A whole table, or a piece of one."""

    # Text as it was written, or typed by the source. An Enum's order was declared by the user.
    columns: dict[str, pl.Series]
    lines: np.ndarray  # where each row is in the source, for messages
    source: str = "The table"
    unit: str = "row"
    delimiter: str | None = None
    has_header: bool = True
    notices: list[str] = field(default_factory=list)
    forms: dict[str, Form] = field(default_factory=dict)  # shared among the pieces
    has_siblings: bool = False  # whether messages have to say which file they mean
    glimpses: list[list[str | None]] | None = None
    # The Python type of a frame's cells, where labels of that type are held here as text.
    label_types: dict[str, type] = field(default_factory=dict)
    offset: np.ndarray | None = None  # given beside a frame; it may have a column for each class

    def __len__(self) -> int:
        return len(self.lines)

    @cached_property
    def index(self) -> names.Index:
        return names.Index(self.columns)

    def find(self, name: str) -> str:
        if name in self.columns:
            return name
        lacks = " has no column" if self.has_header else " has no header, and so no column"
        return self.index.find(name, self.source + lacks)

    @property
    def positional(self) -> list[str]:
        """The names that a file without a header was given, apart from those of partitions."""
        return [] if self.has_header else [n for n in self.columns if POSITIONAL.fullmatch(n)]

    def place(self, row: int) -> str:
        return f"{self.unit} {self.lines[row]}" + f" of {self.source}" * self.has_siblings

    def fill(self, name: str, value: str | None) -> None:
        """Add a column with one value, unless it is there already."""
        cells = pl.repeat(value, len(self), dtype=pl.String, eager=True)
        self.columns.setdefault(names.tidy(name), cells)

    def keep_glimpses(self) -> list[list[str | None]]:
        """The first cells of some text columns, as they were before any was converted."""
        if self.glimpses is None:
            text = (cells for cells in self.columns.values() if cells.dtype == pl.String)
            self.glimpses = [cells.head(GLIMPSE).to_list() for cells in islice(text, GLIMPSE)]
        return self.glimpses

    def head(self) -> "Table":
        columns = {name: cells.head(GLIMPSE) for name, cells in self.columns.items()}
        return replace(self, columns=columns, lines=self.lines[:GLIMPSE])

    def header(self) -> "Table":
        columns = dict.fromkeys(self.columns, pl.Series())
        return Table(columns, self.lines[:0], self.source, has_header=self.has_header)

    def like(self, header: "Table", refuse_others: bool) -> "Table":
        """With its columns named as in `header`, which another piece of the data gave."""
        spellings = {name: header.index.match(name) for name in self.columns}
        if refuse_others and (others := [n for n, known in spellings.items() if known is None]):
            raise InputError(
                f"{self.source} has a column {others[0]!r}, and {header.source} has none. "
                "Choose the columns with --features."
            )
        table = self.renamed({name: known for name, known in spellings.items() if known})
        # A column without a name is there only in the pieces where it has cells.
        nameless = (name for name in header.columns if name.startswith("(column "))
        blank = {name: pl.Series(dtype=pl.String).clear(len(self)) for name in nameless}
        return replace(table, columns=blank | table.columns)

    def renamed(self, new: dict[str, str]) -> "Table":
        columns = {new.get(name, name): cells for name, cells in self.columns.items()}
        types = {new.get(name, name): kind for name, kind in self.label_types.items()}
        return replace(self, columns=columns, label_types=types)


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

    # With a single column, an empty cell is a row with a missing value.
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
    if width > MAX_COLUMNS:
        raise InputError(
            f"{source} has {width:,} columns; the limit is {MAX_COLUMNS:,}. "
            "Wider data can be given as .npz or svmlight."
        )


def _empty(column: pl.Series) -> pl.Series:
    if column.dtype == pl.String:
        return (column.str.strip_chars() == "").fill_null(True)
    return column.is_null()

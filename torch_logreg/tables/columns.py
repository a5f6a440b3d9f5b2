"""Deciding what a column holds, from all its rows, and reading it as that."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from torch_logreg.core.errors import InputError
from torch_logreg.model.labels import sorted_labels
from torch_logreg.tables import names
from torch_logreg.tables.dates import read_dates
from torch_logreg.tables.numbers import GAPS, NUMBER_GAPS, read_numbers
from torch_logreg.tables.schema import Conventions, NumberColumn
from torch_logreg.tables.table import Table

MOST_LEVELS = 200_000
_GLIMPSE = 200


@dataclass(frozen=True)
class Numbers:
    values: np.ndarray  # NaN for a gap
    is_date: bool = False
    convention: str | None = None
    percent: bool = False

    @property
    def gaps(self) -> np.ndarray:
        return np.isnan(self.values)

    def take(self, rows: np.ndarray) -> "Numbers":
        return Numbers(self.values[rows], self.is_date, self.convention, self.percent)


@dataclass(frozen=True)
class Levels:
    codes: np.ndarray  # -1 for a gap
    levels: list[str]

    @property
    def gaps(self) -> np.ndarray:
        return self.codes < 0

    def take(self, rows: np.ndarray) -> "Levels":
        """Those rows, with only the levels that they hold."""
        codes = self.codes[rows]
        held = np.flatnonzero(np.bincount(codes + 1, minlength=len(self.levels) + 1)[1:])
        renumbered = np.full(len(self.levels) + 1, -1, np.int32)
        renumbered[held] = np.arange(len(held))
        return Levels(renumbered[codes], [self.levels[at] for at in held])


class ColumnReader:
    def __init__(self, table: Table, conventions: Conventions) -> None:
        if conventions.decimal not in (None, ".", ","):
            raise InputError(f"The decimal mark must be '.' or ',', not {conventions.decimal!r}.")
        if conventions.date_order not in (None, "dmy", "mdy"):
            raise InputError(f"The date order must be dmy or mdy, not {conventions.date_order!r}.")
        self.table, self.conventions = table, conventions

    def read(self, name: str) -> Numbers | None:
        """Numbers or dates if most of the cells are; None if the column is text."""
        cells = self.table.columns[name]
        if cells.dtype in (pl.Categorical, pl.Enum, pl.Boolean):
            return None
        if cells.dtype != pl.String:
            return self._typed_by_source(name)
        if plain := self._plain_numbers(name):
            return plain
        counted = cells.alias("cell").value_counts(name="count")
        distinct = _cleaned(counted["cell"])
        counts = counted["count"] * distinct.is_not_null()
        if not counts.sum():
            return Numbers(np.full(len(cells), np.nan))
        short = distinct.str.contains(r"\d|(?i:inf)") & (distinct.str.len_bytes() < 60)
        if 2 * counts.filter(short).sum() < counts.sum():
            return None
        for is_date in False, True:
            either = _readings(distinct, is_date)
            read = counts.filter(either[0].is_not_null() | either[1].is_not_null()).sum()
            if 2 * read > counts.sum():
                return self.numbers(name, NumberColumn(name, is_date), offer_category=True)
        return None

    def numbers(self, name: str, known: NumberColumn, offer_category: bool = False) -> Numbers:
        """A column that has to be numbers, or dates."""
        cells = self.table.columns[name]
        if cells.dtype.is_numeric() or cells.dtype.is_temporal() or cells.dtype == pl.Boolean:
            found = self._typed_by_source(name)
            if found.is_date != known.is_date and not found.gaps.all():
                wanted = "dates" if known.is_date else "numbers"
                raise InputError(f"Column {name!r} should hold {wanted}, and holds {cells.dtype}.")
            return found
        if not known.is_date and (plain := self._plain_numbers(name)):
            return plain

        text = self._text(name)
        distinct = text.unique(maintain_order=True).drop_nulls()
        cleaned = _cleaned(distinct)

        def fail(bad: pl.Series, problem: str) -> None:
            if bad.any():
                cell = distinct.filter(bad)[0]
                place = self.table.place(int((text == cell).arg_max() or 0))
                raise InputError(f"Column {name!r}, {place}: {cell.strip()[:60]!r} {problem}")

        first, second = _readings(cleaned, known.is_date)
        advice = (
            " Correct or empty the cell" + ", or name the column in --categorical" * offer_category
        )
        what = "a date" if known.is_date else "a number"
        fail(cleaned.is_not_null() & first.is_null() & second.is_null(), f"is not {what}.{advice}.")
        has_commas = bool(cleaned.str.contains(",").any())
        convention = self._settle(first, second, has_commas, known, fail)
        values = second if convention in (",", "mdy") else first
        fail(values.is_infinite(), "is not finite.")

        percent = False
        if not known.is_date:
            marks, counts = read_numbers(cleaned), (values != 0).fill_null(False)
            if percent := bool(marks.percent.any()):
                fail(counts & ~marks.percent, "has no percent sign, and other cells do.")
            if (currency := marks.currency.drop_nulls().first()) is not None:
                fail(marks.currency != currency, f"is not in {currency!r}, as other cells are.")
        by_row = text.replace_strict(distinct, values, default=None, return_dtype=pl.Float64)
        if convention == "." and not has_commas:
            convention = None  # it says nothing of what a comma would mean
        return Numbers(by_row.to_numpy(), known.is_date, convention, percent)

    def levels(self, name: str, is_target: bool = False) -> Levels:
        """Spellings that differ in case or padding are one level, shown as the commonest."""
        text = self._text(name)
        counted = text.drop_nulls().alias("cell").value_counts(name="count")
        spellings = counted.sort("count", "cell", descending=[True, False])["cell"]
        keys = [names.key(spelling) for spelling in spellings]
        shown: dict[str, str] = {}
        for spelling, key in zip(spellings, keys):
            if key not in (GAPS if is_target else [""]):
                shown.setdefault(key, names.tidy(spelling))
        levels = sorted_labels(shown.values())
        position = {level: at for at, level in enumerate(levels)}
        codes = [position[shown[key]] if key in shown else -1 for key in keys]
        by_row = text.replace_strict(spellings, codes, default=-1, return_dtype=pl.Int32)
        return Levels(by_row.to_numpy(), levels)

    def count_distinct(self, name: str) -> tuple[int, int]:
        """How many different cells a column has, and how many cells."""
        filled = self._text(name).replace("", None).drop_nulls()
        return filled.n_unique(), len(filled)

    def _text(self, name: str) -> pl.Series:
        cells = self.table.columns[name]
        if cells.dtype.is_nested() or cells.dtype in (pl.Object, pl.Binary):
            raise InputError(f"Column {name!r} holds {cells.dtype}, not single values. Drop it.")
        if cells.dtype.is_float():
            cells = cells.fill_nan(None)
        return cells.cast(pl.String)

    def _typed_by_source(self, name: str) -> Numbers:
        cells = self.table.columns[name]
        if cells.dtype in (pl.Date, pl.Datetime):
            return Numbers((cells.dt.epoch("us") / 86_400e6).to_numpy(), is_date=True)
        if cells.dtype in (pl.Duration, pl.Time):
            return Numbers(
                (cells.cast(pl.Duration("us")).dt.total_microseconds() / 86_400e6).to_numpy()
            )
        if not (cells.dtype.is_numeric() or cells.dtype in (pl.Boolean, pl.Null)):
            self._text(name)
        values = cells.cast(pl.Float64).to_numpy()
        if len(bad := np.flatnonzero(np.isinf(values))):
            raise InputError(
                f"Column {name!r}, {self.table.place(bad[0])}: {values[bad[0]]} is not finite."
            )
        return Numbers(values)

    def _plain_numbers(self, name: str) -> Numbers | None:
        """The fast way, for a column of nothing but numbers as a program writes them."""
        text = self._text(name)
        if self.conventions.decimal == "," and text.str.contains(".", literal=True).any():
            return None
        values = text.cast(pl.Float64, strict=False)
        if values.null_count() > text.null_count() or values.is_infinite().any():
            return None
        # Where commas may be decimal, 1.234 may be a thousand and more.
        grouped = r"^[+-]?[1-9]\d{0,2}\.\d{3}$"
        unclear = rf"{grouped}|^[^.]*$"
        if text.head(_GLIMPSE).str.contains(unclear).all() and text.str.contains(grouped).any():
            if self.table.delimiter == ";" or self._file_conventions(False) == {","}:
                return None
        return Numbers(values.to_numpy())

    def _settle(
        self,
        first: pl.Series,
        second: pl.Series,
        has_commas: bool,
        known: NumberColumn,
        fail: Callable[[pl.Series, str], None],
    ) -> str | None:
        """Which of two readings holds, or None if they never differ."""
        differ = first.ne_missing(second)
        if not differ.any():
            return None
        if known.is_date:
            choices, given, option = ("dmy", "mdy"), self.conventions.date_order, "--date-order"
            doubt = "could have the day or the month first. Say which with --date-order dmy or mdy."
        else:
            choices, given, option = (".", ","), self.conventions.decimal, "--decimal"
            doubt = "could have a decimal mark or a thousands separator. Say which mark is decimal"
            doubt += " with --decimal . or --decimal ,"
        unreadable = dict(zip(choices, (differ & first.is_null(), differ & second.is_null())))
        if given is not None:
            fail(unreadable[given], f"does not fit {option} {given}")
            return given
        possible = [choice for choice in choices if not unreadable[choice].any()]
        if not possible:
            fail(
                min(unreadable.values(), key=pl.Series.sum), "is written unlike other cells in it."
            )
        if len(possible) == 1:
            return possible[0]
        elsewhere = self._file_conventions(known.is_date)
        if len(elsewhere) == 1:
            return elsewhere.pop()
        commas_seen = has_commas or self.table.delimiter == ";"
        if not (known.is_date or commas_seen):
            return "."
        if known.convention is None:
            fail(differ, doubt)
        return known.convention

    def _file_conventions(self, for_dates: bool) -> set[str]:
        """Those that some column leaves no doubt about."""
        found, choices = set(), ("dmy", "mdy") if for_dates else (".", ",")
        for cells in self._glimpses[for_dates]:
            first, second = (reading.is_not_null().all() for reading in _readings(cells, for_dates))
            if first != second:
                found.add(choices[0] if first else choices[1])
        return found

    @cached_property
    def _glimpses(self) -> tuple[list[pl.Series], list[pl.Series]]:
        """The first cells of some columns that look like numbers, and of some like dates."""
        text = [c.head(_GLIMPSE) for c in self.table.columns.values() if c.dtype == pl.String]
        glimpses = [_cleaned(cells).drop_nulls() for cells in text[:_GLIMPSE]]
        numbers = [cells for cells in glimpses if cells.str.contains(r"\d[.,]\d").any()]
        return numbers, [cells for cells in glimpses if cells.str.contains(r"\d[-/]\d").any()]


def _cleaned(cells: pl.Series) -> pl.Series:
    """Stripped and normalised, with null for anything that marks a gap."""
    cells = cells.str.normalize("NFKC").str.replace_all(r"\p{Cf}", "").str.strip_chars()
    is_gap = cells.str.to_lowercase().is_in(NUMBER_GAPS)
    return pl.select(pl.when(~is_gap).then(cells)).to_series()


def _readings(cells: pl.Series, as_dates: bool) -> tuple[pl.Series, pl.Series]:
    if as_dates:
        dates = read_dates(cells)
        return dates.day_first, dates.month_first
    numbers = read_numbers(cells)
    return numbers.with_point, numbers.with_comma

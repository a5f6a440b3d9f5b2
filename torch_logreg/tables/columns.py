"""Reading a column's cells as numbers or dates."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from itertools import compress

import numpy as np
import polars as pl

from torch_logreg.core.errors import InputError
from torch_logreg.core.process import require_polars_threads
from torch_logreg.tables.dates import read_dates
from torch_logreg.tables.numbers import MISSING_NUMBERS, read_numbers
from torch_logreg.tables.reading import Conventions
from torch_logreg.tables.table import GLIMPSE, Form, Table
from torch_logreg.terms.columns import NumberColumn

_BATCH_CELLS = 2**20


@dataclass(frozen=True)
class Numbers:
    values: np.ndarray  # NaN where one is missing
    is_date: bool = False
    convention: str | None = None
    percent: bool = False
    padded: bool = False  # with leading zeros, as codes are

    @property
    def is_missing(self) -> np.ndarray:
        return np.isnan(self.values)


class ColumnReader:
    def __init__(self, table: Table, conventions: Conventions) -> None:
        self.table, self.conventions = table, conventions
        self._plain: dict[str, Numbers | None] = {}
        self._conventions_seen: dict[bool, set[str]] = {}

    def numbers(self, name: str, known: NumberColumn, advice: str = "") -> Numbers:
        """A column that has to be numbers, or dates. `advice` ends the message for a stray cell."""
        cells = self.table.columns[name]
        if cells.dtype.is_numeric() or cells.dtype.is_temporal() or cells.dtype == pl.Boolean:
            found = self.typed_by_source(name)
            if found.is_date != known.is_date and not found.is_missing.all():
                wanted = "dates" if known.is_date else "numbers"
                raise InputError(f"Column {name!r} should hold {wanted}, and holds {cells.dtype}.")
            return found
        form = self.table.forms.setdefault(name, Form())
        if not (known.is_date or form.percent or form.convention == ","):
            if plain := self.plain_numbers(name):
                form.convention = "." if (plain.values % 1 > 0).any() else form.convention
                return plain

        text = self.text(name)
        distinct = text.unique(maintain_order=True).drop_nulls()
        stripped = cleaned(distinct)
        if (flags := stripped.str.to_lowercase()).is_in(["0", "1", "false", "true"]).all():
            stripped = flags.replace({"false": "0", "true": "1"})

        def fail(bad: pl.Series, problem: str) -> None:
            if bad.any():
                cell = distinct.filter(bad)[0]
                place = self.table.place(int((text == cell).arg_max() or 0))
                raise InputError(f"Column {name!r}, {place}: {cell.strip()[:60]!r} {problem}")

        first, second = readings(stripped, known.is_date)
        what = "a date" if known.is_date else "a number"
        is_stray = stripped.is_not_null() & first.is_null() & second.is_null()
        fail(is_stray, f"is not {what}. Correct or empty the cell.{advice}")
        has_commas = bool(stripped.str.contains(",").any())
        convention = self._settle(first, second, has_commas, known, form.convention, fail)
        form.convention = convention or form.convention
        values = second if convention in (",", "mdy") else first
        fail(values.is_infinite(), "is not finite.")

        percent = False
        if not known.is_date:
            marks, counts = read_numbers(stripped), (values != 0).fill_null(False)
            percent = bool(marks.percent.any())
            if form.percent is None and counts.any():
                form.percent = percent
            if form.percent:
                fail(counts & ~marks.percent, "has no percent sign, and other cells do.")
            else:
                fail(counts & marks.percent, "has a percent sign, and other cells do not.")
            form.currency = form.currency or marks.currency.drop_nulls().first()  # type: ignore[assignment]
            if (currency := form.currency) is not None:
                fail(marks.currency != currency, f"is not in {currency!r}, as other cells are.")
        by_row = text.replace_strict(distinct, values, default=None, return_dtype=pl.Float64)
        if convention == "." and not has_commas:
            convention = None  # it says nothing of what a comma would mean
        return Numbers(by_row.to_numpy(), known.is_date, convention, percent)

    def text(self, name: str) -> pl.Series:
        cells = self.table.columns[name]
        require_polars_threads()
        if not holds_single_values(cells):
            raise InputError(f"Column {name!r} holds lists or objects, not single values.")
        return as_text(cells)

    def typed_by_source(self, name: str) -> Numbers:
        cells = self.table.columns[name]
        if cells.dtype in (pl.Date, pl.Datetime):
            return Numbers((cells.dt.epoch("us") / 86_400e6).to_numpy(), is_date=True)
        if cells.dtype in (pl.Duration, pl.Time):
            return Numbers(
                (cells.cast(pl.Duration("us")).dt.total_microseconds() / 86_400e6).to_numpy()
            )
        if not (cells.dtype.is_numeric() or cells.dtype in (pl.Boolean, pl.Null)):
            self.text(name)
        values = cells.cast(pl.Float64).to_numpy()
        if len(bad := np.flatnonzero(np.isinf(values))):
            raise InputError(
                f"Column {name!r}, {self.table.place(bad[0])}: {values[bad[0]]} is not finite."
            )
        return Numbers(values)

    def plain_numbers(self, name: str) -> Numbers | None:
        """The fast way, for a column of nothing but numbers as a program writes them."""
        if name not in self._plain:
            self._plain |= self._read_plain({name: self.text(name)})
        return self._plain.pop(name)

    def prefetch(self, names: Iterable[str]) -> None:
        """Each call into polars has a cost of its own, so short columns are parsed together."""
        text = [name for name in names if self.table.columns[name].dtype == pl.String]
        if (size := _BATCH_CELLS // len(self.table)) > 1:
            for start in range(0, len(text), size):
                require_polars_threads()
                batch = {name: self.table.columns[name] for name in text[start : start + size]}
                self._plain |= self._read_plain(batch)

    def _read_plain(self, columns: dict[str, pl.Series]) -> dict[str, Numbers | None]:
        found: dict[str, Numbers | None] = dict.fromkeys(columns)

        def by_column(cells: pl.Series) -> np.ndarray:
            return cells.to_numpy().reshape(len(columns), -1)

        def matches(cells: pl.Series, pattern: str, if_null: bool = False) -> np.ndarray:
            return by_column(cells.str.contains(pattern).fill_null(if_null))

        def parse(text: pl.Series) -> tuple[np.ndarray, np.ndarray]:
            parsed = text.cast(pl.Float64, strict=False)
            values, unread = by_column(parsed), by_column(parsed.is_null() & text.is_not_null())
            return values, ~(unread | np.isinf(values)).any(1)

        def glimpses() -> pl.Series:
            return pl.concat([cells.head(GLIMPSE) for cells in columns.values()], rechunk=True)

        if len(self.table) > GLIMPSE:
            columns = dict(compress(columns.items(), parse(glimpses())[1]))
        if not columns:
            return found
        text = pl.concat(columns.values(), rechunk=len(columns) > 1)
        values, is_plain = parse(text)
        first = glimpses() if len(self.table) > GLIMPSE else text
        if self.conventions.decimal == ",":
            is_plain &= ~matches(text, r"\.").any(1)
        # Where commas may be decimal, 1.234 may be a thousand and more.
        grouped = r"^[+-]?[1-9]\d{0,2}\.\d{3}$"
        is_unclear = is_plain & matches(first, rf"{grouped}|^[^.]*$", if_null=True).all(1)
        if is_unclear.any() and (is_unclear := is_unclear & matches(text, grouped).any(1)).any():
            if self.table.delimiter == ";" or self._file_conventions(False) == {","}:
                is_plain &= ~is_unclear
        padded = map(np.any, matches(first, r"^0\d"))
        for name, numbers, has_zeros in compress(zip(columns, values, padded), is_plain):
            found[name] = Numbers(numbers, padded=bool(has_zeros))
        return found

    def _settle(
        self,
        first: pl.Series,
        second: pl.Series,
        has_commas: bool,
        known: NumberColumn,
        settled: str | None,
        fail: Callable[[pl.Series, str], None],
    ) -> str | None:
        """Which of two readings holds, or None if they never differ."""
        differ = first.ne_missing(second)
        if not differ.any():
            return None
        if known.is_date:
            given, option = self.conventions.date_order, "--date-order"
            doubt = "could have the day or the month first. Say which with --date-order dmy or mdy."
        else:
            given, option = self.conventions.decimal, "--decimal"
            doubt = "could have a decimal mark or a thousands separator. Say which mark is decimal"
            doubt += " with --decimal . or --decimal ,"
        choices = choices_for(known.is_date)
        unreadable = dict(zip(choices, (differ & first.is_null(), differ & second.is_null())))
        if given is not None:
            fail(unreadable[given], f"does not fit {option} {given}")
            return given
        if settled or any(cells.any() for cells in unreadable.values()):
            settled = settled or min(choices, key=lambda choice: unreadable[choice].sum())
            fail(unreadable[settled], "is written unlike other cells in it.")
            return settled
        elsewhere = self._file_conventions(known.is_date)
        if len(elsewhere) == 1:
            return min(elsewhere)
        commas_seen = has_commas or self.table.delimiter == ";"
        if not (known.is_date or commas_seen):
            return "."
        if known.convention is None:
            fail(differ, doubt)
        return known.convention

    def _file_conventions(self, for_dates: bool) -> set[str]:
        """Those that some column leaves no doubt about."""
        if for_dates in self._conventions_seen:
            return self._conventions_seen[for_dates]
        found, choices = self._conventions_seen.setdefault(for_dates, set()), choices_for(for_dates)
        for cells in self._glimpses[for_dates]:
            first, second = (reading.is_not_null().all() for reading in readings(cells, for_dates))
            if first != second:
                found.add(choices[0] if first else choices[1])
        return found

    @cached_property
    def _glimpses(self) -> tuple[list[pl.Series], list[pl.Series]]:
        """The first cells of some columns that look like numbers, and of some like dates."""
        text = (pl.Series(cells, dtype=pl.String) for cells in self.table.keep_glimpses())
        glimpses = [cleaned(cells).drop_nulls() for cells in text]
        numbers = [cells for cells in glimpses if cells.str.contains(r"\d[.,]\d").any()]
        return numbers, [cells for cells in glimpses if cells.str.contains(r"\d[-/]\d").any()]


def holds_single_values(cells: pl.Series) -> bool:
    return not (cells.dtype.is_nested() or cells.dtype in (pl.Object, pl.Binary))


def as_text(cells: pl.Series) -> pl.Series:
    if cells.dtype == pl.Duration:
        return pl.Series(
            [cell if cell is None else _spelt(cell) for cell in cells], dtype=pl.String
        )
    return (cells.fill_nan(None) if cells.dtype.is_float() else cells).cast(pl.String)


def _spelt(duration: timedelta) -> str:
    """As pandas writes it."""
    within_a_day = (datetime.min + (duration - timedelta(duration.days))).time()
    return f"{duration.days} days {'+' * (duration.days < 0)}{within_a_day}"


def choices_for(dates: bool) -> tuple[str, str]:
    """The conventions behind the two `readings`."""
    return ("dmy", "mdy") if dates else (".", ",")


def cleaned(cells: pl.Series) -> pl.Series:
    """Stripped and normalised, with null for anything that marks a missing value."""
    cells = cells.str.normalize("NFKC").str.replace_all(r"\p{Cf}", "").str.strip_chars()
    is_gap = cells.str.to_lowercase().is_in(MISSING_NUMBERS)
    return pl.select(pl.when(~is_gap).then(cells)).to_series()


def readings(cells: pl.Series, as_dates: bool) -> tuple[pl.Series, pl.Series]:
    if as_dates:
        dates = read_dates(cells)
        return dates.day_first, dates.month_first
    numbers = read_numbers(cells)
    return numbers.with_point, numbers.with_comma

"""Where a table starts among a file's first rows, and whether it starts with a header.

A header is told from data by the whole row: somewhere it is unlike the column below it.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile

import polars as pl

from torch_logreg.tables import names
from torch_logreg.tables.columns import cleaned, readings
from torch_logreg.tables.reading import Reading
from torch_logreg.tables.table import POSITIONAL

SEARCHED_ROWS = 100
_COMPARED_COLUMNS = 50  # at each end of the row

Row = Sequence[str]


@dataclass(frozen=True)
class Start:
    row: int
    is_header: bool
    hits: int  # how many of the wanted names the header holds


class FirstRows:
    """The first rows of a file or a sheet, as text."""

    def __init__(self, rows: Sequence[Row], reading: Reading) -> None:
        self.rows, self.reading = rows, reading
        self._wanted = {names.key(name) for name in reading.wanted}
        self._filled = [sum(bool(cell.strip()) for cell in row) for row in rows]

    @cached_property
    def width(self) -> int:
        """That of most rows. Titles above the table are narrower."""
        lengths = Counter(len(row) for row, filled in zip(self.rows, self._filled) if filled)
        return max(lengths, key=lambda length: (lengths[length], length), default=0)

    @cached_property
    def regularity(self) -> float:
        """The share of rows that have that width."""
        lengths = [len(row) for row, filled in zip(self.rows, self._filled) if filled]
        return lengths.count(self.width) / max(len(lengths), 1)

    @cached_property
    def typed_share(self) -> float:
        """The share of cells that are numbers or dates."""
        found = [typed for row in self._typed for typed in row.values() if typed is not None]
        return sum(found) / max(len(found), 1)

    @cached_property
    def start(self) -> Start:
        first = self._first_full_row()
        if self.reading.header is False or not self.rows:
            return Start(first, False, 0)
        hits = {at: self._hits(at) for at in range(len(self.rows))}
        named = [at for at, count in hits.items() if count and self._is_header(at, at <= first)]
        if named:
            # A title may be the target's name too, but it is not as wide as the table.
            at = max(named, key=lambda at: (hits[at], self._is_full(at), -at))
            return Start(at, True, hits[at])
        return Start(first, self._is_header(first, True), 0)

    def _hits(self, at: int) -> int:
        # Numbers are most of a wide file's cells, and only the first rows can have them as names.
        cells = self.rows[at] if at < 3 or len(self.rows[at]) < 1000 else self._text_cells(at)
        return len(self._wanted & {names.key(cell) for cell in cells}) if self._wanted else 0

    def _text_cells(self, at: int) -> Row:
        return self.rows[at] if False in self._typed[at].values() else ()

    def _is_full(self, at: int) -> bool:
        """A header may leave the first column unnamed, and a row of data may have empty cells."""
        fullest = max(self._filled)
        return self._filled[at] >= min(0.7 * fullest, max(fullest - 1, 2))

    def _first_full_row(self) -> int:
        first = next((at for at in range(len(self.rows)) if self._is_full(at)), 0)
        if first and (self.reading.header is False or not self._is_header(first, True)):
            # Data may start with rows that are mostly empty.
            above = takewhile(lambda at: not self._is_title(at), range(first - 1, -1, -1))
            first = min((at for at in above if self._filled[at]), default=first)
        return first

    def _is_title(self, at: int) -> bool:
        """Narrower than the table, or unlike its columns, or text of its own in the first."""
        row = self.rows[at]
        if not self._filled[at]:
            return False
        if len(row) != self.width or self._has_text_over_values(at):
            return True
        if self._typed[at][0] is not False or self._filled[at] > 1:
            return False
        return row[0] not in self._column(0, self.rows[at + 1 :])

    def _is_header(self, at: int, is_first: bool) -> bool:
        if self._has_text_over_values(at):
            return True
        if not is_first and True in self._typed[at].values():
            return False  # a row of data that happens to hold the target's name
        if self.reading.header:
            return True
        row, others = self.rows[at], [*self.rows[:at], *self.rows[at + 1 :]]
        below = self.rows[at + 1 :]

        def recurs(j: int) -> bool:
            cells = self._column(j, below if is_first else others)
            return names.key(row[j]) in map(names.key, cells)

        named = [j for j, cell in enumerate(row) if names.key(cell) in self._wanted]
        if len({row[j] for j in named}) > 1 or not all(map(recurs, named)):
            return True
        # A class may have the target's name. Then the row's other cells have to speak.
        is_text = True not in self._typed[at].values()
        if named and is_text and not any(recurs(j) for j in self._typed[at] if j not in named):
            return is_first
        if self._wanted and all(map(POSITIONAL.fullmatch, self._wanted)):
            return False
        # pandas numbers the columns of a frame that has no names.
        counted = [cell.strip() for cell in row[not row[0].strip() :]] if row else []
        if counted == [*map(str, range(len(counted)))]:
            if len(counted) > 2 or not any(map(str.isdecimal, self._column(0, below) or ["0"])):
                return True
        text = [j for j, typed in self._typed[at].items() if typed is False]
        repetitive = [j for j in text if self._is_repetitive(j, below)]
        if repetitive:
            return not any(map(recurs, repetitive))
        return is_text and not any(map(recurs, text))

    def _has_text_over_values(self, at: int) -> bool:
        below = self._typed[at + 1 :]
        for j in (j for j, typed in self._typed[at].items() if typed is False):
            column = [row[j] for row in below if row.get(j) is not None]
            if column and column.count(True) >= 0.9 * len(column):
                return True
        return False

    def _is_repetitive(self, j: int, rows: Sequence[Row]) -> bool:
        cells = self._column(j, rows)
        return 0 < 2 * len(set(cells)) <= len(cells)

    def _column(self, j: int, rows: Sequence[Row]) -> list[str]:
        return [row[j] for row in rows if j < len(row) and row[j].strip()]

    @cached_property
    def _typed(self) -> list[dict[int, bool | None]]:
        """For some cells of each row: whether it is a number or a date; None if it is missing."""

        def compared(length: int) -> list[int]:
            return sorted({*range(length)[:_COMPARED_COLUMNS], *range(length)[-_COMPARED_COLUMNS:]})

        places = [compared(len(row)) for row in self.rows]
        cells = [row[j][:60] for row, columns in zip(self.rows, places) for j in columns]
        text = cleaned(pl.Series(cells, dtype=pl.String))
        values = pl.coalesce(*readings(text, False), *readings(text, True))
        typed = pl.select(pl.when(text.is_not_null()).then(values.is_not_null())).to_series()
        found = iter(typed.to_list())
        return [{j: next(found) for j in columns} for columns in places]

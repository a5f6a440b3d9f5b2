"""CSV and its relatives. Every cell is read as text, and typed later."""

import codecs
import csv
import io
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import IO, Any

import numpy as np
import polars as pl

from torch_logreg.core.errors import InputError
from torch_logreg.tables.encodings import find_encoding
from torch_logreg.tables.header import SEARCHED_ROWS, FirstRows
from torch_logreg.tables.reading import Reading
from torch_logreg.tables.table import Table, assemble, check_width

MAX_LINE_CHARACTERS = 2**24
PIECE_BYTES = 2**24

_DELIMITERS = ",;\t| "
_HEADER_SEARCH_BYTES = 2**18
_BATCH_CELLS = 2**20
_BYTES_PER_COLUMN, _LONGEST_PIECE = 2**15, 2**27
_LINE_ENDS = b"\r\n"

csv.field_size_limit(2**30)


@dataclass(frozen=True)
class _Layout:
    delimiter: str
    header: list[str]
    has_header: bool
    skipped: int  # the lines above the first row of data
    notices: list[str]


def read_delimited(
    opener: Callable[[], IO[bytes]], source: str, reading: Reading
) -> Iterator[Table]:
    with opener() as file:
        encoding, notices = find_encoding(file, source, reading.encoding)
    with io.TextIOWrapper(opener(), encoding, newline="") as text:
        lines = _Lines(text, source)
        if not (data := lines.read(PIECE_BYTES)):
            raise InputError(f"{source} is empty.")
        layout = _find_layout(data, source, reading)
        delimiter, header, skipped = layout.delimiter, layout.header, layout.skipped
        about: dict[str, Any] = {"source": source, "unit": "line", "delimiter": delimiter}
        about |= {"has_header": layout.has_header, "notices": notices + layout.notices, "forms": {}}
        # Each column of each piece has a cost of its own, so wide tables get long pieces.
        size = max(PIECE_BYTES, min(_BYTES_PER_COLUMN * len(header), _LONGEST_PIECE))
        while data:
            before = lines.before
            data += lines.more(size - len(data)) if len(data) < size // 2 else b""
            while len(data) < _LONGEST_PIECE and _ends_within_quotes(data, delimiter):
                if not (more := lines.more(len(data) // 16)):
                    break
                data += more
            found = _read_regular(data, delimiter, len(header), skipped)
            columns, numbers = found or _read_row_by_row(
                data, delimiter, header, skipped, source, before
            )
            table = assemble(header, columns, numbers + before, **about)
            last = before + max(skipped, numbers.max(initial=0))
            del data, found, columns  # the table's reader lets go of its text as soon as it can
            yield table
            data, skipped = lines.read(size), 0
            # With a single column, a blank line between rows is a row with a missing value.
            for start in range(last, lines.before, size) if data and len(header) == 1 else ():
                numbers = np.arange(start, min(start + size, lines.before)) + 1
                yield assemble(
                    header, [pl.Series(dtype=pl.String).clear(len(numbers))], numbers, **about
                )


class _Lines:
    """A text file in runs of whole lines, as UTF-8."""

    def __init__(self, text: io.TextIOWrapper, source: str) -> None:
        self._text, self._source = text, source
        self._count = 0
        self.before = 0  # how many lines lie above those that `read` last gave

    def read(self, size: int) -> bytes:
        """From the next line that is not blank. Those before it are never held together."""
        while data := self.more(size):
            if data := data.removeprefix(codecs.BOM_UTF8).lstrip(_LINE_ENDS):
                self.before = self._count - _count_lines(data)
                break
        return data

    def more(self, size: int) -> bytes:
        try:
            start, rest = self._text.read(size), self._text.readline(MAX_LINE_CHARACTERS)
        except UnicodeError as error:
            cause = f"{self._source} cannot be read as {self._text.encoding} ({error})"
            raise InputError(f"{cause}. Give --encoding.") from None
        last_line = len(start) - max(start.rfind("\n"), start.rfind("\r")) - 1 + len(rest)
        if last_line >= MAX_LINE_CHARACTERS:
            line = self._count + _count_lines(start.encode()) + 1
            raise InputError(
                f"{self._source}, line {line}: the limit is {MAX_LINE_CHARACTERS:,} characters "
                "to a line."
            )
        data = (start + rest).encode()
        self._count += _count_lines(data)
        return data


def _count_lines(data: bytes) -> int:
    return data.count(b"\n") or data.count(b"\r")


def _ends_within_quotes(data: bytes, delimiter: str) -> bool:
    # A quote opens a cell only at the cell's start. Elsewhere it is a character, as in 5".
    inside_a_cell = rf'(?<=[^{re.escape(delimiter)}\r\n ])"'
    closed = rf'(?:[^"]++|{inside_a_cell}|"(?:[^"]++|"")*+")*+'
    return b'"' in data and re.fullmatch(closed.encode(), data) is None


def _reader(data: bytes, delimiter: str, strict: bool = False) -> "csv._reader":  # type: ignore[name-defined]
    text = io.TextIOWrapper(io.BytesIO(data), "utf-8", newline="")
    return csv.reader(text, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _find_layout(data: bytes, source: str, reading: Reading) -> _Layout:
    """Each delimiter is tried. The best finds the wanted names, or else makes the neatest table."""
    line_end = re.compile(rb"[\r\n]")
    end = line_end.search(data, _HEADER_SEARCH_BYTES)
    end = end and line_end.search(data, end.end() + 2)  # a wide header needs a row to compare with
    start = data[: end.start()] if end else data
    candidates = []
    # A comma that never comes makes one column, as in a file of sentences.
    for delimiter in [d for d in _DELIMITERS if d == "," or d.encode() in start]:
        reader = _reader(start, delimiter)
        rows = [(row, reader.line_num) for row in islice(reader, SEARCHED_ROWS)]
        top = FirstRows([row for row, _ in rows], reading)
        # Any sentence splits at spaces, and a decimal comma is a comma too.
        splits = top.width > 1 and top.regularity > 0.5
        fits = len(top.rows[top.start.row]) == top.width
        is_even = splits or top.regularity == 1
        neatness = splits and delimiter != " ", splits, fits, top.typed_share, is_even
        rank = top.start.hits > 0 and delimiter != " ", top.start.hits, *neatness, delimiter != ","
        candidates.append((rank, delimiter, top, [0, *(line for _, line in rows)]))
    _, delimiter, top, ends = max(candidates, key=lambda candidate: candidate[0])

    at, is_header = top.start.row, top.start.is_header
    header = list(top.rows[at])
    if not any(cell.strip() for cell in header):
        raise InputError(f"{source} is empty.")
    check_width(len(header), source)
    body = [row for row in top.rows[at + is_header :] if "".join(row).strip()]
    notices: list[str] = []
    if not is_header:
        # A delimiter at the end of each line makes no column, unless training had one there.
        is_spare = not reading.trained_on or top.width > reading.trained_on[0]
        width = top.width - (is_spare and not any("".join(row[top.width - 1 :]) for row in body))
        header, notices = reading.positional_names(width, source)
    elif _has_row_names(header, body, start.splitlines()[ends[at + 1] :]):
        header.insert(0, "")
        notices = [f"The header of {source} is one cell short, so the first column is row names."]
    return _Layout(delimiter, header, is_header, ends[at + is_header], notices)


def _has_row_names(header: list[str], body: list[Any], lines: list[bytes]) -> bool:
    """R's `write.table` leaves their column out of the header. They are quoted, text or a count."""
    if not body or any(len(row) != len(header) + 1 for row in body):
        return False
    first = [row[0] for row in body]
    is_a_count = first == [str(at + 1) for at in range(max(len(first), 3))]
    are_names = lines[0].startswith(b'"') or all(re.search("[^-+.\\deE]", cell) for cell in first)
    are_distinct = len(set(first)) == len(first)
    return (is_a_count or are_names) and are_distinct and any(row[-1].strip() for row in body)


def _read_regular(
    data: bytes, delimiter: str, width: int, header_lines: int
) -> tuple[list[pl.Series], np.ndarray] | None:
    """The fast way, for files with one full row on each line. Polars would pad a short one."""
    start = sum(map(len, islice(io.BytesIO(data), header_lines)))
    end = len(data) - len(data[-4096:]) + len(data[-4096:].rstrip(_LINE_ENDS))
    if delimiter == " " or start >= end or f'{delimiter} "'.encode() in data:
        return None
    n_rows = data.count(b"\n", start, end) + 1
    between = data.count(delimiter.encode(), start, end)
    if between < n_rows * (width - 1) or data[end - 1] in _LINE_ENDS:
        return None
    try:
        frame = pl.read_csv(
            data,
            has_header=False,
            skip_lines=header_lines,
            separator=delimiter,
            schema={str(at): pl.String for at in range(width)},
        )
    except pl.exceptions.PolarsError:
        return None
    padding = frame[n_rows:]
    if len(frame) < n_rows or (len(padding) and any(cells.count() for cells in padding)):
        return None
    if b'"' in data:
        between -= int(pl.concat(frame).str.count_matches(delimiter, literal=True).sum())
    if between != n_rows * (width - 1):
        return None
    return frame[:n_rows].get_columns(), np.arange(n_rows) + header_lines + 1


def _read_row_by_row(
    data: bytes, delimiter: str, header: list[str], header_lines: int, source: str, before: int
) -> tuple[list[pl.Series], np.ndarray]:
    width, lines = len(header), []
    named = max(at for at, title in enumerate(header) if title.strip()) + 1

    def rows() -> Iterator[list[str]]:
        reader, line = _reader(data.rstrip(b"\r\n\x1a"), delimiter), 0
        for row in reader:
            first, line = line + 1, reader.line_num
            if line <= header_lines or (width > 1 and not (row and "".join(row).strip())):
                continue
            place = f"{source}, line {before + first}"
            if line > first and any(cell.count(delimiter) >= width - 1 > 0 for cell in row):
                _check_quotes(data, delimiter, place, first)
            if (row and len(row) < named) or "".join(row[width:]).strip():
                raise InputError(f"{place}: {len(row)} cells, where the header has {named}.")
            lines.append(first)
            yield row[:width] + [""] * (width - len(row))

    schema, stream = {str(at): pl.String for at in range(width)}, rows()
    batches = [pl.DataFrame(schema=schema)]
    while batch := list(islice(stream, max(_BATCH_CELLS // width, 1))):
        batches.append(pl.DataFrame(batch, schema=schema, orient="row"))
    return pl.concat(batches).get_columns(), np.array(lines, int)


def _check_quotes(data: bytes, delimiter: str, place: str, line: int) -> None:
    """A cell that spans whole rows may be real, or a quote that was never closed."""
    rest = b"".join(islice(io.BytesIO(data), line - 1, line + 1000))
    try:
        next(_reader(rest, delimiter, strict=True))
    except csv.Error:
        raise InputError(f"{place}: a quotation mark is never closed.") from None

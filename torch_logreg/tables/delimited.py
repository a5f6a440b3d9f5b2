"""CSV and its relatives. Every cell is read as text, and typed later."""

import codecs
import csv
import io
import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import IO, Any

import chardet
import numpy as np
import polars as pl

from torch_logreg.core.errors import InputError
from torch_logreg.tables.table import HEADER_SEARCH_ROWS, Table, assemble, best_header, check_width

_ENCODINGS = [
    "utf-8", "utf-8-sig", "utf-16", "cp1252", "gb18030", "big5hkscs", "cp932", "cp949", "cp1251",
    "cp1250",
]  # fmt: skip
_DELIMITERS = ",;\t| "
_HEADER_SEARCH_BYTES = 2**18
_BATCH_CELLS = 2**20
_SCANNED_MEBIBYTES = 1024
PIECE_BYTES = 2**24
_BYTES_PER_COLUMN, _LONGEST_PIECE = 2**15, 2**27

csv.field_size_limit(2**30)


def read_delimited(
    opener: Callable[[], IO[bytes]], source: str, wanted: set[str], encoding: str | None
) -> Iterator[Table]:
    """The header is the first row that holds the `wanted` names, under whichever delimiter."""
    with opener() as file:
        encoding, notices = _find_encoding(file, source, encoding)
    with io.TextIOWrapper(opener(), encoding, newline="") as text:

        def read(size: int) -> bytes:
            try:
                return (text.read(size) + text.readline()).encode()
            except UnicodeError as error:
                raise InputError(
                    f"{source} cannot be read as {encoding} ({error}). Give --encoding."
                ) from None

        data = read(PIECE_BYTES).removeprefix(codecs.BOM_UTF8)
        delimiter, header, skipped = _find_header(data, wanted)
        if not any(cell.strip() for cell in header):
            raise InputError(f"{source} is empty.")
        check_width(len(header), source)
        about: dict[str, Any] = {
            "source": source,
            "unit": "line",
            "delimiter": delimiter,
            "notices": notices,
        }
        about["forms"], before = {}, 0
        while data:
            # Each column of each piece has a cost of its own, so wide tables get long pieces.
            size = max(PIECE_BYTES, min(_BYTES_PER_COLUMN * len(header), _LONGEST_PIECE))
            data += read(size - len(data)) if len(data) < size // 2 else b""
            while len(data) < _LONGEST_PIECE and not _may_end_here(data, delimiter):
                if not (more := read(len(data) // 16)):
                    break
                data += more
            found = _read_regular(data, delimiter, len(header), skipped)
            columns, lines = found or _read_row_by_row(
                data, delimiter, header, skipped, source, before
            )
            table = assemble(header, columns, lines + before, **about)
            before, skipped = before + (data.count(b"\n") or data.count(b"\r")), 0
            del data, found, columns  # the table's reader lets go of its text as soon as it can
            yield table
            data = read(size)


def _find_encoding(file: IO[bytes], source: str, given: str | None) -> tuple[str, list[str]]:
    if given is not None:
        try:
            return codecs.lookup(given).name, []
        except LookupError:
            raise InputError(f"There is no encoding {given!r}. Check --encoding.") from None
    # Digits would drown the signal, so the sample is the lines that are not plain ASCII.
    blocks = islice(iter(lambda: file.read(2**20) + file.readline(2**20), b""), _SCANNED_MEBIBYTES)
    lines = (line for block in blocks if _is_telling(block) for line in io.BytesIO(block))
    if not (sample := b"".join(islice((line for line in lines if _is_telling(line)), 2000))):
        return "utf-8", []
    encoding = chardet.detect(sample, include_encodings=_ENCODINGS)["encoding"]
    if encoding is None:
        raise InputError(
            f"{source} is not text, a workbook or Parquet. If it is text, give --encoding."
        )
    notice = f"Read {source} as {encoding}. If its text looks wrong, give --encoding."
    return encoding, [] if encoding.lower().startswith("utf") else [notice]


def _is_telling(data: bytes) -> bool:
    return not data.isascii() or b"\0" in data


def _may_end_here(data: bytes, delimiter: str) -> bool:
    """Not within quotes, nor on a blank line, which at a piece's end would be taken for padding."""
    if data.endswith((b"\n\n", b"\n\r\n", b"\r\r")):
        return False
    # A quote opens a cell only at the cell's start. Elsewhere it is a character, as in 5".
    inside_a_cell = rf'(?<=[^{re.escape(delimiter)}\r\n ])"'
    closed = rf'(?:[^"]++|{inside_a_cell}|"(?:[^"]++|"")*+")*+'
    return b'"' not in data or re.fullmatch(closed.encode(), data) is not None


def _reader(data: bytes, delimiter: str, strict: bool = False) -> "csv._reader":  # type: ignore[name-defined]
    text = io.TextIOWrapper(io.BytesIO(data), "utf-8", newline="")
    return csv.reader(text, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _find_header(data: bytes, wanted: set[str]) -> tuple[str, list[str], int]:
    """The delimiter, the header's cells, and the number of the line it ends on."""
    line_end = re.compile(rb"[\r\n]").search(data, _HEADER_SEARCH_BYTES)
    start, candidates = data[: line_end.start()] if line_end else data, []
    for delimiter in _DELIMITERS:
        reader = _reader(start, delimiter)
        rows = [(row, reader.line_num) for row in islice(reader, HEADER_SEARCH_ROWS)] or [([], 0)]
        score, at = best_header([row for row, _ in rows], wanted)
        # Any sentence splits at spaces, so they count only when nothing else finds the names.
        rank = (score[0], delimiter != " ", *score[1:])
        candidates.append((rank, delimiter, *rows[at]))
    return max(candidates, key=lambda candidate: candidate[0])[1:]


def _read_regular(
    data: bytes, delimiter: str, width: int, header_lines: int
) -> tuple[list[pl.Series], np.ndarray] | None:
    """The fast way, for files with one full row on each line. Polars would pad a short one."""
    stream = io.BytesIO(data)
    start = sum(map(len, islice(stream, header_lines)))
    end = len(data) - len(data[-4096:]) + len(data[-4096:].rstrip(b"\r\n"))
    if delimiter == " " or start >= end or f'{delimiter} "'.encode() in data:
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
    n_rows = data.count(b"\n", start, end) + 1
    if (
        len(frame) < n_rows
        or frame[n_rows:].null_count().sum_horizontal()[0] < frame[n_rows:].height * width
    ):
        return None
    between = data.count(delimiter.encode(), start, end)
    if b'"' in data:
        within = frame.select(pl.all().str.count_matches(delimiter, literal=True).sum())
        between -= sum(within.row(0))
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
            if line <= header_lines or (width > 1 and not "".join(row).strip()):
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

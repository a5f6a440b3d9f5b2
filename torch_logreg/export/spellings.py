"""Which level each way of writing a cell stands for, as tables that need no Python."""

import re
import string
import unicodedata
from dataclasses import dataclass

import numpy as np

from torch_logreg.tables import names
from torch_logreg.tables.levels import level_key, positions
from torch_logreg.tables.numbers import BLANKS, MISSING_MARKS
from torch_logreg.terms.columns import MISSING_LEVEL, OTHER_LEVEL, CategoryColumn

# The commonest of the characters that `names.tidy` reads as a space, and that it drops.
SPACES, INVISIBLE = "\t\n\r\xa0\u3000", "\u200b\ufeff"

_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_MOMENT = re.compile(r"(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d)\.(\d+)([+-]\d\d:\d\d)?")
_FLOAT = re.compile(r"-?(\d+\.\d*[1-9]|\d(\.\d+)?e[+-]\d\d?)")


@dataclass(frozen=True)
class Spellings:
    """A tidied cell is looked up in `exact`, and then in lower case. A missing cell is ""."""

    name: str
    exact: dict[str, int]
    lowered: dict[str, int]
    unseen: int  # one past the levels, which stands for their average


def spellings_of(column: CategoryColumn) -> Spellings:
    known, unseen = [*column.levels, *column.pooled], len(column.levels)
    written = {variant for level in known for variant in _variants(names.tidy(level))}
    cells = sorted(written | _variants("0") | _variants("1") | set(MISSING_MARKS))
    found = positions([*map(names.tidy, cells), MISSING_LEVEL], known, column.case_sensitive)
    if column.pooled:
        found[found >= unseen] = column.levels.index(OTHER_LEVEL)
    *places, missing = (unseen if at < 0 else at for at in found.tolist())
    codes = {
        cell: missing if names.key(cell) in (MISSING_MARKS if at == unseen else BLANKS) else at
        for cell, at in zip(cells, places)
    }
    for level in map(names.tidy, known):
        codes |= {x: codes[level] for x in _as_printed(level) if codes.get(x, unseen) == unseen}

    # A spelling that is no level's own gets this, once it is in lower case.
    lowered = dict.fromkeys(MISSING_MARKS, missing)
    if not column.case_sensitive:
        by_key: dict[str, set[int]] = {}
        for cell in filter(lambda cell: codes[cell] != unseen, cells):
            by_key.setdefault(level_key(cell), set()).add(codes[cell])
        for cell in cells:
            if len(by_key.get(level_key(cell), ())) == 1:
                lowered |= dict.fromkeys(_lower_cases(cell), min(by_key[level_key(cell)]))
    exact = {
        cell: code
        for cell, code in codes.items()
        if any(lowered.get(lower, unseen) != code for lower in _lower_cases(cell))
    }
    return Spellings(column.name, exact, {k: v for k, v in lowered.items() if v != unseen}, unseen)


def _variants(level: str) -> set[str]:
    """Those that a database, or a change of ASCII letters' case, would not turn into the level."""
    found = {level}
    if not level.isascii():
        found |= {level.lower(), level.upper(), level.title(), level.capitalize()}
        found |= {unicodedata.normalize("NFD", level), names.tidy(names.key(level))}
    if names.tidy(f"{level}.0") == level:
        found |= {f"{level}.0", f"{level}.00"}
    return found | {"0": {"false"}, "1": {"true"}}.get(level, set())


def _as_printed(level: str) -> set[str]:
    """How databases and Python write the timestamp or the float that a level may have been."""
    if moment := _MOMENT.fullmatch(level):
        seconds, fraction, zone = moment.groups("")
        if not (digits := fraction.rstrip("0")):
            return {seconds + zone}
        return {f"{seconds}.{digits.ljust(width, '0')}{zone}" for width in (0, 3, 6)}
    if not _FLOAT.fullmatch(level):
        return set()
    with np.errstate(over="ignore"):
        single = np.float32(value := float(level))
    of_single = {float(single), float(str(single))}  # a float32 is written in full, or in short
    values = of_single if value in of_single else {value}
    in_sqlite = {re.sub(r"^(-?\d)e", r"\1.0e", f"{x:.15g}") for x in values}
    return in_sqlite | {*map(repr, values)}


def _lower_cases(cell: str) -> tuple[str, str, str]:
    """Some engines change the case of ASCII letters alone. DuckDB changes each letter into one
    other, whatever its neighbours, which Python does not do for a dotted I or a final sigma."""
    return cell.translate(_ASCII_LOWER), cell.lower(), "".join(x.lower()[0] for x in cell)

"""Numbers as people write them: `1.234,50 €`, `(1,200)`, `12%`."""

from dataclasses import dataclass

import polars as pl

# Missing in any column: an empty cell, and what a spreadsheet shows where a formula has failed.
BLANKS = [
    "",
    "#n/a",
    "#name?",
    "#div/0!",
    "#value!",
    "#ref!",
    "#num!",
    "#null!",
    "#spill!",
    "#calc!",
]
# Missing in any column but a text feature, where `NA` may well be North America.
MISSING_MARKS = [*BLANKS, "na", "n/a", "n.a.", "#na", "<na>", "nan", "null", "(null)", "\\n", "?"]
# These too, among numbers and dates. Among labels they could be meant.
MISSING_NUMBERS = [
    *MISSING_MARKS,
    "none",
    "nil",
    "missing",
    "nat",
    "-",
    "--",
    "–",
    "—",
    ".",
    "..",
    "-nan",
]

_CURRENCY = r"(?:[A-Z]{0,2}\p{Sc}|USD|EUR|GBP|CHF|JPY|CNY|RMB|INR|CAD|AUD|kr\.?|zł|Kč|元|円)"
_EXPONENT = r"(?:[eE][+-]?\d+)?"


def _pattern(mark: str, separator: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(?:[{separator} '’]\d{{2,3}})*[{separator} '’]\d{{3}}"
    return rf"^[+-]?(?:(?:\d+|{grouped})(?:[{mark}]\d*)?|[{mark}]\d+){_EXPONENT}$"


@dataclass(frozen=True)
class Readings:
    """Each cell under both conventions; null where it is no number under that one."""

    with_point: pl.Series
    with_comma: pl.Series
    percent: pl.Series
    currency: pl.Series


def read_numbers(cells: pl.Series) -> Readings:
    """`cells` are stripped and in Unicode's compatibility form."""
    cells = cells.str.replace(r'^="(.*)"$', "$1").str.strip_prefix("'").str.replace_all("[−–]", "-")
    percent, currency = cells.str.contains("^%|%\\)?$"), cells.str.extract(_CURRENCY, 0)
    bare = (
        cells.str.replace(rf"^([-+(]?) ?(?:{_CURRENCY}|%) ?", "$1")
        .str.replace(rf" ?(?:{_CURRENCY}|%)(\)?)$", "$1")
        .str.replace(r"^\(([\d.,].*)\)$|^([\d.,].*\d)-$", "-$1$2")  # an accountant's negatives
    )

    def reading(mark: str, separator: str) -> pl.Series:
        digits = bare.str.replace_all(f"[{separator} '’]", "").str.replace(mark, ".", literal=True)
        values: pl.Expr = pl.when(bare.str.contains(_pattern(mark, separator))).then(
            digits.cast(pl.Float64, strict=False)
        )
        infinite = bare.str.contains(r"(?i)^[+-]?(?:inf|infinity|∞)$")
        values = pl.when(infinite).then(float("inf")).otherwise(values)
        return pl.select(pl.when(percent).then(values / 100).otherwise(values)).to_series()

    return Readings(reading(".", ","), reading(",", "."), percent, currency)

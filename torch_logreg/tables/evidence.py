"""What a column holds is decided on all its rows: each piece gives counts, and counts add up."""

from collections import Counter

import polars as pl

from torch_logreg.tables.columns import (
    ColumnReader,
    choices_for,
    cleaned,
    holds_single_values,
    readings,
)
from torch_logreg.tables.numbers import read_numbers
from torch_logreg.tables.table import Form
from torch_logreg.terms.columns import NumberColumn

Evidence = Counter[str]

_CURRENCY = "currency "
_FEW_VALUES, _MANY_FORMS = 20, 10


def examine(reader: ColumnReader, name: str, keep_text: bool) -> Evidence:
    """Unless `keep_text`, a column of plain numbers is converted, so as to be parsed only once."""
    cells = reader.table.columns[name]
    if not holds_single_values(cells):
        return Counter(filled=len(cells), nested=len(cells))
    if cells.dtype in (pl.Categorical, pl.Enum, pl.Boolean):
        return Counter(filled=cells.count(), categorical=int(cells.dtype != pl.Boolean))
    if cells.dtype != pl.String:
        found = reader.typed_by_source(name)
        filled = int((~found.is_missing).sum())
        evidence = Counter({"filled": filled, "dates" if found.is_date else "numbers": filled})
        if cells.dtype.is_integer():  # a float may not tell these apart
            evidence["huge"] = int((abs(found.values) >= 2**53).sum())
        return evidence
    if not keep_text and (plain := reader.plain_numbers(name)):
        reader.table.columns[name] = pl.Series(plain.values)
        filled = int((~plain.is_missing).sum())
        return Counter(
            filled=filled, numbers=filled, converted=cells.count(), padded=int(plain.padded)
        )

    counted = cells.alias("cell").value_counts(name="count")
    distinct, counts = cleaned(counted["cell"]), counted["count"]
    evidence = Counter(filled=int(counts.filter(distinct.is_not_null()).sum()))
    possible = distinct.str.contains(r"\d|(?i:inf)") & (distinct.str.len_bytes() < 60)
    for is_date, kind in (False, "numbers"), (True, "dates"):
        distinct, counts = distinct.filter(possible), counts.filter(possible)
        if not len(distinct):
            break
        either = [reading.is_not_null() for reading in readings(distinct, is_date)]
        is_read = either[0] | either[1]
        evidence[kind] = int(counts.filter(is_read).sum())
        for choice, reads in zip(choices_for(is_date), either):
            evidence[f"not {choice}"] = int((is_read & ~reads).sum())
        if not is_date and evidence[kind]:
            marks = read_numbers(numbers := distinct.filter(is_read))
            evidence["commas"] = int(numbers.str.contains(",").sum())
            evidence["percent"] = int(marks.percent.sum())
            evidence.update(_CURRENCY + sign for sign in marks.currency.drop_nulls().unique())
        possible = ~is_read
    return evidence


def number_column(name: str, evidence: Evidence) -> NumberColumn | None:
    """Numbers or dates if most of the cells are; None if the column is text."""
    for is_date, kind in (False, "numbers"), (True, "dates"):
        if 2 * evidence[kind] > evidence["filled"]:
            return NumberColumn(name, is_date)
    return None


def strays(evidence: Evidence) -> int:
    """How many cells are not what most are, in a column of numbers or dates."""
    return evidence["filled"] - max(evidence["numbers"], evidence["dates"])


def is_text_after_all(column: NumberColumn, counted: pl.DataFrame) -> bool:
    """Whether the text among a column's numbers is meant, given the counts of its spellings.

    It is where a few values recur, as in 0, 1, 2 and 3+, or where it is many different codes.
    """
    cells = cleaned(counted["cell"])
    first, second = readings(cells, column.is_date)
    is_text = cells.is_not_null() & first.is_null() & second.is_null()
    text, codes = (
        counted["count"].filter(is_text & also) for also in (True, cells.str.contains(r"\d"))
    )
    if cells.drop_nulls().n_unique() <= _FEW_VALUES:
        return bool((text > 1).any())
    return len(codes) >= _MANY_FORMS and 20 * codes.sum() >= counted["count"].sum()


def form_of(column: NumberColumn, evidence: Evidence) -> Form:
    """How the column as a whole is written."""
    misfits = {choice: evidence[f"not {choice}"] for choice in choices_for(column.is_date)}
    convention = min(misfits, key=misfits.__getitem__) if any(misfits.values()) else None
    signs = sorted(key for key in evidence if key.startswith(_CURRENCY))
    currency = signs[0].removeprefix(_CURRENCY) if len(signs) == 1 else None
    return Form(convention, evidence["percent"] > 0, currency)


def was_converted_too_soon(name: str, evidence: Evidence) -> bool:
    """Whether some pieces looked like plain numbers, and the others show that they may not be."""
    column = number_column(name, evidence)
    has_marks = evidence["commas"] or evidence["percent"] or evidence["not ."]
    is_plain = column is not None and not (column.is_date or has_marks or strays(evidence) > 1)
    return bool(evidence["converted"] and evidence["filled"]) and not is_plain

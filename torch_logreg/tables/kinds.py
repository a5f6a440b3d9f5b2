"""The first reading of a table: what each column holds, judged on every row of every piece."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from itertools import chain, islice
from typing import Any

import polars as pl

from torch_logreg.core.errors import InputError, listed
from torch_logreg.core.ranks import Ranks, added
from torch_logreg.data.spool import stored
from torch_logreg.tables import evidence
from torch_logreg.tables.columns import ColumnReader
from torch_logreg.tables.evidence import Evidence
from torch_logreg.tables.files import Tables
from torch_logreg.tables.levels import MOST_LEVELS, Levels, count_spellings, merge_spellings
from torch_logreg.tables.schema import Conventions, NumberColumn
from torch_logreg.tables.table import Form, Table


@dataclass(frozen=True)
class Choices:
    """What the user said about a table's columns."""

    target: str
    roles: dict[str, str] = field(default_factory=dict)  # "weights", "trials", "exposure", "groups"
    classify: bool = True
    features: Sequence[str] | None = None
    drop: Sequence[str] = ()
    categorical: Sequence[str] = ()
    reference: Mapping[str, Any] = field(default_factory=dict)
    missing: str = "drop"
    degree: int = 1
    conventions: Conventions = Conventions()


@dataclass(frozen=True)
class Kinds:
    choices: Choices  # with names as the table spells them
    source: str
    pieces: Iterable[Table]  # this process's
    target: NumberColumn | Levels
    features: dict[str, NumberColumn | Levels]
    forms: dict[str, Form]
    passed_over: dict[str, list[str]]  # columns, by the reason
    notices: list[str]


@dataclass(frozen=True)
class _Reading:
    pieces: Iterable[Table]  # this process's
    evidence: dict[str, Evidence]  # from all the processes, as are the rest
    n_rows: int
    notices: list[str]


def read_kinds(tables: Tables, choices: Choices, ranks: Ranks) -> Kinds:
    header, unread = _peek_at_header(tables.pieces(), ranks)
    choices = _spelt_as_in(header, choices)
    taken = {choices.target, *choices.drop, *(() if choices.features else choices.roles.values())}
    candidates = [name for name in choices.features or header.columns if name not in taken]
    needed = list(dict.fromkeys([choices.target, *choices.roles.values(), *candidates]))
    as_levels = {*choices.categorical, *choices.reference}
    as_text = as_levels | {name for role, name in choices.roles.items() if role == "groups"}

    read = partial(_read, header, choices, needed, tables.streamed, ranks)
    reading = read(unread, as_text)
    if hasty := {n for n in needed if evidence.was_converted_too_soon(n, reading.evidence[n])}:
        del reading  # and with it the scratch file
        reading = read(tables.pieces(), as_text | hasty)
    if not reading.n_rows:
        raise InputError(f"{header.source} has no rows.")

    found = reading.evidence
    numbers = {name: evidence.number_column(name, found[name]) for name in needed}
    forms = {n: evidence.form_of(numbers[n] or NumberColumn(n), found[n]) for n in needed}
    numbers |= dict.fromkeys(as_levels)
    target = numbers[choices.target] if choices.classify else NumberColumn(choices.target)
    target = None if target is None or target.is_date else target
    text = [choices.target] * (target is None) + [n for n in candidates if not numbers[n]]
    spellings = _count_all_spellings(reading.pieces, text, ranks) if text else {}

    features: dict[str, NumberColumn | Levels] = {}
    passed_over: dict[str, list[str]] = {}
    for name in candidates:
        insisted = choices.features is not None or name in as_levels
        if not (found[name]["filled"] or name in as_levels):
            if insisted:
                raise InputError(f"Column {name!r} is empty.")
            passed_over.setdefault("empty", []).append(name)
        elif column := numbers[name]:
            features[name] = column
        elif not insisted and (reason := _why_no_category(spellings[name])):
            passed_over.setdefault(reason, []).append(name)
        else:
            features[name] = _levels(name, spellings[name], is_target=False)
    if padded := [name for name in features if numbers[name] and found[name]["padded"]]:
        reading.notices.append(
            f"Read as numbers, despite their leading zeros: {listed(padded)}. "
            "If they are codes, name them in --categorical."
        )
    kind = target or _levels(choices.target, spellings[choices.target], is_target=True)
    return Kinds(
        choices, header.source, reading.pieces, kind, features, forms, passed_over, reading.notices
    )


def _peek_at_header(pieces: Iterator[Table], ranks: Ranks) -> tuple[Table, Iterator[Table]]:
    """That of the very first piece, and all of this process's pieces."""
    first = list(islice(pieces, 1))
    headers = sum(ranks.gather([piece.header() for piece in first]), [])
    if not headers:
        raise InputError("The table has no rows.")
    return headers[0], chain((first.pop() for _ in range(len(first))), pieces)


def _read(
    header: Table,
    choices: Choices,
    needed: list[str],
    streamed: bool,
    ranks: Ranks,
    unread: Iterator[Table],
    as_text: set[str],
) -> _Reading:
    own = {name: Evidence() for name in needed}
    notices: dict[str, None] = {}
    n_rows = 0

    def examined(piece: Table) -> Table:
        nonlocal n_rows
        piece = piece.like(header, refuse_others=choices.features is None)
        piece.keep_glimpses()
        reader = ColumnReader(piece, choices.conventions)
        for name in needed:
            own[name].update(evidence.examine(reader, piece.find(name), name in as_text))
        notices.update(dict.fromkeys(piece.notices))
        n_rows += len(piece)
        return piece

    pieces = stored(map(examined, filter(len, ranks.working(unread))), streamed)
    found, counts, told = zip(*ranks.gather((own, n_rows, notices)))
    return _Reading(pieces, reduce(added, found), sum(counts), list(dict.fromkeys(chain(*told))))


def _count_all_spellings(
    pieces: Iterable[Table], columns: list[str], ranks: Ranks
) -> dict[str, pl.DataFrame]:
    def count(piece: Table) -> dict[str, pl.DataFrame]:
        reader = ColumnReader(piece, Conventions())
        return {name: count_spellings(reader.text(name)) for name in columns}

    return ranks.merge(map(count, pieces), lambda a, b: {n: merge_spellings(a[n], b[n]) for n in a})


def _why_no_category(counted: pl.DataFrame) -> str | None:
    distinct, filled = len(counted), int(counted["count"].sum())
    if distinct <= max(0.95 * filled, 2):
        return None
    return "text that differs in " + ("every row" if distinct == filled else "nearly every row")


def _levels(name: str, counted: pl.DataFrame, is_target: bool) -> Levels:
    if len(counted) > MOST_LEVELS:
        advice = "Is it the right target?" if is_target else "Leave it out with --drop."
        raise InputError(
            f"Column {name!r} has at least {len(counted):,} levels; the limit is "
            f"{MOST_LEVELS:,}. {advice}"
        )
    return Levels.of(counted, is_target)


def _spelt_as_in(table: Table, choices: Choices) -> Choices:
    def find_all(given: Sequence[str]) -> list[str]:
        given = [given] if isinstance(given, str) else given
        return list(dict.fromkeys(table.find(str(name)) for name in given))

    if choices.missing not in ("drop", "impute"):
        raise InputError(f"missing must be drop or impute, not {choices.missing!r}.")
    if not isinstance(choices.reference, Mapping):
        raise InputError("reference must map columns to levels, such as {'region': 'East'}.")
    choices = replace(
        choices,
        target=table.find(choices.target),
        roles={role: table.find(name) for role, name in choices.roles.items()},
        features=None if choices.features is None else find_all(choices.features),
        drop=find_all(choices.drop),
        categorical=find_all(choices.categorical),
        reference={table.find(name): level for name, level in choices.reference.items()},
    )
    if choices.target in [*(choices.features or ()), *choices.roles.values()]:
        raise InputError(f"{choices.target!r} is the target, so it cannot have another use too.")
    return choices

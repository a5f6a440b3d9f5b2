"""The first reading of a table: what each column holds, judged on every row of every piece."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import polars as pl

from torch_logreg.core.errors import InputError
from torch_logreg.core.ranks import Ranks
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


def read_kinds(tables: Tables, choices: Choices, ranks: Ranks) -> Kinds:
    unread = tables.pieces()
    first = next(unread, None)
    header = next(
        (h for h in ranks.gather(None if first is None else first.header()) if h is not None), None
    )
    if header is None:
        raise InputError("The table has no rows.")
    choices = _spelt_as_in(header, choices)
    taken = {choices.target, *choices.drop, *(() if choices.features else choices.roles.values())}
    candidates = [name for name in choices.features or header.columns if name not in taken]
    needed = list(dict.fromkeys([choices.target, *choices.roles.values(), *candidates]))
    as_levels = {*choices.categorical, *choices.reference}
    as_text = as_levels | {name for role, name in choices.roles.items() if role == "groups"}
    unread, first = chain([] if first is None else [first], unread), None

    def read(unread: Iterator[Table]) -> tuple[Iterable[Table], dict[str, Evidence], list[str]]:
        own: dict[str, Evidence] = {name: Counter() for name in needed}
        notices: dict[str, None] = {}

        def examined(piece: Table) -> Table:
            piece = piece.like(header, refuse_others=choices.features is None)
            piece.keep_glimpses()
            reader = ColumnReader(piece, choices.conventions)
            for name in needed:
                own[name].update(evidence.examine(reader, piece.find(name), name in as_text))
            notices.update(dict.fromkeys(piece.notices))
            return piece

        pieces = stored(map(examined, filter(len, ranks.working(unread))), tables.streamed)
        everyone = ranks.gather((own, notices))
        found = {name: sum((theirs[name] for theirs, _ in everyone), Evidence()) for name in needed}
        return pieces, found, list({notice: None for _, told in everyone for notice in told})

    pieces, found, notices = read(unread)
    if hasty := {name for name in needed if evidence.was_converted_too_soon(name, found[name])}:
        as_text, pieces = as_text | hasty, ()
        pieces, found, notices = read(tables.pieces())

    numbers = {name: evidence.number_column(name, found[name]) for name in needed}
    forms = {
        name: evidence.form_of(numbers[name] or NumberColumn(name), found[name]) for name in needed
    }
    numbers |= dict.fromkeys(as_levels)
    target = numbers[choices.target] if choices.classify else NumberColumn(choices.target)
    if target is None or target.is_date:
        target = numbers[choices.target] = None
    text = [name for name in [choices.target] * (target is None) + candidates if not numbers[name]]

    def count(piece: Table) -> dict[str, pl.DataFrame]:
        reader = ColumnReader(piece, choices.conventions)
        return {name: count_spellings(reader.text(name)) for name in text}

    def merged(a: dict[str, pl.DataFrame], b: dict[str, pl.DataFrame]) -> dict[str, pl.DataFrame]:
        return {name: merge_spellings(a[name], b[name]) for name in text}

    if not any(ranks.gather(next(iter(pieces), None) is not None)):
        raise InputError(f"{header.source} has no rows.")
    spellings = ranks.merge(map(count, pieces), merged) if text else {}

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
    kind = target or _levels(choices.target, spellings[choices.target], is_target=True)
    return Kinds(choices, header.source, pieces, kind, features, forms, passed_over, notices)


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

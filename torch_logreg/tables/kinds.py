"""The first reading of a table: what each column holds, judged on every row of every piece."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce
from itertools import chain, islice
from typing import Any

import polars as pl

from torch_logreg.core.errors import InputError, listed
from torch_logreg.core.ranks import Ranks, added
from torch_logreg.data.labels import require_an_order
from torch_logreg.data.spool import stored
from torch_logreg.tables import evidence
from torch_logreg.tables.columns import ColumnReader
from torch_logreg.tables.evidence import Evidence
from torch_logreg.tables.files import Tables
from torch_logreg.tables.levels import MAX_LEVELS, Levels, count_spellings, merge_spellings
from torch_logreg.tables.reading import Conventions
from torch_logreg.tables.sentences import Sentences
from torch_logreg.tables.table import Form, Table
from torch_logreg.terms.columns import IDENTIFYING_ROLES, NumberColumn
from torch_logreg.terms.formula import Formula, parse_formula

MAX_LEVEL_CHARACTERS = 10_000
PROSE = "sentences that are mostly distinct"
_SENTENCE = r"(\S+\s+){3}\S|[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]{6}"
# Beside counts a row stands for many, so text of up to this many values may well be in one or two.
_LEVELS_OF_A_COUNT_TABLE = 30


@dataclass(frozen=True)
class Choices:
    """What the user said about a table's columns."""

    target: str
    roles: dict[str, str] = field(default_factory=dict)  # see `ROLES`
    classify: bool = True
    features: Sequence[str] | None = None
    drop: Sequence[str] = ()
    categorical: Sequence[str] = ()
    text: Sequence[str] = ()
    reference: Mapping[str, Any] = field(default_factory=dict)
    missing: str = "auto"
    case_sensitive: bool = False
    degree: int = 1
    conventions: Conventions = Conventions()
    min_count: int | None = None
    offset: str | None = None
    weights_count_rows: bool = True  # as sampling weights do not
    needs_references: bool = False  # even without an intercept, since something stands in for one
    needs_an_order: bool = False  # of the classes
    formula_text: str | None = None
    formula: Formula | None = None  # once the table's header is known

    def insists_on(self, name: str) -> bool:
        """Whether a column was asked for by name, and so is never passed over."""
        return name in self._named

    @cached_property
    def _named(self) -> set[str | None]:
        return {self.offset, *(self.formula.named if self.formula else self.features or ())}

    @property
    def in_offsets(self) -> list[str]:
        """The columns that no average can stand in for."""
        offsets = self.formula.offsets if self.formula else ()
        return [name for factor in offsets for name in factor.inputs] + [
            *filter(None, [self.offset])
        ]

    @property
    def as_levels(self) -> set[str]:
        """The columns that are categories, whatever they look like."""
        return {*self.categorical, *(name for name in self.reference if name != self.target)}


@dataclass(frozen=True)
class Kinds:
    choices: Choices  # with names as the table spells them
    header: Table
    pieces: Iterable[Table]  # this process's
    target: NumberColumn | Levels
    labels: list[Any] | None  # the target's levels, in the type that they came in
    features: dict[str, NumberColumn | Levels | Sentences]
    forms: dict[str, Form]
    passed_over: dict[str, list[str]]  # columns, by the reason
    notices: list[str]


@dataclass(frozen=True)
class _Findings:
    pieces: Iterable[Table]  # this process's
    evidence: dict[str, Evidence]  # from all the processes, as are the rest
    n_rows: int
    orders: dict[str, list[str]]  # the longest that any piece declares
    label_type: type | None
    notices: list[str]


def read_kinds(tables: Tables, choices: Choices, ranks: Ranks) -> Kinds:
    header, unread = _peek_at_header(tables.pieces(), ranks)
    choices = _spelt_as_in(header, choices)
    target = choices.target
    taken = {target, *choices.drop, *(() if choices.features else choices.roles.values())}
    offered = header.columns if choices.features is None else choices.features
    candidates = [name for name in offered if name not in taken]
    candidates += [choices.offset] if choices.offset not in (None, *candidates) else []  # type: ignore[list-item]
    candidates = [name for name in candidates if name not in choices.text]
    needed = list(dict.fromkeys([target, *choices.roles.values(), *candidates, *choices.text]))
    identifiers = {name for role, name in choices.roles.items() if role in IDENTIFYING_ROLES}
    as_text = choices.as_levels | identifiers | {*choices.text}
    judged = {*needed} - identifiers | {*candidates}  # nothing has to be decided about the others

    read = partial(_read, header, choices, needed, judged, tables.streamed, ranks)
    found = read(unread, as_text)
    if hasty := {n for n in needed if evidence.was_converted_too_soon(n, found.evidence[n])}:
        del found  # and with it the scratch file
        found = read(tables.pieces(), as_text | hasty)
    if not found.n_rows:
        raise InputError(f"{header.source} has no rows.")

    seen, passed_over = found.evidence, dict[str, list[str]]()
    for name in candidates:
        if not (seen[name]["filled"] or name in choices.as_levels):
            if choices.insists_on(name):
                raise InputError(f"Column {name!r} is empty.")
            passed_over.setdefault("empty", []).append(name)
        elif seen[name]["nested"] and not choices.insists_on(name):
            passed_over.setdefault("lists or objects", []).append(name)
    unusable = set(chain(*passed_over.values()))
    candidates = [name for name in candidates if name not in unusable]
    numbers, spellings = _numbers_and_text(found, choices, candidates, ranks)

    def levels(name: str) -> Levels:
        exact = choices.case_sensitive or bool(seen[name]["categorical"])
        _check_levels(name, spellings[name], name == target)
        return Levels.of(spellings[name], name == target, exact, found.orders.get(name))

    features: dict[str, NumberColumn | Levels] = {}
    for name in candidates:
        insisted = choices.insists_on(name) or name in choices.as_levels
        if name not in numbers and not insisted and _is_mostly_distinct(spellings[name], choices):
            is_prose = spellings[name]["cell"].str.contains(_SENTENCE).mean() > 0.5  # type: ignore[operator]
            passed_over.setdefault(
                PROSE if is_prose else "text that is mostly distinct", []
            ).append(name)
        else:
            features[name] = numbers.get(name) or levels(name)
    kind = numbers.get(target) or levels(target)
    labels = kind.labels(found.label_type) if isinstance(kind, Levels) else None
    if choices.needs_an_order and isinstance(kind, Levels) and not kind.is_declared:
        require_an_order(labels or [], ())
    forms = {n: evidence.form_of(numbers.get(n) or NumberColumn(n), seen[n]) for n in needed}
    notices = found.notices + _notices({target: kind} | features, seen, choices)
    used = {**features, **dict.fromkeys(choices.text, Sentences())}
    return Kinds(choices, header, found.pieces, kind, labels, used, forms, passed_over, notices)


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
    judged: set[str],
    streamed: bool,
    ranks: Ranks,
    unread: Iterator[Table],
    as_text: set[str],
) -> _Findings:
    own = {name: Evidence() for name in needed}
    orders: dict[str, list[str]] = {}
    types: set[type | None] = set()
    notices: dict[str, None] = {}
    n_rows = 0

    def examined(piece: Table) -> Table:
        nonlocal n_rows
        piece = piece.like(header, refuse_others=choices.features is None)
        piece.keep_glimpses()
        reader, target = ColumnReader(piece, choices.conventions), piece.find(choices.target)
        is_flag = piece.columns[target].dtype == pl.Boolean
        kind = bool if is_flag else piece.label_types.get(target)
        types.update([kind] if piece.columns[target].count() else [])
        # A frame's labels come back as they went in, even text that looks like numbers.
        verbatim = as_text | {target} if kind and choices.classify else as_text
        reader.prefetch(name for name in map(piece.find, needed) if name not in verbatim)
        for name in needed:
            if isinstance(dtype := piece.columns[name].dtype, pl.Enum):
                orders[name] = max(orders.get(name, []), dtype.categories.to_list(), key=len)
            if name in judged:
                own[name].update(evidence.examine(reader, name, name in verbatim))
        notices.update(dict.fromkeys(piece.notices))
        n_rows += len(piece)
        return piece

    pieces = stored(map(examined, filter(len, ranks.working(unread))), streamed)
    found, counts, declared, kinds, told = zip(*ranks.gather((own, n_rows, orders, types, notices)))
    orders = dict(sorted(chain(*(d.items() for d in declared)), key=lambda item: len(item[1])))
    label_type = types.pop() if len(types := set().union(*kinds)) == 1 else None
    total = reduce(added, found)
    if label_type is None and total[choices.target]["huge"]:
        label_type = int
    return _Findings(pieces, total, sum(counts), orders, label_type, [*dict.fromkeys(chain(*told))])


def _numbers_and_text(
    found: _Findings, choices: Choices, candidates: list[str], ranks: Ranks
) -> tuple[dict[str, NumberColumn], dict[str, pl.DataFrame]]:
    """The columns of numbers or dates, and the counts of each other column's spellings."""
    target, seen, as_levels = choices.target, found.evidence, choices.as_levels
    typed = (evidence.number_column(name, seen[name]) for name in [target, *candidates])
    numbers = {column.name: column for column in typed if column and column.name not in as_levels}
    if target in numbers and (found.label_type or numbers[target].is_date):
        del numbers[target]
    mixed = [name for name in numbers if evidence.strays(seen[name]) > 1]
    if not choices.classify:
        numbers[target], mixed = NumberColumn(target), [name for name in mixed if name != target]
    text = [name for name in [target, *candidates] if name not in numbers] + mixed

    def count(piece: Table) -> dict[str, pl.DataFrame]:
        reader = ColumnReader(piece, Conventions())
        return {name: count_spellings(reader.text(name)) for name in text}

    def merge(a: dict[str, pl.DataFrame], b: dict[str, pl.DataFrame]) -> dict[str, pl.DataFrame]:
        return {name: merge_spellings(a[name], b[name]) for name in a}

    spellings = ranks.merge(map(count, found.pieces), merge) if text else {}
    for name in mixed:
        if evidence.is_text_after_all(numbers[name], spellings[name]):
            del numbers[name]
    return numbers, spellings


def _is_mostly_distinct(counted: pl.DataFrame, choices: Choices) -> bool:
    distinct, filled = len(counted), int(counted["count"].sum())
    has_counts = "weights" in choices.roles or "trials" in choices.roles
    if has_counts and distinct <= _LEVELS_OF_A_COUNT_TABLE:
        return distinct == filled > 2
    return distinct > max(filled / 2, 2)


def _check_levels(name: str, counted: pl.DataFrame, is_target: bool) -> None:
    advice = "Is it the right target?" if is_target else "Leave it out with --drop."
    if len(counted) > MAX_LEVELS:
        raise InputError(
            f"Column {name!r} has at least {len(counted):,} levels; the limit is "
            f"{MAX_LEVELS:,}. {advice}"
        )
    if (longest := max(counted["cell"].str.len_chars(), default=0)) > MAX_LEVEL_CHARACTERS:
        raise InputError(
            f"Column {name!r} has a cell of {longest:,} characters; the limit for a level is "
            f"{MAX_LEVEL_CHARACTERS:,}. {advice}"
        )


def _notices(
    used: dict[str, NumberColumn | Levels], seen: dict[str, Evidence], choices: Choices
) -> list[str]:
    """What was decided that the user may not expect."""
    categories = {name: kind for name, kind in used.items() if isinstance(kind, Levels)}
    notices = []
    if padded := [name for name in used if name not in categories and seen[name]["padded"]]:
        notices.append(
            f"Read as numbers, despite their leading zeros: {listed(padded)}. "
            "If they are codes, name them in --categorical."
        )
    unasked = [name for name in categories if name not in choices.as_levels]
    if mixed := [
        n for n in unasked if evidence.number_column(n, seen[n]) and evidence.strays(seen[n])
    ]:
        notices.append(f"Read as categories, since they mix numbers and text: {listed(mixed)}.")
    if merged := [f"{name}[{level}]" for name, kind in categories.items() for level in kind.merged]:
        notices.append(
            f"Spellings that differ only in case were merged: {listed(merged)}. "
            "To keep them apart, use --case-sensitive."
        )
    features = (name for name in unasked if name != choices.target)
    if literal := [name for name in features if {"NA", "N/A"} & {*categories[name].levels}]:
        notices.append(
            f"NA is a level in: {listed(literal)}. If it means missing, empty its cells."
        )
    return notices


def _spelt_as_in(table: Table, choices: Choices) -> Choices:
    def find_all(given: Sequence[str]) -> list[str]:
        given = [given] if isinstance(given, str | int) else given
        return list(dict.fromkeys(table.find(str(name)) for name in given))

    if choices.missing not in ("auto", "drop", "impute"):
        raise InputError(f"missing must be auto, drop or impute, not {choices.missing!r}.")
    if not isinstance(choices.reference, Mapping):
        raise InputError("reference must map columns to levels, such as {'region': 'East'}.")
    choices = replace(
        choices,
        target=table.find(choices.target),
        roles={role: table.find(name) for role, name in choices.roles.items()},
        features=None if choices.features is None else find_all(choices.features),
        drop=find_all(choices.drop),
        categorical=find_all(choices.categorical),
        text=find_all(choices.text),
        reference={table.find(str(name)): level for name, level in choices.reference.items()},
    )
    choices = replace(choices, offset=choices.offset and table.find(choices.offset))
    choices = choices if choices.formula_text is None else _with_formula(table, choices)
    if both := [name for name in choices.text if name in (*choices.drop, *choices.as_levels)]:
        raise InputError(f"{both[0]!r} is named as text, so it cannot be dropped or a category.")
    if choices.target in [
        *(choices.features or ()),
        *choices.text,
        choices.offset,
        *choices.roles.values(),
    ]:
        raise InputError(f"{choices.target!r} is the target, so it cannot have another use too.")
    return choices


def _with_formula(table: Table, choices: Choices) -> Choices:
    taken = {choices.target, choices.offset, *choices.drop, *choices.roles.values()}
    rest = [name for name in table.columns if name not in taken]
    formula = parse_formula(choices.formula_text or "", table.find, rest)
    for name in (name for name in choices.drop if name in formula.inputs):
        raise InputError(f"{name!r} is in the formula, so it cannot be dropped.")
    for name in (name for name in choices.text if name not in formula.inputs):
        raise InputError(f"{name!r} is named as text, and is not in the formula. Add it there.")
    codes = {str(f.expression): f.arguments for f in formula.factors if f.function == "C"}
    references = {name: given["ref"] for name, given in codes.items() if "ref" in given}
    return replace(
        choices,
        formula=replace(formula, has_intercept=True) if choices.needs_references else formula,
        features=formula.inputs,
        categorical=[*choices.categorical, *codes],
        reference={**choices.reference, **references},
    )

"""From a table to training data: the columns and rows that are used, and the terms."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from torch_logreg.core.errors import NO_WEIGHT, InputError, listed
from torch_logreg.core.ranks import Ranks, added
from torch_logreg.core.runtime import require_memory
from torch_logreg.data.labels import IndexedLabels
from torch_logreg.data.sources import Chunk, Source, chunk_rows, kept_source
from torch_logreg.tables import names
from torch_logreg.tables.files import Tables
from torch_logreg.tables.identifiers import Tally, counts_rows
from torch_logreg.tables.kinds import PROSE, Choices, Kinds, read_kinds
from torch_logreg.tables.levels import Levels, positions
from torch_logreg.tables.pooling import (
    after_pooling,
    kept_levels,
    pooled_in_a_fold,
    pooling_notices,
)
from torch_logreg.tables.sentences import Sentences, with_words_counted
from torch_logreg.tables.shifts import profile_of
from torch_logreg.tables.usable import CompleteRows, UsableRows, read_usable_rows
from torch_logreg.terms.basis import Basis
from torch_logreg.terms.category import Indicators
from torch_logreg.terms.coding import terms_of
from torch_logreg.terms.columns import (
    MISSING_LEVEL,
    TRAINING_ROLES,
    CategoryColumn,
    Column,
    NumberColumn,
    TextColumn,
)
from torch_logreg.terms.computed import Offset
from torch_logreg.terms.design import Design
from torch_logreg.terms.distribution import Distribution
from torch_logreg.terms.number import Linear, Missing, Powers, imputed
from torch_logreg.terms.polynomial import Pieces, Polynomial, refuse_too_many_terms
from torch_logreg.terms.term import Term, Values
from torch_logreg.terms.text import TfIdf, inverse_document_frequency

# For a slice of this process's rows, how much of each one's weight is to count.
Portions = Callable[[slice], np.ndarray]
_Weighted = Iterator[tuple[dict[str, np.ndarray], np.ndarray]]
_CPU = torch.device("cpu")


@dataclass(frozen=True)
class TrainingTable:
    """The rows that are used, with every column typed."""

    choices: Choices  # with names as the table spells them
    design: Design  # without what is learnt from the rows
    renumbered: dict[str, np.ndarray]  # from all of a column's levels to those in these rows
    labels: list[Any] | None  # if the target holds indices into them
    pieces: Iterable[UsableRows]  # this process's
    streamed: bool
    ranks: Ranks
    n_rows: int
    n_used: int
    left_out: dict[str, int]
    notices: list[str]
    weights_are_copies: bool  # as whole numbers are, unless they are sampling weights
    has_offset_beside: bool  # as values, which new rows then have to bring too

    @property
    def learns_from_rows(self) -> bool:
        """If so a fold is encoded anew, to learn nothing from its held-out rows."""
        design, pools = self.design, self.choices.min_count is not None
        has_a_basis = any(isinstance(part, Basis) for part in design.parts)
        return (
            self.choices.degree > 1 or pools or has_a_basis or bool(design.flagged or design.texts)
        )

    def learn(self, portions: Portions | None = None, whole: Design | None = None) -> Design:
        """The rare levels, the columns' averages, and any knots, centres and scales.

        A fold has the same columns as the `whole`, so that their coefficients can be compared.
        """

        def weighted(design: Design, as_copies: bool = False) -> _Weighted:
            start = 0
            for piece in self.pieces:
                rows, start = slice(start, start + len(piece.y)), start + len(piece.y)
                weight = piece.copies(self.weights_are_copies) if as_copies else piece.weight
                yield self._values(piece, design), weight * (portions(rows) if portions else 1)

        design = self.design
        if portions and self.choices.min_count:
            design = pooled_in_a_fold(
                design, self._sums(design, weighted(design, True)), self.choices
            )
        sums = self._sums(design, weighted(design))
        averaged = [_with_average(column, sums[name]) for name, column in design.columns.items()]
        design = replace(design, table_columns=averaged)
        design = self._with_bases(design, partial(weighted, design, True), whole)
        if self.choices.degree > 1:
            design = self._with_powers(design, partial(weighted, design))
        if len({*design.term_names, "(Intercept)"}) <= len(design.term_names):
            twice = Counter([*design.term_names, "(Intercept)"]).most_common(1)[0][0]
            raise InputError(f"Two terms would both be named {twice!r}. Rename that column.")
        return design

    def encode(self, design: Design) -> Source:
        def chunks() -> Iterator[Chunk]:
            for piece, values, rows in self.slices(design):
                y, beside = piece.y[rows], {name: v[rows] for name, v in piece.beside.items()}
                if design.offsets:
                    beside["offset"] = design.offset(values, beside.get("offset"))  # type: ignore[assignment]
                labelled = y if self.labels is None else IndexedLabels(y, self.labels)
                yield Chunk(design.encode(values, len(y), self.n_used), labelled, beside)

        held = 1 if self.streamed else self.n_used // self.ranks.size
        what, way_out = "The formula's terms", "Use fewer interactions, or --stream."
        require_memory(
            24.0 * held * design.entries_per_row * bool(design.formula), _CPU, what, way_out
        )
        return kept_source(chunks(), self.streamed, self.ranks)

    def slices(self, design: Design) -> Iterator[tuple[UsableRows, Values, slice]]:
        """For each chunk that `encode` gives: its piece, its columns, and its rows of the piece."""
        for piece in self.pieces:
            values = self._values(piece, design)
            size = chunk_rows(design.entries_per_row) if self.streamed else len(piece.y)
            for rows in (slice(start, start + size) for start in range(0, len(piece.y), size)):
                yield piece, {name: cells[rows] for name, cells in values.items()}, rows

    def with_references(self, references: dict[str, int]) -> "TrainingTable":
        """In the place of references that separate the classes."""
        changes = {}

        def moved(term: Term) -> Term:
            if not (isinstance(term, Indicators) and term.column in references):
                return term
            levels, new = term.category(self.design.columns).levels, references[term.column]
            changes[term.column] = (
                f"{term.column} = {levels[new]} in place of {levels[term.reference]}"
            )
            return replace(term, reference=new)

        design = self.design.with_parts(moved)
        notice = (
            "A reference level that never shows some outcome would leave the other levels without "
            f"estimates, so the commonest took its place: {listed([*changes.values()])}."
        )
        return replace(self, design=design, notices=[*self.notices, notice])

    def _values(self, piece: UsableRows, design: Design) -> dict[str, np.ndarray]:
        values = {name: piece.columns[name] for name in design.columns}
        for name, new in self.renumbered.items():
            values[name] = after_pooling(design.columns[name])[new][values[name]]  # type: ignore[arg-type]
        return values

    def _sums(self, design: Design, rows: "_Weighted") -> dict[str, np.ndarray]:
        parts = ({n: _sums(c, v[n], w) for n, c in design.columns.items()} for v, w in rows)
        return self.ranks.merge(parts, added)

    def _with_bases(
        self, design: Design, weighted: Callable[[], "_Weighted"], whole: Design | None
    ) -> Design:
        if not (bases := {p.label: p for p in design.parts if isinstance(p, Basis)}):
            return design
        parts = (
            {n: Distribution.of(b.argument(design.columns, values), w) for n, b in bases.items()}
            for values, w in weighted()
        )
        seen = self.ranks.merge(parts, added)
        known: dict[str, Any] = {part.label: part for part in whole.computed} if whole else {}
        learnt = {n: basis.learnt(seen[n], known.get(n)) for n, basis in bases.items()}
        return design.with_parts(lambda p: learnt[p.label] if isinstance(p, Basis) else p)

    def _with_powers(self, design: Design, weighted: Callable[[], Iterable[Any]]) -> Design:
        numbers = [term.column for term in design.terms if isinstance(term, Linear)]
        if not numbers:
            raise InputError("Polynomial terms need a number column, and there is none.")
        held = 1 if self.streamed else self.n_used // self.ranks.size
        refuse_too_many_terms(len(numbers), self.choices.degree, held, _CPU)

        def pieces() -> Pieces:
            for values, weight in weighted():
                cells = np.column_stack([imputed(design.columns, values, n) for n in numbers])
                yield torch.from_numpy(cells[weight > 0]), torch.from_numpy(weight[weight > 0])

        powers = Powers.of(Polynomial.learn(pieces, self.choices.degree, self.ranks), numbers)
        scaled = iter(powers.first_degree())
        terms = [next(scaled) if isinstance(term, Linear) else term for term in design.terms]
        return replace(design, table_terms=terms, powers=powers)


def read_training_table(tables: Tables, choices: Choices, ranks: Ranks) -> TrainingTable:
    kinds = read_kinds(tables, choices, ranks)
    pieces, tally = read_usable_rows(kinds, tables.streamed, ranks)
    choices, header, notices = kinds.choices, kinds.header, kinds.notices
    used = _used_columns(kinds, tally)
    missing = Counter({name: count for name in used if (count := tally["missing", name])})
    imputes = _imputes(kinds, tally, missing)

    left_out = Counter({name: n for (what, name), n in tally.items() if what == "lacking"})
    if missing and not imputes:
        pieces, left_out, missing = CompleteRows(pieces), left_out + missing, Counter()
    if not tables.streamed:
        pieces = [UsableRows.joined(kept)] if (kept := list(pieces)) else []
    reasons = {f"a missing value in {name}": count for name, count in (+left_out).most_common()}
    reasons |= {f"zero {role}": n for (what, role), n in tally.items() if what == "zero" and n}

    columns: dict[str, Column] = {}
    plain: dict[str, Term] = {}
    are_copies = choices.weights_count_rows and not tally["fractional", "weights"]
    counts, renumbered = _level_counts(pieces, used, are_copies, ranks), {}
    for name, kind in used.items():
        if isinstance(kind, Levels):
            column, renumbered[name] = kept_levels(name, kind.levels, counts[name], choices)
            columns[name], plain[name] = column, Indicators(name, _reference(column, choices))
        elif isinstance(kind, Sentences):
            pieces, columns[name] = with_words_counted(pieces, name, tables.streamed, ranks)
            plain[name] = TfIdf(name)
        else:
            columns[name], plain[name] = _as_written(kind, tally), Linear(name)
    design = Design(
        len(columns), list(used), [*columns.values()], _terms(choices, columns, plain, missing),
        target=choices.target,
        roles={role: name for role, name in choices.roles.items() if role not in TRAINING_ROLES},
        headerless_width=len(header.positional) or None,
        formula=choices.formula.text if choices.formula else None,
        profile=profile_of(columns, tally["sample", ""], counts, renumbered),
    )  # fmt: skip
    notices += pooling_notices(columns.values(), choices.min_count)
    if not header.has_header:
        notices.insert(
            0,
            f"{header.source} starts with data, so its columns are c1 to {header.positional[-1]}. "
            "If its first line is a header, give --header.",
        )
    n_rows, n_used = tally["rows", ""], tally["usable" if imputes else "complete", ""]
    about = n_rows, n_used, reasons, notices, are_copies, bool(tally["beside", "offset"])
    return TrainingTable(
        choices, design, renumbered, kinds.labels, pieces, tables.streamed, ranks, *about
    )


def _terms(
    choices: Choices, columns: dict[str, Column], plain: dict[str, Term], missing: Counter[str]
) -> list[Term]:
    if choices.formula:
        terms = terms_of(choices.formula, columns, plain)
    else:
        is_a_feature = choices.offset in (choices.features or ())
        terms = [term for name, term in plain.items() if name != choices.offset or is_a_feature]
    if choices.offset is not None:
        if not isinstance(columns[choices.offset], NumberColumn):
            raise InputError(f"The offset, {choices.offset!r}, does not hold numbers.")
        terms.append(Offset(f"offset({choices.offset})", choices.offset))
    # A column's flag for missing values comes after its first term.
    unflagged, flagged = {n for n in missing if isinstance(columns[n], NumberColumn)}, []
    for term in terms:
        flagged += [term, *(Missing(name) for name in term.inputs if name in unflagged)]
        unflagged.difference_update(term.inputs)
    return flagged


def _used_columns(kinds: Kinds, tally: Tally) -> dict[str, NumberColumn | Levels | Sentences]:
    used, passed_over = kinds.features, kinds.passed_over
    choices = kinds.choices
    if len(used) + sum(map(len, passed_over.values())) > 1:
        unasked = (name for name in used if not (name in choices.text or choices.insists_on(name)))
        if counters := [name for name in unasked if counts_rows(name, tally)]:
            passed_over["a row counter or identifier"] = counters
            used = {name: kind for name, kind in used.items() if name not in counters}
    way = "name it in the formula" if choices.formula else "list it in --features"
    for reason, left in passed_over.items():
        can_be_used = reason not in ("empty", "lists or objects")
        advice = f" To use one, {way}." * can_be_used
        advice = " To use their words, name the column in --text." if reason == PROSE else advice
        kinds.notices.append(f"Left out as {reason}: {listed(left)}.{advice}")
    if not used and (passed_over or not choices.formula):
        problem = f"{kinds.header.source} has no feature columns to use."
        raise InputError(" ".join([problem, *kinds.notices]))
    return used


def _imputes(kinds: Kinds, tally: Tally, missing: Counter[str]) -> bool:
    """Whether rows with a missing feature are kept. Too few rows to fit on are refused."""
    target, asked = kinds.choices.target, kinds.choices.missing
    usable, complete, blank = tally["usable", ""], tally["complete", ""], tally["lacking", target]
    if not usable:
        lacking = [name for (what, name), count in tally.items() if what == "lacking" and count]
        raise InputError(
            f"Every row has a missing value in {' or '.join(lacking)}." if lacking else NO_WEIGHT
        )
    if kinds.labels and len({names.key(str(label)) for label in kinds.labels}) == 1 and blank:
        raise InputError(
            f"The target has one class only ({kinds.labels[0]!r}), and {blank:,} missing values. "
            "If an empty cell means the other class, write that in."
        )

    where = listed([f"{name} ({count:,})" for name, count in missing.most_common()])
    loses_a_class = len({*tally["targets", "complete"]}) < 2 <= len({*tally["targets", "usable"]})
    if asked == "drop" and not complete:
        raise InputError(
            f"Every row has a missing value: {where}. Keep the rows with --missing impute."
        )
    if asked == "drop" or (asked == "auto" and 2 * complete >= usable and not loses_a_class):
        return False
    if missing:
        loss = "over half of them" if 2 * complete < usable else "all but one class"
        why = f", since leaving the rows out would lose {loss}" * (asked == "auto")
        kinds.notices.append(
            f"Missing values were imputed{why}: {where}. A number takes its mean, and each such "
            f"column has a term {MISSING_LEVEL}."
        )
    return True


def _level_counts(
    pieces: Iterable[UsableRows],
    used: dict[str, NumberColumn | Levels | Sentences],
    weights_are_copies: bool,
    ranks: Ranks,
) -> dict[str, np.ndarray]:
    """For each category, the rows that have each of its levels, and then a missing value."""
    sizes = {name: len(kind.levels) + 1 for name, kind in used.items() if isinstance(kind, Levels)}

    def counts(piece: UsableRows) -> dict[str, np.ndarray]:
        copies = piece.copies(weights_are_copies)
        return {name: np.bincount(piece.columns[name] % n, copies, n) for name, n in sizes.items()}

    return ranks.merge(map(counts, pieces), added) if sizes else {}


def _reference(column: CategoryColumn, choices: Choices) -> int:
    if column.name not in choices.reference:
        return 0
    name, levels, wanted = column.name, column.levels, str(choices.reference[column.name])
    if wanted in column.pooled:
        raise InputError(f"The reference {name} = {wanted} is rare, and so was pooled with others.")
    if (at := positions([names.tidy(wanted)], levels, case_sensitive=False)[0]) < 0:
        return levels.index(names.Index(levels).find(wanted, f"Column {name!r} has no level"))
    return int(at)


def _as_written(column: NumberColumn, tally: Tally) -> NumberColumn:
    name, (total, count) = column.name, tally["size", column.name]
    seen = (choice for choice in (",", ".", "dmy", "mdy") if (f"written {choice}", name) in tally)
    return replace(
        column,
        convention=next(seen, None),
        percent=bool(tally["percent", name]),
        currency=next(iter(tally["currency", name]), None),
        typical_size=float(total / max(count, 1)),
    )


def _sums(column: Column, cells: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Each level's weight; the rows with each word, and all; or a number's sum and weight."""
    if isinstance(column, TextColumn):
        counts: Any = cells
        return np.append((counts > 0).T @ np.sign(weight), np.sign(weight).sum())
    if isinstance(column, CategoryColumn):
        return np.bincount(cells, weight, len(column.levels))
    known = cells == cells
    return np.array([(cells * weight).sum(where=known), weight.sum(where=known)])


def _with_average(column: Column, sums: np.ndarray) -> Column:
    if isinstance(column, TextColumn):
        return replace(column, idf=inverse_document_frequency(sums[:-1], sums[-1]))
    if isinstance(column, CategoryColumn):
        return replace(column, shares=(sums / sums.sum()).tolist())
    return replace(column, mean=float(sums[0] / sums[1]) if sums[1] else 0.0)

"""From a table to training data: the columns and rows that are used, and the terms."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from torch_logreg.core.errors import NO_WEIGHT, InputError, listed
from torch_logreg.core.ranks import Ranks, added
from torch_logreg.data.labels import IndexedLabels
from torch_logreg.data.sources import Chunk, Source, chunk_rows, kept_source
from torch_logreg.tables import names
from torch_logreg.tables.files import Tables
from torch_logreg.tables.identifiers import Tally, counts_rows
from torch_logreg.tables.kinds import PROSE, Choices, Kinds, read_kinds
from torch_logreg.tables.levels import Levels, positions
from torch_logreg.tables.sentences import Sentences, with_words_counted
from torch_logreg.tables.usable import CompleteRows, UsableRows, read_usable_rows
from torch_logreg.terms.category import Indicators
from torch_logreg.terms.columns import (
    MISSING_LEVEL,
    CategoryColumn,
    Column,
    NumberColumn,
    TextColumn,
)
from torch_logreg.terms.design import Design
from torch_logreg.terms.number import Linear, Missing, Powers, imputed
from torch_logreg.terms.polynomial import Pieces, Polynomial, refuse_too_many_terms
from torch_logreg.terms.term import Term
from torch_logreg.terms.text import TfIdf, inverse_document_frequency

# For a slice of this process's rows, how much of each one's weight is to count.
Portions = Callable[[slice], np.ndarray]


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

    @property
    def learns_from_rows(self) -> bool:
        """If so a fold is encoded anew, to learn nothing from its held-out rows."""
        return self.choices.degree > 1 or bool(self.design.flagged or self.design.texts)

    def learn(self, portions: Portions | None = None) -> Design:
        """The columns' averages, and any polynomial's centres and scales."""

        def weighted() -> Iterator[tuple[dict[str, np.ndarray], np.ndarray]]:
            start = 0
            for piece in self.pieces:
                rows, start = slice(start, start + len(piece.y)), start + len(piece.y)
                yield self._values(piece), piece.weight * (portions(rows) if portions else 1)

        columns = self.design.columns
        parts = ({n: _sums(c, v[n], w) for n, c in columns.items()} for v, w in weighted())
        sums = self.ranks.merge(parts, added)
        averaged = [_with_average(column, sums[name]) for name, column in columns.items()]
        design = replace(self.design, table_columns=averaged)
        if self.choices.degree > 1:
            design = self._with_powers(design, weighted)
        if len({*design.term_names, "(Intercept)"}) <= len(design.term_names):
            twice = Counter([*design.term_names, "(Intercept)"]).most_common(1)[0][0]
            raise InputError(f"Two terms would both be named {twice!r}. Rename that column.")
        return design

    def encode(self, design: Design) -> Source:
        def chunks() -> Iterator[Chunk]:
            for piece in self.pieces:
                values = self._values(piece)
                size = chunk_rows(design.entries_per_row) if self.streamed else len(piece.y)
                for start in range(0, len(piece.y), size):
                    rows = slice(start, start + size)
                    y = piece.y[rows]
                    yield Chunk(
                        design.encode({k: v[rows] for k, v in values.items()}, len(y), self.n_used),
                        y if self.labels is None else IndexedLabels(y, self.labels),
                        {name: cells[rows] for name, cells in piece.beside.items()},
                    )

        return kept_source(chunks(), self.streamed, self.ranks)

    def with_references(self, references: dict[str, int]) -> "TrainingTable":
        """In the place of references that separate the classes."""
        terms, changes = list(self.design.table_terms), []
        for at, term in enumerate(terms):
            if isinstance(term, Indicators) and term.column in references:
                terms[at] = replace(term, reference=references[term.column])
                levels = term.category(self.design.columns).levels
                new, old = levels[references[term.column]], levels[term.reference]
                changes.append(f"{term.column} = {new} in place of {old}")
        notice = (
            "A reference level that never shows some outcome would leave the other levels without "
            f"estimates, so the commonest took its place: {listed(changes)}."
        )
        design = replace(self.design, table_terms=terms)
        return replace(self, design=design, notices=[*self.notices, notice])

    def _values(self, piece: UsableRows) -> dict[str, np.ndarray]:
        values = {name: piece.columns[name] for name in self.design.columns}
        return values | {name: new[values[name]] for name, new in self.renumbered.items()}

    def _with_powers(self, design: Design, weighted: Callable[[], Iterable[Any]]) -> Design:
        numbers = [term.column for term in design.terms if isinstance(term, Linear)]
        if not numbers:
            raise InputError("Polynomial terms need a number column, and there is none.")
        held = 1 if self.streamed else self.n_used // self.ranks.size
        refuse_too_many_terms(len(numbers), self.choices.degree, held, torch.device("cpu"))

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

    columns: list[Column] = []
    terms: list[Term] = []
    present, renumbered = _levels_present(pieces, used, ranks), {}
    for name, kind in used.items():
        if isinstance(kind, Levels):
            levels = [lv for lv, held in zip([*kind.levels, MISSING_LEVEL], present[name]) if held]
            columns.append(CategoryColumn(name, levels, case_sensitive=choices.case_sensitive))
            terms.append(Indicators(name, _reference(name, levels, choices)))
            renumbered[name] = (present[name].cumsum() - 1).astype(np.int32)
        elif isinstance(kind, Sentences):
            pieces, text = with_words_counted(pieces, name, tables.streamed, ranks)
            columns.append(text)
            terms.append(TfIdf(name))
        else:
            columns.append(_as_written(kind, tally))
            terms += [Linear(name), Missing(name)] if name in missing else [Linear(name)]

    design = Design(
        len(columns), list(used), columns, terms, target=choices.target,
        roles={role: name for role, name in choices.roles.items() if role != "groups"},
        headerless_width=len(header.positional) or None,
    )  # fmt: skip
    if not header.has_header:
        notices.insert(
            0,
            f"{header.source} starts with data, so its columns are c1 to {header.positional[-1]}. "
            "If its first line is a header, give --header.",
        )
    n_rows, n_used = tally["rows", ""], tally["usable" if imputes else "complete", ""]
    about = n_rows, n_used, reasons, notices
    return TrainingTable(
        choices, design, renumbered, kinds.labels, pieces, tables.streamed, ranks, *about
    )


def _used_columns(kinds: Kinds, tally: Tally) -> dict[str, NumberColumn | Levels | Sentences]:
    used, passed_over = kinds.features, kinds.passed_over
    if kinds.choices.features is None and len(used) + sum(map(len, passed_over.values())) > 1:
        if counters := [n for n in used if n not in kinds.choices.text and counts_rows(n, tally)]:
            passed_over["a row counter or identifier"] = counters
            used = {name: kind for name, kind in used.items() if name not in counters}
    for reason, left in passed_over.items():
        can_be_used = reason not in ("empty", "lists or objects")
        advice = " To use one, list it in --features." * can_be_used
        advice = " To use their words, name the column in --text." if reason == PROSE else advice
        kinds.notices.append(f"Left out as {reason}: {listed(left)}.{advice}")
    if not used:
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


def _levels_present(
    pieces: Iterable[UsableRows], used: dict[str, NumberColumn | Levels | Sentences], ranks: Ranks
) -> dict[str, np.ndarray]:
    """For each category, a mask of its levels and then of its missing values."""
    sizes = {name: len(kind.levels) + 1 for name, kind in used.items() if isinstance(kind, Levels)}
    parts = (
        {name: np.bincount(p.columns[name] % n, minlength=n) > 0 for name, n in sizes.items()}
        for p in pieces
    )
    return ranks.merge(parts, added) if sizes else {}


def _reference(name: str, levels: list[str], choices: Choices) -> int:
    if name not in choices.reference:
        return 0
    wanted = str(choices.reference[name])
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

"""The variables that a model's effects are given for, and the columns that each one moves."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_logreg.data.rows import Block
from torch_logreg.fitting.problem import Problem
from torch_logreg.inputs.training import Inputs
from torch_logreg.terms.category import Indicators
from torch_logreg.terms.columns import NumberColumn
from torch_logreg.terms.computed import Offset
from torch_logreg.terms.design import Design
from torch_logreg.terms.number import Linear, Missing
from torch_logreg.terms.term import Term, Values


@dataclass(frozen=True)
class Variable:
    name: str
    columns: Tensor  # of the model matrix
    is_plain: bool  # whether its columns are its own value, or its own indicators, and no more
    low: float = 0.0
    high: float = 1.0
    is_flag: bool = False  # a number that is only ever 0 or 1
    levels: list[str] | None = None
    reference: int = 0
    coded: np.ndarray | None = None  # the levels that a plain category has a column for
    compares: tuple[str, ...] = ()  # of a comparison such as `I(age > 65)`, which is a flag itself
    is_only_compared: bool = False  # so that its derivative is zero, and says nothing

    @property
    def has_a_slope(self) -> bool:
        return self.levels is None and not self.is_flag

    @property
    def settings(self) -> np.ndarray:
        """Of a category or a flag: every value that it can take."""
        return np.arange(len(self.levels)) if self.levels else np.array([0.0, 1.0])

    def name_at(self, setting: Any) -> str:
        return f"{self.name}[{self.levels[setting]}]" if self.levels else self.name

    def columns_at(self, setting: Any) -> set[int]:
        """Those of the model matrix that this setting may fill."""
        is_one_level = self.is_plain and self.coded is not None
        return set((self.columns[self.coded == setting] if is_one_level else self.columns).tolist())

    def as_a_row(self, settings: np.ndarray) -> Tensor:
        """What a plain variable's columns hold at each setting."""
        own = settings[:, None] if self.coded is None else settings[:, None] == self.coded
        return torch.from_numpy(own.astype(float))


def variables_of(inputs: Inputs, problem: Problem) -> list[Variable]:
    design, is_flag = inputs.design, problem.flags.tolist()
    low, high = problem.columns.low.tolist(), problem.columns.high.tolist()
    comparisons = {part.label: part for part in design.computed if part.is_a_comparison}
    uses: dict[str | int, list[tuple[Term, slice]]] = {}
    for term, span in zip(design.terms, design.spans):
        if isinstance(term, Missing):
            uses[span.start] = [(term, span)]
        elif not isinstance(term, Offset):
            for name in term.inputs:
                uses.setdefault(name, []).append((term, span))
            for label in (part.label for part in term.parts if part.label in comparisons):
                uses.setdefault(label, []).append((term, span))
    ranges = {} if design.is_additive else _ranges(inputs)
    variables = []
    for key, terms in uses.items():
        name, (first, span) = str(key), terms[0]
        columns = torch.cat([torch.arange(own.start, own.stop) for _, own in terms])
        parts = (part for term, _ in terms for part in term.parts)
        coding = next((p for p in parts if isinstance(p, Indicators) and p.column == key), None)
        is_plain = len(terms) == 1 and _is_plain(first, design)
        if name in comparisons:
            about = {"is_flag": True, "compares": tuple(comparisons[name].inputs)}
            variables.append(Variable(name, columns, False, **about))  # type: ignore[arg-type]
        elif coding is not None:
            levels, coded = coding.category(design.columns).levels, coding.coded(design.columns)
            about = {"levels": levels, "reference": coding.reference, "coded": coded}
            variables.append(Variable(name, columns, is_plain, **about))  # type: ignore[arg-type]
        elif is_plain and not (isinstance(first, Linear) and name in ranges):
            variables += [
                Variable(design.term_names[j], torch.tensor([j]), True, low[j], high[j], is_flag[j])
                for j in range(span.start, span.stop)
            ]
        else:
            own = [part for term, _ in terms for part in term.parts if name in part.inputs]
            is_idle = all(part.label in comparisons for part in own) and not ranges[name][2]
            variables.append(
                Variable(name, columns, is_plain, *ranges[name], is_only_compared=is_idle)
            )
    return variables


def blocks_with_values(inputs: Inputs, size: int) -> Iterator[tuple[Block, Values]]:
    """This process's rows; with their input columns, unless every variable is plain."""
    design, table = inputs.design, inputs.table
    pieces = None if design.is_additive or table is None else table.slices(design)
    for chunk in inputs.dataset.rows.own_chunks():
        values = {} if pieces is None else next(pieces)[1]
        for start in range(0, len(chunk), size):
            rows = slice(start, start + size)
            block = chunk.take(rows)
            if table is None and design.powers:  # an array, whose first terms are its columns
                scaled = block.X.strip(slice(design.width)).dense().cpu().numpy()
                own = scaled * design.powers.scales + design.powers.centres
                yield block, dict(zip(design.columns, own.T))
            else:
                yield block, {name: cells[rows] for name, cells in values.items()}


def _is_plain(term: Term, design: Design) -> bool:
    if isinstance(term, Linear):
        return design.powers is None
    return isinstance(term, Indicators | Missing) or any(term is text for text, _ in design.texts)


def _ranges(inputs: Inputs) -> dict[str, tuple[float, float, bool]]:
    """Each number's least and greatest value, and whether it is a flag."""
    names = [n for n, column in inputs.design.columns.items() if isinstance(column, NumberColumn)]

    def extremes(values: Values) -> np.ndarray:
        cells = np.array([values[name] for name in names]).reshape(len(names), -1 if names else 1)
        off = np.abs(cells * (1 - cells))
        return np.fmax.reduce(np.stack([-cells, cells, off]), 2, initial=-np.inf)

    pieces = (extremes(values) for _, values in blocks_with_values(inputs, 2**16))
    low, high, off = inputs.dataset.rows.ranks.merge(pieces, np.maximum).tolist()
    return {n: (-a, b, c < 1e-12 and b + a > 0.5) for n, a, b, c in zip(names, low, high, off)}

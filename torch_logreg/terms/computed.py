"""The terms that a formula computes from numbers: `log(x)`, `I(x**2)` and `offset(x)`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from torch_logreg.core.symbolic import Node
from torch_logreg.families.base import derivative
from torch_logreg.terms.expression import COMPARISONS, Expression, evaluate, inputs_of, symbolic
from torch_logreg.terms.number import imputed, symbolic_imputed
from torch_logreg.terms.term import Columns, Entries, Symbolic, Symbols, Term, Values


@dataclass(frozen=True)
class Computed(Term):
    """The value of an expression."""

    kind: ClassVar[str] = "computed"
    written: str
    expression: Expression

    @property
    def label(self) -> str:
        return self.written

    @property
    def inputs(self) -> list[str]:
        return list(dict.fromkeys(inputs_of(self.expression)))

    @property
    def is_a_comparison(self) -> bool:
        return isinstance(self.expression, list) and self.expression[0] in COMPARISONS

    def names(self, columns: Columns) -> list[str]:
        return [self.written]

    def argument(self, columns: Columns, values: Values) -> np.ndarray:
        """The expression's value, which is not finite in a row where it is undefined."""
        if self.is_a_comparison and self.written in values:  # as when its effect is worked out
            return values[self.written]
        return evaluate(self.expression, self._numbers(columns, values)).numpy()

    def transform(self, columns: Columns, values: Values) -> Entries:
        return Entries(0, self.argument(columns, values))

    def derivative(self, columns: Columns, values: Values, name: str) -> Entries:
        numbers = self._numbers(columns, values)
        slope = derivative(lambda x: evaluate(self.expression, numbers | {name: x}), numbers[name])
        return Entries(0, slope.numpy())

    def symbolic_argument(self, columns: Columns, inputs: Symbols) -> Node:
        numbers = {name: symbolic_imputed(columns, inputs, name) for name in self.inputs}
        return symbolic(self.expression, numbers)

    def symbolic(self, columns: Columns, inputs: Symbols, slopes: Tensor) -> Symbolic:
        return Symbolic([self.symbolic_argument(columns, inputs)], slopes[..., None, :])

    def sources(self, columns: Columns) -> Iterator[tuple[int, str, float]]:
        for place in range(self.width(columns)):
            yield from ((place, name, 1 / len(self.inputs)) for name in self.inputs)

    def _numbers(self, columns: Columns, values: Values) -> dict[str, torch.Tensor]:
        cells = ((name, np.array(imputed(columns, values, name))) for name in self.inputs)
        return {name: torch.from_numpy(copy) for name, copy in cells}


@dataclass(frozen=True)
class Offset(Computed):
    """Its coefficient is one. It is added to the logit, and has no column of the model matrix."""

    kind = "offset"

    @property
    def entries_per_row(self) -> int:
        return 0

    def names(self, columns: Columns) -> list[str]:
        return []

    def symbolic(self, columns: Columns, inputs: Symbols, slopes: Tensor) -> Symbolic:
        return super().symbolic(columns, inputs, slopes.new_ones(len(slopes), 1))

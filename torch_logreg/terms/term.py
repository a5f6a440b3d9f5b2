"""A term: one or more adjacent columns of the model matrix, made from some input columns."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from typing import Any, ClassVar, NamedTuple

import numpy as np
from torch import Tensor

from torch_logreg.core.errors import InputError
from torch_logreg.core.symbolic import ZERO, Node
from torch_logreg.terms.columns import Column

Columns = Mapping[str, Column]
Values = Mapping[str, np.ndarray]
Symbols = Mapping[str, Node]  # as `Values` are, but a category's `AVERAGE` follows its levels


class Entries(NamedTuple):
    """What a term stores for n rows. Both broadcast to the shape (entries per row, n)."""

    places: np.ndarray | int  # among the term's own columns; -1 stands for no entry
    values: np.ndarray | float


class Symbolic(NamedTuple):
    """A term's part of a logit, which is the sum over j of `weights[..., case, j] * numbers[j]`."""

    numbers: list[Node]
    weights: Tensor
    case: Node = ZERO  # such as the row's level, or its piece of a spline


@dataclass(frozen=True)
class Term(ABC):
    kind: ClassVar[str]  # its name in a model file

    @property
    def inputs(self) -> list[str]:
        """The input columns that it is made from."""
        return [getattr(self, "column")]  # noqa: B009 (as most terms have, and this class has not)

    @property
    def label(self) -> str:
        """As a formula writes it."""
        return self.inputs[0]

    @property
    def parts(self) -> tuple["Term", ...]:
        """Those that it is the product of."""
        return (self,)

    @property
    def entries_per_row(self) -> int:
        return 1

    @abstractmethod
    def names(self, columns: Columns) -> list[str]:
        """One for each of its columns of the model matrix."""

    @abstractmethod
    def transform(self, columns: Columns, values: Values) -> Entries: ...

    @abstractmethod
    def sources(self, columns: Columns) -> Iterator[tuple[int, str, float]]:
        """Each of its matrix columns, an input column behind it, and that input's part in it."""

    def width(self, columns: Columns) -> int:
        return len(self.names(columns))

    def derivative(self, columns: Columns, values: Values, name: str) -> Entries:
        """Of `transform` in the number column `name`, which is one of its inputs."""
        raise InputError(f"The term {self.label} has no derivative, so {name} has no effect.")

    def symbolic(self, columns: Columns, inputs: Symbols, slopes: Tensor) -> Symbolic:
        """For export. `slopes` has those of its own columns along the last axis."""
        raise InputError(f"The {self.kind} term {self.label} cannot be exported.")

    # A level that is unseen or missing counts at the training average of its category's columns.
    # That would fill the row, so it has an entry in a spare column with the average slope instead.

    def spare_width(self, columns: Columns) -> int:
        return 0

    def spare_entries(self, columns: Columns, values: Values) -> Entries:
        return Entries(-1, 0.0)

    def spare_slopes(self, columns: Columns, slopes: Tensor) -> Tensor:
        """From those of its own columns, along the last axis."""
        return slopes[..., :0]

    def to_json(self) -> dict[str, Any]:
        return {"kind": self.kind, **{f.name: getattr(self, f.name) for f in fields(self)}}

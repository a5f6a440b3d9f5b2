"""A term: one or more adjacent columns of the model matrix, made from some input columns."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from typing import Any, ClassVar, NamedTuple

import numpy as np

from torch_logreg.terms.columns import Column

Columns = Mapping[str, Column]
Values = Mapping[str, np.ndarray]


class Entries(NamedTuple):
    """What a term stores for n rows. Both broadcast to the shape (entries per row, n)."""

    places: np.ndarray | int  # among the term's own columns; -1 stands for no entry
    values: np.ndarray | float


@dataclass(frozen=True)
class Term(ABC):
    kind: ClassVar[str]  # its name in a model file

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

    def to_json(self) -> dict[str, Any]:
        return {"kind": self.kind, **{f.name: getattr(self, f.name) for f in fields(self)}}

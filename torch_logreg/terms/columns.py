"""What a model knows about each of its input columns. This is saved with it.

A number column's values are floats, with NaN where one is missing. A category's are indices into
its levels, or `AVERAGE`. A text column's are a sparse matrix of how often each word occurs.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

MISSING_LEVEL, OTHER_LEVEL = "(missing)", "(other)"
# A cell that is missing, or holds a level that training never saw, counts at the training average.
AVERAGE = -1
# The arguments that a table may supply from a column, and what the column is then called.
ROLES = {
    "sample_weight": "weights", "trials": "trials", "exposure": "exposure", "groups": "groups",
    "cluster": "cluster", "second_cluster": "second_cluster", "strata": "strata",
}  # fmt: skip
TRAINING_ROLES = "groups", "cluster", "second_cluster"  # which new rows need not have
IDENTIFYING_ROLES = *TRAINING_ROLES, "strata"  # whose values are only compared


@dataclass(frozen=True)
class NumberColumn:
    name: str
    is_date: bool = False
    mean: float | None = None  # in training; None until that is known
    # How the training file wrote it, which settles a later file that is ambiguous.
    convention: str | None = None
    percent: bool = False
    typical_size: float = 0.0
    currency: str | None = None


@dataclass(frozen=True)
class CategoryColumn:
    name: str
    levels: list[str]
    shares: list[float] | None = None  # of the training rows' weight
    case_sensitive: bool = False  # whether a spelling in another case is another level
    pooled: list[str] = field(default_factory=list)  # rare levels, which count as `OTHER_LEVEL`

    def numbers(self) -> np.ndarray | None:
        """Where the levels are numbers: each one's, and last their average."""
        try:
            each = np.array([np.nan if x == MISSING_LEVEL else float(x) for x in self.levels])
        except ValueError:
            return None
        shares = np.array(self.shares or np.ones(len(each))) * (each == each)
        average = np.nan_to_num(each) @ shares / max(shares.sum(), 1e-300)
        return np.nan_to_num(np.append(each, average), nan=average)


@dataclass(frozen=True)
class TextColumn:
    name: str
    unit: str  # "words" or "characters"; single ones and pairs are counted
    vocabulary: list[str]
    idf: list[float] | None = None  # zero for a word that is too rare in the training rows


Column = NumberColumn | CategoryColumn | TextColumn


def column_from_json(fields: dict[str, Any]) -> Column:
    if "vocabulary" in fields:
        return TextColumn(**fields)
    return CategoryColumn(**fields) if "levels" in fields else NumberColumn(**fields)

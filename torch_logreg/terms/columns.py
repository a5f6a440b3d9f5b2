"""What a model knows about each of its input columns. This is saved with it.

A number column's values are floats, with NaN where one is missing. A category's are indices into
its levels, or `AVERAGE`. A text column's are a sparse matrix of how often each word occurs.
"""

from dataclasses import dataclass
from typing import Any

MISSING_LEVEL = "(missing)"
# A cell that is missing, or holds a level that training never saw, counts at the training average.
AVERAGE = -1
# The arguments that a table may supply from a column, and what the column is then called.
ROLES = {"sample_weight": "weights", "trials": "trials", "exposure": "exposure", "groups": "groups"}


@dataclass(frozen=True)
class NumberColumn:
    name: str
    is_date: bool = False
    mean: float | None = None  # in training; None until that is known
    # How the training file wrote it, which settles a later file that is ambiguous.
    convention: str | None = None
    percent: bool = False
    typical_size: float = 0.0


@dataclass(frozen=True)
class CategoryColumn:
    name: str
    levels: list[str]
    shares: list[float] | None = None  # of the training rows' weight
    case_sensitive: bool = False  # whether a spelling in another case is another level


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

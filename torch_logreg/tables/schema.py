"""What a model knows about its input columns. This is saved with it."""

from dataclasses import dataclass
from typing import Any

MISSING_LEVEL = "(missing)"
# The arguments that a table may supply from a column, and what the column is then called.
ROLES = {"sample_weight": "weights", "trials": "trials", "exposure": "exposure", "groups": "groups"}


@dataclass(frozen=True)
class NumberColumn:
    name: str
    is_date: bool = False
    fill: float | None = None  # what a gap becomes, under imputation
    # How the training file wrote it, which settles a later file that is ambiguous.
    convention: str | None = None
    percent: bool = False
    typical_size: float = 0.0

    @property
    def terms(self) -> list[str]:
        return [self.name]


@dataclass(frozen=True)
class CategoryColumn:
    name: str
    levels: list[str]
    reference: int = 0

    @property
    def terms(self) -> list[str]:
        others = (level for at, level in enumerate(self.levels) if at != self.reference)
        return [f"{self.name}[{level}]" for level in others]


Column = NumberColumn | CategoryColumn


@dataclass(frozen=True)
class Conventions:
    """The user's word on forms that could be read in two ways."""

    decimal: str | None = None  # "." or ","
    date_order: str | None = None  # "dmy" or "mdy"


def column_from_dict(fields: dict[str, Any]) -> Column:
    return CategoryColumn(**fields) if "levels" in fields else NumberColumn(**fields)

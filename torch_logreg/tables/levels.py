"""Text as categories."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from torch_logreg.model.labels import sorted_labels
from torch_logreg.tables import names
from torch_logreg.tables.numbers import GAPS

MOST_LEVELS = 200_000


@dataclass(frozen=True)
class Levels:
    """Spellings that differ in case or padding are one level, shown as the commonest."""

    levels: list[str]
    spellings: pl.Series
    positions: pl.Series  # of each spelling's level, or -1 for a gap

    @staticmethod
    def of(counted: pl.DataFrame, is_target: bool = False) -> "Levels":
        spellings = counted.sort("count", "cell", descending=[True, False])["cell"]
        keys = [names.key(spelling) for spelling in spellings]
        shown: dict[str, str] = {}
        for spelling, key in zip(spellings, keys):
            if key not in (GAPS if is_target else [""]):
                shown.setdefault(key, names.tidy(spelling))
        levels = sorted_labels(shown.values())
        position = {level: at for at, level in enumerate(levels)}
        codes = [position[shown[key]] if key in shown else -1 for key in keys]
        return Levels(levels, spellings, pl.Series(codes, dtype=pl.Int32))

    def codes(self, text: pl.Series) -> np.ndarray:
        by_row = text.replace_strict(
            self.spellings, self.positions, default=-1, return_dtype=pl.Int32
        )
        return by_row.to_numpy()


def count_spellings(text: pl.Series) -> pl.DataFrame:
    counted = text.replace("", None).drop_nulls().alias("cell").value_counts(name="count")
    return counted.cast({"count": pl.Int64})


def merge_spellings(a: pl.DataFrame, b: pl.DataFrame) -> pl.DataFrame:
    """Counting stops once past the limit, since the column will not be used."""
    return a if len(a) > MOST_LEVELS else pl.concat([a, b]).group_by("cell").sum()


def read_levels(text: pl.Series, is_target: bool = False) -> tuple[list[str], np.ndarray]:
    """A column's levels, and each row's; -1 for a gap."""
    found = Levels.of(count_spellings(text), is_target)
    return found.levels, found.codes(text)

"""Text as categories."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from torch_logreg.data.labels import sorted_labels
from torch_logreg.tables import names
from torch_logreg.tables.numbers import BLANKS, MISSING_MARKS

MAX_LEVELS = 200_000
LONGEST_LEVEL_SHOWN = 60  # in a message

_TRUTHS = {"true": "1", "false": "0"}


@dataclass(frozen=True)
class Levels:
    """Spellings that differ in padding, and as a rule in case, are one level: the commonest."""

    levels: list[str]
    spellings: pl.Series
    positions: pl.Series  # of each spelling's level, or -1 for a missing value
    verbatim: list[str] = field(default_factory=list)  # each level as it is most often written
    merged: list[str] = field(default_factory=list)  # those that are written in several cases
    is_declared: bool = False  # whether their order is

    @staticmethod
    def of(
        counted: pl.DataFrame,
        is_target: bool = False,
        case_sensitive: bool = False,
        order: Sequence[str] | None = None,
    ) -> "Levels":
        """`counted` is from `count_spellings`. A declared `order` holds if it names every level."""
        spellings = counted.sort("count", "cell", descending=[True, False])["cell"]
        tidied = {spelling: names.tidy(spelling) for spelling in spellings}
        folded = {text: names.key(text) for text in tidied.values()}
        missing = MISSING_MARKS if is_target and order is None else BLANKS
        folded = {text: key for text, key in folded.items() if key not in missing}
        if set(folded.values()) <= {*_TRUTHS, *_TRUTHS.values()}:
            folded = {text: _TRUTHS.get(key, key) for text, key in folded.items()}
        if case_sensitive or len(set(folded.values())) == 1:  # as in the genotypes AA, Aa and aa
            folded = {text: text for text in folded}

        shown: dict[str, str] = {}
        for text, key in folded.items():
            shown.setdefault(key, text)
        levels = sorted_labels(shown.values())
        declared = {names.tidy(level): at for at, level in enumerate(order or ())}
        if is_declared := all(level in declared for level in levels):
            levels.sort(key=declared.__getitem__)
        position = {level: at for at, level in enumerate(levels)}
        codes = [position[shown[folded[t]]] if t in folded else -1 for t in tidied.values()]
        commonest = dict(zip(reversed(codes), reversed(tidied)))
        verbatim = [commonest[at] for at in range(len(levels))]
        merged = sorted({shown[key] for text, key in folded.items() if text != shown[key]})
        return Levels(
            levels, spellings, pl.Series(codes, dtype=pl.Int32), verbatim, merged, is_declared
        )

    def codes(self, text: pl.Series) -> np.ndarray:
        by_row = text.replace_strict(
            self.spellings, self.positions, default=-1, return_dtype=pl.Int32
        )
        return by_row.to_numpy()

    def labels(self, kind: type | None) -> list[Any]:
        """The levels as values of the Python type that the cells came in."""
        parsers: dict[Any, Callable[[str], Any]] = {bool: lambda text: level_key(text) == "1"}
        return self.levels if kind is None else [*map(parsers.get(kind, kind), self.verbatim)]


def count_spellings(text: pl.Series) -> pl.DataFrame:
    counted = text.replace("", None).drop_nulls().alias("cell").value_counts(name="count")
    return counted.cast({"count": pl.Int64})


def merge_spellings(a: pl.DataFrame, b: pl.DataFrame) -> pl.DataFrame:
    """Counting stops once past the limit, since the column will not be used."""
    return a if len(a) > MAX_LEVELS else pl.concat([a, b]).group_by("cell").sum()


def read_levels(text: pl.Series) -> tuple[list[str], np.ndarray]:
    """A column's distinct spellings, tidied, and each row's; -1 for a missing value."""
    found = Levels.of(count_spellings(text), case_sensitive=True)
    return found.levels, found.codes(text)


def positions(found: Sequence[str], known: Sequence[str], case_sensitive: bool) -> np.ndarray:
    """Where each of `found` stands in `known`, or -1. One in another case has to fit one only."""
    exact = {names.tidy(level): at for at, level in enumerate(known)}
    alike: dict[str, int] = {}
    if not (case_sensitive or all(level in exact for level in found)):
        for at, key in enumerate(map(level_key, known)):
            alike[key] = -1 if key in alike else at
    places = [exact[x] if x in exact else alike.get(level_key(x), -1) for x in found]
    return np.array(places, np.int32)


def level_key(text: str) -> str:
    """Programs write the same flag as `True` or as `1`."""
    key = names.key(text)
    return _TRUTHS.get(key, key)

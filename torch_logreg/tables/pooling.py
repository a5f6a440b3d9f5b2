"""Which levels of a category a model has: those in its rows, with the rare ones pooled."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from torch_logreg.core.errors import listed
from torch_logreg.tables.kinds import Choices
from torch_logreg.terms.columns import MISSING_LEVEL, OTHER_LEVEL, CategoryColumn, Column
from torch_logreg.terms.design import Design


def kept_levels(
    name: str, levels: Sequence[str], counts: np.ndarray, choices: Choices
) -> tuple[CategoryColumn, np.ndarray]:
    """The column, and where each of `levels` and then a missing value stands among its levels."""
    present = {level: n for level, n in zip([*levels, MISSING_LEVEL], counts.tolist()) if n}
    rare = dict.fromkeys(_rare(present, choices))
    rare = rare if len(rare) + (OTHER_LEVEL in present) > 1 else {}  # one alone may keep its name
    kept = [level for level in present if level not in rare]
    kept += [OTHER_LEVEL] * (bool(rare) and OTHER_LEVEL not in kept)
    place = {level: at for at, level in enumerate(kept)}
    places = [place.get(OTHER_LEVEL if x in rare else x, 0) for x in [*levels, MISSING_LEVEL]]
    column = CategoryColumn(name, kept, case_sensitive=choices.case_sensitive, pooled=[*rare])
    return column, np.array(places, np.int32)


def pooled_in_a_fold(design: Design, counts: dict[str, np.ndarray], choices: Choices) -> Design:
    """Levels that are rare in a fold join the pool too. Their columns stay, and are empty."""

    def pooled(column: Column) -> Column:
        if not (isinstance(column, CategoryColumn)):
            return column
        rare = _rare(dict(zip(column.levels, counts[column.name].tolist())), choices)
        return replace(column, pooled=[*column.pooled, *rare])

    return replace(design, table_columns=[*map(pooled, design.columns.values())])


def after_pooling(column: CategoryColumn) -> np.ndarray:
    """The position of the level that each level counts as."""
    places = np.arange(len(column.levels), dtype=np.int32)
    if pooled := set(column.pooled):
        # Where only a fold has a pool, one of its levels lends it a column.
        pool = OTHER_LEVEL if OTHER_LEVEL in column.levels else column.pooled[0]
        places[[level in pooled for level in column.levels]] = column.levels.index(pool)
    return places


def pooling_notices(columns: Iterable[Column], min_count: int | None) -> list[str]:
    categories = (column for column in columns if isinstance(column, CategoryColumn))
    where = listed([f"{len(c.pooled):,} in {c.name}" for c in categories if c.pooled])
    return [f"Levels with under {min_count} rows were pooled as {OTHER_LEVEL}: {where}."] * bool(
        where
    )


def _rare(counts: dict[str, float], choices: Choices) -> list[str]:
    least = choices.min_count or 0
    return [x for x, n in counts.items() if n < least and x not in (MISSING_LEVEL, OTHER_LEVEL)]

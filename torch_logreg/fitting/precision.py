"""The reasons for which float32 products could mislead a fit."""

import torch
from torch import Tensor

from torch_logreg.core.linalg import is_well_conditioned, least_pivot
from torch_logreg.families.curvature import Curvature
from torch_logreg.objective.gram import standardised_gram
from torch_logreg.objective.objective import Objective

_MIN_PIVOT = 2e-6
_MAX_COLUMNS = 4096
_MAX_ROWS, _MAX_WORK = 100_000, 2e9


def exceeds_float32(objective: Objective) -> bool:
    """Beside one outlier, float32 has no digits left for the rest of a column."""
    return objective.outlier_columns is not None or not objective.is_in_float32_range


def has_near_collinear_columns(objective: Objective) -> bool:
    """So alike that float32 cannot tell how the objective curves between them.

    It is judged on a sample. A ridge keeps columns apart, and L1 mostly keeps one of them at zero.
    """
    if not objective.penalty.is_smooth:
        return False
    ridge = objective.penalty.l2[:-1] / objective.family.typical_curvature(objective.totals.mean)
    weak = (ridge < _MIN_PIVOT).nonzero()[:, 0]
    if not 2 <= (count := len(weak)) <= min(_MAX_COLUMNS, objective.rows.count / 2):
        return False
    glimpse = _sample_gram(objective, weak, ridge, 2 * count + 500, low_precision=True)
    if is_well_conditioned(glimpse, torch.float32):
        return False
    # Where a small sample misses a rare level, the other levels look redundant.
    size = max(4 * count, min(int(_MAX_WORK / count**2), _MAX_ROWS))
    return least_pivot(_sample_gram(objective, weak, ridge, size, low_precision=False)) < _MIN_PIVOT


def _sample_gram(
    objective: Objective, columns: Tensor, ridge: Tensor, size: int, low_precision: bool
) -> Tensor:
    rows = objective.rows.sample(size).map_matrix(lambda X: X.select(columns).in_float64())
    blocks = ((b.X, Curvature(ridge.new_ones(len(b), 1))) for b in rows.blocks(1))
    gram = (
        standardised_gram(rows, objective.scaling.select(columns), blocks, low_precision)
        / rows.count
    )
    # Columns have unit variance over all rows. The sample says nothing of one that it has missed.
    is_missed = gram.diagonal()[:-1] - gram[-1, :-1] ** 2 < 1e-3
    gram.diagonal()[:-1].add_(ridge[columns] + is_missed)
    gram[-1, -1] = 1.0  # as it already is, unless there is no intercept
    return gram

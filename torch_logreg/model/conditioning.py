"""Whether columns are so alike that float32 cannot tell how the objective curves between them."""

import torch
from torch import Tensor

from torch_logreg.core.curvature import Curvature
from torch_logreg.core.linalg import least_pivot
from torch_logreg.model.redundancy import is_well_conditioned
from torch_logreg.objective.glm import GlmObjective
from torch_logreg.objective.gram import standardised_gram

_LEAST_PIVOT = 2e-6
_MOST_COLUMNS = 4096
_MOST_ROWS, _MOST_WORK = 100_000, 2e9


def needs_float64(objective: GlmObjective) -> bool:
    """Judged on a sample. A ridge keeps columns apart, and L1 mostly keeps one of them at zero."""
    if objective.rows.like.dtype == torch.float64 or objective.penalty.l1 is not None:
        return False
    ridge = objective.penalty.l2[:-1] / _ordinary_curvature(objective)
    weak = (ridge < _LEAST_PIVOT).nonzero()[:, 0]
    if not 2 <= (count := len(weak)) <= min(_MOST_COLUMNS, objective.rows.count / 2):
        return False
    glimpse = _sample_gram(objective, weak, ridge, 2 * count + 500, rough=True)
    if is_well_conditioned(glimpse, torch.float32):
        return False
    # Where a small sample misses a rare level, the other levels look redundant.
    size = max(4 * count, min(int(_MOST_WORK / count**2), _MOST_ROWS))
    return least_pivot(_sample_gram(objective, weak, ridge, size, rough=False)) < _LEAST_PIVOT


def _sample_gram(
    objective: GlmObjective, columns: Tensor, ridge: Tensor, size: int, rough: bool
) -> Tensor:
    rows = objective.rows.sample(size).map_matrix(lambda X: X.select(columns).in_float64())
    blocks = ((b.X, Curvature(ridge.new_ones(len(b), 1))) for b in rows.blocks(1))
    gram = standardised_gram(rows, objective.scaling.select(columns), blocks, rough) / rows.count
    # Columns have unit variance over all rows. The sample says nothing of one that it has missed.
    is_missed = gram.diagonal()[:-1] - gram[-1, :-1] ** 2 < 1e-3
    gram.diagonal()[:-1].add_(ridge[columns] + is_missed)
    gram[-1, -1] = 1.0  # as it already is, unless there is no intercept
    return gram


def _ordinary_curvature(objective: GlmObjective) -> float:
    """Of a row, where the intercept alone is fitted."""
    family, mean = objective.family, objective.totals.mean[None]
    return float(family.curvature(family.link(mean), mean).diagonal().max())

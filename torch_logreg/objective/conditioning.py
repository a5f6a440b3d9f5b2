"""Whether columns are so alike that float32 cannot tell how the objective curves between them."""

import torch

from torch_logreg.core.curvature import Curvature
from torch_logreg.core.linalg import least_pivot
from torch_logreg.data.rows import Rows
from torch_logreg.objective.glm import GlmObjective
from torch_logreg.objective.gram import standardised_gram

_LEAST_PIVOT = 2e-6
_ROWS_PER_COLUMN = 8
_MOST_COLUMNS = 4096


def needs_float64(objective: GlmObjective) -> bool:
    """Judged on a sample. A ridge keeps columns apart, and L1 keeps them from growing apart."""
    if objective.rows.like.dtype == torch.float64 or objective.penalty.l1 is not None:
        return False
    ridge = objective.penalty.l2[:-1] / _ordinary_curvature(objective)
    weak = (ridge < _LEAST_PIVOT).nonzero()[:, 0]
    if not 2 <= len(weak) <= min(_MOST_COLUMNS, objective.rows.count / 2):
        return False

    sample: Rows = objective.rows.sample(_ROWS_PER_COLUMN * len(weak) + 500)
    sample = sample.map_matrix(lambda X: X.select(weak).in_float64())
    blocks = ((b.X, Curvature(ridge.new_ones(len(b), 1))) for b in sample.blocks(1))
    gram = standardised_gram(sample, objective.scaling.select(weak), blocks) / sample.count
    # Columns have unit variance over all rows. The sample says nothing of one that it has missed.
    is_missed = gram.diagonal()[:-1] - gram[-1, :-1] ** 2 < 1e-3
    gram.diagonal()[:-1].add_(ridge[weak] + is_missed)
    gram[-1, -1] = 1.0  # as it already is, unless there is no intercept
    return least_pivot(gram) < _LEAST_PIVOT


def _ordinary_curvature(objective: GlmObjective) -> float:
    """Of a row, where the intercept alone is fitted."""
    family, mean = objective.family, objective.totals.mean[None]
    return float(family.curvature(family.link(mean), mean).diagonal().max())

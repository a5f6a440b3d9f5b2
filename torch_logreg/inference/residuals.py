"""Each row's residual, of the target less its prediction. With classes it has no sign."""

import torch
from torch import Tensor

from torch_logreg.core.errors import InputError
from torch_logreg.data.rows import Block
from torch_logreg.data.soft_labels import as_shares
from torch_logreg.families.base import Family

KINDS = "pearson", "deviance", "response"


def residuals(family: Family, block: Block, z: Tensor, kind: str) -> Tensor:
    """(n,), for one copy of each row. A row of several trials counts as all of them."""
    if not family.has_mean:
        raise InputError(
            f"Residuals need a mean for each row, which the {family.name} family lacks."
        )
    mean, trials = family.mean(z), 1.0 if block.trials is None else block.trials
    y = as_shares(block.y, mean.shape[1])
    if kind == "deviance":
        squares = trials * family.deviance(z, block.y)
    elif kind == "pearson":
        variance = mean if mean.shape[1] > 1 else family.variance(z)
        squares = trials * torch.where(y == mean, 0.0, (y - mean) ** 2 / variance)
    else:
        squares = (y - mean) ** 2
    size = squares.sum(1).clamp_min(0).sqrt()
    return size if mean.shape[1] > 1 else size.copysign((y - mean)[:, 0])

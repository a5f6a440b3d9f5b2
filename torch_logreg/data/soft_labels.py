"""Targets with a column for each class: soft labels, and several labels to a row."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from torch_logreg.core.errors import InputError
from torch_logreg.data.convert import as_tensor
from torch_logreg.data.labels import IGNORE_INDEX, IndexedLabels
from torch_logreg.data.rows import Block
from torch_logreg.families.base import Family
from torch_logreg.families.multilabel import MultiLabel
from torch_logreg.families.registry import AUTO

if TYPE_CHECKING:
    from torch_logreg.data.outcome import TargetSettings

_ROUNDING_OF_A_SUM = 0.02  # as of a softmax in bfloat16


def is_matrix(y: Any) -> bool:
    shape: Any = np.shape(y[:1]) if isinstance(y, list | tuple) else getattr(y, "shape", ())
    return len(shape) == 2 and shape[1] > 1


def as_matrix_of_labels(y: Any) -> Tensor:
    return as_tensor(y.toarray() if hasattr(y, "toarray") else y, "y")


def read_shares(
    y: Any, target: "TargetSettings", n_rows: int, kept: Tensor | None
) -> Tensor | None:
    """The kept rows' (n, K) probabilities, if that is what y holds."""
    family = target.family
    takes_shares = isinstance(family, str) or family.takes_shares
    if is_matrix(y):
        if family == AUTO or not takes_shares:
            raise InputError(
                f"y needs one label for each row, but has shape {np.shape(y)}. For soft labels "
                "set the family to multinomial, and for several labels to multilabel."
            )
    elif isinstance(family, MultiLabel):
        raise InputError("A multilabel target needs a 0/1 column for each of two or more labels.")
    elif not (takes_shares and target.reads_one_share and _is_float(y)):
        return None

    if len(shares := as_matrix_of_labels(y)) != n_rows:
        raise InputError(f"X has {n_rows:,} rows but y has {len(shares):,}.")
    shares = shares.reshape(n_rows, -1)
    shares = shares if kept is None else shares[kept.to(shares.device)]
    shares = shares.to("cpu" if shares.is_mps else shares.device).to(torch.float64, copy=True)
    is_outside = ~((shares >= 0) & (shares <= 1))
    if shares.shape[1] == 1:  # numbers that are no shares are two classes' labels
        is_soft = not is_outside.any() and shares.frac().any()
        return torch.cat([1 - shares, shares], 1) if is_soft else None

    def given_row(mask: Tensor) -> tuple[int, int]:
        row = int(mask.any(1).nonzero()[0])
        return row, row if kept is None else int(kept[row])

    if is_outside.any():
        row, named = given_row(is_outside)
        value = float(shares[row][is_outside[row]][0])
        hint = " Only a whole row can be ignored." * (value == IGNORE_INDEX)
        raise InputError(f"y is {value:g} in row {named}; its values must lie from 0 to 1.{hint}")
    if isinstance(family, MultiLabel):
        return shares.contiguous()
    totals = shares.sum(1, keepdim=True)
    if (is_off := (totals - 1).abs() > _ROUNDING_OF_A_SUM).any():
        row, named = given_row(is_off)
        raise InputError(
            f"Row {named} of y adds up to {float(totals[row]):g}, and probabilities of classes add "
            "up to 1. For several labels to a row, set the family to multilabel."
        )
    return (shares / totals).contiguous()


def as_shares(y: Tensor, classes: int) -> Tensor:
    """A family's targets as they are, unless they are indices, which become one-hot."""
    if y.is_floating_point():
        return y
    return (y == torch.arange(classes, device=y.device)).double()


def smoothed(amount: float, family: Family, block: Block) -> Block:
    """Label smoothing: a share of each target is spread evenly over the outcomes."""
    outcomes = family.outputs if family.is_shift_invariant else 2
    return replace(block, y=as_shares(block.y, outcomes) * (1 - amount) + amount / outcomes)


def _is_float(y: Any) -> bool:
    if isinstance(y, Tensor):
        return y.is_floating_point()
    return (
        not np.ma.is_masked(y)
        and not isinstance(y, IndexedLabels)
        and np.asarray(y).dtype.kind == "f"
    )

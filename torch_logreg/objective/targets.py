"""Totals over the targets, which need no features."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from torch_logreg.data.rows import Block, Rows
from torch_logreg.families.base import Family


@dataclass(frozen=True)
class TargetTotals:
    weight: float  # what the objective's mean divides by
    observations: float  # the sum of row weights times trials, without class weights
    frequency: float  # the sum of row weights
    mean: Tensor  # of y, or each class's share
    variance: float  # of y, where logits are in its units
    mean_offset: Tensor
    has_offset: bool
    saturated_loss: float  # mean over rows, as is the next
    log_base_measure: float

    @staticmethod
    def of(rows: Rows, family: Family, chunks: Iterator[Block] | None = None) -> "TargetTotals":
        """`chunks` is a pass over the rows that is being made anyway."""
        scalars, target, offset = rows.total(_sums(c, family) for c in chunks or rows.chunks())
        weight, observations, frequency, saturated_loss, log_base_measure, offsets = (
            scalars.tolist()
        )
        mean, variance = target / weight, 0.0
        if family.has_units:
            squares = ((chunk.weighted_sum((chunk.y - mean) ** 2),) for chunk in rows.chunks())
            variance = float(rows.total(squares)[0]) / weight
        return TargetTotals(
            weight,
            observations,
            frequency,
            mean,
            variance,
            offset / weight,
            bool(offsets),
            saturated_loss / weight,
            log_base_measure / weight,
        )


def _sums(chunk: Block, family: Family) -> tuple[Tensor, Tensor, Tensor]:
    y, weight, frequency, trials = chunk.y, chunk.weight, chunk.frequency, chunk.trials
    scalars = torch.zeros(6, dtype=torch.float64, device=y.device)
    scalars[:3] = len(chunk)
    if weight is not None:
        scalars[0] = weight.sum()
    if frequency is not None:
        scalars[1:3] = frequency.sum()
    if trials is not None:
        scalars[1] = (trials if frequency is None else trials * frequency).sum()
    for at, term in enumerate(
        [family.saturated_loss(y, trials), family.log_base_measure(y, trials)]
    ):
        if term is not None:
            scalars[3 + at] = chunk.weighted_sum(term)

    if y.is_floating_point():
        target = (y if weight is None else y * weight).sum(0)
    else:
        classes = family.outputs + len(family.own_names)
        target = torch.bincount(y[:, 0], None if weight is None else weight[:, 0], classes)
    offset = scalars.new_zeros(family.outputs)
    if chunk.offset is not None:
        scalars[5] = 1
        offset = (chunk.offset if weight is None else chunk.offset * weight).sum(0)
    return scalars, target, offset

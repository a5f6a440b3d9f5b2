"""The gradient on each shuffled minibatch in turn, for stochastic gradient descent."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import repeat

import torch
from torch import Tensor

from torch_logreg.data.rows import Block
from torch_logreg.objective.objective import Objective
from torch_logreg.objective.passes.choice import fastest_passes

Gradient = Callable[[Tensor], Tensor]  # of the loss and the ridge, at theta

_SLAB_VALUES = 2**17  # that are standardised at a time, and still in cache when they are used


def minibatch_gradients(
    objective: Objective, size: int, generator: torch.Generator
) -> Iterator[Gradient]:
    rows, size = objective.rows, min(size, objective.rows.count)
    # Dividing by a batch's expected weight, not its own, keeps its gradient unbiased.
    weight = objective.totals.weight * size / rows.count
    per_slab = _SLAB_VALUES // (size * (rows.like.shape[1] + 1))
    if rows.ranks.joined or not per_slab:
        for batch in rows.batches(size, generator):
            # A family's own parameters are set after each epoch, from all the rows.
            sums = fastest_passes(batch, objective.family.fixed(), objective.scaling)
            own = replace(objective, sums=sums, totals=replace(objective.totals, weight=weight))
            yield partial(_general_gradient, own)
        return

    # A small batch's time goes on calls and not on sums, so many are made ready together.
    for slab in rows.batches(size * per_slab, generator):
        block = next(slab.chunks())
        objective.count_pass(len(block) / rows.count)
        for parts in _standardised_batches(objective, block, size, weight):
            yield partial(_gradient, objective, *parts)


def _gradient(
    objective: Objective,
    x: Tensor,
    y: Tensor,
    share: Tensor,
    offset: Tensor | None,
    theta: Tensor,
) -> Tensor:
    z = torch.nn.functional.linear(x, theta, offset)
    residual = objective.family.residual(z, y) * share
    return torch.addmm(objective.ridge_gradient(theta), residual.T, x)


def _general_gradient(batch: Objective, theta: Tensor) -> Tensor:
    return batch.evaluate(theta).gradient


def _standardised_batches(
    objective: Objective, block: Block, size: int, weight: float
) -> Iterator[tuple[Tensor, Tensor, Tensor, Tensor | None]]:
    x = objective.scaling.standardise(block.X.dense())
    shares = (x.new_ones(len(x), 1) if block.weight is None else block.weight) / weight
    offsets = repeat(None) if block.offset is None else block.offset.split(size)
    return zip(x.split(size), block.y.split(size), shares.split(size), offsets)

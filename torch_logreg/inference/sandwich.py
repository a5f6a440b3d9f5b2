"""The middle of a sandwich, `inverse(X'WX) @ meat @ inverse(X'WX)`, for theta flattened.

The meat is the spread of the rows' scores, so the sandwich holds even where the model's variance
is wrong. See White (1980), MacKinnon and White (1985), and Cameron, Gelbach and Miller (2011).
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from torch_logreg.core.hashing import mixed
from torch_logreg.data.matrix import Matrix
from torch_logreg.data.rows import Block
from torch_logreg.data.scaling import standardised_blocks
from torch_logreg.families.curvature import Curvature
from torch_logreg.inference.leverage import Leverage
from torch_logreg.objective.objective import Objective

_MAX_HELD_SCORES = 2**25  # the clusters' sums that one pass over the rows gathers


def hc0_meat(objective: Objective, theta: Tensor) -> Tensor:
    family = objective.family
    if len(theta) > 1 or family.own_names:
        return _by_rows(objective, theta, lambda block, x, z: family.residual(z, block.y))

    def squared_scores(block: Block, z: Tensor) -> Curvature:
        return Curvature(family.residual(z, block.y) ** 2 * _squared_weight(block))

    return objective.sums.hessian(theta, squared_scores)


def hc3_meat(objective: Objective, theta: Tensor, bread: Tensor) -> Tensor:
    """Each residual is divided by one less its leverage."""

    def residual(block: Block, x: Tensor, z: Tensor) -> Tensor:
        own = bread[: theta.numel(), : theta.numel()].contiguous()
        return Leverage.of(objective.family, block, x, z, own).deleted_residual

    return _by_rows(objective, theta, residual)


def clustered_meat(objective: Objective, theta: Tensor, ways: int) -> tuple[Tensor, list[int]]:
    """And the numbers of clusters. Two ways count their intersection twice, so it is taken off."""
    keys: list[Callable[[Tensor], Tensor]] = [lambda ids: ids[:, 0]]
    if ways == 2:
        keys += [lambda ids: ids[:, 1], lambda ids: mixed(mixed(ids[:, 0]) + ids[:, 1])]
    meats, counts = zip(*(_one_way(objective, theta, key) for key in keys))
    return meats[0] if ways == 1 else meats[0] + meats[1] - meats[2], list(counts)


def without_negative_variances(matrix: Tensor) -> Tensor:
    """A two-way matrix is a difference. Where that spoils it, its negative part is left out."""
    values, vectors = torch.linalg.eigh(matrix)
    return (vectors * values.clamp_min(0)) @ vectors.T


def _squared_weight(block: Block) -> Tensor | float:
    # A row of frequency f stands for f rows, each with a share of its weight.
    weight = 1.0 if block.weight is None else block.weight**2
    return weight if block.frequency is None else weight / block.frequency


def _by_rows(
    objective: Objective, theta: Tensor, residual: Callable[[Block, Tensor, Tensor], Tensor]
) -> Tensor:
    def outer(block: Block, x: Tensor) -> tuple[Tensor]:
        z = block.with_offset(x @ theta.T)
        scores = (residual(block, x, z)[:, :, None] * x[:, None]).flatten(1)
        scores = torch.cat([scores, _own_scores(objective, block, z)], 1)
        return (scores.T @ (scores * _squared_weight(block)),)

    blocks = standardised_blocks(objective.rows, objective.scaling, len(theta) ** 2)
    return objective.rows.total(outer(block, x) for block, x in blocks)[0]


def _one_way(
    objective: Objective, theta: Tensor, key: Callable[[Tensor], Tensor]
) -> tuple[Tensor, int]:
    rows = objective.rows

    def keys_of(block: Block) -> Tensor:
        ids = block.y.new_zeros(len(block), 2) if block.cluster is None else block.cluster
        return key((ids.double() + 0.0).view(torch.int64)).contiguous()

    # NumPy sorts several times faster than torch.
    each = (
        np.unique(keys_of(chunk).cpu().numpy(), return_counts=True)[0] for chunk in rows.chunks()
    )
    clusters = torch.from_numpy(rows.merge(each, np.union1d)).to(theta.device)
    count, size, n_own = len(clusters), theta.numel(), len(objective.family.own_names)
    meat = theta.new_zeros(size + n_own, size + n_own)
    for some in clusters.split(max(_MAX_HELD_SCORES // theta.numel(), 1)):
        sums, own_sums = theta.new_zeros(len(some), *theta.shape), theta.new_zeros(len(some), n_own)
        for block, z in rows.ranks.working(objective.sums.logits(theta)):
            place = torch.searchsorted(some, own := keys_of(block)).clamp_max(len(some) - 1)
            weight = block.weights * (some[place] == own)[:, None]
            _add_scores(sums, place, objective.family.residual(z, block.y) * weight, block.X)
            own_sums.index_add_(0, place, _own_scores(objective, block, z) * weight)
        sums, own_sums = rows.total([(sums, own_sums)])
        scores = torch.cat([sums.flatten(1), own_sums], 1) if n_own else sums.flatten(1)
        meat.addmm_(scores.T, scores)
    for _ in range(2):  # once for its columns, once for its rows
        of_theta = objective.scaling.pull_back(meat[:, :size].unflatten(1, theta.shape)).flatten(1)
        meat = torch.cat([of_theta, meat[:, size:]], 1).T
    return meat * (count / (count - 1) if count > 1 else torch.nan), count


def _own_scores(objective: Objective, block: Block, z: Tensor) -> Tensor:
    """Zeros for parameters that were given, and not estimated."""
    scores = objective.sums.own_scores(block, z)
    return torch.nn.functional.pad(scores, (0, len(objective.family.own_names) - scores.shape[1]))


def _add_scores(sums: Tensor, place: Tensor, residual: Tensor, X: Matrix) -> None:
    """`sums` has shape (clusters, k, d + 1), and `place` says which cluster each row is in."""
    _, outputs, width = sums.shape
    if not X.sparse:
        x = torch.nn.functional.pad(X.dense(), (0, 1), value=1.0)
        for k in range(outputs):
            sums[:, k].index_add_(0, place, residual[:, k, None] * x)
        return
    row, column, values = X.nonzero()
    for k in range(outputs):
        starts = (place * outputs + k) * width
        sums.view(-1).index_add_(0, starts[row] + column, residual[row, k] * values)
        sums.view(-1).index_add_(0, starts + width - 1, residual[:, k])

"""Columns that are linear combinations of the intercept and the columns before them."""

import torch
from torch import Tensor

from torch_logreg.core.curvature import Curvature
from torch_logreg.core.linalg import least_pivot
from torch_logreg.data.rows import Block, Rows
from torch_logreg.model.problem import Problem
from torch_logreg.objective.gram import spread, standardised_gram

MOST_COLUMNS = 4096  # beyond this, only repeated columns are looked for

# R's tolerance, on the share of a column's norm that the earlier columns leave unexplained.
_TOLERANCE = 1e-7
# A Gram matrix holds that share squared, and below this cannot be trusted with it.
_DOUBTFUL = {torch.float64: 1e-7, torch.float32: 1e-4}


def is_well_conditioned(matrix: Tensor, dtype: torch.dtype) -> bool:
    return least_pivot(matrix) > _DOUBTFUL[dtype]


def find_redundant(problem: Problem) -> Tensor:
    """A mask of the redundant columns, constant ones included."""
    precise = problem.rows.map_matrix(lambda X: X.in_float64())
    if len(problem.constant) > MOST_COLUMNS:
        return problem.constant | _repeated(problem, precise)
    gram = _gram(problem, problem.rows)
    if is_well_conditioned(gram, problem.rows.like.dtype):
        return problem.constant
    if problem.rows.like.dtype != torch.float64:
        gram = _gram(problem, precise)
    return problem.constant | _eliminate(problem, precise, gram)


def _weights(block: Block) -> Tensor:
    return torch.ones_like(block.y, dtype=torch.float64) if block.weight is None else block.weight


def _gram(problem: Problem, rows: Rows) -> Tensor:
    """Of the standardised columns, with the intercept moved to the front."""
    blocks = ((block.X, Curvature(_weights(block))) for block in rows.blocks(1))
    gram = standardised_gram(rows, problem.scaling, blocks) / problem.totals.weight
    gram.diagonal()[:-1].masked_fill_(problem.constant, 1.0)
    gram[-1, -1] = 1.0  # as it already is, unless there is no intercept
    return gram.roll((1, 1), (0, 1))


def _eliminate(problem: Problem, rows: Rows, gram: Tensor) -> Tensor:
    """Cholesky's method in column order, passing over each column that adds nothing."""
    factor = torch.zeros_like(gram)
    redundant, rank = [], problem.scaling.has_intercept - 1
    constant = [False, *problem.constant.tolist()]
    for j in range(len(gram)):
        column = gram[j:, j] - factor[j:, :j] @ factor[j, :j]
        if constant[j] or rank == rows.count:
            column[0] = 0.0
        elif column[0] < _DOUBTFUL[torch.float64]:
            combination = torch.zeros_like(gram[0])
            earlier = torch.linalg.solve_triangular(
                factor[:j, :j].T, factor[j, :j, None], upper=True
            )
            combination[:j], combination[j] = -earlier[:, 0], 1.0
            column[0] = _unexplained(problem, rows, combination.roll(-1))
        redundant.append(bool(column[0] == 0))
        if redundant[-1]:
            factor[j, :j], factor[j, j] = 0.0, 1.0
        else:
            factor[j:, j] = column / column[0].sqrt()
            rank += 1
    return torch.tensor(redundant[1:], dtype=torch.bool, device=gram.device)


def _unexplained(problem: Problem, rows: Rows, combination: Tensor) -> float:
    """The mean square of a combination of columns, from the rows; zero if it is only rounding."""
    slopes, intercept = problem.scaling.unscale(combination[None])
    parts = ((b.weighted_sum((b.X.product(slopes) + intercept) ** 2),) for b in rows.blocks(1))
    square = float(rows.total(parts)[0]) / problem.totals.weight
    epsilon = min(torch.finfo(problem.dtype).eps, torch.finfo(torch.float32).eps)
    rounding = epsilon * float(slopes.abs() @ problem.columns.mean.hypot(problem.columns.std))
    return square if square > max(_TOLERANCE, rounding) ** 2 else 0.0


def _repeated(problem: Problem, rows: Rows) -> Tensor:
    """Columns that equal an earlier one in other units, found by random projection."""
    generator = torch.Generator().manual_seed(0)

    def projections(block: Block) -> tuple[Tensor]:
        noise = torch.randn(len(block), 2, generator=generator, dtype=torch.float64)
        return (spread(block.X, noise.to(block.y.device)),)

    summed = rows.total(map(projections, rows.blocks(2)))[0]
    marks = problem.scaling.pull_back(summed)[:, :-1].abs()
    order = marks[0].argsort()
    differs = (marks[:, order].diff().abs() > 1e-10 * marks[:, order[1:]]).any(0)
    group = torch.nn.functional.pad(differs.cumsum(0), (1, 0))
    first = order.clone().scatter_reduce_(0, group, order, "amin", include_self=False)
    return torch.zeros_like(problem.constant).scatter_(0, order, order != first[group])

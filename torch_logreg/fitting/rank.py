"""Columns that are linear combinations of the intercept and the columns before them."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from torch_logreg.core.linalg import MIN_TRUSTED_PIVOT, is_well_conditioned
from torch_logreg.data.indicators import MAX_DENSE_COLUMNS, Category
from torch_logreg.data.rows import Block, Rows
from torch_logreg.families.curvature import Curvature
from torch_logreg.fitting.problem import Problem
from torch_logreg.objective.gram import arrow_gram, rmatvec, standardised_gram

# R's tolerance, on the share of a column's norm that the earlier columns leave unexplained.
_TOLERANCE = 1e-7


def find_redundant(problem: Problem) -> Tensor:
    """A mask of the redundant columns, constant ones included."""
    precise = problem.rows.map_matrix(lambda X: X.in_float64())
    if problem.category is not None:
        return problem.constant | _beside_a_category(problem, precise, problem.category)
    if not is_rank_exact(problem):
        return problem.constant | _repeated(problem, precise)

    gram = _gram(problem, problem.rows)
    dtype = problem.rows.like.dtype
    if is_well_conditioned(gram, dtype) and gram.diagonal().min() > MIN_TRUSTED_PIVOT[dtype]:
        return problem.constant
    if problem.rows.like.dtype != torch.float64:
        gram = _gram(problem, precise)
    unexplained, redundant = partial(_unexplained, problem, precise), problem.constant.clone()
    room = precise.count + 1 - _has_a_constant(problem)
    redundant[[j for j, _ in _eliminate(gram, problem.constant, room, unexplained)]] = True
    return redundant


def is_rank_exact(problem: Problem) -> bool:
    """Otherwise there are so many columns that only repeated ones are looked for."""
    return len(problem.constant) <= MAX_DENSE_COLUMNS or problem.category is not None


def _has_a_constant(problem: Problem) -> bool:
    return problem.scaling.has_intercept or problem.family.absorbs_intercept


def _even(problem: Problem, block: Block) -> Curvature:
    """What the rows can tell apart. Strata tell nothing of a column that is constant in each."""
    if block.stratum is None:
        return Curvature(block.weights)
    return problem.family.even_curvature(block.weights > 0, block.y).weighted(block.weight)


def _gram(problem: Problem, rows: Rows) -> Tensor:
    """Of the standardised columns, with the intercept moved to the front."""
    # A family that absorbs the intercept still makes a constant combination redundant.
    scaling = replace(problem.scaling, has_intercept=_has_a_constant(problem))
    blocks = ((block.X, _even(problem, block)) for block in rows.blocks(1))
    gram = standardised_gram(rows, scaling, blocks) / problem.totals.weight
    gram.diagonal()[:-1].masked_fill_(scaling.multiplier == 0, 1.0)
    gram[-1, -1] = 1.0  # as it already is, unless there is no intercept
    return gram.roll((1, 1), (0, 1))


def _eliminate(
    gram: Tensor, constant: Tensor, max_rank: int, unexplained: Callable[[Tensor], float]
) -> Iterator[tuple[int, Tensor | None]]:
    """Cholesky's method in column order, passing over each column that adds nothing.

    Yields each such column, and the combination that vanishes, with the intercept last. Past
    `max_rank` every column is one, and no combination is worked out.
    """
    factor, rank = torch.zeros_like(gram), 0
    for j, is_constant in enumerate([False, *constant.tolist()]):
        column, combination = gram[j:, j] - factor[j:, :j] @ factor[j, :j], None
        if is_constant or rank == max_rank:
            column[0] = 0.0
        elif column[0] < MIN_TRUSTED_PIVOT[torch.float64]:
            combination = torch.zeros_like(gram[0])
            earlier = torch.linalg.solve_triangular(
                factor[:j, :j].T, factor[j, :j, None], upper=True
            )
            combination[:j], combination[j] = -earlier[:, 0], 1.0
            column[0] = unexplained(combination := combination.roll(-1))
        if column[0] == 0:
            factor[j, :j], factor[j, j] = 0.0, 1.0
            yield j - 1, combination
        else:
            factor[j:, j] = column / column[0].sqrt()
            rank += 1


def _beside_a_category(problem: Problem, rows: Rows, category: Category) -> Tensor:
    """The indicators' Gram matrix is diagonal, so eliminating them first leaves a small one."""
    idle, weight = problem.scaling.idle, problem.totals.weight
    blocks = ((block.X, Curvature(block.weights / weight)) for block in rows.blocks(1))
    gram = arrow_gram(rows, problem.scaling, blocks, category)
    gram.blocks.add_(idle[category.run, None, None])
    gram.rest.diagonal().add_(idle[category.others])
    if is_well_conditioned(gram, torch.float64):
        return problem.constant

    def with_indicators(combination: Tensor) -> Tensor:
        return gram.completed(combination[:, None])[:, 0]

    def unexplained(combination: Tensor) -> float:
        return _unexplained(problem, rows, with_indicators(combination))

    left, constant = gram.schur_complement, problem.constant[category.others[:-1]]
    found = _eliminate(left.roll((1, 1), (0, 1)), constant, len(left), unexplained)
    vanishing = [with_indicators(c)[:-1] for _, c in found if c is not None]
    return _last_columns(torch.stack(vanishing)) if vanishing else problem.constant


def _last_columns(vanishing: Tensor) -> Tensor:
    """A mask of the columns at which combinations of these rows end, by Gaussian elimination."""
    last = torch.zeros_like(vanishing[0], dtype=torch.bool)
    for at, row in enumerate(vanishing):
        pivot = int((row.abs() > 10 * _TOLERANCE * row.abs().max()).nonzero()[-1])
        later, last[pivot] = vanishing[at + 1 :], True
        touched = later[:, pivot].abs() > _TOLERANCE**2
        later[touched] -= later[touched, pivot, None] * (row / row[pivot])
    return last


def _unexplained(problem: Problem, rows: Rows, combination: Tensor) -> float:
    """The mean square of a combination of columns, from the rows; zero if it is only rounding."""
    scaling = replace(problem.scaling, has_intercept=_has_a_constant(problem))
    slopes, intercept = scaling.unscale(combination[None])
    values = ((b, b.X.product(slopes) + intercept) for b in rows.blocks(1))
    # What the curvature leaves of them is squared, so that rounding is squared too.
    parts = (((_even(problem, b).times(z) ** 2 / b.weights).sum(),) for b, z in values)
    square = float(rows.total(parts)[0]) / problem.totals.weight
    epsilon = min(torch.finfo(problem.dtype).eps, torch.finfo(torch.float32).eps)
    rounding = epsilon * float(slopes.abs() @ problem.columns.mean.hypot(problem.columns.std))
    return square if square > max(_TOLERANCE, rounding) ** 2 else 0.0


def _repeated(problem: Problem, rows: Rows) -> Tensor:
    """Columns that equal an earlier one in other units, found by random projection."""
    generator = torch.Generator().manual_seed(0)

    def projections(block: Block) -> tuple[Tensor]:
        noise = torch.randn(len(block), 2, generator=generator, dtype=torch.float64)
        return (rmatvec(block.X, noise.to(block.y.device)),)

    summed = rows.total(map(projections, rows.blocks(2)))[0]
    marks = problem.scaling.pull_back(summed)[:, :-1].abs()
    order = marks[0].argsort()
    differs = (marks[:, order].diff().abs() > 1e-10 * marks[:, order[1:]]).any(0)
    group = torch.nn.functional.pad(differs.cumsum(0), (1, 0))
    first = order.clone().scatter_reduce_(0, group, order, "amin", include_self=False)
    return torch.zeros_like(problem.constant).scatter_(0, order, order != first[group])

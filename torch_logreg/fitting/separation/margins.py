"""What a Newton step does to each row's margin, which shows whether the estimate exists.

With the exact step, each residual r plus its predicted change sums against X to zero. If the step
moves no margin by as much as one, those corrected residuals all keep their signs, and by Stiemke's
lemma no direction can then raise a margin without lowering another: the estimate exists. Where it
does not, the steps settle on such a direction, and go on raising some margins by one or more.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from torch_logreg.core.arrow import ArrowMatrix
from torch_logreg.core.linalg import Symmetric
from torch_logreg.data.rows import Block
from torch_logreg.families.curvature import Curvature
from torch_logreg.objective.hessian import Hessian
from torch_logreg.objective.objective import Objective

_GROWING = 0.05  # well under one, to allow for families with thinner tails
_STILL = 1e-6
_SATURATED = 1e-9  # a probability so small that the Hessian may have lost sight of it
_NULL_EIGENVALUE = 1e-11
_MAX_PROGRAMME_ROWS = 5000


@dataclass(frozen=True)
class Margins:
    all_positive: bool  # complete separation
    move: float  # the most that the step moves a margin
    receding: bool  # it raises some margins and leaves all the others where they are
    saturated: bool
    too_short_to_separate: bool  # the move, for this family

    @property
    def settled(self) -> bool:
        return self.move < _GROWING


def read_margins(objective: Objective, theta: Tensor, step: Tensor) -> Margins:
    growth_in = objective.sums.margins_along(theta, step)

    def largest(block: Block, z: Tensor) -> Tensor:
        if not len(block):
            return z.new_full((5,), -torch.inf, dtype=torch.float64)
        margins = _margins(objective, block, z)
        raised = growth_in(block)
        growth = raised.nan_to_num(0.0)
        stray = torch.where(growth < _GROWING, growth.abs(), 0.0)
        findings: tuple[Tensor, ...]
        findings = -margins.nan_to_num(1.0), -raised.nan_to_num(1.0), growth.abs(), stray
        findings += (-objective.family.rival_probabilities(z, block.y),)
        return torch.stack([finding.max().double() for finding in findings])

    parts = (largest(block, z) for block, z in objective.sums.logits(theta))
    found = objective.rows.merge(parts, torch.maximum).tolist()
    worst_margin, worst_growth, move, stray, certainty = found
    receding = move >= _GROWING and stray < _STILL
    all_positive = worst_margin < 0 or worst_growth <= -_GROWING
    least_move = 0.5 if objective.family.is_canonical else _GROWING
    return Margins(all_positive, move, receding, certainty > -_SATURATED, move < least_move)


def separates_completely(objective: Objective, theta: Tensor) -> bool:
    def lacking(block: Block, z: Tensor) -> tuple[Tensor]:
        return ((_margins(objective, block, z) <= 0).sum(),)

    return not objective.rows.total(lacking(b, z) for b, z in objective.sums.logits(theta))[0]


def lifts_a_margin(objective: Objective, theta: Tensor, part: Tensor) -> bool:
    """Whether a `part` of theta raises some margin by more than one, and a tenth of its size."""

    growth_in = objective.sums.margins_along(theta, part)

    def lifted(block: Block, z: Tensor) -> tuple[Tensor]:
        least = (_margins(objective, block, z).abs() / 10).clamp_min(1.0)
        return ((growth_in(block) > least).sum(),)

    return bool(objective.rows.total(lifted(b, z) for b, z in objective.sums.logits(theta))[0])


def undetermined_columns(objective: Objective, theta: Tensor, step: Tensor) -> tuple[Tensor, bool]:
    """A mask of the columns, intercept last, that the rows still in doubt do not pin down.

    Also whether that is proved; otherwise it may hold too many.
    """

    decided, even = _decided(objective, theta, step), objective.family.even_curvature

    def in_doubt(block: Block, z: Tensor) -> Curvature:
        grows, is_saturated = decided(block, z)
        return even(~(grows | is_saturated), block.y)

    remaining = Hessian(objective, theta).formed(rule=in_doubt)
    # A column that is left uncentred is judged on its own scale in these rows, however small.
    centred = torch.nn.functional.pad(objective.scaling.centre != 0, (0, 1)).repeat(len(theta))
    variance = remaining.diagonal().maximum(1e-6 * centred)
    unit = torch.where(variance > 0, variance.rsqrt(), 1.0)
    free, alone = _null_space(remaining, unit, _columns_of_unproven_rows(objective, theta, step))
    if free.numel():
        # Keep the directions that the decided rows do see; the rest is mere collinearity.
        whole = Hessian(objective, theta).formed(
            rule=lambda b, z: even(torch.ones_like(z).bool(), b.y)
        )
        seen, rotation = torch.linalg.eigh((free.T * unit) @ (whole @ (free * unit[:, None])))
        free = free @ rotation[:, seen > 100 * _NULL_EIGENVALUE]
    is_proved = True
    if free.numel():
        basis = _unblocked(objective, theta, step, (free.T * unit).reshape(-1, *theta.shape))
        free, is_proved = (free, False) if basis is None else (free @ basis, True)

    directions = free.T.reshape(-1, *theta.shape)
    mask = directions.square().sum((0, 1)) > 1e-8
    mask[alone] = True
    slopes, intercept = objective.scaling.to_coefficients(directions * unit.view(theta.shape))
    size = slopes.abs() @ objective.scaling.centre.abs()
    mask[-1] = (intercept.abs() > 1e-6 * size.amax(1, keepdim=True) + 1e-9).any()
    return mask, is_proved


def _decided(
    objective: Objective, theta: Tensor, step: Tensor
) -> Callable[[Block, Tensor], tuple[Tensor, Tensor]]:
    """For a block: the margins that the step is seen to raise; and the others that look certain."""
    growth_in = objective.sums.margins_along(theta, step)

    def of(block: Block, z: Tensor) -> tuple[Tensor, Tensor]:
        grows = growth_in(block) > _GROWING
        return grows, ~grows & (objective.family.rival_probabilities(z, block.y) < _SATURATED)

    return of


def _columns_of_unproven_rows(objective: Objective, theta: Tensor, step: Tensor) -> Tensor:
    decided = _decided(objective, theta, step)

    def sums(block: Block, z: Tensor) -> tuple[Tensor]:
        is_unproven = decided(block, z)[1].any(1, keepdim=True)
        return (block.X.transposed_product(is_unproven.double(), squared=True)[0],)

    return objective.rows.total(sums(b, z) for b, z in objective.sums.logits(theta))[0] > 0


def _null_space(matrix: Symmetric, unit: Tensor, doubtful: Tensor) -> tuple[Tensor, Tensor]:
    """An orthonormal basis, for coefficients in these units.

    Indicators that are free each by itself are left out of it and listed, unless `doubtful`.
    """
    if not isinstance(matrix, ArrowMatrix):
        values, vectors = torch.linalg.eigh(matrix * unit * unit[:, None])
        return vectors[:, values < _NULL_EIGENVALUE], unit[:0].long()
    matrix = matrix.with_null_blocks(_NULL_EIGENVALUE)
    own = unit.view(matrix.outputs, -1)[:, matrix.others].ravel()
    rest = _null_space(matrix.schur_complement, own, doubtful)[0]
    level, coefficients = matrix.null_in_blocks()
    is_doubtful = doubtful[matrix.run][level]
    singly = matrix.along_indicators(level[is_doubtful], coefficients[is_doubtful])
    vectors = torch.cat([matrix.completed(rest * own[:, None]), singly], 1)
    return torch.linalg.qr(vectors / unit[:, None]).Q, level[~is_doubtful] + matrix.run.start


def _unblocked(
    objective: Objective, theta: Tensor, step: Tensor, directions: Tensor
) -> Tensor | None:
    """An orthonormal basis of the combinations of `directions` that can be followed for ever.

    A row can look decided merely because it is predicted with near-certainty, and still block a
    direction. A linear programme over such rows tells which do; None if it could not be solved.
    Margins that the step raises block nothing, since any multiple of it can be added.
    """

    decided = _decided(objective, theta, step)
    along = [objective.sums.margins_along(theta, direction) for direction in directions]

    def constraints(block: Block, z: Tensor) -> Tensor:
        is_unproven = decided(block, z)[1]
        if not len(rows := is_unproven.any(1).nonzero()[:, 0]):
            return torch.zeros(0, len(directions), dtype=torch.float64, device="cpu")
        if block.stratum is None:  # otherwise a row's margin needs the rest of its stratum
            block, is_unproven = block.take(rows), is_unproven[rows]
        moves = torch.stack([growth_in(block)[is_unproven] for growth_in in along], 1)
        return moves[moves.abs().amax(1) > 1e-6][: _MAX_PROGRAMME_ROWS + 1].cpu()

    parts = (constraints(block, z) for block, z in objective.sums.logits(theta))
    moves = objective.rows.merge(parts, lambda a, b: torch.cat([a, b])[: _MAX_PROGRAMME_ROWS + 1])
    m, q = moves.shape
    if not m:
        return torch.eye(q, dtype=theta.dtype, device=theta.device)
    if m > _MAX_PROGRAMME_ROWS:
        return None

    from scipy import optimize, sparse

    # Raise as many margins to one as can be raised, and lower none.
    moves = moves / moves.norm(dim=1, keepdim=True)
    moves *= moves.abs() > 1e-7
    found = optimize.linprog(
        [0.0] * q + [-1.0] * m,
        A_ub=sparse.hstack([sparse.csr_array(-moves.numpy()), sparse.eye_array(m)]),
        b_ub=[0.0] * m,
        bounds=[(-1e5, 1e5)] * q + [(0, 1)] * m,
    )
    if not found.success:
        return None
    blocking = moves[torch.from_numpy(found.x[q:] < 0.5)]
    values, vectors = torch.linalg.eigh(blocking.T @ blocking)
    return vectors[:, values < 1e-9].to(theta.device)


def _margins(objective: Objective, block: Block, z: Tensor) -> Tensor:
    return objective.family.margins(z if block.offset is None else z - block.offset, block.y)

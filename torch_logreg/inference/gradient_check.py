"""The analytic gradient and Hessian, against autograd and against finite differences."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from torch_logreg.data.rows import Rows
from torch_logreg.data.scaling import Scaling, standardised_blocks
from torch_logreg.families.base import Family
from torch_logreg.families.profiled import ProfiledFamily, with_own_columns
from torch_logreg.objective import autograd
from torch_logreg.objective.passes.choice import fastest_passes

AUTOGRAD_TOLERANCE = 1e-9
DIFFERENCES_TOLERANCE = 1e-5
BACKBONE_TOLERANCE = 1e-3

_DIRECTIONS = 4
_MAX_PARAMETERS_FOR_WHOLE_HESSIAN = 300
_LOGIT_STEP = 1e-4


@dataclass(frozen=True)
class Comparison:
    where: str  # "zero", "random", "extreme", "model", or "forward" through a module
    quantity: str  # "gradient" or "Hessian"; or "head", "features", "backbone", "output"
    largest_logit: float
    against_autograd: float | None  # relative errors, where that comparison is made
    against_differences: float | None
    differences_tolerance: float = DIFFERENCES_TOLERANCE

    @property
    def passed(self) -> bool:
        return (self.against_autograd or 0.0) <= AUTOGRAD_TOLERANCE and (
            self.against_differences or 0.0
        ) <= self.differences_tolerance


@dataclass(frozen=True)
class GradientCheck:
    """True if every comparison passed. Print it for the figures."""

    family: str
    comparisons: list[Comparison]

    @property
    def passed(self) -> bool:
        return all(comparison.passed for comparison in self.comparisons)

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        lines = [
            f"Relative error of the analytic derivatives ({self.family})",
            "",
            "at       largest logit            vs autograd  vs differences",
        ]
        lines += [
            f"{c.where:<8} {c.largest_logit:>13.3g}  {c.quantity:<8} "
            f"{_figure(c.against_autograd):>12} {_figure(c.against_differences):>15}  "
            f"{'ok' if c.passed else 'WRONG'}"
            for c in self.comparisons
        ]
        limits = f"{AUTOGRAD_TOLERANCE:g} and {DIFFERENCES_TOLERANCE:g}"
        if any(c.differences_tolerance == BACKBONE_TOLERANCE for c in self.comparisons):
            limits += f", or {BACKBONE_TOLERANCE:g} outside the head"
        return "\n".join(
            [*lines, "", f"{'Passed' if self else 'Failed'}; the limits are {limits}."]
        )


def _figure(error: float | None) -> str:
    return "" if error is None else f"{error:.1e}"


def compare_derivatives(
    rows: Rows, family: Family, scaling: Scaling, fitted: Tensor | None, seed: int
) -> list[Comparison]:
    """At zero, random and extreme logits, and at the coefficients `fitted`."""
    generator, family = torch.Generator().manual_seed(seed), family.fixed()
    shape = family.outputs, len(scaling.centre) + 1
    x = torch.cat([x for _, x in standardised_blocks(rows, scaling)])

    def direction() -> Tensor:
        """Random, and such that the largest logit is one."""
        theta = torch.randn(shape, generator=generator, dtype=torch.float64).to(x.device)
        return theta / (x @ theta.T).abs().max()

    directions = [direction() for _ in range(_DIRECTIONS)]
    # A family's own derivatives should hold anywhere. Autograd's are only as good as torch's.
    is_analytic = type(family).residual is not Family.residual
    is_analytic &= family.link_name != "probit"  # whose second derivative autograd gets too roughly
    far, extreme = 1000.0 if is_analytic else 30.0, direction()
    while far > 10 and not all(_is_tame(rows, family, x @ extreme.T * s) for s in (far, -far)):
        far /= 2
    places = [("zero", 0 * extreme), ("random", 3 * direction())]
    places += [("extreme", far * extreme), ("extreme", -far * extreme)]
    if fitted is not None:
        places.append(("model", fitted))
    own = (
        [_compare_own(rows, family, x @ places[1][1].T)]
        if isinstance(family, ProfiledFamily)
        else []
    )
    return own + [
        replace(comparison, where=where, largest_logit=float((x @ theta.T).abs().max()))
        for where, theta in places
        for comparison in _compare(rows, family, scaling, theta, directions)
    ]


def _compare_own(rows: Rows, family: ProfiledFamily, z: Tensor) -> Comparison:
    """The derivatives in the family's own parameters, and those between them and the logits."""
    y, own = torch.cat([chunk.y for chunk in rows.chunks()]), family.own_values(z)
    found = family.own_derivatives(z, y)

    def loss(z: Tensor, own: Tensor) -> Tensor:
        return family.loss(with_own_columns(z, own), y).sum()

    def gradient(z: Tensor, own: Tensor) -> Tensor:
        return torch.autograd.functional.jacobian(partial(loss, z), own, create_graph=True)

    cross, hessian = torch.autograd.functional.jacobian(gradient, (z, own))
    automatic = gradient(z, own).detach(), hessian, cross[..., 0].T
    analytic = *found.summed(len(own)), found.in_full(found.cross, len(own))
    error = max(relative_error(a, b, 1e-3) for a, b in zip(analytic, automatic))
    return Comparison("random", "family", float(z.abs().max()), error, None)


def _is_tame(rows: Rows, family: Family, z: Tensor) -> bool:
    """Whether the loss is far from overflow, as a Poisson's is not at a logit of 1,000."""
    y = torch.cat([chunk.y for chunk in rows.chunks()])
    return bool(family.loss(z, y).abs().max() < 1e50)


def _compare(
    rows: Rows, family: Family, scaling: Scaling, theta: Tensor, directions: list[Tensor]
) -> Iterator[Comparison]:
    passes = fastest_passes(rows, family, scaling)

    def loss(theta: Tensor) -> Tensor:
        return sum(part(theta) for part in autograd.block_losses(rows, family, scaling))  # type: ignore[return-value]

    def gradient(theta: Tensor) -> Tensor:
        return passes.loss_and_gradient(theta)[1]

    def differences(function: Callable[[Tensor], Tensor]) -> Tensor:
        moves = [_LOGIT_STEP * direction for direction in directions]
        changes = [function(theta + move) - function(theta - move) for move in moves]
        return torch.stack(changes) / (2 * _LOGIT_STEP)

    # Where a derivative vanishes, as the gradient does at a fit, compare with its terms' size.
    count = sum(float(chunk.weights.sum()) for chunk in rows.chunks())
    floor = 1e-3 * (abs(float(loss(theta))) + count)
    analytic = gradient(theta)
    slopes = torch.stack([(analytic * direction).sum() for direction in directions])
    yield Comparison(
        "",
        "gradient",
        0.0,
        relative_error(analytic, autograd.gradient(rows, family, scaling, theta), floor),
        relative_error(slopes, differences(loss), floor),
    )

    product, floor = passes.hessian_product(theta), 1e-3 * (float(analytic.abs().max()) + count)
    products = torch.stack([product(direction) for direction in directions])
    hvp = torch.autograd.functional.vhp
    errors = [
        relative_error(products, torch.stack([hvp(loss, theta, v)[1] for v in directions]), floor)
    ]
    if theta.numel() <= _MAX_PARAMETERS_FOR_WHOLE_HESSIAN:
        whole = autograd.hessian(rows, family, scaling, theta)
        errors.append(relative_error(passes.hessian(theta), whole, floor))
    worst = float(torch.tensor(errors).max())  # NaN wins
    yield Comparison(
        "", "Hessian", 0.0, worst, relative_error(products, differences(gradient), floor)
    )


def relative_error(analytic: Tensor, reference: Tensor, floor: float) -> float:
    return float((analytic - reference).abs().max() / reference.abs().max().clamp_min(floor))

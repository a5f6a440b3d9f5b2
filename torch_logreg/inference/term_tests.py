"""Questions about whole terms: type II tests, and generalised variance inflation factors."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from torch_logreg.fitting.checkpoint import NO_CHECKPOINT
from torch_logreg.fitting.settings import FitSettings
from torch_logreg.fitting.solve import solve
from torch_logreg.fitting.solved import Solved
from torch_logreg.inference.covariance import Covariance
from torch_logreg.inference.goodness import count_parameters
from torch_logreg.inference.wald import wald_statistic
from torch_logreg.solvers.driver import Driver
from torch_logreg.solvers.newton import newton
from torch_logreg.solvers.stopping import Tolerance
from torch_logreg.terms.design import Design
from torch_logreg.terms.term import Term

_STEPS_TO_THE_LIMIT = 25  # each leaves about a third of what was left


@dataclass(frozen=True)
class WholeTerm:
    label: str
    own: Tensor  # a mask of the model matrix's columns, as is the next
    above: Tensor  # those of the terms that contain it


def whole_terms(design: Design) -> Iterator[WholeTerm]:
    def factors(term: Term) -> set[str]:
        return {*term.inputs} if term is design.powers else {part.label for part in term.parts}

    terms = [
        (term, span) for term, span in zip(design.terms, design.spans) if span.stop > span.start
    ]
    products = [
        (t, factors(t), span) for t, span in terms if len(t.parts) > 1 or t is design.powers
    ]
    for term, span in terms:
        own, above = torch.zeros(2, len(design.term_names), dtype=torch.bool)
        own[span] = True
        for other, its_factors, its_span in products:
            above[its_span] |= other is not term and factors(term) <= its_factors
        yield WholeTerm(term.label, own, above)


def wald_test(term: WholeTerm, estimates: Tensor, covariance: Covariance) -> tuple[int, float]:
    """That of the term with those above it, less that of those alone. Gives df and chi-square."""

    def of(columns: Tensor) -> tuple[int, float]:
        chosen = _known(covariance, columns)
        by_fit = [chosen & _rows_of(outputs, chosen) for outputs, _ in covariance.blocks]
        statistics = (wald_statistic(estimates[own], covariance.among(own)) for own in by_fit)
        return int(chosen.sum()), sum(statistics)

    (df, both), (df_above, above) = of(term.own | term.above), of(term.above)
    return df - df_above, both - above if df > df_above else math.nan


class LikelihoodRatios:
    """Refits without some columns. A refit finds its own redundant and separating columns."""

    def __init__(self, parts: list[Solved]) -> None:
        self._parts, self._fits = parts, dict[bytes, tuple[int, float]]()

    def test(self, term: WholeTerm) -> tuple[int, float]:
        """The term's df, and the deviance that it removes from the model without those above it."""
        larger, smaller = self._without(term.above), self._without(term.above | term.own)
        df = larger[0] - smaller[0]
        return df, max(smaller[1] - larger[1], 0.0) if df else math.nan

    def _without(self, columns: Tensor) -> tuple[int, float]:
        if (key := columns.numpy().tobytes()) not in self._fits:
            parts = [_refit(part, columns) if columns.any() else part for part in self._parts]
            deviance = sum(2 * part.problem.totals.weight * _least_loss(part) for part in parts)
            self._fits[key] = sum(count_parameters(part)[0] for part in parts), deviance
        return self._fits[key]


def _least_loss(part: Solved) -> float:
    """Under separation it is only approached, and the fallback ridge keeps well above it."""
    if part.diagnosis is None or not part.diagnosis.is_separated:
        return part.loss
    objective = part.problem.objective(left_out=part.diagnosis.redundant).in_float64()
    iterates = newton(objective, objective.evaluate(part.solution.theta))
    return Driver(Tolerance()).run(objective, iterates, _STEPS_TO_THE_LIMIT).value


def _refit(part: Solved, left_out: Tensor) -> Solved:
    problem = part.problem.among((~left_out).nonzero()[:, 0].to(part.problem.reach.device))
    return solve(problem, FitSettings(), None, None, NO_CHECKPOINT)


def inflation_factors(design: Design, covariance: Covariance) -> Iterator[tuple[str, float, int]]:
    """Fox and Monette's: `det(R_own) det(R_rest) / det(R)`, of the slopes' correlation matrix."""
    slopes = _known(covariance, torch.ones(len(design.term_names), dtype=torch.bool))
    matrix = covariance.among(slopes).nan_to_num(0.0)
    correlation = matrix / (errors := matrix.diagonal().sqrt()) / errors[:, None]
    inverse = torch.linalg.inv_ex(correlation).inverse  # whose block has det(R_rest) / det(R)
    for term in whole_terms(design):
        own = _known(covariance, term.own)[slopes]
        factor = float(sum(torch.logdet(m[own][:, own]) for m in (correlation, inverse)).exp())  # type: ignore[union-attr]
        yield term.label, factor if own.any() else math.nan, int(own.sum())


def _known(covariance: Covariance, columns: Tensor) -> Tensor:
    return torch.nn.functional.pad(columns, (1, 0)) & ~covariance.unknown


def _rows_of(outputs: list[int], like: Tensor) -> Tensor:
    return torch.zeros_like(like).index_fill_(0, torch.tensor(outputs), True)

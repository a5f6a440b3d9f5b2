"""The fit on a dataset: its problems solved, and put together as one set of coefficients."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from torch_logreg.core.errors import InputError
from torch_logreg.data.dataset import Dataset
from torch_logreg.families.base import Family
from torch_logreg.fitting.checkpoint import NO_CHECKPOINT, Checkpoint
from torch_logreg.fitting.problem import Problems, build_problems
from torch_logreg.fitting.separation.diagnosis import NoEstimate
from torch_logreg.fitting.settings import FitSettings
from torch_logreg.fitting.solve import solve
from torch_logreg.fitting.solved import Solved
from torch_logreg.fitting.start import checked_init
from torch_logreg.objective.objective import Objective
from torch_logreg.solvers.driver import Record


@dataclass(frozen=True)
class Progress:
    """One iteration, as a callback sees it."""

    record: Record
    output: int | None  # which class is being fitted against the rest, if that is what is done
    objective: Objective
    theta: Tensor
    widen: Callable[[Tensor], Tensor] = lambda slopes: slopes  # to the columns of the user's X

    def loss(self) -> float:
        """The mean log loss, or half the mean deviance, without the penalty."""
        return self.record.objective - self.objective.penalty(self.theta)

    def coefficients(self) -> tuple[Tensor, Tensor]:
        """The slopes and intercepts so far, in the data's units."""
        slopes, intercept = self.objective.scaling.to_coefficients(self.theta)
        return self.widen(slopes), intercept


Callback = Callable[[Progress], None]


@dataclass(frozen=True)
class Estimate:
    coef: Tensor
    intercept: Tensor
    parts: list[Solved]  # one, or one for each class against the rest
    outputs: list[list[int]]  # the rows of `coef` that each part gave
    absent: list[int]  # classes with no rows
    class_weights: Tensor | None
    family: Family  # with any parameters of its own as they were fitted

    @property
    def own(self) -> Tensor:
        return self.family.own_values(self.intercept)


class Estimator:
    """Fits one dataset, as often as asked. Each penalised fit starts from the one before."""

    def __init__(self, dataset: Dataset) -> None:
        self.dataset, self.problems = dataset, build_problems(dataset)
        self._previous: list[Solved] = []

    @property
    def is_warm(self) -> bool:
        return bool(self._previous)

    def fit(
        self,
        settings: FitSettings,
        callback: Callback | None = None,
        checkpoint: Checkpoint = NO_CHECKPOINT,
    ) -> Estimate:
        outcome, X = self.dataset.outcome, self.dataset.rows.like
        if settings.firth and not outcome.family.allows_firth:
            raise InputError(
                f"Firth's method is for two classes and the logit, not this {outcome.name} fit."
            )
        if settings.solver == "sgd" and outcome.has_strata:
            raise InputError("Minibatches would break up the strata. Use any solver but sgd.")
        if settings.target_log_likelihood is not None and outcome.is_fitted_by_output:
            raise InputError(
                f"A target log-likelihood needs one fit, and {outcome.name} makes one per class."
            )
        shape = outcome.family.outputs, X.shape[1]
        if isinstance(init := checked_init(settings.init, shape, X.device), tuple):
            settings = replace(settings, init=self._as_on_the_first_rank(*init))

        problems, outputs, parts = self.problems.each, self._outputs(), []
        # Without a ridge, each label needs its own test for separation or its own working set.
        if (
            self.problems.together
            and settings.alpha
            and settings.is_ridge
            and not settings.names_columns
        ):
            problems, outputs = [self.problems.together], [sum(outputs, [])]
        for at, (problem, rows) in enumerate(zip(problems, outputs)):
            own = settings
            if isinstance(settings.init, tuple):
                own = replace(settings, init=tuple(part[rows] for part in settings.init))
            output = rows[0] if outcome.is_fitted_by_output and len(rows) == 1 else None
            observer = None if callback is None else partial(_report, callback, output)
            previous = self._previous[at] if len(self._previous) == len(problems) else None
            saved = checkpoint.within(f"part {at}")
            try:
                parts.append(solve(problem, own, observer, previous, saved))
            except NoEstimate as fault:
                raise fault.explained(self.dataset) from None
        if settings.alpha:
            self._previous = parts

        coef, intercept = _joined_coefficients(parts, outputs, shape, X.device)
        absent = _place_absent_classes(intercept, self.problems, self.dataset.rows.count)
        family = parts[0].family if outcome.family.own_names else outcome.family
        if family.absorbs_intercept:  # which the centring left
            family, intercept = family.absorbing(intercept), 0 * intercept + 0.0
        # Unlike processors may round differently, and every rank has to end with the same model.
        coef, intercept = self._as_on_the_first_rank(coef, intercept)
        return Estimate(
            coef, intercept, parts, outputs, absent, self.problems.class_weights, family
        )

    def _as_on_the_first_rank(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        ranks = self.dataset.rows.ranks
        if not ranks.joined:
            return tensors
        first = ranks.gather([] if ranks.rank else [tensor.cpu() for tensor in tensors])[0]
        return tuple(theirs.to(own) for theirs, own in zip(first, tensors))

    def _outputs(self) -> list[list[int]]:
        present, outcome = self.problems.present, self.dataset.outcome
        if not self.problems.each:
            return []
        if present is None or outcome.family.outputs == 1:
            return [[0]]
        kept = present.nonzero()[:, 0].tolist()
        return [[k] for k in kept] if outcome.is_fitted_by_output else [kept]


def _joined_coefficients(
    parts: list[Solved], outputs: list[list[int]], shape: tuple[int, int], device: torch.device
) -> tuple[Tensor, Tensor]:
    if outputs == [list(range(shape[0]))]:
        coef, intercept = parts[0].coefficients()
        return coef.contiguous(), intercept
    coef = torch.zeros(shape, dtype=torch.float64, device=device)
    intercept = coef.new_zeros(len(coef))
    for part, rows in zip(parts, outputs):
        coef[rows], intercept[rows] = part.coefficients()
    return coef, intercept


def _report(
    callback: Callback, output: int | None, objective: Objective, record: Record, theta: Tensor
) -> None:
    callback(Progress(record, output, objective, theta))


def _place_absent_classes(intercept: Tensor, problems: Problems, n_rows: int) -> list[int]:
    """Make each class without rows about as likely as half a row would."""
    present = problems.present
    if present is None or present.all():
        return []
    low = -math.log(2 * max(problems.totals.observations, n_rows) + 1)
    if len(intercept) == 1:
        intercept[0] = -low if present[1] else low
    else:
        is_always_there = (problems.totals.mean > 0.5)[~present]  # as one of several labels can be
        intercept[~present] = low * (1 - 2 * is_always_there.double())
    return (~present).nonzero()[:, 0].tolist()

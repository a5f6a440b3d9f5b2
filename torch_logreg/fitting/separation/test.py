"""Whether an unpenalised fit has one finite answer, and if not, which columns are to blame.

The test runs nothing itself. It hands the driver a fit with a watcher, reads what the watcher
found, and asks for another fit if need be. On ordinary data the first fit is the answer, and the
test costs next to nothing.
"""

from collections.abc import Generator, Iterator
from dataclasses import replace
from math import inf

from torch import Tensor
from torch.nn.functional import pad

from torch_logreg.fitting.methods import Attempt, begin
from torch_logreg.fitting.problem import Problem
from torch_logreg.fitting.rank import find_redundant
from torch_logreg.fitting.separation.diagnosis import Diagnosis, Separation
from torch_logreg.fitting.separation.recession import (
    RecessionWatch,
    classes_fall_apart,
    separating_alone,
)
from torch_logreg.fitting.separation.watches import (
    CertificateWatch,
    MarginWatch,
    RidgeWatch,
    Watch,
    is_near_a_minimum,
    proves_existence,
)
from torch_logreg.fitting.settings import FitSettings
from torch_logreg.fitting.start import Start
from torch_logreg.fitting.strategy import (
    NEWTON_METHODS,
    choose_hessians,
    choose_method,
    choose_test,
    tries_ridges_first,
)
from torch_logreg.objective.objective import Objective
from torch_logreg.penalties.base import ScaledPenalty
from torch_logreg.solvers.newton_cg import newton_cg
from torch_logreg.solvers.subsampled import fit_a_sample

_RIDGES = 1.0, 3e-2, 1e-3, 1e-5  # as shares of the fallback's
_MAX_REFITS = 4

Attempts = Generator[tuple[Attempt, Watch], None, Diagnosis | None]


class SeparationTest:
    def __init__(
        self, problem: Problem, settings: FitSettings, start: Start, is_alone: bool = False
    ) -> None:
        """A test that `is_alone` stops each fit as soon as it has learnt from it."""
        self.problem, self.settings, self.is_alone = problem, settings, is_alone
        self.start = start  # of the next fit, which in the end is any refit
        self.diagnosis = Diagnosis.blameless(None, problem.constant)

    def attempts(self) -> Iterator[tuple[Attempt, Watch]]:
        """Each has to be run before the next is asked for. After the last, see `diagnosis`."""
        problem, asked = self.problem, self.settings.asked_strategy
        objective, found = problem.objective(), None
        if not (asked.separation_test or self.settings.max_iter == 0):
            found = self._by_a_sample(objective)
        if found is None and problem.family.is_quadratic:  # least squares always has a minimum
            found = Diagnosis.blameless("none", find_redundant(problem))

        test, first = choose_test(objective, asked), self.start
        # A budget could end on one of the ridges, and maximum likelihood was asked for by name.
        may_probe = self.settings.alpha is None or self.settings.max_iter is None
        if found is None and may_probe and tries_ridges_first(objective.costs, test):
            found = yield from self._by_weakening_ridges()
        if found is None and test == "certified-cg":
            found = yield from self._by_certified_cg(objective)
        if found is None and test == "recession":
            found = yield from self._by_recession(objective)
        if found is None:
            self.start = first
            found = yield from self._by_newton()
        self.diagnosis = found or self.diagnosis

    def _by_a_sample(self, objective: Objective) -> Diagnosis | None:
        """Rows of full rank that are not separated prove that the whole is not."""
        if choose_method(objective, self.settings.asked_strategy) != "subsampled-newton":
            return None
        fit = fit_a_sample(objective, self.start.theta)
        if fit is None:
            return None
        is_proved = proves_existence(fit.sample, fit.theta, fit.last_step, fit.hessian)
        # The next step is far shorter, which matters to a family that allows only a short one.
        if not (is_proved or is_near_a_minimum(fit.sample, fit.sample.evaluate(fit.theta))):
            return None
        self.start = replace(self.start, sample=fit)
        return Diagnosis.blameless("none", self.problem.constant)

    def _by_newton(self) -> Attempts:
        problem, redundant = self.problem, find_redundant(self.problem)
        self.diagnosis = Diagnosis.blameless(None, redundant)
        objective, start = problem.objective(left_out=redundant), self.start
        method = choose_hessians(objective.costs)
        if self.settings.asked_strategy.method in NEWTON_METHODS:
            method = choose_method(objective, self.settings.asked_strategy)

        if not objective.is_float64:  # which is much slower, and seldom needed
            proof = CertificateWatch(objective, self.is_alone)
            yield begin(method, problem, objective, start, self.settings), proof
            if proof.finding() == "exists":
                return Diagnosis.blameless("none", redundant)
            objective, start = objective.in_float64(), Start(proof.theta)

        watch = MarginWatch(objective, self.is_alone)
        yield begin(method, problem, objective, start, self.settings), watch
        if watch.finding() == "exists":
            self.start = Start(watch.theta, is_near=True)
            return Diagnosis.blameless("none", redundant)
        if watch.finding() == "complete":
            return self._complete(watch)
        found = Diagnosis("quasi", redundant, watch.undetermined, watch.is_proved)
        return self._quasi(found, watch.theta)

    def _by_weakening_ridges(self) -> Attempts:
        """A ridge fit that separates the classes settles it. The first is the fallback itself."""
        problem, value, near_fallback = self.problem, inf, None
        fallback = problem.fallback_penalty(~problem.constant)
        for share in _RIDGES:
            objective = problem.objective(ScaledPenalty(share * fallback.l2))
            is_the_answer = share == 1 and self.settings.alpha is None and not self.is_alone
            watch = RidgeWatch(objective, not is_the_answer, is_weakened=share < 1)
            method = choose_method(objective, self.settings.asked_strategy)
            yield begin(method, problem, objective, self.start, self.settings), watch
            near_fallback = near_fallback or Start(watch.theta, is_near=True)
            if watch.finding() == "complete":
                self.start = near_fallback
                return Diagnosis.blaming_all("complete", problem.constant)
            self.start = Start(watch.theta)
            value, before = watch.last.point.value, value
            if value > 0.8 * before:  # it is not heading for zero
                break
        return None

    def _by_certified_cg(self, objective: Objective) -> Attempts:
        watch = RecessionWatch(objective, self.is_alone, certifies=True)
        yield self._careful_cg(watch, self.start.theta), watch
        if watch.finding() == "exists":
            return Diagnosis.blameless("none", self.problem.constant)
        return self._complete(watch) if watch.finding() == "complete" else None

    def _by_recession(self, objective: Objective) -> Attempts:
        """Penalise the columns that keep moving, until the others come to rest."""
        problem, redundant = self.problem, None
        # From a start that is far along a recession, nothing would be seen to move.
        theta = self.start.theta if self.settings.init is None else problem.null_start()
        blamed = separating_alone(problem)
        for refits in range(_MAX_REFITS + 1):
            # With some to blame already, the first fit cannot settle, and only tests if all are.
            watch = RecessionWatch(objective, True, briefly=not refits and bool(blamed.any()))
            yield self._careful_cg(watch, theta), watch
            if watch.finding() == "complete":
                return self._complete(watch)
            redundant = find_redundant(problem) if redundant is None else redundant
            if classes_fall_apart(objective, watch.theta):
                break
            moving = (watch.direction().abs().amax(0) * problem.reach)[:-1] > 0.1
            if watch.finding() != "cut short" and not (moving & ~blamed).any():
                if watch.finding() == "receding" and not moving.any():
                    break  # too many move, each too little to name
                blamed &= ~redundant
                is_same = watch.finding() == "settled" and (
                    refits or redundant.equal(problem.constant)
                )
                self.start = Start(watch.theta if is_same else problem.null_start())
                found: Separation = "quasi" if blamed.any() else "none"
                return Diagnosis(found, redundant, pad(blamed, (0, 1)), is_proved=False)
            blamed |= moving
            objective = problem.objective(problem.fallback_penalty(blamed), redundant)
            theta = problem.null_start()
        assert redundant is not None
        self.start = Start(problem.null_start())
        return replace(Diagnosis.blaming_all("quasi", redundant), is_proved=False)

    def _careful_cg(self, watch: RecessionWatch, theta: Tensor) -> Attempt:
        """Short solves under a fresh preconditioner, to a gap at which a single row shows."""
        objective, asked = watch.objective, self.settings.tolerance(self.problem.is_precise)
        watch.gap = min(watch.gap, asked.gap)
        point, tolerance = objective.evaluate(theta), replace(asked, gap=watch.gap)
        iterates = newton_cg(objective, point, tolerance, max_products=60, renew_after=1e-4)
        return Attempt(objective, "newton-cg", iterates)

    def _complete(self, watch: Watch) -> Diagnosis:
        self.start = Start(self.problem.null_start(), guess=watch.theta)
        return Diagnosis.blaming_all("complete", self.problem.constant)

    def _quasi(self, diagnosis: Diagnosis, theta: Tensor) -> Diagnosis:
        """The columns that are not to blame have come near their values under the fallback."""
        guess = theta * pad(~diagnosis.responsible[:-1], (0, 1), value=True)
        self.start = Start(self.problem.null_start(), guess)
        return diagnosis

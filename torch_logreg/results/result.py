"""What a fit returns."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal

import torch
from torch import Tensor

from torch_logreg.core.errors import InputError
from torch_logreg.core.runtime import fitting
from torch_logreg.fitting.separation.diagnosis import Separation, worst
from torch_logreg.fitting.settings import FitSettings
from torch_logreg.fitting.solve import diagnose
from torch_logreg.fitting.strategy import Strategy
from torch_logreg.inference.wald import Inference
from torch_logreg.results import errors, questions
from torch_logreg.results.analysis import Analysis
from torch_logreg.results.coefficients import (
    Columns,
    coefficient_columns,
    coefficient_headings,
    for_a_paper,
    limit_headings,
)
from torch_logreg.results.frames import as_frame
from torch_logreg.results.held_out import HeldOutRows
from torch_logreg.results.intervals import Uncertainty
from torch_logreg.results.predictor import Predictor
from torch_logreg.results.publishing import published
from torch_logreg.results.report import extras_of, report_of
from torch_logreg.results.sections import Summary
from torch_logreg.results.summary import render
from torch_logreg.selection.validation import CrossValidation
from torch_logreg.solvers.driver import Record, Status

if TYPE_CHECKING:
    from torch_logreg.results.drawing import Figures

Robust = bool | Literal["HC0", "HC3"] | None
Format = Literal["markdown", "latex", "csv"] | None


@dataclass(eq=False, repr=False, kw_only=True)
class FitResult(Predictor):
    """A fitted model and the account of its fit. `docs/python.md` lists the fields."""

    options: FitSettings
    alpha: float  # as used: 0 for maximum likelihood, and 1 / N under the separation fallback
    converged: bool
    status: str
    gap: float
    objective: float
    log_likelihood: float
    deviance: float
    has_intercept: bool
    n_used: int
    n_iter: int
    passes: float
    path: str  # which kernels ran: "torch", "numba" or "triton"
    strategy: Strategy  # the method and the precision that finished the fit
    history: list[Record]
    redundant_slopes: list[int]  # positions in `slopes`, as is the next
    separated_slopes: list[int]
    baseline: int | None  # the class whose coefficients are held at zero
    notices: list[str]
    robust: Any  # as it was asked for
    label_smoothing: float
    has_soft_labels: bool  # as smoothed ones are too
    term_std: Tensor
    bounded_slopes: list[int]  # those that are at a bound
    indicator_slopes: list[int]  # those whose columns hold only 0 and 1
    roles: dict[str, str]  # the columns of weights, clusters and the like
    analysis: Analysis
    n_rows: int
    left_out: dict[str, int]
    metrics: dict[str, Any] | None = None
    cv: CrossValidation | None = None
    alpha_from: Literal["wide", "auto", "cv"] | None = None  # why alpha was chosen, if it was
    _separation: Separation | None
    _gives_pandas: bool
    _held_out: HeldOutRows | None = None

    @property
    def separation(self) -> Separation | None:
        """ "none", "quasi" or "complete"; None for a large penalised fit, or one cut short."""
        if self._separation is None and self.analysis.estimate is not None and self.options.alpha:
            with fitting():
                found = [diagnose(part.problem).separation for part in self.analysis.estimate.parts]
            self._separation = worst(found)
        return self._separation

    @property
    def redundant(self) -> list[int]:
        """Columns of `coef` that an unpenalised fit left at zero."""
        return self._columns(self.redundant_slopes, with_the_empty=not self.options.alpha)

    @property
    def separated(self) -> list[int]:
        """Columns of `coef` that are behind a separation."""
        return self._columns(self.separated_slopes, with_the_empty=False)

    def _columns(self, slopes: list[int], with_the_empty: bool) -> list[int]:
        mask = torch.zeros(self.slopes.shape[1], dtype=torch.bool, device="cpu")
        mask[slopes] = True
        return self.design.widened(mask, with_the_empty).nonzero()[:, 0].tolist()

    @property
    def standardize(self) -> bool | str | None:
        """The scaling that `alpha` goes with: True, False or "range"."""
        return self.options.standardize

    @property
    def fallback(self) -> bool:
        """Whether a ridge that the user did not ask for holds the separated columns."""
        return self.alpha > 0 and not self.options.alpha

    @property
    def shortfall(self) -> str | None:
        """What befell a solver that should have converged and did not."""
        if self.converged or self.options.runs_for_a_budget or self.status == Status.TARGET_REACHED:
            return None
        gap = f"a gap of {self.gap:.1e}" if math.isfinite(self.gap) else "an unknown gap"
        return f"{self.status} with {gap} left"

    @property
    def held_out_proba(self) -> Tensor | None:
        """(n, K): each row's probabilities from the fold that held it out, or NaN if none did."""
        has_them = self._held_out is not None and self.outcome.family.takes_labels
        return self._held_out.predicted(self.n_rows) if self._held_out and has_them else None

    @property
    def has_suspects(self) -> bool:
        return self._held_out is not None

    def suspects(self, count: int = 50) -> Any:
        """The rows whose labels the other rows most contradict, as a frame; the worst first."""
        if self._held_out is None:
            raise InputError("Suspects need folds of rows that are in memory: fit with folds=5.")
        if not isinstance(count, Integral) or count < 0:
            raise InputError(f"The number of suspects must be a whole number, not {count!r}.")
        return as_frame(self._held_out.worst(count, self), self._gives_pandas)

    # Errors

    def why_no_errors(self, robust: Robust = None) -> str | None:
        """The reason why standard errors would not be valid, if there is one."""
        return errors.why_none(self, robust)

    @fitting()
    def inference(self, robust: Robust = None, level: float = 0.95) -> Inference:
        """Standard errors, tests, limits, marginal effects and measures of fit, as tensors."""
        return errors.with_every_column(errors.infer(self, robust, level, None), self.design)

    @fitting()
    def covariance(self, robust: Robust = None) -> Tensor:
        """Of the estimates, in the order of `table()`. NaN for a redundant or separated term."""
        return errors.errors_of(self, robust)[1].among(questions.tabled(self))

    # Questions. Each gives a frame: pandas if the data was, and otherwise polars. With `to`, it
    # gives the same table as Markdown, LaTeX or CSV.

    @fitting()
    def table(
        self,
        exponentiate: bool = False,
        level: float = 0.95,
        intervals: Literal["wald", "profile"] | None = None,
        *,
        robust: Robust = None,
        to: Format = None,
    ) -> Any:
        """The coefficients with their errors, tests and limits.

        `exponentiate` gives the estimates and limits as odds or rate ratios. The limits are
        Wald's, except under Firth's method.
        """
        report = report_of(self, robust, True, level, intervals)
        columns = coefficient_columns(report, exponentiate)
        columns = columns if to in (None, "csv") else for_a_paper(report, columns, exponentiate)
        return self._answer(columns, to, coefficient_headings(report, exponentiate))

    @fitting()
    def anova(self, test: Literal["lr", "wald"] | None = None, *, to: Format = None) -> Any:
        """A type II test of each whole term: by likelihood ratio, or Wald's under robust errors."""
        return self._answer(questions.anova(self, test), to)

    @fitting()
    def test(self, hypothesis: str | Sequence[str], *, to: Format = None) -> Any:
        """Wald's test of "a = b", or of several such together: "a = 0, b + c = 1"."""
        return self._answer(questions.hypothesis_test(self, hypothesis), to)

    @fitting()
    def effects(self, variables: Any = None, level: float = 0.95, *, to: Format = None) -> Any:
        """Each variable's average effect on the prediction, through every term that holds it.

        A number's is a derivative. That of a category or a 0/1 column is the change from its
        reference level.
        """
        return self._answer(questions.effects(self, variables, level), to, limit_headings(level))

    @fitting()
    def influence(self, *, to: Format = None) -> Any:
        """Each used row's Pearson residual, leverage, Cook's distance and leave-one-out loss."""
        return self._answer(questions.influence(self), to)

    @fitting()
    def vif(self, *, to: Format = None) -> Any:
        """Each term's generalised variance inflation factor."""
        return self._answer(questions.vif(self), to)

    @fitting()
    def residuals(self, kind: Literal["pearson", "deviance", "response"] = "pearson") -> Tensor:
        """One for each row as it was given, with NaN for a row that was left out."""
        return questions.residuals(self, kind)

    @fitting()
    def auc(self, level: float = 0.95) -> dict[str, float]:
        """On the training rows: its `estimate`, DeLong's `std_error`, `low` and `high`."""
        return questions.auc(self, level)

    @fitting()
    def curves(self, variables: Any = None, level: float = 0.95) -> dict[str, questions.Curve]:
        """The average prediction, and its band, with each variable set to each of its values."""
        return questions.curves(self, variables, level)

    def plot(self, variables: Any = None, level: float = 0.95) -> "Figures":
        """Matplotlib figures by name: the coefficients, each variable's curve, and the fit."""
        from torch_logreg.results.plots import plot

        with fitting():
            return plot(self, variables, level)

    def _answer(self, columns: Columns, to: Format, headings: dict[str, str] | None = None) -> Any:
        return (
            as_frame(columns, self._gives_pandas)
            if to is None
            else published(columns, to, headings)
        )

    # The whole account

    @fitting()
    def to_dict(
        self,
        robust: Robust = None,
        inference: bool | None = None,
        level: float = 0.95,
        intervals: Literal["wald", "profile"] | None = None,
    ) -> dict[str, Any]:
        """The summary as plain data, as in summary.json."""
        report = report_of(self, robust, inference, level, intervals)
        return report | extras_of(self, report, robust, inference)

    @fitting()
    def summary(
        self,
        robust: Robust = None,
        inference: bool | None = None,
        level: float = 0.95,
        intervals: Literal["wald", "profile"] | None = None,
    ) -> Summary:
        """What was modelled, how good it is, and the coefficients with their errors. It is text.

        `inference=True` computes the errors even where the problem is wide or huge.
        """
        return render(report_of(self, robust, inference, level, intervals))

    @fitting()
    def uncertainty(self, only_if_routine: bool = False) -> Uncertainty:
        if only_if_routine and not (self.analysis.errors_are_routine or self.why_no_errors()):
            return Uncertainty(why_none="the problem is large. Fit it with --inference.")
        if reason := self.why_no_errors():
            return Uncertainty(why_none=reason)
        _, covariance, reference = errors.errors_of(self)
        blind = self.analysis.null_directions()
        separated = torch.tensor(self.separated_slopes, dtype=torch.int64) + 1
        blind = torch.cat([blind, torch.nn.functional.one_hot(separated, blind.shape[1])])
        return Uncertainty(covariance, reference, blind if len(blind) else None)

    def release_rows(self) -> None:
        """Let go of the training rows, after taking from them what a summary would."""
        if self.analysis.errors_are_routine and self.why_no_errors() is None:
            self.to_dict()
        self.analysis.release_rows()

    def __repr__(self) -> str:
        return (
            f"FitResult(family={self.family!r}, coef={self._shape}, "
            f"alpha={self.alpha:.4g}, converged={self.converged}, gap={self.gap:.1e})"
        )

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

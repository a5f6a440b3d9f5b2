"""What a fit returns."""

import math
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any, Literal

import torch
from torch import Tensor

from torch_logreg.core.errors import InputError
from torch_logreg.core.runtime import fitting
from torch_logreg.fitting.estimator import Estimate
from torch_logreg.fitting.separation.diagnosis import Separation, worst
from torch_logreg.fitting.settings import FitSettings
from torch_logreg.fitting.solve import diagnose
from torch_logreg.fitting.strategy import Strategy
from torch_logreg.inference.findings import Findings, is_routine
from torch_logreg.inference.wald import Inference, infer
from torch_logreg.results.frames import as_frame
from torch_logreg.results.held_out import HeldOutRows
from torch_logreg.results.predictor import Predictor
from torch_logreg.results.report import report_of
from torch_logreg.results.summary import render
from torch_logreg.selection.validation import CrossValidation
from torch_logreg.solvers.driver import Record, Status

_ROWS_ARE_GONE = (
    "a distributed or pickled result no longer has its rows. Ask for errors at the time of the "
    "fit, with --inference or inference=True."
)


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
    robust: bool
    label_smoothing: float
    has_soft_labels: bool  # as smoothed ones are too
    term_std: Tensor
    n_rows: int
    left_out: dict[str, int]
    metrics: dict[str, Any] | None = None
    cv: CrossValidation | None = None
    alpha_from: Literal["wide", "auto", "cv"] | None = None  # why alpha was chosen, if it was
    _separation: Separation | None
    _estimate: Estimate | None  # it holds the rows, so it is kept only while they may be needed
    _gives_pandas: bool
    _held_out: HeldOutRows | None = None
    _findings: Findings | None = None
    _inferences: dict[tuple[bool, float], Inference] = field(default_factory=dict)

    @property
    def separation(self) -> Separation | None:
        """ "none", "quasi" or "complete"; None for a large penalised fit, or one cut short."""
        if self._separation is None and self._estimate is not None and self.options.alpha:
            with fitting():
                found = [diagnose(part.problem).separation for part in self._estimate.parts]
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

    def why_no_errors(self, robust: bool | None = None) -> str | None:
        """The reason why standard errors would not be valid, if there is one."""
        robust = self.robust if robust is None else robust
        if self.alpha_from == "wide":
            return (
                "wide data gets a ridge, which shrinks the estimates. Maximum likelihood has them, "
                "unless the classes are separated: fit with --inference or inference=True."
            )
        if self.options.alpha:
            return "a penalty shrinks the estimates, so the usual errors do not apply."
        if self.fallback and self.separation == "complete":
            advice = (
                " Firth's method (--firth) has them." if self.outcome.family.allows_firth else ""
            )
            return f"the classes are separated, so every slope is penalised.{advice}"
        if not self.converged:
            return "the fit has not converged."
        if self.class_weights is not None and not robust:
            return "class weights are not counts of rows. Robust errors (--robust) are valid."
        if self.has_soft_labels and not robust:
            return "soft labels are not draws of a class. Robust errors (--robust) are valid."
        if not self.history:
            return "only one class has rows."
        if self._estimate is None and self._findings is None:
            return _ROWS_ARE_GONE
        return None

    def inference(self, robust: bool | None = None, level: float = 0.95) -> Inference:
        """Standard errors, tests, limits, marginal effects and measures of fit."""
        found = self.inference_on_slopes(robust, level)
        if self.design.occupied is None:
            return found
        wide = {
            name: torch.column_stack([values[:, 0], self.design.widened(values[:, 1:], torch.nan)])
            for name, values in vars(found).items()
            if isinstance(values, Tensor)
        }
        return replace(found, **wide)  # type: ignore[arg-type]

    def inference_on_slopes(self, robust: bool | None = None, level: float = 0.95) -> Inference:
        """The same, without any empty columns that the fit did without."""
        key = self.robust if robust is None else robust, level
        if key not in self._inferences:
            estimate, profiled = self._estimate, self.options.firth and not key[0]
            if (reason := self.why_no_errors(robust)) or (profiled and estimate is None):
                raise InputError(f"No standard errors: {reason or _ROWS_ARE_GONE}")
            with fitting():
                if self._findings is None:
                    assert estimate is not None
                    self._findings = Findings.of(estimate)
                estimates = torch.cat([self.intercept[:, None], self.slopes], 1).cpu()
                firth = estimate.parts[0] if estimate and profiled else None
                self._inferences[key] = infer(estimates, self._findings, *key, firth)
        return self._inferences[key]

    @property
    def inference_is_routine(self) -> bool:
        """Whether a summary includes inference without being asked: unless it would be slow."""
        return self._findings is not None or (
            self._estimate is not None and is_routine(self._estimate, self.options.firth)
        )

    def release_rows(self) -> None:
        """Let go of the training rows, after taking from them what a summary would."""
        if self.inference_is_routine and self.why_no_errors() is None:
            self.inference_on_slopes()
        self._estimate = None

    def to_dict(self, robust: bool | None = None, inference: bool | None = None) -> dict[str, Any]:
        """The summary as plain data, as in summary.json."""
        with fitting():
            return report_of(self, robust, inference)

    def summary(self, robust: bool | None = None, inference: bool | None = None) -> str:
        """What was modelled, the coefficients with their errors, and the measures of fit.

        `inference=True` computes the errors even where the problem is wide or huge.
        """
        return render(self.to_dict(robust, inference))

    def __repr__(self) -> str:
        return (
            f"FitResult(family={self.family!r}, coef={self._shape}, "
            f"alpha={self.alpha:.4g}, converged={self.converged}, gap={self.gap:.1e})"
        )

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_estimate": None}  # the training rows stay out of pickles

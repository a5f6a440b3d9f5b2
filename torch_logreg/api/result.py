"""What a fit returns."""

from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from torch_logreg.analysis.inference import Findings, Inference, infer, is_routine
from torch_logreg.analysis.validation import CrossValidation
from torch_logreg.api.inputs import Inputs
from torch_logreg.api.predictor import Predictor
from torch_logreg.core.errors import InputError, listed
from torch_logreg.core.runtime import fitting
from torch_logreg.model.dataset import Dataset
from torch_logreg.model.diagnosis import Separation
from torch_logreg.model.estimate import Estimate
from torch_logreg.model.existence import diagnose
from torch_logreg.model.options import Options
from torch_logreg.solvers.driver import Record, Status

# A penalised fit needs no separation test. Up to this size, it gets one if it is asked.
_MOST_WORK_FOR_AN_IDLE_TEST = 3e8
_ROWS_ARE_GONE = (
    "a distributed or pickled result no longer has its rows. Ask for errors at the time of the "
    "fit, with --inference or inference=True."
)


@dataclass(eq=False, repr=False, kw_only=True)
class FitResult(Predictor):
    """A fitted model and the account of its fit. `docs/python.md` lists the fields."""

    options: Options
    alpha: float  # as used: 0 for maximum likelihood, and 1 / N under the separation fallback
    converged: bool
    status: str
    gap: float
    objective: float
    log_likelihood: float
    deviance: float
    n_used: int
    n_iter: int
    passes: float
    path: str  # which kernels ran: "torch", "numba" or "triton"
    history: list[Record]
    redundant_slopes: list[int]  # positions in `slopes`, as is the next
    separated_slopes: list[int]
    baseline: int | None  # the class whose coefficients are held at zero
    notices: list[str]
    robust: bool
    term_std: Tensor
    n_rows: int
    left_out: dict[str, int]
    metrics: dict[str, Any] | None = None
    cv: CrossValidation | None = None
    _separation: Separation | None
    _estimate: Estimate | None  # it holds the rows, so it is kept only while they may be needed
    _findings: Findings | None = None
    _inferences: dict[tuple[bool, float], Inference] = field(default_factory=dict)

    @property
    def separation(self) -> Separation | None:
        """ "none", "quasi" or "complete"; None for a large penalised fit, which is not tested."""
        if self._separation is None and self._estimate is not None:
            with fitting():
                stopping = Options().stopping(precise=False)
                found = [diagnose(p.problem, stopping).separation for p in self._estimate.parts]
            self._separation = _worst(found)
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
    def fallback(self) -> bool:
        """Whether a ridge that the user did not ask for holds the separated columns."""
        return self.alpha > 0 and not self.options.alpha

    def why_no_errors(self, robust: bool | None = None) -> str | None:
        """The reason why standard errors would not be valid, if there is one."""
        robust = self.robust if robust is None else robust
        if self.options.alpha:
            return "a penalty shrinks the estimates, so the usual errors do not apply."
        if self.fallback and self.separation == "complete":
            advice = " Firth's method (--firth) has them." if self.family == "binomial" else ""
            return f"the classes are separated, so every slope is penalised.{advice}"
        if not self.converged:
            return "the fit has not converged."
        if self.class_weights is not None and not robust:
            return "class weights are not counts of rows. Robust errors (--robust) are valid."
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
            self._estimate is not None and is_routine(self._estimate)
        )

    def release_rows(self) -> None:
        """Let go of the training rows, after taking from them what a summary would."""
        if self.inference_is_routine and self.why_no_errors() is None:
            self.inference_on_slopes()
        self._estimate = None

    def to_dict(self, robust: bool | None = None, inference: bool | None = None) -> dict[str, Any]:
        """The summary as plain data, as in summary.json."""
        from torch_logreg.api.report import report_of

        with fitting():
            return report_of(self, robust, inference)

    def summary(self, robust: bool | None = None, inference: bool | None = None) -> str:
        """What was modelled, the coefficients with their errors, and the measures of fit.

        `inference=True` computes the errors even where the problem is wide or huge.
        """
        from torch_logreg.runs.summary import render

        return render(self.to_dict(robust, inference))

    def __repr__(self) -> str:
        return (
            f"FitResult(family={self.family!r}, coef={self._shape}, "
            f"alpha={self.alpha:.4g}, converged={self.converged}, gap={self.gap:.1e})"
        )

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_estimate": None}  # the training rows stay out of pickles


def result_of(
    estimate: Estimate, inputs: Inputs, options: Options, null_logits: Tensor, robust: bool = False
) -> FitResult:
    parts, dataset, outcome = estimate.parts, inputs.dataset, inputs.dataset.outcome
    solutions = [part.solution for part in parts]
    diagnoses = [part.diagnosis for part in parts if part.diagnosis is not None]
    unfinished = [s.status for s in solutions if s.status is not Status.CONVERGED]
    redundant = _columns([diagnosis.redundant for diagnosis in diagnoses], torch.all)
    softmax = outcome.family.outputs > 1 and not outcome.one_vs_rest
    small = dataset.rows.resident and all(
        p.objective.costs.hessian_work <= _MOST_WORK_FOR_AN_IDLE_TEST for p in parts
    )

    notices = list(inputs.notices)
    residue = _columns([part.problem.columns.residue for part in parts[:1]], torch.any)
    if residue:
        names = listed([dataset.name(j) for j in residue])
        notices.append(f"Only rounding residue beside the other columns; left at 0: {names}.")
    if named := [j for j in redundant if j not in residue]:
        names = listed([dataset.name(j) for j in named])
        notices.append(f"Redundant, being constant or made of earlier columns; left at 0: {names}.")
    if estimate.absent and outcome.classes:
        names = listed([outcome.classes[k] for k in estimate.absent])
        notices.append(f"No rows for class {names}: it gets zero slopes and a low intercept.")
    if rare := _likely_typos(estimate, dataset):
        notices.append(f"Classes with only one or two rows, which may be typos: {listed(rare)}.")

    return FitResult(
        estimate.coef,
        estimate.intercept,
        outcome,
        inputs.design,
        torch.promote_types(dataset.dtype, torch.float32),
        options=options,
        alpha=max((part.alpha for part in parts), default=options.alpha or 0.0),
        converged=not unfinished,
        status=str(unfinished[0] if unfinished else Status.CONVERGED),
        gap=max((solution.gap for solution in solutions), default=0.0),
        objective=sum(part.reported_objective for part in parts),
        log_likelihood=sum(part.log_likelihood for part in parts),
        deviance=sum(2 * part.problem.totals.weight * max(part.loss, 0.0) for part in parts),
        n_rows=inputs.n_rows,
        left_out=inputs.left_out,
        n_used=dataset.rows.count,
        n_iter=sum(solution.history[-1].iteration for solution in solutions),
        passes=parts[-1].objective.passes if parts else 0.0,
        path=parts[0].objective.sums.path if parts else "torch",
        history=[record for solution in solutions for record in solution.history],
        null_logits=null_logits,
        redundant_slopes=redundant,
        separated_slopes=_columns(
            [diagnosis.responsible[:-1] for diagnosis in diagnoses], torch.any
        ),
        baseline=estimate.outputs[0][0]
        if softmax and parts and parts[0].against_baseline
        else None,
        notices=notices,
        class_weights=estimate.class_weights,
        robust=robust,
        term_std=parts[0].problem.columns.std if parts else estimate.coef[0].abs(),
        term_means=parts[0].problem.columns.mean if parts else estimate.coef[0].abs(),
        strengths=_strengths(estimate, outcome.one_vs_rest),
        _separation=_worst([d.separation for d in diagnoses]) if diagnoses else None,
        _estimate=estimate if diagnoses or small else None,
    )


def _likely_typos(estimate: Estimate, dataset: Dataset) -> list[str]:
    classes, count = dataset.outcome.classes or [], dataset.rows.count
    if len(classes) < 3 or count < 20 * len(classes) or not isinstance(classes[0], str):
        return []
    totals = estimate.parts[0].problem.totals if estimate.parts else None
    if totals is None or len(totals.mean) != len(classes) or totals.weight != count:
        return []
    return [label for label, share in zip(classes, totals.mean.tolist()) if share * count < 2.5]


def _worst(kinds: list[Separation]) -> Separation:
    return "complete" if "complete" in kinds else "quasi" if "quasi" in kinds else "none"


def _columns(masks: list[Tensor], combine: Any) -> list[int]:
    return combine(torch.stack(masks), 0).nonzero()[:, 0].tolist() if masks else []


def _strengths(estimate: Estimate, per_class: bool) -> tuple[Tensor, Tensor]:
    l1, l2 = estimate.coef.new_zeros(2, *estimate.coef[: None if per_class else 1].shape)
    for part, rows in zip(estimate.parts, estimate.outputs):
        penalty, row = part.objective.penalty, rows[0] if per_class else 0
        std = part.problem.columns.std * part.objective.scaling.in_use
        l2[row] = penalty.l2[:-1] * std**2
        if penalty.l1 is not None:
            l1[row] = penalty.l1[:-1] * std
    return l1, l2

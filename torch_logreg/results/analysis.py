"""A fit with its rows: the standard errors, and whatever else has to read the rows again."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from torch_logreg.core.errors import InputError
from torch_logreg.core.runtime import fitting
from torch_logreg.fitting.estimator import Estimate
from torch_logreg.inference.covariance import Covariance, Kind, checked_robust
from torch_logreg.inference.effects import Averages, Margins
from torch_logreg.inference.estimable import null_directions
from torch_logreg.inference.findings import Findings, is_routine, require_the_same_rows
from torch_logreg.inference.variables import Variable, variables_of
from torch_logreg.inputs.training import Inputs
from torch_logreg.selection.predictions import Predictions

ROWS_ARE_GONE = (
    "a distributed or pickled result no longer has its rows. Ask for errors at the time of the "
    "fit, with --inference or inference=True."
)
# Up to so many multiply-adds, the summary's data holds the effects without being asked.
_ROUTINE_EXTRAS, _WORK_PER_LOGIT = 2e8, 30
_ROUTINELY_RANKED = 100_000  # rows

Effects = tuple[list[tuple[Variable, int | None]], Averages]


@dataclass(eq=False)
class Analysis:
    """What has been worked out is kept, and outlives the rows."""

    estimate: Estimate | None  # it holds the rows, so it is kept only while they may be needed
    inputs: Inputs | None
    by_design: Kind | None  # the errors that the way the rows were drawn leaves no choice of
    is_firth: bool
    given: Collection[str]  # the arguments with a value for each row
    findings: Findings | None = None
    limits: dict[float, Tensor] = field(default_factory=dict)  # from the profile, by their level
    _effects: Effects | None = None
    _null: Tensor | None = None
    _auc: tuple[float, float] | None = None
    _variables: list[Variable] | None = None

    def kind(self, robust: Any) -> Kind:
        asked = checked_robust(robust)
        if asked == "hc3" and self.by_design:
            raise InputError("HC3 is for independent rows, without clusters or sampling weights.")
        return self.by_design or asked or "observed"

    def rows(self, what: str) -> tuple[Estimate, Inputs]:
        if self.estimate is None or self.inputs is None or not self.estimate.parts:
            raise InputError(
                f"For {what}, a result needs its training rows. One that is distributed, pickled, "
                "or large and penalised does not keep them."
            )
        return self.estimate, self.inputs

    def checked_rows(self, what: str) -> tuple[Estimate, Inputs]:
        estimate, inputs = self.rows(what)
        require_the_same_rows(estimate.parts[0])
        return estimate, inputs

    def covariance(self, kind: Kind) -> tuple[Findings, Covariance]:
        if self.findings is None:
            estimate, inputs = self.rows("standard errors")
            self.findings = Findings.of(estimate, inputs.dataset, kind)
            self.null_directions()
        if kind not in self.findings.covariances:
            estimate, inputs = self.checked_rows(f"{kind.upper()} errors")
            self.findings.add(estimate, inputs.dataset, kind)
        return self.findings, self.findings.covariances[kind]

    @property
    def errors_are_routine(self) -> bool:
        if self.findings is not None:
            return True
        return self.estimate is not None and is_routine(self.estimate, self.is_firth)

    @property
    def extras_are_routine(self) -> bool:
        if self.estimate is None or self.inputs is None or not self.estimate.parts:
            return False
        rows, d = self.inputs.dataset.rows, self.estimate.coef.shape[1]
        k = len(self.estimate.coef) + len(self.estimate.own)
        per_quantity = k * k * (rows.stored + _WORK_PER_LOGIT * rows.count)
        if self.inputs.design.is_additive:  # then one pass serves every number
            d = int(self.estimate.parts[0].problem.flags.sum())
        return (d + k) * per_quantity <= _ROUTINE_EXTRAS

    @property
    def has_effects(self) -> bool:
        """Whether they are at hand, or will not be long."""
        return self._effects is not None or self.extras_are_routine

    def variables(self, names: Any = None) -> list[Variable]:
        if self._variables is None:
            estimate, inputs = self.rows("effects")
            self._variables = variables_of(inputs, estimate.parts[0].problem)
        if names is None:
            return self._variables
        from torch_logreg.tables.names import Index

        known = {variable.name: variable for variable in self._variables}
        known |= {f"C({name})": own for name, own in known.items() if own.levels}
        names = [names] if isinstance(names, str) else dict.fromkeys(names)
        return [known[Index(known).find(str(name), "The model has no variable")] for name in names]

    def margins(self) -> Margins:
        estimate, inputs = self.checked_rows("effects")
        if not inputs.dataset.outcome.family.has_mean:
            raise InputError(
                f"Effects need a mean for each row, which the {estimate.family.name} family lacks."
            )
        return Margins(inputs, estimate.coef, estimate.intercept, estimate.own)

    def effects(self, names: Any = None) -> Effects:
        if names is not None:
            asked = {variable.name for variable in self.variables(names)}
            every = self.variables()
            return self.margins().effects([v for v in every if asked & {v.name, *v.compares}])
        self._effects = self._effects or self.margins().effects(self.variables())
        return self._effects

    def null_directions(self) -> Tensor:
        """As of an empty cell. In an additive model, a redundant column simply counts as 0."""
        if self._null is None:
            estimate, inputs = self.rows("effects")
            part = estimate.parts[0]
            has_any = part.diagnosis is not None and part.diagnosis.redundant.any()
            none = torch.zeros(0, estimate.coef.shape[1] + 1, dtype=torch.float64)
            self._null = (
                null_directions(part) if has_any and not inputs.design.is_additive else none
            )
        return self._null

    def predictions(self) -> Predictions:
        estimate, inputs = self.checked_rows("predictions")
        return Predictions.of(inputs.dataset, estimate.coef, estimate.intercept, estimate.own)

    def auc(self) -> tuple[float, float]:
        """And its error."""
        self._auc = self._auc or self.predictions().auc_with_error()
        return self._auc

    def row_numbers(self) -> Tensor:
        """Where each row that was used stands in X as it was given."""
        inputs = self.rows("rows")[1]
        if inputs.dataset.source_rows is not None:
            return inputs.dataset.source_rows.cpu()
        if inputs.table is not None:
            return torch.cat([torch.from_numpy(piece.rows) for piece in inputs.table.pieces])
        return torch.arange(inputs.dataset.rows.count)

    @property
    def has_a_quick_auc(self) -> bool:
        is_small = self.inputs is not None and self.inputs.dataset.rows.count <= _ROUTINELY_RANKED
        return self._auc is not None or (is_small and bool(self.estimate and self.estimate.parts))

    def release_rows(self) -> None:
        self.estimate = self.inputs = None

    def __getstate__(self) -> dict[str, Any]:
        """The training rows stay out of pickles. Where errors are known, so are quick effects."""
        with fitting(), suppress(InputError):
            if self.findings is not None and self.has_effects:
                self.effects()
        return self.__dict__ | dict.fromkeys(["estimate", "inputs"])

"""A fit with its rows: the standard errors, and whatever else has to read the rows again."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from torch_logreg.core.errors import InputError
from torch_logreg.fitting.estimator import Estimate
from torch_logreg.inference.covariance import Covariance, Kind, checked_robust
from torch_logreg.inference.effects import Averages, Margins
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

Effects = tuple[list[str], list[str], Averages]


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
        (k, d), rows = self.estimate.coef.shape, self.inputs.dataset.rows
        per_quantity = k * k * (rows.stored + _WORK_PER_LOGIT * rows.count)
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
        names = [names] if isinstance(names, str) else dict.fromkeys(names)
        return [known[Index(known).find(str(name), "The model has no variable")] for name in names]

    def margins(self) -> Margins:
        estimate, inputs = self.checked_rows("effects")
        if not inputs.dataset.outcome.family.has_mean:
            raise InputError("Effects are on the mean, and this family does not define one.")
        return Margins(inputs, estimate.coef, estimate.intercept)

    def effects(self, names: Any = None) -> Effects:
        if names is not None:
            return self.margins().effects(self.variables(names))
        self._effects = self._effects or self.margins().effects(self.variables())
        return self._effects

    def predictions(self) -> Predictions:
        estimate, inputs = self.checked_rows("predictions")
        return Predictions.of(inputs.dataset, estimate.coef, estimate.intercept)

    def auc(self) -> tuple[float, float]:
        """And its error."""
        self._auc = self._auc or self.predictions().rankings[1].auc_with_error()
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
        """The training rows stay out of pickles."""
        return self.__dict__ | dict.fromkeys(["estimate", "inputs"])

"""What the separation test finds."""

from dataclasses import dataclass
from typing import Literal, get_args

import torch
from torch import Tensor
from torch.nn.functional import pad

from torch_logreg.core.errors import SeparationError, listed
from torch_logreg.data.dataset import Dataset

Separation = Literal["none", "quasi", "complete"]
_KINDS = *get_args(Separation), None


@dataclass(frozen=True)
class Diagnosis:
    separation: Separation | None  # None if the budget ran out first
    redundant: Tensor  # a mask of columns
    responsible: Tensor  # a mask of columns, with the intercept last
    is_proved: bool = True  # otherwise the separation was judged by a heuristic

    @staticmethod
    def blameless(separation: Separation | None, redundant: Tensor) -> "Diagnosis":
        return Diagnosis(separation, redundant, redundant.new_zeros(len(redundant) + 1))

    @staticmethod
    def blaming_all(separation: Separation, redundant: Tensor) -> "Diagnosis":
        return Diagnosis(separation, redundant, pad(~redundant, (0, 1), value=True))

    @property
    def is_separated(self) -> bool:
        return self.separation in ("quasi", "complete")

    def as_tensors(self) -> dict[str, Tensor]:
        kind = torch.tensor(_KINDS.index(self.separation))
        masks = {"redundant": self.redundant, "responsible": self.responsible}
        return {"separation": kind, "is_proved": torch.tensor(self.is_proved), **masks}

    @staticmethod
    def restored(saved: dict[str, Tensor]) -> "Diagnosis":
        kind, masks = _KINDS[int(saved["separation"])], (saved["redundant"], saved["responsible"])
        return Diagnosis(kind, *masks, is_proved=bool(saved["is_proved"]))


def worst(kinds: list[Separation | None]) -> Separation | None:
    order: list[Separation | None] = ["complete", "quasi", None, "none"]
    return min(kinds, key=order.index, default="none")


@dataclass
class NoEstimate(Exception):
    """Maximum likelihood was asked for by name, and the classes are separated."""

    diagnosis: Diagnosis

    def explained(self, dataset: Dataset) -> SeparationError:
        columns = self.diagnosis.responsible[:-1].nonzero()[:, 0].tolist()
        kind = "complete" if self.diagnosis.separation == "complete" else "quasi-complete"
        firth = ", or use Firth's method" if dataset.outcome.family.allows_firth else ""
        return SeparationError(
            f"There is no maximum-likelihood estimate: {kind} separation by "
            f"{listed([*map(dataset.name, columns)])}. Leave alpha out for a mild ridge on those "
            f"columns, or give an alpha above 0{firth}."
        )

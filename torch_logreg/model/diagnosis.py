"""What the separation test finds."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, get_args

import torch
from torch import Tensor

from torch_logreg.model.problem import Problem
from torch_logreg.objective.glm import GlmObjective
from torch_logreg.solvers.iterate import Iterate

Separation = Literal["none", "quasi", "complete"]


@dataclass(frozen=True)
class Diagnosis:
    separation: Separation
    redundant: Tensor  # a mask of columns
    responsible: Tensor  # a mask of columns, with the intercept last
    # The default fit, if the test has already begun it.
    under_way: tuple[GlmObjective, Iterator[Iterate]] | None = None

    def as_tensors(self) -> dict[str, Tensor]:
        kind = torch.tensor(get_args(Separation).index(self.separation))
        return {"separation": kind, "redundant": self.redundant, "responsible": self.responsible}

    @staticmethod
    def restored(tensors: dict[str, Tensor]) -> "Diagnosis":
        kind = get_args(Separation)[int(tensors["separation"])]
        return Diagnosis(kind, tensors["redundant"], tensors["responsible"])


def no_columns(problem: Problem) -> Tensor:
    return torch.zeros_like(problem.reach, dtype=torch.bool)


def exists(
    problem: Problem, redundant: Tensor, objective: GlmObjective, iterates: Iterator[Iterate]
) -> Diagnosis:
    return Diagnosis("none", redundant, no_columns(problem), (objective, iterates))


def complete(problem: Problem) -> Diagnosis:
    responsible = torch.nn.functional.pad(~problem.constant, (0, 1), value=True)
    return Diagnosis("complete", problem.constant, responsible)

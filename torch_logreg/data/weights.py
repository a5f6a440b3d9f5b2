"""Row weights: counts of rows, or the sampling weights of a survey."""

from dataclasses import dataclass, replace

from torch import Tensor

from torch_logreg.data.rows import Block

_ROUNDING = 1e-6


@dataclass(frozen=True)
class WeightTotals:
    """They add up over chunks and ranks."""

    total: float = 0.0
    has_fractions: bool = False  # so that they cannot be counts

    @staticmethod
    def of(weights: Tensor | None) -> "WeightTotals":
        if weights is None:
            return WeightTotals()
        return WeightTotals(float(weights.sum()), not is_whole(weights).all())

    def __add__(self, other: "WeightTotals") -> "WeightTotals":
        return WeightTotals(self.total + other.total, self.has_fractions or other.has_fractions)


def is_whole(weight: Tensor) -> Tensor:
    return (weight - weight.round()).abs() <= _ROUNDING * weight.clamp(max=1)


def as_sampled(scale: float, block: Block) -> Block:
    """Each row is one observation, whatever it weighs."""
    weight = None if block.weight is None else block.weight / scale
    return replace(block, weight=weight, frequency=None)

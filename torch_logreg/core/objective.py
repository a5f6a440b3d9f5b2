"""What a solver may ask of the function it minimises."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol, Self

import torch
from torch import Tensor

from torch_logreg.core.penalty import Penalty

LinearMap = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Point:
    """The objective at `theta`, a float64 (k, d + 1) tensor whose last column is the intercept."""

    theta: Tensor
    value: float  # loss plus penalty
    gradient: Tensor  # of the loss and the ridge; L1 has none


@dataclass(frozen=True)
class Costs:
    """The size of a problem, for choosing a method. Work is counted in multiply-adds."""

    rows: int
    pass_work: float
    hessian_work: float
    preconditioner_work: float
    kept_rows: int  # where each pass means reading a file or waiting for ranks, the rows at hand


class Objective(Protocol):
    """A convex function of theta, made of sums over rows and a penalty."""

    @property
    def penalty(self) -> Penalty: ...

    @property
    def reach(self) -> Tensor:
        """For each column of theta, the most that a change of one can move a row's logit."""

    @property
    def unit(self) -> float:
        """The size of an ordinary logit: one, or the target's spread where it has units."""

    @property
    def is_quadratic(self) -> bool: ...

    @property
    def volatile(self) -> Tensor | None:
        """Columns whose curvature hangs on one row, and so can collapse; None if there are none."""

    @property
    def has_rough_pass(self) -> bool: ...

    @property
    def costs(self) -> Costs: ...

    @property
    def passes(self) -> float:
        """How many times the rows have been read so far."""

    def evaluate(self, theta: Tensor, rough: bool = False) -> Point:
        """Value and gradient. `rough` allows lower precision, far from the minimum."""

    def rounding(self, point: Point) -> float:
        """The change in value that is too small to believe."""

    def hessian(self, theta: Tensor, *, rough: bool = False) -> Tensor:
        """The Hessian for theta flattened. `rough` allows float32."""

    def autograd_hessian(self, theta: Tensor) -> Tensor: ...

    def hessian_product(self, theta: Tensor) -> LinearMap: ...

    def hessian_diagonal(self, theta: Tensor) -> Tensor: ...

    def preconditioner(self, theta: Tensor) -> LinearMap:
        """A cheap likeness of the inverse Hessian."""

    def descend_by_columns(self, point: Point, goal: float) -> tuple[Tensor, float] | None:
        """The minimum of the quadratic model plus L1, and its depth, by coordinate descent.

        None where the columns are not at hand one by one, or are too alike for it to be quick.
        """

    def autograd_difference(self, theta: Tensor) -> float:
        """The largest difference between the analytic gradient and autograd's."""

    def sample(self, size: int, seed: int = 0) -> Self:
        """The same objective on about `size` rows."""

    def batches(self, size: int, generator: torch.Generator) -> Iterator[Self]:
        """The same objective on each shuffled minibatch in turn."""

    def restrict(self, columns: Tensor) -> Self:
        """The objective in some columns of theta, the intercept last, with the rest at zero."""

    def widen(self, inner: Self, at: Point, columns: Tensor) -> Point:
        """A point of the restriction to `columns`, as a point of the whole.

        In another column the gradient may be rough, if it is sure to be within the L1 strength.
        """


def dot(a: Tensor, b: Tensor) -> float:
    return float(torch.dot(a.reshape(-1), b.reshape(-1)))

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
    is_sharded: bool
    has_sparse_hessian: bool  # summed entry by entry, and not as a product of matrices


@dataclass(frozen=True)
class Effort:
    """How hard to work at a quadratic model plus L1, where that is done by iterating."""

    goal: float  # the decrease that is no longer worth working for
    # Between near copies of a column, a slope too slight to show may last until a coefficient is
    # zero. So a model counts as shallow only when no slope times any coefficient is above this.
    most_hidden: float
    most_passes: int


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
    def inverse_ridge(self) -> Tensor | None:
        """The inverse Hessian's diagonal if the ridge were all the curvature; 0 for the intercept.

        None without a ridge on every column, or if the preconditioner knows which are alike.
        """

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

    def partial_hessian(self, theta: Tensor, among: Tensor, *, rough: bool = False) -> Tensor:
        """Its rows and columns for the coefficients of a mask, which only softmax may thin.

        Unless `rough`, it is taken in float64 whatever the data's precision.
        """

    def autograd_hessian(self, theta: Tensor) -> Tensor: ...

    def hessian_product(self, theta: Tensor) -> LinearMap: ...

    def hessian_diagonal(self, theta: Tensor) -> Tensor: ...

    def preconditioner(self, theta: Tensor) -> LinearMap:
        """A cheap likeness of the inverse Hessian."""

    def with_more_ridge(self, l2: Tensor) -> Self: ...

    def autograd_difference(self, theta: Tensor) -> float:
        """The largest difference between the analytic gradient and autograd's."""

    def sample(self, size: int, seed: int = 0) -> Self:
        """The same objective on about `size` rows."""

    def batches(self, size: int, generator: torch.Generator) -> Iterator[Self]:
        """The same objective on each shuffled minibatch in turn."""

    def working_set(self, columns: Tensor) -> "WorkingSet":
        """In some columns of theta, given in ascending order and so with the intercept last.

        The set before it may be overwritten, and must not be used again.
        """


class WorkingSet(Protocol):
    """An objective in a few of its columns, with the rest held at zero."""

    @property
    def columns(self) -> Tensor:
        """In the order that `objective` has them in. The intercept is still last."""

    @property
    def objective(self) -> Objective: ...

    @property
    def whole(self) -> Objective: ...

    def descend(self, point: Point, among: Tensor, effort: Effort) -> tuple[Tensor, float] | None:
        """Towards the minimum of the quadratic model plus L1, by coordinate descent.

        It moves the coefficients of the mask `among`, which only softmax may thin.
        Gives the place reached and the minimum's depth, which is inf if the passes ran out.
        None where the columns are not at hand one by one, or float32 is too coarse for them.
        """

    def sharpen(self, guess: Tensor, goal: float, most_passes: int) -> Tensor:
        """From near the minimum, about as close to it as float32 gets, if that is cheap here."""

    def scatter(self, values: Tensor) -> Tensor:
        """Into the columns of the whole objective, with zeros in the rest."""

    def widen(self, point: Point) -> Point:
        """The same point in the whole objective.

        In another column, a bound within the L1 strength may stand in for the gradient.
        """


def dot(a: Tensor, b: Tensor) -> float:
    return torch.dot(a.ravel(), b.ravel()).item()


def largest(values: Tensor) -> float:
    """The greatest magnitude. Comparing this is several times faster than comparing each."""
    return values.abs().max().item()

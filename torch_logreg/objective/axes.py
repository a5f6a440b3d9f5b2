"""The principal axes of the standardised columns, with each row weighted by its curvature."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from torch_logreg.data.matrix import Matrix
from torch_logreg.families.curvature import Curvature
from torch_logreg.kernels.matmul import row_products
from torch_logreg.objective.gram import standardised_gram
from torch_logreg.objective.objective import Objective

_STRONG_RIDGE = 1e-4  # of the mean curvature; it keeps the columns far enough apart for float32
_MISSED_BELOW = 0.1
_FLAT = 1e-8  # of the ridge
_ROWS_PER_AXIS = 12
_SAME_SHAPE = 3.0  # the factor by which two ridges may differ, scale aside, and share axes


@dataclass(frozen=True)
class Axes:
    """Directions in which the columns' covariance is diagonal, and the ridge about so."""

    vectors: Tensor  # one in each row, those of most variance first
    variances: Tensor  # of a row of unit curvature
    metric: Tensor  # the diagonal matrix under which they are orthonormal
    projected: list[Tensor] = field(default_factory=list)  # some rows, on the leading ones

    @property
    def are_complete(self) -> bool:
        return len(self.vectors) == len(self.metric)

    def serve(self, l2: Tensor) -> bool:
        """Whether they may be kept. Without a strong ridge, curvature can vanish along any axis."""
        ratio, is_strong = (l2 / self.metric)[:-1], self.vectors.dtype == torch.float32
        return is_strong and bool(ratio.max() < _SAME_SHAPE * ratio.min())


class CurvedSample:
    """Some rows, each with the trace of its curvature at theta."""

    def __init__(self, objective: Objective, size: int, theta: Tensor, l2: Tensor) -> None:
        sample = objective.sample(size)
        sample.count_pass()
        self.sums, self.weight = sample.sums, sample.totals.weight
        self.one_row = 0.0 if sample is objective else 1 / sample.rows.count
        logits = self.sums.logits(theta)
        self.traces = [self.sums.curvature(b, z).diagonal().sum(1, keepdim=True) for b, z in logits]
        self.curvature = max(sum(float(t.sum()) for t in self.traces) / self.weight, 1e-300)
        # Axes of rows that have no curvature yet would say nothing of them later.
        self.is_flat = self.curvature < _FLAT * float(l2[:-1].median())
        least = _STRONG_RIDGE * self.curvature / len(theta)
        is_strong = objective.is_in_float32_range and bool((l2[:-1] >= least).all())
        self.dtype, self.metric = torch.float32 if is_strong else torch.float64, l2.clamp_min(least)

    @staticmethod
    def for_axes(objective: Objective, count: int, theta: Tensor, l2: Tensor) -> "CurvedSample":
        return CurvedSample(objective, max(_ROWS_PER_AXIS * count, 200), theta, l2)

    def gram(self) -> Tensor:
        """X'WX. Rows with next to no curvature are skipped."""

        def thinned(X: Matrix, trace: Tensor) -> tuple[Matrix, Curvature]:
            matters = (trace[:, 0] >= 0.03 * trace.mean()).nonzero()[:, 0]
            if len(matters) < 0.8 * len(X):
                X, trace = X.take(matters), trace[matters]
            return X, Curvature(trace)

        sums, in_float32 = self.sums, self.dtype == torch.float32
        blocks = (thinned(block.X, trace) for block, trace in zip(sums.blocks(), self.traces))
        gram = standardised_gram(sums.rows, sums.scaling, blocks, in_float32) / self.weight
        # A sample can miss a rare column altogether. Damping the others would hide near copies.
        own, intercept = gram.diagonal(), gram[-1, -1].clamp_min(1e-300)
        is_missed = own - gram[-1] ** 2 / intercept < _MISSED_BELOW * intercept
        own.add_(self.one_row * intercept * is_missed + 1e-12)
        return gram

    def all_axes(self) -> Axes:
        unit = self.metric.rsqrt()
        gram = self.gram().mul_(unit * unit[:, None] / self.curvature)
        return self._axes(*torch.linalg.eigh(gram.to(self.dtype)))

    def leading_axes(self, count: int) -> Axes:
        """By one step of subspace iteration, from some of the rows themselves."""
        scaling, unit = self.sums.scaling, self.metric.rsqrt()
        x = torch.cat([block.X.dense() for block in self.sums.blocks()]).to(self.dtype)
        x = x.sub_(scaling.remainder.to(x)).mul_(scaling.multiplier.to(x))
        x = torch.nn.functional.pad(x, (0, 1), value=float(scaling.has_intercept))
        shares = torch.cat(self.traces) / (self.curvature * self.weight)
        x.mul_(unit.to(x)).mul_(shares.sqrt().to(x))
        scores = torch.linalg.qr(row_products(x, x[:: max(len(x) // count, 1)][:count])).Q
        basis = torch.linalg.qr(row_products(x.T, scores.T)).Q
        scores = row_products(x, basis.T)
        values, rotation = torch.linalg.eigh(scores.T.double() @ scores.double())
        return self._axes(values.to(x), basis @ rotation.to(x))

    def _axes(self, values: Tensor, vectors: Tensor) -> Axes:
        values = values.clamp_min(torch.finfo(self.dtype).eps * values[-1])
        return Axes(vectors.T.flip(0) * self.metric.rsqrt().to(values), values.flip(0), self.metric)

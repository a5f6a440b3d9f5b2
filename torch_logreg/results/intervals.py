"""Confidence limits for predictions, from the covariance that a result or a model file holds."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from torch_logreg.core.errors import InputError
from torch_logreg.data.matrix import Matrix
from torch_logreg.data.outcome import Outcome
from torch_logreg.families.base import derivative
from torch_logreg.inference.covariance import Covariance
from torch_logreg.inference.wald import Reference
from torch_logreg.terms.design import Design

_BLOCK_VALUES = 2**21


@dataclass(frozen=True)
class Uncertainty:
    covariance: Covariance | None = None
    reference: Reference = Reference()  # noqa: RUF009 (it is frozen)
    why_none: str = "this model was saved without them. Fit it again."

    def saved(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        if (own := self.covariance) is None:
            return {}, {"why_none": self.why_none}
        outputs, matrices = zip(*own.blocks)
        about = {"kind": own.kind, "outputs": outputs, "residual_df": self.reference.df}
        return {"covariance": torch.stack(matrices), "without_errors": own.unknown}, about

    @staticmethod
    def loaded(tensors: dict[str, Tensor], about: dict[str, Any]) -> "Uncertainty":
        if "covariance" not in tensors:
            return Uncertainty(**about)
        blocks = [*zip(about["outputs"], tensors["covariance"])]
        covariance = Covariance(about["kind"], blocks, tensors["without_errors"])
        return Uncertainty(covariance, Reference(about["residual_df"]))

    def limits(
        self, outcome: Outcome, design: Design, X: Matrix, z: Tensor, level: float
    ) -> Tensor:
        """(2, n, means). They are symmetric in the logit, or in each class's log-odds."""
        if self.covariance is None:
            raise InputError(f"Intervals need standard errors, and there are none: {self.why_none}")
        if outcome.one_vs_rest:
            raise InputError("One-vs-rest fits each class apart, so it has no intervals.")
        z, critical = z.cpu(), self.reference.critical(level)
        variance = torch.cat([*_logit_variances(self.covariance, design, X)])
        reach = torch.tensor([-critical, critical], dtype=z.dtype)[:, None, None]
        if z.shape[1] == 1 or outcome.is_multilabel:
            ends = z + reach * variance.diagonal(0, 1, 2).clamp_min(0).sqrt()
            return outcome.family.mean(ends).sort(0).values
        limits = []
        for k in range(z.shape[1]):

            def log_odds(z: Tensor, k: int = k) -> Tensor:
                return outcome.probabilities(z)[:, k].logit(1e-300)

            slope = derivative(log_odds, z).nan_to_num(0.0, 0.0, 0.0)
            error = torch.einsum("na,nab,nb->n", slope, variance, slope).clamp_min(0).sqrt()
            limits.append((log_odds(z) + reach[:, 0] * error).sigmoid())
        return torch.stack(limits, -1)


def _logit_variances(covariance: Covariance, design: Design, X: Matrix) -> Iterator[Tensor]:
    """For each block of rows, (n, k, k)."""
    k, width = covariance.unknown.shape

    def with_spares(rows: Tensor) -> Tensor:
        each = rows.reshape(-1, width)
        return torch.cat([each[:, :1], design.scoring_slopes(each[:, 1:])], 1).view(len(rows), -1)

    blocks = [(own, with_spares(with_spares(m).T.contiguous())) for own, m in covariance.blocks]
    size = max(_BLOCK_VALUES // (k * k * (X.shape[1] + 1)), 1)
    for start in range(0, len(X), size):
        x = pad(X.take(slice(start, start + size)).in_float64().dense().cpu(), (1, 0), value=1.0)
        variance = x.new_zeros(len(x), k, k)
        for outputs, matrix in blocks:
            count, at = len(outputs), torch.tensor(outputs)
            halfway = (x @ matrix.view(count, x.shape[1], -1)).view(count, len(x), count, -1)
            variance[:, at[:, None], at] = torch.einsum("anbp,np->nab", halfway, x)
        yield variance

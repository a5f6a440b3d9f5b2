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
from torch_logreg.families.profiled import with_own_columns
from torch_logreg.inference.covariance import Covariance
from torch_logreg.inference.estimable import loads_on
from torch_logreg.inference.leverage import logit_variances
from torch_logreg.inference.wald import Reference
from torch_logreg.terms.design import Design

_BLOCK_VALUES = 2**21


@dataclass(frozen=True)
class Uncertainty:
    covariance: Covariance | None = None
    reference: Reference = Reference()  # noqa: RUF009 (it is frozen)
    # Directions, (r, d + 1), in which the coefficients are not known. A row that has any part
    # along one has no limits.
    blind: Tensor | None = None
    why_none: str = "this model was saved without them. Fit it again."

    def saved(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        if (own := self.covariance) is None:
            return {}, {"why_none": self.why_none}
        outputs, matrices = zip(*own.blocks)
        about = {"kind": own.kind, "outputs": outputs, "residual_df": self.reference.df}
        tensors = {"covariance": torch.stack(matrices), "without_errors": own.unknown}
        tensors |= {} if self.blind is None else {"blind_directions": self.blind}
        return tensors | ({} if own.joint is None else {"joint_covariance": own.joint}), about

    @staticmethod
    def loaded(tensors: dict[str, Tensor], about: dict[str, Any]) -> "Uncertainty":
        if "covariance" not in tensors:
            return Uncertainty(**about)
        blocks = [*zip(about["outputs"], tensors["covariance"])]
        covariance = Covariance(
            about["kind"], blocks, tensors["without_errors"], [], tensors.get("joint_covariance")
        )
        return Uncertainty(
            covariance, Reference(about["residual_df"]), tensors.get("blind_directions")
        )

    def limits(
        self, outcome: Outcome, design: Design, X: Matrix, z: Tensor, level: float
    ) -> Tensor:
        """(2, n, means). They are symmetric in the logit, or in each class's log-odds."""
        if self.covariance is None:
            raise InputError(f"Intervals need standard errors, and there are none: {self.why_none}")
        if outcome.one_vs_rest or outcome.has_strata:
            raise InputError(f"The {outcome.name} family has no intervals on its predictions.")
        z, critical = z.cpu(), self.reference.critical(level)
        variance = torch.cat([*_variances_by_block(self.covariance, self.blind, design, X)])
        reach = torch.tensor([-critical, critical], dtype=z.dtype)[:, None, None]
        if not outcome.family.reads_indices:
            ends = z + reach * variance.diagonal(0, 1, 2)[:, : z.shape[1]].clamp_min(0).sqrt()
            return outcome.family.mean(ends).sort(0).values
        z, limits = with_own_columns(z, outcome.family.own_values(z)), []
        for k in range(len(outcome.classes or ())):

            def log_odds(z: Tensor, k: int = k) -> Tensor:
                return outcome.probabilities(z)[:, k].logit(1e-300)

            slope = derivative(log_odds, z).nan_to_num(0.0, 0.0, 0.0)
            error = torch.einsum("na,nab,nb->n", slope, variance, slope).clamp_min(0).sqrt()
            limits.append((log_odds(z) + reach[:, 0] * error).sigmoid())
        return torch.stack(limits, -1)


def _variances_by_block(
    covariance: Covariance, blind: Tensor | None, design: Design, X: Matrix
) -> Iterator[Tensor]:
    """For each block of rows, (n, k, k); with any own parameters after the logit."""
    k, width = covariance.unknown.shape

    def with_spares(rows: Tensor) -> Tensor:
        each = rows.reshape(-1, width)
        return torch.cat([each[:, :1], design.scoring_slopes(each[:, 1:])], 1).view(len(rows), -1)

    blocks = [(own, with_spares(with_spares(m).T.contiguous())) for own, m in covariance.blocks]

    def with_own(x: Tensor, variance: Tensor) -> Tensor:
        assert covariance.joint is not None
        own = covariance.joint[width:]
        cross = x @ with_spares(own[:, :width]).T
        lower = torch.cat([cross[..., None], own[:, width:].expand(len(x), -1, -1)], 2)
        return torch.cat([torch.cat([variance, cross[:, None]], 2), lower], 1)

    size = max(_BLOCK_VALUES // (k * k * (X.shape[1] + 1)), 1)
    for start in range(0, len(X), size):
        x = pad(X.take(slice(start, start + size)).in_float64().dense().cpu(), (1, 0), value=1.0)
        variance = x.new_zeros(len(x), k, k)
        for outputs, matrix in blocks:
            at = torch.tensor(outputs)
            variance[:, at[:, None], at] = logit_variances(x, matrix)
        if blind is not None:
            variance[loads_on(x, with_spares(blind))] = torch.nan
        yield variance if covariance.joint is None else with_own(x, variance)

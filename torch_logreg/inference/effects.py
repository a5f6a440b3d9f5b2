"""Average predictions with one variable set or moved, and their Jacobians in the coefficients.

Autograd differentiates the mean in the logits. The logits are linear in the coefficients, so the
rest of the chain rule is one product with X'.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_logreg.core.ranks import added
from torch_logreg.core.runtime import require_memory
from torch_logreg.data.convert import as_matrix
from torch_logreg.data.matrix import Matrix
from torch_logreg.families.base import with_derivatives
from torch_logreg.families.profiled import with_own_columns
from torch_logreg.inference.variables import Variable, blocks_with_values
from torch_logreg.inputs.training import Inputs
from torch_logreg.terms.term import Values

_BLOCK_ROWS, _BLOCK_LOGITS = 2**14, 2**20


@dataclass(frozen=True)
class Averages:
    """Of m quantities, for each of C means: the classes' probabilities, or the one mean."""

    values: Tensor  # (m, C)
    jacobian: Tensor  # (m, C, k, d + 1), with the intercept first, and any own parameters last

    def __add__(self, other: "Averages") -> "Averages":
        return Averages(self.values + other.values, self.jacobian + other.jacobian)

    def mapped(self, change: Callable[[Tensor], Tensor]) -> "Averages":
        """By a function that is linear along the first axis."""
        return Averages(change(self.values), change(self.jacobian))

    @staticmethod
    def joined(parts: list["Averages"]) -> "Averages":
        return Averages(
            torch.cat([p.values for p in parts]), torch.cat([p.jacobian for p in parts])
        )


@dataclass(frozen=True)
class _Rows:
    X: Matrix
    z: Tensor
    weight: Tensor
    values: Values


@dataclass(frozen=True)
class Margins:
    """A fitted model on its training rows. Row weights count, and offsets stay as they are."""

    inputs: Inputs
    slopes: Tensor
    intercept: Tensor
    own: Tensor  # the family's parameters. They go beside the logits, so that autograd sees them.

    def effects(
        self, variables: list[Variable]
    ) -> tuple[list[tuple[Variable, int | None]], Averages]:
        """A number's derivative, or the change from a reference level; with the level of each."""
        variables = [variable for variable in variables if not variable.is_only_compared]
        count = sum(len(variable.levels or "x") for variable in variables)
        size = 24.0 * count * len(self.slopes) ** 2 * (self.slopes.shape[1] + 1)
        require_memory(size, torch.device("cpu"), "Every effect", "Name the variables to give.")
        jobs: dict[str | None, Callable[[_Rows], Averages]] = {None: self._of_the_logits}
        for each in (v for v in variables if not (v.is_plain and v.has_a_slope)):
            job = partial(self._set, each, each.settings)
            jobs[each.name] = partial(self._moved, each) if each.has_a_slope else job
        found, settings, parts = self._averaged(jobs), list[tuple[Variable, int | None]](), []
        for variable in variables:
            own, others = found.get(variable.name), list[Any]([None])
            if own is None:
                own = self._of_a_plain_number(found[None], int(variable.columns))
            elif not variable.has_a_slope:
                others = np.delete(np.arange(len(variable.settings)), variable.reference).tolist()
                own = own.mapped(lambda x: x[others] - x[variable.reference])  # noqa: B023
            settings += [(variable, at) for at in others]
            parts.append(own)
        return settings, Averages.joined(parts or [found[None].mapped(lambda x: x[:0])])

    def at(self, settings: list[tuple[Variable, np.ndarray]], max_rows: int) -> list[Averages]:
        """With each variable set, in every row, to each of its values in turn."""
        jobs = {each.name: partial(self._set, each, values) for each, values in settings}
        step = -(-self.inputs.dataset.rows.count // max_rows)
        return list(self._averaged(jobs, step).values()) if jobs else []  # type: ignore[arg-type]

    def _averaged(
        self, jobs: dict[str | None, Callable[[_Rows], Averages]], step: int = 1
    ) -> dict[str | None, Averages]:
        """Over all the rows, or over about one in every `step`."""
        generator = torch.Generator().manual_seed(0)
        size = max(min(_BLOCK_ROWS, _BLOCK_LOGITS // (len(self.slopes) + len(self.own)) ** 2), 1)

        def sums() -> Iterator[dict]:
            for block, values in blocks_with_values(self.inputs, size * step):
                if step > 1:
                    some = torch.randperm(len(block), generator=generator)[: -(-len(block) // step)]
                    values = {name: cells[some.numpy()] for name, cells in values.items()}
                    block = block.take(some.to(block.y.device))
                X = block.X.in_float64().loaded()
                z = block.with_offset(X.product(self.slopes) + self.intercept)
                z = with_own_columns(z, self.own)
                rows = _Rows(X, z, block.weights, values)
                found = {key: job(rows).mapped(Tensor.cpu) for key, job in jobs.items()}
                yield found | {0: float(block.weights.sum())}

        totals = self.inputs.dataset.rows.ranks.merge(sums(), added)
        weight = totals.pop(0)
        return {key: total.mapped(lambda x: x / weight) for key, total in totals.items()}

    def _means(self, z: Tensor) -> Tensor:
        outcome = self.inputs.dataset.outcome
        return z.sigmoid() if outcome.is_fitted_by_output else outcome.family.mean(z)

    def _weighted_means(self, rows: _Rows, z: Tensor) -> Tensor:
        """From logits of shape (n, m, k) to (n, m, C)."""
        return self._means(z.flatten(0, 1)).unflatten(0, z.shape[:2]) * rows.weight[..., None]

    def _set(self, variable: Variable, settings: np.ndarray, rows: _Rows) -> Averages:
        """The means with the variable at each of these values in every row."""
        columns = variable.columns.to(self.slopes.device)
        own_slopes = self.slopes[:, columns]
        alone = torch.zeros_like(self.slopes).index_copy_(1, columns, own_slopes)
        rest = rows.z - self._padded(rows.X.product(alone))

        def at(some: np.ndarray) -> Averages:
            if variable.is_plain:
                held = variable.as_a_row(some).to(own_slopes)
                z = rest[:, None] + self._padded(held @ own_slopes.T)
            else:
                values = {**rows.values, variable.name: np.full(len(rest), some[0])}
                terms = self.inputs.design.columns_from(values, variable.name)
                own = self._on_device(terms, rows).select(columns)
                z = (rest + self._padded(own.product(own_slopes)))[:, None]
            means, gradients = _with_gradients(partial(self._weighted_means, rows), z)
            jacobian = self._pulled_back(rows.X, gradients)
            if variable.is_plain:
                jacobian[..., 1 + columns] = jacobian[..., :1] * held[:, None, None]
            else:
                jacobian[..., 1 + columns] = self._pulled_back(own, gradients)[
                    ..., 1 : 1 + len(columns)
                ]
            return Averages(means.sum(0), jacobian)

        size = _BLOCK_LOGITS // (rest.numel() * rest.shape[1]) if variable.is_plain else 1
        pieces = np.array_split(settings, -(-len(settings) // max(size, 1)))
        return Averages.joined([*map(at, pieces)])

    def _along(self, rows: _Rows, direction: Tensor) -> tuple[Averages, Tensor]:
        """The means' derivatives as the logits move in m directions, of shape (n or 1, m, k).

        The Jacobian holds the directions fixed. The gradients of the means come with it.
        """
        z = rows.z[:, None].expand(-1, direction.shape[1], -1)

        def slopes(z: Tensor) -> Tensor:
            gradients = _with_gradients(partial(self._weighted_means, rows), z)[1]
            return (gradients * self._padded(direction)[:, :, None]).sum(-1)

        values, second = _with_gradients(slopes, z)
        first = _with_gradients(partial(self._weighted_means, rows), z)[1]
        return Averages(values.sum(0), self._pulled_back(rows.X, second)), first

    def _moved(self, variable: Variable, rows: _Rows) -> Averages:
        terms = self._on_device(self.inputs.design.derivative(rows.values, variable.name), rows)
        found, gradients = self._along(rows, terms.product(self.slopes)[:, None])
        slopes = slice(1, 1 + terms.shape[1])
        found.jacobian[..., slopes] += self._pulled_back(terms, gradients)[..., slopes]
        return found

    def _of_the_logits(self, rows: _Rows) -> Averages:
        """The derivative in each logit. Every plain number's effect follows from these."""
        units = torch.eye(len(self.slopes), dtype=torch.float64, device=rows.z.device)
        return Averages.joined([self._along(rows, unit[None, None])[0] for unit in units])

    def _of_a_plain_number(self, of_the_logits: Averages, column: int) -> Averages:
        slopes = self.slopes[:, column].cpu()
        found = of_the_logits.mapped(lambda x: torch.tensordot(slopes, x, 1)[None])
        found.jacobian[0, :, :, 1 + column] += of_the_logits.values.T
        return found

    def _padded(self, change: Tensor) -> Tensor:
        """A change in the logits, which leaves the family's own parameters as they are."""
        return torch.nn.functional.pad(change, (0, len(self.own)))

    def _pulled_back(self, X: Matrix, gradients: Tensor) -> Tensor:
        """From gradients in the logits, (n, ..., k), to those in the coefficients."""
        gradients, in_own = gradients.split([len(self.slopes), len(self.own)], -1)
        in_slopes = X.transposed_product(gradients.flatten(1))
        parts = [gradients.sum(0)[..., None], in_slopes.reshape(*gradients.shape[1:], X.shape[1])]
        return torch.cat(parts + [in_own.sum(0)[..., None, :]] * bool(len(self.own)), -1)

    def _on_device(self, sparse: object, rows: _Rows) -> Matrix:
        backend = "numba" if rows.X.backend == "numba" else "torch"
        return as_matrix(sparse, self.slopes.device, backend)


def _with_gradients(function: Callable[[Tensor], Tensor], z: Tensor) -> tuple[Tensor, Tensor]:
    """A function of each row, (n, m, C), and its derivatives in the logits, (n, m, C, k)."""
    values, each = with_derivatives(function, z)
    return values, torch.stack(each, 2)

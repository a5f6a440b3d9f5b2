"""The cost model: what a pass, a Hessian and a preconditioner take, in multiply-adds."""

from dataclasses import dataclass

from torch_logreg.data.indicators import Category
from torch_logreg.objective.passes.plain import Passes

_SPARSE_COST = 16  # dense multiply-adds for each sparse one
_MAX_PRECONDITIONED_COLUMNS = 8200
# A Hessian's multiply-adds run so many times faster than a pass's, which wait on memory.
HESSIAN_SPEED = 8
TRIVIAL_WORK = 5e7  # a few milliseconds
_PASSES_OF_A_CG_SOLVE = 10
_WORK_FOR_SAFETY = 1e10


@dataclass(frozen=True)
class Costs:
    rows: int
    parameters: int
    dense_parameters: int  # those that are left once a large category's are eliminated
    pass_work: float
    hessian_work: float  # to form and factorise it
    preconditioner_rows: int  # that the columns' covariance is taken from; 0 for a diagonal one
    preconditioner_work: float
    kept_rows: int  # where each pass means reading a file or waiting for ranks, the rows at hand
    has_sparse_hessian: bool  # summed entry by entry, and not as a product of matrices

    @staticmethod
    def of(sums: Passes, category: Category | None = None) -> "Costs":
        X, n, k = sums.rows.like, sums.rows.count, sums.family.outputs
        width, per_row = X.shape[1] + 1, X.stored / len(X) + 1
        size, cost = k * width, _SPARSE_COST if X.sparse else 1
        product = n * k * per_row * cost
        dense = size if category is None else k * len(category.others)
        gram = n * (cost * (k * per_row) ** 2 / 2 if sums.has_sparse_hessian else dense**2)
        if category is not None:
            gram = min(gram / 2, n * dense**2)  # of each pair of classes, one block is summed
            gram += k * product + (size - dense) * dense**2
        is_diagonal = X.sparse or width > min(_MAX_PRECONDITIONED_COLUMNS, 2 * n)
        sampled = 0 if is_diagonal else min(max(20 * width, 50 * k), n)
        return Costs(
            rows=n,
            parameters=size,
            dense_parameters=dense,
            pass_work=2 * product,
            hessian_work=gram + dense**3 / 3,
            preconditioner_rows=sampled,
            preconditioner_work=product if is_diagonal else (sampled + width) * width**2,
            kept_rows=sums.rows.kept_rows,
            has_sparse_hessian=sums.has_sparse_hessian,
        )

    @property
    def passes_per_hessian(self) -> float:
        """How many passes take as long as one Hessian."""
        return self.hessian_work / (HESSIAN_SPEED * self.pass_work)

    def favours_hessian(self, has_outliers: bool) -> bool:
        """Whether a Newton step is better found from the Hessian than by conjugate gradients."""
        # They can overlook a column with an outlier, so a Hessian is worth more then.
        limit = _WORK_FOR_SAFETY if has_outliers else TRIVIAL_WORK
        return self.hessian_work <= limit or self.passes_per_hessian <= _PASSES_OF_A_CG_SOLVE

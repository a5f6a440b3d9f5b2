"""X'WX for the standardised columns and the intercept, summed one block of rows at a time."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import combinations

import torch
from torch import Tensor
from torch.nn.functional import pad

from torch_logreg.core.arrow import ArrowMatrix
from torch_logreg.data.indicators import Category
from torch_logreg.data.matrix import Matrix
from torch_logreg.data.rows import Rows
from torch_logreg.data.scaling import Scaling
from torch_logreg.families.curvature import Curvature, MatrixCurvature, SoftmaxCurvature
from torch_logreg.kernels.matmul import row_products

_OUTER_PRODUCT_VALUES = {"cpu": 2**18, "cuda": 2**23}
_MIN_ROWS = 512
_STRIP_VALUES = 2**22


def standardised_gram(
    rows: Rows,
    scaling: Scaling,
    blocks: Iterable[tuple[Matrix, Curvature]],
    low_precision: bool = False,
) -> Tensor:
    """For theta flattened. `low_precision` allows float32."""
    # Taking out the means afterwards would cancel the digits that show two columns to be alike.
    in_float32 = not rows.like.sparse and (low_precision or rows.like.dtype == torch.float32)
    shift = scaling.remainder.float().double() if in_float32 and scaling.is_off_centre else None

    def sums(X: Matrix, curvature: Curvature) -> tuple[Tensor]:
        X = X if shift is None else X.loaded().shifted(shift)
        return (_block_gram(X.in_float32() if low_precision else X.loaded(), curvature),)

    gram = rows.total(sums(*block) for block in blocks)[0]
    if shift is not None:
        scaling = replace(scaling, shift=scaling.shift + shift)
    return _pulled_back(gram, scaling)


def arrow_gram(
    rows: Rows, scaling: Scaling, blocks: Iterable[tuple[Matrix, Curvature]], category: Category
) -> ArrowMatrix:
    """The same in float64, without the zeros that a category's indicators leave in it."""

    def sums(X: Matrix, curvature: Curvature) -> tuple[Tensor, Tensor]:
        rest, products = category.split(X, keep=rows.resident)
        return _block_gram(rest, curvature), products.transposed_product(curvature.entries())

    rest, products = rows.total(sums(*block) for block in blocks)
    run, others = category.run, scaling.select(category.others[:-1])
    k, multiplier = len(rest) // len(category.others), scaling.multiplier[run]
    products = products.view(k, k, category.levels, -1).permute(2, 0, 1, 3)
    own = products[..., -1] * multiplier[:, None, None] ** 2
    cross = others.pull_back(products[..., :-1]).flatten(2).mul_(multiplier[:, None, None])
    centres = scaling.remainder[run] * multiplier
    return ArrowMatrix(run, category.others, centres, own, cross, _pulled_back(rest, others))


def _pulled_back(gram: Tensor, scaling: Scaling) -> Tensor:
    """From a matrix for the slopes and intercepts to that for theta."""
    for _ in range(2):  # once for its columns, once for its rows
        gram = scaling.pull_back(gram.view(len(gram), -1, len(scaling.centre) + 1)).flatten(1).T
    return gram


def rmatvec(X: Matrix, per_row: Tensor) -> Tensor:
    """`per_row.T @ [X, 1]`."""
    return torch.cat([X.transposed_product(per_row), per_row.sum(0, keepdim=True).T], 1)


def _block_gram(X: Matrix, curvature: Curvature) -> Tensor:
    if not curvature.is_diagonal:
        return _gram_by_products(X, curvature)
    if isinstance(curvature, SoftmaxCurvature):
        return _softmax_gram(X, curvature)
    if isinstance(curvature, MatrixCurvature):
        by_pair = (curvature.scale[..., None] * curvature.matrices).permute(1, 2, 0)[..., None]
        return torch.cat([torch.cat([X.bordered_gram(w) for w in row], 1) for row in by_pair])
    return torch.block_diag(*map(X.bordered_gram, curvature.scale.split(1, 1)))


def _gram_by_products(X: Matrix, curvature: Curvature) -> Tensor:
    """For a curvature that ties rows together, and has nothing in the intercept's direction."""
    X, width = X.in_float64(), max(_STRIP_VALUES // len(X), 1)
    strips = (X.strip(slice(at, at + width)).dense() for at in range(0, X.shape[1], width))
    rows = [X.transposed_product(curvature.times(strip)) for strip in strips]
    return pad(torch.cat(rows or [curvature.scale.new_zeros(0, 0)]), (0, 1, 0, 1))


def _softmax_gram(X: Matrix, curvature: SoftmaxCurvature) -> Tensor:
    # The block for two classes (a, b) is -X'(p_a p_b)X. Probabilities add up to one, so the blocks
    # in each row add up to zero, and that gives the one on the diagonal.
    p = curvature.p
    classes, width = p.shape[1], X.shape[1] + 1
    rooted = (p * curvature.scale.sqrt()).to(X.dtype).T.contiguous()
    gram = rooted.new_zeros(classes * width, classes * width)
    by_class = gram.view(classes, width, classes, width)
    if X.is_very_sparse:
        for b, a in combinations(range(classes), 2):
            by_class[a, :, b] = X.bordered_gram(-(rooted[a] * rooted[b])[:, None])
    else:
        size = max(_OUTER_PRODUCT_VALUES[X.device.type] // len(gram), _MIN_ROWS)
        for rows in (slice(start, start + size) for start in range(0, len(X), size)):
            x = pad(X.take(rows).dense().T, (0, 0, 0, 1), value=1.0).contiguous()
            outer = (rooted[:, None, rows] * x).flatten(0, 1)
            gram[width:, :-width] -= row_products(outer[width:], outer[:-width])
        by_class *= gram.new_ones(classes, classes).tril_(-1)[:, None, :, None]
    by_class = (gram := gram + gram.T).view(by_class.shape)
    by_class.diagonal(dim1=0, dim2=2).sub_(by_class.sum(2).permute(1, 2, 0))
    return gram

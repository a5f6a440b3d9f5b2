"""X'WX for the standardised columns and the intercept, summed one block of rows at a time."""

from collections.abc import Iterable
from dataclasses import replace

import torch
from torch import Tensor

from torch_logreg.data.matrix import Matrix
from torch_logreg.data.rows import Rows
from torch_logreg.data.scaling import Scaling
from torch_logreg.families.curvature import Curvature, MatrixCurvature, SoftmaxCurvature
from torch_logreg.kernels.matmul import row_products

_OUTER_PRODUCT_VALUES = {"cpu": 2**18, "cuda": 2**23}
_MIN_ROWS = 512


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

    gram, width = rows.total(sums(*block) for block in blocks)[0], len(scaling.centre) + 1
    if shift is not None:
        scaling = replace(scaling, shift=scaling.shift + shift)
    for _ in range(2):  # once for its columns, once for its rows
        gram = scaling.pull_back(gram.view(len(gram), -1, width)).flatten(1).T
    return gram


def rmatvec(X: Matrix, per_row: Tensor) -> Tensor:
    """`per_row.T @ [X, 1]`."""
    return torch.cat([X.transposed_product(per_row), per_row.sum(0, keepdim=True).T], 1)


def _bordered_gram(X: Matrix, weight: Tensor) -> Tensor:
    """`[X, 1].T @ (weight * [X, 1])`."""
    border = rmatvec(X, weight)
    gram = border.new_empty(border.shape[1], border.shape[1])
    gram[:-1, :-1], gram[-1], gram[:, -1] = X.gram(weight), border[0], border[0]
    return gram


def _block_gram(X: Matrix, curvature: Curvature) -> Tensor:
    if isinstance(curvature, SoftmaxCurvature):
        return _softmax_gram(X, curvature)
    if isinstance(curvature, MatrixCurvature):
        by_pair = (curvature.scale[..., None] * curvature.matrices).permute(1, 2, 0)[..., None]
        return torch.cat([torch.cat([_bordered_gram(X, w) for w in row], 1) for row in by_pair])
    return _bordered_gram(X, curvature.scale)


def _softmax_gram(X: Matrix, curvature: SoftmaxCurvature) -> Tensor:
    # The block for two classes (a, b) is -X'(p_a p_b)X. Probabilities add up to one, so the blocks
    # in each row add up to zero, and that gives the one on the diagonal.
    p = curvature.p
    classes, width = p.shape[1], X.shape[1] + 1
    rooted = (p * curvature.scale.sqrt()).to(X.dtype).T.contiguous()
    gram = rooted.new_zeros(classes * width, classes * width)
    size = max(_OUTER_PRODUCT_VALUES[X.device.type] // len(gram), _MIN_ROWS)
    for start in range(0, len(X), size):
        rows = slice(start, start + size)
        x = torch.nn.functional.pad(X.take(rows).dense().T, (0, 0, 0, 1), value=1.0).contiguous()
        outer = (rooted[:, None, rows] * x).flatten(0, 1)
        gram[width:, :-width] -= row_products(outer[width:], outer[:-width])
    by_class = gram.view(classes, width, classes, width)
    by_class *= gram.new_ones(classes, classes).tril_(-1)[:, None, :, None]
    by_class = (gram := gram + gram.T).view(by_class.shape)
    by_class.diagonal(dim1=0, dim2=2).sub_(by_class.sum(2).permute(1, 2, 0))
    return gram

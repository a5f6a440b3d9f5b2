"""Which passes are fastest for a matrix and a family."""

import torch

from torch_logreg.data.dense import DenseMatrix
from torch_logreg.data.rows import Rows
from torch_logreg.data.scaling import Scaling
from torch_logreg.families.base import Family
from torch_logreg.families.profiled import ProfiledFamily
from torch_logreg.kernels.backend import KERNEL_FAMILIES
from torch_logreg.objective.passes.few_classes import FewClassPasses
from torch_logreg.objective.passes.fused import FusedPasses
from torch_logreg.objective.passes.plain import Passes
from torch_logreg.objective.passes.profiled import ProfiledPasses
from torch_logreg.objective.passes.small import SmallPasses, is_small
from torch_logreg.objective.passes.sparse_softmax import SparseSoftmaxPasses

_ENTRIES_OF_A_RARE_COLUMN = 500


def plain_passes(rows: Rows, family: Family, scaling: Scaling) -> Passes:
    if isinstance(family, ProfiledFamily) and family.is_estimated:
        return ProfiledPasses(rows, family, scaling)
    return Passes(rows, family, scaling)


def fastest_passes(rows: Rows, family: Family, scaling: Scaling) -> Passes:
    X, is_softmax = rows.like, family.kernel == "softmax"
    if family.own_names or not family.has_plain_hessian:
        return plain_passes(rows, family, scaling)
    if isinstance(X, DenseMatrix):
        if is_small(rows, family.outputs):
            return SmallPasses(rows, family, scaling)
        is_softmax &= not rows.example.y.is_floating_point()  # these kernels read class indices
        if is_softmax and X.backend == "numba" and X.kernels():
            return FewClassPasses(rows, family, scaling)
        if is_softmax and X.backend == "triton" and X.dtype == torch.float32:
            # Here, since importing it loads Triton.
            from torch_logreg.data.labels import MAX_CLASSES
            from torch_logreg.objective.passes.gpu_softmax import GpuSoftmaxPasses

            if family.outputs <= MAX_CLASSES and X.stored and scaling.has_intercept:
                return GpuSoftmaxPasses(rows, family, scaling)
    if is_softmax and X.is_very_sparse:
        is_one_block = rows.resident and len(X) <= X.block_rows(family.outputs)
        if is_one_block and X.shape[1] * _ENTRIES_OF_A_RARE_COLUMN >= X.stored:
            # Here, since importing it loads Numba.
            from torch_logreg.objective.passes.wide_softmax import WideSoftmaxPasses

            return WideSoftmaxPasses(rows, family, scaling)
        return SparseSoftmaxPasses(rows, family, scaling)
    if family.kernel in KERNEL_FAMILIES and (kernels := X.kernels()):
        return FusedPasses(rows, family, scaling, kernels)
    return Passes(rows, family, scaling)

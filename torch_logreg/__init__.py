"""Logistic regression as a PyTorch module: right at its defaults, fast, and readable."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from torch_logreg.core import process

__version__ = "0.1.0"

if TYPE_CHECKING:
    from torch_logreg.api import fit, fit_cv, fit_path
    from torch_logreg.core.errors import (
        ConvergenceWarning,
        InputError,
        RankError,
        SeparationError,
        ShiftWarning,
    )
    from torch_logreg.data.sources import Batches
    from torch_logreg.families.base import Family
    from torch_logreg.families.bernoulli import Bernoulli
    from torch_logreg.families.categorical import Categorical
    from torch_logreg.families.conditional import Conditional
    from torch_logreg.families.gaussian import Gaussian
    from torch_logreg.families.negative_binomial import NegativeBinomial
    from torch_logreg.families.ordinal import Ordinal
    from torch_logreg.families.poisson import Poisson
    from torch_logreg.families.registry import register_family
    from torch_logreg.families.tweedie import Gamma, Tweedie
    from torch_logreg.nn.differentiable import differentiable_fit
    from torch_logreg.nn.gradients import check_gradients
    from torch_logreg.nn.head import ConditionalLogit, LogisticRegression, OrdinalRegression
    from torch_logreg.nn.module import GeneralizedLinearModel
    from torch_logreg.nn.probing import probe
    from torch_logreg.penalties.base import Penalty
    from torch_logreg.results.comparison import compare
    from torch_logreg.results.loading import load
    from torch_logreg.results.predictor import Predictor
    from torch_logreg.results.result import FitResult
    from torch_logreg.tables.whole import read

# Loaded on first use, so that `torch-logreg --help` does not wait for torch.
_HOMES = {
    "Batches": "data.sources",
    "Bernoulli": "families.bernoulli",
    "Categorical": "families.categorical",
    "Conditional": "families.conditional",
    "ConditionalLogit": "nn.head",
    "ConvergenceWarning": "core.errors",
    "ShiftWarning": "core.errors",
    "Family": "families.base",
    "FitResult": "results.result",
    "Gamma": "families.tweedie",
    "Gaussian": "families.gaussian",
    "GeneralizedLinearModel": "nn.module",
    "InputError": "core.errors",
    "LogisticRegression": "nn.head",
    "NegativeBinomial": "families.negative_binomial",
    "Ordinal": "families.ordinal",
    "OrdinalRegression": "nn.head",
    "Penalty": "penalties.base",
    "Poisson": "families.poisson",
    "Predictor": "results.predictor",
    "RankError": "core.errors",
    "SeparationError": "core.errors",
    "Tweedie": "families.tweedie",
    "check_gradients": "nn.gradients",
    "compare": "results.comparison",
    "differentiable_fit": "nn.differentiable",
    "fit": "api",
    "fit_cv": "api",
    "fit_path": "api",
    "load": "results.loading",
    "probe": "nn.probing",
    "read": "tables.whole",
    "register_family": "families.registry",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__

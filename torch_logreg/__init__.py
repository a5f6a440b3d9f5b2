"""Logistic regression as a PyTorch module: right at its defaults, fast, and readable."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from torch_logreg.core import process

__version__ = "0.1.0"

if TYPE_CHECKING:
    from torch_logreg.api.differentiable import differentiable_fit
    from torch_logreg.api.fit import fit, fit_cv, fit_path
    from torch_logreg.api.gradients import check_gradients
    from torch_logreg.api.head import LogisticRegression
    from torch_logreg.api.predictor import Predictor
    from torch_logreg.api.probing import probe
    from torch_logreg.api.result import FitResult
    from torch_logreg.api.saved import load
    from torch_logreg.core.errors import ConvergenceWarning, InputError, RankError, SeparationError
    from torch_logreg.core.families import Bernoulli, Categorical, Family, Gaussian, Poisson
    from torch_logreg.data.sources import Batches
    from torch_logreg.model.module import GeneralizedLinearModel

# Loaded on first use, so that `torch-logreg --help` does not wait for torch.
_HOMES = {
    "Batches": "data.sources",
    "Bernoulli": "core.families",
    "Categorical": "core.families",
    "ConvergenceWarning": "core.errors",
    "Family": "core.families",
    "FitResult": "api.result",
    "Gaussian": "core.families",
    "GeneralizedLinearModel": "model.module",
    "InputError": "core.errors",
    "LogisticRegression": "api.head",
    "Poisson": "core.families",
    "RankError": "core.errors",
    "SeparationError": "core.errors",
    "check_gradients": "api.gradients",
    "differentiable_fit": "api.differentiable",
    "probe": "api.probing",
    "fit": "api.fit",
    "fit_cv": "api.fit",
    "load": "api.saved",
    "Predictor": "api.predictor",
    "fit_path": "api.fit",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__

"""Everything that a run is asked to do, checked before any row is read."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from os import PathLike
from typing import Any

from torch_logreg.core.errors import InputError
from torch_logreg.fitting.estimator import Callback
from torch_logreg.fitting.settings import FitSettings
from torch_logreg.inputs.settings import DataSettings
from torch_logreg.kernels import backend
from torch_logreg.selection.settings import HeldOutSettings


@dataclass(frozen=True)
class RunSettings:
    """Who is told of a run, and where it takes place. See `torch_logreg.fit`."""

    callback: Callback | None = None
    log_dir: Any = None
    checkpoint: str | PathLike[str] | None = None
    resume: bool = False
    progress: bool = True
    distributed: bool = False
    timeout: float | None = None

    def __post_init__(self) -> None:
        if self.callback is not None and not callable(self.callback):
            raise InputError(f"callback must be a function of one argument, not {self.callback!r}.")


@dataclass(frozen=True)
class Specification:
    data: DataSettings
    fit: FitSettings
    held_out: HeldOutSettings
    run: RunSettings

    @staticmethod
    def of(
        options: Mapping[str, Any], is_path: bool = False, may_choose_a_ridge: bool = True
    ) -> "Specification":
        """From options by their public names."""
        left = dict(options)
        word = alpha if isinstance(alpha := left.get("alpha"), str) else None
        if word not in (None, "auto", "cv"):
            raise InputError(f"alpha must be a number, 'auto' or 'cv', not {word!r}.")
        if word or is_path:
            left["alpha"] = 1.0  # until one is chosen

        def take(kind: Any, **fixed: Any) -> Any:
            names = (field.name for field in fields(kind) if field.name not in fixed)
            return kind(**{name: left.pop(name) for name in names if name in left}, **fixed)

        fit = take(FitSettings)
        if word == "auto" and not fit.is_ridge:
            raise InputError("alpha auto chooses a ridge. For any other penalty, set alpha to cv.")
        tune, ridge = word == "cv", "always" if word == "auto" else "never"
        if may_choose_a_ridge and fit.alpha is None and not _wants_the_likelihood(options):
            ridge = "if wide"
        held_out = take(HeldOutSettings, tune=tune, ridge=ridge, is_path=is_path)
        data, run = take(DataSettings), take(RunSettings)
        if left:
            raise TypeError(f"unexpected keyword argument {next(iter(left))!r}")
        if data.backend == "auto":
            data = replace(data, backend=_backend_for(fit, held_out))
        return Specification(data, fit, held_out, run)


def _backend_for(fit: FitSettings, held_out: HeldOutSettings) -> str:
    if fit.l1_ratio and (held_out.tune or held_out.is_path):
        return backend.FOR_A_LASSO_PATH
    if fit.solver == "gd":
        return backend.FOR_DESCENT
    if fit.l1_ratio:
        return backend.FOR_A_LASSO
    return backend.FOR_FOLDS if held_out.holds_out and held_out.valid is None else "auto"


def _wants_the_likelihood(options: Mapping[str, Any]) -> bool:
    given = "target_log_likelihood", "formula", "cluster", "sampling_weights"
    is_given = any(options.get(name) is not None for name in given)
    return is_given or any(options.get(name) for name in ("firth", "robust", "inference"))

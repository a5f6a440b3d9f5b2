"""The types of the public options. `docs/python.md` says what each means."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from inspect import Parameter, signature
from os import PathLike
from typing import Any, Literal, TypedDict, TypeVar

import torch

from torch_logreg.families.base import Family
from torch_logreg.fitting.estimator import Callback
from torch_logreg.fitting.settings import FitSettings
from torch_logreg.fitting.strategy import Strategy
from torch_logreg.inputs.settings import DataSettings
from torch_logreg.penalties.base import Penalty
from torch_logreg.runs.specification import RunSettings
from torch_logreg.selection.settings import HeldOutSettings


class Common(TypedDict, total=False):
    """Keywords of `fit`, `fit_cv` and `fit_path` alike."""

    formula: str | None
    link: Literal["logit", "probit", "cloglog", "log", "identity"] | None
    power: float | None
    strata: Any
    penalty_factor: Mapping[Any, float] | Sequence[float] | None
    bounds: Mapping[Any, tuple[float | None, float | None]] | Sequence[Any] | None
    group_lasso: bool | Sequence[Any]
    cluster: Any
    sampling_weights: Any
    min_count: int | None
    trials: Any
    exposure: Any
    positive: Any
    classes: Sequence[Any] | None
    label_smoothing: float
    degree: int
    fit_intercept: bool
    feature_names: Sequence[str] | None
    backend: Literal["auto", "torch", "numba", "triton"]

    features: str | Sequence[str] | None
    drop: str | Sequence[str] | None
    categorical: str | Sequence[str] | None
    text: str | Sequence[str] | None
    reference: Mapping[str, Any] | None
    missing: Literal["auto", "drop", "impute"] | None
    case_sensitive: bool | None
    decimal: Literal[".", ","] | None
    date_order: Literal["dmy", "mdy"] | None

    penalty: Penalty | None
    firth: bool
    learning_rate: float | None
    batch_size: int | None
    target_log_likelihood: float | None
    seed: int
    check_autograd: bool
    strategy: Strategy

    n_alphas: int
    callback: Callback | None
    progress: bool
    distributed: bool
    timeout: float | None


class Judging(TypedDict, total=False):
    """For a single result: how it is chosen, judged and recorded."""

    folds: Any
    groups: Any
    valid: Any
    scoring: str | None
    rule: Literal["best", "1se"]
    threshold: float | Literal["f1", "youden"]
    robust: bool | Literal["HC0", "HC3"]
    inference: bool
    log_dir: Any
    checkpoint: str | PathLike[str] | None
    resume: bool


class FitKeywords(Common, Judging, total=False):
    alphas: Sequence[float] | None


class PathKeywords(Common, total=False):
    """With those that `fit` takes by position too."""

    family: str | Family
    standardize: bool | Literal["range"] | None
    sample_weight: Any
    class_weight: Any
    offset: Any
    solver: str
    tol: float | None
    max_iter: int | None
    init: Any
    device: str | torch.device | None


class CvKeywords(PathKeywords, Judging, total=False):
    pass


class Options(CvKeywords, total=False):
    """Every one."""

    alpha: float | Literal["auto", "cv"] | None
    alphas: Sequence[float] | None
    l1_ratio: float


Function = TypeVar("Function", bound=Callable[..., Any])


def spelled_out(keywords: type, **defaults: Any) -> Callable[[Function], Function]:
    """Show `**keywords` one by one, with their defaults, to `help` and to notebooks."""
    kinds = DataSettings, FitSettings, HeldOutSettings, RunSettings
    defaults = {field.name: field.default for kind in kinds for field in fields(kind)} | defaults

    def decorate(function: Function) -> Function:
        own = signature(function)
        more = (
            Parameter(name, Parameter.KEYWORD_ONLY, default=defaults[name], annotation=kind)
            for name, kind in keywords.__annotations__.items()
        )
        parameters = [*[*own.parameters.values()][:-1], *more]
        function.__signature__ = own.replace(parameters=parameters)  # type: ignore[attr-defined]
        return function

    return decorate

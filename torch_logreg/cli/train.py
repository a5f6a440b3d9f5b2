"""`torch-logreg train`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from torch_logreg.cli import options as shared
from torch_logreg.cli.loading import load_new_data, load_training_data
from torch_logreg.cli.options import JUDGING, MODEL, SOLVER, option
from torch_logreg.cli.output import NOT_CONVERGED, ProgressBar, show, tell
from torch_logreg.core.errors import InputError

Alpha = Annotated[
    str | None,
    option(
        MODEL,
        "A|cv",
        "The penalty's strength, or cv to choose it. Default: none, unless classes separate.",
    ),
]
L1Ratio = Annotated[float, option(MODEL, "R", "From 0 for ridge (default) to 1 for lasso.")]
Raw = Annotated[
    bool,
    option(MODEL, None, "Penalise coefficients in the columns' own units.", "--no-standardize"),
]
Firth = Annotated[
    bool,
    option(
        MODEL, None, "Firth's method: finite, less biased estimates for two classes.", "--firth"
    ),
]
Robust = Annotated[bool, option(MODEL, None, "Report HC0 standard errors.", "--robust")]
Inference = Annotated[
    bool,
    option(
        MODEL, None, "Compute standard errors even if the problem is wide or huge.", "--inference"
    ),
]

Solver = Annotated[
    str, option(SOLVER, "NAME", "auto (default), gd, sgd, lbfgs, newton or newton-autograd.")
]
Tol = Annotated[
    float | None,
    option(
        SOLVER,
        "GAP",
        "Stop this near the minimum, relatively. Default: 1e-7, then until the coefficients rest.",
    ),
]
MaxIter = Annotated[
    int | None, option(SOLVER, "N", "The budget in iterations; for sgd, in epochs.")
]
LearningRate = Annotated[
    float | None,
    option(
        SOLVER,
        "RATE",
        "For gd and sgd. Default: a safe one, from the data.",
        "--learning-rate",
        "--lr",
    ),
]
BatchSize = Annotated[
    int | None, option(SOLVER, "N", "For sgd; 1 is single rows. Default: 32, more on large data.")
]
Init = Annotated[str | None, option(SOLVER, "zeros|random", "Where to start.")]
TargetLikelihood = Annotated[
    float | None, option(SOLVER, "LL", "Stop on reaching this log-likelihood.")
]

Valid = Annotated[Path | None, option(JUDGING, "FILE", "Held-out rows, in place of folds.")]
Folds = Annotated[
    int | None, option(JUDGING, "K", "0 for none. Default: 5, or one held-out part on large data.")
]
Groups = Annotated[str | None, option(JUDGING, "COL", "Rows that share a value share a fold.")]
Threshold = Annotated[
    str,
    option(
        JUDGING,
        "T|f1|youden",
        "The probability above which a row is positive, or what to tune it for. Default: 0.5.",
    ),
]
Scoring = Annotated[
    str | None,
    option(JUDGING, "METRIC", "What --alpha cv goes by. Default: log_loss, or deviance."),
]
Rule = Annotated[
    str,
    option(
        JUDGING,
        "best|1se",
        "Take the best alpha (default), or the largest within one standard error of it.",
    ),
]
Out = Annotated[
    Path | None, option(None, "FOLDER", "The run's folder. Default: a new one under runs/.")
]

_FIT_OPTIONS = (
    "l1_ratio firth robust solver tol max_iter learning_rate batch_size init "
    "target_log_likelihood seed scoring rule"
)


def train(
    data: shared.OptionalData = None,
    target: shared.Target = None,
    dataset: shared.Dataset = None,
    out: Out = None,
    json: shared.Json = False,
    features: shared.Features = None,
    drop: shared.Drop = None,
    categorical: shared.Categorical = None,
    reference: shared.Reference = None,
    positive: shared.Positive = None,
    weights: shared.Weights = None,
    trials: shared.Trials = None,
    exposure: shared.Exposure = None,
    missing: shared.Missing = "drop",
    family: shared.Family = "auto",
    alpha: Alpha = None,
    l1_ratio: L1Ratio = 0.0,
    no_standardize: Raw = False,
    class_weight: shared.ClassWeight = None,
    degree: shared.Degree = 1,
    firth: Firth = False,
    robust: Robust = False,
    inference: Inference = False,
    valid: Valid = None,
    folds: Folds = None,
    groups: Groups = None,
    threshold: Threshold = "0.5",
    scoring: Scoring = None,
    rule: Rule = "best",
    solver: Solver = "auto",
    device: shared.Device = "auto",
    tol: Tol = None,
    max_iter: MaxIter = None,
    learning_rate: LearningRate = None,
    batch_size: BatchSize = None,
    init: Init = None,
    target_log_likelihood: TargetLikelihood = None,
    seed: shared.Seed = 0,
    sheet: shared.Sheet = None,
    encoding: shared.Encoding = None,
    decimal: shared.Decimal = None,
    date_order: shared.DateOrder = None,
) -> None:
    """Fit a model, print its summary, and save it with TensorBoard curves and figures."""
    given = dict(locals())
    with ProgressBar() as bar:
        result, report, folder = _run(given, bar)

    from torch_logreg.api.training import fell_short
    from torch_logreg.runs.folder import summary_json
    from torch_logreg.runs.summary import render

    for notice in report["notices"]:
        tell(notice)
    # On a terminal the notices have just been shown, and once is enough.
    show(summary_json(report).rstrip() if json else render(report | {"notices": []}))
    tell(f"Saved to {folder}. See the curves with: tensorboard --logdir {folder.parent}")
    if fell_short(result):
        tell(f"Not converged: the fit {result.status}, with a gap of {result.gap:.1e} left.")
        raise typer.Exit(NOT_CONVERGED)


def _run(given: dict[str, Any], bar: ProgressBar) -> tuple[Any, dict[str, Any], Path]:
    from dataclasses import replace

    from torch_logreg.api import training
    from torch_logreg.api.fit import split_arguments
    from torch_logreg.api.watchers import dashboard_for
    from torch_logreg.core.runtime import fitting
    from torch_logreg.runs.folder import refuse_used, run_folder, write_summary

    if given["valid"] and (given["folds"] or given["groups"]):
        raise InputError("--valid takes the place of folds, so leave --folds and --groups out.")
    options, plan = split_arguments(
        {name: given[name] for name in _FIT_OPTIONS.split()}
        | {
            "alpha": _number_or_word(given["alpha"], "--alpha", ["cv"]),
            "threshold": _number_or_word(given["threshold"], "--threshold", ["f1", "youden"]),
            "standardize": not given["no_standardize"],
            "folds": "auto" if given["folds"] is None else given["folds"],
            "valid": given["valid"],
            "inference": given["inference"],
        }
    )
    if given["out"]:
        refuse_used(given["out"])
    bar.budget = options.stopping(False).max_iter if options.runs_for_a_budget else 0

    with fitting():
        inputs = load_training_data(given)
        if given["valid"]:
            reading = {"encoding": given["encoding"]}
            rows = load_new_data(given["valid"], inputs.features, [inputs.features.target], reading)
            plan = replace(plan, valid=rows)
        source = given["dataset"] or given["data"].name.partition(".")[0]
        with run_folder(given["out"], f"{source}-{options.solver}") as folder:
            with dashboard_for(folder) as dashboard:
                result = training.train(
                    inputs, options, plan, bar.iteration, dashboard, bar.announce
                )
            report = result.to_dict()
            result.save(folder)
            write_summary(folder, report)
    return result, report, folder


def _number_or_word(text: str | None, name: str, words: list[str]) -> float | str | None:
    if text is None or text.lower() in words:
        return text and text.lower()
    try:
        return float(text)
    except ValueError:
        raise InputError(f"{name} takes a number, or {' or '.join(words)}, not {text!r}.") from None

"""`torch-logreg train`."""

import os
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import typer

from torch_logreg.cli import options as shared
from torch_logreg.cli.loading import load_new_data, load_training_data
from torch_logreg.cli.options import JUDGING, MODEL, SOLVER, option
from torch_logreg.cli.output import NOT_CONVERGED, ProgressBar, show, tell
from torch_logreg.core.errors import InputError
from torch_logreg.core.process import is_distributed
from torch_logreg.tables.reading import Reading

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

Resume = Annotated[
    bool,
    option(None, None, "Carry on an unfinished run: the one in --out, or the latest.", "--resume"),
]
Timeout = Annotated[
    float | None,
    option(SOLVER, "SECONDS", "Under torchrun, how long to wait for a silent rank. Default: 120."),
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
    resume: Resume = False,
    json: shared.Json = False,
    features: shared.Features = None,
    drop: shared.Drop = None,
    categorical: shared.Categorical = None,
    reference: shared.Reference = None,
    positive: shared.Positive = None,
    weights: shared.Weights = None,
    trials: shared.Trials = None,
    exposure: shared.Exposure = None,
    missing: shared.Missing = "auto",
    case_sensitive: shared.CaseSensitive = False,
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
    timeout: Timeout = None,
    stream: shared.Stream = False,
    header: shared.Header = None,
    sheet: shared.Sheet = None,
    encoding: shared.Encoding = None,
    decimal: shared.Decimal = None,
    date_order: shared.DateOrder = None,
) -> None:
    """Fit a model, print its summary, and save it with TensorBoard curves and figures."""
    given = dict(locals())
    is_first = os.environ.get("RANK", "0") == "0" or not is_distributed()
    # The dashboard is left last, and draws its figures once the model is saved and shown.
    with ExitStack() as ending:
        with ProgressBar(shown=is_first) as bar:
            result, report, folder = _run(given, bar, ending)
        if folder is None:  # the first rank speaks for all
            return

        from torch_logreg.api.training import fell_short, shortfall
        from torch_logreg.runs.folder import summary_json
        from torch_logreg.runs.summary import render

        for notice in report["notices"]:
            tell(notice)
        # On a terminal the notices have just been shown, and once is enough.
        show(summary_json(report).rstrip() if json else render(report | {"notices": []}))
    tell(f"Saved to {folder}. See the curves with: tensorboard --logdir {folder.parent}")
    if fell_short(result):
        tell(f"Not converged: the fit {shortfall(result)}.")
        raise typer.Exit(NOT_CONVERGED)


def _run(
    given: dict[str, Any], bar: ProgressBar, ending: ExitStack
) -> tuple[Any, dict[str, Any], Path | None]:
    from dataclasses import replace

    from torch_logreg.api import training
    from torch_logreg.api.fit import split_arguments
    from torch_logreg.api.resuming import checkpointing, require_same_settings
    from torch_logreg.api.watchers import dashboard_for
    from torch_logreg.core.ranks import joining
    from torch_logreg.core.runtime import fitting
    from torch_logreg.runs import folder as folders

    if given["valid"] and (given["folds"] or given["groups"]):
        raise InputError("--valid takes the place of folds, so leave --folds and --groups out.")
    if given["valid"] and given["data"] and given["valid"].resolve() == given["data"].resolve():
        raise InputError("--valid is the training data itself. To score that, use --folds 0.")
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
    bar.budget = options.stopping(False).max_iter if options.runs_for_a_budget else 0

    source = given["dataset"] or (given["data"] or Path()).resolve().name.partition(".")[0]
    label, out, resume = f"{source}-{options.solver}", given["out"], given["resume"]

    with fitting(), joining(is_distributed(), given["timeout"]) as ranks:
        writes = ranks.rank == 0
        if writes and resume and out is None:
            out = folders.latest_unfinished(label)
        if writes and out is not None:
            folders.refuse_used(out, resume)
        inputs = load_training_data(given, ranks, options.is_unpenalised)
        if given["valid"]:
            reading = Reading([inputs.design.target], None, given["encoding"], given["header"])
            how = given["stream"], True, ranks
            plan = replace(plan, valid=load_new_data(given["valid"], inputs.design, reading, *how))
        require_same_settings(inputs, options, plan)

        folder = ending.enter_context(folders.run_folder(out, label, resume)) if writes else None
        file = folder and folder / folders.CHECKPOINT_FILE
        if resume and file and not file.exists():
            tell(f"{folder} has no checkpoint, so the run starts from the beginning.")
        with checkpointing(file, resume, inputs, options, plan) as saved:
            dashboard = ending.enter_context(dashboard_for(folder, ranks, resume))
            watchers = bar.iteration, dashboard, bar.announce
            result = training.train(inputs, options, plan, *watchers, saved)
            report = result.to_dict()
            if folder is not None:
                result.save(folder)
                folders.write_summary(folder, report)
    return result, report, folder


def _number_or_word(text: str | None, name: str, words: list[str]) -> float | str | None:
    if text is None or text.lower() in words:
        return text and text.lower()
    try:
        return float(text)
    except ValueError:
        raise InputError(f"{name} takes a number, or {' or '.join(words)}, not {text!r}.") from None

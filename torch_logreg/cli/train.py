"""`torch-logreg train`."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from torch_logreg.cli import options as shared
from torch_logreg.cli.loading import data_settings
from torch_logreg.cli.options import (
    JUDGING,
    MODEL,
    QUESTIONS,
    SOLVER,
    number_or_word,
    option,
    pairs_in,
)
from torch_logreg.cli.output import NOT_CONVERGED, tell
from torch_logreg.core.errors import InputError
from torch_logreg.core.process import is_distributed, is_first_rank
from torch_logreg.runs.progress import ProgressBar

Alpha = Annotated[
    str | None,
    option(
        MODEL,
        "A|auto|cv",
        "The penalty's strength. auto quickly chooses a ridge, and cv tries a grid. Default: auto "
        "on wide data, and otherwise none.",
    ),
]
L1Ratio = Annotated[float, option(MODEL, "R", "From 0 for ridge (default) to 1 for lasso.")]
Factors = Annotated[
    list[str] | None, option(MODEL, "COL=F", "Multiply a column's penalty; 0 leaves it free.")
]
Bounds = Annotated[
    list[str] | None,
    option(MODEL, "COL=LOW:HIGH", "Keep a column's slopes within these. Either may be empty."),
]
GroupLasso = Annotated[
    bool,
    option(
        MODEL, None, "Keep or drop each term as a whole, or each column's classes.", "--group-lasso"
    ),
]
Raw = Annotated[
    bool,
    option(MODEL, None, "Penalise coefficients in the columns' own units.", "--no-standardize"),
]
Standardize = Annotated[
    Literal["std", "range"] | None,
    option(
        MODEL,
        "std|range",
        "What columns are divided by for the penalty. Default: range where a ridge is chosen on "
        "100 or more columns.",
    ),
]
NoIntercept = Annotated[bool, option(MODEL, None, "Fit no intercept.", "--no-intercept")]
Firth = Annotated[
    bool,
    option(
        MODEL, None, "Firth's method: finite, less biased estimates for two classes.", "--firth"
    ),
]
Robust = Annotated[bool, option(QUESTIONS, None, "Report HC0 standard errors.", "--robust")]
Hc3 = Annotated[bool, option(QUESTIONS, None, "Report HC3 errors, for small samples.", "--hc3")]
Level = Annotated[float, option(QUESTIONS, "P", "The confidence level. Default: 0.95.")]
Profile = Annotated[
    bool, option(QUESTIONS, None, "Take limits from the profile likelihood.", "--profile")
]
Anova = Annotated[bool, option(QUESTIONS, None, "Test each whole term.", "--anova")]
Test = Annotated[
    list[str] | None, option(QUESTIONS, "H", "Test a hypothesis, such as 'site[a] = site[b]'.")
]
Effects = Annotated[
    bool, option(QUESTIONS, None, "Each variable's average effect on the prediction.", "--effects")
]
Vif = Annotated[bool, option(QUESTIONS, None, "Each term's variance inflation.", "--vif")]
Influence = Annotated[
    bool,
    option(QUESTIONS, None, "Write each row's residual and leverage to a file.", "--influence"),
]
Inference = Annotated[
    bool,
    option(
        QUESTIONS,
        None,
        "Compute standard errors even if the problem is wide or huge.",
        "--inference",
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


@dataclass
class TrainOptions(shared.DataOptions):
    out: Out = None
    resume: Resume = False
    json: shared.Json = False
    alpha: Alpha = None
    l1_ratio: L1Ratio = 0.0
    penalty_factor: Factors = None
    bounds: Bounds = None
    group_lasso: GroupLasso = False
    standardize: Standardize = None
    no_standardize: Raw = False
    no_intercept: NoIntercept = False
    firth: Firth = False
    robust: Robust = False
    hc3: Hc3 = False
    inference: Inference = False
    level: Level = 0.95
    profile: Profile = False
    anova: Anova = False
    test: Test = None
    effects: Effects = False
    vif: Vif = False
    influence: Influence = False
    valid: Valid = None
    folds: Folds = None
    groups: Groups = None
    threshold: Threshold = "0.5"
    scoring: Scoring = None
    rule: Rule = "best"
    solver: Solver = "auto"
    tol: Tol = None
    max_iter: MaxIter = None
    learning_rate: LearningRate = None
    batch_size: BatchSize = None
    init: Init = None
    target_log_likelihood: TargetLikelihood = None
    seed: shared.Seed = 0
    timeout: Timeout = None
    stream: shared.Stream = False


def train(given: TrainOptions) -> None:
    """Fit a model, print its summary, and save it with TensorBoard curves and figures."""
    if given.valid and (given.folds or given.groups):
        raise InputError("--valid takes the place of folds, so leave --folds and --groups out.")
    if given.valid and given.data and given.valid.resolve() == given.data.resolve():
        raise InputError("--valid is the training data itself. To score that, use --folds 0.")
    if given.standardize and given.no_standardize:
        raise InputError("Give --standardize or --no-standardize, and not both.")
    if not 0 < given.level < 1:
        raise InputError(f"--level must be between 0 and 1, such as 0.95, not {given.level:g}.")
    with ProgressBar(shown=is_first_rank()) as bar:
        from torch_logreg.cli.terminal import train_from_a_terminal  # this loads torch

        result, folder, refusals = train_from_a_terminal(given, _options(given), bar)
    if folder is None:  # the first rank speaks for all
        return
    tell(f"Saved to {folder}. See the curves with: tensorboard --logdir {folder.parent}")
    if refusals:
        raise InputError(" ".join(refusals))
    if result.shortfall:
        tell(f"Not converged: the fit {result.shortfall}.")
        raise typer.Exit(NOT_CONVERGED)


def _options(given: TrainOptions) -> dict[str, Any]:
    """By their names in Python."""
    same = (
        "l1_ratio group_lasso firth valid groups scoring rule solver tol max_iter "
        "learning_rate batch_size init target_log_likelihood seed resume timeout"
    )
    factors = pairs_in(given.penalty_factor, "--penalty-factor", "F")
    bounds = pairs_in(given.bounds, "--bounds", "LOW:HIGH")
    scalings = {None: None, "std": True, "range": "range"}
    return {
        **data_settings(given),
        **{name: getattr(given, name) for name in same.split()},
        "alpha": number_or_word(given.alpha, "--alpha", ["auto", "cv"]),
        "threshold": number_or_word(given.threshold, "--threshold", ["f1", "youden"]),
        "standardize": False if given.no_standardize else scalings[given.standardize],
        "robust": "HC3" if given.hc3 else given.robust,
        "inference": any([given.inference, given.profile, given.anova, given.test, given.vif]),
        "penalty_factor": factors
        and {c: _numbers(f, "--penalty-factor", "F")[0] for c, f in factors.items()},
        "bounds": bounds and {c: _numbers(b, "--bounds", "LOW:HIGH") for c, b in bounds.items()},
        "fit_intercept": not given.no_intercept,
        "folds": "auto" if given.folds is None else given.folds,
        "distributed": is_distributed(),
    }


def _numbers(text: str, name: str, form: str) -> list[float | None]:
    with suppress(ValueError):
        if text.count(":") == form.count(":"):
            return [float(part) if part.strip() else None for part in text.split(":")]
    raise InputError(f"{name} takes COL={form}, with numbers; not {text!r}.")

"""The options that several commands share."""

import inspect
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from torch_logreg.core.errors import InputError

COLUMNS, READING, MODEL, SOLVER, JUDGING = "Columns", "Reading", "Model", "Solver", "Judging"
QUESTIONS = "Errors and tests"


def option(panel: str | None, metavar: str | None, text: str, *names: str) -> Any:
    return typer.Option(
        *names, help=text, metavar=metavar, rich_help_panel=panel, show_default=False
    )


class SampleData(StrEnum):
    breast_cancer = "breast-cancer"
    digits = "digits"
    wine = "wine"
    iris = "iris"


_FILE = (
    "CSV, TSV, xlsx, Parquet, Stata, SPSS, SAS, .npz, .npy or svmlight, perhaps zipped; a folder "
    "of tables; or - for standard input."
)
Data = Annotated[Path, typer.Argument(metavar="DATA", help=_FILE, show_default=False)]
OptionalData = Annotated[
    Path | None, typer.Argument(metavar="DATA", help=_FILE, show_default=False)
]
Run = Annotated[Path, typer.Argument(metavar="RUN", help="A run's folder, or its model file.")]
Json = Annotated[bool, option(None, None, "Print JSON and nothing else.", "--json")]

Dataset = Annotated[
    SampleData | None,
    option(None, "NAME", "Sample data in place of DATA: breast-cancer, digits, wine or iris."),
]
Target = Annotated[
    str | None,
    option(None, "COL", "The column to predict. Default: the last, in a file without a header."),
]

Formula = Annotated[
    str | None,
    option(None, "F", "The target and the terms, such as 'death ~ sex * site + ns(age, df=4)'."),
]
Features = Annotated[list[str] | None, option(COLUMNS, "A,B", "Use only these columns.")]
Drop = Annotated[list[str] | None, option(COLUMNS, "A,B", "Leave these columns out.")]
Categorical = Annotated[
    list[str] | None, option(COLUMNS, "A,B", "Treat these columns as categories.")
]
Text = Annotated[
    list[str] | None, option(COLUMNS, "A,B", "Use the words of these columns, as TF-IDF terms.")
]
Reference = Annotated[
    list[str] | None,
    option(
        COLUMNS,
        "COL=LEVEL",
        "A category's reference level, or the target's baseline class. Default: the first.",
    ),
]
Positive = Annotated[
    str | None,
    option(COLUMNS, "LABEL", "The class to model, against all others. Default: the last."),
]
Weights = Annotated[str | None, option(COLUMNS, "COL", "How many rows each row stands for.")]
SamplingWeights = Annotated[
    str | None, option(COLUMNS, "COL", "A survey's weights. Each row is one observation.")
]
Cluster = Annotated[
    list[str] | None,
    option(COLUMNS, "A,B", "Rows that share a value may be correlated. One column or two."),
]
Offset = Annotated[str | None, option(COLUMNS, "COL", "Added to the logit, with no coefficient.")]
MinCount = Annotated[
    int | None, option(COLUMNS, "N", "Pool the levels that have fewer rows, as (other).")
]
Trials = Annotated[
    str | None, option(COLUMNS, "COL", "Numbers of trials; the target then counts successes.")
]
Exposure = Annotated[
    str | None, option(COLUMNS, "COL", "Time or size at risk, for counts and amounts.")
]
Missing = Annotated[
    str,
    option(
        COLUMNS,
        "drop|impute",
        "Leave out rows with a missing value, or fill it in. Default: drop, unless that would "
        "lose over half the rows.",
    ),
]
CaseSensitive = Annotated[
    bool, option(COLUMNS, None, "Keep levels apart that differ only in case.", "--case-sensitive")
]
TrueValues = Annotated[
    str | None, option(None, "COL", "The true values. Default: the column trained on.")
]
Cut = Annotated[
    float | None,
    option(None, "T", "The probability above which a row is positive. Default: the model's own."),
]
Strict = Annotated[
    bool,
    option(None, None, "Do not score a row with a missing value or an unseen level.", "--strict"),
]

Sheet = Annotated[
    str | None, option(READING, "NAME", "A workbook's sheet. Default: the one with the columns.")
]
Header = Annotated[
    bool | None,
    option(
        READING,
        None,
        "Whether the first row holds names. Default: detected.",
        "--header/--no-header",
    ),
]
Stream = Annotated[
    bool, option(READING, None, "Keep the rows on disk, for data larger than memory.", "--stream")
]
Encoding = Annotated[str | None, option(READING, "NAME", "The text encoding. Default: detected.")]
Decimal = Annotated[
    str | None, option(READING, ".|,", "The decimal mark, where 1,234 leaves it in doubt.")
]
DateOrder = Annotated[
    str | None,
    option(READING, "dmy|mdy", "Day or month first, where 01/02/2024 leaves it in doubt."),
]

Family = Annotated[
    str,
    option(
        MODEL,
        "NAME",
        "binomial, multinomial, ovr, ordinal, conditional, poisson, negative-binomial, gamma, "
        "tweedie or gaussian. Default: one of the first two.",
    ),
]
Link = Annotated[str | None, option(MODEL, "NAME", "logit (default), probit or cloglog.")]
Classes = Annotated[
    list[str] | None, option(MODEL, "A,B,C", "The classes in order, from lowest to highest.")
]
Strata = Annotated[
    str | None, option(MODEL, "COL", "Each row's matched set or choice, for a conditional fit.")
]
Power = Annotated[float | None, option(MODEL, "P", "For tweedie, between 1 and 2. Default: 1.5.")]
ClassWeight = Annotated[
    str | None, option(MODEL, "balanced", "Give every class the same total weight.")
]
LabelSmoothing = Annotated[
    float, option(MODEL, "SHARE", "Spread this share of each label evenly over the classes.")
]
Degree = Annotated[int, option(MODEL, "N", "Add products of number columns up to this degree.")]
Device = Annotated[
    str,
    option(
        SOLVER,
        "auto|cpu|cuda",
        "Where to fit. Default: a GPU if there is one and the data is large.",
    ),
]
Seed = Annotated[int, option(SOLVER, "N", "For folds, shuffling and random starts. Default: 0.")]


def names_in(values: list[str] | None, known: Iterable[str] = ()) -> list[str]:
    """`--drop a,b --drop c`. A value that is itself a column's name is not split at its commas."""
    whole = set(known)
    parts = (part for v in values or () for part in ([v] if v in whole else v.split(",")))
    return [part.strip() for part in parts if part.strip()]


def number_or_word(text: str | None, name: str, words: list[str]) -> float | str | None:
    if text is None or text.lower() in words:
        return text and text.lower()
    try:
        return float(text)
    except ValueError:
        raise InputError(f"{name} takes a number, or {' or '.join(words)}, not {text!r}.") from None


def pairs_in(values: list[str] | None, name: str, what: str) -> dict[str, str] | None:
    """`--reference a=x,b=y` names two columns, but `a=x,y` has a comma in its level."""
    found = {}
    for pair in values or ():
        parts = re.split(r",(?![^(]*\))", pair)  # at the commas outside brackets
        for part in parts if all("=" in part for part in parts) else [pair]:
            # A level may hold the sign, and so may a term such as ns(x, df=3).
            column, equals, value = part.partition("=") if what == "LEVEL" else part.rpartition("=")
            if not equals:
                raise InputError(f"{name} takes COL={what}, not {pair!r}.")
            found[column] = value
    return found or None


@dataclass
class DataOptions:
    """Those of `train` and `gradcheck` that say which rows and columns to model, and how."""

    data: OptionalData = None
    target: Target = None
    formula: Formula = None
    dataset: Dataset = None
    features: Features = None
    drop: Drop = None
    categorical: Categorical = None
    text: Text = None
    reference: Reference = None
    positive: Positive = None
    weights: Weights = None
    sampling_weights: SamplingWeights = None
    cluster: Cluster = None
    offset: Offset = None
    min_count: MinCount = None
    trials: Trials = None
    exposure: Exposure = None
    missing: Missing = "auto"
    case_sensitive: CaseSensitive = False
    family: Family = "auto"
    link: Link = None
    classes: Classes = None
    strata: Strata = None
    power: Power = None
    class_weight: ClassWeight = None
    label_smoothing: LabelSmoothing = 0.0
    degree: Degree = 1
    device: Device = "auto"
    header: Header = None
    sheet: Sheet = None
    encoding: Encoding = None
    decimal: Decimal = None
    date_order: DateOrder = None


Given = TypeVar("Given")


def command_of(kind: type[Given], act: Callable[[Given], None]) -> Callable[..., None]:
    """A command for typer, whose options are the fields of a dataclass."""

    def command(**options: Any) -> None:
        act(kind(**options))

    command.__name__, command.__doc__ = act.__name__, act.__doc__
    command.__signature__ = inspect.signature(kind)  # type: ignore[attr-defined]
    command.__annotations__ = kind.__init__.__annotations__
    return command

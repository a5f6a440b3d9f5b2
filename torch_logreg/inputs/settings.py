"""The settings that describe the data."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import torch

from torch_logreg.core.errors import InputError
from torch_logreg.data.outcome import TargetSettings
from torch_logreg.data.sources import CLUSTERS
from torch_logreg.families.registry import with_options

_FOR_TABLES = (
    "features",
    "drop",
    "categorical",
    "text",
    "reference",
    "missing",
    "case_sensitive",
    "min_count",
)


@dataclass(frozen=True)
class DataSettings:
    """See `torch_logreg.fit`."""

    family: Any = "auto"
    link: str | None = None
    power: float | None = None
    class_weight: Any = None
    positive: Any = None
    classes: Sequence[Any] | None = None
    label_smoothing: float = 0.0
    degree: int = 1
    fit_intercept: bool = True
    feature_names: Sequence[str] | None = None
    device: str | torch.device | None = None
    backend: str = "auto"

    # A value for each row or, in a table, a column's name.
    sample_weight: Any = None
    sampling_weights: Any = None
    cluster: Any = None  # or two of them
    offset: Any = None
    exposure: Any = None
    trials: Any = None
    groups: Any = None
    strata: Any = None

    # For tables only.
    formula: str | None = None
    min_count: int | None = None
    features: Any = None
    drop: Any = None
    categorical: Any = None
    text: Any = None
    reference: Any = None
    missing: str | None = None
    case_sensitive: bool | None = None
    decimal: str | None = None
    date_order: str | None = None

    def __post_init__(self) -> None:
        if not hasattr(self.degree, "__index__") or not 1 <= self.degree <= 50:
            raise InputError(f"degree must be a whole number from 1 to 50, not {self.degree!r}.")
        if not (isinstance(self.label_smoothing, Real) and 0 <= self.label_smoothing < 1):
            raise InputError(
                f"label_smoothing must be from 0 to under 1, not {self.label_smoothing!r}."
            )
        if self.fit_intercept not in (True, False):
            raise InputError(f"fit_intercept must be True or False, not {self.fit_intercept!r}.")
        if self.degree > 1 and not self.fit_intercept:
            raise InputError("Polynomial terms are centred, so they need an intercept.")
        if self.sample_weight is not None and not isinstance(self.sampling_weights, bool | None):
            raise InputError("Give weights that count rows, or sampling weights, and not both.")
        if self.min_count is not None and not (
            isinstance(self.min_count, Integral) and self.min_count > 0
        ):
            raise InputError(
                f"min_count must be a whole number, 1 or more, not {self.min_count!r}."
            )
        if self.formula is not None and (self.features is not None or self.degree > 1):
            raise InputError("A formula names the terms itself, so leave features and degree out.")
        object.__setattr__(self, "degree", int(self.degree))
        # An unknown family is named here, before any row is blamed.
        family = with_options(self.family or "auto", self._given("strata"), self.link, self.power)
        object.__setattr__(self, "family", family)

    @property
    def target(self) -> TargetSettings:
        return TargetSettings(self.family, self.class_weight, self.positive, self.classes)

    @property
    def row_columns(self) -> dict[str, Any]:
        columns = self._given("sample_weight", "offset", "exposure", "trials", "groups", "strata")
        if not isinstance(self.sampling_weights, bool | None):
            columns["sample_weight"] = self.sampling_weights
        return columns | dict(zip(CLUSTERS, self.clusters))

    @property
    def has_sampling_weights(self) -> bool:
        """True in their place says so of the weights that come in batches."""
        return self.sampling_weights is not None and self.sampling_weights is not False

    @property
    def clusters(self) -> list[Any]:
        """None, one or two of them: each a column's name, or a value for each row."""
        given = self.cluster
        if len(getattr(given, "shape", ())) == 2:
            is_frame = hasattr(given, "columns")
            given = [given[name] for name in given.columns] if is_frame else list(given.T)
        elif not (isinstance(given, list | tuple) and _are_columns(given)):
            given = [] if given is None else [given]
        if len(given) > 2:
            raise InputError(f"Errors are clustered one or two ways, not {len(given)}.")
        return list(given)

    @property
    def column_choices(self) -> dict[str, Any]:
        return self._given(*_FOR_TABLES)

    def refuse_table_options(self) -> None:
        for option, value in self._given(*_FOR_TABLES, "formula", "decimal", "date_order").items():
            if value not in ("auto", "drop", False, (), [], {}):
                raise InputError(f"The option {option} is for tables, and X is an array.")

    def _given(self, *names: str) -> dict[str, Any]:
        return {name: value for name in names if (value := getattr(self, name)) is not None}


def _are_columns(items: Sequence[Any]) -> bool:
    """Whether a list holds columns or their names, and is not itself a value for each row."""
    return all(
        hasattr(x, "__len__") and (len(items) <= 3 or not isinstance(x, str)) for x in items[:4]
    )

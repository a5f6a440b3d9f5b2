"""The options that name columns: penalty factors, bounds and groups, as one value for each term."""

import math
from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import torch
from torch import Tensor

from torch_logreg.core.errors import InputError
from torch_logreg.data.labels import as_numbers
from torch_logreg.data.outcome import Outcome
from torch_logreg.fitting.settings import FitSettings
from torch_logreg.tables.names import Index
from torch_logreg.terms.design import Design
from torch_logreg.terms.text import TfIdf


def for_the_columns(settings: FitSettings, design: Design, outcome: Outcome) -> FitSettings:
    if not settings.names_columns:
        return settings
    factors = bounds = groups = None
    is_softmax = outcome.family.is_shift_invariant and not outcome.one_vs_rest
    if settings.penalty_factor is not None:
        given = _by_term("penalty_factor", settings.penalty_factor, design, 1.0)
        factors = torch.tensor([*map(_factor, given)], dtype=torch.float64)
        if not factors.any():
            raise InputError("Every penalty factor is zero. For no penalty, leave alpha out.")
    if settings.bounds is not None:
        if is_softmax:
            raise InputError("A softmax slope means nothing by itself, so it cannot have bounds.")
        given = settings.bounds
        if isinstance(given, tuple | list) and all(isinstance(x, Real | None) for x in given):
            given = [given] * len(design.term_names)
        pairs = map(_bounds, _by_term("bounds", given, design, (None, None)))
        bounds = torch.tensor([*pairs], dtype=torch.float64).reshape(-1, 2).T
    if settings.has_groups:
        groups = _groups(settings.group_lasso, design, is_softmax)
        if factors is not None and not factors.scatter(0, groups, factors)[groups].equal(factors):
            raise InputError(
                "Under the group lasso, a group's terms must share one penalty factor."
            )
    return replace(settings, penalty_factor=factors, bounds=bounds, group_lasso=groups)


def _by_term(option: str, given: Any, design: Design, default: Any) -> list[Any]:
    """A key is a term's name or position, a formula's term, or a column with all its terms."""
    width = len(design.term_names)
    if not isinstance(given, Mapping):
        if not hasattr(given, "__len__") or isinstance(given, str) or len(given) != width:
            raise InputError(
                f"{option} maps columns to values, or has one for each of {width:,} terms."
            )
        return given.tolist() if hasattr(given, "tolist") else list(given)
    places: dict[str, list[int]] = {}
    for term, span in zip(design.terms, design.spans):
        for name in {term.label, *term.inputs[: len(term.inputs) == 1]}:
            places.setdefault(name, []).extend(range(span.start, span.stop))
    places = {name: [at] for at, name in enumerate(design.term_names)} | places
    known, values = Index(places), [default] * width

    def terms_of(key: Any) -> list[int]:
        if isinstance(key, Integral) and str(key) not in places and 0 <= int(key) < width:
            return [int(key)]
        return places[known.find(str(key), f"{option} names no term of the model:")]

    # What is said of one level overrules what is said of its column.
    for own, value in sorted(
        ((terms_of(k), v) for k, v in given.items()), key=lambda x: -len(x[0])
    ):
        for at in own:
            values[at] = value
    return values


def _factor(value: Any) -> float:
    if not (isinstance(value, Real) and 0 <= float(value) < math.inf):
        raise InputError(f"A penalty factor is a number, zero or more, not {value!r}.")
    return float(value)


def _bounds(pair: Any) -> tuple[float, float]:
    is_a_pair = hasattr(pair, "__len__") and len(pair) == 2
    if is_a_pair and all(isinstance(end, Real | None) for end in pair):
        low, high = (
            far if end is None else float(end) for end, far in zip(pair, (-math.inf, math.inf))
        )
        if low <= high and low < math.inf and high > -math.inf:
            return low, high
    raise InputError(
        f"Bounds are (low, high), in that order, with None for no bound; not {pair!r}."
    )


def _groups(given: Any, design: Design, is_softmax: bool) -> Tensor:
    width = len(design.term_names)
    if given is not True:
        labels = (
            as_numbers(_by_term("group_lasso", given, design, None))
            if not isinstance(given, Mapping)
            else None
        )
        if labels is None:
            raise InputError("group_lasso is True, or has each term's group.")
        return torch.as_tensor(labels).unique(return_inverse=True)[1]
    first = torch.arange(width)
    for term, span in () if is_softmax else zip(design.terms, design.spans):
        if not (isinstance(term, TfIdf) or term is design.powers):
            first[span] = span.start
    return first.unique(return_inverse=True)[1]

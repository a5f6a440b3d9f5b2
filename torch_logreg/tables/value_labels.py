"""What the labelled codes of a Stata, SPSS or SAS column stand for: levels, or numbers."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import polars as pl

from torch_logreg.core.errors import listed
from torch_logreg.tables import names
from torch_logreg.terms.columns import CategoryColumn, Column

MAX_CODES = 50_000  # in a category; no more than these are collected

_NON_RESPONSE = re.compile(
    r"\W*(-?\d+\W+)?(refus(ed|al)|(do ?n.?t|do not|does ?n.?t) know|dk|n/?a|iap|niu|missing|unknown"
    r"|no (answer|response)|inapplicable|skipped|prefer not to (say|answer)|declined"
    r"|not (applicable|answered|asked|ascertained|stated|known|reported|in universe))"
    r"( to answer| values?| data)?\s*($|[^\w\s]|or\b)",
    re.IGNORECASE,
)
_RESERVED_CODE = re.compile(r"9+[6-9]|-\d+")
_AMOUNT = re.compile(r"\d|\b(more|over|older|above|less|under|below)\b", re.IGNORECASE)

_NOTICES = {
    "numbers": "Read as numbers, since only some of their values have labels: {}. "
    "If they are codes, name them in --categorical.",
    "missing": "Read as missing, though the file does not declare them so: {}.",
    "kept": "Kept as levels, since the file does not declare them missing: {}.",
    "unlabelled": "Codes without a label are levels of their own: {}.",
    "shared": "Codes that share a label are one level: {}.",
    "yes first": "Yes has a lower code than No in: {}. So Yes is the reference, and of a target "
    "No is modelled. --reference and --positive change that.",
}


@dataclass(frozen=True)
class Coding:
    levels: dict[Any, str] | None = None  # each code's, in order; None if the codes are the values
    missing: list[float] = field(default_factory=list)
    remarks: dict[str, list[str]] = field(default_factory=dict)  # by the keys of _NOTICES

    def apply(self, cells: pl.Series) -> pl.Series:
        if self.levels is not None:
            kind = pl.Enum(list(dict.fromkeys(self.levels.values())))
            codes = pl.Series(list(self.levels), strict=False)
            return cells.cast(codes.dtype).replace_strict(
                codes, list(self.levels.values()), return_dtype=kind
            )
        return cells.cast(pl.Float64).replace(self.missing, None) if self.missing else cells


def choose_coding(
    name: str, labels: Mapping[Any, str], seen: set[Any], trained: Column | None
) -> Coding:
    """`seen` holds the codes in all the rows. A few new rows say less than a model's column."""
    labels = {code: text for code, label in labels.items() if (text := names.tidy(label))}
    if any(isinstance(code, str) for code in labels):
        is_category = len(seen) <= MAX_CODES
        return _as_levels(name, labels, seen, set()) if is_category else Coding()

    # As in 1 "Not at all", 2 "2", 3 "3", a label that repeats its code is none.
    labels = {float(code): text for code, text in labels.items() if text != _spelt(code)}
    refusals = {code for code, text in labels.items() if _NON_RESPONSE.match(text)}
    reserved = refusals | {code for code in labels if _is_reserved(code, labels)}
    answers, unlabelled = sorted(labels.keys() - reserved), seen - labels.keys()
    if trained is not None:
        known = trained.levels if isinstance(trained, CategoryColumn) else []
        is_category = not {*map(names.key, known)}.isdisjoint(map(names.key, labels.values()))
    elif unlabelled:
        is_category = not seen.isdisjoint(answers) and _are_levels(answers, unlabelled)
    else:
        is_category = len(answers) > 1 or len(seen - refusals) > 1
    if is_category and len(seen) <= MAX_CODES:
        return _as_levels(name, labels, seen, refusals)
    missing = sorted(reserved & seen)
    remarks = {
        "numbers": [name] * (bool(answers) and trained is None),
        "missing": [f"{name} = {_spelt(code)} ({labels[code]})" for code in missing],
    }
    return Coding(None, missing, remarks)


def notices_of(codings: list[Coding]) -> list[str]:
    remarks = {key: [r for c in codings for r in c.remarks.get(key, ())] for key in _NOTICES}
    return [_NOTICES[key].format(listed(found)) for key, found in remarks.items() if found]


def _is_reserved(code: float, labels: Mapping[float, str]) -> bool:
    """Surveys in any language keep codes such as 99 and -1 for answers that were not given."""
    is_end_of_scale = code < 0 and -code in labels
    wording = labels[code].replace(_spelt(code), "", 1) if code < 0 else labels[code]
    is_meant = is_end_of_scale or _AMOUNT.search(wording)
    return bool(_RESERVED_CODE.fullmatch(_spelt(code))) and not is_meant


def _are_levels(answers: list[float], unlabelled: set[float]) -> bool:
    """Whether these are levels with a few stray codes, and not amounts or the points of a scale."""
    if not 2 <= len(answers) >= len(unlabelled):
        return False
    return not all(any(low < code < high for code in unlabelled) for low, high in pairwise(answers))


def _as_levels(name: str, labels: dict[Any, str], seen: set[Any], refusals: set[float]) -> Coding:
    unlabelled, taken = sorted(seen - labels.keys()), set(labels.values())
    spelt = {code: _spelt(code) + " (no label)" * (_spelt(code) in taken) for code in unlabelled}
    # A refusal with a negative code would otherwise be the reference.
    order = sorted(labels | spelt, key=lambda code: (code in refusals and code < 0, code))
    levels = {code: labels.get(code) or spelt[code] for code in order}
    present = [text for code, text in levels.items() if code in seen]
    yes_and_no = [key for key in map(names.key, present) if key in ("yes", "no")]
    repeated = pl.Series(present, dtype=pl.String).filter(pl.Series(present).is_duplicated())
    remarks = {
        "kept": [f"{name}[{labels[code]}]" for code in sorted(refusals & seen)],
        "unlabelled": [f"{name}[{text}]" for text in spelt.values()],
        "shared": [f"{name}[{text}]" for text in dict.fromkeys(repeated)],
        "yes first": [name] * (yes_and_no == ["yes", "no"]),
    }
    return Coding(levels, [], remarks)


def _spelt(code: float | str) -> str:
    return code if isinstance(code, str) else f"{code:.15g}"

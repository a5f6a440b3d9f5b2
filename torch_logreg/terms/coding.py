"""From a formula's terms to the model's, once it is known what each column holds."""

from collections.abc import Mapping
from dataclasses import replace

from torch_logreg.core.errors import InputError
from torch_logreg.terms.basis import Basis
from torch_logreg.terms.category import Indicators
from torch_logreg.terms.columns import CategoryColumn, TextColumn
from torch_logreg.terms.computed import Computed, Offset
from torch_logreg.terms.formula import Factor, Formula
from torch_logreg.terms.interaction import Interaction
from torch_logreg.terms.polynomial import MAX_TERMS
from torch_logreg.terms.term import Columns, Term


def terms_of(formula: Formula, columns: Columns, plain: Mapping[str, Term]) -> list[Term]:
    """`plain` has the term that each column would have without a formula.

    A category drops its reference level only if the rest of its term is in the model already, and
    so takes that level's place. This is R's rule.
    """
    as_codes = {factor.expression for factor in formula.factors if factor.function == "C"}
    kept = [t for t in formula.terms if all(name in columns for f in t for name in f.inputs)]
    terms: list[Term] = []
    earlier: list[set[str]] = []
    lacks_a_constant = not formula.has_intercept
    for factors in kept:
        labels, parts = {factor.label for factor in factors}, []
        for factor in factors:
            part = _term_of(factor, columns, plain, as_codes)
            if isinstance(part, Indicators):
                rest = labels - {factor.label}
                has_margin = not rest or any(rest <= other for other in earlier)
                part = replace(part, has_every_level=lacks_a_constant or not has_margin)
                lacks_a_constant = False
            elif len(factors) > 1 and isinstance(columns[factor.inputs[0]], TextColumn):
                raise InputError(f"In the formula, {factor.label}: text has no interactions.")
            parts.append(part)
        earlier.append(labels)
        terms.append(parts[0] if len(parts) == 1 else Interaction(tuple(parts)))
        if (width := terms[-1].width(columns)) > MAX_TERMS:
            raise InputError(
                f"In the formula, {terms[-1].label}: it makes {width:,} columns, and the limit is "
                f"{MAX_TERMS:,}. Pool rare levels with --min-count."
            )
    return terms + [_term_of(factor, columns, plain, as_codes) for factor in formula.offsets]


def _term_of(factor: Factor, columns: Columns, plain: Mapping[str, Term], as_codes: set) -> Term:
    name, function = factor.inputs[0], factor.function
    if function == "C":
        return replace(plain[name], written=factor.label)  # type: ignore[call-arg]
    # Beside C(year), a bare year is a number, as in a trend for each region.
    if function is None and not (name in as_codes and _holds_numbers(columns, name)):
        return plain[name]
    for name in (name for name in factor.inputs if not _holds_numbers(columns, name)):
        raise InputError(f"In the formula, {factor.label}: {name} does not hold numbers.")
    if function in ("poly", "bs", "ns"):
        return Basis(factor.label, factor.expression, function, factor.arguments)
    return (Offset if function == "offset" else Computed)(factor.label, factor.expression)


def _holds_numbers(columns: Columns, name: str) -> bool:
    column = columns[name]
    if isinstance(column, CategoryColumn):
        return column.numbers() is not None
    return not isinstance(column, TextColumn)

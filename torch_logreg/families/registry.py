"""The families that can be asked for by name, and so can be saved in a model file."""

from collections.abc import Collection
from inspect import signature
from typing import Any, TypeVar

from torch_logreg.core.errors import InputError
from torch_logreg.families.base import Family
from torch_logreg.families.bernoulli import Bernoulli
from torch_logreg.families.categorical import Categorical
from torch_logreg.families.conditional import Conditional
from torch_logreg.families.gaussian import Gaussian
from torch_logreg.families.links import LINKS
from torch_logreg.families.multilabel import MultiLabel
from torch_logreg.families.negative_binomial import NegativeBinomial
from torch_logreg.families.ordinal import Ordinal
from torch_logreg.families.poisson import Poisson
from torch_logreg.families.tweedie import Gamma, Tweedie

_FIRST = Bernoulli, Categorical, MultiLabel, Poisson, Gaussian
FAMILIES: dict[str, type[Family]] = {
    family.name: family
    for family in (*_FIRST, Ordinal, Conditional, NegativeBinomial, Gamma, Tweedie)
}
# These are not families, but ways to choose one from the labels.
AUTO, ONE_VS_REST = "auto", "ovr"
_RESERVED = AUTO, ONE_VS_REST, *(family.name for family in _FIRST)  # which the package relies on

FamilyClass = TypeVar("FamilyClass", bound=type[Family])


def register_family(family: FamilyClass) -> FamilyClass:
    """Make a family known by its `name`. It may be used as a class decorator."""
    if family.name in _RESERVED:
        raise InputError(f"The name {family.name!r} is taken. Give the family another.")
    FAMILIES[family.name] = family
    return family


def family_from_json(name: str, arguments: dict[str, Any]) -> Family:
    kind = FAMILIES[name]
    if "link" in arguments and "link" not in signature(kind).parameters:
        others = {key: value for key, value in arguments.items() if key != "link"}
        return kind(**others).with_link(arguments["link"])
    return kind(**arguments)


def with_options(family: Any, given: Collection[str], link: str | None, power: Any) -> Any:
    """The family with the options that are its own."""
    resolved = resolve_family(family, given)
    if power is not None:
        if not isinstance(resolved, Tweedie):
            raise InputError("power is for the tweedie family.")
        family = resolved = Tweedie(power)
    if link is None or (link == "logit" and isinstance(resolved, str)):
        return family
    if resolved == ONE_VS_REST:
        raise InputError(f"One-vs-rest has the logit link alone, not {link!r}.")
    return (Bernoulli() if isinstance(resolved, str) else resolved).with_link(link)


def resolve_family(family: str | Family | type[Family], given: Collection[str]) -> Family | str:
    """A family, `AUTO` or `ONE_VS_REST`. `given` names the values that come with each row."""
    if family == AUTO and "trials" in given:
        family = Bernoulli
    if family == AUTO and "strata" in given:
        family = Conditional
    if isinstance(family, str):
        family = FAMILIES.get(family, family)
    if isinstance(family, type) and issubclass(family, Family):
        family = family()
    if not isinstance(family, Family) and family not in (AUTO, ONE_VS_REST):
        names = ", ".join([AUTO, *FAMILIES, ONE_VS_REST])
        advice = " For overdispersion, ask for robust errors." * str(family).startswith("quasi")
        advice += f" For {family}, set the link." * (str(family) in LINKS)
        raise InputError(f"Unknown family {family!r}. Choose from {names}.{advice}")

    name, roles = (family, ()) if isinstance(family, str) else (family.name, family.roles)
    if "exposure" in given and "exposure" not in roles:
        raise InputError("Exposure is for counts: set the family to poisson.")
    if "strata" in given and "strata" not in roles:
        raise InputError(f"Strata are for the conditional family, not {name}.")
    if "trials" in given and "trials" not in roles:
        raise InputError(f"Trials are for the binomial family, not {name}.")
    return family


def reads_labels(family: Family | str, has_trials: bool) -> bool:
    """Whether y holds class labels, for what `resolve_family` gave."""
    return isinstance(family, str) or (family.takes_labels and not has_trials)


def expects_many_classes(family: Family | str) -> bool:
    return family == ONE_VS_REST or (
        isinstance(family, Family) and (family.outputs > 1 or family.reads_indices)
    )

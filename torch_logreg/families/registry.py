"""The families that can be asked for by name, and so can be saved in a model file."""

from collections.abc import Collection
from typing import TypeVar

from torch_logreg.core.errors import InputError
from torch_logreg.families.base import Family
from torch_logreg.families.bernoulli import Bernoulli
from torch_logreg.families.categorical import Categorical
from torch_logreg.families.gaussian import Gaussian
from torch_logreg.families.multilabel import MultiLabel
from torch_logreg.families.poisson import Poisson

FAMILIES: dict[str, type[Family]] = {
    family.name: family for family in (Bernoulli, Categorical, MultiLabel, Poisson, Gaussian)
}
# These are not families, but ways to choose one from the labels.
AUTO, ONE_VS_REST = "auto", "ovr"
_RESERVED = AUTO, ONE_VS_REST, *FAMILIES

FamilyClass = TypeVar("FamilyClass", bound=type[Family])


def register_family(family: FamilyClass) -> FamilyClass:
    """Make a family known by its `name`. It may be used as a class decorator."""
    if family.name in _RESERVED:
        raise InputError(f"The name {family.name!r} is taken. Give the family another.")
    FAMILIES[family.name] = family
    return family


def resolve_family(family: str | Family | type[Family], given: Collection[str]) -> Family | str:
    """A family, `AUTO` or `ONE_VS_REST`. `given` names the values that come with each row."""
    if family == AUTO and "trials" in given:
        family = Bernoulli
    if isinstance(family, str):
        family = FAMILIES.get(family, family)
    if isinstance(family, type) and issubclass(family, Family):
        family = family()
    if not isinstance(family, Family) and family not in (AUTO, ONE_VS_REST):
        names = ", ".join([AUTO, *FAMILIES, ONE_VS_REST])
        raise InputError(f"Unknown family {family!r}. Choose from {names}.")

    name, roles = (family, ()) if isinstance(family, str) else (family.name, family.roles)
    if "exposure" in given and "exposure" not in roles:
        raise InputError("Exposure is for counts: set the family to poisson.")
    if "trials" in given and "trials" not in roles:
        raise InputError(f"Trials are for the binomial family, not {name}.")
    return family


def reads_labels(family: Family | str, has_trials: bool) -> bool:
    """Whether y holds class labels, for what `resolve_family` gave."""
    return isinstance(family, str) or (family.takes_labels and not has_trials)


def expects_many_classes(family: Family | str) -> bool:
    return family == ONE_VS_REST or (isinstance(family, Family) and family.outputs > 1)

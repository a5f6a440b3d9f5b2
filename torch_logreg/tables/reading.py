"""What the user, or a saved model, has to say about how a file is read."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch_logreg.core.errors import InputError


@dataclass(frozen=True)
class Reading:
    wanted: Sequence[str] = ()  # names that the header is known to hold
    sheet: str | None = None
    encoding: str | None = None
    header: bool | None = None  # whether there is one; None leaves that to the cells
    # A model that was trained without a header knows that file's width, and its target's name.
    trained_on: tuple[int, str] | None = None

    def positional_names(self, width: int, source: str) -> tuple[list[str], list[str]]:
        """For a file without a header, and any notice. New rows may lack the target."""
        full, target = self.trained_on or (width, "")
        names = [f"c{at + 1}" for at in range(full)]
        if width == full - 1:
            notice = f"{source} has no header and is one column short, so it lacks the target."
            return [name for name in names if name != target], [notice] * (target != names[-1])
        if width != full:
            raise InputError(
                f"{source} has no header and {width:,} columns. The model was trained on "
                f"{full:,}, so it takes those, with or without the target."
            )
        return names, []


@dataclass(frozen=True)
class Conventions:
    """The user's word on forms that could be read in two ways."""

    decimal: str | None = None  # "." or ","
    date_order: str | None = None  # "dmy" or "mdy"

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(f"The decimal mark must be '.' or ',', not {self.decimal!r}.")
        if self.date_order not in (None, "dmy", "mdy"):
            raise InputError(f"The date order must be dmy or mdy, not {self.date_order!r}.")

"""The errors and warnings a user can meet."""

import sys
import warnings
from collections.abc import Sequence

NO_WEIGHT = "Every row has a weight of zero, so there is nothing to fit."


class InputError(ValueError):
    """The data or the options cannot be used. The message names the cause."""


class SeparationError(InputError):
    """The maximum-likelihood estimate was asked for, and it does not exist."""


class RankError(RuntimeError):
    """Another process of a distributed fit failed, ended or hung."""


class ConvergenceWarning(UserWarning):
    """A solver that should have reached its tolerance did not."""


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """As from the caller's own line, however deep in the package this is."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals["__name__"].startswith("torch_logreg."):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, category, stacklevel=level)


def listed(items: Sequence[object], most: int = 8) -> str:
    """Join names for a message, cutting a long list short."""
    shown = ", ".join(str(item) for item in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


class ShiftWarning(UserWarning):
    """A column of the rows being scored is plainly unlike that column in training."""

"""The errors and warnings a user can meet."""

from collections.abc import Sequence


class InputError(ValueError):
    """The data or the options cannot be used. The message names the cause."""


class SeparationError(InputError):
    """The maximum-likelihood estimate was asked for, and it does not exist."""


class RankError(RuntimeError):
    """Another process of a distributed fit failed, ended or hung."""


class ConvergenceWarning(UserWarning):
    """A solver that should have reached its tolerance did not."""


def listed(items: Sequence[object], most: int = 8) -> str:
    """Join names for a message, cutting a long list short."""
    shown = ", ".join(str(item) for item in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"

"""The settings for choosing among fits and for judging the chosen one."""

from dataclasses import dataclass
from typing import Any, Literal

from torch_logreg.core.errors import InputError
from torch_logreg.inference.covariance import checked_robust
from torch_logreg.selection.thresholds import AIMS, check_threshold


@dataclass(frozen=True)
class HeldOutSettings:
    """How to choose among fits and judge the chosen one. See `fit_cv`."""

    tune: bool = False
    ridge: Literal["always", "if wide", "never"] = "never"  # when one is chosen without a grid
    is_path: bool = False  # whether every alpha of the grid is wanted, and none is chosen
    alphas: Any = None
    n_alphas: int = 20
    scoring: str | None = None
    rule: str = "best"
    folds: Any = None  # also "auto": five, or one held-out part on large data
    valid: Any = None
    threshold: float | str = 0.5
    robust: bool | str = False
    inference: bool = False  # at once, whatever the size

    def __post_init__(self) -> None:
        checked_robust(self.robust)
        if self.rule not in ("best", "1se"):
            raise InputError(f"rule must be best or 1se, not {self.rule!r}.")
        check_threshold(self.threshold)
        has_grid = self.tune or self.is_path
        if not has_grid and (self.alphas is not None or self.scoring or self.rule != "best"):
            raise InputError("A grid, a scoring and a rule are for choosing alpha: set it to cv.")
        if (self.tune or self.tunes_threshold) and self.valid is None and self.no_folds:
            what = "alpha" if self.tune else "the threshold"
            raise InputError(f"Choosing {what} needs held-out rows: use folds or a validation set.")

    @property
    def tunes_threshold(self) -> bool:
        return self.threshold in AIMS

    @property
    def no_folds(self) -> bool:
        return isinstance(self.folds, int) and self.folds == 0

    @property
    def holds_out(self) -> bool:
        asked = self.folds is not None and not self.no_folds
        return asked or self.valid is not None or self.tune or self.tunes_threshold

"""How many standard errors an interval reaches to each side."""

from statistics import NormalDist

from torch_logreg.core.errors import InputError


def critical_value(level: float, residual_df: float | None) -> float:
    """The two-sided quantile of Student's t, or of the normal where there is no `residual_df`."""
    if not 0 < level < 1:
        raise InputError(f"The confidence level must be between 0 and 1, not {level}.")
    if residual_df is None:
        return NormalDist().inv_cdf((1 + level) / 2)
    from scipy import special  # here, since it is slow to import

    return float(special.stdtrit(residual_df, (1 + level) / 2))

"""The calibration figure: what was seen against what was predicted, in tenths of the rows."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter

from torch_logreg.selection.calibration import Bins

_TICKS, _MARGIN = 6, 0.04


def reliability_diagram(axes: Axes, bins: Bins) -> None:
    x, y, bars, label = bins.predicted, bins.observed, None, "a tenth of the rows"
    if bins.units is None:
        axes.axline((x[0], x[0]), slope=1, linestyle=":", color="grey", label="perfect")
    else:
        lower, upper = bins.limits()
        bars, label = np.stack([y - lower, upper - y]), "a tenth, 95% interval"
        ends = _use_angles(axes, min(x.min(), lower.min()), max(x.max(), upper.max()))
        axes.plot(ends, ends, ":", color="grey", label="perfect")
    if np.ptp(bins.weight) > bins.weight.mean():  # as ties make them
        label = label.replace("tenth", "group")
    style = {"markersize": 5, "linewidth": 0.8, "elinewidth": 1.4, "clip_on": False}
    axes.errorbar(x, y, bars, fmt="o-", label=label, **style)  # type: ignore[arg-type]
    axes.legend(loc="best")


def _use_angles(axes: Axes, least: float, most: float) -> np.ndarray:
    """Set both axes to the arcsine of the root of a share, and give their ends.

    That spreads out the shares near 0 and 1, where a rare class has nearly all its rows. Unlike a
    logarithm it has room for a share of 0, and it gives every interval about the same length.
    """
    low, high = _angle(np.array([least, most]))
    margin = _MARGIN * (high - low)
    ends = _share(np.array([low - margin, high + margin]).clip(0, np.pi / 2))
    first, last = _angle(ends)
    angles, step = np.linspace(first, last, _TICKS, retstep=True)
    ticks = [_round_share(angle, step / 4, ends) for angle in angles]
    for set_scale, axis in (axes.set_xscale, axes.xaxis), (axes.set_yscale, axes.yaxis):
        set_scale("function", functions=(_angle, _share))
        axis.set_ticks(ticks)
        axis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * share:g}%"))
    axes.set(xlim=ends, ylim=ends)
    axes.tick_params(labelsize=10)
    return ends


def _round_share(angle: float, tolerance: float, ends: np.ndarray) -> float:
    """The share with the fewest digits that is near this angle, and on the axis."""
    exact = float(_share(np.array(angle)))
    rounded = (round(exact, digits) for digits in range(16))
    near = (r for r in rounded if abs(_angle(np.array(r)) - angle) <= tolerance)
    return next((share for share in near if ends[0] <= share <= ends[1]), exact)


def _angle(share: np.ndarray) -> np.ndarray:
    return np.arcsin(np.sqrt(np.clip(share, 0, 1)))


def _share(angle: np.ndarray) -> np.ndarray:
    return np.sin(angle) ** 2

"""Results, as Markdown tables and as a plot."""

from dataclasses import dataclass, field
from pathlib import Path

from bench.contenders import OURS, OURS_LOOSE


@dataclass
class Entry:
    contender: str
    seconds: float
    gap: float | None
    reached: bool = True
    passes: float | None = None
    memory: float | None = None
    first_call: float | None = None
    curve: list[tuple[float, float]] = field(default_factory=list)  # (seconds, gap)


@dataclass
class Race:
    workload: str
    shape: str
    size: int  # of X, in bytes
    read_seconds: float  # to read X once
    entries: list[Entry]


HEADER = (
    "| Workload | Contender | Seconds | Times ours | Gap | Passes | Bandwidth | Extra memory "
    "| First call, s |\n| --- | --- | ---: | ---: | ---: | ---: | ---: | ---: | ---: |"
)


def table_rows(race: Race) -> str:
    lines, own = [], race.entries[0].seconds
    for entry in race.entries:
        over, passes, memory = "" if entry.reached else "> ", entry.passes, entry.memory
        cells = [
            f"`{race.workload}`, {race.shape}" if not lines else "",
            entry.contender,
            f"{over}{entry.seconds:.3g}",
            f"{over}{entry.seconds / own:.{1 if entry.seconds > 2 * own else 2}f}",
            "" if entry.gap is None else f"{max(entry.gap, 0):.0e}",
            "" if passes is None else f"{passes:.0f}",
            "" if passes is None else f"{passes * race.read_seconds / entry.seconds:.0%}",
            "" if memory is None else f"{memory / 1e6:,.0f} MB",
            "" if entry.first_call is None else f"{entry.first_call:.2g}",
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def plot(races: list[Race], path: Path) -> None:
    """Time against gap: each point is a whole fit at one tolerance."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator, NullFormatter

    figure, colours = Figure(figsize=(13, 3.3 * (len(races) // 4 + 1)), layout="constrained"), {}
    panels, lines = figure.subplots(len(races) // 4 + 1, 4, squeeze=False).ravel(), {}
    for race, axes in zip(races, panels):
        for entry in race.entries:
            if entry.curve and entry.contender != OURS_LOOSE:
                name = entry.contender
                colour = "black" if name == OURS else colours.setdefault(name, f"C{len(colours)}")
                points = sorted(entry.curve, key=lambda point: (-point[1], point[0]))
                seconds, gaps = zip(*((s, max(gap, 1e-10)) for s, gap in points))
                (lines[name],) = axes.loglog(seconds, gaps, "o-", color=colour, markersize=3)
        axes.axhline(1e-6, color="grey", linestyle=":")
        axes.set(title=race.workload, xlabel="seconds", ylabel="gap (floored at 1e-10)")
        first, last = axes.get_xlim()
        ticks = LogLocator(subs=(1, 2, 5) if last < 100 * first else (1,))
        axes.xaxis.set(
            major_locator=ticks, major_formatter="{x:g}", minor_formatter=NullFormatter()
        )
    for axes in panels[len(races) :]:
        axes.axis("off")
    panels[-1].legend(lines.values(), lines.keys(), loc="center", frameon=False)
    figure.savefig(path, dpi=90)

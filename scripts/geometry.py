"""The geometry of logistic regression, as pictures of synthetic data.

Usage: python scripts/geometry.py [FOLDER]
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

import torch_logreg as tl

COLOURS = np.array(["tab:blue", "tab:red", "tab:green"])
rng = np.random.default_rng(0)
X = rng.uniform(-2, 2, (200, 2))
radius, angle = np.hypot(*X.T), np.arctan2(X[:, 1], X[:, 0])
noise = rng.logistic(size=200)
line = (2 * X[:, 0] + 1.5 * X[:, 1] - 0.5 + noise > 0).astype(int)
circle = (6 * (1.4 - radius) + noise > 0).astype(int)
irregular = (4 * (1.4 + 0.45 * np.sin(3 * angle) - radius) + noise > 0).astype(int)
bands = np.digitize(X[:, 0] + 0.5 * X[:, 1] + noise / 6, [-0.6, 0.6])


def regions(axes: Axes, title: str, y: np.ndarray, **options: object) -> tl.FitResult:
    """Fit, then shade each place by the class predicted there."""
    result, ticks = tl.fit(X, y, **options), np.linspace(-2.2, 2.2, 300)
    grid = np.stack(np.meshgrid(ticks, ticks), -1).reshape(-1, 2)
    classes = result.predict(grid).reshape(300, 300)
    shades = {"cmap": ListedColormap(COLOURS), "vmin": 0, "vmax": 2, "alpha": 0.2}
    axes.imshow(classes, extent=(-2.2, 2.2, -2.2, 2.2), origin="lower", **shades)
    axes.scatter(*X.T, c=COLOURS[y], s=10)
    axes.set_title(f"{title}\n{(result.predict(X) == y).mean():.0%} of these points right")
    return result


def point_to_cost(figure: Figure) -> None:
    plane, along, squashed, cost = figure.subplots(1, 4)
    result = regions(plane, "1. A point, and the normal vector", line)
    w, b, point = result.coef[0].numpy(), float(result.intercept), np.array([0.2, 1.3])
    z = w @ point + b
    foot, p = point - z * w / (w @ w), 1 / (1 + np.exp(-z))
    plane.annotate("", point, foot, arrowprops={"arrowstyle": "->", "linewidth": 2})
    plane.plot(*point, "ko")

    logits, distances = np.linspace(-6, 6, 200), np.linspace(-2, 2, 2)
    along.plot(distances, np.linalg.norm(w) * distances, "-", z / np.linalg.norm(w), z, "ko")
    along.set(title=f"2. Log-odds: {z:.2f}", xlabel="distance along the normal", ylabel="w·x + b")
    squashed.plot(logits, 1 / (1 + np.exp(-logits)), "-", z, p, "ko")
    squashed.set(title=f"3. Probability of red: {p:.2f}", xlabel="log-odds", ylabel="sigmoid")
    chances = np.linspace(0.01, 0.99, 200)
    cost.plot(chances, -np.log(chances), color=COLOURS[1], label=f"if red: {-np.log(p):.2f}")
    cost.plot(chances, -np.log1p(-chances), color=COLOURS[0], label=f"if blue: {-np.log1p(-p):.2f}")
    cost.plot([p, p], [-np.log(p), -np.log1p(-p)], "ko")
    cost.set(title="4. Cost", xlabel="probability of red", ylabel="negative log-likelihood")
    cost.legend()


def boundaries(figure: Figure) -> None:
    panels = figure.subplots(1, 4)
    regions(panels[0], "A line", line)
    regions(panels[1], "A circle: degree 2", circle, degree=2)
    regions(panels[2], "Degree 6, no penalty", irregular, degree=6, alpha=0)
    regions(panels[3], "Degree 6, alpha = 0.01", irregular, degree=6, alpha=0.01)


def three_classes(figure: Figure) -> None:
    # No line parts the middle band from the rest, so one-vs-rest loses much of it.
    for axes, family in zip(figure.subplots(1, 2), ("ovr", "multinomial")):
        regions(axes, "One-vs-rest" if family == "ovr" else "Softmax", bands, family=family)


folder = Path(sys.argv[1] if len(sys.argv) > 1 else "runs/geometry")
folder.mkdir(parents=True, exist_ok=True)
for draw, width in (point_to_cost, 15), (boundaries, 15), (three_classes, 8):
    picture = Figure(figsize=(width, 4), layout="constrained")
    draw(picture)
    picture.savefig(folder / f"{draw.__name__}.png", dpi=100)
    print(folder / f"{draw.__name__}.png")

"""TensorBoard events. Every solver writes the same tags, so that runs overlay."""

import math
import os
import textwrap
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL.Image import Image
from torch.utils.tensorboard import SummaryWriter
from torch.utils.tensorboard.summary import hparams

from torch_logreg.core.errors import InputError
from torch_logreg.fitting.estimator import Progress
from torch_logreg.results.atomic import atomic_file
from torch_logreg.results.coefficients import Report
from torch_logreg.results.quality import TITLES
from torch_logreg.results.summary import render
from torch_logreg.runs import figures
from torch_logreg.runs.folder import claimed
from torch_logreg.selection.ranking import Ranking

_PR_THRESHOLDS = 127
_UNFINISHED_FILE = ".unfinished"  # which a run that is killed leaves behind


def event_writer(folder: Path, purge: bool = False) -> SummaryWriter:
    """`purge` has TensorBoard hide the events that are there already."""
    return SummaryWriter(os.fspath(folder), purge_step=0 if purge else None, flush_secs=1)


@contextmanager
def writer_for(destination: Any, resume: bool) -> Iterator[Any]:
    """`destination` is a folder, or a `SummaryWriter` that stays its owner's to close."""
    if not isinstance(destination, str | os.PathLike):
        if not hasattr(destination, "add_scalar"):
            raise InputError(f"log_dir must be a folder or a SummaryWriter, not {destination!r}.")
        try:
            yield destination
        finally:
            destination.flush()
        return
    folder, mark = Path(destination), Path(destination, _UNFINISHED_FILE)
    folder.mkdir(parents=True, exist_ok=True)
    with claimed(folder):
        is_used = any(folder.glob("events.out.tfevents.*"))
        if is_used and not (resume or mark.exists()):
            raise InputError(f"{folder} already holds a run. Give each fit its own log_dir.")
        mark.touch()
        with event_writer(folder, purge=is_used and not resume) as writer:
            yield writer
        mark.unlink()


def add_picture(writer: Any, name: str, picture: Image, step: int) -> None:
    """To the dashboard, and beside it as a file."""
    writer.add_image(f"plots/{name}", np.asarray(picture), step, dataformats="HWC")
    if (folder := Path(writer.get_logdir())).is_dir():
        with atomic_file(folder / f"{name}.png") as file:
            picture.save(file, "png", compress_level=3)


class Dashboard:
    def __init__(self, writer: Any) -> None:
        self.writer = writer
        self._losses: dict[str, list[tuple[int, float]]] = {"training": [], "held out": []}
        self._first_steps: Counter[str] = Counter()  # of each curve's fit under a ridge
        self._seconds: dict[int | None, float] = {}  # of each class that is fitted by itself
        self._material: figures.Material | None = None
        # Steps run on through the classes of a one-vs-rest fit.
        self._steps: Counter[str] = Counter()

    def log_iteration(self, progress: Progress) -> None:
        record, step = progress.record, self._next_step("training", progress)
        scalars = {
            "loss/training": progress.loss(),
            "loss/with_penalty": record.objective,
            "solver/gap": record.gap,
            "solver/gap_log10": None if record.gap is None else math.log10(max(record.gap, 1e-20)),
            "solver/gradient_norm": record.gradient_norm,
            "solver/step_size": record.step_size if record.iteration else None,
            "solver/autograd_difference": record.autograd_difference,
        }
        for tag, value in scalars.items():
            if value is not None and math.isfinite(value):
                self.writer.add_scalar(tag, value, step)
        self._keep_loss("training", progress, step, scalars["loss/training"] or 0.0)
        # An iteration's cost differs from solver to solver, so they are compared by these.
        self._seconds[progress.output] = record.seconds
        for axis, cost in (
            ("passes", record.passes),
            ("milliseconds", 1e3 * sum(self._seconds.values())),
        ):
            for name, tag in ("loss", "loss/with_penalty"), ("gap_log10", "solver/gap_log10"):
                if (value := scalars[tag]) is not None and math.isfinite(value):
                    self.writer.add_scalar(f"by_{axis}/{name}", value, round(cost))
        if record.gap is not None and progress.theta.shape[1] > 1:
            self.writer.add_histogram("weights/standardised", progress.theta[:, :-1], step, bins=30)

    def log_validation(
        self, progress: Progress, scores: Callable[[Progress], dict[str, float]]
    ) -> None:
        step = self._next_step("validation", progress)
        for name, value in scores(progress).items() if progress.record.gap is not None else ():
            self.writer.add_scalar(f"{name}/validation", value, step)
            if name == "loss":
                self._keep_loss("held out", progress, step, value)

    def _keep_loss(self, curve: str, progress: Progress, step: int, loss: float) -> None:
        """For the figure, which leaves out an attempt that the fallback replaced."""
        has_ridge = progress.output is None and bool(progress.objective.penalty.l2.any())
        if has_ridge and curve not in self._first_steps:
            self._first_steps[curve] = step if self._losses[curve] else 0
            self._losses[curve].clear()
        self._losses[curve].append((step - self._first_steps[curve], loss))

    def log_fold(self, alphas: list[float], fold: int, at: int, loss: float) -> None:
        self.writer.add_scalar(f"cv/loss_fold_{fold + 1}", loss, at)
        if fold == 0 and alphas[at] > 0:
            self.writer.add_scalar("cv/alpha_log10", math.log10(alphas[at]), at)

    def finish(self, material: figures.Material) -> None:
        report, step = material.report, self._last_step
        # Indented text is a code block, inside which Markdown and HTML mean nothing.
        self.writer.add_text("summary", textwrap.indent(render(report), "    "), step)
        self._log_settings(report, step)
        if material.rankings:
            self._log_pr_curve(material.rankings.values(), step)
        for at, score in enumerate(report["cv"]["mean"] if report["cv"] else ()):
            if score is not None:
                self.writer.add_scalar(f"cv/mean_{report['cv']['scoring']}", score, at)
        self._material = replace(material, losses=self._losses)

    def draw(self) -> None:
        """The figures of what `finish` was given."""
        for name, picture in figures.draw_all(self._material) if self._material else ():
            add_picture(self.writer, name, picture, self._last_step)

    @property
    def _last_step(self) -> int:
        return max(self._steps["training"] - 1, 0)

    def _next_step(self, curve: str, progress: Progress) -> int:
        # A resumed fit starts part of the way along.
        self._steps[curve] = max(self._steps[curve], progress.record.iteration) + 1
        return self._steps[curve] - 1

    def _log_settings(self, report: Report, step: int) -> None:
        penalty, metrics = report["penalty"] or {}, report["metrics"]
        # TensorBoard shows five settings at first.
        settings = {key: report[key] for key in ("family", "solver", "alpha")}
        settings |= {"l1_ratio": penalty.get("l1_ratio", 0.0), "scored_on": metrics["source"]}
        results = {name: metrics[name] for name in TITLES if metrics.get(name) is not None}
        results |= {name: report[name] for name in ("iterations", "passes", "gap")}
        # TensorBoard takes its columns from whichever run it reads first, so each names them all.
        columns = dict.fromkeys([*TITLES, *results], 0.0)
        for summary in hparams(settings, {f"summary/{name}": 0.0 for name in columns}):
            self.writer.file_writer.add_summary(summary, step)
        for name, value in results.items():
            if value is not None:
                self.writer.add_scalar(f"summary/{name}", value, step)

    def _log_pr_curve(self, rankings: Iterable[Ranking], step: int) -> None:
        """Weighted, which `add_pr_curve` cannot be. Several classes are pooled."""
        thresholds = np.linspace(0, 1, _PR_THRESHOLDS)
        true, false = np.sum([r.at_or_above(thresholds) for r in rankings], 0)
        precision, recall = true / np.maximum(true + false, 1e-300), true / max(true[0], 1e-300)
        self.writer.add_pr_curve_raw(
            "precision_recall", true, false, false[0] - false, true[0] - true, precision, recall,
            step, _PR_THRESHOLDS,
        )  # fmt: skip


class SilentDashboard(Dashboard):
    """For the ranks that do not write, so that they take the same steps as the one that does."""

    def __init__(self) -> None:
        pass

    def _nothing(self, *_: Any) -> None:
        pass

    log_iteration = log_fold = log_validation = finish = draw = _nothing  # type: ignore[assignment]

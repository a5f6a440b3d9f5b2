"""TensorBoard events. Every solver writes the same tags, so that runs overlay."""

import math
import os
import textwrap
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from torch.utils.tensorboard import SummaryWriter
from torch.utils.tensorboard.summary import hparams

from torch_logreg.core.errors import InputError
from torch_logreg.fitting.estimator import Progress
from torch_logreg.results.atomic import atomic_file
from torch_logreg.results.quality import TITLES
from torch_logreg.results.summary import Report, render
from torch_logreg.runs import figures
from torch_logreg.selection.ranking import Ranking

_PR_THRESHOLDS = 127


class Dashboard:
    def __init__(self, destination: Any, resume: bool = False) -> None:
        """`destination` is a folder, or a `SummaryWriter` that stays its owner's to close."""
        self._owned = isinstance(destination, str | os.PathLike)
        if self._owned:
            if not resume and any(Path(destination).glob("events.out.tfevents.*")):
                raise InputError(
                    f"{destination} already holds a run. Give each fit its own log_dir."
                )
            destination = SummaryWriter(os.fspath(destination), flush_secs=1)
        elif not hasattr(destination, "add_scalar"):
            raise InputError(f"log_dir must be a folder or a SummaryWriter, not {destination!r}.")
        self.writer: Any = destination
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
        if record.gap is not None and progress.theta.shape[1] > 1:
            self.writer.add_histogram("weights/standardised", progress.theta[:, :-1], step, bins=30)

    def log_validation(self, progress: Progress, loss: Callable[[Progress], float | None]) -> None:
        step = self._next_step("validation", progress)
        if progress.record.gap is not None and (value := loss(progress)) is not None:
            self.writer.add_scalar("loss/validation", value, step)

    def finish(self, material: figures.Material) -> None:
        report, step = material.report, self._last_step
        # Indented text is a code block, inside which Markdown and HTML mean nothing.
        self.writer.add_text("summary", textwrap.indent(render(report), "    "), step)
        self._log_settings(report, step)
        if material.rankings:
            self._log_pr_curve(material.rankings.values(), step)
        self._material = material

    def draw(self) -> None:
        """The figures of what `finish` was given."""
        folder, step = Path(self.writer.get_logdir()), self._last_step
        for name, picture in figures.draw_all(self._material) if self._material else ():
            self.writer.add_image(f"plots/{name}", np.asarray(picture), step, dataformats="HWC")
            if folder.is_dir():
                with atomic_file(folder / f"{name}.png") as file:
                    picture.save(file, "png", compress_level=3)

    def close(self) -> None:
        self.writer.close() if self._owned else self.writer.flush()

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

    log_iteration = log_validation = finish = draw = close = _nothing  # type: ignore[assignment]

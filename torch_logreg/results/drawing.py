"""How every figure is set up, without pyplot's state; and how figures show in a notebook."""

import base64
import html
import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib.style
from matplotlib.figure import Figure

from torch_logreg.results.lettering import Lettering

# TensorBoard shows a figure about 330 pixels wide, so each has few things in it, in large type.
_INCHES, _DOTS_PER_INCH = (5.0, 4.3), 140
_NOTEBOOK_PIXELS = 400
_STYLE: dict[Any, Any] = {
    "font.size": 12,
    "axes.titlesize": 12.5,
    "legend.fontsize": 11,
    "text.parse_math": False,  # a name may hold dollar signs
    "axes.formatter.use_mathtext": False,
    "figure.subplot.left": 0.18,
    "figure.subplot.right": 0.96,
    "figure.subplot.top": 0.87,
    "figure.subplot.bottom": 0.13,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


class NotebookFigure(Figure):
    """A notebook shows a plain `Figure` only once pyplot has set up its backend."""

    def _repr_png_(self) -> bytes:
        file = io.BytesIO()
        self.savefig(file, format="png", dpi="figure")
        return file.getvalue()


class Figures(dict[str, NotebookFigure]):
    """Matplotlib figures by name. A notebook shows them all."""

    def __repr__(self) -> str:
        return f"Figures({list(self)})"

    def _repr_html_(self) -> str:
        return "\n".join(
            f'<img alt="{html.escape(name)}" width="{_NOTEBOOK_PIXELS}" style="display: inline" '
            f'src="data:image/png;base64,{base64.b64encode(figure._repr_png_()).decode()}"/>'
            for name, figure in self.items()
        )


@contextmanager
def new_figure(lettering: Lettering, fits_labels: bool = True) -> Iterator[NotebookFigure]:
    # From the defaults, since the user's own settings may ask for LaTeX, say.
    with matplotlib.style.context(["default", {**_STYLE, "font.family": lettering.fonts}]):
        layout: Any = "constrained" if fits_labels else None
        yield NotebookFigure(figsize=_INCHES, dpi=_DOTS_PER_INCH, layout=layout)

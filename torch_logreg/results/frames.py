"""Frames that a result gives: pandas if the data was, and otherwise polars."""

from typing import Any

import numpy as np


def as_frame(columns: dict[str, np.ndarray], for_pandas: bool) -> Any:
    if for_pandas:
        import pandas as pd

        return pd.DataFrame(columns)
    import polars as pl

    cells = {name: c.tolist() if c.dtype == object else c for name, c in columns.items()}
    return pl.DataFrame(cells, strict=False)

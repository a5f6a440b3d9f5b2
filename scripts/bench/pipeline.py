"""From a CSV to a fitted model the usual way. Usage: python -m bench.pipeline FILE TARGET"""

import sys
from typing import Any


def pipeline(categories: list[str], drop: str | None = None, **settings: Any) -> Any:
    from sklearn.compose import make_column_transformer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    indicators = OneHotEncoder(drop=drop, handle_unknown="ignore"), categories
    encode = make_column_transformer(indicators, remainder=StandardScaler())
    return make_pipeline(encode, LogisticRegression(**settings))


if __name__ == "__main__":
    import pandas as pd
    from sklearn.metrics import log_loss

    X = pd.read_csv(sys.argv[1]).dropna()
    y = X.pop(sys.argv[2])
    texts = list(X.select_dtypes(exclude="number"))
    model = pipeline(texts, "first", C=float("inf"), solver="newton-cholesky")
    print(log_loss(y, model.fit(X, y).predict_proba(X)))

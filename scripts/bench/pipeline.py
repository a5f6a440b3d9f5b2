"""From a CSV to a fitted model the usual way. Usage: python -m bench.pipeline FILE TARGET"""

import sys

import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

if __name__ == "__main__":
    X = pd.read_csv(sys.argv[1]).dropna()
    y = X.pop(sys.argv[2])
    encode = make_column_transformer(
        (StandardScaler(), make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(drop="first"),
    )
    model = LogisticRegression(C=float("inf"), solver="newton-cholesky")
    print(log_loss(y, make_pipeline(encode, model).fit(X, y).predict_proba(X)))

"""Drop-ins for scikit-learn's `LogisticRegression` and `LogisticRegressionCV`."""

from torch_logreg.sklearn.classifier import LogisticRegression, LogisticRegressionClassifier
from torch_logreg.sklearn.cross_validated import LogisticRegressionCV

__all__ = ["LogisticRegression", "LogisticRegressionCV", "LogisticRegressionClassifier"]

"""Every solver on the breast-cancer sample, overlaid in TensorBoard.

Usage: python scripts/race.py [FOLDER]
"""

import sys
import time
from pathlib import Path

from sklearn.datasets import load_breast_cancer

import torch_logreg as tl

folder = Path(sys.argv[1] if len(sys.argv) > 1 else time.strftime("runs/race-%Y%m%d-%H%M%S"))
data = load_breast_cancer()
X, y = data.data, data.target_names[data.target]
shared = {"alpha": 0.01, "max_iter": 150, "valid": (X[450:], y[450:])}

print(f"{'solver':<16}{'iterations':>11}{'passes':>8}{'objective':>13}{'gap':>9}")
for solver in "gd", "sgd", "lbfgs", "newton", "newton-autograd", "auto":
    fit = tl.fit(X[:450], y[:450], solver=solver, init="zeros", log_dir=folder / solver, **shared)
    print(f"{solver:<16}{fit.n_iter:>11}{fit.passes:>8.0f}{fit.objective:>13.9f}{fit.gap:>9.0e}")
print(f"\ntensorboard --logdir {folder}")

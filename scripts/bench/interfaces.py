"""What users call beside a large fit: small fits, predicting, the summary, loops, the terminal."""

import statistics
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

import torch_logreg as tl
from bench import commands, workloads
from bench.cpu import median_seconds

Work = Callable[[], object]


def small_fits() -> str:
    import statsmodels.api as sm
    from sklearn.linear_model import LogisticRegression

    from torch_logreg.sklearn import LogisticRegressionClassifier

    lines = [""]
    for shape in (100, 5), (1000, 20):
        X, y, _ = workloads.tall(*shape)
        X = X.astype(float)
        ours, peer = LogisticRegressionClassifier(), LogisticRegression(solver="newton-cholesky")
        fits = partial(ours.fit, X, y), partial(peer.fit, X, y)
        lines.append(_compared(f"The estimator, {shape[0]:,} x {shape[1]}", *fits, repeats=40))
    errors = (
        lambda: tl.fit(X, y).inference().std_errors,
        lambda: sm.Logit(y, sm.add_constant(X)).fit(disp=False).bse,
    )
    return "\n".join(
        [*lines, _compared("Fit and errors, against statsmodels", *errors, repeats=40)]
    )


def predicting() -> str:
    from sklearn.linear_model import LogisticRegression

    lines = [""]
    for name, rows in ("tall", None), ("tall", 1), ("intents", None), ("words", None):
        X, y, alpha = getattr(workloads, name)()
        result = tl.fit(X, y, alpha=alpha, standardize=False)
        with warnings.catch_warnings(action="ignore"):
            peer = LogisticRegression(max_iter=2).fit(X, y)
        calls = (partial(model.predict_proba, X[:rows]) for model in (result, peer))
        lines.append(_compared(f"`{name}`, {X[:rows].shape[0]:,} rows", *calls))
    return "\n".join(lines)


def several_labels() -> str:
    """Each of the 77 intents as a label of its own. The peer is run until it is as near."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.multiclass import OneVsRestClassifier

    X, y, alpha = workloads.intents()
    Y, lines = np.eye(77, dtype=int)[y], [""]
    ours = partial(tl.fit, X, Y, "multilabel", alpha, standardize=False)

    def objective(slopes: np.ndarray, intercepts: np.ndarray) -> float:
        z = X.astype(float) @ slopes.T + intercepts
        return (np.logaddexp(0, z) - Y * z).sum() / len(Y) + alpha / 2 * (slopes**2).sum()

    own, result = median_seconds(ours, 3), ours()
    least = objective(result.coef.numpy(), result.intercept.numpy())
    for solver, tol in ("lbfgs", 1e-4), ("newton-cg", 1e-6), ("newton-cg", 1e-7):
        model = LogisticRegression(C=1 / (alpha * len(Y)), solver=solver, tol=tol)
        peer = OneVsRestClassifier(model)
        seconds = median_seconds(partial(peer.fit, X, Y), 1)
        fits = [(each.coef_[0], each.intercept_[0]) for each in peer.estimators_]
        gap = objective(*map(np.array, zip(*fits))) / least - 1
        lines.append(
            f"Ours: {own:.2f} s. {solver}, tol={tol:g}: {seconds:.2f} s, gap {gap:.0e}. "
            f"Ratio {seconds / own:.1f}."
        )
    return "\n".join(lines)


def summary() -> str:
    X, y, _ = workloads.tall()
    plain, whole = _alternating(lambda: tl.fit(X, y), lambda: tl.fit(X, y).summary(), 3)
    return f"Fit and summary: {whole:.2f} s. The fit: {plain:.2f} s. {whole / plain:.1f} times."


def descent() -> str:
    """Whole fits of a fixed number of steps, so setting up and measuring the gap count."""
    lines = [""]
    for name, steps, epochs in ("spambase", 1000, 10), ("mnist", 200, 5), ("small", 1000, 30):
        X, y, _ = getattr(workloads, name)()
        X = (X - X.mean(0)) / (X.std(0) + 1e-9)
        X, y = torch.tensor(X, dtype=torch.float32), torch.tensor(y)
        fixed = {"alpha": 1e-4, "learning_rate": 0.01, "tol": 0}
        for solver, count, size in ("gd", steps, None), ("sgd", epochs, 32):
            ours = partial(tl.fit, X, y, solver=solver, max_iter=count, batch_size=size, **fixed)
            peer = partial(_autograd_loop, X, y, count, size)
            lines.append(_compared(f"{solver} on `{name}`", ours, peer, repeats=1))
    return "\n".join(lines)


def terminal() -> str:
    with tempfile.TemporaryDirectory() as folder:
        path, (X, y, _) = Path(folder, "small.csv"), workloads.tall(500, 8)
        header = ",".join([*(f"x{j}" for j in range(8)), "y"])
        np.savetxt(path, np.column_stack([X, y]), "%g", ",", header=header, comments="")
        train = "-m", "torch_logreg", "train", path, "--target", "y", "--out"
        runs = [
            (commands.python(*train, f"{folder}/{at}"), commands.python("-c", "import torch"))
            for at in range(7)
        ]
    whole, bare = (statistics.median(run.seconds for run in same) for same in zip(*runs))
    return f"train: {whole:.2f} s. Importing torch: {bare:.2f} s. {whole / bare:.2f} times."


def _autograd_loop(X: torch.Tensor, y: torch.Tensor, epochs: int, batch_size: int | None) -> None:
    classes = int(y.max()) + 1
    linear = torch.nn.Linear(X.shape[1], 1 if classes == 2 else classes)
    optimiser = torch.optim.SGD(linear.parameters(), lr=0.01, weight_decay=1e-4)
    criterion = F.binary_cross_entropy_with_logits if classes == 2 else F.cross_entropy
    y = y[:, None].float() if classes == 2 else y
    for _ in range(epochs):
        for rows in torch.randperm(len(X)).split(batch_size) if batch_size else [slice(None)]:
            optimiser.zero_grad()
            criterion(linear(X[rows]), y[rows]).backward()
            optimiser.step()


def _alternating(first: Work, second: Work, repeats: int) -> list[float]:
    """Taking turns evens out a machine's changes of pace."""
    rounds = [[median_seconds(work, repeats) for work in (first, second)] for _ in range(5)]
    return [statistics.median(times) for times in zip(*rounds)]


def _compared(name: str, ours: Work, peer: Work, repeats: int = 9) -> str:
    own, theirs = (1e3 * seconds for seconds in _alternating(ours, peer, repeats))
    return f"{name}: {own:.3g} ms. The peer: {theirs:.3g} ms. Ratio {theirs / own:.2f}."

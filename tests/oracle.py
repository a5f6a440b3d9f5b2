"""Independent float64 answers, in NumPy and SciPy. Nothing here imports the package."""

import numpy as np
import scipy.optimize
import scipy.sparse
import scipy.special


def synthetic(family, n=300, d=4, seed=0, classes=3):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, d))
    z = X @ rng.standard_normal((d, classes)) / np.sqrt(d)
    if family in ("multinomial", "ovr"):
        return X, (z + rng.gumbel(size=z.shape)).argmax(1)
    if family == "poisson":
        return X, rng.poisson(np.exp(z[:, 0] / 2)).astype(float)
    if family == "ordinal":
        return X, np.digitize(z[:, 0] + rng.logistic(size=n), [-1.0, 0.0, 1.0])
    if family == "negative-binomial":
        return X, rng.poisson(np.exp(1 + z[:, 0] / 2) * rng.gamma(1.0, size=n)).astype(float)
    if family in ("gamma", "tweedie"):
        count = rng.poisson(np.exp(z[:, 0] / 2)) if family == "tweedie" else 2.0
        return X, rng.gamma(count, size=n) * np.exp(z[:, 0] / 3)
    if family == "gaussian":
        return X, z[:, 0] + rng.standard_normal(n)
    return X, (z[:, 0] + rng.logistic(size=n) > 0).astype(int)


def row_terms(family, z, y):
    """Each row's loss, its (n, k) derivative and its (n, k, k) second derivative."""
    if family == "multinomial":
        p, hot = scipy.special.softmax(z, 1), np.eye(z.shape[1])[y]
        second = p[:, :, None] * (np.eye(z.shape[1]) - p[:, None])
        return scipy.special.logsumexp(z, 1) - (z * hot).sum(1), p - hot, second
    z = z[:, 0]
    if family == "binomial":
        p = scipy.special.expit(z)
        terms = np.logaddexp(0, z) - y * z, p - y, p * scipy.special.expit(-z)
    elif family == "poisson":
        terms = np.exp(z) - y * z + scipy.special.gammaln(y + 1), np.exp(z) - y, np.exp(z)
    else:
        terms = (z - y) ** 2 / 2, z - y, np.ones_like(z)
    return terms[0], terms[1][:, None], terms[2][:, None, None]


class Objective:
    """The documented objective, on raw columns, in a (k, d + 1) array with the intercept last."""

    def __init__(
        self, family, X, y, alpha=0.0, l1_ratio=0.0, standardize=True, weight=None, offset=0
    ):
        X = np.asarray(X.toarray() if scipy.sparse.issparse(X) else X, float)
        self.family, self.y, self.offset = family, y, offset
        self.design = np.column_stack([X, np.ones(len(X))])
        self.share = np.full(len(X), 1 / len(X)) if weight is None else weight / weight.sum()
        std = np.sqrt(self.share @ (X - self.share @ X) ** 2)
        units = np.append({True: std, False: 1 + 0 * std, "range": np.ptp(X, 0)}[standardize], 0)
        self.l1, self.l2 = alpha * l1_ratio * units, alpha * (1 - l1_ratio) * units**2

    def terms(self, beta):
        return row_terms(self.family, self.design @ beta.T + self.offset, self.y)

    def value(self, beta):
        return (
            self.share @ self.terms(beta)[0] + (self.l1 * abs(beta) + self.l2 * beta**2 / 2).sum()
        )

    def gradient(self, beta):
        return (self.terms(beta)[1].T * self.share) @ self.design + self.l2 * beta

    def hessian(self, beta):
        second = self.terms(beta)[2] * self.share[:, None, None]
        x, outputs = self.design, range(len(beta))
        loss = np.block([[x.T @ (x * second[:, a, b, None]) for b in outputs] for a in outputs])
        return loss + np.diag(np.tile(self.l2, len(beta)))

    def violation(self, beta):
        """The largest breach of the conditions for a minimum."""
        g = self.gradient(beta)
        return np.where(beta == 0, abs(g) - self.l1, abs(g + self.l1 * np.sign(beta))).max()

    def minimise(self, beta, steps=200):
        """Damped Newton, for a smooth objective."""
        for _ in range(steps):
            hessian = self.hessian(beta)
            scale = 1 / np.sqrt(np.diag(hessian))
            scaled = hessian * scale * scale[:, None] + 1e-13 * np.eye(beta.size)
            step = scale * np.linalg.solve(scaled, scale * self.gradient(beta).ravel())
            step = step.reshape(beta.shape)
            size, value = 1.0, self.value(beta)
            while not self.value(beta - size * step) <= value + 1e-15 * abs(value):
                size /= 2
            beta = beta - size * step
            if abs(step * self.gradient(beta)).sum() < 1e-24:
                break
        return beta

    def gap(self, beta, steps=200):
        least = self.value(self.minimise(beta, steps))
        return (self.value(beta) - least) / least


def parameters(result):
    return np.column_stack([result.coef.cpu(), result.intercept.cpu()])


def separation(family, X, y):
    """The kind of separation and the columns behind it, by linear programming."""
    design = np.column_stack([X, np.ones(len(X))])
    fixed = np.zeros((0, design.shape[1]))
    if family == "multinomial":
        hot = np.eye(y.max() + 1)
        pairs = [(x, hot[k] - other) for x, k in zip(design, y) for other in np.delete(hot, k, 0)]
        rising = np.array([np.kron(contrast[1:], x) for x, contrast in pairs])
        fixed = np.zeros((0, rising.shape[1]))
    elif family == "poisson":
        rising, fixed = -design[y == 0], design[y > 0]
    else:
        rising = design * (2 * y - 1)[:, None]

    # Raise as many margins to one as can be raised.
    m, p = rising.shape
    solution = scipy.optimize.linprog(
        np.append(np.zeros(p), -np.ones(m)),
        A_ub=np.hstack([-rising, np.eye(m)]),
        b_ub=np.zeros(m),
        A_eq=np.hstack([fixed, np.zeros((len(fixed), m))]),
        b_eq=np.zeros(len(fixed)),
        bounds=[(None, None)] * p + [(0, 1)] * m,
    )
    raised = solution.x[p:] > 0.5
    if not raised.any():
        return "none", []
    if raised.all() and not len(fixed):
        return "complete", list(range(X.shape[1]))
    free = scipy.linalg.null_space(np.vstack([rising[~raised], fixed]))
    involved = (free**2).sum(1).reshape(-1, design.shape[1]).sum(0)[:-1] > 1e-12
    return "quasi", np.flatnonzero(involved).tolist()

"""A drop-in for scikit-learn's `LogisticRegressionCV`."""

from copy import copy
from inspect import signature
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn import get_config, metrics
from sklearn.model_selection import check_cv
from sklearn.utils.metadata_routing import UNUSED, MetadataRouter, MethodMapping, process_routing

from torch_logreg.core.errors import InputError
from torch_logreg.sklearn.base import UNSET, Fitted, LinearClassifier, l1_ratio_of
from torch_logreg.sklearn.classifier import LogisticRegressionClassifier

_NEEDING_EVERY_LABEL = metrics.log_loss, metrics.brier_score_loss


class LogisticRegressionCV(LinearClassifier):
    """Chooses C, and the L1 ratio, by cross-validation. Each fold is fitted as one path.

    Args:
        Cs: The values to try, or how many to take from 1e-4 to 1e4.
        l1_ratios: Those to try. By default, the ridge alone.
        cv: The number of stratified folds, a splitter, or a list of splits. By default, five.
        scoring: A scorer or its name. By default, accuracy.
        refit: Whether to fit the best setting to all rows, or else average each fold's best.
        use_legacy_attributes: Whether `C_`, `scores_` and the like repeat for each class.

    The others are those of `LogisticRegressionClassifier`.
    """

    __metadata_request__score = {"sample_weight": UNUSED}  # it is the scorer's to ask for

    def __init__(
        self,
        *,
        Cs: Any = 10,
        l1_ratios: Any = None,
        fit_intercept: bool = True,
        cv: Any = None,
        dual: bool = False,
        penalty: str | None = UNSET,
        scoring: Any = None,
        solver: str = "auto",
        tol: float | None = None,
        max_iter: int | None = None,
        class_weight: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        refit: bool = True,
        intercept_scaling: float = 1.0,
        random_state: Any = None,
        use_legacy_attributes: bool = True,
        device: str | None = None,
    ) -> None:
        self.Cs = Cs
        self.l1_ratios = l1_ratios
        self.fit_intercept = fit_intercept
        self.cv = cv
        self.dual = dual
        self.penalty = penalty
        self.scoring = scoring
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.class_weight = class_weight
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.refit = refit
        self.intercept_scaling = intercept_scaling
        self.random_state = random_state
        self.use_legacy_attributes = use_legacy_attributes
        self.device = device

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        X, index, given = self._read(X, y, sample_weight)
        for_splitter, for_scorer = self._routed("fit", given, params)
        Cs, ratios = self._grid()
        y, weight = self.classes_[index], self._with_class_weights(index, given)
        scorer, fits, scores = self._scorer_of_folds(), [], []
        for train, test in check_cv(self.cv, y, classifier=True).split(X, y, **for_splitter):
            rows = X[train], index[train], None if weight is None else weight[train]
            along = [fit for ratio in ratios for fit in self._fit_at(Cs.tolist(), ratio, *rows)]
            held_out = {
                k: np.asarray(v)[test] if np.shape(v)[:1] == y.shape else v
                for k, v in for_scorer.items()
            }
            scores.append(
                [scorer(self._model_of(fit), X[test], y[test], **held_out) for fit in along]
            )
            fits.append(along)

        # Settings are numbered with C changing fastest.
        table = np.array(scores, float)
        if self.refit:
            best = np.array([np.nan_to_num(table.mean(0), nan=-np.inf).argmax()])
            C, ratio = Cs[best[0] % len(Cs)], ratios[best[0] // len(Cs)]
            start = fits[0][best[0]]
            chosen = self._fit_at([C], ratio, X, index, weight, (start.coef, start.intercept))
        else:
            best = table.argmax(1)
            chosen = [along[at] for along, at in zip(fits, best)]
        self.coef_ = np.mean([fit.coef for fit in chosen], 0)
        self.intercept_ = np.mean([fit.intercept for fit in chosen], 0)
        self.Cs_, self.l1_ratios_ = Cs, ratios
        self._keep_paths(
            fits, table, float(Cs[best % len(Cs)].mean()), float(ratios[best // len(Cs)].mean())
        )
        return self

    def score(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> float:
        """By `scoring`."""
        return self._get_scorer()(self, X, y, **self._routed("score", sample_weight, params)[1])

    def get_metadata_routing(self) -> MetadataRouter:
        scoring = (
            MethodMapping().add(caller="score", callee="score").add(caller="fit", callee="score")
        )
        splitting = MethodMapping().add(caller="fit", callee="split")
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        router.add(splitter=self.cv, method_mapping=splitting)
        return router.add(scorer=self._get_scorer(), method_mapping=scoring)

    def _routed(self, method: str, weight: Any, params: dict[str, Any]) -> tuple[Any, Any]:
        """The keywords for the splitter, and those for the scorer."""
        weights = {} if weight is None else {"sample_weight": weight}
        if get_config()["enable_metadata_routing"]:
            routed = process_routing(self, method, **params, **weights)
            return routed.splitter.get("split", {}), routed.scorer.score
        if params:
            raise InputError(
                f"Passing {', '.join(params)} is only supported if enable_metadata_routing=True."
            )
        return {}, weights

    def _grid(self) -> tuple[np.ndarray, np.ndarray]:
        if self.penalty is None:
            raise InputError(
                "penalty=None leaves no C to choose. Use LogisticRegressionClassifier."
            )
        Cs = (
            np.logspace(-4, 4, int(self.Cs))
            if isinstance(self.Cs, Integral)
            else np.array(self.Cs, float)
        )
        given = [None] if self.l1_ratios is None else self.l1_ratios
        ratios = np.array([*dict.fromkeys(l1_ratio_of(self.penalty, r) for r in given)], float)
        if not (Cs.ndim == 1 and len(Cs) and len(ratios)):
            raise InputError("Cs and l1_ratios must each hold one value or more.")
        return Cs, ratios

    def _get_scorer(self) -> Any:
        return metrics.get_scorer(self.scoring or "accuracy")

    def _scorer_of_folds(self) -> Any:
        """A fold may lack a class, so a metric of probabilities is told of them all."""
        scorer = self._get_scorer()
        if (metric := getattr(scorer, "_score_func", None)) in _NEEDING_EVERY_LABEL:
            scorer, told = copy(scorer), {"labels": self.classes_}
            if len(self.classes_) == 2 and "pos_label" in signature(metric).parameters:
                told["pos_label"] = self.classes_[1]
            scorer._kwargs = told | scorer._kwargs
        return scorer

    def _model_of(self, fit: Fitted) -> LogisticRegressionClassifier:
        model = LogisticRegressionClassifier()
        model.classes_, model.coef_, model.intercept_ = self.classes_, fit.coef, fit.intercept
        return model

    def _keep_paths(
        self, fits: list[list[Fitted]], scores: np.ndarray, C: float, l1_ratio: float
    ) -> None:
        def joined(fit: Fitted) -> np.ndarray:
            return np.column_stack([fit.coef, fit.intercept]) if self.fit_intercept else fit.coef

        shape = len(fits), len(self.l1_ratios_), len(self.Cs_)
        paths = np.array([[joined(fit) for fit in along] for along in fits])
        paths, scores = paths.reshape(*shape, *paths.shape[2:]), scores.reshape(shape)
        n_iter = np.array([[fit.n_iter for fit in along] for along in fits]).reshape(shape)
        kept: tuple[Any, ...] = C, l1_ratio, paths, scores, n_iter
        if self.use_legacy_attributes:

            def by_C_first(values: np.ndarray) -> np.ndarray:
                values = values.swapaxes(1, 2)
                return values[:, :, 0] if self.l1_ratios is None else values

            labels = self.classes_[-len(self.coef_) :]
            kept = (
                np.full(len(labels), C),
                np.full(len(labels), l1_ratio),
                {label: by_C_first(paths[:, :, :, k]) for k, label in enumerate(labels)},
                {label: by_C_first(scores) for label in labels},
                by_C_first(n_iter)[None],
            )
        self.C_, self.l1_ratio_, self.coefs_paths_, self.scores_, self.n_iter_ = kept

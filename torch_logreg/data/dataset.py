"""From the user's arrays to checked, encoded rows."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from torch_logreg.core.errors import NO_WEIGHT, InputError
from torch_logreg.data import labels
from torch_logreg.data.convert import as_column, as_matrix, as_tensor, compacted, stored_dtype
from torch_logreg.data.digest import Digest
from torch_logreg.data.matrix import Matrix
from torch_logreg.data.outcome import Outcome, Seen, TargetSettings, choose_outcome
from torch_logreg.data.rows import Block, ResidentRows, Rows
from torch_logreg.data.soft_labels import read_shares
from torch_logreg.data.weights import WeightTotals
from torch_logreg.families.base import Family
from torch_logreg.families.registry import reads_labels, resolve_family


@dataclass(frozen=True)
class Dataset:
    """Rows of positive weight. Class weights are not yet applied, since a fold learns its own."""

    rows: Rows
    outcome: Outcome
    class_weight: Any = None
    names: Sequence[str] | None = None
    dtype: torch.dtype = torch.float64  # that X came in
    source_rows: Tensor | None = None  # where each row was in X, if some were left out
    n_left_out: int = 0
    has_intercept: bool = True
    label_smoothing: float = 0.0  # which, like class weights, is for fitting and not for judging
    came_sparse: bool = False  # as a sparse matrix, or as text
    given: Collection[str] = ()  # which of the arguments with a value for each row there were
    # Of this process's share of a stream: one for each order that its rows have come in so far.
    digests: Collection[Digest] | None = None
    # Where these rows are encoded otherwise than a model's own, the slopes that apply to them.
    scoring_slopes: Callable[[Tensor], Tensor] = lambda slopes: slopes

    weights: WeightTotals = WeightTotals()  # noqa: RUF009 (it is frozen); as they were given
    has_sampling_weights: bool = False
    weight_unit: float = 1.0  # what one observation weighs, on average

    @property
    def has_groups(self) -> bool:
        """Whether some rows have to share a fold."""
        return bool({"groups", "cluster", "strata"} & {*self.given})

    def name(self, column: int) -> str:
        return f"x{column}" if self.names is None else self.names[column]


@dataclass(frozen=True)
class CheckedRows:
    """Those of positive weight. Class labels are indices into `found` until all are known.

    Soft or several labels are a column for each of `found`.
    """

    block: Block
    found: list[Any] | None
    kept: Tensor | None  # where each row was in X, if some were left out
    declared: list[Any]

    def seen(self) -> Seen:
        return replace(self._targets_seen(), weights=WeightTotals.of(self.block.frequency))

    def _targets_seen(self) -> Seen:
        y, found = self.block.y, self.found or []
        if found and y.is_floating_point():
            return Seen(len(y), Counter(found), [], columns=len(found))
        counts = torch.bincount(y[:, 0]).tolist() if found else []
        seen = Seen(len(y), Counter(dict(zip(found, counts))), self.declared)
        if self.block.trials is None:
            return seen
        return replace(seen, exceeds_one=bool(y.max() > 1), has_fractions=bool(y.frac().any()))

    def encoded(self, outcome: Outcome) -> Block:
        block = self.block
        if block.trials is not None:
            block = block if outcome.as_shares else replace(block, y=block.y / block.trials)
            outcome.family.check_targets(block.y)
        if block.offset is not None and block.offset.shape[1] != outcome.family.outputs:
            shape = (*block.offset.shape,)
            wanted = "one value" if outcome.family.outputs == 1 else "a value for each class"
            raise InputError(f"offset needs {wanted} for each row, but has shape {shape}.")
        y = block.y if self.found is None else outcome.encode(block.y, self.found)
        return replace(block, y=y if block.stratum is None else torch.cat([y, block.stratum], 1))


def prepare(
    X: Any,
    y: Any,
    target: TargetSettings = TargetSettings(),  # noqa: B008 (it is frozen)
    *,
    feature_names: Sequence[str] | None = None,
    device: str | torch.device | None = None,
    backend: str = "auto",
    **columns: Any,
) -> Dataset:
    """Check and encode arrays. The arguments are those of `torch_logreg.fit`."""
    given = [name for name, values in columns.items() if values is not None]
    family, matrix = resolve_family(target.family, given), as_matrix(X, device, backend)
    names = checked_names(feature_names, matrix.shape[1])
    target = replace(target, family=family)
    checked = check_rows(matrix, y, target, **columns)
    if checked is None:
        raise InputError(NO_WEIGHT)
    count = len(checked.block)
    outcome = choose_outcome(target, seen := checked.seen())
    rows = ResidentRows(checked.encoded(outcome)).map_matrix(compacted)
    # The backend is chosen again, now that the classes are known.
    if matrix.sparse and (outputs := outcome.family.outputs) > 1:
        rows = rows.map_matrix(lambda X: as_matrix(X, device, backend, outputs))
    about = names, stored_dtype(X), checked.kept, len(matrix) - count
    return Dataset(
        rows,
        outcome,
        target.class_weight,
        *about,
        came_sparse=matrix.sparse,
        given=given,
        weights=seen.weights,
    )


def check_rows(
    X: Matrix,
    y: Any,
    target: TargetSettings,
    sample_weight: Any = None,
    offset: Any = None,
    exposure: Any = None,
    trials: Any = None,
    groups: Any = None,
    cluster: Any = None,
    second_cluster: Any = None,
    strata: Any = None,
) -> CheckedRows | None:
    """None if no row has any weight."""
    n, where, family = len(X), X.device, target.family
    frequency = _non_negative(sample_weight, "sample_weight", n, where)
    trials = _non_negative(trials, "trials", n, where)
    weight = trials if frequency is None else frequency if trials is None else frequency * trials
    kept = None if weight is None or weight.min() > 0 else weight[:, 0].nonzero()[:, 0]
    if kept is not None and not len(kept):
        return None

    def keep(column: Any) -> Any:
        return column if column is None or kept is None else column[kept]

    found, declared = None, []
    if reads_labels(family, trials is not None):
        if isinstance(y := labels.with_declared_order(y), labels.IndexedLabels):
            declared = y.labels
        if (shares := read_shares(y, target, n, kept)) is not None:
            y, found = shares.to(where), list(range(shares.shape[1]))
        else:
            values, names = labels.as_labels(y, n, where)
            index, found = labels.encode(keep(values), names)
            y = index[:, None]
    else:
        assert isinstance(family, Family)
        y = keep(_measurements(y, family, trials, n, where))

    if offset is not None:
        offset = as_tensor(offset, "offset")
        offset = as_column(offset, "offset", n, where, offset.shape[-1] if offset.ndim > 1 else 1)
    if exposure is not None:
        logarithm = _log_exposure(as_column(exposure, "exposure", n, where), weight)
        offset = logarithm if offset is None else offset + logarithm
    ways = [
        _identifiers(c, "cluster", n, where) for c in (cluster, second_cluster) if c is not None
    ]
    if strata is not None:
        strata = _identifiers(strata, "strata", n, where).unique(return_inverse=True)[1].double()
    elif "strata" in getattr(family, "roles", ()):
        raise InputError("The conditional family needs strata: the set that each row belongs to.")
    ways = ways or ([] if strata is None else [strata])
    # A cluster's rows are alike, so with some in each part of a split a model would be flattered.
    groups = next(iter(ways), None) if groups is None else _identifiers(groups, "groups", n, where)
    cluster = torch.cat(ways, 1) if ways else None
    columns = map(keep, (weight, offset, frequency, trials, groups, cluster, strata))
    block = Block(X if kept is None else X.take(kept), y, *columns)
    if strata is not None:
        _require_whole_strata(block)
    return CheckedRows(block, found, kept, declared)


def checked_names(names: Sequence[str] | None, width: int) -> list[str] | None:
    if names is not None and len(names) != width:
        raise InputError(f"X has {width:,} columns but {len(names):,} names.")
    return None if names is None else [str(name) for name in names]


def _measurements(
    y: Any, family: Family, trials: Tensor | None, n: int, device: torch.device
) -> Tensor:
    target = as_column(y, "y", n, device)
    if trials is not None:
        if len(bad := ((target < 0) | (target > trials)).nonzero()):
            row = int(bad[0, 0])
            raise InputError(
                f"Row {row} has {float(target[row]):g} successes in {float(trials[row]):g} trials."
            )
    else:
        family.check_targets(target)
    return target


def _require_whole_strata(block: Block) -> None:
    assert block.stratum is not None
    stratum = block.stratum.long()
    for name, values in (
        ("weight", block.weight),
        ("cluster", block.cluster),
        ("group", block.group),
    ):
        if values is not None:
            index = stratum.expand_as(values)
            of_one = values.new_zeros(int(stratum.max()) + 1, values.shape[1]).scatter_(
                0, index, values
            )
            if not of_one.gather(0, index).equal(values):
                raise InputError(f"The rows of a stratum must share one {name}, and some do not.")


def _identifiers(values: Any, name: str, n: int, device: torch.device) -> Tensor:
    return as_column(labels.as_numbers(values), name, n, device)


def _non_negative(values: Any, name: str, n: int, device: torch.device) -> Tensor | None:
    if values is None:
        return None
    column = as_column(values, name, n, device)
    if column.min() < 0:
        row = int(column.argmin())
        raise InputError(f"{name} is {float(column[row]):g} in row {row}; it cannot be negative.")
    return column


def _log_exposure(exposure: Tensor, weight: Tensor | None) -> Tensor:
    bad = exposure <= 0 if weight is None else (exposure <= 0) & (weight > 0)
    if bad.any():
        row = int(bad.nonzero()[0, 0])
        raise InputError(f"exposure is {float(exposure[row]):g} in row {row}; it must be positive.")
    return exposure.log()

"""Fills missing values in a feature matrix, for `impute` and a model's `preprocess`, in all groups at once."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from duckmine.models.inputs.levels_present import places_among, tally
from duckmine.models.inputs.preparation import Arrays, expect, require
from duckmine.runtime.blas import serial_blas
from duckmine.runtime.errors import TooFewRows, UserError
from duckmine.runtime.job import checkpoint, require_memory
from duckmine.runtime.lazy import np
from duckmine.runtime.side_by_side import parallel_groups
from duckmine.runtime.threads import parallel_map

IMPUTE_METHODS = ("mean", "median", "knn", "regression")
_MOST_REGRESSORS = 2000


def modes(owners: np.ndarray, codes: np.ndarray, weights: np.ndarray | None, count: int) -> np.ndarray:
    """For each of `count` owners, its heaviest code; the lowest among equals, and NaN if it has none."""
    present = codes >= 0
    codes = codes[present].astype(np.int64)
    levels = int(codes.max(initial=0)) + 1
    paired = owners[present] * levels + codes
    pairs = tally(paired, count * levels).codes
    totals = np.bincount(places_among(paired, pairs, count * levels), None if weights is None else weights[present])
    ranked = pairs[np.lexsort((-totals, pairs // levels))]
    found, first = np.unique(ranked // levels, return_index=True)
    result = np.full(count, np.nan)
    result[found] = ranked[first] % levels
    return result


def _medians(column: np.ndarray, owners: np.ndarray, count: int) -> np.ndarray:
    if count == 1:
        ordered = np.sort(column)
        sizes = ordered.searchsorted([np.nan])
    else:
        present = column == column
        column, owners = column[present], owners[present].astype(np.min_scalar_type(count))
        order = np.argsort(column)
        ordered = column[order[np.argsort(owners[order], kind="stable")]]
        sizes = np.bincount(owners, minlength=count)
    filled, first, sizes = sizes > 0, (sizes.cumsum() - sizes)[sizes > 0], sizes[sizes > 0]
    low, high, result = ordered[first + (sizes - 1) // 2], ordered[first + sizes // 2], np.full(count, np.nan)
    result[filled] = (low / 2 + high / 2).clip(low, high)
    return result


def learn_imputation(
    values: np.ndarray, level_counts: np.ndarray, method: str, offsets: np.ndarray | None = None
) -> Arrays:
    """Learns the fills from the (n, d) `values`, sorted by group.

    Each array has the groups one after another along its first axis.

    The donors are the rows that have every column that any row of their group has. Without `offsets` there is one
    group, which must have some.
    """
    from duckmine.kernels.space.scaling import measure

    bounds = np.array([0, len(values)]) if offsets is None else offsets
    count, is_number = len(bounds) - 1, level_counts < 0
    owners = np.repeat(np.arange(count), np.diff(bounds))
    center, scale = measure(values, bounds, is_number & (method != "median"), False)

    def typical(index: int) -> np.ndarray:
        if not is_number[index]:
            return modes(owners, values[:, index], None, count)
        return center[:, index] if method in ("mean", "regression") else _medians(values[:, index], owners, count)

    fill = np.array(parallel_map(typical, range(values.shape[1]))).reshape(-1, count).T.copy()
    if method in ("mean", "median"):
        return {"fill": fill}
    from duckmine.kernels.linear.imputation import donor_rows, regressor_moments

    donors = donor_rows(values, owners, fill)
    if offsets is None and not len(donors):
        raise TooFewRows(1, 0, f"imputing by {method!r}, which learns from complete rows,")
    donor_counts = np.array([len(donors)])
    if count > 1:
        owners = owners.astype(np.min_scalar_type(count))[donors]
        donors, donor_counts = donors[np.argsort(owners, kind="stable")], np.bincount(owners, minlength=count)
    arrays = {"fill": fill, "donor_counts": donor_counts, "donor_center": center, "donor_scale": scale}
    if method == "knn":
        return arrays | {"donors": values.take(donors, axis=0)}
    width = len(_regressors(level_counts))
    if width > _MOST_REGRESSORS:
        raise UserError(f"imputing by regression takes up to {_MOST_REGRESSORS:,} numbers and levels; use 'knn'")
    require_memory(8 * width * (count * width + 2 * donor_counts.max()), "imputing by regression", "use 'knn'")
    moments = np.empty((count, width + 1, width))
    donors_by_group = np.split(donors, donor_counts.cumsum()[:-1])

    def add_moments(group: int) -> None:
        moments[group] = regressor_moments(values, donors_by_group[group], center[group], scale[group], level_counts)

    parallel_groups(add_moments, range(count), donor_counts)
    return arrays | {"moments": moments.ravel()}


def _regressors(level_counts: np.ndarray) -> np.ndarray:
    """The column behind each regressor: a number has one, and a category one for each level."""
    return np.repeat(np.arange(len(level_counts)), np.abs(level_counts))


def check_imputation(arrays: Arrays, level_counts: np.ndarray, method: str) -> None:
    columns, width = len(level_counts), len(_regressors(level_counts))
    stored = [expect(arrays, "fill", float, 1, columns)]
    if method in ("knn", "regression"):
        donors = int(expect(arrays, "donor_counts", int, 1)[0])
        expect(arrays, "donor_center", float, 1, columns)
        require(donors > 0 and (expect(arrays, "donor_scale", float, 1, columns) > 0).all(), "its donors are wrong")
        if method == "knn":
            stored.append(expect(arrays, "donors", float, donors, columns))
        else:
            require(np.isfinite(expect(arrays, "moments", float, (width + 1) * width)), "moments is not finite")
    for values in stored:
        codes = values[:, level_counts >= 0]
        require(~((codes < 0) | (codes >= level_counts[level_counts >= 0]) | (codes % 1 > 0)), "a level is unknown")
        require(~np.isinf(values), "a fill is not finite")


class Imputer:
    """`parts` are results of `learn_imputation`, whose groups are numbered on through them all.

    `level_counts` is (groups, d). `predictors` marks the columns that 'knn' and 'regression' go by; None is all.
    """

    def __init__(
        self, parts: Sequence[Arrays], level_counts: np.ndarray, method: str, k: int, predictors: Any = None
    ) -> None:
        names = {"fill", "donor_counts", "donor_center", "donor_scale", "donors", "moments"} & parts[0].keys()
        self.arrays = parts[0] if len(parts) == 1 else {n: np.concatenate([part[n] for part in parts]) for n in names}
        self.level_counts, self.categorical, self.method, self.k = level_counts, level_counts[0] >= 0, method, k
        self.predictors = np.ones(len(self.categorical), bool) if predictors is None else predictors

    def filled(self, given: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """A copy of the rows with their missing values filled. A row with no predictor gets typical values."""
        fills = self.arrays["fill"][groups]
        if self.method in ("knn", "regression"):
            known = self.predictors & ~np.isnan(given) & ~np.isnan(fills)
            has_donors = self.arrays["donor_counts"][groups] > 0
            fills[~has_donors] = np.nan
            if len(some := np.flatnonzero(has_donors & known.any(axis=1))):
                estimate = self._from_neighbors if self.method == "knn" else self._from_regression
                with serial_blas():
                    fills[some] = estimate(self._scaled(given[some], groups[some]), groups[some], known[some])
        return np.where(np.isnan(given), fills, given)

    def _scaled(self, values: np.ndarray, groups: np.ndarray) -> np.ndarray:
        scaled = (values - self.arrays["donor_center"][groups]) / self.arrays["donor_scale"][groups]
        return scaled.clip(-1e150, 1e150)  # so that squares stay finite

    @cached_property
    def _donor_tree(self) -> Any:
        from duckmine.kernels.similarity.neighbors import index_of

        owners = np.repeat(np.arange(len(self.level_counts)), self.arrays["donor_counts"])
        scaled = self._scaled(self.arrays["donors"], owners).compress(self.predictors, axis=1)
        offsets = np.append(0, self.arrays["donor_counts"].cumsum())
        return index_of(scaled, offsets, self.categorical[self.predictors])

    def _from_neighbors(self, scaled: np.ndarray, groups: np.ndarray, _: np.ndarray) -> np.ndarray:
        """The k nearest donors, weighted by exp(-distance), as in Torgo's Data Mining with R (2010)."""
        from duckmine.kernels.similarity.neighbors import nearest_in

        counts, queries = self.arrays["donor_counts"], np.ascontiguousarray(scaled[:, self.predictors])
        k = min(self.k, int(counts.max()))
        require_memory(48 * len(queries) * k, f"{k:,} neighbours for each of {len(queries):,} rows", "lower k")
        rows, distances = nearest_in(self._donor_tree, queries, k, groups)
        rows = np.where(rows < 0, rows[:, :1], rows)
        weights = np.exp(distances[:, :1] - distances)
        weights /= weights.sum(axis=1, keepdims=True)
        fills = np.full(scaled.shape, np.nan)
        for index, column in enumerate(self.arrays["donors"].T):
            missing = np.flatnonzero(np.isnan(scaled[:, index]))
            near = column[rows[missing]]
            if self.categorical[index]:
                owners = np.repeat(np.arange(len(missing)), k)
                fills[missing, index] = modes(owners, near.ravel(), weights[missing].ravel(), len(missing))
            else:
                fills[missing, index] = near[:, 0] + ((near - near[:, :1]) * weights[missing]).sum(axis=1)
        return fills

    def _from_regression(self, scaled: np.ndarray, groups: np.ndarray, known: np.ndarray) -> np.ndarray:
        """Least squares on the predictors that each row has. Categories keep their mode."""
        from duckmine.kernels.linear.imputation import regressors

        zeros, ones = np.zeros(scaled.shape[1]), np.ones(scaled.shape[1])
        widths = np.abs(self.level_counts).sum(axis=1)
        ends, estimates = (widths * (widths + 1)).cumsum(), np.full(scaled.shape, np.nan)
        known = known & ~(self.categorical & (scaled < 0))
        for rows in _alike(np.column_stack([groups, np.packbits(known, axis=1)])):
            checkpoint()
            group, columns = groups[rows[0]], _regressors(self.level_counts[groups[rows[0]]])
            width = len(columns)
            moments = self.arrays["moments"][ends[group] - width * (width + 1) : ends[group]].reshape(-1, width)
            given, unknown = known[rows[0], columns], ~known[rows[0], columns] & ~self.categorical[columns]
            products = moments[1:][given]
            slopes = np.linalg.lstsq(products[:, given], products[:, unknown], rcond=1e-12)[0]
            expanded = np.empty((len(rows), width))
            regressors(scaled[rows], zeros, ones, self.level_counts[group].copy(), expanded)
            deviations = expanded[:, given] - moments[0, given]
            # Unlike a matrix product, this gives equal rows equal fills, to the last bit, wherever they stand.
            shifts = sum(deviation[:, None] * slope for deviation, slope in zip(deviations.T, slopes, strict=True))
            estimates[rows[:, None], columns[unknown]] = moments[0, unknown] + shifts
        estimates = self.arrays["donor_center"][groups] + self.arrays["donor_scale"][groups] * estimates
        return np.where(self.categorical, self.arrays["fill"][groups], estimates)


def _alike(keys: np.ndarray) -> Iterator[np.ndarray]:
    """The indices of each set of equal rows."""
    order = np.lexsort(keys.T)
    yield from np.split(order, np.flatnonzero(np.diff(keys[order], axis=0).any(axis=1)) + 1)

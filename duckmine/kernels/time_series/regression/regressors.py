"""Features as the terms of a regression, in units that related series share."""

from dataclasses import dataclass

import numpy as np

from duckmine.kernels.time_series.panel import Panel

MOST_LEVELS = 64
_RANGE_OF_A_NUMBER = 3.0  # standard deviations
_NEEDED_FOR_A_LINE, _NEEDED_FOR_A_BEND = 1.5, 8.0


@dataclass
class Regressors:
    """A number has a line, and a bend at its mean if it `bends`. A category has a flag for each of its `levels`.

    `centers`, `scales` and `is_positive` are by feature and series. The first two have a row for the values and one
    for their logarithms, which positive features take where effects multiply: an elasticity.
    """

    levels: list[np.ndarray | None]
    bends: np.ndarray
    centers: np.ndarray
    scales: np.ndarray
    is_positive: np.ndarray
    lowest: np.ndarray

    def __len__(self) -> int:
        return len(self.needed)

    @property
    def needed(self) -> np.ndarray:
        """The squared score that each term needs."""
        needed: list[float] = []
        for levels, bends in zip(self.levels, list(map(np.any, self.bends)), strict=True):
            line = [_NEEDED_FOR_A_LINE]
            needed += line + [_NEEDED_FOR_A_BEND] * int(bends) if levels is None else line * len(levels)
        return np.array(needed)

    @property
    def ranges(self) -> np.ndarray:
        """About how far each term's values lie apart."""
        counts = [
            1 + int(bends) if levels is None else len(levels)
            for levels, bends in zip(self.levels, list(map(np.any, self.bends)), strict=True)
        ]
        return np.repeat([_RANGE_OF_A_NUMBER if levels is None else 1.0 for levels in self.levels], counts)

    def columns(self, part: Panel, series: slice, multiplies: np.ndarray) -> np.ndarray:
        """A row for each term, and a spare one, for the `series` that make up that part."""
        grid, columns = part.grid, np.empty((len(self) + 1, len(part.values)))
        rows = iter(columns)
        for feature, (values, levels) in enumerate(zip(part.features, self.levels, strict=True)):
            if levels is not None:
                for level in levels:
                    flags = next(rows)
                    flags[:] = values == level
                    flags -= grid.spread(grid.mean(np.where(part.values == part.values, flags, np.nan)))
                continue
            line, is_logarithm = next(rows), multiplies & self.is_positive[feature, series]
            line[:] = values
            if is_logarithm.any():
                least = grid.spread(np.where(is_logarithm, self.lowest[feature, series] / 4, 1))
                line[:] = np.where(grid.spread(is_logarithm), np.log(np.maximum(line, least)), line)
            line -= grid.spread(np.where(is_logarithm, *self.centers[::-1, feature, series]))
            line /= grid.spread(np.where(is_logarithm, *self.scales[::-1, feature, series]))
            if self.bends[feature].any():
                next(rows)[:] = np.abs(line) * grid.spread(self.bends[feature, series])
        return columns


def regressors_of(panel: Panel) -> Regressors:
    """All that it measures lies in the history."""
    pools = panel.pool_runs
    found = np.concatenate(panel.each_block(lambda part, _: _summaries(part)), axis=2)
    lowest, has_a_third, centers, variances = found[0], found[1], found[2:4], found[4:6]

    def by_pool(operation: np.ufunc, by_series: np.ndarray) -> np.ndarray:
        return operation.reduceat(by_series, pools.starts[:-1], axis=-1).repeat(pools.sizes, axis=-1)

    scales = np.sqrt(by_pool(np.add, variances) / pools.spread(pools.sizes))
    scales[scales <= 1e-9 * np.abs(centers)] = np.inf
    levels = [_common_levels(panel, feature) if count else None for feature, count in enumerate(panel.levels)]
    lowest = by_pool(np.minimum, lowest)
    return Regressors(levels, by_pool(np.maximum, has_a_third) > 0, centers, scales, lowest > 0, lowest)


def _summaries(part: Panel) -> np.ndarray:
    """By feature and series: the least value, whether it has three, and the mean and variance on both scales."""
    grid, found = part.grid, np.empty((6, len(part.features), len(part)))
    for feature, values in enumerate(part.features):
        values = np.where(part.values == part.values, values.astype(np.float64), np.nan)
        low, high = grid.fold(np.fmin, values), grid.fold(np.fmax, values)
        found[:2, feature] = low, grid.count((values > grid.spread(low)) & (values < grid.spread(high))) > 0
        for scale, own in enumerate((values, np.log(np.maximum(values, 1e-300)))):
            found[2 + scale, feature] = grid.mean(own)
            found[4 + scale, feature] = grid.mean((own - grid.spread(found[2 + scale, feature])) ** 2)
    return found


def _common_levels(panel: Panel, feature: int) -> np.ndarray:
    def count(part: Panel, _: slice) -> np.ndarray:
        codes = part.features[feature, part.values == part.values].astype(np.int64)
        return np.bincount(codes, minlength=panel.levels[feature])

    counts = np.sum(panel.each_block(count), axis=0)
    return np.sort(np.argsort(-counts, kind="stable")[: min(int(np.count_nonzero(counts)), MOST_LEVELS)])

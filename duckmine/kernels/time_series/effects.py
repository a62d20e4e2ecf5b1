"""What features and holidays do to each series, by a regression beside its level and its season.

Effects multiply, as those of prices and promotions do, unless adding them fits a pool better. They are fitted to the
logarithms of the values, or as by Poisson regression where zeros are common.
"""

from typing import NamedTuple

import numpy as np

from duckmine.kernels.time_series.grid import Grid, SeriesRuns
from duckmine.kernels.time_series.panel import Panel
from duckmine.kernels.time_series.regression.fluctuations import fluctuations
from duckmine.kernels.time_series.regression.lone_sales import lone_sales
from duckmine.kernels.time_series.regression.regressors import regressors_of
from duckmine.kernels.time_series.regression.shrinking import holiday_effects, pooled_coefficients
from duckmine.kernels.time_series.windows import moving_average
from duckmine.runtime.blas import serial_blas
from duckmine.runtime.job import require_memory

_RARE = 0.02
_LEAST_SHARE = 0.002  # of the usual value, which a 0 counts as among logarithms
_LEAST_FACTOR = 0.1
_LARGEST_EFFECT = 7.0
_ROUNDS = 4
_FURTHER_ROUNDS = 10  # Easter is mostly in April, so its effect and April's part only slowly
_LEAST_WIDTH = 12


class Effects(NamedTuple):
    """At each place a term to add, or the logarithm of a factor if its series `multiplies`."""

    sizes: np.ndarray
    multiplies: np.ndarray

    def part(self, panel: Panel, series: slice) -> "Effects":
        return Effects(self.sizes[panel.places_of(series)], self.multiplies[series])

    def factors_and_terms(self, grid: SeriesRuns) -> tuple[np.ndarray, np.ndarray]:
        """For each place. The factor of a day on which a shop is shut is 0."""
        multiplies, sizes = grid.spread(self.multiplies), self.sizes.astype(np.float64)
        factors = np.exp(sizes * multiplies)
        return np.where(factors > 5 * _LEAST_SHARE, factors, 0), sizes * ~multiplies

    def taken_out(self, values: np.ndarray, grid: Grid) -> np.ndarray:
        """The values as they would have been with usual features and no holidays.

        One that was all but ruled out tells nothing of that, and takes the value before it.
        """
        factors, terms = self.factors_and_terms(grid)
        adjusted = values / np.maximum(factors, _LEAST_FACTOR) - terms
        is_known, is_telling = values == values, factors >= _LEAST_FACTOR
        if is_telling.all():
            return adjusted
        places = np.arange(len(values))
        before = np.maximum.accumulate(np.where(is_known & is_telling, places, -1))
        means = grid.spread(grid.mean(np.where(is_telling, adjusted, np.nan)))
        stand_ins = np.where(before >= grid.spread(grid.starts[:-1]), adjusted[before], means)
        is_an_end = (grid.steps() == 0) | (grid.steps() == grid.spread(grid.lengths - 1))
        return np.where(is_telling, adjusted, np.where(is_an_end, stand_ins, np.nan))


class _Traits(NamedTuple):
    """For each series: the mean size of its values, how many it has, and the shares below 0 and at 0."""

    units: np.ndarray
    counts: np.ndarray
    negative: np.ndarray
    zero: np.ndarray


class _EffectSizes(NamedTuple):
    """For each series: whether its effects multiply, their `coefficients`, and those of its holidays by label."""

    multiplies: np.ndarray
    coefficients: np.ndarray
    of_holidays: np.ndarray


def effects_of(panel: Panel) -> Effects:
    """They are learned from the history, and given for the steps to come too."""
    traits = _Traits(*np.hstack(panel.each_block(lambda part, _: _traits_of(part))))
    multiplies = panel.pool_runs.spread(panel.pool_runs.mean(traits.negative) < _RARE / 2)
    if not panel.has_inputs:
        return Effects(np.zeros(len(panel.values), np.float32 if multiplies.all() else np.float64), multiplies)
    with serial_blas():
        return _EffectFitting(panel, traits).effects(multiplies)


def _traits_of(part: Panel) -> np.ndarray:
    grid, values = part.grid, part.values
    counts, units = grid.count(values == values), grid.mean(np.abs(values))
    return np.array(
        [np.where(units > 0, units, 1), counts, grid.count(values < 0) / counts, grid.count(values == 0) / counts]
    )


class _EffectFitting:
    def __init__(self, panel: Panel, traits: _Traits) -> None:
        self._panel, self._traits, self._pools = panel, traits, panel.pool_runs
        self._terms = regressors_of(panel)
        self._is_sparse = traits.zero > _RARE
        self._lone_sales = lone_sales(panel, self._is_sparse)
        self._labels = self._numbers = np.zeros(0, np.int64)
        if panel.holidays is not None:
            self._labels = np.flatnonzero(np.isin(np.arange(panel.holidays.max() + 1), panel.holidays, kind="table"))
            self._numbers = np.full(panel.holidays.max() + 2, len(self._labels))
            self._numbers[self._labels] = np.arange(len(self._labels))
        size = len(self._terms) + 1
        needed = len(panel) * (60 * size**2 + 40 * len(self._labels)) + 24 * size * int(panel.grid.sizes.max())
        require_memory(needed, f"the effects of {size - 1:,} features and levels", "use fewer features or series")
        short, long = panel.cycles.T
        periods = np.where((long > 0) & (panel.steps < 1) & (panel.grid.lengths >= 4 * long), long, short)
        widths = np.where(panel.steps < 1, np.maximum(periods, 4 * short), np.where(short > _LEAST_WIDTH, 0, 4 * short))
        widths = np.where(panel.steps > 20, np.minimum(widths, 2 * short), widths)
        self._cycles = np.column_stack([np.maximum(widths, _LEAST_WIDTH) | 1, periods * (periods < panel.grid.lengths)])

    def effects(self, may_multiply: np.ndarray) -> Effects:
        panel, count = self._panel, len(self._panel)
        fit = _EffectSizes(
            may_multiply, np.zeros((count, len(self._terms))), np.zeros((count, len(self._labels) + 1), np.float32)
        )
        fit, misfits = self._improved(fit, tames=False)
        has_a_say = may_multiply & ~self._is_sparse & (misfits < np.inf)
        if (self._pools.mean(has_a_say) > 0.5).any():
            added, added_misfits = self._improved(_EffectSizes(*map(np.zeros_like, fit)), tames=False)
            # The likelihood of each, as Box and Cox (1964) compare them.
            gains = np.where(has_a_say, misfits, 0) - np.where(has_a_say, added_misfits, 0)
            adds = self._pools.spread((self._pools.fold(np.add, gains) > 2) & (self._pools.mean(has_a_say) > 0.5))
            fit = _either(adds, added, fit)
        for _ in range(_ROUNDS - 1):
            fit = self._improved(fit, tames=True)[0]
        is_monthly = (panel.steps > 20) & (len(self._labels) > 0)
        for _ in range(_FURTHER_ROUNDS * is_monthly.any()):
            fit = _either(is_monthly, self._improved(fit, tames=True)[0], fit)
        sizes = np.empty(len(panel.values), np.float32 if fit.multiplies.all() else np.float64)

        def fill(part: Panel, series: slice) -> None:
            own = np.add(*self._sizes(part, series, fit)[1:])
            units = part.grid.spread(self._traits.units[series])
            multiplies = part.grid.spread(fit.multiplies[series])
            sizes[panel.places_of(series)] = np.where(multiplies, _bounded(own).astype(np.float32), own * units)

        panel.each_block(fill)
        return Effects(sizes, fit.multiplies)

    def _sizes(self, part: Panel, series: slice, fit: _EffectSizes) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The terms with a spare row behind them, the effect of all of them, and that of the holidays."""
        columns = self._terms.columns(part, series, fit.multiplies[series])
        of_features, of_holidays = np.zeros((2, len(part.values)))
        for column, coefficients in zip(columns, fit.coefficients[series].T, strict=False):
            of_features += column * part.grid.spread(coefficients)
        if part.holidays is not None:
            of_holidays += fit.of_holidays[series].ravel()[self._cells(part)]
        return columns, of_features, of_holidays

    def _cells(self, part: Panel) -> np.ndarray:
        """Each place's cell in a table of series by labels, whose last column is for ordinary steps."""
        return part.grid.spread(np.arange(len(part)) * (len(self._labels) + 1)) + self._numbers[part.holidays]

    def _improved(self, fit: _EffectSizes, tames: bool) -> tuple[_EffectSizes, np.ndarray]:
        """One round, and minus twice the log-likelihood that each series then has."""
        count, size = len(self._panel), len(self._terms)
        products, variances, sizes_of_values = np.empty((count, size + 1, size + 1)), np.empty(count), np.empty(count)
        by_label = np.zeros((2, count, len(self._labels) + 1), np.float32)
        is_count = fit.multiplies & self._is_sparse

        def measure(part: Panel, series: slice) -> None:
            grid = part.grid
            columns, of_features, of_holidays = self._sizes(part, series, fit)
            shares = part.values / grid.spread(self._traits.units[series])
            places = self._lone_sales - self._panel.places_of(series).start
            shares[places[(places >= 0) & (places < len(shares))]] = np.nan
            logarithms = np.log(np.maximum(shares, _LEAST_SHARE))
            targets = np.where(grid.spread(fit.multiplies[series]), logarithms, shares) - of_holidays
            weights, growth = np.ones(len(shares)), np.exp(_bounded(of_holidays) * grid.spread(is_count[series]))
            if is_count[series].any():
                means = self._expected_counts(shares, np.exp(_bounded(of_features + of_holidays)), grid, series)
                targets = np.where(grid.spread(is_count[series]), of_features + shares / means - 1, targets)
                weights = np.where(grid.spread(is_count[series]), means, 1.0)
            is_known = shares == shares
            columns[-1], weights = np.where(is_known, targets, 0), np.where(is_known, weights, 0)
            is_tamed = tames & ~is_count[series]
            # A busy holiday must not set the level against which it is measured.
            found = fluctuations(
                columns, weights / growth.clip(1), grid, self._cycles[series], fit.coefficients[series], is_tamed
            )
            products[series], variances[series] = found.products, found.variances
            sizes_of_values[series] = grid.mean(logarithms) * fit.multiplies[series]
            if part.holidays is not None:
                own = np.where(
                    grid.spread(is_count[series]), (1 + found.errors) * growth - 1, found.errors + of_holidays
                )
                for table, each in zip(by_label, (own * weights / growth, weights / growth), strict=True):
                    table[series] = np.bincount(self._cells(part), each, table[series].size).reshape(len(part), -1)

        self._panel.each_block(measure)
        variances = self._steadied(variances, products[:, size, size])
        information = products / variances[:, None, None]
        coefficients, of_holidays = fit.coefficients, fit.of_holidays
        if size:
            needed = self._terms.needed
            coefficients = pooled_coefficients(
                information[:, :size, :size], information[:, :size, size], self._pools, needed
            )
            # A step of Poisson regression overshoots a large effect, since it takes a ratio for its logarithm.
            moves, ranges = (coefficients - fit.coefficients)[is_count], self._terms.ranges
            coefficients[is_count] += np.sign(moves) * np.log1p(np.abs(moves) * ranges) / ranges - moves
        if len(self._labels) and (tames or not size):
            of_holidays = self._of_holidays(by_label[:, :, :-1], variances, fit.multiplies)
        signed = np.column_stack([-coefficients, np.ones(count)])
        squares = (signed * (products * signed[:, None]).sum(axis=2)).sum(axis=1).clip(0) + 1e-12
        misfits = self._traits.counts * (np.log(squares) + 2 * sizes_of_values)
        return _EffectSizes(fit.multiplies, coefficients, of_holidays), np.where(variances < np.inf, misfits, np.inf)

    def _of_holidays(self, by_label: np.ndarray, variances: np.ndarray, multiplies: np.ndarray) -> np.ndarray:
        """Counts give a lift, such as 0.5 for half as much again. So the logarithms in their pool become lifts too."""
        hours_alike = np.sqrt(np.maximum(1 / self._panel.steps, 1))
        sums, information = by_label / (variances * hours_alike).astype(np.float32)[:, None]
        is_lift = multiplies & self._pools.spread(self._pools.count(self._is_sparse) > 0)
        dense = is_lift & ~self._is_sparse
        sums[dense] = information[dense] * np.expm1(_bounded(sums[dense] / (information[dense] + 1e-30)))
        found = np.pad(
            holiday_effects(sums, information, self._labels, self._pools, is_lift & ~dense), [(0, 0), (0, 1)]
        )
        found[is_lift] = np.log(np.maximum(1 + found[is_lift], _LEAST_SHARE))
        return found

    def _steadied(self, variances: np.ndarray, squares: np.ndarray) -> np.ndarray:
        """No series outweighs its pool by luck, and one that never moves tells nothing."""
        variances = np.where(squares > 1e-20, variances, np.inf)
        usual = self._pools.spread(self._pools.quantile(np.where(variances < np.inf, variances, np.nan), 0.5))
        return np.maximum(variances, usual / 4 + 1e-10)

    def _expected_counts(self, shares: np.ndarray, factors: np.ndarray, grid: Grid, series: slice) -> np.ndarray:
        """The level is taken over more steps than otherwise, since each tells little."""
        factors, widths = np.where(shares == shares, factors, np.nan), 3 * self._cycles[series, 0]
        overall = grid.spread(grid.mean(shares) / grid.mean(factors))
        near = moving_average(shares, grid, widths).clip(0) / moving_average(factors, grid, widths).clip(1e-3)
        return (0.9 * np.nan_to_num(near) + 0.1 * overall + 1e-9) * factors


def _either(takes_first: np.ndarray, first: _EffectSizes, second: _EffectSizes) -> _EffectSizes:
    return _EffectSizes(
        *(np.where(takes_first, one.T, other.T).T.copy() for one, other in zip(first, second, strict=True))
    )


def _bounded(logarithms: np.ndarray) -> np.ndarray:
    return np.clip(logarithms, -_LARGEST_EFFECT, _LARGEST_EFFECT)

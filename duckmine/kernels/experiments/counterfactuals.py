"""What series would have done after an event, and how far the sum of their differences from that may be off.

A forecast that is too high on one day is too high on the next, so the errors of a total add up far faster than
independent ones do. How fast is measured by placebos: forecasts from earlier times, when nothing happened.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from duckmine.kernels.experiments.controls import synthetic_controls
from duckmine.kernels.time_series.effects import effects_of
from duckmine.kernels.time_series.outlook import smoothed
from duckmine.kernels.time_series.panel import Panel
from duckmine.runtime.job import checkpoint

PLACEBOS = 16
# Placebos start after this share of the history at the earliest, and after this many values.
_LEAST_SHARE = 0.35
_LEAST_VALUES = 5
# A total's error is measured over as many steps as fit this many times into the placebos' stretch of time.
_LEAST_FREEDOM = 2.5
# Sums over overlapping stretches tell this much more of a variance than those over separate ones (Künsch 1989).
_FOR_OVERLAP = 1.5
# Where the placebos can hardly tell, a share is the better guess for a control that then moves far.
_IN_FAVOUR_OF_SHARES = 1.15
# The weight of the share where no placebo has tried it. The 90% interval then reaches to the other forecast.
_IF_UNTESTED = 0.7
# The standard error of what controls do outside their past range, as a share of it.
_DOUBT_BEYOND = 0.07


class Counterfactual(NamedTuple):
    """Each is (series, steps from the event), and NaN beyond a series' end. `margins` are those of the `totals`."""

    actual: np.ndarray
    expected: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    totals: np.ndarray
    margins: np.ndarray


def counterfactual(panel: Panel, series: np.ndarray, events: np.ndarray, level: float) -> Counterfactual:
    """For those series, each of which has `events` steps before the event, and a value after it."""
    horizons = panel.grid.lengths[series] - events
    origins = _placebo_origins(panel, series, events, horizons)
    lengths = np.column_stack([origins, events])
    reaches = np.column_stack([np.minimum(events[:, None] - origins, horizons[:, None]), horizons])
    actual, expected, lower, upper, *doubts = _paths_of(panel, series, lengths, reaches, level)
    errors = actual - expected
    units = np.nanmax(np.abs([actual, lower, upper]), axis=(0, 2, 3))[:, None, None] + 1e-300
    # A series that never moved has bands of no width.
    widths = np.where(errors == errors, np.maximum((upper - lower) / units, 1e-14), 0)

    def margins_of(values: np.ndarray) -> np.ndarray:
        return _margins(values, widths, origins, reaches[:, :-1], level)

    squares = margins_of(np.nan_to_num(errors) / units) ** 2
    for doubt in doubts:  # each counts as far as it is beyond that in the placebos
        doubt = np.where(errors == errors, doubt / units, 0)
        squares += np.maximum((ndtri((1 + level) / 2) * doubt[:, -1].cumsum(axis=1)) ** 2 - margins_of(doubt) ** 2, 0)
    margins = np.sqrt(squares) * units[:, 0]
    totals = np.nancumsum(errors[:, -1], axis=1)
    return Counterfactual(actual[:, -1], expected[:, -1], lower[:, -1], upper[:, -1], totals, margins)


def _placebo_origins(panel: Panel, series: np.ndarray, events: np.ndarray, horizons: np.ndarray) -> np.ndarray:
    """(series, placebos): the steps that each learns from. They are spread evenly, as late as they can be."""
    known = np.flatnonzero(panel.values == panel.values)
    starts = panel.grid.starts[series]
    enough = known[known.searchsorted(starts) + _LEAST_VALUES - 1] - starts + 1
    first = np.maximum(np.maximum(enough, _LEAST_SHARE * events), events - PLACEBOS * np.maximum(horizons, 5))
    shares = np.arange(PLACEBOS) / PLACEBOS
    return (first[:, None] + shares * (events - first)[:, None]).astype(np.int64)


def _paths_of(panel: Panel, series: np.ndarray, lengths: np.ndarray, reaches: np.ndarray, level: float) -> np.ndarray:
    """The rows actual, forecast, lower and upper, each (series, cuts, steps), for `reaches` after `lengths`.

    The effects of `forecast` are learned from quick moves, which noise in a control dilutes. So a series is also
    forecast as a share of its controls, and the two count by how they have done in the placebos. Two more rows then
    follow, of standard errors that no placebo may show: the two ways differ, and the controls leave their past range.
    """
    copies = series.repeat(lengths.shape[1])
    cut = panel.cut(copies, lengths.ravel(), reaches.ravel())
    cut.pools = np.arange(len(cut))
    grid = cut.grid
    actual = panel.values[panel.places_in_cut(copies, grid.sizes)]
    is_future = grid.steps() >= grid.spread(grid.lengths)
    is_wanted = grid.steps() >= grid.spread(lengths.ravel())

    def as_paths(bands: np.ndarray) -> np.ndarray:
        checkpoint()
        paths = np.full((4, *lengths.shape, reaches.max()), np.nan)
        paths[:, np.arange(reaches.max()) < reaches[:, :, None]] = [actual[is_wanted], *bands[:, is_wanted[is_future]]]
        return paths

    paths = as_paths(smoothed(cut, effects_of(cut) if cut.has_inputs else None, level))
    if not len(cut.features) or cut.levels.any():
        return paths
    controls, untested = synthetic_controls(cut)
    is_usable = grid.fold(np.minimum, controls).reshape(lengths.shape).min(axis=1) > 0
    controls = np.where(controls > 0, controls, 1)
    as_shares = as_paths(smoothed(replace(cut, values=cut.values / controls), None, level) * controls[is_future])
    own_miss, shares_miss = (_total_miss(each[0, :, :-1] - each[1, :, :-1]) for each in (paths, as_shares))
    how_much_worse = shares_miss / (_IN_FAVOUR_OF_SHARES * own_miss + 1e-9 * shares_miss + 1e-300)
    by_placebos = 1 / (1 + how_much_worse[:, None] ** 8)
    weights = (is_usable[:, None] * np.maximum(by_placebos, _IF_UNTESTED * untested.reshape(lengths.shape)))[:, :, None]
    gaps = as_shares - paths
    past = np.where(is_future, np.nan, controls)
    within = controls.clip(grid.spread(grid.fold(np.fmin, past)), grid.spread(grid.fold(np.fmax, past)))
    beyond = as_paths(np.tile((1 - within / controls)[is_future], (3, 1)))[1] * as_shares[1] * is_usable[:, None, None]
    return np.array([*(paths + weights * gaps), np.sqrt(weights * (1 - weights)) * gaps[1], _DOUBT_BEYOND * beyond])


def _total_miss(errors: np.ndarray) -> np.ndarray:
    """For each series, the sum of the sizes of its placebos' running errors."""
    return (np.abs(np.nancumsum(errors, axis=2)) * (errors == errors)).sum(axis=(1, 2))


def _margins(
    errors: np.ndarray, widths: np.ndarray, origins: np.ndarray, reaches: np.ndarray, level: float
) -> np.ndarray:
    """`errors` and the bands' `widths` are (series, placebos and then the event, steps), and 0 where unknown.

    Each running error is measured in the running sum of its widths, which allows for seasons, growth and the horizon.
    Placebos that overlap tell less than separate ones, and get fewer degrees of freedom.
    """
    steps = np.arange(1, errors.shape[2] + 1)
    sizes = widths.cumsum(axis=2)
    counts = (steps <= reaches[:, :, None]) & (sizes[:, :-1] > 0)
    shares = errors[:, :-1].cumsum(axis=2) / np.maximum(sizes[:, :-1], 1e-300)
    spreads = np.sqrt((shares**2 * counts).sum(axis=1) / np.maximum(counts.sum(axis=1), 1))
    latest = (origins[:, :, None] * counts).max(axis=1)
    freedom = np.minimum(counts.sum(axis=1), 1 + (latest - origins[:, :1]) / steps)

    # Beyond what the placebos can tell, the errors are taken to persist as they did at that distance.
    last_told = np.maximum.accumulate(np.where(freedom >= _LEAST_FREEDOM, steps - 1, 0), axis=1)
    spreads = np.take_along_axis(spreads, last_told, axis=1)
    freedom = np.take_along_axis(np.minimum(counts.sum(axis=1), _FOR_OVERLAP * freedom), last_told, axis=1).clip(1)
    measured = stdtrit(freedom, (1 + level) / 2) * spreads * sizes[:, -1]

    single = np.sqrt(
        (errors[:, :-1] ** 2).sum(axis=(1, 2)) / np.maximum((widths[:, :-1] ** 2).sum(axis=(1, 2)), 1e-300)
    )
    if_independent = ndtri((1 + level) / 2) * single[:, None] * np.sqrt((widths[:, -1] ** 2).cumsum(axis=1))
    return np.maximum(measured, if_independent)

"""Forecasts of a pool by one model that learns from all of its series, blended with those of each series by itself.

The latest fifth of the examples is held out at first. Its errors give the intervals, and the weight of each forecast.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from duckmine.kernels.time_series.effects import Effects
from duckmine.kernels.time_series.panel import Panel
from duckmine.kernels.time_series.pooling.lags import OriginPairs, Trace, Views, trace_of, views_of
from duckmine.kernels.time_series.pooling.learner import Learned, Lessons, learn

FEWEST_VALUES = 2000
_MOST_EXAMPLES, _MOST_FOR_A_VALUE = 24_000, 4
_MOST_PLACES = 2**19
_CHANCE_OF_THE_OLDEST = 0.5  # beside 1 more for the latest
_LATE_SHARE, _FEWEST_LATE = 0.2, 300
_SLICES, _WILD = 16, 6
# Each trial forecasts one series by itself, from a late origin.
_MOST_TRIALS, _PLACES_IN_TRIALS, _LONGEST_TRIAL, _STEPS_IN_A_TRIAL = 300, 20_000, 1200, 12
# The model's weight before the trials. Steps of under a day have the most to teach it.
_WEIGHT, _WEIGHT_WITHIN_DAYS, _DOUBT_IN_THE_WEIGHT = 0.5, 0.85, 0.2

Smoothing = Callable[[Panel, Effects], np.ndarray]
"""Forecasts each series by itself, with the effects left out."""


class Pooled(NamedTuple):
    """The model and its `weight`. `errors` are the means of equal slices of them, and `bounds` are over their sizes.

    It has been tried up to `reach` steps ahead.
    """

    learned: Learned
    weight: float
    errors: np.ndarray
    bounds: np.ndarray
    reach: int

    def weights(self, steps: np.ndarray) -> np.ndarray:
        """Beyond its reach, the model's weight fades."""
        return self.weight * np.clip(2 - steps / self.reach, 0, 1)

    def bands(self, part: Panel, effects: Effects) -> np.ndarray:
        """The rows forecast, lower and upper for the steps to come, with the effects left out."""
        trace, grid, future = trace_of(part, effects), part.grid, part.future
        origins = future.spread(grid.starts[:-1] + grid.lengths - 1)
        pairs = OriginPairs(future.spread(np.arange(len(part))), origins, future.steps() + 1)
        views = views_of(part, effects, trace, pairs)[0]
        middles, sizes = self.learned.predict(views.inputs)
        bounds = trace.restored(
            views.baselines + (middles + self.bounds[:, None] * sizes) * views.spreads, pairs.series
        )
        return np.array([_means(trace, pairs, views, middles, self.errors), *bounds])


def _means(trace: Trace, pairs: OriginPairs, views: Views, middles: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """On a curved scale the middle is short of the mean, so the errors are put back first (Duan, 1983)."""
    values = (trace.restored(views.baselines + (middles + error) * views.spreads, pairs.series) for error in errors)
    return sum(values, np.zeros(len(middles))) / len(errors)


def fit_pooled(panel: Panel, effects: Effects, level: float, seed: int, smoothing: Smoothing) -> Pooled | None:
    """The panel is of one pool. It is None if the history is too short to hold a stretch of it out."""
    random, horizon = np.random.default_rng(seed), int(np.median(panel.future.sizes))
    panel, effects = _sample_of(panel, effects, random)
    trace = trace_of(panel, effects)
    pairs = _drawn_pairs(panel, trace, horizon, random)
    if len(pairs.steps) * _LATE_SHARE < _FEWEST_LATE:
        return None
    shifts = panel.first_places - panel.grid.starts[:-1]
    cutoff = np.quantile(pairs.origins + pairs.steps + shifts[pairs.series], 1 - _LATE_SHARE, method="lower")
    trials, tried_pairs, trial_of_pair = _trials(panel, trace, cutoff - shifts, horizon, random)
    pairs = OriginPairs(*map(np.concatenate, zip(pairs, tried_pairs, strict=True)))
    is_late = pairs.origins + pairs.steps + shifts[pairs.series] > cutoff
    if min(is_late.sum(), (~is_late).sum()) < _FEWEST_LATE:
        return None

    views, is_category = views_of(panel, effects, trace, pairs)
    targets = (trace.values[pairs.origins + pairs.steps] - views.baselines) / views.spreads
    lessons = Lessons(views.inputs, is_category, targets, trace.is_curved[pairs.series])
    learned, tried = learn(lessons, ~is_late, is_late, seed)
    errors = _errors_for_means(trace, pairs, views, targets, tried.all)
    late_errors = ((targets - tried.early) / tried.sizes)[is_late]
    late_errors += np.median((targets - tried.all) / tried.sizes) - np.median(late_errors)
    bounds = np.quantile(late_errors, [(1 - level) / 2, (1 + level) / 2])

    weight = _WEIGHT_WITHIN_DAYS if 0 < panel.steps[0] < 1 else _WEIGHT
    if count := len(trial_of_pair):
        views = Views(*(each[-count:] for each in views))
        own = _means(trace, tried_pairs, views, tried.early[-count:], errors)
        actual = trace.restored(trace.values[tried_pairs.origins + tried_pairs.steps], tried_pairs.series)
        alone = _forecasts_alone(panel, effects, trials, trial_of_pair, tried_pairs.steps, smoothing)
        units = trace.restored(views.baselines + views.spreads * tried.sizes[-count:], tried_pairs.series)
        units -= trace.restored(views.baselines, tried_pairs.series)
        weight = _weight((actual - alone) / (units + 1e-300), (own - alone) / (units + 1e-300), trial_of_pair, weight)
    return Pooled(learned, weight, errors, bounds, int(np.quantile(pairs.steps[~is_late], 0.99)))


def _errors_for_means(
    trace: Trace, pairs: OriginPairs, views: Views, targets: np.ndarray, fitted: np.ndarray
) -> np.ndarray:
    """The means of equal slices of the errors, drawn in if with them the forecasts would add up to too much."""
    errors = np.sort(targets - fitted)
    if trace.is_curved[pairs.series].mean() > 0.5:  # one series' wild errors say nothing of another's mean
        limit = _WILD * np.median(np.abs(errors))
        errors = errors.clip(-limit, limit)
    errors = np.array([each.mean() for each in np.array_split(errors, _SLICES)])
    units, middle = trace.units[pairs.series], errors.mean(keepdims=True)
    plain, full = (_means(trace, pairs, views, fitted, each) / units for each in (middle, errors))
    actual = trace.restored(trace.values[pairs.origins + pairs.steps], pairs.series) / units
    share = (
        np.clip((actual - plain).sum() / ((full - plain).sum() + 1e-300), 0, 1) if (full - plain).sum() > 1e-6 else 1
    )
    return middle + np.sqrt(share) * (errors - middle)


def _sample_of(panel: Panel, effects: Effects, random: np.random.Generator) -> tuple[Panel, Effects]:
    """The histories of as many series as make a good lesson."""
    drawn = random.permutation(len(panel))
    series = np.sort(drawn[: max(int(panel.grid.lengths[drawn].cumsum().searchsorted(_MOST_PLACES)), 1)])
    lengths = panel.grid.lengths[series]
    sizes = effects.sizes[panel.places_in_cut(series, lengths)]
    return panel.cut(series, lengths, 0), Effects(sizes, effects.multiplies[series])


def _drawn_pairs(panel: Panel, trace: Trace, horizon: int, random: np.random.Generator) -> OriginPairs:
    """Each has a value to forecast, and one before it. Later ones are likelier."""
    grid, ages = panel.grid, panel.grid.steps()
    known = np.flatnonzero((trace.values == trace.values) & (ages > 0))
    times = (ages + grid.spread(panel.first_places))[known]
    chances = np.cumsum(_CHANCE_OF_THE_OLDEST + (times / times.max(initial=1)) ** 2)
    count = min(_MOST_EXAMPLES, len(known) * min(horizon, _MOST_FOR_A_VALUE))
    targets = known[
        chances.searchsorted((np.arange(count) + random.random(count)) / max(count, 1) * chances[-1:].sum())
    ]
    steps = 1 + (random.random(count) * np.minimum(horizon, ages[targets])).astype(np.int64)
    return OriginPairs(grid.starts.searchsorted(targets, "right") - 1, targets - steps, steps)


def _trials(
    panel: Panel, trace: Trace, cutoffs: np.ndarray, horizon: int, random: np.random.Generator
) -> tuple[OriginPairs, OriginPairs, np.ndarray]:
    """Late origins with the steps that they reach, some pairs of each, and each pair's trial. `cutoffs` are places."""
    grid, places = panel.grid, np.arange(len(panel.values))
    room = grid.spread(grid.starts[1:] - 1) - places
    reach = grid.spread(np.clip(grid.starts[1:] - 1 - cutoffs, 1, horizon))
    is_origin = (panel.values == panel.values) & (places >= grid.spread(cutoffs)) & (room >= reach) & (grid.steps() > 0)
    count = min(_MOST_TRIALS, _PLACES_IN_TRIALS // min(int(grid.lengths.mean()), _LONGEST_TRIAL), is_origin.sum())
    origins = np.sort(random.choice(np.flatnonzero(is_origin), count, replace=False))
    trials = OriginPairs(grid.starts.searchsorted(origins, "right") - 1, origins, reach[origins])
    trial_of_pair = np.repeat(np.arange(count), min(horizon, _STEPS_IN_A_TRIAL))
    steps = 1 + (random.random(len(trial_of_pair)) * trials.steps[trial_of_pair]).astype(np.int64)
    has_value = ~np.isnan(trace.values[origins[trial_of_pair] + steps])
    trial_of_pair = trial_of_pair[has_value]
    return trials, OriginPairs(trials.series[trial_of_pair], origins[trial_of_pair], steps[has_value]), trial_of_pair


def _forecasts_alone(
    panel: Panel,
    effects: Effects,
    trials: OriginPairs,
    trial_of_pair: np.ndarray,
    steps: np.ndarray,
    smoothing: Smoothing,
) -> np.ndarray:
    lengths = trials.origins - panel.grid.starts[trials.series] + 1
    cut, places = panel.cut(trials.series, lengths, trials.steps).latest(_LONGEST_TRIAL)
    places = panel.places_in_cut(trials.series, lengths + trials.steps)[places]
    forecasts = smoothing(cut, Effects(effects.sizes[places], effects.multiplies[trials.series]))[0]
    return forecasts[cut.future.starts[trial_of_pair] + steps - 1]


def _weight(misses: np.ndarray, leads: np.ndarray, trial_of_pair: np.ndarray, prior: float) -> float:
    """The slope of what smoothing missed on what the model says beyond it (Granger and Ramanathan, 1984).

    It is drawn to the `prior` as far as the trials disagree.
    """
    shares = 1 / np.maximum(np.abs(misses - prior * leads) + np.abs(leads) / 2, 1).clip(None, 1e100)
    leads, misses = leads * np.sqrt(shares), misses * np.sqrt(shares)
    information = (leads**2).sum() + 1e-12
    slope = (leads * misses).sum() / information
    variance = (np.bincount(trial_of_pair, leads * (misses - slope * leads)) ** 2).sum() / information**2
    trust = _DOUBT_IN_THE_WEIGHT**2 / (_DOUBT_IN_THE_WEIGHT**2 + 2 * variance)
    return float(np.clip(prior + trust * (slope - prior), 0, 1))

"""What a model sees of a series when it looks some steps ahead from an origin. None of it lies after the origin.

Values are counted from a baseline, which is the recent level and season, in units of the recent errors of repeating the
last cycle. So large and small series, and early and late origins, are examples of the same thing.
"""

from typing import NamedTuple

import numpy as np

from duckmine.kernels.boosting.bins import MOST_BINS
from duckmine.kernels.compile.decorators import borrowing_inline, borrowing_kernel
from duckmine.kernels.time_series.effects import Effects
from duckmine.kernels.time_series.panel import KINDS_OF_DAY, OFFSETS, Panel

_LEANS = 17
"""The first inputs each say how far another simple forecast lies from the baseline."""
_TRAITS = 9
_MOST_FEATURES = 8
_KNEE = 0.2  # of a series' mean, above which its scale is that of logarithms
_SPARSE = 0.1
_ROOM_TO_GROW = 0.3


class Trace(NamedTuple):
    """The values of a panel less their effects, on a scale on which errors are about even, which `restored` undoes.

    `sums` has running totals of the values, of their changes over a cycle, of the counts of both and of zeros.
    `shapes` has each series' short and long cycle, the steps that make its level, and the lag of those changes.
    """

    values: np.ndarray
    sums: np.ndarray
    starts: np.ndarray
    shapes: np.ndarray
    strengths: np.ndarray
    least_spreads: np.ndarray
    units: np.ndarray
    is_curved: np.ndarray
    limits: np.ndarray

    def restored(self, values: np.ndarray, series: np.ndarray) -> np.ndarray:
        """Beyond its `limits` a series' curve goes on in a straight line, or wide errors would run away."""
        limits = self.limits[series]
        within = np.clip(values, -np.minimum(limits, 1), limits)
        growth = np.exp(within)
        curved = (growth - 1 / growth + (growth + 1 / growth) * (values - within)) / 2
        return np.where(self.is_curved[series], curved, values) * self.units[series]


class OriginPairs(NamedTuple):
    """Each example is a `series`, the place of an `origin` in it, and how many `steps` it looks ahead."""

    series: np.ndarray
    origins: np.ndarray
    steps: np.ndarray


class Views(NamedTuple):
    """For each pair: its `inputs`, and the `baselines` and `spreads` in which its value is counted."""

    inputs: np.ndarray
    baselines: np.ndarray
    spreads: np.ndarray


def trace_of(panel: Panel, effects: Effects) -> Trace:
    grid, adjusted = panel.grid, effects.taken_out(panel.values, panel.grid)
    is_zero, is_known = panel.values == 0, adjusted == adjusted
    is_curved = grid.count(panel.values <= 0) < _SPARSE * grid.count(is_known)
    sizes = grid.mean(np.abs(np.where(is_zero, np.nan, adjusted)))
    units = np.where(sizes > 0, sizes, 1) * np.where(is_curved, _KNEE, 1)
    values = adjusted / grid.spread(units)
    values = np.where(grid.spread(is_curved), np.arcsinh(values), values)
    short, long = panel.cycles.T
    windows = np.where((short > 12) & (panel.steps >= 1), 13, np.where(short > 0, short * -(-4 // short.clip(1)), 8))
    lags = np.where((short > 0) & (grid.lengths >= 3 * short) & (windows >= short), short, 1)
    earlier = values[np.arange(len(values)) - grid.spread(lags).clip(0, len(values) - 1)]
    changes = np.where(grid.steps() >= grid.spread(lags), np.abs(values - earlier), np.nan)
    least = np.where(is_curved | (grid.count(is_zero) == 0), 0.05 * grid.mean(changes) + 1e-6, 0.15)
    shapes = np.column_stack([short, long, windows, lags])
    limits = np.where(is_curved, grid.fold(np.fmax, values), 0).clip(0) + _ROOM_TO_GROW
    sums, strengths = np.zeros((len(values) + len(grid), 5)), np.zeros(len(grid))
    trace = Trace(values, sums, grid.starts, shapes, strengths, least, units, is_curved, limits)
    _fill_sums(trace, changes, is_zero)
    _fill_strengths(trace, grid.lengths)
    return trace


@borrowing_kernel
def _fill_sums(trace: Trace, changes: np.ndarray, is_zero: np.ndarray) -> None:
    """Each series starts from a row of zeros."""
    for series in range(len(trace.units)):
        for place in range(trace.starts[series], trace.starts[series + 1]):
            before, after = trace.sums[place + series], trace.sums[place + series + 1]
            value, change = trace.values[place], changes[place]
            after[0] = before[0] + (value if value == value else 0.0)
            after[1] = before[1] + (value == value)
            after[2] = before[2] + (change if change == change else 0.0)
            after[3] = before[3] + (change == change)
            after[4] = before[4] + is_zero[place]


@borrowing_inline
def _ratio(trace: Trace, series: int, last: int, width: int, above: int, below: int) -> float:
    """Of two of the running totals, over the `width` steps up to the place `last`."""
    if last < trace.starts[series]:
        return np.nan
    stop, first = last + series + 1, max(last + 1 - width, trace.starts[series]) + series
    return (trace.sums[stop, above] - trace.sums[first, above]) / (trace.sums[stop, below] - trace.sums[first, below])


@borrowing_inline
def _mean(trace: Trace, series: int, last: int, width: int) -> float:
    return _ratio(trace, series, last, width, 0, 1)


@borrowing_kernel
def _usual_lead(trace: Trace, series: int, origin: int, step: int, period: int, first: int, stop: int) -> float:
    """How far the value `step` steps on lay above the level, at the same time in those earlier cycles."""
    total = count = 0.0
    nearest = max((step + period - 1) // max(period, 1), 1)
    for cycle in range(nearest + first, nearest + stop if period else 0):
        then = origin - cycle * period
        if min(then + step, then + 1 - trace.shapes[series, 2] // 2) < trace.starts[series]:
            break
        lead = trace.values[then + step] - _mean(trace, series, then, trace.shapes[series, 2])
        total += lead if lead == lead else 0.0
        count += lead == lead
    return total / count


@borrowing_kernel
def _fill_strengths(trace: Trace, lengths: np.ndarray) -> None:
    """The share of the last cycles' pattern that the next one has tended to repeat."""
    for series, length in enumerate(lengths):
        period, window, last = trace.shapes[series, 0], trace.shapes[series, 2], trace.starts[series] + length - 1
        products = squares = 0.0
        for origin in range(max(trace.starts[series], last - 400), last):
            usual = _usual_lead(trace, series, origin, 1, period, 0, 4)
            lead = trace.values[origin + 1] - _mean(trace, series, origin, window)
            if usual == usual and lead == lead:
                products += usual * lead
                squares += usual * usual
        trace.strengths[series] = (
            min(max(1.1 * products / (squares + 1e-300) - 0.1, 0.0), 1.0) if length > 3 * period else 0.0
        )


@borrowing_kernel
def _fill_views(trace: Trace, pairs: OriginPairs, views: Views) -> None:
    for row, series in enumerate(pairs.series):
        origin, step, inputs = pairs.origins[row], pairs.steps[row], views.inputs[row]
        short, long, window = trace.shapes[series, 0], trace.shapes[series, 1], trace.shapes[series, 2]
        age, strength = origin - trace.starts[series] + 1, trace.strengths[series]
        level, overall = _mean(trace, series, origin, window), _mean(trace, series, origin, age)
        level = level if level == level else overall
        usual = _usual_lead(trace, series, origin, step, short, 0, 4)
        season = strength * usual if usual == usual else 0.0
        recent, lasting = (
            _ratio(trace, series, origin, 2 * window, 2, 3),
            _ratio(trace, series, origin, 12 * window, 2, 3),
        )
        spread = (recent + lasting) / 2 if recent == recent else lasting
        spread = (spread if spread == spread else 20 * trace.least_spreads[series]) + trace.least_spreads[series]
        views.baselines[row], views.spreads[row] = level + season, spread

        inputs[0] = _usual_lead(trace, series, origin, step, short, 0, 1) - season
        inputs[1] = _usual_lead(trace, series, origin, step, short, 1, 2) - season
        inputs[2] = usual - season
        inputs[3] = _usual_lead(trace, series, origin, step, short, 0, 14) - season
        inputs[4] = _usual_lead(trace, series, origin, step, long, 0, 1) - season
        inputs[5] = _usual_lead(trace, series, origin, step, long, 0, 4) - season
        for back in range(3):  # the latest values, less what is usual at their time
            latest = trace.values[origin - back] - level if back < age else np.nan
            usual = _usual_lead(trace, series, origin, -back, short, 0, 4)
            inputs[6 + back] = latest - (strength * usual if usual == usual else 0.0)
        inputs[9] = trace.values[origin] - level - _usual_lead(trace, series, origin, 0, short, 0, 1)
        inputs[10] = trace.values[origin] - level - _usual_lead(trace, series, origin, 0, long, 0, 4)
        inputs[11] = _mean(trace, series, origin - window, window) - level
        inputs[12] = _mean(trace, series, origin, 3 * window) - level
        inputs[13] = _mean(trace, series, origin, 7 * window) - level
        inputs[14] = _mean(trace, series, origin, 28 * window) - level
        quarter = max(window // 4, 2)
        inputs[15] = _mean(trace, series, origin, quarter) - level
        earlier = _mean(trace, series, origin - short, quarter) - _mean(trace, series, origin - short, window)
        inputs[15] -= strength * earlier if earlier == earlier else 0.0
        inputs[16] = season
        for column in range(_LEANS):
            inputs[column] /= spread

        traits = inputs[_LEANS:]
        traits[0] = step
        traits[1] = spread
        traits[2] = recent / spread
        traits[3] = strength
        traits[4] = min(age, 4 * window)
        traits[5] = _ratio(trace, series, origin, window, 4, 1)
        traits[6] = _ratio(trace, series, origin, 4 * window, 4, 1)
        traits[7] = abs(inputs[0] - inputs[1])
        traits[8] = abs(inputs[9])


def views_of(panel: Panel, effects: Effects, trace: Trace, pairs: OriginPairs) -> tuple[Views, np.ndarray]:
    """Also marks the inputs that are categories. The panel is of one pool."""
    count = len(pairs.series)
    views = Views(np.empty((count, _LEANS + _TRAITS)), np.empty(count), np.empty(count))
    _fill_views(trace, pairs, views)
    targets = pairs.origins + pairs.steps
    numbers, categories = _of_calendar(panel, pairs.series, targets)
    if panel.has_inputs:
        units = np.where(effects.multiplies, 1, trace.units)[pairs.series]
        numbers += [effects.sizes[targets] / units / views.spreads, effects.sizes[pairs.origins] / units]
    for feature in np.flatnonzero(panel.levels == 0)[:_MOST_FEATURES]:
        numbers += _of_number(panel.features[feature].astype(np.float64), trace, pairs, views.spreads)
    for feature in np.flatnonzero(panel.levels)[:_MOST_FEATURES]:
        categories.append(np.minimum(panel.features[feature, targets], MOST_BINS - 2))
    inputs = np.column_stack([views.inputs, *numbers, *categories])
    return views._replace(inputs=inputs), np.arange(inputs.shape[1]) >= inputs.shape[1] - len(categories)


def _of_calendar(panel: Panel, series: np.ndarray, places: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """As numbers, the time in the short cycle, in the year and from a public holiday; as a category, the weekday."""
    steps = places - panel.grid.starts[series]
    numbers, categories = [(steps + panel.first_places[series]) % max(panel.cycles[0, 0], 1)], []
    days = np.floor(panel.first_days[series] + steps * panel.steps[0] + 1e-6)
    if panel.steps[0] >= 1:
        numbers.append(days % 365.2425)
    if 0 < panel.steps[0] <= 1:
        categories.append(days % 7)
    if panel.holidays is not None:
        labels = panel.holidays[places]
        is_public = (labels >= 0) & (labels % KINDS_OF_DAY >= KINDS_OF_DAY // 2)
        numbers.append(np.where(is_public, labels // 2 % OFFSETS, np.nan))
    return numbers, categories


def _of_number(values: np.ndarray, trace: Trace, pairs: OriginPairs, spreads: np.ndarray) -> list[np.ndarray]:
    """A feature itself, and how it differs from its mean before the origin and from a cycle and a step ago."""
    targets, first = pairs.origins + pairs.steps, trace.starts[pairs.series]
    short, _, windows, _ = trace.shapes[pairs.series].T
    sums = np.append(0, values.cumsum())

    def mean_up_to(last: np.ndarray) -> np.ndarray:
        since = np.maximum(last + 1 - windows, first)
        return ((sums[last + 1] - sums[since]) / (last + 1 - since)).astype(np.float32)

    own, then = values[targets], mean_up_to(pairs.origins)
    a_cycle_ago = values[np.maximum(targets - short * -(-pairs.steps // short.clip(1)), first)]
    changes = own - then, own - a_cycle_ago, own - values[targets - 1], mean_up_to(targets) - then
    return [own, own - then, *(each / spreads for each in changes)]

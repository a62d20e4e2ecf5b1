"""Finds the periods of series."""

from typing import NamedTuple

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_kernel
from duckmine.kernels.time_series.grid import Grid, zero_for_nan
from duckmine.kernels.time_series.seasons import FEWEST_CYCLES, NO_EVIDENCE, cycle_of, fit_season
from duckmine.kernels.time_series.windows import moving_average
from duckmine.runtime.job import checkpoint

MOST_PERIODS = 3
LONGEST_SEARCHED = 2048

# The evidence that a period needs, as a standard normal score.
_FOR_THE_FIRST = 1.0
_FOR_A_USUAL_ONE = 2.3
_FOR_ANY_OTHER = 4.0
_FOR_A_LATER_ONE = 0.3  # beyond that of the best so far
_CYCLES_THAT_SHOW_THE_FIRST = (3, 4)  # with fewer, one of over 4 steps needs as much as a usual one
_LEAST_CYCLES = 3
_SEARCHED_STEPS = 4 * LONGEST_SEARCHED


class CandidatePeriods(NamedTuple):
    """For each series, the period that its step all but implies, and a row of other `usual` ones. 0 is none."""

    first: np.ndarray
    usual: np.ndarray

    def of(self, series: slice | np.ndarray) -> "CandidatePeriods":
        return CandidatePeriods(self.first[series], self.usual[series])


def find_periods(values: np.ndarray, grid: Grid, candidates: CandidatePeriods) -> np.ndarray:
    """A row of periods for each series, shortest first, with 0 for none. `values` should hold no wild ones.

    The first candidate is tested by itself. Then the period with the most evidence to spare is taken, and its season
    subtracted, until none has enough.
    """
    found = np.zeros((len(grid), MOST_PERIODS + 1))
    season, evidence = _season_of(values, grid, candidates.first)
    cycles = np.where(candidates.first > 4, grid.lengths / np.maximum(candidates.first, 1), np.inf)
    is_taken = evidence > np.interp(cycles, _CYCLES_THAT_SHOW_THE_FIRST, [_FOR_A_USUAL_ONE, _FOR_THE_FIRST])
    found[:, 0] = candidates.first * is_taken
    values = values - season * grid.spread(is_taken)
    is_open = np.ones(len(grid), bool)
    for turn in range(1, MOST_PERIODS + 1):
        is_open &= np.count_nonzero(found, axis=1) < MOST_PERIODS
        trials = [(periods * is_open, _FOR_A_USUAL_ONE) for periods in candidates.usual.T]
        trials += [(periods, _FOR_ANY_OTHER) for periods in _likeliest_periods(values, grid, is_open)]
        spare = np.zeros(len(grid))
        for periods, needed in trials:
            periods = periods * ~_is_echo(periods, found[:, :turn])
            surplus = _season_of(values, grid, periods)[1] - needed
            is_better = surplus > spare
            found[is_better, turn] = periods[is_better]
            spare[is_better] = surplus[is_better] + _FOR_A_LATER_ONE
        is_open = found[:, turn] > 0
        if not is_open.any():
            break
        values = values - _season_of(values, grid, found[:, turn])[0]
    return shortest_first(found)


def _is_echo(periods: np.ndarray, found: np.ndarray) -> np.ndarray:
    """A season of 24 steps whose shape slowly changes also seems to have periods such as 23, 25 and 47."""
    known = np.where(found > 0, found, np.inf)
    multiples = np.maximum(np.rint(periods[:, None] / known), 1)
    distances = np.abs(periods[:, None] - multiples * known)
    is_near = distances <= np.maximum(found / 10, 1)
    return (is_near & ((distances > 1e-6) | (multiples == 1))).any(axis=1)


def shortest_first(periods: np.ndarray) -> np.ndarray:
    """Each row in order with its zeros last, less the columns that have no period at all."""
    periods = np.sort(np.where(periods > 0, periods, np.inf), axis=1)
    periods[periods == np.inf] = 0
    return periods[:, periods.any(axis=0)]


def _season_of(values: np.ndarray, grid: Grid, periods: np.ndarray) -> tuple[np.ndarray | float, np.ndarray]:
    checkpoint()
    periods = periods * (grid.lengths >= FEWEST_CYCLES * periods)
    if not periods.any():
        return 0.0, np.full(len(grid), NO_EVIDENCE)
    return fit_season(values - moving_average(values, grid, periods), grid, cycle_of(grid, periods))


def _likeliest_periods(values: np.ndarray, grid: Grid, is_open: np.ndarray) -> list[np.ndarray]:
    """The best period up to 8 steps, the best from there to 32, and so on, each with slower changes taken out."""
    longest = np.minimum(grid.lengths // _LEAST_CYCLES, LONGEST_SEARCHED) * is_open
    found, low, high = [], 2, 8
    while low <= longest.max():
        detrended = zero_for_nan(values - moving_average(values, grid, high * (longest >= low)))
        periods = np.zeros(len(grid))
        _fill_best_periods(
            detrended, grid.starts, grid.lengths, low, np.minimum(longest, high), np.empty(high), periods
        )
        found.append(periods)
        low, high = high + 1, 4 * high
    return found


@borrowing_kernel
def _fill_best_periods(
    values: np.ndarray,
    starts: np.ndarray,
    lengths: np.ndarray,
    low: int,
    highs: np.ndarray,
    sums: np.ndarray,
    periods: np.ndarray,
) -> None:
    """Fold the latest values at each period. The best explains the most, less twice what chance would."""
    for series, high in enumerate(highs):
        if high < low:
            continue
        stop = starts[series] + lengths[series]
        latest = values[max(starts[series], stop - _SEARCHED_STEPS) : stop]
        squares = 0.0
        for value in latest:
            squares += value * value
        best = 0.0
        for period in range(low, high + 1):
            for phase in range(period):
                sums[phase] = 0.0
            for start in range(0, len(latest), period):
                piece = latest[start : start + period]
                for phase in range(len(piece)):
                    sums[phase] += piece[phase]
            cycles, longer = divmod(len(latest), period)
            explained = 0.0
            for phase in range(period):
                explained += sums[phase] ** 2 / (cycles + (phase < longer))
            gain = -len(latest) * np.log(max(1 - explained / squares, 1e-9)) - 2 * period
            if gain > best and squares > 0:
                best, periods[series] = gain, period

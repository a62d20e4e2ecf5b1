"""Seasons whose period is no whole number of steps, such as a tide's, as a sine and its harmonics."""

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_kernel
from duckmine.kernels.time_series.grid import Grid, zero_for_nan
from duckmine.kernels.time_series.periods import CandidatePeriods
from duckmine.kernels.time_series.windows import moving_average

LONGEST_WAVE = 50
"""Beyond this many steps, the nearest whole step is as good."""

_HARMONICS = 8
_SEARCHED_STEPS, _PADDING = 4096, 8
_LEAST_SHARE, _LEAST_CYCLES = 0.4, 3
_WANDERING = 2  # cycles' worth of a series, which chance alone can make a sine explain
_NEEDED = 8  # times the power that chance gives a harmonic
_NEAR_THE_CALENDAR = 0.015
_DRIFT = 0.05  # of a cycle over the whole series, within which a period is whole


def fractional_periods(values: np.ndarray, grid: Grid, found: np.ndarray, candidates: CandidatePeriods) -> np.ndarray:
    """For each series, the period of a sine that explains much of it and fits no whole number of steps, or 0.

    A search by whole steps has `found` the nearest period for such a sine, or a long multiple. A period of the
    calendar is in doubt only if its peak drifts.
    """
    is_usual = (found == candidates.first[:, None]) | (found[:, :, None] == candidates.usual[:, None]).any(axis=2)
    of_calendar = found * is_usual * (candidates.first > 0)[:, None]
    suspects = (found - of_calendar).max(axis=1, initial=0)
    drifts = np.zeros(len(grid), bool)
    _fill_drifts(values, grid.starts, grid.lengths, candidates.first, drifts)
    suspects = np.where(drifts & (suspects == 0), candidates.first, suspects)
    if not suspects.any():
        return suspects
    periods, (own, places) = np.zeros(len(grid)), grid.only(suspects > 0)
    periods[suspects > 0] = _periods_of_sines(values[places], own, suspects[suspects > 0])
    harmonics = of_calendar / np.where(periods > 0, periods, np.inf)[:, None]
    return periods * ~((np.abs(harmonics - np.rint(harmonics)) < _NEAR_THE_CALENDAR) & (harmonics > 0.5)).any(axis=1)


@borrowing_kernel
def _fill_drifts(
    values: np.ndarray, starts: np.ndarray, lengths: np.ndarray, periods: np.ndarray, drifts: np.ndarray
) -> None:
    """Whether the sine of that period is strong in each cycle, and its phase moves on from one to the next."""
    for series, period in enumerate(periods):
        size, turn = int(period), np.exp(2j * np.pi / max(period, 1.0))
        turns = before = 0j
        squares = 0.0
        for first in range(
            starts[series], starts[series] + lengths[series] - size + 1 if size > 4 else 0, max(size, 1)
        ):
            sine, angle, total = 0j, 1 + 0j, 0.0
            for value in values[first : first + size]:
                change = value - values[first] if abs(value - values[first]) > 0 else 0.0
                sine += change * angle
                angle *= turn
                total += change
                squares += change * change
            squares -= total * total / size
            turns += sine * before.conjugate()
            before = sine
        is_strong = 2 * abs(turns) > _LEAST_SHARE * squares * size and lengths[series] >= 4 * period
        drifts[series] = is_strong and abs(turns.imag) > 2 * np.pi * _NEAR_THE_CALENDAR * turns.real


def _periods_of_sines(values: np.ndarray, grid: Grid, suspects: np.ndarray) -> np.ndarray:
    """From the peak of the periodogram, where it is not on the suspect period."""
    periods = np.zeros(len(grid))
    detrended = zero_for_nan(values - moving_average(values, grid, suspects * np.ceil(LONGEST_WAVE / suspects.clip(1))))
    counts = np.minimum(grid.lengths, _SEARCHED_STEPS)
    sizes = 2 ** np.ceil(np.log2(counts)).astype(np.int64)
    for size in np.unique(sizes):
        series = np.flatnonzero(sizes == size)
        count, back = counts[series], np.arange(size)
        lasts = grid.starts[series] + grid.lengths[series] - 1
        latest = detrended[(lasts[:, None] - back).clip(0)] * (back < count[:, None])
        powers = np.abs(np.fft.rfft(latest, size * _PADDING)) ** 2 + 1e-300
        peaks = powers[:, 1:-1].argmax(axis=1) + 1
        left, top, right = (np.log(powers[np.arange(len(series)), peaks + each]) for each in (-1, 0, 1))
        period = size * _PADDING / (peaks + ((right - left) / (4 * top - 2 * left - 2 * right + 1e-12)).clip(-0.5, 0.5))
        share = 2 * np.exp(top) / count / ((latest**2).sum(axis=1) + 1e-300)
        # A harmonic of a whole period is a part of that season.
        harmonics = suspects[series] / period
        is_off = np.abs(harmonics - np.rint(harmonics)) * count / suspects[series] > _DRIFT + 0.5 / np.sqrt(
            share * count + 1
        )
        is_lone = share > 0.8
        periods[series] = period * (
            (share > np.minimum(_LEAST_SHARE + _WANDERING * period / count, 0.85))
            & (count >= _LEAST_CYCLES * period)
            & (is_off | is_lone)
        )
    return periods


def fit_waves(values: np.ndarray, grid: Grid, periods: np.ndarray) -> np.ndarray:
    """The season at every place, for each series' period or 0. Each harmonic is fitted to what the others leave."""
    rest = values - moving_average(values, grid, periods * np.ceil(12 / periods.clip(1)))
    angles = 2 * np.pi * grid.steps() / grid.spread(periods.clip(1))
    counts, waves = grid.count(rest == rest).clip(1), np.zeros(len(values))
    for harmonic in (*range(1, _HARMONICS + 1), 1):
        for curve in (np.sin(harmonic * angles), np.cos(harmonic * angles)):
            power = grid.mean(curve**2 + 0 * rest)
            size = grid.mean(curve * rest) / power.clip(0.05)
            is_clear = (harmonic == 1) | (size**2 * power * counts > _NEEDED / 2 * grid.mean(rest**2))
            wave = curve * grid.spread(size * is_clear)
            rest -= wave
            waves += wave
    return waves

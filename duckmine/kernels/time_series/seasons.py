"""The pattern that a series repeats with some period, and how sure it is that there is one."""

from typing import NamedTuple

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline, borrowing_kernel
from duckmine.kernels.time_series.grid import Grid
from duckmine.kernels.time_series.windows import fill_window_means, moving_average

# In days. As periods of a daily series, these two follow the calendar.
YEAR = 365.25
MONTH = YEAR / 12

FEWEST_CYCLES = 1.5
NO_EVIDENCE = -10.0
_BAND_RATIO = 3
_LEAST_WAVES = 4
_LONGEST_UNEVENED, _STEPS_IN_A_LEVEL = 31, 7.0


class Cycle(NamedTuple):
    """A period for each series, or 0. The phases of series s are numbered from `firsts[s]` to `firsts[s + 1]`.

    `phases` has that number for each place, or -1.
    """

    periods: np.ndarray
    firsts: np.ndarray
    phases: np.ndarray


def cycle_of(grid: Grid, periods: np.ndarray) -> Cycle:
    counts = np.where(periods == MONTH, 31, periods).astype(np.int64)
    cycle = Cycle(np.array(periods, np.float64), np.append(0, counts.cumsum()), np.full(grid.starts[-1], -1))
    _fill_phases(grid.starts, grid.origins, *cycle)
    return cycle


@borrowing_kernel
def _fill_phases(
    starts: np.ndarray, origins: np.ndarray, periods: np.ndarray, firsts: np.ndarray, phases: np.ndarray
) -> None:
    """Three quarters of a day put the leap day at the end of every fourth year from March."""
    for series, period in enumerate(periods):
        if period > 0:
            length = YEAR if period == MONTH else period
            position = (origins[series] + 0.75) % length
            for place in range(starts[series], starts[series + 1]):
                phase = _phase_in_month(position) if period == MONTH else min(int(position), int(period) - 1)
                phases[place] = firsts[series] + phase
                position += 1 if position + 1 < length else 1 - length


@borrowing_inline
def _phase_in_month(position: float) -> int:
    """The second half of a month is counted from its end. From March on, every five months have 153 days."""
    day = int(position)
    month = (5 * day + 2) // 153
    since_first = day - (153 * month + 2) // 5
    until_next = min((153 * (month + 1) + 2) // 5 - day, int(np.ceil(YEAR - position)))
    return since_first if since_first < 15 else 31 - until_next


def fit_seasons(values: np.ndarray, grid: Grid, cycles: list[Cycle]) -> np.ndarray:
    """A row for each cycle's season. A second round mends the trend that missing values have made uneven."""
    seasons = np.zeros((len(cycles), len(values)))
    for _ in range(2):
        for season, cycle in zip(seasons, cycles, strict=True):
            rest = values - seasons.sum(axis=0)
            season[:] = fit_season(rest + season - moving_average(rest, grid, cycle.periods), grid, cycle)[0]
    return seasons


def fit_season(detrended: np.ndarray, grid: Grid, cycle: Cycle) -> tuple[np.ndarray, np.ndarray]:
    """The season at every place, and each series' evidence for it, as a standard normal score.

    The means of the phases are split into bands, from single steps to broad waves. Each band is tested against the
    same band of what the means leave over, and shrunk as by James and Stein. So a noisy year keeps its smooth shape
    and loses its jitter, and a series that merely wanders shows no season.
    """
    profiles, evidence = np.zeros(cycle.firsts[-1] + 1), np.full(len(grid), NO_EVIDENCE)
    longest, most_phases = grid.lengths.max(), np.diff(cycle.firsts).max()
    by_step, by_phase = np.empty((3, longest)), np.empty((3, 3 * most_phases))
    sums = np.empty((max(longest, 3 * most_phases) + 2, 2))
    _fill_profiles(
        detrended, grid.starts, grid.lengths, cycle.firsts, cycle.phases, by_step, by_phase, sums, profiles, evidence
    )
    return profiles[cycle.phases], evidence


@borrowing_kernel
def _fill_profiles(
    detrended: np.ndarray,
    starts: np.ndarray,
    lengths: np.ndarray,
    firsts: np.ndarray,
    all_phases: np.ndarray,
    by_step: np.ndarray,
    by_phase: np.ndarray,
    sums: np.ndarray,
    profiles: np.ndarray,
    evidence: np.ndarray,
) -> None:
    for series, length in enumerate(lengths):
        start, first = starts[series], firsts[series]
        period = firsts[series + 1] - first
        if period == 0:
            continue
        values, phases = detrended[start : start + length], all_phases[start : start + length]
        # The means are held three times in a row, so that a window can pass from the last phase to the first.
        means, smooth_means, counts = by_phase[0, : 3 * period], by_phase[1, : 3 * period], by_phase[2, :period]
        rest, fine_rest, smooth_rest = by_step[0, :length], by_step[1, :length], by_step[2, :length]
        filled, cycles = _fill_phase_means(values, phases, first, counts, means)
        if filled < 2 or cycles < FEWEST_CYCLES:
            continue
        if period > _LONGEST_UNEVENED and filled * cycles < length - 0.5:
            _even_out(values, phases, first, by_phase[:, : 3 * period], by_step[:, :length], sums)
        for step in range(length):
            rest[step] = fine_rest[step] = values[step] - means[phases[step] - first]
        fine_means = by_phase[2, period : 2 * period]
        for phase in range(period):
            fine_means[phase] = means[phase]
        width, is_last = 1, False
        while not is_last:
            wider = width * _BAND_RATIO
            is_last = wider * _LEAST_WAVES > filled
            if not is_last:
                fill_window_means(means, float(wider), sums, smooth_means)
                fill_window_means(rest, float(wider), sums, smooth_rest)
            signal = noise = 0.0
            for step in range(length):
                smooth = 0.0 if is_last else smooth_rest[step]
                noise += (fine_rest[step] - smooth) ** 2 if rest[step] == rest[step] else 0.0
                fine_rest[step] = smooth
            for phase in range(period):
                smooth = 0.0 if is_last else smooth_means[period + phase]
                signal += counts[phase] * (fine_means[phase] - smooth) ** 2 if counts[phase] else 0.0
            ratio = signal / (noise / (cycles - 1) + 1e-12 * signal + 1e-24)
            freedom = filled / width - (1 if is_last else filled / wider)
            evidence[series] = max(evidence[series], _normal_score(ratio, freedom, freedom * (cycles - 1)))
            for phase in range(period):
                smooth = 0.0 if is_last else smooth_means[period + phase]
                if ratio > 1 and fine_means[phase] == fine_means[phase] and smooth == smooth:
                    profiles[first + phase] += (1 - 1 / ratio) * (fine_means[phase] - smooth)
                fine_means[phase] = smooth
            width = wider


@borrowing_kernel
def _even_out(
    values: np.ndarray, phases: np.ndarray, first: int, by_phase: np.ndarray, by_step: np.ndarray, sums: np.ndarray
) -> None:
    """Where values are missing, neighbouring phases are means of different cycles, and differ as those cycles do.

    So each mean is moved by how far the levels of its own cycles lie from those of all.
    """
    period = by_phase.shape[1] // 3
    means, smooth_means, counts, steps = by_phase[0], by_phase[1], by_phase[2], by_phase[2, 2 * period :]
    fill_window_means(means, _STEPS_IN_A_LEVEL, sums, smooth_means)
    for step in range(len(values)):
        by_step[0, step] = values[step] - smooth_means[period + phases[step] - first]
    fill_window_means(by_step[0], _STEPS_IN_A_LEVEL, sums, by_step[1])
    for phase in range(period):
        steps[phase] = 0.0
    for step, level in enumerate(by_step[1]):
        steps[phases[step] - first] += level == level
    for step, level in enumerate(by_step[1]):
        phase = phases[step] - first
        if level == level and counts[phase]:
            means[phase] += level * (1 / steps[phase] - (values[step] == values[step]) / counts[phase])
    for phase in range(period):
        means[period + phase] = means[2 * period + phase] = means[phase]


@borrowing_inline
def _fill_phase_means(
    values: np.ndarray, phases: np.ndarray, first: int, counts: np.ndarray, means: np.ndarray
) -> tuple[int, float]:
    """Gives the number of phases that have a value, and how many each has on average. The means average 0."""
    period = len(counts)
    for phase in range(period):
        counts[phase] = means[phase] = 0.0
    total, known, filled = 0.0, 0, 0
    for step, value in enumerate(values):
        if value == value:
            counts[phases[step] - first] += 1
            means[phases[step] - first] += value
            total += value
            known += 1
    for phase in range(period):
        mean = means[phase] / counts[phase] - total / known
        means[phase] = means[period + phase] = means[2 * period + phase] = mean
        filled += counts[phase] > 0
    return filled, known / max(filled, 1)


@borrowing_inline
def _normal_score(ratio: float, freedom: float, noise_freedom: float) -> float:
    """The signed root of the likelihood ratio of two variances, which is near normal even far out in the tail."""
    both = freedom + noise_freedom
    deviance = both * np.log((freedom * ratio + noise_freedom) / both) - freedom * np.log(ratio)
    return np.sqrt(max(deviance, 0.0)) if ratio > 1 else 0.0

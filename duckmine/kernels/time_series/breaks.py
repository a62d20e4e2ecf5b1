"""What happened once, and must be taken for neither a season nor a trend: a step, a slump, or an end."""

from typing import NamedTuple

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline, borrowing_kernel
from duckmine.kernels.time_series.grid import Grid
from duckmine.kernels.time_series.windows import moving_average

_FEWEST_FOR_A_STEP = 10
_SCORE_OF_A_STEP = 6.0
_MOST_STEPS, _MOST_OTHER_JUMPS = 2, 4
_FEWEST_ZEROS, _CHANCE_OF_ZEROS = 4, 1e-5
# A slump is this far below the same time of an earlier and a later year at its depth, and this far at its ends.
_DEPTH, _EDGE = 0.6, 0.9
_YEARS_AROUND = 3
_CALM_CHANGE = 0.1


class Calendar(NamedTuple):
    """For each series, the steps in its shortest cycle, in the next and in a year, or 0."""

    periods: np.ndarray
    longer: np.ndarray
    years: np.ndarray


def without_breaks(values: np.ndarray, grid: Grid, calendar: Calendar) -> np.ndarray:
    """The history as if it had always been as it is now."""
    values = np.where(_in_slumps(values, grid, calendar.years), np.nan, values)
    scratch, by_phase = np.empty((2, grid.lengths.max())), np.empty((2, calendar.periods.max() + 1))
    _remove_steps(values, grid.starts, grid.lengths, calendar, scratch, by_phase)
    has_stopped = have_stopped(values, grid)
    return values * grid.spread(~has_stopped) if has_stopped.any() else values


def have_stopped(values: np.ndarray, grid: Grid) -> np.ndarray:
    """The series that end in far more zeros than they ever had in a row, or than chance would give them."""
    has_stopped = np.zeros(len(grid), bool)
    _fill_stops(values, grid.starts, grid.lengths, has_stopped)
    return has_stopped


@borrowing_kernel
def _fill_stops(values: np.ndarray, starts: np.ndarray, lengths: np.ndarray, has_stopped: np.ndarray) -> None:
    for series, length in enumerate(lengths):
        run = longest = zeros = others = 0
        for value in (
            values[starts[series] : starts[series] + length] if values[starts[series] + length - 1] == 0 else values[:0]
        ):
            if value == 0:
                run += 1
            elif value == value:
                zeros += run if others else 0
                longest = max(longest, run if others else 0)
                others += 1
                run = 0
        chance = ((zeros + 1) / (zeros + others + 2)) ** run
        has_stopped[series] = others > 0 and run >= max(_FEWEST_ZEROS, 2 * longest) and chance < _CHANCE_OF_ZEROS


def _in_slumps(values: np.ndarray, grid: Grid, years: np.ndarray) -> np.ndarray:
    """Months in which a steady series was far down, and from which it has come back, as travel was after 2020."""
    years = years * (years >= 4) * (grid.lengths >= 3 * years) * (grid.fold(np.fmin, values) >= 0)
    is_in = np.zeros(len(values), bool)
    if years.any():
        months = moving_average(values, grid, years / 13 * (years > 13)) if years.max() > 13 else values
        months = np.where(grid.spread(years > 13), months, values)
        _mark_slumps(months, grid.starts, grid.lengths, years, is_in)
    return is_in


@borrowing_kernel
def _mark_slumps(
    values: np.ndarray, starts: np.ndarray, lengths: np.ndarray, years: np.ndarray, is_in: np.ndarray
) -> None:
    for series, year in enumerate(years):
        own, marks = values[starts[series] : starts[series] + lengths[series]], is_in[starts[series] :]
        calm = 0
        for step in range(year, len(own) if year else 0):
            calm += abs(own[step] - own[step - year]) < _CALM_CHANGE * own[step]
        first = last = deep = 0
        for step in range(year, len(own) - year + 1 if year else 0):
            before = after = 0.0
            for distance in range(year, _YEARS_AROUND * year + 1, year):
                before = max(before, own[step - distance]) if distance <= step else before
                after = max(after, own[step + distance]) if step + distance < len(own) else after
            if own[step] < _EDGE * min(before, after):
                first = first or step
                last = step
                deep += own[step] < _DEPTH * min(before, after)
            elif first and (step - last > year // 4 or step == len(own) - year):
                is_slump = 2 * deep >= max(year, (last - first) // 2) and 2 * calm >= len(own) - 2 * year - (
                    last - first
                )
                marks[first : last + 1] = is_slump
                first = deep = 0


@borrowing_kernel
def _remove_steps(
    values: np.ndarray,
    starts: np.ndarray,
    lengths: np.ndarray,
    calendar: Calendar,
    scratch: np.ndarray,
    by_phase: np.ndarray,
) -> None:
    """Fit a line with one step, beside the season. If that is clear, move all that came before it to the new level."""
    for series, length in enumerate(lengths):
        own, period = values[starts[series] : starts[series] + length], calendar.periods[series]
        adjusted, errors = scratch[0, :length], scratch[1, :length]
        for _ in range(_MOST_STEPS if length >= _FEWEST_FOR_A_STEP else 0):
            for step in range(length):
                adjusted[step] = own[step]
            place, size, level = _best_step(adjusted, errors)
            if period > 1 and length >= 2 * period and _take_out_season(adjusted, errors, by_phase[:, :period]):
                place, size, level = _best_step(adjusted, errors)
            if (
                place == 0
                or not _is_clear(errors, place, size)
                or _recurs(errors, place, size, calendar.longer[series])
            ):
                break
            factor = (level + size) / level if _multiplies(own, place, level, size) else 1.0
            for step in range(place):
                own[step] = own[step] * factor if factor != 1 else own[step] + size


@borrowing_kernel
def _best_step(values: np.ndarray, errors: np.ndarray) -> tuple[int, float, float]:
    """Its first place, or 0, its size, and the level before it. Two values must follow it. Fills in the `errors`."""
    count = steps = squares = total = products = 0.0
    for step, value in enumerate(values):
        if value == value:
            count += 1
            steps += step
            squares += float(step) * step
            total += value
            products += step * value
    middle, mean = steps / count, total / count
    spread = squares - steps * middle
    slope = (products - middle * total) / spread
    later = later_steps = later_errors = gain = size = lean = share = 0.0
    place = 0
    for step in range(len(values) - 1, 0, -1):
        if values[step] == values[step]:
            later += 1
            later_steps += step - middle
            later_errors += values[step] - mean - slope * (step - middle)
            information = later - later * later / count - later_steps**2 / spread
            if later >= 2 and information > 1e-6 and later_errors**2 > gain * information:
                place, gain, size = step, later_errors**2 / information, later_errors / information
                lean, share = later_steps / spread, later / count
    slope, mean = slope - size * lean, mean - size * share
    for step, value in enumerate(values):
        errors[step] = value - mean - slope * (step - middle) - size * (step >= place)
    return (place if count >= _FEWEST_FOR_A_STEP else 0), size, mean + slope * (place - middle)


@borrowing_inline
def _take_out_season(values: np.ndarray, errors: np.ndarray, by_phase: np.ndarray) -> bool:
    """Only if it explains half of the errors beyond what chance would."""
    sums, counts, period = by_phase[0], by_phase[1], by_phase.shape[1]
    for phase in range(period):
        sums[phase] = counts[phase] = 0.0
    squares = between = known = 0.0
    for step, error in enumerate(errors):
        if error == error:
            sums[step % period] += error
            counts[step % period] += 1
            squares += error * error
            known += 1
    for phase in range(period):
        between += sums[phase] ** 2 / max(counts[phase], 1.0)
    if known < 2 * period or (squares - between) / (known - period) >= squares / known / 2:
        return False
    for step in range(len(values)):
        values[step] -= sums[step % period] / counts[step % period]
    return True


@borrowing_inline
def _is_clear(errors: np.ndarray, place: int, size: float) -> bool:
    """A step comes at once, and stands out of errors that may wander (Cochrane and Orcutt, 1949)."""
    count = later = squares = products = before = jump = 0.0
    for step, error in enumerate(errors):
        if error == error:
            count += 1
            later += step >= place
            squares += error * error
            products += error * before
            jump = size + error - before if step == place else jump
            before = error
    carry = min(max(products / (squares + 1e-300) + 4 / count, 0.0), 1.0)
    variance = (squares * (1 + carry * carry) - 2 * carry * products) / (count - 4) * (1 + 8 / count)
    if min(later, count - later) < 4:  # a few wild values are no level
        variance *= 2
    information = 1 + (1 - carry) ** 2 * later * (count - later) / count / 4
    return jump / size > 0.6 and min(size**2, jump**2 * 1.5) * information > _SCORE_OF_A_STEP**2 * variance + 1e-20


@borrowing_inline
def _recurs(errors: np.ndarray, place: int, size: float, cycle: int) -> bool:
    """Whether such a jump is common, or came a cycle before or after too, as that into a weekend does."""
    jumps = 0
    for step in range(1, len(errors)):
        share = (errors[step] - errors[step - 1]) / size
        jumps += abs(share) > 0.6
        if share > 0.5 and cycle > 0 and abs(abs(step - place) - cycle) <= cycle // 50:
            return True
    return jumps > _MOST_OTHER_JUMPS + len(errors) // 100


@borrowing_inline
def _multiplies(values: np.ndarray, place: int, level: float, size: float) -> bool:
    """For a series that is never negative, unless its values have scattered as much on both sides of the step."""
    before = after = 0.0
    for step in range(1, len(values)):
        if values[step] < 0 or values[0] < 0:
            return False
        if step != place and abs(values[step] - values[step - 1]) > 0:
            before += abs(values[step] - values[step - 1]) / place * (step < place)
            after += abs(values[step] - values[step - 1]) / (len(values) - place) * (step > place)
    if min(level, level + size) <= 0.02 * abs(size):
        return False
    ratio = (level + size) / level
    return len(values) - place < 8 or (after / before > np.sqrt(ratio)) == (ratio > 1)

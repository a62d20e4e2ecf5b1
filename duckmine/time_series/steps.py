"""Finds the step of each series from the intervals between its times, of which it has at least one."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

from duckmine.encode.times import DAY, HOUR, MINUTE, SECOND, TimeSet
from duckmine.runtime.errors import UserError
from duckmine.runtime.lazy import np
from duckmine.time_series.clocks import days_of_month

if TYPE_CHECKING:
    from duckmine.kernels.time_series.grid import SeriesRuns

MEAN_MONTH = 2_629_746 * SECOND
HALF_MONTH = MEAN_MONTH // 2
_MONTHS_DIFFER_BY = 5 * DAY  # so the last working days of months are a monthly series too
_REMEDY = "put the times on a step with date_trunc or time_bucket, and GROUP BY"

# For each field behind the year: how many values its digits can have, and the least and the most that it takes.
_MONTH, _DAY, _HOUR, _SIXTIETH = (100, 1, 12), (100, 1, 31), (100, 0, 23), (100, 0, 59)
_DATES_AS_NUMBERS = {
    "quarter": [(10, 1, 4)],
    "%Y%m": [_MONTH],
    "%G%V": [(100, 1, 53)],
    "%Y%m%d": [_MONTH, _DAY],
    "%Y%m%d%H": [_MONTH, _DAY, _HOUR],
    "%Y%m%d%H%M": [_MONTH, _DAY, _HOUR, _SIXTIETH],
    "%Y%m%d%H%M%S": [_MONTH, _DAY, _HOUR, _SIXTIETH, _SIXTIETH],
}


class Steps(NamedTuple):
    """Each series' step in `ticks`. For a number of calendar `months`, or half of one, that is the mean."""

    ticks: np.ndarray
    months: np.ndarray


def intervals_of(ticks: np.ndarray, rows: SeriesRuns) -> np.ndarray:
    """The time since the row before. A series' first row repeats the interval of its second."""
    intervals = np.diff(ticks, prepend=0)
    intervals[rows.starts[:-1]] = intervals[rows.starts[:-1] + 1]
    return intervals


def common_divisors(intervals: np.ndarray, rows: SeriesRuns) -> np.ndarray:
    divisors = intervals[rows.starts[:-1]]
    others = np.flatnonzero(intervals != rows.spread(divisors))
    np.gcd.at(divisors, np.searchsorted(rows.starts, others, "right") - 1, intervals[others])
    return divisors


def find_steps(times: TimeSet, intervals: np.ndarray, rows: SeriesRuns) -> Steps:
    """The largest step that all times lie on, unless they are calendar months or a little off a larger one."""
    divisors = common_divisors(intervals, rows)
    months = _calendar_months(times.ticks, intervals, divisors, rows) * times.column.is_moment
    typical = rows.quantile(intervals, 0.5).astype(np.int64)
    is_open = (months == 0) & times.column.is_moment & (typical > divisors) & (typical >= 13 * DAY)
    if is_open.any():
        _refuse_strays_among_months(times, intervals, rows, is_open & (typical >= 28 * DAY))
        is_open &= _is_twice_a_month(times.ticks, intervals, rows) & (divisors < 7 * DAY)
        divisors = np.where(is_open, HALF_MONTH, divisors)
    is_uneven = (typical > divisors) & (months == 0) & (typical < 2**53) & ~is_open
    if is_uneven.any():
        divisors = _uneven_steps(times, intervals, rows, divisors, np.where(is_uneven, typical, divisors))
    return Steps(np.where(months > 0, months * MEAN_MONTH, divisors), months)


def _calendar_months(ticks: np.ndarray, intervals: np.ndarray, divisors: np.ndarray, rows: SeriesRuns) -> np.ndarray:
    if intervals.max() < MEAN_MONTH - _MONTHS_DIFFER_BY:
        return np.zeros(len(rows), np.int64)
    months = np.maximum((intervals + MEAN_MONTH // 2) // MEAN_MONTH, 1)
    is_monthly = rows.fold(np.maximum, np.abs(intervals - months * MEAN_MONTH)) <= _MONTHS_DIFFER_BY
    # Every 28, 30 or 91 days is no calendar step, but July, August and September are.
    if (is_doubtful := is_monthly & (divisors >= 28 * DAY)).any():
        days, is_end = days_of_month(ticks)
        keeps_its_day = rows.fold(np.minimum, days) == rows.fold(np.maximum, days)
        is_monthly &= ~is_doubtful | keeps_its_day | rows.fold(np.logical_and, is_end)
    return common_divisors(months, rows) * is_monthly


def _refuse_strays_among_months(times: TimeSet, intervals: np.ndarray, rows: SeriesRuns, is_long: np.ndarray) -> None:
    """A stray time makes up to two intervals that are no whole months."""
    months = np.maximum((intervals + HALF_MONTH) // MEAN_MONTH, 1)
    is_off = np.abs(intervals - months * MEAN_MONTH) > _MONTHS_DIFFER_BY
    is_off[rows.starts[:-1]] = False
    has_strays = is_long & (rows.sizes >= 6) & (rows.count(is_off) <= np.maximum(2, rows.sizes // 10))
    days = days_of_month(times.ticks)[0]
    distances = np.abs(days - rows.spread(rows.quantile(days, 0.5)))
    for row in np.flatnonzero(is_off & rows.spread(has_strays & (rows.mean(distances <= 3) >= 0.8)))[:1]:
        raise _stray(times, row if distances[row] >= distances[row - 1] else row - 1)


def _is_twice_a_month(ticks: np.ndarray, intervals: np.ndarray, rows: SeriesRuns) -> np.ndarray:
    """Such as the 1st and the 15th. Unlike every 15 days, these keep their place in the month."""
    halves = np.maximum((intervals + HALF_MONTH // 2) // HALF_MONTH, 1)
    is_near = rows.fold(np.maximum, np.abs(intervals - halves * HALF_MONTH)) <= _MONTHS_DIFFER_BY
    passed = halves.cumsum()
    drift = ticks - (passed - rows.spread(passed[rows.starts[:-1]])) * HALF_MONTH
    keeps_its_place = rows.fold(np.maximum, drift) - rows.fold(np.minimum, drift) <= 8 * DAY
    is_fortnightly = rows.mean(intervals % (14 * DAY) == 0) > 0.7
    return is_near & keeps_its_place & ~is_fortnightly & (rows.quantile(halves, 0.25) == 1) & (rows.sizes >= 4)


def _stray(times: TimeSet, row: int) -> UserError:
    shown = times.shown(times.ticks[row])
    return UserError(f"column {times.column.name!r} has the time {shown} between its steps; {_REMEDY}")


def _uneven_steps(
    times: TimeSet, intervals: np.ndarray, rows: SeriesRuns, divisors: np.ndarray, typical: np.ndarray
) -> np.ndarray:
    """Where the typical interval is more than the divisor: steps are missing, or the times are not exact."""
    is_uneven, name = typical > divisors, times.column.name
    rough = np.where(is_uneven & times.column.is_moment, _rounded(typical), typical)
    step = rows.spread(rough)
    misses = np.abs(intervals - np.maximum((intervals + step // 2) // step, 1) * step)
    exact_share = rows.mean(misses == 0)
    is_far = misses > step // 4
    is_rough = ~rows.fold(np.logical_or, is_far) & ((exact_share >= 0.5) | (divisors <= rough // 20))
    has_strays = is_uneven & ~is_rough & (exact_share >= 0.9) & (rows.sizes >= 20)
    for row in np.flatnonzero(is_far & rows.spread(has_strays))[:1]:
        raise _stray(times, row)
    sparsest = np.where(divisors < 5 * MINUTE, 10, np.inf) if times.column.is_moment else 1000
    if (~is_rough & (typical / divisors > sparsest)).any():
        raise UserError(f"the times in column {name!r} are not evenly spaced; {_REMEDY}")
    return np.where(is_rough, rough, divisors)


def _rounded(intervals: np.ndarray) -> np.ndarray:
    """To the largest unit that changes them little."""
    rounded = intervals
    for unit in (SECOND, MINUTE, HOUR, DAY):
        whole = (intervals + unit // 2) // unit * unit
        rounded = np.where(np.abs(whole - intervals) <= np.minimum(intervals, unit * 2) // 20, whole, rounded)
    return rounded


def refuse_dates_as_numbers(times: TimeSet) -> None:
    """202312 is followed by 202401, which a count of steps would take for 88 missing ones."""
    if times.column.is_moment or not len(times):
        return
    low, high = int(times.ticks.min()), int(times.ticks.max())
    for pattern, fields in _DATES_AS_NUMBERS.items():
        rest = times.ticks
        digits = math.prod(size for size, _, _ in fields)
        if low // digits < 1900 or high // digits > 2100:
            continue
        for size, least, most in reversed(fields):
            rest, field = np.divmod(rest, size)
            if field.min() < least or field.max() > most:
                break
        else:
            raise UserError(
                f"column {times.column.name!r} holds dates as numbers, such as {high}; "
                f"convert it with {_conversion(f'{times.column.sql}::BIGINT', pattern)}"
            )


def _conversion(number: str, pattern: str) -> str:
    if pattern == "quarter":
        return f"make_date({number} // 10, {number} % 10 * 3 - 2, 1)"
    return f"strptime({number}::VARCHAR, '{pattern}')" + "::DATE" * ("%H" not in pattern)

"""Finds the step of each series from the intervals between its times, of which it has at least one."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from duckmine.encode.times import DAY, HOUR, MINUTE, SECOND, TimeSet
from duckmine.runtime.errors import UserError
from duckmine.runtime.lazy import np
from duckmine.time_series.clocks import days_of_month

if TYPE_CHECKING:
    from duckmine.kernels.time_series.grid import SeriesRuns

MEAN_MONTH = 2_629_746 * SECOND
_MONTHS_DIFFER_BY = 5 * DAY  # so the last working days of months are a monthly series too
_REMEDY = "put the times on a step with date_trunc or time_bucket, and GROUP BY"


class Steps(NamedTuple):
    """Each series' step in `ticks`. If it is a number of calendar `months`, that is their mean length."""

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
    is_uneven = (typical > divisors) & (months == 0) & (typical < 2**53)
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
        raise UserError(f"column {name!r} has the time {times.shown(times.ticks[row])} between its steps; {_REMEDY}")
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
    low, high = int(times.ticks.min()), int(times.ticks.max())
    for digits, pattern in ((100, "%Y%m"), (10_000, "%Y%m%d")):
        if times.column.is_moment or low // digits < 1900 or high // digits > 2100:
            continue
        ends = times.ticks % 100
        if ends.min() >= 1 and ends.max() <= 53:
            pattern = "%G%V" if digits == 100 and ends.max() > 12 else pattern
            raise UserError(
                f"column {times.column.name!r} holds dates as numbers, such as {high}; "
                f"convert it with strptime({times.column.sql}::VARCHAR, '{pattern}')::DATE"
            )

"""Local time and calendar months, for times in microseconds."""

from __future__ import annotations

from typing import NamedTuple

from duckmine.encode.times import DAY, HOUR
from duckmine.runtime.lazy import np

_LAST_DAY = 30
_TIMES_THAT_SHOW_A_RULE = 12


class Zone(NamedTuple):
    """The clocks are `ahead` of UTC by so much from each instant of `since` on."""

    since: np.ndarray
    ahead: np.ndarray

    def local_times(self, instants: np.ndarray) -> np.ndarray:
        """What the clocks show."""
        return instants + self.ahead[self.since[1:].searchsorted(instants, "right")]

    def instants_of(self, local: np.ndarray) -> np.ndarray:
        """The reverse, as DuckDB has it. Of a time that comes twice, the second; a skipped one is late."""
        return local - self.ahead[(self.since[1:] + self.ahead[1:]).searchsorted(local, "right")]

    def meant_times(self, instants: np.ndarray) -> np.ndarray:
        """The local times of a rising series. One that is late since the clocks skipped its time of day is put back."""
        local = self.local_times(instants)
        skipped = instants + self.ahead[self.since[1:].searchsorted(instants - HOUR, "right")]
        keeps_its_time = (skipped % DAY == np.roll(local, 1) % DAY) | (skipped % DAY == np.roll(local, -1) % DAY)
        return np.where((skipped < local) & keeps_its_time, skipped, local)


def months_of(ticks: np.ndarray) -> np.ndarray:
    """Counted from January 1970."""
    return (ticks // DAY).astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)


def _first_days(months: np.ndarray) -> np.ndarray:
    return months.astype("datetime64[M]").astype("datetime64[D]").astype(np.int64)


def days_of_month(ticks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Counted from 0, and whether each is the last of its month."""
    months, days = months_of(ticks), ticks // DAY
    return days - _first_days(months), days + 1 == _first_days(months + 1)


def weekdays_of(days: np.ndarray) -> np.ndarray:
    """Monday is 0."""
    return (days + 3) % 7


def _by_rule(months: np.ndarray, day: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """That `day` of each month, or its last, moved by the one of seven `shifts` that its weekday picks."""
    days = np.minimum(_first_days(months) + day, _first_days(months + 1) - 1)
    return days + np.take_along_axis(shifts, weekdays_of(days), axis=-1)


def _rule_of(ticks: np.ndarray) -> tuple[int, np.ndarray]:
    """The day and the shifts that give most of these monthly times: a day as it is, a working day, or a weekday."""
    weekdays, own = np.arange(7), weekdays_of(ticks[-1] // DAY)
    to_a_working_day = [0, 0, 0, 0, 0, -1, -2], [0, 0, 0, 0, 0, 2, 1]
    shifts = np.array([0 * weekdays, *to_a_working_day, (own - weekdays) % 7, -((weekdays - own) % 7)])
    days = np.roll(np.arange(_LAST_DAY, -1, -1), 1)  # among equals the first day, and then the latest
    found = _by_rule(months_of(ticks)[None, None], days[None, :, None], shifts[:, None])
    matches = (found == ticks // DAY).sum(axis=2)
    best_shifts, best_day = np.unravel_index(matches.argmax(), matches.shape)
    if 2 * matches.max() <= len(ticks):
        return int(days_of_month(ticks[-1:])[0][0]), shifts[0]
    return int(days[best_day]), shifts[best_shifts]


def months_later(ticks: np.ndarray, firsts: np.ndarray, lasts: np.ndarray, months: np.ndarray) -> np.ndarray:
    """A row of times for each series, so many `months` after its time at `lasts`, on the day that it keeps to.

    Its earlier times are the `ticks` back to `firsts`.
    """
    earlier = lasts[:, None] - np.arange(_TIMES_THAT_SHOW_A_RULE)[::-1]
    is_own = earlier >= firsts[:, None]
    days, is_end = days_of_month(ticks[np.where(is_own, earlier, lasts[:, None])])
    day = np.where(is_end.all(axis=1), _LAST_DAY, days.max(axis=1))
    shifts = np.zeros((len(lasts), 7), np.int64)
    for series in np.flatnonzero(((days != day[:, None]) & ~is_end).any(axis=1)):
        day[series], shifts[series] = _rule_of(ticks[earlier[series, is_own[series]]])
    last = ticks[lasts, None]
    return _by_rule(months_of(last) + months, day[:, None], shifts) * DAY + last % DAY

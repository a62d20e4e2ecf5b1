"""Puts each series' rows on its steps, and says which times come next."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

from duckmine.encode.times import DAY, HOUR, WEEK, TimeSet
from duckmine.runtime.errors import UserError
from duckmine.runtime.lazy import np
from duckmine.time_series.clocks import instants_of, local_times, months_later
from duckmine.time_series.daylight import seasons_by_local_clock, steps_by_local_clock
from duckmine.time_series.steps import Steps, find_steps, intervals_of

if TYPE_CHECKING:
    from duckmine.kernels.time_series.grid import SeriesRuns
    from duckmine.kernels.time_series.periods import CandidatePeriods

_MARCH_2000 = 11_017 * DAY
_USUAL_WITHOUT_A_CALENDAR = (4.0, 7.0, 12.0, 24.0, 52.0, 168.0)


@dataclass
class Timeline:
    """The rows `order`, series after series and in time. Each series has at least two.

    `times` are in UTC, or by the local clock for the series that are `on_local_clock`. `places` count each row's
    steps from the start of its series. Steps of up to an hour are in UTC, but if the series `has_local_seasons`, its
    places skip an hour in spring and repeat one in autumn, as the clock does.
    """

    order: np.ndarray
    rows: SeriesRuns
    times: TimeSet
    on_local_clock: np.ndarray
    steps: Steps
    places: np.ndarray
    has_local_seasons: np.ndarray

    def steps_in(self, duration: int) -> np.ndarray:
        """For each series, how many steps make up that duration, or 0 unless it is a whole number of several."""
        ticks = self.steps.ticks
        divides_it = (duration % ticks == 0) & (ticks < duration)
        return duration // ticks * (divides_it & self.times.column.is_moment)

    @cached_property
    def lengths(self) -> np.ndarray:
        return self.rows.fold(np.maximum, self.places) + 1

    @cached_property
    def origins(self) -> np.ndarray:
        if not self.times.column.is_moment:
            return np.zeros(len(self.rows))
        # Midnight in another zone is nearest to midnight in UTC.
        leeway = DAY // 2 * (bool(self.times.zone) & ~self.on_local_clock)
        first_days = (self.times.ticks[self.rows.starts[:-1]] + leeway - _MARCH_2000) // DAY
        return np.where((self.steps.months == 0) & (self.steps.ticks >= DAY), first_days / (self.steps.ticks / DAY), 0)

    def candidates(self) -> CandidatePeriods:
        from duckmine.kernels.time_series.periods import CandidatePeriods
        from duckmine.kernels.time_series.seasons import MONTH, YEAR

        ticks, months = self.steps
        if not self.times.column.is_moment:
            return CandidatePeriods(np.zeros(len(ticks)), np.tile(_USUAL_WITHOUT_A_CALENDAR, (len(ticks), 1)))
        days, weeks = self.steps_in(DAY), self.steps_in(WEEK)
        years = np.where(months > 0, 12 / np.maximum(months, 1), YEAR / (ticks / DAY))
        years = np.where((years >= 2) & (ticks >= DAY), years, 0)
        first = np.select([days > 0, weeks > 0, months > 0], [days, weeks, years], 0.0)
        # Until a year has had 53 weeks, 52 is the better guess.
        whole_weeks = self.steps_in(52 * WEEK) * (ticks > DAY)
        usual = [weeks * (days > 0), MONTH * (ticks == DAY), whole_weeks, years * (months == 0)]
        return CandidatePeriods(first, np.stack(usual, axis=1))

    def periods(self, given: list[float]) -> np.ndarray:
        """A row for each series. A period that counts only the open steps of a day or week stands for all of it."""
        periods = np.tile(np.array(given, float), (len(self.rows), 1))
        for duration in (DAY, WEEK):
            is_its_count = periods == self._open_steps(duration, 0)[1][:, None]
            periods = np.where(is_its_count, self.steps_in(duration)[:, None], periods)
        return periods * (periods >= 2)

    def _open_steps(self, duration: int, horizon: int) -> tuple[np.ndarray, ...]:
        from duckmine.kernels.time_series.opening import open_steps

        cycles = self.steps_in(duration)
        may_close = (self.lengths > self.rows.sizes) & (self.lengths >= cycles)
        return open_steps(self.places, self.rows.starts, cycles * may_close, horizon)

    def future(self, horizon: int) -> tuple[np.ndarray, np.ndarray]:
        """A row of the next times for each series, and one of their places."""
        (ticks, months), zone, last_rows = self.steps, self.times.zone, self.rows.starts[1:] - 1
        last = self.times.ticks[last_rows]
        ahead = self._open_steps(WEEK, horizon)[0]
        if (last + ahead[:, -1] * ticks.astype(float) > 2.0**62).any():
            raise UserError("the horizon reaches too far into the future; lower it")
        times = last[:, None] + ahead * ticks[:, None]
        if (monthly := np.flatnonzero(months)).size:
            before_last = self.times.ticks[last_rows[monthly] - 1]
            times[monthly] = months_later(last[monthly], before_last, ahead[monthly] * months[monthly, None])
        if zone:
            times[self.on_local_clock] = instants_of(times[self.on_local_clock], zone)
            local_last, skips = local_times(last, zone)[:, None], ahead[:, -1] > horizon
            closing, constant = self.has_local_seasons & skips, self.has_local_seasons & ~skips
            times[closing] = instants_of((local_last + ahead * ticks[:, None])[closing], zone)
            ahead[constant] = (local_times(times[constant], zone) - local_last[constant]) // ticks[constant, None]
        places, first_new = self.places[last_rows, None] + ahead, self.lengths[:, None]
        # The clock shows an hour twice in autumn. If the first time is history, the second is like the hour after it.
        places += (places < first_new) * (HOUR // ticks)[:, None]
        return times, np.maximum(places, first_new)


def timeline_of(times: TimeSet, values: np.ndarray, rows: SeriesRuns, order: np.ndarray) -> Timeline:
    """`order` is as `in_time_order` gives it, for the series that `rows` has."""
    times, zone = times[order], times.zone
    on_local_clock = has_local_seasons = np.zeros(len(rows), bool)
    if zone:
        local = local_times(times.ticks, zone)
        on_local_clock = steps_by_local_clock(times.ticks, local, rows)
        times = replace(times, ticks=np.where(rows.spread(on_local_clock), local, times.ticks))
    intervals = intervals_of(times.ticks, rows)
    steps = find_steps(times, intervals, rows)
    step = rows.spread(steps.ticks)
    moves = np.maximum((intervals + step // 2) // step, 1)
    places = np.cumsum(moves)
    places -= rows.spread(places[rows.starts[:-1]])
    if zone:
        offsets = local - times.ticks
        local_places = places + (offsets - rows.spread(offsets[rows.starts[:-1]])) // step
        local_places -= rows.spread(rows.fold(np.minimum, local_places))
        has_local_seasons = HOUR % steps.ticks == 0
        per_day = DAY // steps.ticks * has_local_seasons
        has_local_seasons &= seasons_by_local_clock(values[order], places, local_places, rows, per_day)
        places = np.where(rows.spread(has_local_seasons), local_places, places)
    return Timeline(order, rows, times, on_local_clock, steps, places, has_local_seasons)


def in_time_order(times: TimeSet, rows: SeriesRuns) -> np.ndarray:
    """The rows of each series by time. A time that comes twice is refused."""
    from duckmine.kernels.space.pair_keys import pair_keys

    keys = pair_keys(rows.spread(np.arange(len(rows))), times.ticks)
    if (keys[1:] > keys[:-1]).all():
        return np.arange(len(keys))
    order = np.argsort(keys)
    if (repeated := order[1:][np.diff(keys[order]) == 0]).size:
        raise UserError(
            f"column {times.column.name!r} has the time {times.shown(times.ticks[repeated].min())} more than once in "
            "a series; make one row for each time with GROUP BY, or name the columns that tell series apart in by"
        )
    return order

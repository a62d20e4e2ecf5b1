"""Puts each series' rows on its steps, and says which times come next."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

from duckmine.encode.times import DAY, HOUR, WEEK
from duckmine.runtime.errors import UserError
from duckmine.runtime.lazy import np
from duckmine.time_series.clocks import months_later
from duckmine.time_series.daylight import seasons_by_local_clock, steps_by_local_clock
from duckmine.time_series.series_inputs import SeriesTimeSet
from duckmine.time_series.steps import HALF_MONTH, MEAN_MONTH, Steps, find_steps, intervals_of

if TYPE_CHECKING:
    from duckmine.kernels.time_series.grid import SeriesRuns
    from duckmine.kernels.time_series.opening import Opening
    from duckmine.kernels.time_series.periods import CandidatePeriods

_MARCH_2000 = 11_017  # days
_USUAL_WITHOUT_A_CALENDAR = (4.0, 7.0, 12.0, 24.0, 52.0, 168.0)
_FEWEST_THAT_SHOW_A_STEP, _FEWEST_WITH_MISSING_STEPS = 3, 12


@dataclass
class Timeline:
    """The times of series, which are `rows`: series after series and in time. Each series has at least two.

    `times` are in UTC, or by the local clock for the series that are `on_local_clock`. `places` count each row's
    steps from the start of its series. Steps of up to an hour are in UTC, but if the series `has_local_seasons`, its
    places skip an hour in spring and repeat one in autumn, as the clock does.
    """

    rows: SeriesRuns
    times: SeriesTimeSet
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
    def first_days(self) -> np.ndarray:
        """The local time of each series' place 0, in days since 1970."""
        firsts = self.times.ticks[self.rows.starts[:-1]]
        if self.times.clocks:
            # Midnight in another zone is nearest to midnight in UTC.
            in_utc = np.where(
                self.steps.ticks >= DAY, (firsts + DAY // 2) // DAY * DAY, self.times.clocks.local_times(firsts)
            )
            firsts = np.where(self.on_local_clock, firsts, in_utc)
        return firsts / DAY

    def origins(self, series: np.ndarray, places: np.ndarray) -> np.ndarray:
        """How many steps after 1 March 2000 those places are, where the steps are days or weeks."""
        step = self.steps.ticks[series] / DAY
        has_origin = self.times.column.is_moment & (self.steps.months[series] == 0) & (step >= 1)
        origins = (np.floor(self.first_days[series]) - _MARCH_2000) / step + places
        return np.where(has_origin & (self.steps.ticks[series] != HALF_MONTH), origins, 0)

    def candidates(self) -> CandidatePeriods:
        from duckmine.kernels.time_series.periods import CandidatePeriods
        from duckmine.kernels.time_series.seasons import MONTH, YEAR

        ticks, months = self.steps
        if not self.times.column.is_moment:
            return CandidatePeriods(np.zeros(len(ticks)), np.tile(_USUAL_WITHOUT_A_CALENDAR, (len(ticks), 1)))
        days, weeks, is_half_month = self.steps_in(DAY), self.steps_in(WEEK), ticks == HALF_MONTH
        years = np.where(months > 0, 12 / np.maximum(months, 1), np.where(is_half_month, 24, YEAR / (ticks / DAY)))
        years = np.where((years >= 2) & (ticks >= DAY), years, 0)
        first = np.select([days > 0, weeks > 0, months > 0, is_half_month], [days, weeks, years, 2], 0.0)
        # Until a year has had 53 weeks, 52 is the better guess.
        whole_weeks = self.steps_in(52 * WEEK) * (ticks > DAY)
        usual = [weeks * (days > 0), MONTH * (ticks == DAY), whole_weeks, years * (months == 0)]
        return CandidatePeriods(first, np.stack(usual, axis=1))

    def cycles(self, given: list[float] | None) -> np.ndarray:
        """For each series, the shortest and the next period that are given or that the calendar has, in whole steps."""
        from duckmine.kernels.time_series.periods import shortest_first

        if given is None:
            in_calendar = [self.steps_in(DAY), self.steps_in(WEEK), self.steps_in(52 * WEEK)]
            first = self.candidates().first
            periods = np.stack([first, *(each * (each != first) for each in in_calendar)], axis=1)
        else:
            periods = self.periods(given)
        return np.rint(np.pad(shortest_first(periods), [(0, 0), (0, 2)])[:, :2]).astype(np.int64)

    def periods(self, given: list[float]) -> np.ndarray:
        """A row for each series. A period that counts only the open steps of a day or week stands for all of it."""
        periods = np.tile(np.array(given, float), (len(self.rows), 1))
        for duration in (DAY, WEEK):
            opening = self._opening(duration)
            is_its_count = (periods == opening.counts[:, None]) & (opening.slots.sizes > 1)[:, None]
            periods = np.where(is_its_count, self.steps_in(duration)[:, None], periods)
        return periods * (periods >= 2)

    @cached_property
    def opening(self) -> Opening:
        return self._opening(WEEK)

    def _opening(self, duration: int) -> Opening:
        from duckmine.kernels.time_series.opening import opening_of

        cycles = self.steps_in(duration)
        may_close = (self.lengths > self.rows.sizes) & (self.lengths >= cycles)
        return opening_of(self.places, self.rows, cycles * may_close)

    def places_at(self, series: np.ndarray, instants: np.ndarray) -> np.ndarray:
        """The nearest place to each of those times, counted back or on from the last time of its series."""
        last_rows = self.rows.starts[1:][series] - 1
        last, step = self.times.ticks[last_rows], self.steps.ticks[series]
        if zone := self.times.clocks:
            last = np.where(self.has_local_seasons[series], zone.local_times(last), last)
            instants = np.where(
                (self.on_local_clock | self.has_local_seasons)[series], zone.local_times(instants), instants
            )
        return self.places[last_rows] + (instants - last + step // 2) // step

    def times_at(self, series: np.ndarray, places: np.ndarray) -> np.ndarray:
        """The time of each of those places in the past, even if no row has it."""
        width = self.lengths.max()
        keys = np.maximum.accumulate(self.rows.spread(np.arange(len(self.rows))) * width + self.places)
        before = keys.searchsorted(series * width + places, "right") - 1
        return self._later(series, before, (places - self.places[before])[:, None])[:, 0]

    def _later(self, series: np.ndarray, rows: np.ndarray, ahead: np.ndarray) -> np.ndarray:
        """A row of instants for each of those series, so many steps `ahead` of one of its `rows`."""
        ticks, months, firsts = self.steps.ticks[series], self.steps.months[series], self.rows.starts[series]
        last = self.times.ticks[rows]
        if (last + ahead[:, -1] * ticks.astype(float) > 2.0**62).any():
            raise UserError("the horizon reaches too far into the future; lower it")
        times = last[:, None] + ahead * ticks[:, None]
        if (own := np.flatnonzero(months)).size:
            times[own] = months_later(self.times.ticks, firsts[own], rows[own], ahead[own] * months[own, None])
        for index in np.flatnonzero(ticks == HALF_MONTH).tolist():
            times[index] = self._half_months_later(series[index], rows[index], ahead[index])
        times = np.where(ahead == 0, last[:, None], times)
        if zone := self.times.clocks:
            times = np.where(self.on_local_clock[series, None], zone.instants_of(times), times)
        return times

    def _half_months_later(self, series: int, row: int, ahead: np.ndarray) -> np.ndarray:
        """Each half of the month is a monthly series of its own."""
        rows = slice(*self.rows.starts[series : series + 2])
        ticks, places, wanted = self.times.ticks[rows], self.places[rows], self.places[row] + ahead
        times = np.empty(len(ahead), np.int64)
        for half in (0, 1):
            own, is_wanted = np.flatnonzero(places % 2 == half), wanted % 2 == half
            months = (wanted[None, is_wanted] - places[own[-1]]) // 2
            times[is_wanted] = months_later(ticks[own], np.zeros(1, int), np.array([len(own) - 1]), months)[0]
        return times

    def future(self, horizon: int) -> tuple[np.ndarray, np.ndarray]:
        """A row of the next open times for each series, and one of their places."""
        series, last_rows, ticks = np.arange(len(self.rows)), self.rows.starts[1:] - 1, self.steps.ticks[:, None]
        last_places = self.places[last_rows, None]
        numbers = self.opening.open_before(series[:, None], last_places + 1) + np.arange(horizon)
        ahead = self.opening.places_of(series[:, None], numbers) - last_places
        times = self._later(series, last_rows, ahead)
        if zone := self.times.clocks:
            local_last, skips = zone.local_times(self.times.ticks[last_rows])[:, None], ahead[:, -1] > horizon
            closing, constant = self.has_local_seasons & skips, self.has_local_seasons & ~skips
            times[closing] = zone.instants_of((local_last + ahead * ticks)[closing])
            ahead[constant] = (zone.local_times(times[constant]) - local_last[constant]) // ticks[constant]
        places, first_new = last_places + ahead, self.lengths[:, None]
        # The clock shows an hour twice in autumn. If the first time is history, the second is like the hour after it.
        places += (places < first_new) * (HOUR // ticks)
        return times, np.maximum(places, first_new)


def timeline_of(times: SeriesTimeSet, values: np.ndarray, rows: SeriesRuns) -> Timeline:
    """`times` rise within each series, and `values` are theirs."""
    zone, of_table = times.clocks, times.of_table
    on_local_clock = has_local_seasons = np.zeros(len(rows), bool)
    if zone:
        local, meant = zone.local_times(times.ticks), zone.meant_times(times.ticks)
        on_local_clock = steps_by_local_clock(times.ticks, meant, rows)
        times = replace(times, ticks=np.where(rows.spread(on_local_clock), meant, times.ticks))
    intervals = intervals_of(times.ticks, rows)
    steps = find_steps(times, intervals, rows)
    if of_table is not None and len(of_table) > 2 and rows.sizes.min() < _FEWEST_WITH_MISSING_STEPS:
        steps = _with_step_of_table(steps, replace(times, ticks=of_table, of_table=None), intervals, rows)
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
        has_local_seasons &= seasons_by_local_clock(values, places, local_places, rows, per_day)
        places = np.where(rows.spread(has_local_seasons), local_places, places)
    return Timeline(rows, times, on_local_clock, steps, places, has_local_seasons)


def _with_step_of_table(steps: Steps, of_table: SeriesTimeSet, intervals: np.ndarray, rows: SeriesRuns) -> Steps:
    """A series with too few times to show its step takes the table's, if it has one that they lie on."""
    from duckmine.kernels.time_series.grid import runs_of

    try:
        ticks, months = timeline_of(of_table, np.zeros(len(of_table)), runs_of(np.array([len(of_table)]))).steps
    except UserError:
        return steps
    misses = np.abs(intervals - (intervals + ticks // 2) // ticks * ticks)
    lies_on_it = rows.fold(np.maximum, misses) <= np.where(ticks % HALF_MONTH == 0, MEAN_MONTH // 6, 0)
    has_missing_steps = rows.fold(np.maximum, intervals) > 1.5 * steps.ticks
    is_short = rows.sizes < np.where(has_missing_steps, _FEWEST_WITH_MISSING_STEPS, _FEWEST_THAT_SHOW_A_STEP + 1)
    takes_it = is_short & lies_on_it & (rows.fold(np.minimum, intervals) > ticks // 2)
    return Steps(np.where(takes_it, ticks, steps.ticks), np.where(takes_it, months, steps.months))

"""From a body's rows to forecasts: of the steps to come, or of the latest stretches as if they were still to come."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from duckmine.encode.groups import Groups
from duckmine.runtime.errors import UserError
from duckmine.runtime.job import require_memory
from duckmine.runtime.lazy import np
from duckmine.runtime.threads import map_at_once, threads_that_fit
from duckmine.time_series.moments import SortedRows, sorted_rows
from duckmine.time_series.plans import planned_rows, refuse_bad_plan
from duckmine.time_series.regular import RegularSeries, regular_series
from duckmine.time_series.results import ForecastRows
from duckmine.time_series.series_inputs import SeriesTimeSet

_WINDOW_BYTES_A_PLACE = 1000
_MOST_BYTES_OF_WINDOWS = 2**32


@dataclass
class Forecasting:
    """`options` are those of `regular_series`."""

    time: SeriesTimeSet
    groups: Groups
    horizon: int
    level: float
    seed: int
    totals: bool
    options: dict[str, Any]

    def ahead(self, value: np.ndarray) -> list[dict[str, Any]]:
        """The columns of the one forecast, if any series is long enough."""
        found = regular_series(value, self.time, self.groups, horizon=self.horizon, **self.options)
        if found is None:
            return []
        is_closed = np.zeros(found.places_ahead.shape, bool)
        if features := self.options["features"]:
            rows = planned_rows(found)
            refuse_bad_plan(found, rows, self.time, features, self.options["series"])
            is_closed = rows < 0
        return [self._forecast(found, {}, is_closed).columns(self.options["series"], {})]

    def _forecast(self, found: RegularSeries, numbers: dict[str, np.ndarray], is_closed: np.ndarray) -> ForecastRows:
        from duckmine.kernels.time_series.effects import effects_of
        from duckmine.kernels.time_series.outlook import forecast_panel

        effects = effects_of(found.panel) if self.totals else None
        bands = forecast_panel(found.panel, self.level, self.seed, effects)[
            :, found.panel.in_future(found.places_ahead)
        ]
        if found.is_new.any():
            bands = _as_wide_as_the_pool(found, bands, self.level)
        return ForecastRows(found, bands, numbers, is_closed, effects)

    def windows(self, value: np.ndarray, count: int) -> list[dict[str, Any]]:
        """The columns of each window's forecast, earliest first. Each is made anew, with the later values hidden."""
        rows = sorted_rows(value, self.time, self.groups, self.options["series"], self.options["features"] is not None)
        plain = self.options | {"features": None, "holidays": None}
        whole = regular_series(value, self.time, self.groups, rows=rows, **plain)
        if whole is None:
            return []
        cutoffs = self._cutoffs(whole, count)
        result_rows = len(cutoffs) * self.horizon * len(whole.panel)
        require_memory(150 * result_rows, f"a result of {result_rows:,} rows", "lower windows or horizon")
        window = partial(self._window, value, rows, whole)
        at_once = threads_that_fit(len(whole.panel.values) * _WINDOW_BYTES_A_PLACE, _MOST_BYTES_OF_WINDOWS)
        return [columns for columns in map_at_once(at_once, window, cutoffs) if columns]

    def _window(self, value: np.ndarray, rows: SortedRows, whole: RegularSeries, cutoffs: np.ndarray) -> dict[str, Any]:
        known = np.where(self.time.ticks <= np.repeat(cutoffs, self.groups.sizes), value, np.nan)
        time = self.time
        if time.of_table is not None:
            earlier = time.of_table[time.of_table <= cutoffs.max()]
            time = replace(time, of_table=earlier if len(earlier) else None)
        found = regular_series(known, time, self.groups, horizon=self.horizon, rows=rows, **self.options)
        if found is None:
            return {}
        numbers = {"actual": _actual(found, whole), "naive": _naive(found)}
        forecast = self._forecast(found, numbers, self._unjudged(found))
        return forecast.columns(self.options["series"], {"cutoff": cutoffs[found.groups]})

    def _unjudged(self, found: RegularSeries) -> np.ndarray:
        """Gives the steps of a window that get no forecast. Leaving out those that sold nothing would flatter it."""
        is_new = np.broadcast_to(found.is_new[:, None], found.places_ahead.shape)
        if not self.options["features"]:
            return is_new  # with no plan for it, a series that began after the cutoff was not known then
        has_no_row = planned_rows(found) < 0
        if self.options["absent"] == "zero":
            return is_new & np.logical_and.accumulate(has_no_row, axis=1)
        return has_no_row

    def _cutoffs(self, whole: RegularSeries, count: int) -> list[np.ndarray]:
        """For each window and group, the last time with a value that lies `horizon` open steps before the next."""
        timeline, opening = whole.timeline, whole.timeline.opening
        clocks = np.arange(len(timeline.rows))
        numbers = opening.open_before(timeline.rows.spread(clocks), timeline.places)
        last, cutoffs = timeline.rows.starts[1:] - 1, []
        for window in range(count):
            is_early = numbers <= timeline.rows.spread(numbers[last] - self.horizon)
            early = timeline.rows.count(is_early)
            if not self.groups.grouped and early[0] < 2:
                raise _too_short(count, self.horizon, window)
            if early.max() < 2:
                break
            last = timeline.rows.starts[:-1] + np.maximum(early - 1, 0)
            ticks = np.where(early < 2, np.iinfo(np.int64).min, timeline.times_at(clocks, timeline.places[last]))
            cutoffs.append(np.full(len(self.groups), np.iinfo(np.int64).min))
            cutoffs[-1][whole.groups] = ticks[whole.clocks]
        return cutoffs[::-1]


def _as_wide_as_the_pool(found: RegularSeries, bands: np.ndarray, level: float) -> np.ndarray:
    """A series with no value yet may turn out like any other of its pool."""
    pools, others = found.panel.pool_runs, np.where(found.is_new[:, None], np.nan, bands).mean(axis=2)
    lowest = pools.spread(pools.quantile(others[1], (1 - level) / 2))[found.is_new, None]
    highest = -pools.spread(pools.quantile(-others[2], (1 - level) / 2))[found.is_new, None]
    bands[1, found.is_new] = np.minimum(bands[1, found.is_new], lowest)
    bands[2, found.is_new] = np.maximum(bands[2, found.is_new], highest)
    return bands


def _too_short(count: int, horizon: int, possible: int) -> UserError:
    remedy = "lower windows or horizon" if possible else "lower horizon"
    return UserError(
        f"the series is too short for {count:,} windows of {horizon:,} steps and two values before them; {remedy}"
    )


def _actual(found: RegularSeries, whole: RegularSeries) -> np.ndarray:
    """The values that came at the times ahead. Series of the two are matched by their first rows."""
    own, known = (each.sorted.order[each.sorted.runs.starts[:-1]] for each in (found, whole))
    by_row = np.argsort(known)
    series = by_row[known.searchsorted(own, sorter=by_row)][:, None]
    clocks = np.broadcast_to(whole.clocks[series], found.times_ahead.shape)
    steps = whole.timeline.places_at(clocks, found.times_ahead) - whole.panel.first_places[series]
    is_known = (steps >= 0) & (steps < whole.panel.grid.lengths[series]) & ~whole.is_new[series]
    return np.where(is_known, whole.panel.values[whole.panel.grid.starts[series] + steps * is_known], np.nan)


def _naive(found: RegularSeries) -> np.ndarray:
    """The latest value at the same time of the shortest cycle, or else the last value."""
    panel = found.panel
    starts = panel.grid.starts[:-1, None]
    last = starts + panel.grid.lengths[:, None] - 1
    periods = np.maximum(panel.cycles[:, :1], 1)
    places = last - (last - found.places_ahead) % periods
    while (is_missing := (places >= starts) & np.isnan(panel.values[places.clip(0)])).any():
        places = places - periods * is_missing
    return np.where(found.is_new[:, None], np.nan, panel.values[np.where(places >= starts, places, last)])

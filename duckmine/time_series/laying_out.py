"""A panel with its ties to the rows, and how their values, features and holidays get to its places."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from duckmine.encode.feature_set import FeatureSet
from duckmine.runtime.errors import UserError
from duckmine.runtime.job import require_memory
from duckmine.runtime.lazy import np
from duckmine.time_series.holiday_labels import holiday_labels
from duckmine.time_series.moments import SortedRows
from duckmine.time_series.steps import HALF_MONTH
from duckmine.time_series.timeline import Timeline

if TYPE_CHECKING:
    from duckmine.kernels.time_series.panel import Panel


@dataclass
class RegularSeries:
    """The `panel`, and what ties it to the body's rows. Each series keeps to one of the timeline's `clocks`.

    The rows `sorted.order` lie at the panel's `places`, or at -1 if beyond them. A series that `is_new` has rows but
    no value yet, and starts from a made-up one. `times_ahead` and `places_ahead` have a row for each series.
    """

    panel: Panel
    timeline: Timeline
    clocks: np.ndarray
    sorted: SortedRows
    places: np.ndarray
    is_new: np.ndarray
    times_ahead: np.ndarray
    places_ahead: np.ndarray

    @property
    def groups(self) -> np.ndarray:
        """The index of each series' group."""
        return self.sorted.groups

    def times_at(self, places: np.ndarray) -> np.ndarray:
        """The ticks of those places of the panel's past, for a result of the type `Like("time")`."""
        series = self.panel.grid.starts.searchsorted(places, "right") - 1
        on_clock = places - self.panel.grid.starts[series] + self.panel.first_places[series]
        return self.timeline.times_at(self.clocks[series], on_clock)

    def by_row(self, by_place: np.ndarray, count: int) -> np.ndarray:
        """For each of the body's `count` rows, the number at its place, or NaN."""
        found = np.full(count, np.nan)
        found[self.sorted.order] = np.where(self.places >= 0, by_place[self.places], np.nan)
        return found


def lay_out_values(found: RegularSeries, values: np.ndarray, absent_is_zero: bool) -> None:
    panel, starts, opening = found.panel, found.sorted.runs.starts, found.timeline.opening

    def lay_out(part: Panel, series: slice) -> None:
        grid, rows = part.grid, slice(starts[series.start], starts[series.stop])
        steps = grid.steps()
        if absent_is_zero:
            is_open = opening.at(grid.spread(found.clocks[series]), steps + grid.spread(part.first_places))
            part.values[is_open & (steps < grid.spread(grid.lengths))] = 0
        is_placed = found.places[rows] >= 0
        panel.values[found.places[rows][is_placed]] = values[rows][is_placed]
        grid.lengths[:] = grid.fold(np.maximum, steps * (part.values == part.values)) + 1

    panel.each_block(lay_out)
    if found.is_new.any():
        latest, pools = panel.values[panel.grid.starts[:-1] + panel.grid.lengths - 1], panel.pool_runs
        usual = pools.spread(pools.mean(latest))
        panel.values[panel.grid.starts[:-1][found.is_new]] = usual[found.is_new]


def lay_out_features(found: RegularSeries, features: FeatureSet) -> None:
    from duckmine.kernels.time_series.windows import fill_missing

    panel, starts = found.panel, found.sorted.runs.starts
    largest = np.fmax(np.fmax.reduce(features.values, initial=0), -np.fmin.reduce(features.values, initial=0))
    for index in np.flatnonzero((largest > 1e30) | ((largest > 0) & (largest < 1e-30))):
        raise UserError(f"the values of column {features.names[index]!r} are too large or too small; rescale them")
    panel.features = np.full((len(features.names), len(panel.values)), np.nan, np.float32)

    def lay_out(part: Panel, series: slice) -> None:
        rows = slice(starts[series.start], starts[series.stop])
        is_placed = found.places[rows] >= 0
        own = features.values.take(found.sorted.order[rows][is_placed], axis=0)
        panel.features[:, found.places[rows][is_placed]] = own.T
        for row in part.features:
            past = np.where(part.values == part.values, row, np.nan)
            has_past = part.grid.spread(part.grid.count(past == past) > 0)
            fill_missing(row, part.grid.starts, part.grid.quantile(np.where(has_past, past, row), 0.5))

    panel.each_block(lay_out)


def lay_out_holidays(found: RegularSeries, place: str) -> None:
    """The labels are worked out once for each day and length of step."""
    panel = found.panel
    low = int(panel.first_days.min()) - 1
    days = np.arange(low, int((panel.first_days + panel.grid.sizes * panel.steps).max()) + 2)
    require_memory(100 * len(days), f"the holidays of {len(days):,} days", "lower horizon")
    steps, kinds = np.unique(np.maximum(panel.steps, 1), return_inverse=True)
    labels = np.array([holiday_labels(place, days, step) for step in steps])
    panel.holidays = np.empty(len(panel.values), np.int32)
    is_by_calendar = found.timeline.steps.ticks[found.clocks] % HALF_MONTH == 0

    def lay_out(part: Panel, series: slice) -> None:
        grid = part.grid
        own = np.floor(grid.spread(part.first_days) + grid.steps() * grid.spread(part.steps) + 1e-7).astype(np.int64)
        if is_by_calendar[series].any():
            own = np.where(grid.spread(is_by_calendar[series] & (part.steps > 20)), _month_starts(part), own)
        assert part.holidays is not None
        part.holidays[:] = labels[grid.spread(kinds[series]), (own - low).clip(0, len(days) - 1)]

    panel.each_block(lay_out)


def _month_starts(part: Panel) -> np.ndarray:
    """A step of months covers the month that its time lies in, whether that is its first day or its last."""
    grid = part.grid
    firsts = np.rint(part.first_days - part.first_places * part.steps).astype("datetime64[D]").astype("datetime64[M]")
    months = (grid.steps() + grid.spread(part.first_places)) * grid.spread(np.rint(part.steps / 30.44).astype(np.int64))
    return (grid.spread(firsts) + months).astype("datetime64[D]").astype(np.int64)

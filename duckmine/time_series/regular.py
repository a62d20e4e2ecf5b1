"""Makes regular series of a body's rows: a place for every step, with its value, its features and its holiday."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from duckmine.encode.feature_set import FeatureSet
from duckmine.encode.groups import Groups
from duckmine.encode.times import DAY
from duckmine.runtime.errors import TooFewRows, UserError
from duckmine.runtime.job import checkpoint, require_memory
from duckmine.runtime.lazy import np
from duckmine.time_series.holiday_labels import holiday_labels
from duckmine.time_series.inputs import KeySet, SeriesTimeSet
from duckmine.time_series.moments import SortedRows, place_rows, sorted_rows
from duckmine.time_series.steps import HALF_MONTH
from duckmine.time_series.timeline import Timeline

if TYPE_CHECKING:
    from duckmine.kernels.time_series.panel import Panel

_AMBIGUOUS_SHARE = 0.1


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


def regular_series(
    value: np.ndarray,
    time: SeriesTimeSet,
    groups: Groups,
    *,
    fewest: int = 2,
    horizon: int = 0,
    period: list[float] | None = None,
    features: FeatureSet | None = None,
    holidays: str | None = None,
    absent: str | None = None,
    series: KeySet | None = None,
    rows: SortedRows | None = None,
) -> RegularSeries | None:
    """The series of the groups that have values at `fewest` times, each with `horizon` open steps to come.

    It is None if no group has. `rows` spare the sorting, for a second call on the same times.
    """
    from duckmine.kernels.time_series.grid import Grid, runs_of
    from duckmine.kernels.time_series.panel import BYTES_PER_PLACE, Panel

    has_one_clock = absent == "zero" and groups.grouped
    rows = rows or sorted_rows(value, time, groups, series, features is not None)
    rows = rows.only(_are_long_enough(rows, value, time, groups, fewest, has_one_clock))
    if not len(rows.order):
        return None
    pools = np.unique(rows.groups, return_inverse=True)[1]
    clocks = 0 * pools if has_one_clock else pools
    values = value[rows.order]
    timeline, places = place_rows(rows, clocks, values, time, has_one_clock)
    checkpoint()

    has_value, ends = values == values, timeline.lengths[clocks]
    firsts = rows.runs.fold(np.minimum, np.where(has_value, places, np.iinfo(np.int64).max))
    is_new = firsts >= ends
    firsts = np.minimum(firsts, ends - 1)
    if absent is None:
        _refuse_ambiguity(timeline, clocks, rows, values, places, firsts)
    times_ahead = places_ahead = np.zeros((len(clocks), 0), np.int64)
    if horizon:
        require_memory(100 * horizon * len(clocks), f"a result of {horizon * len(clocks):,} rows", "lower horizon")
        times_ahead, places_ahead = (each[clocks] for each in timeline.future(horizon))
    sizes = np.maximum(ends, places_ahead.max(axis=1, initial=0) + 1) - firsts
    remedy = f"look for a wrong time in column {time.column.name!r}, use a longer step"
    require_memory(float(sizes.max()) * BYTES_PER_PLACE, f"a series of {sizes.max():,} steps", remedy)
    width = features.values.shape[1] if features else 0
    require_memory(sizes.sum(dtype=float) * (24 + 4 * width), f"series of {sizes.sum():,} steps in all", remedy)

    grid = Grid(runs_of(sizes).starts, ends - firsts, timeline.origins(clocks, firsts))
    places = places + rows.runs.spread(grid.starts[:-1] - firsts)
    places[places < rows.runs.spread(grid.starts[:-1])] = -1
    places[places >= rows.runs.spread(grid.starts[1:])] = -1
    steps = timeline.steps.ticks[clocks] / DAY * time.column.is_moment
    panel = Panel(
        grid=grid,
        values=np.full(grid.starts[-1], np.nan),
        features=np.empty((0, grid.starts[-1]), np.float32),
        holidays=None,
        levels=np.array([len(each or ()) for each in features.levels] if features else [], np.int64),
        periods=timeline.candidates().of(clocks) if period is None else timeline.periods(period)[clocks],
        cycles=timeline.cycles(period)[clocks],
        steps=steps,
        first_days=timeline.first_days[clocks] + firsts * steps,
        first_places=firsts,
        pools=pools,
    )
    places_ahead = places_ahead + (grid.starts[:-1] - firsts)[:, None]
    found = RegularSeries(panel, timeline, clocks, rows, places, is_new, times_ahead, places_ahead)
    _lay_out_values(found, values, absent == "zero")
    if features:
        _lay_out_features(found, features)
    if holidays:
        _lay_out_holidays(found, holidays)
    return found


def _are_long_enough(
    rows: SortedRows, value: np.ndarray, time: SeriesTimeSet, groups: Groups, fewest: int, has_one_clock: bool
) -> np.ndarray:
    """For each series. Related ones stand or fall with their group, whose clock needs two times."""
    has_value = (value == value)[rows.order]
    counts = rows.runs.count(has_value)
    if rows.are_related or has_one_clock:
        ticks = np.where(value == value, time.ticks, np.iinfo(np.int64).min)
        lasts = np.maximum.reduceat(ticks, groups.offsets[:-1])
        ticks[value != value] = np.iinfo(np.int64).max
        firsts = np.minimum.reduceat(ticks, groups.offsets[:-1])
        counts = np.bincount(rows.groups, counts, len(groups)).astype(np.int64)
        if has_one_clock and time.of_table is not None:
            counts = (len(time.of_table) - time.of_table.searchsorted(firsts)) * (counts > 0)
        else:
            counts = np.where(firsts < lasts, counts, np.minimum(counts, 1))
        counts = counts[rows.groups]
    if not groups.grouped and counts[0] < fewest:
        raise TooFewRows(fewest, int(counts[0]), "a series")
    return counts >= fewest


def _refuse_ambiguity(
    timeline: Timeline, clocks: np.ndarray, rows: SortedRows, values: np.ndarray, places: np.ndarray, firsts: np.ndarray
) -> None:
    """A table of sales has no row for a day without any, and a table of readings none for a day unknown."""
    if np.fmin.reduce(values) <= 0:
        return
    ends, opening = timeline.lengths[clocks], timeline.opening
    steps = (opening.open_before(clocks, ends) - opening.open_before(clocks, firsts)).sum(dtype=float)
    is_counted = (places >= rows.runs.spread(firsts)) & (places < rows.runs.spread(ends))
    share = 1 - np.count_nonzero(is_counted) / max(steps, 1)
    if share > _AMBIGUOUS_SHARE + 1e-9 and steps < 1e12:
        raise UserError(
            f"{share:.0%} of the steps in column {timeline.times.column.name!r} have no row, and no value is 0; "
            "say what that means with absent := 'zero', as for sales, or absent := 'unknown'"
        )


def _lay_out_values(found: RegularSeries, values: np.ndarray, absent_is_zero: bool) -> None:
    from duckmine.kernels.time_series.panel import Panel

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


def _lay_out_features(found: RegularSeries, features: FeatureSet) -> None:
    from duckmine.kernels.time_series.panel import Panel
    from duckmine.kernels.time_series.windows import fill_missing

    panel, starts = found.panel, found.sorted.runs.starts
    largest = np.fmax(np.fmax.reduce(features.values, initial=0), -np.fmin.reduce(features.values, initial=0))
    for index in np.flatnonzero(largest > 1e30):
        raise UserError(f"the values of column {features.names[index]!r} are too large; rescale them")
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


def _lay_out_holidays(found: RegularSeries, place: str) -> None:
    """The labels are worked out once for each day and length of step."""
    from duckmine.kernels.time_series.panel import Panel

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

"""Makes regular series of a body's rows: a place for every step, with its value, its features and its holiday."""

from __future__ import annotations

from duckmine.encode.feature_set import FeatureSet
from duckmine.encode.groups import Groups
from duckmine.encode.times import DAY
from duckmine.runtime.errors import TooFewRows, UserError
from duckmine.runtime.job import checkpoint, require_memory
from duckmine.runtime.lazy import np
from duckmine.time_series.laying_out import RegularSeries, lay_out_features, lay_out_holidays, lay_out_values
from duckmine.time_series.moments import SortedRows, place_rows, sorted_rows
from duckmine.time_series.series_inputs import Absences, KeySet, SeriesTimeSet
from duckmine.time_series.timeline import Timeline

_AMBIGUOUS_SHARE = 0.1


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
        _refuse_ambiguity(timeline, clocks, rows, values, places, firsts, time.absences)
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
    lay_out_values(found, values, absent == "zero")
    if features:
        lay_out_features(found, features)
    if holidays:
        lay_out_holidays(found, holidays)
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
    timeline: Timeline,
    clocks: np.ndarray,
    rows: SortedRows,
    values: np.ndarray,
    places: np.ndarray,
    firsts: np.ndarray,
    table: Absences | None,
) -> None:
    """A table of sales has no row for a day without any, and a table of readings none for a day unknown.

    A body may get only some of the groups, so each is judged by its own rows and by what is known of the whole `table`.
    Gaps of its own are let pass if they are rare in the table, but not those that the table's times have too.
    """
    if (table.lowest if table else np.fmin.reduce(values)) <= 0:
        return
    ends, opening = timeline.lengths[clocks], timeline.opening
    steps = np.bincount(clocks, opening.open_before(clocks, ends) - opening.open_before(clocks, firsts))
    is_counted = (places >= rows.runs.spread(firsts)) & (places < rows.runs.spread(ends))
    present = np.bincount(clocks, rows.runs.count(is_counted))
    shares = np.where(steps < 1e12, 1 - present / np.maximum(steps, 1), 0)
    if table and table.share <= _AMBIGUOUS_SHARE + 1e-9:
        shares *= present >= (1 - _AMBIGUOUS_SHARE) * table.times * np.bincount(clocks)
    if (share := shares.max()) > _AMBIGUOUS_SHARE + 1e-9:
        where = " of a group" if table else ""
        raise UserError(
            f"{share:.0%} of the steps{where} in column {timeline.times.column.name!r} have no row, and no value is 0; "
            "say what that means with absent := 'zero', as for sales, or absent := 'unknown'"
        )

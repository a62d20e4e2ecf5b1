"""The start of an event in a series, and the rows that `impact` gives from there."""

from __future__ import annotations

from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, NamedTuple

from duckmine.encode.arrow import Columns
from duckmine.encode.groups import Groups
from duckmine.encode.times import has_zone
from duckmine.plan.call import Call, Kind
from duckmine.plan.kinds import Number, wrong
from duckmine.plan.schema import Column
from duckmine.runtime.errors import TooFewRows, UserError
from duckmine.runtime.job import checkpoint, current_job, require_memory
from duckmine.runtime.lazy import np
from duckmine.time_series.regular import RegularSeries
from duckmine.time_series.series_inputs import SeriesTimeSet

FEWEST_BEFORE = 12
EFFECTS = ["actual", "expected", "lower", "upper", "effect", "total_effect", "total_lower", "total_upper"]
_PLACES_AT_ONCE = 2**21
_BYTES_PER_PLACE = 150


class StartTime(NamedTuple):
    """`ticks` are as those of a `TimeSet`. If it `is_local`, they are by the clock of the connection's time zone."""

    ticks: int
    is_local: bool


class _EventStart(Kind):
    def check(self, name: str, value: Any, call: Call) -> StartTime:
        column = call.table.find(str(call.values["time"])) or Column("", "DATE")
        if not column.is_moment:
            whole = Number(f"a whole number, as the times in column {column.name!r} are", whole=True)
            return StartTime(int(whole.check(name, value, call)), False)
        try:
            moment = datetime.fromisoformat(value)
        except (TypeError, ValueError):
            raise wrong(name, "a date or timestamp, such as DATE '2026-06-01'", value) from None
        is_local = has_zone(column) and moment.tzinfo is None
        # A zone in the start does not move it among times that have none.
        moment = moment if has_zone(column) and moment.tzinfo else moment.replace(tzinfo=UTC)
        return StartTime((moment - datetime(1970, 1, 1, tzinfo=UTC)) // timedelta(microseconds=1), is_local)


Start = Annotated[StartTime, _EventStart()]


def impacts(found: RegularSeries, time: SeriesTimeSet, groups: Groups, start: StartTime, level: float) -> list[Columns]:
    """The result in pieces, for the series that have enough values before the start, and one from it on."""
    from duckmine.kernels.experiments.counterfactuals import PLACEBOS

    panel = found.panel
    grid = panel.grid
    times = found.times_at(np.arange(len(panel.values)))
    ticks = time.clocks.local_times(times) if start.is_local and time.clocks else times
    is_before = ticks < start.ticks
    events = grid.count(is_before)
    history = grid.count(is_before & (panel.values == panel.values))
    # A start between two steps may lie inside the earlier one, which then holds some of the effect.
    is_split = is_before & np.roll(ticks > start.ticks, -1) & (grid.steps() < grid.spread(grid.lengths - 1))
    found = replace(found, panel=replace(panel, values=np.where(is_split, np.nan, panel.values)))
    if not groups.grouped and history[0] < FEWEST_BEFORE:
        raise TooFewRows(FEWEST_BEFORE, int(history[0]), "telling what was to be expected", "values before start")
    if (events >= grid.lengths).all() and (history >= FEWEST_BEFORE).any():
        last = time.shown(times[grid.starts[:-1] + grid.lengths - 1].max())
        raise UserError(f"start lies after the last value, which is at {last}; give the event's first step")

    series = np.flatnonzero((history >= FEWEST_BEFORE) & (events < grid.lengths))
    longest = int(grid.lengths[series].max(initial=1))
    needed = longest * (PLACEBOS + 1) * (_BYTES_PER_PLACE + 4 * len(panel.features))
    require_memory(needed, f"the placebos of a series of {longest:,} steps", "use a longer step or less history")
    at_once = max(min(_PLACES_AT_ONCE // (longest * PLACEBOS), current_job().memory_limit // (2 * needed)), 1)
    pieces = []
    for first in range(0, len(series), at_once):
        checkpoint(first, len(series))
        own = series[first : first + at_once]
        pieces.append(_rows_of(found, times, own, events[own], level))
    return pieces


def _rows_of(found: RegularSeries, times: np.ndarray, series: np.ndarray, events: np.ndarray, level: float) -> Columns:
    """Steps on which a series is closed, such as Sundays, get no row."""
    from duckmine.kernels.experiments.counterfactuals import counterfactual

    panel = found.panel
    paths = counterfactual(panel, series, events, level)
    members, ahead = np.nonzero(paths.expected == paths.expected)
    owners = series[members]
    steps = events[members] + ahead
    is_open = found.timeline.opening.at(found.clocks[owners], steps + panel.first_places[owners])
    is_shown = is_open | ~np.isnan(paths.actual[members, ahead])
    actual, expected, lower, upper, totals, margins = (each[members, ahead][is_shown] for each in paths)
    figures = actual, expected, lower, upper, actual - expected, totals, totals - margins, totals + margins
    places = (panel.grid.starts[owners] + steps)[is_shown]
    return {"time": times[places], **dict(zip(EFFECTS, figures, strict=True)), "group": found.groups[owners[is_shown]]}

"""Runs the kernels on blocks of whole series, each small enough to stay in a core's cache."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from duckmine.encode.groups import Groups
from duckmine.encode.times import TimeSet
from duckmine.runtime.job import current_job, require_memory
from duckmine.runtime.lazy import np
from duckmine.runtime.threads import parallel_map
from duckmine.time_series.steps import refuse_dates_as_numbers
from duckmine.time_series.timeline import Timeline, in_time_order, timeline_of

if TYPE_CHECKING:
    from duckmine.kernels.time_series.grid import Grid
    from duckmine.kernels.time_series.periods import CandidatePeriods

_BLOCK_PLACES = 2**16
_BYTES_PER_PLACE = 400


@dataclass
class Block:
    """The `series` of a timeline, whose `rows` lie at the `places` of the grid. The others' `values` are NaN."""

    series: slice
    rows: np.ndarray
    places: np.ndarray
    grid: Grid
    values: np.ndarray
    periods: np.ndarray | CandidatePeriods


def usable_timeline(
    values: np.ndarray, times: TimeSet, groups: Groups, needed: int
) -> tuple[np.ndarray, Timeline | None]:
    """The groups that have `needed` rows, and their timeline if there are any."""
    from duckmine.kernels.time_series.grid import SeriesRuns, runs_of

    refuse_dates_as_numbers(times)
    order = in_time_order(times, SeriesRuns(groups.offsets))
    is_long = groups.require(needed, "a series")
    if not is_long.all():
        order = order[np.repeat(is_long, groups.sizes)]
    timeline = timeline_of(times, values, runs_of(groups.sizes[is_long]), order) if len(order) else None
    return np.flatnonzero(is_long), timeline


def each_block(
    work: Callable[[Block], Any], timeline: Timeline, values: np.ndarray, given: list[float] | None, sizes: np.ndarray
) -> list[Any]:
    """`sizes` are the places that each series needs, with those in the future. `given` are the user's periods."""
    from duckmine.kernels.time_series.grid import Grid, runs_of
    from duckmine.kernels.time_series.periods import CandidatePeriods

    periods = timeline.candidates() if given is None else timeline.periods(given)
    longest, starts = int(sizes.max()), timeline.rows.starts
    remedy = f"look for a wrong time in column {timeline.times.column.name!r}, use a longer step"
    require_memory(longest * _BYTES_PER_PLACE, f"a series of {longest:,} steps", remedy)

    def run(bounds: tuple[int, int]) -> Any:
        series, rows = slice(*bounds), slice(starts[bounds[0]], starts[bounds[1]])
        grid = Grid(runs_of(sizes[series]).starts, timeline.lengths[series], timeline.origins[series])
        places = timeline.places[rows] + np.repeat(grid.starts[:-1], timeline.rows.sizes[series])
        laid_out = np.full(grid.starts[-1], np.nan)
        laid_out[places] = values[timeline.order[rows]]
        own = (
            CandidatePeriods(*(each[series] for each in periods))
            if isinstance(periods, CandidatePeriods)
            else periods[series]
        )
        return work(Block(series, timeline.order[rows], places, grid, laid_out, own))

    firsts = np.flatnonzero(np.diff((sizes.cumsum() - sizes) // _BLOCK_PLACES, prepend=-1)).tolist()
    blocks, job = list(pairwise([*firsts, len(sizes)])), current_job()
    fit_side_by_side = (longest + _BLOCK_PLACES) * _BYTES_PER_PLACE * job.threads <= job.memory_limit
    return parallel_map(run, blocks) if fit_side_by_side else list(map(run, blocks))

"""Sorts rows into series, and finds the clock that each series keeps to. Related series share one."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from duckmine.encode.groups import Groups
from duckmine.runtime.errors import UserError
from duckmine.runtime.job import checkpoint
from duckmine.runtime.lazy import np, pa, pc
from duckmine.time_series.series_inputs import KeySet, SeriesTimeSet
from duckmine.time_series.steps import refuse_dates_as_numbers
from duckmine.time_series.timeline import Timeline, timeline_of

if TYPE_CHECKING:
    from duckmine.kernels.time_series.grid import SeriesRuns


@dataclass
class SortedRows:
    """The body's rows in `order`, series after series and in time, with the group of each series.

    `are_related` says whether the series of a group share a clock and learn from each other.
    """

    order: np.ndarray
    runs: SeriesRuns
    groups: np.ndarray
    are_related: bool

    def only(self, is_kept: np.ndarray) -> SortedRows:
        """Those of the series."""
        from duckmine.kernels.time_series.grid import runs_of

        if is_kept.all():
            return self
        order = self.order[self.runs.spread(is_kept)]
        return replace(self, order=order, runs=runs_of(self.runs.sizes[is_kept]), groups=self.groups[is_kept])


def sorted_rows(
    values: np.ndarray, times: SeriesTimeSet, groups: Groups, keys: KeySet | None, has_features: bool
) -> SortedRows:
    """A time that comes twice in a series is refused, unless the second row says nothing."""
    from duckmine.kernels.space.pair_keys import pair_keys
    from duckmine.kernels.time_series.grid import runs_of

    refuse_dates_as_numbers(times)
    series = np.repeat(np.arange(len(groups), dtype=np.int32), groups.sizes)
    for labels in keys.columns if keys else ():
        checkpoint()
        series = _ranks(pair_keys(series, labels.codes.view(np.uint32).clip(0, len(labels.levels))))[0]
    ranks = pair_keys(series, times.ticks)
    if (ranks[1:] > ranks[:-1]).all():
        order = np.arange(len(ranks))
    else:
        order = np.argsort(ranks)
        ranks.sort()
        if (ranks[1:] == ranks[:-1]).any():
            order = _without_repeats(order, ranks, values, times, has_features)
            return _with_groups(order, runs_of(np.bincount(series[order])), groups, keys)
    return _with_groups(order, runs_of(np.bincount(series)), groups, keys)


def _with_groups(order: np.ndarray, runs: SeriesRuns, groups: Groups, keys: KeySet | None) -> SortedRows:
    return SortedRows(order, runs, groups.offsets.searchsorted(order[runs.starts[:-1]], "right") - 1, keys is not None)


def _without_repeats(
    order: np.ndarray, ranks: np.ndarray, values: np.ndarray, times: SeriesTimeSet, has_features: bool
) -> np.ndarray:
    """A plan may begin before the values end. Its rows for those times are passed over."""
    order = order[np.lexsort([np.isnan(values[order]), ranks])]
    is_repeat, is_missing = np.append(False, ranks[1:] == ranks[:-1]), np.isnan(values[order])
    is_wrong = is_repeat & (~is_missing | (np.roll(is_missing, 1) & has_features))
    if is_wrong.any():
        raise UserError(
            f"column {times.column.name!r} has the time {times.shown(times.ticks[order[is_wrong]].min())} more than "
            "once in a series; make one row for each time with GROUP BY, or name the columns that tell series "
            "apart in by, or to forecast them together, in series"
        )
    return order[~is_repeat]


def _ranks(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each number's place among the distinct ones, and those in order. Hashing is quicker than sorting them all."""
    encoded = pc.dictionary_encode(pa.array(numbers))
    distinct, ranks = np.unique(encoded.dictionary.to_numpy(), return_inverse=True)
    return ranks.astype(np.int32)[encoded.indices.to_numpy()], distinct


def place_rows(
    rows: SortedRows, clocks: np.ndarray, values: np.ndarray, times: SeriesTimeSet, with_table: bool
) -> tuple[Timeline, np.ndarray]:
    """The timeline of the clocks, which only times with a value make, and each row's place on its series' clock.

    `values` are in the rows' order. `with_table` gives the only clock all times of the table.
    """
    from duckmine.kernels.time_series.grid import runs_of

    has_value, ticks = values == values, times.ticks[rows.order]
    moments: np.ndarray | slice = slice(None)
    if rows.are_related or with_table:
        moments, owners, ticks = _distinct_moments(rows.runs, clocks, ticks, times.of_table if with_table else None)
        counts = np.bincount(moments[has_value], minlength=len(ticks))
        values = (
            np.bincount(moments, np.nan_to_num(values), len(ticks)) / counts.clip(1) if times.clocks else 0.0 * counts
        )
        has_value = np.isin(ticks, times.of_table) if with_table and times.of_table is not None else counts > 0
    else:
        owners = rows.runs.spread(clocks)
    if has_value.all():
        timeline = timeline_of(replace(times, ticks=ticks), values, runs_of(np.bincount(owners)))
        return timeline, timeline.places[moments]
    known = replace(times, ticks=ticks[has_value])
    timeline = timeline_of(known, values[has_value], runs_of(np.bincount(owners[has_value])))
    places = np.empty(len(ticks), np.int64)
    places[has_value] = timeline.places
    places[~has_value] = timeline.places_at(owners[~has_value], ticks[~has_value])
    return timeline, places[moments]


def _distinct_moments(
    runs: SeriesRuns, clocks: np.ndarray, ticks: np.ndarray, of_table: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's number among the distinct pairs of a clock and a time, and the clock and the time of each pair."""
    moments, distinct = _ranks(ticks)
    if of_table is not None:
        own, distinct = distinct, np.union1d(distinct, of_table)
        moments = distinct.searchsorted(own)[moments]
    if clocks[-1] == 0:
        return moments, np.zeros(len(distinct), np.int64), distinct
    moments, pairs = _ranks(runs.spread(clocks) * len(distinct) + moments)
    return moments, pairs // len(distinct), distinct[pairs % len(distinct)]

"""Regular series with all that is known of their steps, past and to come."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from duckmine.kernels.time_series.breaks import Calendar
from duckmine.kernels.time_series.grid import Grid, SeriesRuns, runs_of
from duckmine.kernels.time_series.periods import CandidatePeriods
from duckmine.runtime.threads import map_at_once, threads_that_fit

Result = TypeVar("Result")

BYTES_PER_PLACE = 400
_BLOCK_PLACES = 2**16

NO_HOLIDAY = -1
HOLIDAY_REACH = 7
OFFSETS = 2 * HOLIDAY_REACH + 1
KINDS_OF_DAY = 4 * OFFSETS
"""A holiday label is its name's number times this, plus the kind of day."""


def holiday_label(name: np.ndarray, is_public: np.ndarray, is_weekend: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """For a step that lies `offset` steps after that holiday."""
    return name * KINDS_OF_DAY + 2 * (is_public * OFFSETS + offset + HOLIDAY_REACH) + is_weekend


@dataclass
class Panel:
    """Series on a grid. The first and the last step of each one's history have a value.

    By place: `values`, with NaN where there is none; a row for each of the `features`, with no NaN; and `holidays`.
    By feature: its `levels`, which is 0 unless it holds the codes of a category.
    By series: its `periods`, given or to be found; the short and the long one of the calendar's `cycles`, or 0; the
    `steps` in days, or 0 for integer times; its local `first_days` since 1970; and the place of its first step on the
    clock of its `pools`. Series of one pool are neighbours, and learn from each other.
    """

    grid: Grid
    values: np.ndarray
    features: np.ndarray
    holidays: np.ndarray | None
    levels: np.ndarray
    periods: np.ndarray | CandidatePeriods
    cycles: np.ndarray
    steps: np.ndarray
    first_days: np.ndarray
    first_places: np.ndarray
    pools: np.ndarray

    def __len__(self) -> int:
        return len(self.grid)

    @property
    def has_inputs(self) -> bool:
        return len(self.features) > 0 or self.holidays is not None

    @property
    def calendar(self) -> Calendar:
        in_a_year = np.where(self.steps > 20, 365.25, 364) / np.maximum(self.steps, 1)
        short, long = self.cycles.T.copy()
        return Calendar(short, long, np.rint(in_a_year).astype(np.int64) * (self.steps >= 1))

    @property
    def pool_runs(self) -> SeriesRuns:
        """The series of each pool."""
        return SeriesRuns(np.append(np.flatnonzero(np.diff(self.pools, prepend=-1)), len(self)))

    @property
    def future(self) -> SeriesRuns:
        """Each series' steps to come, in an array that has only those."""
        return runs_of(self.grid.sizes - self.grid.lengths)

    def in_future(self, places: np.ndarray) -> np.ndarray:
        """For a row of places to come for each series, where they lie in such an array."""
        return places - (self.grid.starts[:-1] + self.grid.lengths - self.future.starts[:-1])[:, None]

    def places_of(self, series: slice) -> slice:
        return slice(self.grid.starts[series.start], self.grid.starts[series.stop])

    def part(self, series: slice) -> Panel:
        """Those series, which share this panel's memory."""
        grid = self.grid
        return self._of(series, self.places_of(series), grid.sizes[series], grid.lengths[series])

    def cut(self, series: np.ndarray, lengths: np.ndarray, horizon: int | np.ndarray) -> Panel:
        """Copies of those series as they stood after `lengths` steps, each with `horizon` steps to come.

        They keep their pools. Their places here are `places_in_cut(series, lengths + horizon)`.
        """
        sizes = lengths + horizon
        cut = self._of(series, self.places_in_cut(series, sizes), sizes, lengths)
        steps = cut.grid.steps()
        cut.values[steps >= cut.grid.spread(lengths)] = np.nan
        cut.grid.lengths = cut.grid.fold(np.maximum, steps * (cut.values == cut.values)) + 1
        return cut

    def latest(self, most: int) -> tuple[Panel, np.ndarray]:
        """Copies of the series with at most so many steps of history, and the places that they have here."""
        steps = self.grid.steps()
        is_start = (self.values == self.values) & (steps >= self.grid.spread(self.grid.lengths - most))
        dropped = self.grid.fold(np.minimum, np.where(is_start, steps, len(steps)))
        places = np.flatnonzero(steps >= self.grid.spread(dropped))
        rest = self._of(np.arange(len(self)), places, self.grid.sizes - dropped, self.grid.lengths - dropped)
        rest.grid.origins += dropped
        rest.first_days += dropped * self.steps
        rest.first_places += dropped
        return rest, places

    def places_in_cut(self, series: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """The first `sizes` places of each of those series."""
        runs = runs_of(sizes)
        return runs.spread(self.grid.starts[series]) + runs.steps()

    def _of(self, series: Any, places: Any, sizes: np.ndarray, lengths: np.ndarray) -> Panel:
        periods = self.periods
        return replace(
            self,
            grid=Grid(runs_of(sizes).starts, lengths, self.grid.origins[series]),
            values=self.values[places],
            features=self.features[:, places],
            holidays=None if self.holidays is None else self.holidays[places],
            periods=periods.of(series) if isinstance(periods, CandidatePeriods) else periods[series],
            cycles=self.cycles[series],
            steps=self.steps[series],
            first_days=self.first_days[series],
            first_places=self.first_places[series],
            pools=self.pools[series],
        )

    def each_block(self, work: Callable[[Panel, slice], Result]) -> list[Result]:
        """`work(part, series)` on all threads, for blocks of whole series that are small enough for a core's cache."""
        firsts = np.flatnonzero(np.diff(self.grid.starts[:-1] // _BLOCK_PLACES, prepend=-1)).tolist()
        blocks = [slice(*bounds) for bounds in pairwise([*firsts, len(self)])]

        def run(series: slice) -> Result:
            return work(self.part(series), series)

        bytes_of_a_block = (int(self.grid.sizes.max()) + _BLOCK_PLACES) * BYTES_PER_PLACE
        return map_at_once(threads_that_fit(bytes_of_a_block), run, blocks)

"""The steps of a week at which a series has no values, such as weekends or a shop's nights."""

from typing import NamedTuple

import numpy as np
from scipy.special import bdtr

from duckmine.kernels.time_series.grid import SeriesRuns, runs_of

_EVIDENCE = 4.0
_LATEST_CYCLES = 12
_CYCLES_FOR_A_STRAY = 8


class Opening(NamedTuple):
    """A flag in `is_open` for each of the `slots` of each series' cycle. A series that cannot close has one slot."""

    slots: SeriesRuns
    is_open: np.ndarray

    @property
    def counts(self) -> np.ndarray:
        return self.slots.count(self.is_open)

    def at(self, series: np.ndarray, places: np.ndarray) -> np.ndarray:
        """Whether those places of those series are open."""
        return self.is_open[self.slots.starts[series] + places % self.slots.sizes[series]]

    def open_before(self, series: np.ndarray, places: np.ndarray) -> np.ndarray:
        """How many open steps come before each of those places."""
        passed, starts = np.append(0, self.is_open.cumsum()), self.slots.starts[series]
        cycles, slots = np.divmod(places, self.slots.sizes[series])
        return cycles * self.counts[series] + passed[starts + slots] - passed[starts]

    def places_of(self, series: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        """The reverse: the open place that has so many open steps before it."""
        if self.is_open.all():
            return numbers
        counts = self.counts
        cycles, ranks = np.divmod(numbers, counts[series])
        slots = np.flatnonzero(self.is_open)[(counts.cumsum() - counts)[series] + ranks] - self.slots.starts[series]
        return cycles * self.slots.sizes[series] + slots


def opening_of(places: np.ndarray, rows: SeriesRuns, cycles: np.ndarray) -> Opening:
    """`places` are the steps of each series' rows. With a cycle of 0, all steps are open.

    A step that had values in both of the last two cycles is open, whatever came before.
    """
    slots = runs_of(np.maximum(cycles, 1))
    if not cycles.any():
        return Opening(slots, np.ones(len(cycles), bool))
    spans = rows.fold(np.maximum, places) + 1
    slot_of_row = rows.spread(slots.starts[:-1]) + places % rows.spread(slots.sizes)
    ages = rows.spread(spans) - places

    def counts_within(steps: np.ndarray) -> np.ndarray:
        return np.bincount(slot_of_row[ages <= rows.spread(steps)], minlength=slots.starts[-1])

    is_closed = np.zeros(slots.starts[-1], bool)
    for steps in (spans, np.minimum(spans, _LATEST_CYCLES * slots.sizes)):
        for strays in (0 * steps, steps // slots.sizes // _CYCLES_FOR_A_STRAY):
            is_closed |= _are_too_empty(counts_within(steps), slots, steps, strays)
    is_closed &= counts_within(2 * slots.sizes) < 2
    return Opening(slots, ~is_closed | slots.spread(slots.count(~is_closed) == 0))


def _are_too_empty(counts: np.ndarray, slots: SeriesRuns, steps: np.ndarray, strays: np.ndarray) -> np.ndarray:
    """The slots with no more than `strays` values, if values that were missing at random would hardly leave so many."""
    is_empty = counts <= slots.spread(strays)
    empty, cycles = slots.count(is_empty), steps / slots.sizes
    filled = np.minimum(slots.fold(np.add, counts) / steps, 1)
    chance = np.where(strays > 0, bdtr(strays, cycles.astype(np.int64), filled), (1 - filled) ** cycles)
    by_chance = slots.sizes * chance + 1e-200
    surprise = empty * np.log(np.maximum(empty, 1) / by_chance) - empty + by_chance
    return is_empty & slots.spread((empty > by_chance) & (surprise > _EVIDENCE))

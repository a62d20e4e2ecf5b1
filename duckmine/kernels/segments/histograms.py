"""A cell for each bin of each feature, and the conditions that pick some of a feature's bins."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline, borrowing_kernel
from duckmine.kernels.compile.vectors import aligned_zeros, load, splat, store
from duckmine.kernels.rules.baskets import positions_by_key
from duckmine.kernels.segments.contrasts import AFTER, BEFORE, CELL, Question, contrast, strength
from duckmine.kernels.space.scattered_rows import prefetch
from duckmine.runtime.threads import parallel_blocks

# A bin alone, or with all bins before it, or with all after it. Bin 0 has the missing values, and only stands alone.
EQUAL, UP_TO, FROM = range(3)

# Times 1, a value and its square, these add up to the cell of one row before, or of one after.
BASIS = np.eye(CELL)[[BEFORE, BEFORE + 1, BEFORE + 2, AFTER, AFTER + 1, AFTER + 2]]
_ROWS_AHEAD = 24


class Condition(NamedTuple):
    feature: int
    kind: int
    bin: int


class BinnedFeature(NamedTuple):
    """Each row's int32 bin, and for each bin which kinds of condition are `allowed`."""

    bins: np.ndarray
    allowed: np.ndarray

    def rows(self, kind: int, bin: int) -> np.ndarray:
        if kind == UP_TO:
            return (self.bins <= bin) & (self.bins > 0)
        return self.bins >= bin if kind == FROM else self.bins == bin

    @property
    def has_cuts(self) -> bool:
        return bool(self.allowed[:, UP_TO:].any())


class RowsByBin(NamedTuple):
    """Bin b of a feature has the rising int32 `rows[starts[b] : starts[b + 1]]`."""

    starts: np.ndarray
    rows: np.ndarray

    @classmethod
    def of(cls, feature: BinnedFeature) -> RowsByBin:
        return cls(*positions_by_key(feature.bins, len(feature.allowed)))

    def rows_in(self, bin: int) -> np.ndarray:
        return self.rows[self.starts[bin] : self.starts[bin + 1]]


@dataclass
class HistogramLayout:
    """In a histogram, cell 0 has all the rows, and the bins of feature f have the cells from `starts[f]` on."""

    features: list[BinnedFeature]
    values: np.ndarray
    is_after: np.ndarray

    @cached_property
    def starts(self) -> np.ndarray:
        return np.cumsum([1, *(len(feature.allowed) for feature in self.features)])

    @cached_property
    def allowed(self) -> np.ndarray:
        return np.concatenate([np.zeros((1, 3), bool), *(feature.allowed for feature in self.features)])

    @cached_property
    def cells(self) -> np.ndarray:
        """Each row's, side by side."""
        cells = np.empty((len(self.values), len(self.features)), np.int32)

        def fill(start: int, stop: int) -> None:
            block = np.array([feature.bins[start:stop] for feature in self.features])
            np.add(block.T, self.starts[:-1].astype(np.int32), out=cells[start:stop])

        parallel_blocks(fill, len(cells), 8192)
        return cells

    def histogram(self, rows: np.ndarray, width: int) -> np.ndarray:
        """That of the int32 `rows`, over the first `width` features."""
        return histogram_of(rows, self.cells, width, self.starts[width], self.values, self.is_after)


def histogram_of(
    rows: np.ndarray, cells: np.ndarray, width: int, size: int, values: np.ndarray, is_after: np.ndarray
) -> np.ndarray:
    """`values` has one for each row, or else each row's own count, sum and sum of squares."""
    histogram = np.zeros((size, CELL)) if len(rows) < 1000 else aligned_zeros((size, CELL))
    add_rows(rows, cells, width, values, is_after, BASIS, histogram)
    return histogram


@borrowing_kernel
def add_rows(
    rows: np.ndarray,
    cells: np.ndarray,
    width: int,
    values: np.ndarray,
    is_after: np.ndarray,
    basis: np.ndarray,
    histogram: np.ndarray,
) -> None:
    """Add the `rows` to their cells of the first `width` features, and put their total in cell 0."""
    everything = splat(0.0)
    for index in range(len(rows)):
        row, coming = np.uint64(rows[index]), rows[min(index + _ROWS_AHEAD, len(rows) - 1)]
        prefetch(values, coming if values.ndim == 1 else 3 * coming)
        prefetch(cells, coming * cells.shape[1])
        prefetch(cells, coming * cells.shape[1] + width - 1)
        side = 3 * CELL * is_after[row]
        if values.ndim == 1:
            value = splat(values[row])
            own = load(basis, side) + value * (load(basis, side + CELL) + value * load(basis, side + 2 * CELL))
        else:
            own = splat(0.0)
            for moment in range(3):
                own += splat(values[row, moment]) * load(basis, side + moment * CELL)
        everything += own
        for feature in range(width):
            place = CELL * cells[row, feature]
            store(histogram, place, load(histogram, place) + own)
    store(histogram, 0, everything)


@borrowing_kernel
def fill_bins(values: np.ndarray, cuts: np.ndarray, bins: np.ndarray) -> None:
    """Bin b + 1 has the values that b cuts do not exceed."""
    for row, value in enumerate(values):
        below = 1
        for index in range(len(cuts)):
            below += cuts[index] <= value
        bins[row] = below if value == value else 0


@borrowing_kernel
def best_refinements(
    histogram: np.ndarray,
    others: np.ndarray,
    everything: np.ndarray,
    starts: np.ndarray,
    allowed: np.ndarray,
    question: Question,
    needed: float,
    scratch: np.ndarray,
    found: np.ndarray,
) -> int:
    """The conditions worth adding to a segment with that `histogram`. Gives how many rows of `found` it has filled.

    Each has the score, the strength and the condition. Of a feature's cuts, only the best in each direction is kept.
    `others` are the segment's histograms with one of its conditions left out: every condition must have the `needed`
    strength among the rows that meet the rest.
    """
    count, part, rest_of_it = 0, scratch[0], scratch[1]
    for feature in range(len(starts) - 1):
        first, stop = starts[feature], starts[feature + 1]
        for kind in range(3):
            best, running = 0.0, splat(0.0)
            for step in range(stop - first - (kind != EQUAL)):
                cell = stop - 1 - step if kind == FROM else first + step + (kind == UP_TO)
                running = load(histogram, cell * CELL) + running * splat(1.0 * (kind != EQUAL))
                if not allowed[cell, kind] or histogram[cell, BEFORE] + histogram[cell, AFTER] == 0:
                    continue
                store(part, 0, running)
                if not _stands_out(part, histogram[0], question, needed):
                    continue
                score, rate, mix, _ = contrast(part, everything, question)
                is_worthy = score > best and strength(rate, mix, question.kind) >= needed
                for other in range(len(others) * is_worthy):
                    _fill_cell(others[other], first, stop, kind, cell, rest_of_it)
                    is_worthy = is_worthy and _stands_out(part, rest_of_it, question, needed)
                if is_worthy:
                    count -= best > 0
                    best = 0.0 if kind == EQUAL else score
                    found[count, 0], found[count, 1] = score, strength(rate, mix, question.kind)
                    found[count, 2], found[count, 3], found[count, 4] = feature, kind, cell - first
                    count += 1
    return count


@borrowing_inline
def _stands_out(part: np.ndarray, whole: np.ndarray, question: Question, needed: float) -> bool:
    _, rate, mix, _ = contrast(part, whole, question)
    return strength(rate, mix, question.kind) >= needed


@borrowing_inline
def _fill_cell(histogram: np.ndarray, first: int, stop: int, kind: int, cell: int, filled: np.ndarray) -> None:
    summed = splat(0.0)
    for each in range(first + 1 if kind == UP_TO else cell, stop if kind == FROM else cell + 1):
        summed += load(histogram, each * CELL)
    store(filled, 0, summed)

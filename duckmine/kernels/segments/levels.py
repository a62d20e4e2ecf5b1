"""Pairs each level of a category with the conditions on other features, in time that follows the level's rows.

A level's rows fill few cells of a category that has thousands. So those cells are found from the rows, and one
histogram serves all levels, as each clears only what it has filled.
"""

from itertools import pairwise

import numpy as np

from duckmine.kernels.compile.decorators import kernel
from duckmine.kernels.compile.vectors import aligned_zeros
from duckmine.kernels.segments.contrasts import CELL, Question
from duckmine.kernels.segments.histograms import (
    BASIS,
    HistogramLayout,
    RowsByBin,
    add_rows,
    best_refinements,
)
from duckmine.runtime.job import checkpoint

_ROWS_AT_ONCE = 2**18


def refinements_of_levels(
    layout: HistogramLayout,
    width: int,
    by_bin: RowsByBin,
    levels: np.ndarray,
    overall: np.ndarray,
    question: Question,
    needed: float,
) -> list[list[float]]:
    """What `best_refinements` finds among the first `width` features for each of the `levels`, with the level last."""
    histogram = aligned_zeros((layout.starts[width], CELL))
    has_cuts = np.array([feature.has_cuts for feature in layout.features[:width]])
    block_starts = np.flatnonzero(np.diff(by_bin.starts[levels] // _ROWS_AT_ONCE, prepend=-1)).tolist()
    of_rows = layout.cells, layout.values, layout.is_after, BASIS
    of_features = layout.starts, layout.allowed, has_cuts
    found = []
    for start, stop in pairwise([*block_starts, len(levels)]):
        checkpoint()
        block = levels[start:stop]
        found += _refine_levels(block, by_bin, *of_rows, *of_features, histogram, overall, question, needed).tolist()
    return found


@kernel
def _refine_levels(
    levels: np.ndarray,
    by_bin: RowsByBin,
    cells: np.ndarray,
    values: np.ndarray,
    is_after: np.ndarray,
    basis: np.ndarray,
    starts: np.ndarray,
    allowed: np.ndarray,
    has_cuts: np.ndarray,
    histogram: np.ndarray,
    overall: np.ndarray,
    question: Question,
    needed: float,
) -> np.ndarray:
    others = overall.reshape((1, *overall.shape))
    everything = overall[0]
    scratch = np.empty((2, CELL))
    stretch = np.empty(2, np.int64)
    best = np.empty((len(histogram) + 2, 5))
    found = []
    for level in levels:
        rows = by_bin.rows[by_bin.starts[level] : by_bin.starts[level + 1]]
        add_rows(rows, cells, len(has_cuts), values, is_after, basis, histogram)
        for feature in range(len(has_cuts)):
            goes_by_row = not has_cuts[feature] and len(rows) < starts[feature + 1] - starts[feature]
            for turn in range(len(rows) if goes_by_row else 1):
                first = cells[rows[turn], feature] if goes_by_row else starts[feature]
                stop = first + 1 if goes_by_row else starts[feature + 1]
                stretch[0] = first
                stretch[1] = stop
                count = best_refinements(
                    histogram, others, everything, stretch, allowed, question, needed, scratch, best
                )
                for index in range(count):
                    score, strength, _, kind, bin = best[index]
                    found.extend([score, strength, feature, kind, bin + first - starts[feature], level])
                for cell in range(first, stop):
                    for moment in range(CELL):
                        histogram[cell, moment] = 0
    return np.array(found).reshape(-1, 6)

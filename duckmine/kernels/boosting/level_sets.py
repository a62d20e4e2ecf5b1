"""Columns by which trees split a large category into any two sets of levels, as they do a small one.

Mean targets put the levels in one order. That cannot show an interaction, as when each store has its own lift in a
promotion. So the common levels are also cut into runs of as many as a byte can tell apart, with a column for each run.
A row has a level in only one of those columns, so they are held as terms are.
"""

from typing import NamedTuple

import numpy as np

from duckmine.kernels.boosting.bins import MOST_BINS, Binned

_LEAST_ROWS = 4
_COVERED = 0.9
_MOST_LEVELS = 64 * MOST_BINS


class LevelRuns(NamedTuple):
    """The columns behind the others: the model's input of each, and the level in each of their cells, or -1.

    `covered` are the inputs of which nearly every row has a common level.
    """

    binned: Binned
    features: np.ndarray
    levels: np.ndarray
    covered: np.ndarray


def with_level_runs(binned: Binned, features: np.ndarray, codes: np.ndarray, weights: np.ndarray) -> LevelRuns | None:
    """`codes` has a column for each of the `features`, with NaN for a missing value. None if no level is common."""
    first_cell = int(binned.offsets[-1])
    runs: list[np.ndarray] = []
    run_features, cells = [], np.full(codes.shape, -1, np.int64)
    for place, feature in enumerate(features):
        rows = np.flatnonzero(~np.isnan(codes[:, place]))
        own = codes[rows, place].astype(np.int64)
        counts = np.bincount(own, weights[rows])
        common = np.sort(np.argsort(-counts, kind="stable")[: min((counts >= _LEAST_ROWS).sum(), _MOST_LEVELS)])
        cell_of_level = np.full(len(counts), -1)
        for run in np.array_split(common, -(-len(common) // MOST_BINS)) if len(common) else ():
            cell_of_level[run] = first_cell + sum(len(each) for each in runs) + 1 + np.arange(len(run))
            runs.append(np.append(-1, run))  # bin 0 has all other rows
            run_features.append(feature)
        cells[rows, place] = cell_of_level[own]
    if not runs:
        return None
    added = (cells >= 0).sum(axis=1)
    covered = features[(cells >= 0).sum(axis=0) >= _COVERED * np.count_nonzero(~np.isnan(codes), axis=0)]
    wider = binned._replace(
        term_starts=np.append(0, added.cumsum()) + (binned.term_starts if len(binned.term_cells) else 0),
        term_cells=_behind_each_row(binned, added, cells[cells >= 0].astype(np.uint32)),
        offsets=np.append(binned.offsets, first_cell + np.cumsum(list(map(len, runs)))).astype(np.uint32),
        zero_bins=np.append(binned.zero_bins, np.zeros(len(runs), np.uint32)),
        is_category=np.append(binned.is_category, np.ones(len(runs), bool)),
        outputs=np.append(binned.outputs, np.full(len(runs), -1)),
    )
    return LevelRuns(wider, np.array(run_features), np.concatenate(runs), covered)


def _behind_each_row(binned: Binned, counts: np.ndarray, cells: np.ndarray) -> np.ndarray:
    if not len(binned.term_cells):
        return cells
    return np.insert(binned.term_cells, binned.term_starts[1:].repeat(counts), cells)

"""How the threads of one sequence form teams, and the arrays in which a team works."""

import math
import os
from typing import NamedTuple

import numpy as np

from duckmine.kernels.boosting.bins import MOST_BINS
from duckmine.kernels.boosting.state import CUT, PROGRESS, BoostedGrowth, Examples, Shards, new_nodes

NODES_IN_A_CALL = 2**14
_VALUES_IN_A_SHARD = 2**16
# So many shards are about this power of their number as fast as one, since they wait for one another at each split.
_GAIN_OF_SHARDS = 0.8


class Team(NamedTuple):
    examples: Examples
    shards: Shards
    growth: BoostedGrowth


class Sizes(NamedTuple):
    """`cells` are those of a histogram, and `values` are read by one pass over all rows."""

    rows: int
    columns: int
    cells: int
    values: int
    leaves: int

    @property
    def bytes_of_a_team(self) -> int:
        return 40 * self.rows + 8 * (self.leaves + 2) * self.cells


def cores() -> int:
    """Threads that wait for one another lose by taking turns on a core, so no more than this many take part."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def formation(sizes: Sizes, threads: int, outputs: int, room: float) -> tuple[int, int]:
    """Gives the numbers of teams, and of shards in each, that end a round soonest. Further teams must fit `room`."""
    most_teams = min(threads, outputs, 1 + int(room // sizes.bytes_of_a_team))
    most_shards = 1 + sizes.values // _VALUES_IN_A_SHARD
    choices = [(teams, min(threads // teams, most_shards)) for teams in range(1, most_teams + 1)]
    return min(choices, key=lambda choice: math.ceil(outputs / choice[0]) / choice[1] ** _GAIN_OF_SHARDS)


def new_team(sizes: Sizes, shards: int, shared: dict[str, np.ndarray], merits: np.ndarray, seed: int) -> Team:
    """`shared` has those of the `Examples` that all teams share. Each call sets the `turns` and `columns`."""
    rows, nodes = sizes.rows, 2 * sizes.leaves - 1
    examples = Examples(
        **shared,
        normalizers=np.empty(shared["odds"].shape[2]),
        gradients=np.empty(rows, np.float32),
        hessians=np.empty(rows, np.float32),
        packed=np.empty(rows, np.int64),
    )
    growth = BoostedGrowth(
        progress=np.zeros(1, PROGRESS),
        tree=new_nodes(nodes),
        histograms=np.empty((sizes.leaves, sizes.cells), np.int64),
        is_drawn=np.empty((2, sizes.columns), bool),
        sides=np.zeros(MOST_BINS + 1, np.uint8),
        harvest=new_nodes(max(nodes, NODES_IN_A_CALL)),
        turns=np.empty(0, np.int64),
        columns=np.empty((0, 0), np.uint32),
        merits=merits,
        seed=np.uint64(seed),
    )
    growth.progress["normalized_round"] = -1
    growth.progress["is_weighted"] = ((examples.weights != 0) & (examples.weights != 1)).any()
    return Team(examples, _new_shards(shards, rows, sizes.cells, nodes), growth)


def _new_shards(count: int, rows: int, cells: int, nodes: int) -> Shards:
    sums_by_rows = count > 1 and rows > cells
    return Shards(
        bounds=np.arange(count + 1) * rows // count,
        order=np.empty(rows, np.uint32),
        spare=np.empty(rows, np.uint32),
        spans=np.zeros((count, nodes, 2, 2), np.int64),
        histograms=np.empty((count * sums_by_rows, cells), np.int64),
        sums=np.zeros(count, np.int64),
        totals=np.zeros((count, 2)),
        cuts=np.zeros((count, 2), CUT),
        bins=np.zeros((count, MOST_BINS + 1), np.int64),
        prefixes=np.zeros((count, MOST_BINS + 1), np.int64),
        gains=np.zeros((count, MOST_BINS + 1)),
    )

"""One sequence of trees, which can be grown further at any time."""

from typing import NamedTuple

import numpy as np

from duckmine.kernels.boosting.bins import MOST_BINS, Binned
from duckmine.kernels.boosting.growth import new_counters, take_part
from duckmine.kernels.boosting.losses import LEAST_SHARE, SOFTMAX, Loss
from duckmine.kernels.boosting.state import (
    CUT,
    PROGRESS,
    BoostedGrowth,
    Examples,
    Nodes,
    Shards,
    TreeSettings,
    new_nodes,
)
from duckmine.runtime.job import checkpoint, require_memory
from duckmine.runtime.threads import parallel_map

_CELLS_IN_A_CALL = 2**27  # well under a second
_CELLS_IN_A_SHARD = 2**16
_NODES_IN_A_CALL = 2**14
_TREES_AT_ONE_FINENESS = 8
_NODE_BYTES = 400  # while the model is assembled and stored


class BoostingProblem(NamedTuple):
    """`targets` are class codes, or numbers of a size near 1. `weights` may be empty for all 1.

    `start` has the first score of each output. `draws` are random numbers that do not depend on the order of the rows.
    `fineness` is `fineness_of` the targets.
    """

    binned: Binned
    loss: Loss
    targets: np.ndarray
    weights: np.ndarray
    start: np.ndarray
    draws: np.ndarray
    fineness: float

    @property
    def cells(self) -> int:
        """What one pass over all rows reads."""
        return self.binned.rows.size + len(self.binned.term_cells) + 4 * len(self.targets)


def bytes_of_sequence(problem: BoostingProblem, settings: TreeSettings) -> int:
    rows, leaves = len(problem.targets), min(settings.leaves, len(problem.targets))
    return rows * (40 + 8 * len(problem.start)) + 8 * (leaves + 2) * int(problem.binned.offsets[-1])


class Sequence:
    """A sequence of trees learns from the rows whose `weights` are above 0, and keeps the `scores` of all."""

    def __init__(
        self, problem: BoostingProblem, settings: TreeSettings, weights: np.ndarray, seed: int, threads: int
    ) -> None:
        rows, cells = len(problem.targets), int(problem.binned.offsets[-1])
        self._problem, self._settings = problem, settings._replace(leaves=min(settings.leaves, max(rows, 2)))
        self.scores = np.repeat(problem.start[:, None], rows, axis=1)
        self._examples = Examples(
            targets=problem.targets,
            weights=weights,
            draws=problem.draws if settings.row_share < 1 else problem.draws[:0],
            scores=self.scores,
            normalizers=np.empty(rows * (problem.loss.kind == SOFTMAX)),
            gradients=np.empty(rows, np.float32),
            hessians=np.empty(rows, np.float32),
            packed=np.empty(rows, np.int64),
        )
        self._nodes = 2 * self._settings.leaves - 1
        self._shards = _new_shards(min(threads, 1 + problem.cells // _CELLS_IN_A_SHARD), rows, cells, self._nodes)
        self._growth = BoostedGrowth(
            progress=np.zeros(1, PROGRESS),
            tree=new_nodes(self._nodes),
            histograms=np.empty((self._settings.leaves, cells), np.int64),
            is_drawn=np.empty((2, len(problem.binned.outputs)), bool),
            sides=np.zeros(MOST_BINS + 1, np.uint8),
            harvest=new_nodes(max(self._nodes, _NODES_IN_A_CALL)),
            seed=np.uint64(seed),
        )
        self._given = self._settings
        self._harvests: list[Nodes] = []
        self._grown_nodes = 0

    def grow_to(self, rounds: int, learning_rate: float) -> None:
        self._settings = self._settings._replace(learning_rate=learning_rate)
        progress, trees = self._growth.progress[0], rounds * len(self.scores)
        work = self._problem.cells + self._growth.histograms.size
        in_a_call = max(1, min(_CELLS_IN_A_CALL // work, _NODES_IN_A_CALL // self._nodes))
        while progress["tree"] < trees:
            checkpoint(int(progress["tree"]), trees)
            last_tree = min(progress["tree"] + in_a_call, trees)
            if self._problem.fineness < 1:
                self._follow_the_least_means(progress["tree"])
                last_tree = min(last_tree, (progress["tree"] // _TREES_AT_ONE_FINENESS + 1) * _TREES_AT_ONE_FINENESS)
            progress["last_tree"], progress["harvested"] = last_tree, 0
            count = len(self._shards.sums)
            parallel_map(self._take_part, [new_counters(count)] * count)
            self._harvests.append(Nodes(*(each[: progress["harvested"]].copy() for each in self._growth.harvest)))
            self._grown_nodes += int(progress["harvested"])
            require_memory(self._grown_nodes * _NODE_BYTES, "the trees", "lower rounds or leaves")

    def _follow_the_least_means(self, tree: int) -> None:
        """Leaves may grow finer only as the scores of small counts fall, by when the large ones have been fitted."""
        if tree % _TREES_AT_ONE_FINENESS == 0:
            fineness = float(np.clip(np.exp(np.quantile(self.scores[0], LEAST_SHARE)), self._problem.fineness, 1))
            min_leaf, l2 = self._given.min_leaf * fineness, self._given.l2 * fineness
            self._settings = self._settings._replace(min_leaf=min_leaf, l2=l2)

    def _take_part(self, counters: np.ndarray) -> None:
        problem = self._problem
        take_part(counters, problem.binned, problem.loss, self._settings, self._examples, self._shards, self._growth)

    def trees(self, rounds: int) -> Nodes:
        """Gives the trees of the first rounds, each in preorder."""
        grown = joined(self._harvests)
        kept = np.searchsorted(np.cumsum(grown.nodes["depth"] == 0), rounds * len(self.scores), "right")
        return Nodes(*(each[:kept] for each in grown))


def joined(parts: list[Nodes]) -> Nodes:
    return Nodes(*map(np.concatenate, zip(*parts, strict=True)))


def _new_shards(count: int, rows: int, cells: int, nodes: int) -> Shards:
    return Shards(
        bounds=np.arange(count + 1) * rows // count,
        order=np.empty(rows, np.uint32),
        spare=np.empty(rows, np.uint32),
        spans=np.zeros((count, nodes, 2, 2), np.int64),
        histograms=np.empty((count, cells), np.int64),
        sums=np.zeros(count, np.int64),
        totals=np.zeros((count, 2)),
        cuts=np.zeros((count, 2), CUT),
        bins=np.zeros((count, MOST_BINS + 1), np.int64),
        prefixes=np.zeros((count, MOST_BINS + 1), np.int64),
        gains=np.zeros((count, MOST_BINS + 1)),
    )

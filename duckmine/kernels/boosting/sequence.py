"""One sequence of trees, which can be grown further at any time."""

from collections.abc import Callable
from functools import partial
from operator import call
from typing import NamedTuple

import numpy as np

from duckmine.kernels.boosting.bins import Binned
from duckmine.kernels.boosting.growth import new_counters, new_turns, take_part
from duckmine.kernels.boosting.losses import LEAST_SHARE, SOFTMAX, Loss
from duckmine.kernels.boosting.shortlists import ColumnShortlists
from duckmine.kernels.boosting.state import Nodes, TreeSettings
from duckmine.kernels.boosting.teams import NODES_IN_A_CALL, Sizes, cores, formation, new_team
from duckmine.runtime.job import checkpoint, current_job, require_memory
from duckmine.runtime.threads import parallel_map

_CELLS_IN_A_CALL = 2**27  # well under a second for a thread
_TREES_AT_ONE_FINENESS = 8
_NODE_BYTES = 400  # while the model is assembled and stored
_MEMORY_FOR_TEAMS = 0.25  # of the limit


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


def _sizes_of(problem: BoostingProblem, settings: TreeSettings) -> Sizes:
    rows, binned = len(problem.targets), problem.binned
    leaves = min(settings.leaves, max(rows, 2))
    return Sizes(rows, len(binned.outputs), int(binned.offsets[-1]), problem.cells, leaves)


def bytes_of_sequence(problem: BoostingProblem, settings: TreeSettings) -> int:
    """Gives what a sequence needs on any number of threads. It forms further teams only where there is room."""
    bytes_of_a_score = 16 if problem.loss.kind == SOFTMAX else 8
    return _sizes_of(problem, settings).bytes_of_a_team + bytes_of_a_score * len(problem.targets) * len(problem.start)


class Sequence:
    """A sequence of trees learns from the rows whose `weights` are above 0, and keeps the `scores` of all."""

    def __init__(
        self, problem: BoostingProblem, settings: TreeSettings, weights: np.ndarray, seed: int, threads: int
    ) -> None:
        sizes, outputs = _sizes_of(problem, settings), len(problem.start)
        self._problem = problem
        self._settings = self._given = settings._replace(leaves=sizes.leaves)
        self._shortlists = ColumnShortlists(problem.binned, outputs, settings.shortlist)
        self.scores = np.repeat(problem.start[:, None], sizes.rows, axis=1)
        odds = np.empty((2, outputs, sizes.rows * (problem.loss.kind == SOFTMAX)), np.float32)
        odds[0] = np.exp(problem.start)[:, None]
        draws = problem.draws if settings.row_share < 1 else problem.draws[:0]
        shared = {"targets": problem.targets, "weights": weights, "draws": draws, "scores": self.scores, "odds": odds}

        job = current_job()
        room = _MEMORY_FOR_TEAMS * job.memory_limit * threads / job.threads
        teams, shards = formation(sizes, min(threads, cores()), outputs, room)
        self._teams = [new_team(sizes, shards, shared, self._shortlists.merits, seed) for _ in range(teams)]
        work = problem.cells + sizes.leaves * sizes.cells
        self._trees_in_a_call = max(1, min(teams * _CELLS_IN_A_CALL // work, NODES_IN_A_CALL // (2 * sizes.leaves - 1)))
        self._harvests: list[Nodes] = []
        self._grown_trees = self._grown_nodes = 0

    def grow_to(self, rounds: int, learning_rate: float) -> None:
        grow_together([self], rounds, [learning_rate])

    def _next_tasks(self, trees: int, learning_rate: float) -> list[Callable[[], None]]:
        """Gives a task for each thread. Together they grow the next few of so many trees, for `_gather` to keep."""
        problem, first = self._problem, self._grown_trees
        columns, next_change = self._shortlists.from_tree(first)
        last_tree = min(first + self._trees_in_a_call, trees, next_change)
        if problem.fineness < 1:
            self._follow_the_least_means(first)
            last_tree = min(last_tree, (first // _TREES_AT_ONE_FINENESS + 1) * _TREES_AT_ONE_FINENESS)
        settings, turns = self._settings._replace(learning_rate=learning_rate), new_turns(first)
        tasks: list[Callable[[], None]] = []
        for examples, shards, growth in self._teams:
            growth.progress["last_tree"], growth.progress["harvested"] = last_tree, 0
            growth = growth._replace(turns=turns, columns=columns)
            arguments = new_counters(len(shards.sums)), problem.binned, problem.loss, settings, examples, shards, growth
            tasks += [partial(take_part, *arguments)] * len(shards.sums)
        self._grown_trees = int(last_tree)
        return tasks

    def _gather(self) -> None:
        for _, _, growth in self._teams:
            count = int(growth.progress[0]["harvested"])
            self._harvests.append(growth.harvest.only(np.arange(count)))
            self._grown_nodes += count
        require_memory(self._grown_nodes * _NODE_BYTES, "the trees", "lower rounds or leaves")

    def _follow_the_least_means(self, tree: int) -> None:
        """Leaves may grow finer only as the scores of small counts fall, by when the large ones have been fitted."""
        if tree % _TREES_AT_ONE_FINENESS == 0:
            fineness = float(np.clip(np.exp(np.quantile(self.scores[0], LEAST_SHARE)), self._problem.fineness, 1))
            min_leaf, l2 = self._given.min_leaf * fineness, self._given.l2 * fineness
            self._settings = self._settings._replace(min_leaf=min_leaf, l2=l2)

    def trees(self, rounds: int) -> Nodes:
        """Gives the trees of the first rounds, each in preorder."""
        grown = joined(self._harvests)
        order = np.argsort(grown.nodes["tree"], kind="stable")
        return grown.only(order[: np.count_nonzero(grown.nodes["tree"] < rounds * len(self.scores))])


def grow_together(sequences: list[Sequence], rounds: int, learning_rates: list[float]) -> None:
    """Grows the sequences side by side, each on its own threads, until all have so many rounds.

    They must have the same problem, settings and threads, so that they keep in step.
    """
    trees = rounds * len(sequences[0].scores)
    while (grown := sequences[0]._grown_trees) < trees:
        checkpoint(grown, trees)
        # The last sequence has the most rows, so it begins first.
        rated = list(zip(sequences, learning_rates, strict=True))[::-1]
        parallel_map(call, [task for each, rate in rated for task in each._next_tasks(trees, rate)])
        for each in sequences:
            each._gather()


def joined(parts: list[Nodes]) -> Nodes:
    return Nodes(*map(np.concatenate, zip(*parts, strict=True)))

"""Boosted trees for all series of a pool and all steps ahead, and a few more for the size of their errors.

They forecast each step directly from the origin, and never feed on their own forecasts.
"""

from typing import NamedTuple

import numpy as np

from duckmine.kernels.boosting.bins import Binned, bins_of, edges_of, level_edges, transposed
from duckmine.kernels.boosting.losses import POISSON, SQUARED, Loss
from duckmine.kernels.boosting.quick_scorer import ScoredTrees, forest_of, sum_of_leaves
from duckmine.kernels.boosting.sequence import BoostingProblem, Sequence, joined
from duckmine.kernels.boosting.state import Nodes, TreeSettings
from duckmine.kernels.boosting.storing import as_trees
from duckmine.runtime.job import current_job

_BINS, _ROWS_FOR_EDGES = 32, 2048
_OF_VALUES = TreeSettings(0.14, 20, 8, min_leaf=40.0, l2=20.0, row_share=1.0, feature_share=0.5)
_OF_ERRORS = TreeSettings(0.25, 5, 4, min_leaf=200.0, l2=50.0, row_share=1.0, feature_share=0.7)
_ROUNDS, _ROUNDS_ON_ALL, _ROUNDS_OF_ERRORS = 56, 24, 10
_ROUNDS_IN_A_STAGE = 8
_HUBER = 2.0  # mean sizes of an error, beyond which it counts no more
_LARGEST_ERROR = 6


class Lessons(NamedTuple):
    """Examples. Those that are not `is_tamed` are met by their mean, however wild some are."""

    inputs: np.ndarray
    is_category: np.ndarray
    targets: np.ndarray
    is_tamed: np.ndarray


class Learned(NamedTuple):
    trees: ScoredTrees
    sizes: ScoredTrees

    def predict(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The value, and the size of its error relative to others."""
        return _sum_of(self.trees, inputs), np.exp(_sum_of(self.sizes, inputs))


class Tried(NamedTuple):
    """For each example: what the trees said that saw only the `early` ones, what `all` say, and its error's size."""

    early: np.ndarray
    all: np.ndarray
    sizes: np.ndarray


def learn(lessons: Lessons, is_early: np.ndarray, is_late: np.ndarray, seed: int) -> tuple[Learned, Tried]:
    """The trees stop growing on the early examples when the late ones gain no more, and further ones learn from all."""
    booster, every = _Booster(lessons.inputs, lessons.is_category, seed), np.ones(len(is_early), bool)
    targets = lessons.targets.copy()
    first = booster.sequence(targets, is_early, SQUARED, _OF_VALUES)
    rounds, early, least = 0, np.zeros(len(targets)), np.inf
    for stage in range(_ROUNDS_IN_A_STAGE, _ROUNDS + 1, _ROUNDS_IN_A_STAGE):
        targets[:] = _within_reach(lessons, first.scores[0])
        first.grow_to(stage, _OF_VALUES.learning_rate)
        errors = (lessons.targets - first.scores[0])[is_late]
        loss = np.where(lessons.is_tamed[is_late], np.abs(errors), errors**2 / 2).mean()
        if loss >= least:
            break
        rounds, early, least = stage, first.scores[0].copy(), loss

    further = booster.sequence(_within_reach(lessons, early) - early, every, SQUARED, _OF_VALUES)
    further_rounds = min(rounds, _ROUNDS_ON_ALL)
    further.grow_to(further_rounds, _OF_VALUES.learning_rate)

    errors = np.abs(lessons.targets - early) + 1e-9
    sizes = booster.sequence(np.minimum(errors / errors.mean(), _LARGEST_ERROR), every, POISSON, _OF_ERRORS)
    sizes.grow_to(_ROUNDS_OF_ERRORS, _OF_ERRORS.learning_rate)
    trees = booster.forest(joined([first.trees(rounds), further.trees(further_rounds)]))
    learned = Learned(trees, booster.forest(sizes.trees(_ROUNDS_OF_ERRORS)))
    return learned, Tried(early, early + further.scores[0], np.exp(sizes.scores[0]))


def _within_reach(lessons: Lessons, scores: np.ndarray) -> np.ndarray:
    """The targets, with those far from the scores pulled in, which makes the squared loss Huber's."""
    errors = lessons.targets - scores
    limit = _HUBER * np.abs(errors).mean()
    return scores + np.where(lessons.is_tamed, np.clip(errors, -limit, limit), errors)


def _sum_of(forest: ScoredTrees, inputs: np.ndarray) -> np.ndarray:
    firsts = np.zeros(len(inputs), np.int64)
    return sum_of_leaves(forest, inputs, None, firsts, firsts + len(forest.first_splits) - 1)


class _Booster:
    """Grows trees on one table of inputs."""

    def __init__(self, inputs: np.ndarray, is_category: np.ndarray, seed: int) -> None:
        sample = inputs[:: len(inputs) // _ROWS_FOR_EDGES + 1]
        edges = [
            level_edges(int(inputs[:, column].max()) + 1) if is_codes else edges_of(sample[:, column], _BINS)
            for column, is_codes in enumerate(is_category)
        ]
        bins, none = bins_of(inputs, edges), np.zeros(0, np.uint32)
        self._seed, self._edges = seed, np.concatenate([np.append(np.nan, own) for own in edges])
        self._binned = Binned(
            rows=bins,
            columns=transposed(bins),
            term_starts=np.zeros(0, np.int64),
            term_cells=none,
            offsets=np.cumsum([0, *(len(own) + 1 for own in edges)]).astype(np.uint32),
            zero_bins=np.zeros(len(edges), np.uint32),
            is_category=is_category,
            outputs=np.full(len(edges), -1),
        )

    def sequence(self, targets: np.ndarray, is_used: np.ndarray, loss: int, settings: TreeSettings) -> Sequence:
        weights = np.zeros(0) if is_used.all() else is_used.astype(float)
        problem = BoostingProblem(self._binned, Loss(loss), targets, weights, np.zeros(1), np.zeros(0, np.uint64), 1.0)
        return Sequence(problem, settings, weights, self._seed, current_job().threads)

    def forest(self, grown: Nodes) -> ScoredTrees:
        forest = forest_of(as_trees(grown, self._binned, self._edges, np.arange(len(self._binned.outputs))))
        assert forest is not None
        return forest

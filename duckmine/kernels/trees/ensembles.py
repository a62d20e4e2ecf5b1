"""Random forests (Breiman, 2001) and AdaBoost for any number of classes (SAMME: Zhu, Zou, Rosset and Hastie, 2009)."""

import math
from collections.abc import Iterator

import numpy as np

from duckmine.kernels.trees.growth import Training, grow, grow_with_leaves
from duckmine.kernels.trees.state import Harvest, Limits

# A tree with no error gets the vote of one with this much, which keeps probabilities finite.
_LEAST_ERROR = 1e-10
_LEAST_WEIGHT = 1e-30
# Votes are multiples of this, so that sums of them are exact and a tie is a tie in SQL too.
_VOTE_UNIT = 2.0**-36


def bootstrap_trees(training: Training, weights: np.ndarray, limits: Limits, seed: int, indices: range) -> Harvest:
    """A forest's trees of these numbers, each on n rows drawn with replacement in proportion to their weights."""
    count, is_even = len(weights), weights.min() == weights.max()
    draws, seeds = np.empty((len(indices), count)), []
    for index, own in zip(indices, draws, strict=True):
        random = np.random.default_rng([seed, index])
        if is_even:
            own[:] = np.bincount(random.integers(count, size=count), minlength=count)
        else:
            own[:] = random.multinomial(count, weights / weights.sum())
        seeds.append(int(random.integers(2**63)))
    return grow(training, draws, limits, seeds)


def boosted_trees(training: Training, weights: np.ndarray, limits: Limits) -> Iterator[tuple[Harvest, float]]:
    """Trees and their votes, until one makes no error or none beats chance. There is at least one."""
    first = True
    while True:
        weights = np.maximum(weights / weights.sum(), _LEAST_WEIGHT)
        tree, leaf_of_row = grow_with_leaves(training, weights, limits)
        wrong = tree.values.argmax(axis=1)[leaf_of_row] != training.targets
        error = max(float((weights * wrong).sum()), _LEAST_ERROR)
        odds = (1 - error) / error * max(training.classes - 1, 1)
        useful = odds > 1 + 1e-9
        if useful or first:
            yield tree, round(math.log(odds) / _VOTE_UNIT) * _VOTE_UNIT if useful else 0.0
        if not useful or not wrong.any():
            return
        weights, first = weights * (1 + (odds - 1) * wrong), False

"""Allows for rows that are not independent, such as the visits of one day, in the evidence for a segment.

A contrast is a weighted sum of the rows. Its *design effect* is its variance over the one that independent rows would
give (Kish 1965). Two estimates are made from the residuals, and the larger counts. One gives every cluster a random
effect of the same variance, and holds for a segment of few clusters. The other is the sandwich of Liang and Zeger
(1986), which needs many clusters and assumes nothing.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtri, stdtr

from duckmine.kernels.entities.likeness import ranks_of
from duckmine.kernels.segments.contrasts import AFTER, BEFORE, CHANGED_MEAN, Question, contrast, strength
from duckmine.kernels.segments.histograms import EQUAL, BinnedFeature, Condition, histogram_of

LEAST_CLUSTERS = 14
_LEAST_Z = 3
_LARGEST_CHI_SQUARE = 9  # so that one step in the values makes no clusters
_NESTED = 0.9
_LARGE_EFFECT = 1.5


@dataclass
class DependentRows:
    """`codes` are from 0 to `count` - 1. They count for segments with a condition on one of the features `within`
    which they lie, or for all if that is None. A level of the `own_feature` is one cluster, and is judged by its rows.
    """

    codes: np.ndarray
    count: int
    values: np.ndarray
    is_after: np.ndarray
    within: set[int] | None = None
    own_feature: int = -1

    def _cells(self, rows: np.ndarray) -> np.ndarray:
        return histogram_of(rows.astype(np.int32), self._places, 1, self.count + 1, self.values, self.is_after)

    @cached_property
    def _places(self) -> np.ndarray:
        return (self.codes + 1).astype(np.int32)[:, None]

    @cached_property
    def _of_all(self) -> np.ndarray:
        return self._cells(np.arange(len(self.codes)))

    def bears_on(self, conditions: tuple[Condition, ...]) -> bool:
        if any(feature == self.own_feature and kind == EQUAL for feature, kind, _ in conditions):
            return False
        return self.within is None or any(feature in self.within for feature, _, _ in conditions)

    def discount(self, rows: np.ndarray, question: Question) -> float:
        """Up to 1: the factor by which the strength of the segment of those rows shrinks."""
        own = self._cells(rows)
        _, rate, mix, _ = contrast(own[0], self._of_all[0], question)
        sides = (BEFORE, AFTER) if question.kind >= CHANGED_MEAN else (BEFORE,)
        own, rest = own[1:], self._of_all[1:] - own[1:]
        cells = np.array([each[:, side : side + 3] for each in (own, rest) for side in sides])
        signs = np.array([-1, 1, 1, -1] if len(sides) == 2 else [1, -1])
        fair_rate, fair_mix = _corrected(rate, cells, signs), 0.0
        if mix:
            flags = np.array(
                [[each[:, BEFORE] + each[:, AFTER], each[:, AFTER], each[:, AFTER]] for each in (own, rest)]
            )
            fair_mix = _corrected(mix, flags.transpose(0, 2, 1), np.array([1, -1]))
        return strength(fair_rate, fair_mix, question.kind) / max(strength(rate, mix, question.kind), 1e-300)


def _corrected(z: float, cells: np.ndarray, signs: np.ndarray) -> float:
    """For the sum of some groups' means, with those signs. `cells` is (groups, clusters, count and sum and squares)."""
    counts, sums, squares = cells.transpose(2, 0, 1)
    sizes = counts.sum(axis=1)
    if not (z and sizes.all()):
        return 0.0
    means, weights = sums.sum(axis=1) / sizes, signs / sizes
    residuals = sums - counts * means[:, None]
    errors = np.maximum(squares.sum(axis=1) - sizes * means**2, 0)
    cluster_sizes = counts.sum(axis=0)
    pairs = cluster_sizes * np.maximum(cluster_sizes - 1, 0)
    if not pairs.any():
        return z
    clusters = pairs.sum() ** 2 / (pairs**2).sum()  # as many of one size would tell as much
    freedom = max(clusters - len(sizes), 1)

    variance = errors.sum() / sizes.sum()
    covariance = ((residuals.sum(axis=0) ** 2).sum() - errors.sum()) / pairs.sum() * max(clusters / freedom, 1)
    correlation = np.clip(covariance / variance, 0, 1) if variance > 1e-12 * squares.sum() / sizes.sum() else 1.0
    by_model = 1 + correlation * (((weights @ counts) ** 2).sum() / (weights**2 @ sizes) - 1)
    by_sandwich = ((weights @ residuals) ** 2).sum() / max(weights**2 @ errors, 1e-300) if correlation < 1 else 0
    effect = max(by_model, by_sandwich, 1)
    t = abs(z) / np.sqrt(effect)
    if effect > _LARGE_EFFECT:  # the variance then rests on the clusters, which may be few
        t = min(-ndtri(stdtr(freedom, -t)), t)
    return float(np.copysign(t, z))


def are_alike(codes: np.ndarray, count: int, responses: np.ndarray, is_ordered: bool) -> bool:
    """Whether the clusters' means differ by more than their rows would make them.

    If the codes are in the order of a number, each mean is compared with the next, so that a trend is no likeness.
    """
    sizes = np.bincount(codes, minlength=count)
    means = np.bincount(codes, responses, count) / np.maximum(sizes, 1)
    variance = ((responses - means[codes]) ** 2).sum() / (len(codes) - np.count_nonzero(sizes))
    means, sizes = means[sizes > 1], sizes[sizes > 1]
    if is_ordered:
        squares = np.diff(means) ** 2 / (1 / sizes[1:] + 1 / sizes[:-1])
    else:
        squares = (means - responses.mean()) ** 2 * sizes
    chi_squares = np.minimum(squares / (variance + 1e-12), _LARGEST_CHI_SQUARE)
    return bool(chi_squares.mean() > 1 + _LEAST_Z * np.sqrt((3 if is_ordered else 2) / len(chi_squares)))


def ranks_within_sides(values: np.ndarray, is_after: np.ndarray) -> np.ndarray:
    ranks = np.zeros(len(values))
    for side in (is_after, ~is_after):
        ranks[side] = ranks_of(values[side])
    return ranks


def features_around(codes: np.ndarray, count: int, features: list[BinnedFeature]) -> set[int]:
    """Those that have one bin on nearly all the rows of a cluster, and yet vary."""
    around = set()
    for index, (bins, _) in enumerate(features):
        lowest = np.full(count, np.iinfo(np.int32).max, np.int32)
        np.minimum.at(lowest, codes, bins)
        in_clusters = np.count_nonzero(lowest[codes] != bins)
        if in_clusters < (1 - _NESTED) * (len(bins) - np.bincount(bins).max()):
            around.add(index)
    return around

"""Allows for rows that are not independent, such as the visits of one day, in the evidence for a segment.

A contrast is a weighted sum of the rows. Its *design effect* is its variance over the one that independent rows would
give (Kish 1965). Two estimates are made from the residuals, and the larger counts. One gives every cluster a random
effect of the same variance, and holds for a segment of few clusters. The other is the sandwich of Liang and Zeger
(1986), which needs many clusters and assumes nothing.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtr

from duckmine.kernels.entities.likeness import ranks_of
from duckmine.kernels.segments.contrasts import AFTER, BEFORE, CELL, CHANGED_MEAN, Question, contrast, strength
from duckmine.kernels.segments.histograms import EQUAL, BinnedFeature, Condition, histogram_of

LEAST_CLUSTERS = 14
_LEAST_Z = 3
_LARGEST_CHI_SQUARE = 9  # so that one step in the values makes no clusters
_NESTED = 0.9
_LARGE_EFFECT = 1.5
# The forms that give each figure in the cell of a cluster's rows inside the segment, and in that of its other rows.
_OWN = np.eye(CELL, 2 * CELL)
_REST = np.eye(CELL, 2 * CELL, CELL) - _OWN


class _ClusterSums(NamedTuple):
    """Each cluster has two cells: that of its rows inside a segment, and that of all its rows.

    These are the `totals` of their figures over the clusters, and those of the `products` of every two. A *form* has a
    weight for each figure, and so gives each cluster a value, such as its residual.
    """

    totals: np.ndarray
    products: np.ndarray
    pairs: float
    equal_clusters: float

    def squares(self, form: np.ndarray) -> float:
        """The sum over the clusters of the form's square."""
        return form @ self.products @ form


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

    @cached_property
    def _of_all(self) -> np.ndarray:
        return _cells(self.codes, self.count, self.values, self.is_after)

    @cached_property
    def _products_of_all(self) -> np.ndarray:
        return _products(self._of_all[1:], self._of_all[1:])

    @cached_property
    def _pairs(self) -> tuple[float, float]:
        """The ordered pairs of rows that share a cluster, and how many clusters of one size would tell as much."""
        sizes = self._of_all[1:, BEFORE] + self._of_all[1:, AFTER]
        pairs = sizes * np.maximum(sizes - 1, 0)
        return pairs.sum(), pairs.sum() ** 2 / max((pairs**2).sum(), 1e-300)

    def _sums_over_clusters(self, rows: np.ndarray) -> _ClusterSums:
        """Only the clusters that have some of the `rows` are read, so that a small segment costs little."""
        if len(rows) < self.count:
            touched, codes = np.unique(self.codes[rows], return_inverse=True)
        else:
            touched, codes = np.arange(self.count), self.codes[rows]
        own = _cells(codes, len(touched), self.values[rows], self.is_after[rows])
        across = _products(own[1:], self._of_all[touched + 1])
        products = np.block([[_products(own[1:], own[1:]), across], [across.T, self._products_of_all]])
        return _ClusterSums(np.append(own[0], self._of_all[0]), products, *self._pairs)

    def bears_on(self, conditions: tuple[Condition, ...]) -> bool:
        if any(feature == self.own_feature and kind == EQUAL for feature, kind, _ in conditions):
            return False
        return self.within is None or any(feature in self.within for feature, _, _ in conditions)

    def discount(self, rows: np.ndarray, question: Question) -> float:
        """Up to 1: the factor by which the strength of the segment of those rows shrinks."""
        over_clusters = self._sums_over_clusters(rows)
        _, rate, mix, _ = contrast(over_clusters.totals[:CELL], over_clusters.totals[CELL:], question)
        sides = (BEFORE, AFTER) if question.kind >= CHANGED_MEAN else (BEFORE,)
        moments = np.array([each[side : side + 3] for each in (_OWN, _REST) for side in sides])
        signs = np.array([-1, 1, 1, -1] if len(sides) == 2 else [1, -1])
        fair_rate, fair_mix = _corrected(rate, moments, signs, over_clusters), 0.0
        if mix:
            flags = np.array([[each[BEFORE] + each[AFTER], each[AFTER], each[AFTER]] for each in (_OWN, _REST)])
            fair_mix = _corrected(mix, flags, np.array([1, -1]), over_clusters)
        return strength(fair_rate, fair_mix, question.kind) / max(strength(rate, mix, question.kind), 1e-300)


def _cells(codes: np.ndarray, count: int, values: np.ndarray, is_after: np.ndarray) -> np.ndarray:
    """The cell of all these rows, and then each cluster's."""
    places = (codes + 1).astype(np.int32)[:, None]
    return histogram_of(np.arange(len(codes), dtype=np.int32), places, 1, count + 1, values, is_after)


def _products(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """`left.T @ right`, without waking the threads of BLAS."""
    return np.einsum("ci,cj->ij", left, right)


def _corrected(z: float, moments: np.ndarray, signs: np.ndarray, over_clusters: _ClusterSums) -> float:
    """Corrects the `z` of a sum of some groups' means, with those signs.

    `moments` has each group's count, sum and squares as forms.
    """
    counts, sums, _ = moments.transpose(1, 0, 2)
    sizes, totals, squares = (moments @ over_clusters.totals).T
    _, _, pairs, clusters = over_clusters
    if not (z and sizes.all()):
        return 0.0
    if not pairs:
        return z
    means, weights = totals / sizes, signs / sizes
    residuals = sums - counts * means[:, None]
    errors = np.maximum(squares - sizes * means**2, 0)
    freedom = max(clusters - len(sizes), 1)

    variance = errors.sum() / sizes.sum()
    covariance = (over_clusters.squares(residuals.sum(axis=0)) - errors.sum()) / pairs * max(clusters / freedom, 1)
    correlation = np.clip(covariance / variance, 0, 1) if variance > 1e-12 * squares.sum() / sizes.sum() else 1.0
    by_model = 1 + correlation * (over_clusters.squares(weights @ counts) / (weights**2 @ sizes) - 1)
    by_sandwich = (
        over_clusters.squares(weights @ residuals) / max(weights**2 @ errors, 1e-300) if correlation < 1 else 0
    )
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

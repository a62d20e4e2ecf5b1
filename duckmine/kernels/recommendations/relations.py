"""How items relate to each other, seen in three ways.

The commonest items, the head, are each regressed on all the others: Steck, "Embarrassingly Shallow Autoencoders for
Sparse Data" (EASE, 2019). The head also gives a few broad tastes: Shen et al., "How Powerful is Graph Convolution for
Recommendation?" (GF-CF, 2021). Every item keeps the items that a random walk through its users reaches most often:
Paudel et al., "Updatable, Accurate, Diverse, and Scalable Recommendations for Interactive Applications" (RP3beta,
2016). The head has a fixed greatest size, so memory grows only in proportion to the catalogue.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from duckmine.kernels.compile.decorators import borrowing_kernel
from duckmine.kernels.compile.sparse_rows import SparseRows
from duckmine.kernels.recommendations.best import offer
from duckmine.runtime.job import checkpoint, require_memory
from duckmine.runtime.threads import parallel_blocks, parallel_map

_NEIGHBORS = 100
_TILT = 0.3  # RP3beta's beta: a tilted score is divided by this power of the item's popularity
_LONG_HISTORY_DISCOUNT = 0.4  # each line of a history counts less, by this power of its length
_TILT_SMOOTHING = 5  # users
_WALK_SMOOTHING = 2
# EASE's penalty, as a multiple of the usual item's users and a power of the item's own. The first suits sparse data.
_PENALTIES = ((0.3, 0.5), (4.0, 0.0))
_TASTES = 24
_POWER_STEPS = 6
_DIRECT_SIZE = 64
_STEPS_AT_ONCE = 100_000_000


@dataclass
class Relations:
    """Each matrix leads from the item of a row to that of a column. A row of `walk` sums to about 1."""

    light_ease: np.ndarray
    heavy_ease: np.ndarray
    tastes: np.ndarray
    walk: SparseRows
    popularity: np.ndarray
    """The share of the users who have each item."""
    tilt: np.ndarray
    """A factor for each item that favours the rare ones. It is 1 for the item of a usual line."""

    @property
    def head(self) -> int:
        return len(self.tastes)

    @cached_property
    def is_in_tail(self) -> np.ndarray:
        """For each step of the walk, whether it starts or ends outside the head."""
        is_in_tail = self.walk.columns >= self.head
        is_in_tail[self.walk.offsets[self.head] :] = True
        return is_in_tail


def _tilt(users: np.ndarray) -> np.ndarray:
    smoothed = users + float(_TILT_SMOOTHING)
    return ((smoothed / np.average(smoothed, weights=users + 1e-9)) ** -_TILT).astype(np.float32)


def relate(history: csr_array, head: int) -> Relations:
    """`history` is (users, items), with positive values and the commonest items first."""
    items = history.shape[1]
    lengths = np.diff(history.indptr)
    by_item = csr_array(history.T)
    users = np.diff(by_item.indptr)
    room = np.bincount(history.indices, np.repeat(lengths - 1, lengths), items).clip(max=min(_NEIGHBORS, items - 1))
    require_memory(40 * head**2 + 24 * room.sum(), f"relating {items:,} items", "leave out the rarest")
    by_item.data = by_item.data * _user_weights(lengths)[by_item.indices]

    gram = np.zeros((head, head), np.float32)
    offsets = np.concatenate([[0], room.astype(np.int64).cumsum()])
    walk = SparseRows(offsets, np.zeros(offsets[-1], np.int32), np.full(offsets[-1], -np.inf, np.float32))
    tilt = _tilt(users)
    block = max(256, items // 256)
    parallel_blocks(_relate_block, items, block, SparseRows.of(by_item), SparseRows.of(history), tilt, gram, walk)

    others = np.average(lengths, weights=lengths ** (1 - _LONG_HISTORY_DISCOUNT) + 1e-9)
    walk.values[:] = walk.values.clip(min=0) / tilt[walk.columns]
    walk.values[:] /= np.repeat((users + _WALK_SMOOTHING) * max(others, 1), np.diff(offsets))
    light, heavy = parallel_map(lambda penalty: ease(gram, *penalty), _PENALTIES)
    tastes = _low_pass(gram)
    tastes[heavy == 0] = 0  # an item itself, and those that no chain of users joins to it
    return Relations(light, heavy, tastes, walk, (users / len(lengths)).astype(np.float32), tilt)


def _user_weights(lengths: np.ndarray) -> np.ndarray:
    """Weighs the users so that the weights average 1 over the lines."""
    weights = np.maximum(lengths, 1.0) ** -_LONG_HISTORY_DISCOUNT
    return weights / np.average(weights, weights=lengths + 1e-9)


def _relate_block(
    start: int,
    stop: int,
    by_item: SparseRows,
    by_user: SparseRows,
    tilt: np.ndarray,
    gram: np.ndarray,
    walk: SparseRows,
) -> None:
    sums = np.zeros(len(tilt), np.float32)
    met = np.empty(len(tilt) + 1, np.int32)
    while start < stop:
        checkpoint()
        start = _count_together(start, stop, by_item, by_user, tilt, sums, met, gram, walk)


@borrowing_kernel
def _count_together(
    start: int,
    stop: int,
    by_item: SparseRows,
    by_user: SparseRows,
    tilt: np.ndarray,
    sums: np.ndarray,
    met: np.ndarray,
    gram: np.ndarray,
    walk: SparseRows,
) -> int:
    """Each item's row of the Gram matrix, of which only the head and the best neighbours are kept.

    Returns the next item to do.
    """
    steps = 0
    for item in range(start, stop):
        count = 0
        for line in range(by_item.offsets[item], by_item.offsets[item + 1]):
            user, weight = by_item.columns[line], by_item.values[line]
            first, last = by_user.offsets[user], by_user.offsets[user + 1]
            steps += last - first
            for entry in range(np.uint64(first), np.uint64(last)):
                other = np.uint32(by_user.columns[entry])
                met[np.uint64(count)] = other
                count += sums[other] == 0
                sums[other] += weight * by_user.values[entry]
        first, last = walk.offsets[item], walk.offsets[item + 1]
        scores, neighbors = walk.values[first:last], walk.columns[first:last]
        for other in met[:count]:
            if item < len(gram) and other < len(gram):
                gram[item, other] = sums[other]
            if other != item:
                offer(scores, neighbors, sums[other] * tilt[other], other)
            sums[other] = 0
        if steps > _STEPS_AT_ONCE:
            return item + 1
    return stop


def ease(gram: np.ndarray, multiple: float, power: float) -> np.ndarray:
    """Column j has the ridge regression of item j on the others: -P[i, j] / P[j, j], for the inverse P."""
    sizes = gram.diagonal().astype(np.float64) + 1e-3
    usual = np.average(sizes, weights=sizes)
    factor = gram.copy()
    np.fill_diagonal(factor, sizes + multiple * usual * (sizes / usual) ** power)
    _invert_cholesky_factor(factor)
    weights = factor.T @ factor
    weights /= -weights.diagonal()
    np.fill_diagonal(weights, 0)
    return weights


def _low_pass(gram: np.ndarray) -> np.ndarray:
    """Projects a history on the few broadest tastes: the leading eigenvectors of the normalised Gram matrix."""
    degrees = gram.sum(axis=1, keepdims=True)
    scales = np.sqrt(degrees + _TILT_SMOOTHING * degrees.sum() / max(gram.trace(), 1) + 1e-3)
    basis = np.random.default_rng(0).standard_normal((len(gram), min(2 * _TASTES, len(gram))), np.float32)
    for _ in range(_POWER_STEPS):
        basis = np.linalg.qr(gram @ (basis / scales) / scales).Q
    _, vectors = np.linalg.eigh(basis.T @ (gram @ (basis / scales) / scales))
    count = min(_TASTES, len(gram) // 4 + 1)  # as many tastes as items would say nothing, but for rounding
    tastes = basis @ vectors[:, -count:]
    return (tastes / scales) @ (tastes * scales).T


def _invert_cholesky_factor(matrix: np.ndarray) -> None:
    """Turn L L' into the inverse of L, in place. By halves it is all products, which are quick and can be cancelled."""
    if len(matrix) <= _DIRECT_SIZE:
        matrix[:] = np.linalg.inv(np.linalg.cholesky(matrix))
        return
    checkpoint()
    half = len(matrix) // 2
    first, second = matrix[:half, :half], matrix[half:, half:]
    _invert_cholesky_factor(first)
    below = matrix[half:, :half] @ first.T
    second -= below @ below.T
    _invert_cholesky_factor(second)
    matrix[half:, :half] = -second @ (below @ first)
    matrix[:half, half:] = 0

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
from duckmine.kernels.recommendations.inverse import for_blocks_of_rows, invert_and_negate
from duckmine.kernels.recommendations.strongest import keep_strongest
from duckmine.runtime.job import checkpoint, require_memory
from duckmine.runtime.threads import parallel_blocks

_NEIGHBORS = 100
_TILT = 0.3  # RP3beta's beta: a tilted score is divided by this power of the item's popularity
_LONG_HISTORY_DISCOUNT = 0.4  # each line of a history counts less, by this power of its length
_TILT_SMOOTHING = 5  # users
_WALK_SMOOTHING = 2
# EASE's penalty, as a multiple of the usual item's users and a power of the item's own. The first suits sparse data.
_PENALTIES = ((0.3, 0.5), (4.0, 0.0))
_TASTES = 24
_POWER_STEPS = 6
_LONGEST_IN_ONE_PIECE = 4096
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
    pieces, user_of_piece = _in_pieces(history)
    lengths = np.diff(pieces.indptr)
    weights = _user_weights(np.diff(history.indptr))[user_of_piece]
    by_item = csr_array(pieces.T)
    users = np.diff(by_item.indptr)
    room = np.bincount(pieces.indices, np.repeat(lengths - 1, lengths), items).clip(max=min(_NEIGHBORS, items - 1))
    require_memory(40 * head**2 + 24 * room.sum(), f"relating {items:,} items", "leave out the rarest")
    by_item.data = by_item.data * weights[by_item.indices]

    gram = np.zeros((head, head), np.float32)
    offsets = np.concatenate([[0], room.astype(np.int64).cumsum()])
    walk = SparseRows(offsets, np.zeros(offsets[-1], np.int32), np.zeros(offsets[-1], np.float32))
    tilt = _tilt(users)
    block = max(256, items // 256)
    parallel_blocks(_relate_block, items, block, SparseRows.of(by_item), SparseRows.of(pieces), tilt, gram, walk)

    others = np.average(lengths, weights=lengths * weights + 1e-9)
    walk.values[:] /= tilt[walk.columns]
    walk.values[:] /= np.repeat((users + _WALK_SMOOTHING) * max(others, 1), np.diff(offsets))
    light, heavy = (ease(gram, *penalty) for penalty in _PENALTIES)
    popularity = (users / history.shape[0]).astype(np.float32)
    return Relations(light, heavy, _low_pass(gram, heavy), walk, popularity, tilt)


def _in_pieces(history: csr_array) -> tuple[csr_array, np.ndarray]:
    """Cuts each very long history, such as that of "guest", into pieces, and gives each piece's user too.

    Only items of one piece count as a pair. The pieces are so many that a longer history has no more pairs. Items are
    dealt to them by number, among a power of two, so that all long histories keep the same pairs.
    """
    lengths = np.diff(history.indptr)
    users = np.arange(len(lengths))
    if lengths.max() <= _LONGEST_IN_ONE_PIECE:
        return history, users
    wanted = np.clip((lengths / _LONGEST_IN_ONE_PIECE) ** 2, 1, lengths + 1)
    counts = 2 ** np.ceil(np.log2(wanted)).astype(np.int32)
    user_of_line = users.repeat(lengths)
    piece_of_line = (counts.cumsum() - counts)[user_of_line] + history.indices % counts[user_of_line]
    pieces = csr_array((history.data, (piece_of_line, history.indices)), (counts.sum(), history.shape[1]))
    return pieces, users.repeat(counts)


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
    keys = np.empty(4 * _NEIGHBORS, np.int64)
    while start < stop:
        checkpoint()
        start = _count_together(start, stop, by_item, by_user, tilt, sums, met, keys, gram, walk)


@borrowing_kernel
def _count_together(
    start: int,
    stop: int,
    by_item: SparseRows,
    by_user: SparseRows,
    tilt: np.ndarray,
    sums: np.ndarray,
    met: np.ndarray,
    keys: np.ndarray,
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
        if item < len(gram):
            for column in range(len(gram)):
                gram[item, column] = sums[column]
        sums[item] = 0
        first, last = walk.offsets[item], walk.offsets[item + 1]
        keep_strongest(met[:count], sums, tilt, keys, walk.columns[first:last], walk.values[first:last])
        if steps > _STEPS_AT_ONCE:
            return item + 1
    return stop


def ease(gram: np.ndarray, multiple: float, power: float) -> np.ndarray:
    """Column j has the ridge regression of item j on the others: -P[i, j] / P[j, j], for the inverse P."""
    sizes = gram.diagonal().astype(np.float64) + 1e-3
    usual = np.average(sizes, weights=sizes)
    weights = np.empty_like(gram)
    for_blocks_of_rows(lambda rows: np.copyto(weights[rows], gram[rows]), len(gram))
    np.fill_diagonal(weights, sizes + multiple * usual * (sizes / usual) ** power)
    invert_and_negate(weights)
    diagonal = -weights.diagonal()
    for_blocks_of_rows(lambda rows: np.divide(weights[rows], diagonal, out=weights[rows]), len(gram))
    np.fill_diagonal(weights, 0)
    return weights


def _low_pass(gram: np.ndarray, ease_weights: np.ndarray) -> np.ndarray:
    """Projects a history on the few broadest tastes: the leading eigenvectors of the normalised Gram matrix.

    It is 0 where `ease_weights` are: for an item itself, and for those that no chain of users joins to it.
    """
    degrees = gram.sum(axis=1, keepdims=True)
    scales = np.sqrt(degrees + _TILT_SMOOTHING * degrees.sum() / max(gram.trace(), 1) + 1e-3)

    def times_normalised_gram(basis: np.ndarray) -> np.ndarray:
        scaled = basis / scales
        return np.vstack(for_blocks_of_rows(lambda rows: gram[rows] @ scaled, len(gram))) / scales

    basis = np.random.default_rng(0).standard_normal((len(gram), min(2 * _TASTES, len(gram))), np.float32)
    for _ in range(_POWER_STEPS):
        basis = np.linalg.qr(times_normalised_gram(basis)).Q
    _, vectors = np.linalg.eigh(basis.T @ times_normalised_gram(basis))
    count = min(_TASTES, len(gram) // 4 + 1)  # as many tastes as items would say nothing, but for rounding
    tastes = basis @ vectors[:, -count:]
    to_tastes = tastes / scales
    from_tastes = (tastes * scales).T
    projection = np.empty_like(gram)

    def project(rows: slice) -> None:
        np.multiply(to_tastes[rows] @ from_tastes, ease_weights[rows] != 0, out=projection[rows])

    for_blocks_of_rows(project, len(gram))
    return projection

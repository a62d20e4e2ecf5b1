"""Recommends by a blend of several views of the items, whose shares are learned from held-out history.

A fifth of the history is held out and the views are made of the rest. Each user gets a long list of candidates, and a
least-squares fit finds the blend that best tells the held-out ones from the others. That is stacking (Wolpert, 1992).
Unlike a search for the best NDCG it needs one fit of each view, and is steady on few users. A blend may raise
items that were no candidates, so a second round adds its own candidates to the fit.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from duckmine.kernels.compile.sparse_rows import SparseRows
from duckmine.kernels.recommendations.history import History
from duckmine.kernels.recommendations.inverse import for_blocks_of_rows
from duckmine.kernels.recommendations.relations import Relations, relate
from duckmine.kernels.recommendations.scoring import Weights, best_items, padded_zeros, reasons_for, scores_by
from duckmine.runtime.blas import serial_blas

_MOST_IN_HEAD = 4096
_CHEAP_HEAD = 512
_HEAD_SCALE = 50  # times the cube root of the lines, which keeps the cost of inverting in proportion to them
_ROUNDS = 2
_CANDIDATES = 100
# Users whose held-out lines decide the blend: enough of them and of their lines, and no more than the most.
_ENOUGH_JUDGES, _ENOUGH_LINES, _MOST_JUDGES = 700, 100_000, 10_000
_LEAST_LINES_TO_TUNE = 200
_PRIOR_HITS = 10  # the usual blend counts as much as this many held-out lines
_LONG_HISTORY = 0.95  # a history longer than this quantile counts no more, so that a robot cannot decide the blend
_LEAST_POPULARITY = 1e-4


class Blend(NamedTuple):
    """The share of each view. The defaults serve where there is too little history to learn from."""

    light_ease: float = 0.08
    heavy_ease: float = 0.08
    tilted_ease: float = 0.0
    tastes: float = 0.0
    walk: float = 0.0
    tilted_walk: float = 0.08
    tail_walk: float = 0.08
    """More of the tilted walk, for the pairs of items that EASE does not cover."""
    popularity: float = 0.005
    own: float = 0.25


class Recommendations(NamedTuple):
    """Each is (users, top), best first. -1 stands for no item."""

    items: np.ndarray
    scores: np.ndarray
    reasons: np.ndarray


def recommend(history: History, top: int, repeats: bool, seed: int) -> Recommendations:
    """Where no pair is repeated, the history cannot tell how likely a repeat is, and `own` keeps its default."""
    head = _head_of(history)
    has_repeats = repeats and bool(history.rows.max() > 1)
    habits = history.habits(has_repeats) if repeats else None
    liked, strengths = history.liked(), history.strengths()
    with serial_blas():
        blend = _tuned_blend(liked, head, has_repeats, seed) if len(liked.rows) >= _LEAST_LINES_TO_TUNE else Blend()
        relations = relate(strengths if liked is history else liked.strengths(), head)
    lines = SparseRows.of(strengths)
    weights = _weights(relations, blend, lines, habits)
    items, scores = best_items(lines, weights, top)
    return Recommendations(items, scores, reasons_for(lines, weights, items))


def _head_of(history: History) -> int:
    """How many of the commonest items get dense weights. A regression gains nothing from more items than users."""
    users, items = history.shape
    return min(items, max(users, _CHEAP_HEAD), _MOST_IN_HEAD, int(_HEAD_SCALE * np.cbrt(len(history.rows))))


def _weights(relations: Relations, blend: Blend, lines: SparseRows, habits: csr_array | None) -> Weights:
    """Without `habits`, no item of the history is offered."""
    tilt, walk = relations.tilt, relations.walk
    in_head = blend.walk + blend.tilted_walk * tilt
    in_tail = in_head + blend.tail_walk * tilt
    factors = np.where(relations.is_in_tail, in_tail.clip(min=0)[walk.columns], in_head[walk.columns])
    return Weights(
        dense=_dense_weights(relations, blend),
        sparse=walk._replace(values=walk.values * factors),
        popularity=blend.popularity * relations.popularity,
        own=np.full_like(lines.values, -np.inf) if habits is None else blend.own * habits.data,
    )


def _dense_weights(relations: Relations, blend: Blend) -> np.ndarray:
    dense = padded_zeros(relations.head)
    heavy_shares = blend.heavy_ease + blend.tilted_ease * relations.tilt[: relations.head]

    def fill(rows: slice) -> None:
        block = dense[rows, : relations.head]
        np.multiply(relations.heavy_ease[rows], heavy_shares, out=block)
        block += blend.light_ease * relations.light_ease[rows]
        block += blend.tastes * relations.tastes[rows]

    for_blocks_of_rows(fill, relations.head)
    return dense


def _tuned_blend(history: History, head: int, has_repeats: bool, seed: int) -> Blend:
    random = np.random.default_rng(seed)
    learned, held_out = history.split(has_repeats, random)
    known, held = learned.strengths(), held_out.strengths()
    can_judge = np.flatnonzero((np.diff(known.indptr) > 0) & (np.diff(held.indptr) > 0))
    judges = random.permutation(can_judge)[:_MOST_JUDGES]
    lengths = np.diff(known.indptr)[judges]
    judges = np.sort(judges[: max(int(np.searchsorted(lengths.cumsum(), _ENOUGH_LINES)), _ENOUGH_JUDGES)])
    blend = Blend()
    if not len(judges):
        return blend

    relations = relate(known, head)
    known, held = known[judges], held[judges]
    lines, habits = SparseRows.of(known), learned.habits(has_repeats)[judges]
    regression = _BlendRegression(known.sum(axis=1))
    for _ in range(_ROUNDS):
        weights = _weights(relations, blend, lines, habits if has_repeats else None)
        candidates, _ = best_items(lines, weights, min(_CANDIDATES, history.shape[1]))
        views = _view_scores(relations, known, habits, candidates)
        regression.add(views, _values_at(held, candidates) > 0, candidates >= 0)
        blend = regression.solve()
    return blend


def _values_at(matrix: csr_array, items: np.ndarray) -> np.ndarray:
    users = np.repeat(np.arange(len(items)), items.shape[1])
    return matrix[users, items.ravel().clip(min=0)].reshape(items.shape) * (items >= 0)


def _view_scores(relations: Relations, known: csr_array, habits: csr_array, candidates: np.ndarray) -> np.ndarray:
    """(users, candidates, views), in the order of `Blend`."""
    lines, walk = SparseRows.of(known), relations.walk

    def scores(weights: np.ndarray | SparseRows) -> np.ndarray:
        return scores_by(lines, weights, candidates)

    tilt = relations.tilt[candidates]
    heavy_ease = scores(relations.heavy_ease)
    walked = scores(walk)
    views = {
        "light_ease": scores(relations.light_ease),
        "heavy_ease": heavy_ease,
        "tilted_ease": heavy_ease * tilt,
        "tastes": scores(relations.tastes),
        "walk": walked,
        "tilted_walk": walked * tilt,
        "tail_walk": scores(walk._replace(values=walk.values * relations.is_in_tail)) * tilt,
        "popularity": known.sum(axis=1).clip(min=1)[:, None] * relations.popularity[candidates],
        "own": _values_at(habits, candidates),
    }
    return np.stack([views[name] for name in Blend._fields], axis=2, dtype=np.float64)


class _BlendRegression:
    """This regresses being held out on the views' scores, drawn towards the usual blend.

    `sizes` are those of the histories.
    """

    def __init__(self, sizes: np.ndarray) -> None:
        self._user_weights = np.minimum(np.quantile(sizes, _LONG_HISTORY) / sizes, 1)[:, None]
        self._products = np.zeros((len(Blend._fields),) * 2)
        self._targets = np.zeros(len(Blend._fields))
        self._hits = 0

    def add(self, views: np.ndarray, is_hit: np.ndarray, is_real: np.ndarray) -> None:
        """Only the order within a user's list counts, so each user's mean is taken out."""
        views *= is_real[..., None]
        views -= views.sum(axis=1, keepdims=True) / is_real.sum(axis=1).clip(min=1)[:, None, None]
        weights = is_real * self._user_weights
        rows = (views * weights[..., None]).reshape(is_hit.size, -1)
        self._products += rows.T @ rows
        self._targets += rows.T @ (is_hit * weights).ravel()
        self._hits += int(is_hit.sum())

    def solve(self) -> Blend:
        if not self._hits:
            return Blend()
        penalties = self._products.diagonal() * _PRIOR_HITS / self._hits + 1e-9
        products = self._products + np.diag(penalties)
        targets = self._targets + penalties * Blend()
        shares = np.linalg.solve(products, targets)

        # Popular items must fill a short list, so their share cannot be negative.
        is_free = np.array(Blend._fields) != "popularity"
        if shares[~is_free] < _LEAST_POPULARITY:
            shares[~is_free] = _LEAST_POPULARITY
            shares[is_free] = np.linalg.solve(products[is_free][:, is_free], targets[is_free])
        return Blend(*shares.tolist())

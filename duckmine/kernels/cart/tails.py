"""Features that nearly always have their lowest value, as terms are 0, and so are kept as *tails*.

A tail is a run's entries above that value, after one entry that gives its rank. Positions are row numbers. A node
reads a tail to see whether the feature could matter, and only then rebuilds its run.
"""

from typing import Any, NamedTuple

import numpy as np

from duckmine.kernels.cart.runs import GAP, POSITION, ZERO
from duckmine.kernels.cart.splits import NodeRows, best_cut, without_gaps
from duckmine.kernels.cart.terms import NO_TERMS, Terms, terms_of
from duckmine.kernels.jit import borrowing_inline


class Tails(NamedTuple):
    """Feature f has `entries[starts[f] : starts[f + 1]]`."""

    entries: np.ndarray
    starts: np.ndarray
    terms: Terms


NO_TAILS = Tails(np.empty(0, np.int64), np.empty(0, np.int64), NO_TERMS)


def tails_of(runs: np.ndarray, lowest_counts: np.ndarray, terms: Any) -> Tails:
    """From the (d, n) `runs`, and then the columns of `terms`, a CSR matrix of positive values or None."""
    entries = runs[np.arange(runs.shape[1]) >= lowest_counts[:, None] - 1]
    starts = np.append(0, np.cumsum(runs.shape[1] - lowest_counts + 1))
    if terms is None:
        return NO_TAILS._replace(entries=entries, starts=starts)
    ranks = np.unique(terms.data, return_inverse=True)[1] + 1
    order = np.argsort(terms.indices.astype(np.int64) << 32 | ranks, kind="stable")
    above_zero = (ranks << 32 | np.repeat(np.arange(terms.shape[0]), np.diff(terms.indptr)))[order]
    lengths = np.bincount(terms.indices, minlength=terms.shape[1])
    return Tails(
        np.append(entries, np.insert(above_zero, np.cumsum(lengths) - lengths, 0)),
        np.append(starts, starts[-1] + np.cumsum(lengths + 1)),
        terms_of(terms, len(runs)),
    )


@borrowing_inline
def read_tail(tails: Tails, feature: int, members: np.ndarray, positions: np.ndarray, run: np.ndarray) -> int:
    """Write a node's entries of the tail to `run`, highest first, and count them.

    `positions` need be right only for `members`.
    """
    count = ZERO
    for index in range(tails.starts[feature + 1] - 1, tails.starts[feature], -1):
        row = tails.entries[index] & POSITION
        if positions[row] < len(run) and members[positions[row]] == row:
            run[count] = tails.entries[index] - row + positions[row]
            count += 1
    return count


@borrowing_inline
def rebuild_run(tails: Tails, feature: int, count: int, is_lowest: np.ndarray, run: np.ndarray) -> None:
    """Turn the `count` entries that `read_tail` wrote into the node's whole run."""
    for position in range(len(run)):
        is_lowest[position] = True
    for index in range(count):
        is_lowest[run[index] & POSITION] = False
    for index in range(min(count, len(run) // 2)):
        run[index], run[-1 - index] = run[-1 - index], run[index]
    filled, lowest = np.uint64(0), tails.entries[tails.starts[feature]] & ~POSITION
    for position in range(len(run)):
        if is_lowest[position]:
            run[filled] = lowest | position
            filled += np.uint64(1)


@borrowing_inline
def may_gain(run: np.ndarray, count: int, rows: NodeRows, weight: float, min_leaf: int, best: float) -> bool:
    """Whether a cut of a number, as `read_tail` wrote it, might beat `best`. A cut gains the same from either end."""
    if run[0] >> 32 == GAP:
        return True
    if count < min_leaf:
        return False
    # Of the entry after the last cut, `best_cut` reads only the rank.
    if count < len(run):
        run[count] = -1
    without_gaps(run[:0], rows, weight)
    return best_cut(run, rows, weight, min_leaf, min(count, len(run) - min_leaf), best)[0] > 0


@borrowing_inline
def agreement_bound(tail: np.ndarray, pull: np.ndarray, left: float, right: float) -> float:
    """No less than `surrogate_cut` would find for a number, from its `tail` as `read_tail` wrote it."""
    bound = above = 0.0
    for index in range(len(tail)):
        above += pull[tail[index] & POSITION]
        if index and (index + 1 == len(tail) or tail[index] >> 32 != tail[index + 1] >> 32):
            bound = max(bound, left + above, right - above)
    return bound

"""Features that nearly always have their lowest value, as terms are 0, and so are kept as *tails*.

A tail is a run's entries above that value, after one entry that gives its rank. Positions are row numbers. A node
seldom needs more of a run than its tail.
"""

from typing import Any, NamedTuple

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline
from duckmine.kernels.compile.vectors import lowest_bit
from duckmine.kernels.trees.runs import POSITION, ZERO
from duckmine.kernels.trees.splits import NodeRows
from duckmine.kernels.trees.terms import NO_TERMS, Terms, terms_of


class Tails(NamedTuple):
    """Feature f has `entries[starts[f] : starts[f + 1]]`."""

    entries: np.ndarray
    starts: np.ndarray
    terms: Terms


NO_TAILS = Tails(np.empty(0, np.int64), np.empty(0, np.int64), NO_TERMS)


def tails_of(runs: np.ndarray, lowest_counts: np.ndarray, terms: Any) -> Tails:
    """Takes the tails of the (d, n) `runs`, and then of the columns of `terms`, a CSR matrix of positive values or
    None.
    """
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
def enrol(members: np.ndarray, positions: np.ndarray) -> None:
    """Note each member's position, counted from a new base in `positions[-1]` that is above those of all other rows."""
    base = positions[-1] = positions[-1] + (1 << 32)
    for position in range(len(members)):
        positions[members[position]] = base + position


@borrowing_inline
def read_tail(tails: Tails, feature: int, positions: np.ndarray, tail: np.ndarray) -> int:
    """Write the enrolled rows' entries to `tail`, which has one to spare as there is no branch, and count them."""
    count, base = ZERO, positions[-1]
    for index in range(tails.starts[feature] + 1, tails.starts[feature + 1]):
        entry = tails.entries[np.uint64(index)]
        position = positions[entry & POSITION] - base
        tail[np.uint64(count)] = entry & ~POSITION | position
        count += position >= 0
    return count


@borrowing_inline
def rebuild_run(tails: Tails, feature: int, tail: np.ndarray, is_lowest: np.ndarray, run: np.ndarray) -> None:
    """A node's whole run, from its `tail`."""
    for position in range(len(run)):
        is_lowest[position] = True
    for entry in tail:
        is_lowest[entry & POSITION] = False
    filled, lowest = np.uint64(0), tails.entries[tails.starts[feature]] & ~POSITION
    for position in range(len(run)):
        if is_lowest[position]:
            run[filled] = lowest | position
            filled += np.uint64(1)
    for index in range(len(tail)):
        run[filled + np.uint64(index)] = tail[index]


@borrowing_inline
def end_of_run(tail: np.ndarray, rows: NodeRows, weight: float, run: np.ndarray) -> int:
    """Write one of the lowest rows and the `tail`, which have all of a number's cuts, and set `rows.skipped`.

    Returns how many entries that is, or 0 if none of the node's first rows is a lowest one.
    """
    taken = 0
    for index in range(len(tail)):
        taken |= 1 << min(tail[index] & POSITION, 63)
    lowest = lowest_bit(~taken | 1 << 63)
    if lowest >= min(len(run), 63):
        return 0
    for output in range(len(rows.total)):
        rows.skipped[1 + output] = rows.total[output]
    for index in range(len(tail) + 1):
        run[index] = entry = tail[index - 1] if index else lowest
        weight -= rows.own[entry & POSITION].weight
        rows.skipped[np.uint64(1) + rows.output[entry & POSITION]] -= rows.own[entry & POSITION].amount
    rows.skipped[0] = weight
    return len(tail) + 1


@borrowing_inline
def agreement_bound(tail: np.ndarray, pull: np.ndarray, left: float, right: float) -> float:
    """No less than `surrogate_cut` would find for a number without missing values, from its `tail`."""
    bound = above = 0.0
    for index in range(len(tail) - 1, -1, -1):
        above += pull[tail[index] & POSITION]
        if index + 1 < len(tail) and (index == 0 or tail[index] >> 32 != tail[index - 1] >> 32):
            bound = max(bound, left + above, right - above)
    return bound

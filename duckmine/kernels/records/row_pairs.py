"""From pairs of distinct records to pairs of rows: all of them, or at most one for each row."""

from typing import NamedTuple

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_kernel
from duckmine.kernels.records.decisions import likely_pairs, places_within, probability_of, require_room_for_pairs
from duckmine.kernels.records.grouping import surest_first
from duckmine.kernels.records.learning import WeighedPairs
from duckmine.kernels.records.mixture import match_odds
from duckmine.kernels.records.values import DistinctRecords
from duckmine.runtime.job import checkpoint

_SURE_ODDS = 100
_BELIEF_STEPS = 15
_LEAST_UNMATCHED = 0.1


class RowPairs(NamedTuple):
    """Pair i is of the records `records[sources[i]]`. `first` and `second` count the rows in order of record."""

    records: np.ndarray
    probabilities: np.ndarray
    sources: np.ndarray
    first: np.ndarray
    second: np.ndarray


def all_row_pairs(weighed: WeighedPairs, records: DistinctRecords, threshold: float) -> RowPairs:
    pairs, probabilities = likely_pairs(weighed, threshold)
    copies = records.copies[pairs]
    counts = copies[:, 0] * copies[:, 1]
    require_room_for_pairs(int(counts.sum()), records.cells.shape[1])
    sources = np.repeat(np.arange(len(pairs)), counts)
    first, second = np.divmod(places_within(counts), copies[sources, 1])
    starts = records.copies.cumsum() - records.copies
    first += starts[pairs[sources, 0]]
    second += starts[pairs[sources, 1]]
    is_once = first < second
    return RowPairs(pairs, probabilities, sources[is_once], first[is_once], second[is_once])


def exclusive_row_pairs(weighed: WeighedPairs, records: DistinctRecords, threshold: float) -> RowPairs:
    """The surest pairs take their rows first. A record's copies are paired off in their order."""
    odds = np.maximum(_exclusive_odds(weighed, records), weighed.odds) if records.first_known else weighed.odds
    # Relatives decide how far a probability falls short of 1, so sure pairs are ranked against strangers alone.
    ranks = odds * (probability_of(odds) >= threshold)
    is_sure = (weighed.odds > _SURE_ODDS) & (ranks > 0)
    against_strangers = weighed.model._replace(pairs=weighed.model.pairs[:1])
    ranks[is_sure] = match_odds(weighed.comparer, against_strangers, weighed.pairs[is_sure])
    order = surest_first(ranks, 1e-300)
    pairs = weighed.pairs[order]
    ends = records.copies.cumsum()
    taken = np.empty((3, ends[-1] // 2), np.int64)
    count = _pair_off(pairs, ends - records.copies, ends, taken)
    chosen, sources = np.unique(taken[0, :count], return_inverse=True)
    return RowPairs(pairs[chosen], probability_of(odds[order[chosen]]), sources, taken[1, :count], taken[2, :count])


@borrowing_kernel
def _pair_off(pairs: np.ndarray, next_rows: np.ndarray, ends: np.ndarray, taken: np.ndarray) -> int:
    count = 0
    for pair, (first, second) in enumerate(pairs):
        while next_rows[first] < ends[first] and next_rows[second] + (first == second) < ends[second]:
            taken[0, count] = pair
            taken[1, count] = next_rows[first]
            next_rows[first] += 1
            taken[2, count] = next_rows[second]
            next_rows[second] += 1
            count += 1
    return count


def _exclusive_odds(weighed: WeighedPairs, records: DistinctRecords) -> np.ndarray:
    """The odds of each pair, given that no row has two partners. They rise when its rivals are taken by others.

    That is belief propagation: Williams and Lau, "Approximate Evaluation of Marginal Association Probabilities with
    Belief Propagation" (2014). The alternative to a match is then to have no partner, which is the less likely the
    fewer rows have none.
    """
    count = len(records.copies)
    sizes = np.array([records.first_known, count - records.first_known])
    ends = np.ascontiguousarray(weighed.pairs.T, np.int64)
    free = np.ones(ends.shape)
    matched = 0.0
    for _ in range(_BELIEF_STEPS):
        checkpoint()
        odds = weighed.odds / np.maximum(1 - matched / (sizes + 10), _LEAST_UNMATCHED).prod()
        for end, own in enumerate(ends):
            offers = np.minimum(odds * free[1 - end], 1e12)
            rivals = np.bincount(own, offers, count)[own] - offers
            free[end] = 1 / (1 + np.maximum(rivals, 0))
        odds *= free[0] * free[1]
        matched = probability_of(odds).sum()
    return odds

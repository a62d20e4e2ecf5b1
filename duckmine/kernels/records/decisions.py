"""From the odds of single pairs to answers that agree with each other: groups, and the pairs within them."""

from typing import NamedTuple

import numpy as np

from duckmine.kernels.records.grouping import gathered
from duckmine.kernels.records.learning import WeighedPairs, connected
from duckmine.kernels.records.samples import is_among
from duckmine.runtime.job import require_memory

_STRONG_LINK = 10


class _Standing(NamedTuple):
    """The `leaders` of the records' groups, the odds of their `ties` to them, and the pairs' `odds` in that light."""

    leaders: np.ndarray
    ties: np.ndarray
    odds: np.ndarray


def probability_of(odds: np.ndarray) -> np.ndarray:
    return odds / (1 + odds)


def require_room_for_pairs(count: int, width: int) -> None:
    """Each is held as arrays, as Arrow data and in DuckDB, with a reason for each feature."""
    require_memory(
        count * (100 + 20 * width), f"{count:,} pairs", "use near_duplicates, one_to_one or a higher threshold"
    )


def _highest(count: int, pairs: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each record, the highest value of its pairs."""
    highest = np.zeros(count)
    for records in pairs.T:
        np.maximum.at(highest, records, values)
    return highest


def _standing(weighed: WeighedPairs, least_odds: float) -> _Standing:
    """A record that fits two groups, as one with no name fits all at its address, is sure of neither."""
    comparer, model, pairs, odds = weighed
    leaders, ties = gathered(comparer, model, pairs, odds, least_odds)
    first, second = pairs.T
    is_within = leaders[first] == leaders[second]
    is_tie = is_within & (first != second)
    inside = np.maximum(_highest(len(ties), pairs[is_tie], odds[is_tie]), ties)
    # Of two records that are linked across groups, the one that is held less surely is in doubt. One that is alone
    # despite a strong link was turned away by the other's group, and so puts that other in doubt.
    across = pairs[~is_within]
    holds = inside[across]
    holds[(holds == 0) & (odds[~is_within, None] > _STRONG_LINK)] = np.inf
    outside = np.zeros(len(ties))
    for end in range(2):
        is_in_doubt = holds[:, end] <= holds[:, 1 - end]
        np.maximum.at(outside, across[is_in_doubt, end], odds[~is_within][is_in_doubt])
    ties = np.minimum(ties, inside / (1 + outside))
    rivals = np.where(is_tie, np.maximum(outside[first], outside[second]), 0)
    rivals[~is_within] = np.nan_to_num(holds.min(axis=1), posinf=0)
    tied = np.where(is_within, np.minimum(ties[first], ties[second]), 0)
    return _Standing(leaders, ties, np.maximum(odds / (1 + rivals), tied))


def record_groups(weighed: WeighedPairs, threshold: float) -> tuple[np.ndarray, np.ndarray]:
    """A number that each record shares with its group, and the probability of its best match there, or 0."""
    leaders, _, odds = _standing(weighed, threshold / (1 - threshold) if threshold < 0.5 else 1.0)
    pairs = weighed.pairs
    probabilities = probability_of(odds)
    is_link = (probabilities >= threshold) & (leaders[pairs[:, 0]] == leaders[pairs[:, 1]])
    return connected(len(leaders), pairs[is_link]), _highest(len(leaders), pairs[is_link], probabilities[is_link])


def likely_pairs(weighed: WeighedPairs, threshold: float) -> tuple[np.ndarray, np.ndarray]:
    """The pairs of records that reach the threshold, and their probabilities.

    Within one list, two members of a group are at least as sure as the weaker of their ties to it.
    """
    if weighed.comparer.has_two_lists:
        is_likely = probability_of(weighed.odds) >= threshold
        return weighed.pairs[is_likely], probability_of(weighed.odds[is_likely])
    leaders, ties, odds = _standing(weighed, 1.0)
    is_likely = probability_of(odds) >= threshold
    pairs = weighed.pairs[is_likely]
    tied = np.flatnonzero(probability_of(ties) >= threshold)
    added = _pairs_in_groups(tied, leaders[tied], len(weighed.model.m))
    added = added[~is_among(added, pairs)]
    return np.concatenate([pairs, added]), probability_of(np.append(odds[is_likely], ties[added].min(axis=1)))


def _pairs_in_groups(members: np.ndarray, groups: np.ndarray, width: int) -> np.ndarray:
    order = np.argsort(groups, kind="stable")
    later = np.searchsorted(groups[order], groups[order], side="right") - np.arange(len(order)) - 1
    require_room_for_pairs(int(later.sum()), width)
    first = np.repeat(np.arange(len(order)), later)
    second = first + 1 + places_within(later)
    return members[order].astype(np.int32)[np.column_stack([first, second])]


def places_within(sizes: np.ndarray) -> np.ndarray:
    """0, 1, 2 and so on within each of some runs, end to end."""
    return np.arange(sizes.sum()) - np.repeat(sizes.cumsum() - sizes, sizes)

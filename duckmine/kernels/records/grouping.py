"""Gathers records into groups, from the surest link down. Two groups are joined only if they match as wholes."""

from typing import NamedTuple

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline, kernel
from duckmine.kernels.records import levels
from duckmine.kernels.records.comparing import Comparer, compare_block, pairs_in_a_block
from duckmine.kernels.records.learning import connected
from duckmine.kernels.records.mixture import (
    MATCH,
    PairModel,
    keep_in_range,
    odds_of_match,
    ratio_of,
    start_likelihoods,
)
from duckmine.kernels.space.disjoint_sets import all_leaders, find_leader
from duckmine.runtime.job import checkpoint
from duckmine.runtime.threads import parallel_map

_WEAKEST_LINK = 0.01  # as a share of the odds that a join needs
_LANES = 64
_FIRST_COMPARED = 2
_MOST_COMPARED = 16
_BEYOND_DOUBT = 1e4
_PRIOR_ALONE = 100
_LEAST_ALONE = 0.3


class _Gathering(NamedTuple):
    """A group is a chain of `next_members` from its leader. `refusals` has the last group that it would not join."""

    leaders: np.ndarray
    sizes: np.ndarray
    next_members: np.ndarray
    last_members: np.ndarray
    refusals: np.ndarray
    ties: np.ndarray


def gathered(
    comparer: Comparer, model: PairModel, pairs: np.ndarray, odds: np.ndarray, least_odds: float
) -> tuple[np.ndarray, np.ndarray]:
    """The leader of each record's group, and the odds of its tie to that group, which are 0 if it is alone."""
    count = len(comparer.cells)
    groups = _Gathering(
        leaders=np.arange(count, dtype=np.int32),
        sizes=np.ones(count, np.int32),
        next_members=np.full(count, -1, np.int32),
        last_members=np.arange(count, dtype=np.int32),
        refusals=np.full(count, -1, np.int64),
        ties=np.full(count, np.inf),
    )
    # What is left to a record that joins no group is to be alone, which is the less likely the fewer records are.
    alone = (np.count_nonzero(np.bincount(comparer.counts.things) == 1) + _PRIOR_ALONE) / (count + _PRIOR_ALONE)
    model = model._replace(strangers=model.strangers * max(alone, _LEAST_ALONE))
    links = surest_first(odds, _WEAKEST_LINK * least_odds)
    # Links that no chain connects touch different records, so threads can follow them side by side.
    lanes = (connected(count, pairs[links])[pairs[links, 0]] % _LANES).astype(np.uint8)
    block = pairs_in_a_block(len(model.m))

    def follow(lane: np.ndarray) -> None:
        for start in range(0, len(lane), block):
            checkpoint()
            own = lane[start : start + block]
            _follow_links(comparer, model, pairs[own], odds[own], least_odds, groups)

    by_lane = np.split(links[np.argsort(lanes, kind="stable")], np.bincount(lanes).cumsum()[:-1])
    parallel_map(follow, by_lane if len(links) > block else [links])
    return all_leaders(groups.leaders), np.where(np.isinf(groups.ties), 0, groups.ties)


def surest_first(odds: np.ndarray, least: float) -> np.ndarray:
    """The places of the odds that reach `least`. Equal ones stay in their order."""
    places = np.flatnonzero(odds >= least)
    keys = -odds[places].astype(np.float32).view(np.int32).astype(np.int64) << 32 | places
    keys.sort()
    return keys & 0xFFFFFFFF


@kernel
def _follow_links(
    comparer: Comparer, model: PairModel, pairs: np.ndarray, odds: np.ndarray, least_odds: float, groups: _Gathering
) -> None:
    members = np.empty((_MOST_COMPARED, 2), np.int32)
    found = np.empty((_MOST_COMPARED, len(model.m)), np.uint8)
    shares = np.empty((_MOST_COMPARED, len(model.m)), np.float32)
    likelihoods = np.empty(len(model.pairs) + 1)
    for link in range(len(pairs)):
        first = find_leader(groups.leaders, pairs[link, 0])
        second = find_leader(groups.leaders, pairs[link, 1])
        large = first if groups.sizes[first] >= groups.sizes[second] else second
        small = first + second - large
        attempt = np.int64(groups.sizes[large] + groups.sizes[small]) << 32 | large
        if large == small or groups.refusals[small] == attempt:
            continue
        joint_odds = odds[link]
        # A record that plainly matches the first members needs no look at the others.
        most = _FIRST_COMPARED if groups.sizes[small] == 1 else _MOST_COMPARED
        while groups.sizes[large] > 1:
            count = _list_members(groups, small, large, members[:most])
            compare_block(0, count, comparer, members, found, shares)
            joint_odds = _odds_of_groups(model, found[:count], shares[:count], groups.sizes[small], likelihoods)
            if joint_odds > _BEYOND_DOUBT or most == _MOST_COMPARED:
                break
            most = _MOST_COMPARED
        if joint_odds >= least_odds:
            _join(groups, small, large, joint_odds)
        else:
            groups.refusals[small] = attempt


@borrowing_inline
def _list_members(groups: _Gathering, small: int, large: int, members: np.ndarray) -> int:
    """Pairs the first members of two groups, which are those that are tied most surely. Returns the number of pairs."""
    from_small = min(groups.sizes[small], 4)
    from_large = min(groups.sizes[large], len(members) // from_small)
    first = np.int32(small)
    for i in range(from_small):
        second = np.int32(large)
        for j in range(from_large):
            members[i * from_large + j, 0] = first
            members[i * from_large + j, 1] = second
            second = groups.next_members[second]
        first = groups.next_members[first]
    return from_small * from_large


@borrowing_inline
def _odds_of_groups(
    model: PairModel, found: np.ndarray, shares: np.ndarray, smaller_size: int, likelihoods: np.ndarray
) -> float:
    """Each feature counts by its mean ratio over the pairs that have it, so members fill in each other's values.

    A lone record may take after any member, which is the arithmetic mean. Between two groups it is the geometric one,
    in which a single pair that agrees counts little. A name counts by the middle pair, so that "Lee" does not join
    Bob Lee to Ann Lee.
    """
    start_likelihoods(model, likelihoods)
    for feature in range(found.shape[1]):
        pairs = range(len(found))
        if model.anchors[feature]:
            middle = _middle_pair(model, found, shares, feature)
            pairs = range(middle, middle + 1)
        for kind in range(len(model.pairs)):
            count = 0
            total = 0.0
            product = 1.0
            for pair in pairs:
                if found[pair, feature] != levels.MISSING:
                    ratio = ratio_of(model, feature, found[pair, feature], shares[pair, feature], kind)
                    count += 1
                    total += ratio
                    product *= ratio
            if count:
                likelihoods[kind] *= total / count if smaller_size == 1 else product ** (1 / count)
        keep_in_range(likelihoods)
    return odds_of_match(likelihoods)


@borrowing_inline
def _middle_pair(model: PairModel, found: np.ndarray, shares: np.ndarray, feature: int) -> int:
    """Of the pairs that have the feature, the worst one that at least half of them do not beat."""
    middle = 0
    middle_ratio = np.inf
    for pair in range(len(found)):
        ratio = ratio_of(model, feature, found[pair, feature], shares[pair, feature], MATCH)
        if found[pair, feature] != levels.MISSING and ratio < middle_ratio:
            balance = 0
            for other in range(len(found)):
                if found[other, feature] != levels.MISSING:
                    is_better = ratio_of(model, feature, found[other, feature], shares[other, feature], MATCH) > ratio
                    balance += 1 if is_better else -1
            if balance <= 0:
                middle = pair
                middle_ratio = ratio
    return middle


@borrowing_inline
def _join(groups: _Gathering, small: int, large: int, odds: float) -> None:
    """The members of the smaller group are tied no more surely than this join."""
    member = small
    while member >= 0:
        groups.ties[member] = min(groups.ties[member], odds)
        member = groups.next_members[member]
    if groups.sizes[large] == 1:
        groups.ties[large] = odds
    groups.leaders[small] = large
    groups.sizes[large] += groups.sizes[small]
    groups.next_members[groups.last_members[large]] = small
    groups.last_members[large] = groups.last_members[small]

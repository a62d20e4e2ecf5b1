"""Turns the split that a node chose into rules, with its surrogates, and places the rows that have a missing value."""

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline
from duckmine.kernels.trees.rules import (
    LEFT,
    RIGHT,
    UNDECIDED,
    set_cut,
    set_levels,
    set_thresholds,
    side_by_rules,
    surrogate_cut,
    surrogate_levels,
)
from duckmine.kernels.trees.runs import MISSING, ZERO
from duckmine.kernels.trees.sorting import gather_ranks, sort_run
from duckmine.kernels.trees.state import Growth, Scratch
from duckmine.kernels.trees.tails import agreement_bound, read_tail, rebuild_run
from duckmine.kernels.trees.terms import value_at

# In place of a surrogate's cut, while its agreement is only a bound.
_UNCHECKED = 2**62


@borrowing_inline
def complete_rules(
    growth: Growth,
    members: np.ndarray,
    runs: np.ndarray,
    own: np.ndarray,
    scratch: Scratch,
    with_surrogates: bool,
    rules: np.ndarray,
    levels: np.ndarray,
) -> tuple[int, int, float]:
    """List the levels of the chosen split in `rules[0]`, if it has any, and add its surrogates.

    Returns the numbers of rules and of levels, and the lean: the weight that goes right, less that which goes left.
    """
    size, split, level_count = len(members), rules[0], rules[0].first_level
    left = right = 0.0
    for position in range(size):
        to_left, to_right = scratch.side[position] == LEFT, scratch.side[position] == RIGHT
        left, right = left + own[position].weight * to_left, right + own[position].weight * to_right
        scratch.pull[position] = own[position].weight * to_right - own[position].weight * to_left
    for feature in range(len(scratch.cuts) if with_surrogates else 0):
        scratch.agreement[feature], scratch.cuts[feature] = 0.0, _UNCHECKED
        if feature == split.feature:
            continue
        if len(growth.tails.starts) and not growth.categorical[feature]:
            tail = scratch.spare[: read_tail(growth.tails, feature, scratch.positions, scratch.spare)]
            if not len(tail) or tail[-1] >> 32 != MISSING:
                scratch.agreement[feature] = agreement_bound(tail, scratch.pull, left, right)
                continue
        run = runs[_find_run(growth, feature, members, runs, scratch) :][:size]
        _rate_surrogate(growth, feature, run, scratch, left, right)
    feature, cut, count = ZERO + split.feature, ZERO, 0
    while feature >= 0:
        rule = rules[count]
        if count or growth.categorical[feature]:
            run = runs[_find_run(growth, feature, members, runs, scratch) :][:size]
            if cut == _UNCHECKED:
                _rate_surrogate(growth, feature, run, scratch, left, right)
                feature, cut = _best_surrogate(scratch, left, right)
                continue
            rule.feature, rule.first_level, rule.flipped = feature, level_count, cut < 0
            if growth.categorical[feature]:
                set_levels(rule, run, scratch.pull, cut, levels)
            else:
                set_cut(rule, members, run, abs(cut))
        if count:
            rule.credit = split.credit * (scratch.agreement[feature] - max(left, right)) / min(left, right)
        count, level_count, scratch.agreement[feature] = count + 1, level_count + rule.level_count, 0.0
        feature, cut = _best_surrogate(scratch, left, right) if with_surrogates and count < len(rules) else (-1, 0)
    return count, level_count, right - left


@borrowing_inline
def _find_run(growth: Growth, feature: int, members: np.ndarray, runs: np.ndarray, scratch: Scratch) -> int:
    """Where in `runs` the feature's own begins, once it is made if need be."""
    run = runs[: len(members)]
    if len(growth.ranks):
        gather_ranks(growth.ranks, members, scratch.drawn[feature : feature + 1], scratch.ranks)
        sort_run(scratch.ranks[0], ZERO, ZERO + MISSING, scratch.spare, scratch.counts, run)
    elif len(growth.tails.starts):
        count = read_tail(growth.tails, feature, scratch.positions, scratch.spare)
        rebuild_run(growth.tails, feature, scratch.spare[:count], scratch.shift, run)
    else:
        return feature * growth.rows.shape[1]
    return 0


@borrowing_inline
def _rate_surrogate(growth: Growth, feature: int, run: np.ndarray, scratch: Scratch, left: float, right: float) -> None:
    if growth.categorical[feature]:
        scratch.agreement[feature], scratch.cuts[feature] = surrogate_levels(run, scratch.pull)
    else:
        scratch.agreement[feature], scratch.cuts[feature] = surrogate_cut(run, scratch.pull, left, right)


@borrowing_inline
def _best_surrogate(scratch: Scratch, left: float, right: float) -> tuple[int, int]:
    """The feature that agrees most, and its cut; -1 if none beats the majority."""
    feature, cut, best = -1, 0, max(left, right)
    for other in range(len(scratch.cuts)):
        if scratch.agreement[other] > best + 1e-10 * (left + right):
            feature, best, cut = other, scratch.agreement[other], scratch.cuts[other]
    return feature, cut


@borrowing_inline
def place_undecided(
    growth: Growth, members: np.ndarray, own: np.ndarray, scratch: Scratch, rules: np.ndarray, levels: np.ndarray
) -> tuple[float, int, int]:
    """Send rows with a missing value by the surrogates.

    Returns their lean, how many go left, and how many stay undecided.
    """
    set_thresholds(rules, growth.values, growth.tails.terms)
    lean, sent_left, undecided, side = 0.0, 0, 0, scratch.side
    for position in range(len(members)):
        if side[position] == UNDECIDED:
            for rule in rules:
                scratch.row[rule.feature] = value_at(growth.values, growth.tails.terms, members[position], rule.feature)
            side[position] = side_by_rules(scratch.row, rules, levels)
            sent_left += side[position] == LEFT
            undecided += side[position] == UNDECIDED
            lean += own[position].weight * (side[position] == RIGHT) - own[position].weight * (side[position] == LEFT)
    return lean, sent_left, undecided

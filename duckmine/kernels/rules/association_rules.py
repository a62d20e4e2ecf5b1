"""Association rules from frequent itemsets (Agrawal and Srikant, "Fast algorithms for mining association rules", 1994).

A measure is one division of two whole numbers, so it equals a threshold whenever the two are the same fraction.
"""

import math
from typing import NamedTuple

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline, kernel
from duckmine.kernels.compile.vectors import count_bits
from duckmine.kernels.rules.eclat import ALL, Quota, TooMany
from duckmine.kernels.rules.itemset_tree import LONGEST, Children, Tree, children_of, read_path, subset_node
from duckmine.kernels.rules.partitioned_itemsets import WORKING_LIMIT, Partitions, frequent_itemsets
from duckmine.runtime.threads import parallel_blocks

_RULES_PER_BLOCK = 2**17


class Criteria(NamedTuple):
    """What a rule must meet besides its count. The arrays have, for each item, the number of baskets in its
    group and whether it may be on each side."""

    baskets: np.ndarray
    in_antecedent: np.ndarray
    in_consequent: np.ndarray
    min_confidence: float
    min_lift: float
    max_size: int
    max_consequent: int
    redundant: bool


class Rules(NamedTuple):
    """For each rule, the nodes in `tree` of all its items and of its two sides."""

    tree: Tree
    itemsets: np.ndarray
    antecedents: np.ndarray
    consequents: np.ndarray


def association_rules(partitions: Partitions, min_counts: np.ndarray, criteria: Criteria, limit: int) -> Rules:
    tree = frequent_itemsets(partitions, min_counts, criteria.max_size, ALL, max(limit, WORKING_LIMIT))
    return _rules_of(tree, criteria, limit)


def _rules_of(tree: Tree, criteria: Criteria, limit: int) -> Rules:
    children, quota = children_of(tree), Quota(limit, "rules")
    longest = int(tree.sizes.max(initial=1))
    most = sum(math.comb(longest, size) for size in range(1, min(longest, criteria.max_consequent) + 1))

    def rules_of_block(start: int, stop: int) -> np.ndarray:
        found = np.empty((3, (stop - start) * most), np.int32)
        count = _split_itemsets(start, stop, tree, children, criteria, found)
        quota.add(count, count)
        return found[:, :count].copy()

    blocks = parallel_blocks(rules_of_block, len(tree.items), _RULES_PER_BLOCK // most + 1)
    return Rules(tree, *np.concatenate([np.empty((3, 0), np.int32), *blocks], axis=1))


@kernel
def _split_itemsets(
    start: int, stop: int, tree: Tree, children: Children, criteria: Criteria, found: np.ndarray
) -> int:
    """Try the consequents of each itemset depth first, as bits for places in its path."""
    path, stack = np.empty(LONGEST, np.int32), np.empty(LONGEST**2, np.int64)
    rules = 0
    for node in range(start, stop):
        size, count = read_path(tree, node, path), tree.counts[node]
        everything, not_left, not_right = (1 << size) - 1, 0, 0
        for place in range(size):
            not_left |= (not criteria.in_antecedent[path[place]]) << place
            not_right |= (not criteria.in_consequent[path[place]]) << place
        # Items that may not be in the antecedent must all be in the consequent.
        stack[0], waiting = not_left, 1
        while waiting:
            waiting -= 1
            right = stack[waiting]
            left = everything - right
            if not left or right & not_right or count_bits(right) > criteria.max_consequent:
                continue
            if right:
                antecedent = subset_node(children, path, left)
                confidence = count / tree.counts[antecedent]
                # Moving more items to the consequent cannot raise the confidence.
                if confidence < criteria.min_confidence:
                    continue
                consequent = subset_node(children, path, right)
                lift = count * criteria.baskets[path[0]] / (tree.counts[antecedent] * tree.counts[consequent])
                if lift >= criteria.min_lift and (
                    criteria.redundant or not _is_redundant(tree, children, path, left, right, confidence)
                ):
                    found[0, rules], found[1, rules], found[2, rules] = node, antecedent, consequent
                    rules += 1
            if count_bits(right) < criteria.max_consequent:
                for place in range(size):
                    if 1 << place > right - not_left and left >> place & 1:
                        stack[waiting] = right | 1 << place
                        waiting += 1
    return rules


@borrowing_inline
def _is_redundant(tree: Tree, children: Children, path: np.ndarray, left: int, right: int, confidence: float) -> bool:
    """Whether a part of the antecedent gives the same consequent as confidently."""
    part = (left - 1) & left
    while part:
        both, alone = subset_node(children, path, part | right), subset_node(children, path, part)
        if tree.counts[both] / tree.counts[alone] >= confidence:
            return True
        part = (part - 1) & left
    return False


def counts_for_top(
    partitions: Partitions, floors: np.ndarray, groups: np.ndarray, criteria: Criteria, wanted: int, limit: int
) -> np.ndarray:
    """For each item, the count of the `wanted`-th most frequent rule in its group, or its floor if there is none.

    Thresholds fall by half until a group has enough rules. That can overshoot by far on dense baskets, so a trial
    that grows too fast is given up for a smaller step.
    """
    thresholds, step, known = criteria.baskets + 1, 0.5, len(groups)
    searching = thresholds > floors
    while searching.any():
        trial = np.maximum(floors, thresholds - np.ceil(thresholds * step).astype(np.int64))
        can_step_back = (thresholds - trial)[searching].max() > 1
        allowed = 100_000 + 20 * known if can_step_back else max(limit, WORKING_LIMIT)
        try:
            min_counts = np.where(searching, trial, criteria.baskets + 1)
            rules = _rules_of(
                frequent_itemsets(partitions, min_counts, criteria.max_size, ALL, allowed), criteria, allowed
            )
        except TooMany:
            if not can_step_back:
                raise
            step /= 2
            continue
        reached = _ranked_counts(rules, groups, wanted)[groups]
        thresholds = np.where(searching, np.maximum(trial, reached), thresholds)
        searching &= (reached == 0) & (thresholds > floors)
        step, known = min(0.5, step * 2), max(known, len(rules.tree.items), len(rules.itemsets))
    return np.maximum(thresholds, floors)


def _ranked_counts(rules: Rules, groups: np.ndarray, rank: int) -> np.ndarray:
    """The `rank`-th highest count of a rule in each group; 0 if the group has fewer rules."""
    group_of_rule, counts = groups[rules.tree.items[rules.itemsets]], rules.tree.counts[rules.itemsets]
    sizes = np.bincount(group_of_rule, minlength=groups[-1] + 1)
    ranked, enough = np.zeros(len(sizes), np.int64), sizes >= rank
    ranked[enough] = counts[np.lexsort((counts, group_of_rule))[np.cumsum(sizes)[enough] - rank]]
    return ranked

"""The one tree grower behind trees, forests and boosting. Splits are exact: no value is binned or sampled."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_kernel
from duckmine.kernels.trees.nodes import grow_nodes
from duckmine.kernels.trees.rules import MAX_SURROGATES, RULE
from duckmine.kernels.trees.runs import MISSING, keep_rows, ranks_of, sorted_runs
from duckmine.kernels.trees.state import NODE, Growth, Harvest, Limits, working_arrays
from duckmine.kernels.trees.tails import NO_TAILS, Tails, tails_of
from duckmine.kernels.trees.terms import SPARSE_SHARE
from duckmine.runtime.job import current_job
from duckmine.runtime.threads import parallel_map

# Entries read in one kernel call, about a tenth of a second's work.
_BUDGET = 2**24
_MOST_NODES = 2**16
_MOST_PENDING = 256
# Making a run from ranks costs about as much as handing down this many.
_COST_OF_SORTING = 4
_NO_RANKS = np.empty((0, 0), np.int32)
# With the largest target near 2**400, no sum of squares overflows, and those of far smaller ones do not vanish.
_TARGET_EXPONENT = 400

_Node = tuple[int, int, int]
"""The start, size and depth of a node that is still to grow."""


@dataclass(frozen=True)
class Training:
    """(n, d) `values` with NaN for missing values, their (d, n) sorted `runs`, and the further features `terms`.

    `targets` are class codes, or if `classes` is 0, the numbers times `2**exponent`; so are the trees' means.
    There are `tails` if there are terms, or if nearly all values are their feature's lowest.
    If `for_one_tree`, the first tree that splits may reorder the runs in place.
    """

    values: np.ndarray
    terms: Any
    categorical: np.ndarray
    targets: np.ndarray
    classes: int
    exponent: int
    runs: np.ndarray
    tails: Tails
    most_levels: int
    for_one_tree: bool = False

    @cached_property
    def ranks(self) -> np.ndarray:
        return ranks_of(self.runs)

    @cached_property
    def features_with_gaps(self) -> int:
        return int(np.count_nonzero(self.runs[:, -1] >> 32 == MISSING))


def stays_sparse(terms: Any) -> bool:
    """Whether the columns of a CSR matrix are few enough in a row, and all positive, to be kept as tails."""
    return terms.nnz < (1 - SPARSE_SHARE) * terms.shape[0] * terms.shape[1] and bool((terms.data > 0).all())


def presort(
    values: np.ndarray, categorical: np.ndarray, targets: np.ndarray, classes: int, terms: Any = None
) -> Training:
    """Sort each feature once, for all the trees to come. Rounding and draws follow the rows' order, so fix it first."""
    if terms is not None:
        categorical = np.pad(categorical, (0, terms.shape[1]))
        if not stays_sparse(terms):
            values, terms = np.hstack([values, terms.toarray()]), None
    values = np.require(values, np.float64, ["C", "W"])
    runs, lowest_counts = sorted_runs(values, categorical[: values.shape[1]])
    ranks = runs[categorical[: len(runs)]] >> 32
    most_levels = int(ranks.max(initial=-1, where=ranks != MISSING)) + 1
    is_sparse = terms is not None or lowest_counts.sum() > SPARSE_SHARE * runs.size
    exponent = 0 if classes else _TARGET_EXPONENT - int(np.frexp(np.abs(targets).max())[1])
    scaled = np.ldexp(targets.astype(np.float64), exponent)
    tails = tails_of(runs, lowest_counts, terms) if is_sparse else NO_TAILS
    return Training(values, terms, categorical, scaled, classes, exponent, runs, tails, most_levels)


def grow(training: Training, weights: np.ndarray, limits: Limits, seeds: Sequence[int] = (0,)) -> Harvest:
    """For each seed and its row of `weights`, a tree on the rows of positive weight.

    The trees follow one another, with their nodes in preorder: each left child follows its parent.
    """
    return _grow(*_start(training, weights, limits, seeds), limits, training.most_levels)


def grow_with_leaves(training: Training, weights: np.ndarray, limits: Limits) -> tuple[Harvest, np.ndarray]:
    """A tree on rows whose weights are all positive, and the leaf that each is in."""
    growth, roots = _start(training, weights, limits, [0])
    tree, leaf_of_row = _grow(growth, roots, limits, training.most_levels), np.empty(len(weights), np.int64)
    _mark_leaves(tree.nodes, growth.rows, leaf_of_row)
    return tree, leaf_of_row


@borrowing_kernel
def _mark_leaves(nodes: np.ndarray, rows: np.ndarray, leaf_of_row: np.ndarray) -> None:
    for index in range(len(nodes)):
        node = nodes[index]
        if node.rule_count == 0:
            for row in rows[node.depth & 1][node.start : node.start + node.size]:
                leaf_of_row[row] = index


def _grow(growth: Growth, roots: list[_Node], limits: Limits, most_levels: int) -> Harvest:
    budget = _BUDGET if current_job().threads > 1 else 4 * _BUDGET
    pending, harvests = [roots], []
    while pending:
        results = parallel_map(lambda nodes: _grow_from(nodes, growth, limits, most_levels, budget), pending)
        harvests += [harvest for harvest, _ in results]
        pending = sorted(([node] for _, unfinished in results for node in unfinished), key=lambda nodes: -nodes[0][1])
    if len(harvests) == 1:
        return harvests[0]
    tree = joined_harvests(harvests)
    order = np.lexsort((tree.nodes["depth"], tree.nodes["start"]))
    return selected(tree, order, tree.nodes["rule_count"][order] > 0)


def selected(tree: Harvest, kept: np.ndarray, is_split: np.ndarray) -> Harvest:
    """The nodes `kept`, in that order, with the rules and levels of those that stay splits."""
    nodes = tree.nodes.take(kept)
    nodes["rule_count"] *= is_split
    rules = _gather(tree.rules, nodes["first_rule"], nodes["rule_count"])
    return Harvest(nodes, tree.values[kept], rules, _gather(tree.levels, rules["first_level"], rules["level_count"]))


def _gather(items: np.ndarray, firsts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The stretches `items[first : first + count]` end to end. `firsts` is set to their new places."""
    places = np.cumsum(counts) - counts
    gathered = items.take(np.repeat(firsts - places, counts) + np.arange(counts.sum()))
    firsts[:] = places
    return gathered


def joined_harvests(harvests: list[Harvest]) -> Harvest:
    whole = Harvest(*(np.concatenate(parts, dtype=parts[0].dtype) for parts in zip(*harvests, strict=True)))
    nodes, _, rules, levels = np.array([[len(part) for part in harvest] for harvest in harvests]).T
    whole.nodes["first_rule"] += np.repeat(np.cumsum(rules) - rules, nodes)
    whole.rules["first_level"] += np.repeat(np.cumsum(levels) - levels, rules)
    return whole


def _start(training: Training, weights: np.ndarray, limits: Limits, seeds: Sequence[int]) -> tuple[Growth, list[_Node]]:
    weights, width = weights.reshape(len(seeds), -1), len(training.categorical)
    ranks, tails = _sources(training, limits)
    handed_down = training.runs[: 0 if len(ranks) or len(tails.starts) else width]
    sizes = [int(np.count_nonzero(own)) for own in weights]
    is_whole = sizes == [weights.shape[1]]
    stretch = max(sizes) + (not is_whole)
    entries = np.empty((len(handed_down) or 1, len(seeds), stretch), np.int64)
    rows = np.empty((2, len(seeds), stretch), np.uint32)
    keep_rows(handed_down[: 0 if is_whole else width], weights, np.empty(weights.shape[1], np.int32), rows[0], entries)
    root = handed_down if is_whole and len(handed_down) else entries
    runs = root.ravel(), (root if training.for_one_tree else entries).ravel()
    fixed = training.values, training.categorical, training.targets, training.classes, weights
    growth = Growth(*fixed, np.array(seeds, np.uint64), ranks, tails, *runs, rows.reshape(2, -1))
    return growth, [(tree * stretch, size, 0) for tree, size in enumerate(sizes)]


def _sources(training: Training, limits: Limits) -> tuple[np.ndarray, Tails]:
    """The ranks or the tails from which nodes make their runs; neither, if it is quicker to hand all runs down."""
    width = len(training.categorical)
    # Every node reads the whole tail of each feature that it tries, so runs are better if it tries them all.
    if training.terms is not None or (len(training.tails.starts) and limits.max_features < width):
        return _NO_RANKS, training.tails
    # A split that meets a missing value needs all runs for its surrogates.
    sorts = _COST_OF_SORTING * (limits.max_features + training.features_with_gaps) <= width
    return training.ranks if sorts else _NO_RANKS, NO_TAILS


def _grow_from(
    nodes: list[_Node], growth: Growth, limits: Limits, most_levels: int, budget: int
) -> tuple[Harvest, list[_Node]]:
    """Some finished nodes from the `nodes`, which have one depth, and those that are still to grow."""
    size, depth = max(size for _, size, _ in nodes), nodes[0][2]
    width, levels = len(growth.categorical), min(size, most_levels)
    pending = np.empty((len(nodes) + _MOST_PENDING, 3), np.int64)
    pending[: len(nodes)] = nodes[::-1]
    working = working_arrays(growth, limits, size, levels)
    room = min(len(nodes) * min(2 * size, 2 << min(limits.max_depth - depth, 30)), _MOST_NODES)
    harvest = Harvest(
        nodes=np.empty(room, NODE),
        values=np.empty((room, max(growth.classes, 1))),
        rules=np.empty(3 * room + 1 + MAX_SURROGATES, RULE),
        levels=np.empty((1 + MAX_SURROGATES) * (levels and levels + 4 * room), np.int32),
    )
    # Ordering a category's levels takes several passes, and each class adds to the cost of a cut.
    budget //= (4 if levels else 1) * (1 + growth.classes // 4)
    budget *= width // limits.max_features if len(growth.tails.starts) else 1
    waiting, grown, rules, listed = grow_nodes(growth, limits, pending, len(nodes), budget, *working, harvest)
    used = (part[:count].copy() for part, count in zip(harvest, (grown, grown, rules, listed), strict=True))
    return Harvest(*used), [tuple(each) for each in pending[:waiting].tolist()]

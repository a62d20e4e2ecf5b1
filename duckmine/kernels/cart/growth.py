"""The one tree grower behind trees, forests and boosting. Splits are exact: no value is binned or sampled."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from duckmine.kernels.cart.nodes import grow_nodes
from duckmine.kernels.cart.rules import MAX_SURROGATES, RULE
from duckmine.kernels.cart.runs import GAP, keep_rows, sorted_runs
from duckmine.kernels.cart.splits import EXHAUSTIVE_LEVELS, LevelTable, NodeRows
from duckmine.kernels.cart.state import NODE, Growth, Harvest, Limits, Scratch
from duckmine.kernels.cart.tails import NO_TAILS, Tails, tails_of
from duckmine.kernels.cart.terms import SPARSE_SHARE
from duckmine.kernels.jit import borrowing_kernel
from duckmine.runtime.job import current_job
from duckmine.runtime.threads import parallel_map

# Entries read in one kernel call, about a tenth of a second's work.
_BUDGET = 2**24
_MOST_NODES = 2**16
_MOST_PENDING = 256
# With the largest target near 2**400, no sum of squares overflows, and those of far smaller ones do not vanish.
_TARGET_EXPONENT = 400


@dataclass(frozen=True)
class Training:
    """(n, d) `values` with NaN for gaps, their d sorted `runs`, and the further features `terms`.

    `targets` are class codes, or if `classes` is 0, the numbers times `2**exponent`; so are the trees' means.
    There are `tails` if there are terms, or if nearly all values are their feature's lowest.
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
    most_levels = int(ranks.max(initial=-1, where=ranks != GAP)) + 1
    is_sparse = terms is not None or lowest_counts.sum() > SPARSE_SHARE * runs.size
    exponent = 0 if classes else _TARGET_EXPONENT - int(np.frexp(np.abs(targets).max())[1])
    scaled = np.ldexp(targets.astype(np.float64), exponent)
    tails = tails_of(runs, lowest_counts, terms) if is_sparse else NO_TAILS
    return Training(values, terms, categorical, scaled, classes, exponent, runs.ravel(), tails, most_levels)


def grow(training: Training, weights: np.ndarray, limits: Limits, seed: int = 0) -> Harvest:
    """A tree on the rows of positive weight, with its nodes in preorder: each left child follows its parent."""
    return _grow(_start(training, weights, limits, seed), limits, training.most_levels)


def grow_with_leaves(training: Training, weights: np.ndarray, limits: Limits) -> tuple[Harvest, np.ndarray]:
    """A tree on rows whose weights are all positive, and the leaf that each is in."""
    growth = _start(training, weights, limits, 0)
    tree, leaf_of_row = _grow(growth, limits, training.most_levels), np.empty(len(weights), np.int64)
    _mark_leaves(tree.nodes, growth.rows, leaf_of_row)
    return tree, leaf_of_row


@borrowing_kernel
def _mark_leaves(nodes: np.ndarray, rows: np.ndarray, leaf_of_row: np.ndarray) -> None:
    for index in range(len(nodes)):
        node = nodes[index]
        if node.rule_count == 0:
            for row in rows[node.depth & 1][node.start : node.start + node.size]:
                leaf_of_row[row] = index


def _grow(growth: Growth, limits: Limits, most_levels: int) -> Harvest:
    budget = _BUDGET if current_job().threads > 1 else 4 * _BUDGET
    pending, harvests = [(0, growth.rows.shape[1], 0)], []
    while pending:
        pending.sort(key=lambda node: -node[1])
        results = parallel_map(lambda node: _grow_from(node, growth, limits, most_levels, budget), pending)
        harvests += [harvest for harvest, _ in results]
        pending = [node for _, unfinished in results for node in unfinished]
    if len(harvests) == 1:
        return harvests[0]
    tree = _joined(harvests)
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


def _joined(harvests: list[Harvest]) -> Harvest:
    whole = Harvest(*(np.concatenate(parts, dtype=parts[0].dtype) for parts in zip(*harvests, strict=True)))
    nodes, _, rules, levels = np.array([[len(part) for part in harvest] for harvest in harvests]).T
    whole.nodes["first_rule"] += np.repeat(np.cumsum(rules) - rules, nodes)
    whole.rules["first_level"] += np.repeat(np.cumsum(levels) - levels, rules)
    return whole


def _start(training: Training, weights: np.ndarray, limits: Limits, seed: int) -> Growth:
    kept, count, width = np.flatnonzero(weights > 0), len(weights), len(training.categorical)
    # Every node reads the whole tail of each feature that it tries, so runs are better if it tries them all.
    rebuilds = training.terms is not None or (len(training.tails.starts) > 0 and limits.max_features < width)
    entries = np.empty((2, len(kept) * (1 if rebuilds else width) + 1), np.int64)
    rows, root = np.empty((2, len(kept)), np.uint32), training.runs
    rows[0] = kept
    if len(kept) < count and not rebuilds:
        shift = np.ones(count, np.int32)
        shift[kept] = np.arange(len(kept)) - kept
        keep_rows(training.runs, shift, entries[0])
        root = entries[0, :-1]
    fixed = training.values, training.categorical, training.targets, weights, training.classes
    return Growth(*fixed, seed, root, training.tails if rebuilds else NO_TAILS, entries, rows)


def _grow_from(
    node: tuple[int, int, int], growth: Growth, limits: Limits, most_levels: int, budget: int
) -> tuple[Harvest, list[tuple[int, int, int]]]:
    """Some finished nodes from `node` down, and the (start, size, depth) of those still to grow."""
    _, size, depth = node
    width, outputs, levels = (
        len(growth.categorical),
        growth.classes if growth.classes > 2 else 1,
        min(size, most_levels),
    )
    pending = np.empty((_MOST_PENDING, 3), np.int64)
    pending[0] = node
    # A row's weight and amount share a cache line. The spare row keeps the arrays' type the same for a lone row.
    weight, amount = np.empty((size + 1, 2)).T
    rows = NodeRows(weight, np.zeros(size, np.uint32), amount, *np.empty((3, outputs)))
    table = LevelTable(
        start=np.empty(levels + 1, np.int64),
        score=np.empty(levels),
        order=np.empty(levels, np.int64),
        sums=np.empty((EXHAUSTIVE_LEVELS, outputs)),
        arranged=np.empty(size, np.int64),
    )
    scratch = Scratch(
        side=np.empty(size, np.uint8),
        pull=np.empty(size),
        shift=np.empty(size, np.int32),
        drawn=np.arange(width),
        agreement=np.empty(width),
        cuts=np.empty(width, np.int64),
        row=np.empty(width),
        positions=np.zeros(len(growth.weights) if len(growth.tails.starts) else 0, np.uint32),
    )
    room = min(2 * size, 2 << min(limits.max_depth - depth, 30), _MOST_NODES)
    harvest = Harvest(
        nodes=np.empty(room, NODE),
        values=np.empty((room, max(growth.classes, 1))),
        rules=np.empty(3 * room + 1 + MAX_SURROGATES, RULE),
        levels=np.empty((1 + MAX_SURROGATES) * (levels and levels + 4 * room), np.int32),
    )
    # Ordering a category's levels takes several passes, and each class adds to the cost of a cut.
    budget //= (4 if levels else 1) * (1 + outputs // 4)
    budget *= width // limits.max_features if len(growth.tails.starts) else 1
    waiting, nodes, rules, listed = grow_nodes(growth, limits, pending, budget, rows, table, scratch, harvest)
    used = (part[:count].copy() for part, count in zip(harvest, (nodes, nodes, rules, listed), strict=True))
    return Harvest(*used), [tuple(each) for each in pending[:waiting].tolist()]

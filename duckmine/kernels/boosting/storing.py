"""Grown trees as the arrays that a model stores, which are those of the exact trees with a step at each node."""

import numpy as np

from duckmine.kernels.boosting.bins import Binned
from duckmine.kernels.boosting.state import Nodes
from duckmine.kernels.trees.arrays import Trees, roots_of

_BITS_OF_A_SUM = 30


def by_output(grown: Nodes, places: np.ndarray) -> Nodes:
    """Regroups the trees by output, which were grown round after round. Each output goes to its place."""
    return grown.only(np.argsort(places[grown.nodes["tree"] % len(places)], kind="stable"))


def as_trees(grown: Nodes, binned: Binned, edges: np.ndarray, features: np.ndarray) -> Trees:
    """`edges` has the lowest value of each cell, and `features` the model's input behind each column.

    In a run of a large category's levels, a cell's edge is its level. A split lists only those that leave the others.
    """
    is_split = grown.nodes["left"] > 0
    cuts, right_bins = grown.cuts[is_split], grown.right_bins[is_split]
    columns = cuts["column"]
    is_category = binned.is_category[columns]
    level_counts = np.where(is_category, np.diff(binned.offsets).astype(np.int64)[columns] - 1, 0)
    thresholds = np.full(len(cuts), np.nan)
    thresholds[~is_category] = edges[(binned.offsets[columns] + cuts["last_left"] + 1)[~is_category]]

    owners = np.repeat(np.arange(len(cuts)), level_counts)
    codes = np.arange(len(owners)) - (level_counts.cumsum() - level_counts)[owners]
    bins = (codes + 1).astype(np.uint64)
    sides = (right_bins[owners, bins >> 6] >> (bins & 63) & 1).astype(np.int64)

    is_in_a_run = columns[owners] >= len(binned.columns)
    codes[is_in_a_run] = edges[binned.offsets[columns[owners]] + codes + 1][is_in_a_run]
    is_listed = ~is_in_a_run | (sides != (right_bins[owners, 0] & 1))
    codes, sides = codes[is_listed], sides[is_listed]
    level_counts = np.bincount(owners[is_listed], minlength=len(cuts))
    nodes = np.maximum(grown.nodes["rows"], 1) << 4
    nodes[is_split] |= (right_bins[:, 0] & 1).astype(np.int64) << 3 | 1  # a missing value goes the way of bin 0
    rules = level_counts << 32 | features[columns] << 1
    return Trees(nodes, grown.nodes["value"][:, None].copy(), rules, thresholds, codes << 1 | sides)


def in_grains(trees: Trees) -> tuple[np.ndarray, float]:
    """Rounds the steps to whole numbers of a grain: the least power of two in which any sum of them has 30 bits.

    That is as fine as the gradients were. Such sums are exact in any order, and SQL can do them in short integers.
    """
    largest = np.maximum.reduceat(np.abs(trees.values[:, 0]), roots_of(trees.rule_counts)[:-1])
    exponent = np.frexp(largest.max())[1]
    exponent += np.frexp(np.ldexp(largest, -exponent).sum())[1]
    grain = max(float(np.ldexp(1.0, exponent - _BITS_OF_A_SUM)), float(np.finfo(float).tiny))
    return np.rint(trees.values / grain).astype(np.int64), grain


def gains_of(grown: Nodes, features: np.ndarray, width: int) -> np.ndarray:
    """The fall in the loss that each of `width` inputs brought."""
    cuts = grown.cuts[grown.nodes["left"] > 0]
    return np.bincount(features[cuts["column"]], cuts["gain"], width).astype(float)

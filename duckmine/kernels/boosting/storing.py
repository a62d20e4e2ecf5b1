"""Grown trees as the arrays that a model stores, which are those of the exact trees with a step at each node."""

import numpy as np

from duckmine.kernels.boosting.bins import Binned
from duckmine.kernels.boosting.state import Nodes
from duckmine.kernels.trees.arrays import Trees


def by_output(grown: Nodes, places: np.ndarray) -> Nodes:
    """Regroups the trees by output, which were grown round after round. Each output goes to its place."""
    trees = np.cumsum(grown.nodes["depth"] == 0) - 1
    order = np.argsort(places[trees % len(places)], kind="stable")
    return Nodes(*(each[order] for each in grown))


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


def gains_of(grown: Nodes, features: np.ndarray, width: int) -> np.ndarray:
    """The fall in the loss that each of `width` inputs brought."""
    cuts = grown.cuts[grown.nodes["left"] > 0]
    return np.bincount(features[cuts["column"]], cuts["gain"], width).astype(float)

"""The arrays of a tree while it grows."""

from typing import NamedTuple

import numpy as np

from duckmine.kernels.cart.tails import Tails

NODE = np.dtype(
    [
        ("risk", np.float64),  # The weighted sum of squares, or the weight of misclassified rows.
        ("first_rule", np.int64),
        ("start", np.int32),  # The node's rows are `start : start + size` of the tree's.
        ("size", np.int32),
        ("depth", np.int32),
        ("rule_count", np.int8),  # 0 at a leaf.
        ("fallback", np.int8),  # The side for a row that no rule decides.
    ],
    align=True,
)


class Limits(NamedTuple):
    """A node stays a leaf at `min_risk` or less. Without `all_surrogates`, only splits that meet a gap get any."""

    min_split: int
    min_leaf: int
    max_depth: int
    max_features: int
    min_risk: float
    all_surrogates: bool


class Growth(NamedTuple):
    """One tree in the making, on (n, d) `values`. `classes` is 0 for regression.

    Nodes at even and odd depths use the two rows of `rows` and of `entries`, and the root uses `root`. A node's
    d runs lie together, from `start * d`. Nodes share nothing, so threads can grow different ones.

    If there are `tails`, no runs are handed down: a node has room for one, and rebuilds the few that it needs.
    """

    values: np.ndarray
    categorical: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    classes: int
    seed: int
    root: np.ndarray
    tails: Tails
    entries: np.ndarray
    rows: np.ndarray


class Scratch(NamedTuple):
    """One thread's working arrays: three by position, four by feature, and one by row."""

    side: np.ndarray
    pull: np.ndarray
    shift: np.ndarray
    drawn: np.ndarray
    agreement: np.ndarray
    cuts: np.ndarray
    row: np.ndarray
    positions: np.ndarray


class Harvest(NamedTuple):
    """Finished nodes, with the mean or the class shares of each in `values`."""

    nodes: np.ndarray
    values: np.ndarray
    rules: np.ndarray
    levels: np.ndarray

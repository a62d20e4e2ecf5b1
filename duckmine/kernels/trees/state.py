"""The arrays of a tree while it grows."""

from typing import NamedTuple

import numpy as np

from duckmine.kernels.trees.screening import MOST_BUCKETS, WINDOW, Histogram
from duckmine.kernels.trees.sorting import MOST_DIGIT_BITS
from duckmine.kernels.trees.splits import EXHAUSTIVE_LEVELS, ROW, LevelTable, NodeRows
from duckmine.kernels.trees.tails import Tails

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
    """A node stays a leaf at `min_risk` or less.

    Without `all_surrogates`, only splits that meet a missing value get surrogates.
    """

    min_split: int
    min_leaf: int
    max_depth: int
    max_features: int
    min_risk: float
    all_surrogates: bool


class Growth(NamedTuple):
    """Trees in the making on (n, d) `values`, with a row of `weights` and a seed each. `classes` is 0 for regression.

    The trees have equal stretches of `rows`, whose two rows serve nodes at even and odd depths. `entries` has such a
    row for each feature's runs, and so has `root`, for depth 0. Nodes share nothing, so threads can grow them apart.

    If there are `ranks` or `tails`, no runs are handed down: a node has room for one, and makes the few that it needs.
    """

    values: np.ndarray
    categorical: np.ndarray
    targets: np.ndarray
    classes: int
    weights: np.ndarray
    seeds: np.ndarray
    ranks: np.ndarray
    tails: Tails
    root: np.ndarray
    entries: np.ndarray
    rows: np.ndarray


class Scratch(NamedTuple):
    """One thread's working arrays: four by position, three by feature tried, three by feature, and one by row.

    The rest are for sorting and screening: `ranks` has a row by position for each feature drawn.
    """

    side: np.ndarray
    pull: np.ndarray
    shift: np.ndarray
    spare: np.ndarray
    drawn: np.ndarray
    windows: np.ndarray
    skipped: np.ndarray
    agreement: np.ndarray
    cuts: np.ndarray
    row: np.ndarray
    positions: np.ndarray
    ranks: np.ndarray
    counts: np.ndarray
    histogram: Histogram


class Harvest(NamedTuple):
    """Finished nodes, with the mean or the class shares of each in `values`."""

    nodes: np.ndarray
    values: np.ndarray
    rules: np.ndarray
    levels: np.ndarray


def working_arrays(growth: Growth, limits: Limits, size: int, levels: int) -> tuple[NodeRows, LevelTable, Scratch]:
    """Allocates the working arrays for nodes of at most `size` rows and `levels` levels of a category."""
    width, outputs = len(growth.categorical), growth.classes if growth.classes > 2 else 1
    rows = NodeRows(
        own=np.empty(size, ROW),
        output=np.zeros(size, np.uint32),
        total=np.empty(outputs),
        mean=np.empty(outputs),
        left=np.empty(outputs),
        span=np.empty(2),
        skipped=np.zeros(1 + outputs),
    )
    spare = np.empty(size + 8, np.int64)
    table = LevelTable(
        start=np.empty(levels + 1, np.int64),
        score=np.empty(levels),
        order=np.empty(levels, np.int64),
        sums=np.empty((EXHAUSTIVE_LEVELS, outputs)),
        arranged=spare,
    )
    sorted_at_once = limits.max_features if len(growth.ranks) else 0
    scratch = Scratch(
        side=np.empty(size, np.uint8),
        pull=np.empty(size),
        shift=np.empty(size, np.int32),
        spare=spare,
        drawn=np.arange(width),
        windows=np.empty(sorted_at_once, WINDOW),
        skipped=np.empty((sorted_at_once, 1 + outputs)),
        agreement=np.empty(width),
        cuts=np.empty(width, np.int64),
        row=np.empty(width),
        positions=np.zeros(len(growth.targets) + 1 if len(growth.tails.starts) else 0, np.int64),
        ranks=np.empty((sorted_at_once, size), np.int32),
        counts=np.empty(1 << MOST_DIGIT_BITS, np.uint32),
        histogram=Histogram(np.empty((1 + outputs, MOST_BUCKETS + 8)), np.empty(MOST_BUCKETS)),
    )
    return rows, table, scratch

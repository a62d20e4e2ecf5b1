"""What the threads that grow one sequence of trees share.

A row's gradient and hessian are rounded to integers, which are packed into one int64. Sums of those are exact, so
the trees depend neither on the order of the rows nor on how the threads share them.
"""

from typing import NamedTuple

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline

IN_BAG, OUT_OF_BAG = 0, 1


class TreeSettings(NamedTuple):
    """A number's cut is drawn from those that gain at most the share `slack` less than its best cut.

    If `shortlist` is not 0, most trees choose among only that many columns. A node's step is drawn to its parent's
    as if by `smoothing` more rows that have that step.
    """

    learning_rate: float
    leaves: int
    max_depth: int
    min_leaf: float
    l2: float
    row_share: float
    feature_share: float
    slack: float = 0.0
    shortlist: int = 0
    smoothing: float = 0.0


CUT = np.dtype(
    [("gain", "f8"), ("left_sums", "i8"), ("column", "i4"), ("last_left", "i2"), ("is_missing_right", "?")], align=True
)
"""A way to split a node. `last_left` is a bin, or for a category a place in the order of its bins."""

NODE = np.dtype(
    [
        *[("sums", "i8"), ("rows", "i8"), ("weight", "f8"), ("value", "f8")],
        *[("depth", "i4"), ("slot", "i4"), ("left", "i4"), ("descendants", "i4"), ("place", "i4"), ("tree", "i4")],
    ],
    align=True,
)
"""`slot` is that of its histogram. A leaf has `left` 0; a right child follows the left. `place` is in preorder."""

PROGRESS = np.dtype(
    [
        *[("phase", "i8"), ("tree", "i8"), ("last_tree", "i8"), ("nodes", "i8"), ("harvested", "i8")],
        *[("parent", "i8"), ("smaller", "i8"), ("gradient_scale", "f8"), ("hessian_scale", "f8")],
        *[("normalized_round", "i8"), ("sums_by_rows", "?"), ("is_weighted", "?")],
    ],
    align=True,
)
"""`parent` is the node that was split last, or -1 for none, and `smaller` the child whose rows are summed.

If it `sums_by_rows`, each shard sums its own rows for all columns, and otherwise all rows for its own columns.
Unless it `is_weighted`, each row that is learned from weighs 1.
"""


class Nodes(NamedTuple):
    """Each node with its best cut. The bits of `right_bins` mark the bins that a split sends right."""

    nodes: np.ndarray
    cuts: np.ndarray
    right_bins: np.ndarray

    def only(self, places: np.ndarray) -> "Nodes":
        return Nodes(*(each.take(places, axis=0) for each in self))


def new_nodes(count: int) -> Nodes:
    return Nodes(np.zeros(count, NODE), np.zeros(count, CUT), np.zeros((count, 4), np.uint64))


class Examples(NamedTuple):
    """`scores` is (outputs, rows). `weights` may be empty for all 1, and `draws` if no rows are drawn.

    With over two classes, `odds` has exp(scores) twice. A round reads one copy, and writes the other for the next.
    The arrays after it are a team's own.
    """

    targets: np.ndarray
    weights: np.ndarray
    draws: np.ndarray
    scores: np.ndarray
    odds: np.ndarray
    normalizers: np.ndarray
    gradients: np.ndarray
    hessians: np.ndarray
    packed: np.ndarray


class Shards(NamedTuple):
    """Each thread takes a shard: the rows from one of the `bounds` to the next, or a like share of the columns.

    `order` holds a shard's rows by node, and `spans[shard, node, IN_BAG or OUT_OF_BAG]` their start and stop.
    `totals` has two sums for each shard, and `cuts` the best of its columns for each of two children.
    """

    bounds: np.ndarray
    order: np.ndarray
    spare: np.ndarray
    spans: np.ndarray
    histograms: np.ndarray
    sums: np.ndarray
    totals: np.ndarray
    cuts: np.ndarray
    bins: np.ndarray
    prefixes: np.ndarray
    gains: np.ndarray


class BoostedGrowth(NamedTuple):
    """The `tree` that a team is growing, with a histogram for each leaf, and its finished ones in `harvest`.

    `is_drawn` marks the `columns` that each new child may use, and `sides` the bins that the last split sends right.
    All teams share the rest. `turns` counts the trees that were begun and ended. Each output has a row of the rising
    `columns` that its trees may use, and a row of `merits`: the most that a cut of each column was seen to gain.
    """

    progress: np.ndarray
    tree: Nodes
    histograms: np.ndarray
    is_drawn: np.ndarray
    sides: np.ndarray
    harvest: Nodes
    turns: np.ndarray
    columns: np.ndarray
    merits: np.ndarray
    seed: np.uint64


@borrowing_inline
def gradient_of(sums: int) -> float:
    return np.float64(sums >> 32)


@borrowing_inline
def hessian_of(sums: int) -> float:
    return np.float64(sums & 0xFFFFFFFF)

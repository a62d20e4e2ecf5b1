"""Cost-complexity pruning and its cross-validation, by the definitions of R's rpart."""

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_kernel
from duckmine.kernels.trees.arrays import flatten, parents_of, right_offsets
from duckmine.kernels.trees.descent import leaves_reached
from duckmine.kernels.trees.growth import Training, grow, selected
from duckmine.kernels.trees.state import Harvest, Limits
from duckmine.runtime.job import current_job
from duckmine.runtime.threads import map_at_once, threads_that_fit

# A split that saves exactly the price is dropped, whatever the rounding.
_SLACK = 1 + 1e-10


class PrunableTree:
    """A tree whose splits each save over `price` in risk. A node's complexity is the price that makes it a leaf."""

    def __init__(self, training: Training, weights: np.ndarray, limits: Limits, price: float) -> None:
        self.grown = grow(training, weights, limits._replace(min_risk=price))
        self.risks = self.grown.nodes["risk"].copy()
        offsets = right_offsets(self.grown.nodes["rule_count"])
        self.parents = parents_of(offsets)
        self.complexities, *subtrees = np.zeros((3, len(offsets)))
        _weigh_splits(offsets, self.risks, price * _SLACK + 1e-14 * self.risks[0], self.complexities, *subtrees)
        self.parent_complexities = np.append(self.complexities, np.inf)[self.parents]
        self.prices = np.append(np.unique(self.complexities[self.complexities > 0])[::-1], price)

    def pruned(self, price: float) -> Harvest:
        kept = np.flatnonzero(self.parent_complexities > price)
        return selected(self.grown, kept, self.complexities[kept] > price)

    def leaf_sums(self, amounts: np.ndarray, prices: np.ndarray) -> np.ndarray:
        """For each of the falling `prices`, the sum of the nodes' `amounts` over the leaves at that price."""
        enters = np.searchsorted(-prices, -self.parent_complexities, "right")
        leaves = np.searchsorted(-prices, -self.complexities, "right")
        size = len(prices) + 1
        return np.cumsum(np.bincount(enters, amounts, size) - np.bincount(leaves, amounts, size))[:-1]


@borrowing_kernel
def _weigh_splits(
    offsets: np.ndarray,
    risks: np.ndarray,
    price: float,
    complexities: np.ndarray,
    leaf_risks: np.ndarray,
    splits: np.ndarray,
) -> None:
    """The risk that each subtree saves for each of its splits, or 0 if that is not above `price`.

    A child that saves less would be pruned first, and so counts as a leaf. No node outlasts its parent.
    """
    for node in range(len(offsets) - 1, -1, -1):
        leaf_risks[node] = risks[node]
        if offsets[node]:
            left, right = node + 1, node + offsets[node]
            risk, count = leaf_risks[left] + leaf_risks[right], splits[left] + splits[right] + 1
            for child in (left, right) if complexities[left] < complexities[right] else (right, left):
                if (risks[node] - risk) / count > complexities[child]:
                    risk, count = risk + (risks[child] - leaf_risks[child]), count - splits[child]
            if (risks[node] - risk) / count > price:
                complexities[node], leaf_risks[node], splits[node] = (risks[node] - risk) / count, risk, count
    for node in range(len(offsets)):
        if offsets[node]:
            for child in (node + 1, node + offsets[node]):
                complexities[child] = min(complexities[child], complexities[node])


def root_risk(training: Training, weights: np.ndarray) -> float:
    return float(grow(training, weights, Limits(2, 1, 0, len(training.categorical), 0.0, False)).nodes["risk"][0])


def trees_at_once(training: Training) -> int:
    """How many trees can each grow in runs of their own, beside the values and the runs that they share."""
    return threads_that_fit(training.runs.nbytes, current_job().memory_limit - 2 * training.runs.nbytes)


def cross_validated_risks(
    training: Training, weights: np.ndarray, limits: Limits, prices: np.ndarray, fold_of_row: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The held-out risk for each of a tree's `prices`, and its standard error.

    Each pruned tree is best over a range of prices, and is stood for by their geometric mean.
    """
    typical = np.append(10 * prices[0], np.sqrt(prices[:-1]) * np.sqrt(prices[1:]))
    # In this unit the squares of squared errors neither overflow nor vanish.
    unit = root_risk(training, weights) or 1.0

    def held_out(fold: int) -> np.ndarray:
        rows, others = np.flatnonzero(fold_of_row == fold), weights * (fold_of_row != fold)
        share = others.sum() / weights.sum()
        tree = PrunableTree(training, others, limits, prices[-1] * share)
        predictions = tree.grown.values.argmax(axis=1) if training.classes else tree.grown.values[:, 0]
        terms = None if training.terms is None else training.terms[rows]
        nodes = leaves_reached(flatten(tree.grown), training.values[rows], terms)
        sums = np.zeros((2, len(predictions)))
        while len(rows):
            misses = training.targets[rows] - predictions[nodes]
            errors = (misses != 0 if training.classes else misses**2) / unit
            sums += [np.bincount(nodes, weights[rows] * errors**power, len(predictions)) for power in (1, 2)]
            rows, nodes = rows[nodes > 0], tree.parents[nodes[nodes > 0]]
        return np.array([tree.leaf_sums(amounts, typical * share) for amounts in sums])

    risks, squares = np.sum(map_at_once(trees_at_once(training), held_out, np.unique(fold_of_row).tolist()), axis=0)
    return risks * unit, np.sqrt(np.maximum(squares - risks**2 / weights.sum(), 0)) * unit

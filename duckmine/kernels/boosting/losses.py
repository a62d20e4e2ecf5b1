"""The losses: where boosting starts, their derivatives, and their mean on held-out rows."""

from typing import NamedTuple

import numpy as np

from duckmine.kernels.boosting.state import Examples
from duckmine.kernels.compile.decorators import borrowing_inline, borrowing_kernel

SQUARED, PINBALL, POISSON, LOGISTIC, SOFTMAX = range(5)

# The pinball loss has no curvature. That of a parabola which touches it at the residual, widened by this, stands in.
_PINBALL_WIDTH = 0.1
LEAST_SHARE = 0.01  # of the rows, whose counts are the small ones
_USUAL_SPAN = 30  # of counts, from the small ones to the mean, which is 1


class Loss(NamedTuple):
    kind: int
    quantile: float = 0.5


def start_of(loss: Loss, targets: np.ndarray, weights: np.ndarray, classes: int) -> tuple[np.ndarray, float]:
    """The best constant score for each output, and a typical size of a number's residual. Sums go in sorted order."""
    if classes:
        order = np.argsort(weights) if weights.min() < weights.max() else slice(None)
        shares = np.log(np.bincount(targets[order].astype(np.int64), weights[order], classes))
        return (shares[1:] - shares[0] if loss.kind == LOGISTIC else shares - shares.max()), 1.0
    if loss.kind == PINBALL:
        order = np.lexsort((weights, targets))
        reached = weights[order].cumsum()
        center = targets[order[reached.searchsorted(loss.quantile * reached[-1])]]
    else:
        center = targets.min() + np.sort((targets - targets.min()) * (weights / np.sort(weights).sum())).sum()
    if loss.kind == POISSON:
        return np.log([center]), float(center)
    residuals = np.abs(targets - center)
    return np.array([center]), float(np.median(residuals) or residuals.max() or 1)


def fineness_of(loss: Loss, targets: np.ndarray) -> float:
    """Up to 1: how much of a usual row's curvature the least rows have, by which the bounds on leaves shrink.

    A Poisson row's curvature is its mean, so a group of small counts is next to nothing beside one of large counts.
    """
    if loss.kind != POISSON:
        return 1.0
    least = float(np.quantile(targets[targets > 0], LEAST_SHARE))
    return least if least < 1 / _USUAL_SPAN else 1.0


def mean_loss(loss: Loss, targets: np.ndarray, weights: np.ndarray, scores: np.ndarray) -> float:
    """`scores` is (outputs, rows)."""
    score = scores[0]
    if loss.kind == SQUARED:
        losses = (targets - score) ** 2
    elif loss.kind == PINBALL:
        losses = (targets - score) * (loss.quantile - (targets < score))
    elif loss.kind == POISSON:
        losses = 2 * (np.exp(score) - targets + targets * (np.log(np.where(targets > 0, targets, 1)) - score))
    elif loss.kind == LOGISTIC:
        losses = np.maximum(score, 0) + np.log1p(np.exp(-np.abs(score))) - targets * score
    else:
        shifted = scores - scores.max(axis=0)
        losses = np.log(np.exp(shifted).sum(axis=0)) - shifted[targets.astype(np.int64), np.arange(len(targets))]
    return float((losses * weights).sum() / weights.sum())


@borrowing_inline
def _exp(x: float) -> float:
    """Good to seven digits. Unlike the C library's, it is vectorised, and gives the same bits on every platform."""
    small = min(max(x, -32.0), 32.0) / 256
    power = 1 + small * (1 + small * (1 / 2 + small * (1 / 6 + small * (1 / 24 + small * (1 / 120 + small / 720)))))
    for _ in range(8):
        power *= power
    return power


@borrowing_kernel
def differentiate(start: int, stop: int, loss: Loss, tree: int, examples: Examples) -> None:
    """Fill in the gradients and hessians of these rows. With over two classes, `add_up_odds` comes first in a round."""
    round_, output = divmod(tree, len(examples.scores))
    targets, scores = examples.targets[start:stop], examples.scores[output, start:stop]
    gradients, hessians = examples.gradients[start:stop], examples.hessians[start:stop]
    if loss.kind == SQUARED:
        for row in range(len(targets)):
            gradients[row] = scores[row] - targets[row]
            hessians[row] = 1
    elif loss.kind == PINBALL:
        for row in range(len(targets)):
            residual = targets[row] - scores[row]
            gradient = 2 * (1 - loss.quantile) * (residual < 0) - 2 * loss.quantile * (residual > 0)
            gradients[row] = gradient
            hessians[row] = abs(gradient) / (abs(residual) + _PINBALL_WIDTH)
    elif loss.kind == POISSON:
        for row in range(len(targets)):
            mean = _exp(scores[row])
            gradients[row] = mean - targets[row]
            hessians[row] = mean
    elif loss.kind == LOGISTIC:
        for row in range(len(targets)):
            chance = 1 / (1 + _exp(-scores[row]))
            gradients[row] = chance - targets[row]
            hessians[row] = chance * (1 - chance)
    else:
        classes, normalizers = len(examples.scores), examples.normalizers[start:stop]
        odds = examples.odds[round_ & 1, output, start:stop]
        for row in range(len(targets)):
            chance = odds[row] / normalizers[row]
            gradients[row] = chance - (targets[row] == output)
            hessians[row] = chance * (1 - chance) * (classes / (classes - 1))


@borrowing_kernel
def add_up_odds(start: int, stop: int, round_: int, examples: Examples) -> None:
    normalizers = examples.normalizers[start:stop]
    for row in range(len(normalizers)):
        normalizers[row] = 0
    for output in range(len(examples.scores)):
        odds = examples.odds[round_ & 1, output, start:stop]
        for row in range(len(normalizers)):
            normalizers[row] += odds[row]


@borrowing_kernel
def pass_on_odds(start: int, stop: int, tree: int, examples: Examples) -> None:
    """Write the odds of a finished tree's class for the next round."""
    round_, output = divmod(tree, len(examples.scores))
    scores, odds = examples.scores[output, start:stop], examples.odds[(round_ + 1) & 1, output, start:stop]
    for row in range(len(odds)):
        odds[row] = _exp(scores[row])

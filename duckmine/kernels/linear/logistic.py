"""The loss of logistic regression, and of ridge regression with too many terms to factor.

With m + 1 classes the coefficients are (terms, m), against the first class (Hastie et al., 2009, section 4.4).
`dense_logistic` also serves a stack, whose arrays have a first axis of members.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from duckmine.kernels.linear.newton import Optimum, Point, approach, minimize
from duckmine.runtime.job import checkpoint
from duckmine.runtime.stacks import go_alone
from duckmine.runtime.threads import parallel_map

_SAMPLE_STEP = 10
# From this many coefficients on, one Hessian takes as long as several gradients.
_MANY_COEFFICIENTS = 64
_FLAT = 1e6


def coupling(outputs: int) -> np.ndarray:
    """Turns coefficients against the first class into the penalty on those of all classes, as in scikit-learn."""
    return np.eye(outputs) - (1 / (outputs + 1) if outputs > 1 else 0)


def log_loss(scores: np.ndarray, classes: np.ndarray, weights: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray]:
    """For the (m, n) scores: the loss, its derivatives by them, and the probabilities of those m classes."""
    classes, weights = classes[..., None, :], weights[..., None, :]
    own = classes == np.arange(1, scores.shape[-2] + 1)[:, None]
    top = scores.max(axis=-2, keepdims=True, initial=0)
    odds = np.exp(scores - top)
    total = odds.sum(axis=-2, keepdims=True) + np.exp(-top)
    losses = weights * (top - (scores * own).sum(axis=-2, keepdims=True) + np.log(total))
    odds /= total
    return losses.sum(axis=(-2, -1)), (odds - own) * weights, odds


class TermBatch(NamedTuple):
    """`terms` is (p, n)."""

    terms: np.ndarray
    classes: np.ndarray
    weights: np.ndarray


def _product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Unlike `@`, `dot` frees the GIL for a small result too. But it takes no stack."""
    return np.dot(left, right) if left.ndim == 2 else left @ right


def _derivatives(batch: TermBatch, coefficients: np.ndarray, with_hessian: bool) -> tuple[Any, np.ndarray, Any]:
    loss, slopes, probabilities = log_loss(_product(coefficients.mT, batch.terms), batch.classes, batch.weights)
    return loss, _product(batch.terms, slopes.mT), _hessian(batch, probabilities) if with_hessian else 0.0


def _hessian(batch: TermBatch, probabilities: np.ndarray) -> np.ndarray:
    (*stack, width, rows), outputs = batch.terms.shape, probabilities.shape[-2]
    hessian = np.empty((*stack, width, outputs, width, outputs))
    if outputs > 1:
        weighted = probabilities * np.sqrt(batch.weights)[..., None, :]
        between = (batch.terms[..., None, :] * weighted[..., None, :, :]).reshape(*stack, -1, rows)
        hessian = -_product(between, between.mT).reshape(hessian.shape)
    for output in range(outputs):
        shares = probabilities[..., output, :]
        # A matrix times its own transpose takes half the work.
        within = batch.terms * np.sqrt(batch.weights * shares * (1 - shares))[..., None, :]
        hessian[..., output, :, output] = _product(within, within.mT)
    return hessian.reshape(*stack, width * outputs, -1)


def _evaluate(batches: list[TermBatch], penalty: np.ndarray, coefficients: np.ndarray, exact: bool = True) -> Point:
    """Unless `exact`, the Hessian is taken to be that of equal probabilities and uncorrelated terms of variance 1."""
    *stack, width, outputs = coefficients.shape
    loss: Any = 0.0
    gradient: Any = 0.0
    hessian: Any = 0.0
    if penalty.any():
        gradient = penalty @ coefficients @ coupling(outputs)
        loss = (gradient * coefficients).sum(axis=(-2, -1)) / 2
        hessian = np.kron(penalty, coupling(outputs)) if exact else 0.0
    for first in range(0, len(batches), 64):  # so that few Hessians are held at once
        for part in parallel_map(lambda batch: _derivatives(batch, coefficients, exact), batches[first : first + 64]):
            loss, gradient, hessian = loss + part[0], gradient + part[1], hessian + part[2]
    if not exact:
        share = (outputs + 1) / sum(len(batch.classes) for batch in batches)
        return Point(loss, gradient, lambda b: (b + b.sum(axis=1, keepdims=True)) * share)
    # Under separation the Hessian is singular to rounding.
    diagonal = hessian.reshape(*stack, -1)[..., :: width * outputs + 1]
    diagonal += 1e-15 * diagonal.max(axis=-1, keepdims=True) + 1e-300
    return Point(
        loss, gradient, lambda b: np.linalg.solve(hessian, b.reshape(*stack, width * outputs, -1)).reshape(b.shape)
    )


def dense_logistic(batches: list[TermBatch], penalty: np.ndarray, start: np.ndarray) -> Optimum:
    """The loss adds half the quadratic form of the (p, p) `penalty`.

    A rough fit first saves steps, except under separation, where the end depends on the start.
    """
    evaluate, near = partial(_evaluate, batches, penalty), None
    if start.shape[-2] * start.shape[-1] >= _MANY_COEFFICIENTS:
        go_alone(start.shape[:-2])
        near = approach(partial(evaluate, exact=False), start)
    elif len(batches) >= 2 * _SAMPLE_STEP:
        rough = minimize(partial(_evaluate, batches[::_SAMPLE_STEP], penalty / _SAMPLE_STEP), start)
        near = None if rough.diverges else rough.coefficients
    if near is not None and not (optimum := minimize(evaluate, near)).diverges:
        # Far along a separating direction the loss is so flat as to pass for a minimum.
        flatness = np.abs(optimum.point.solve(optimum.coefficients)).max()
        if flatness < _FLAT:
            return optimum
    return minimize(evaluate, start)


def least_rises(batches: list[TermBatch], optimum: Optimum, restrictions: list[np.ndarray]) -> np.ndarray:
    """For each (k, p) matrix, the least by which the deviance rises if its product with the coefficients must be 0.

    A Newton step to that place raises it by about the Wald statistic W. If the step moves no row's log odds by more
    than R, duality shows that the rise is at least 2 W (exp(-R) + R - 1) / R ** 2.
    """
    coefficients, outputs = optimum.coefficients, optimum.coefficients.shape[1]
    covariance = optimum.point.solve(np.eye(coefficients.size))
    walds, steps = np.empty(len(restrictions)), np.empty((len(restrictions), *coefficients.shape))
    for index, rows in enumerate(restrictions):
        rows = rows / np.abs(rows).max(axis=1, keepdims=True)
        if outputs > 1:
            rows = np.kron(rows, np.eye(outputs))
        estimates, directions = rows @ coefficients.ravel(), rows @ covariance
        multipliers = np.linalg.solve(directions @ rows.T, estimates)
        walds[index], steps[index].flat = estimates @ multipliers, multipliers @ directions
    reach = np.full(len(restrictions), 1e-3)
    for batch in batches:
        moves = np.tensordot(steps, batch.terms, (1, 0))
        spans = moves.max(axis=1, initial=0) - moves.min(axis=1, initial=0)
        reach = np.maximum(reach, spans.max(axis=1))
    return 2 * walds * (np.expm1(-reach) + reach) / reach**2


def wide_ridge(terms: Any, targets: np.ndarray, weights: np.ndarray, penalty: np.ndarray, classes: int) -> Optimum:
    """Logistic regression on the dense or CSR (n, p) `terms`, or with no `classes` least squares.

    Steps come from conjugate gradients, which never form the Hessian. `penalty` is the l2 of each term.
    """
    from scipy.sparse.linalg import LinearOperator, cg

    shape, squares = (terms.shape[1], max(classes - 1, 1)), (terms**2).T

    def pull(coefficients: np.ndarray) -> np.ndarray:
        return penalty[:, None] * (coefficients @ coupling(shape[1]))

    def evaluate(coefficients: np.ndarray) -> Point:
        scores = (terms @ coefficients).T
        if classes:
            loss, slopes, shares = log_loss(scores, targets, weights)
            own, shared = shares * weights, shares
        else:
            slopes, own, shared = scores - targets, np.ones_like(scores), np.zeros_like(scores)
            loss = float(np.vdot(slopes, slopes)) / 2

        def times_hessian(vector: np.ndarray) -> np.ndarray:
            checkpoint()
            moved = (terms @ vector.reshape(shape)).T
            return terms.T @ (own * (moved - (shared * moved).sum(axis=0))).T + pull(vector.reshape(shape))

        def solve(right: np.ndarray) -> np.ndarray:
            diagonal, size = (squares @ (own * (1 - shared)).T + penalty[:, None]).ravel(), (right.size, right.size)
            hessian = LinearOperator(size, lambda vector: times_hessian(vector).ravel(), dtype=float)
            scaling = LinearOperator(size, lambda vector: vector / diagonal, dtype=float)
            return cg(hessian, right.ravel(), rtol=1e-4, maxiter=10_000, M=scaling)[0].reshape(shape)

        loss += float(np.vdot(coefficients, pull(coefficients))) / 2
        return Point(loss, terms.T @ slopes.T + pull(coefficients), solve)

    return minimize(evaluate, np.zeros(shape))

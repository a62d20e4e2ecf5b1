"""Newton's method for logistic regression, and for ridge regression with too many terms to factor.

With m + 1 classes the coefficients are (terms, m), against the first class (Hastie et al., 2009, section 4.4).
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from duckmine.runtime.job import checkpoint
from duckmine.runtime.threads import parallel_map

_MOST_STEPS = 200
_SAMPLE_STEP = 10
# Both are Newton decrements: twice the fall in loss that one more step promises.
_CONVERGED = 1e-14
_STALLED = 1e-8


class Point(NamedTuple):
    """The loss at some coefficients. `solve` multiplies by the inverse of the Hessian there."""

    loss: float
    gradient: np.ndarray
    solve: Callable[[np.ndarray], np.ndarray]


class Optimum(NamedTuple):
    """`diverges` says that the loss only nears its least as coefficients grow, which is separation."""

    coefficients: np.ndarray
    point: Point
    diverges: bool


def minimize(evaluate: Callable[[np.ndarray], Point], coefficients: np.ndarray) -> Optimum:
    point, previous = evaluate(coefficients), np.inf
    for _ in range(_MOST_STEPS):
        checkpoint()
        step = point.solve(point.gradient)
        decrement = float(np.vdot(step, point.gradient))
        if decrement < _CONVERGED:
            return Optimum(coefficients - step, point, False)
        # Near a true minimum each step squares the decrement. Under separation it only divides it by e.
        if previous < _STALLED and decrement > previous / 100:
            break
        while not (trial := evaluate(coefficients - step)).loss <= point.loss * (1 + 1e-12) and step.any():
            step = np.nan_to_num(step, posinf=0, neginf=0) / 2
        coefficients, point, previous = coefficients - step, trial, decrement
    return Optimum(coefficients, point, True)


def coupling(outputs: int) -> np.ndarray:
    """Turns coefficients against the first class into the penalty on those of all classes, as in scikit-learn."""
    return np.eye(outputs) - (1 / (outputs + 1) if outputs > 1 else 0)


def log_loss(scores: np.ndarray, classes: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """For the (m, n) scores: the loss, its derivatives by them, and the probabilities of those m classes."""
    own, top = classes == np.arange(1, len(scores) + 1)[:, None], np.maximum(scores.max(axis=0), 0)
    odds = np.exp(scores - top)
    total = odds.sum(axis=0) + np.exp(-top)
    loss = (weights * (top - (scores * own).sum(axis=0) + np.log(total))).sum()
    odds /= total
    return float(loss), (odds - own) * weights, odds


class Batch(NamedTuple):
    """`terms` is (p, n)."""

    terms: np.ndarray
    classes: np.ndarray
    weights: np.ndarray


def _derivatives(batch: Batch, coefficients: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    terms, (width, outputs) = batch.terms, coefficients.shape
    loss, slopes, probabilities = log_loss(np.dot(coefficients.T, terms), batch.classes, batch.weights)
    hessian = np.empty((width, outputs, width, outputs))
    if outputs > 1:
        between = (terms[:, None] * (probabilities * np.sqrt(batch.weights))).reshape(coefficients.size, -1)
        hessian = -np.dot(between, between.T).reshape(hessian.shape)
    for output, shares in enumerate(probabilities):
        # A matrix times its own transpose takes half the work. Unlike `@`, `dot` frees the GIL for a small result too.
        within = terms * np.sqrt(batch.weights * shares * (1 - shares))
        hessian[:, output, :, output] = np.dot(within, within.T)
    return loss, np.dot(terms, slopes.T), hessian.reshape(coefficients.size, -1)


def dense_logistic(batches: list[Batch], penalty: np.ndarray, start: np.ndarray) -> Optimum:
    """The loss adds half the quadratic form of the (p, p) `penalty`.

    Starting from the fit of a sample saves steps, except under separation, where the end depends on the start.
    """
    if len(batches) >= 2 * _SAMPLE_STEP:
        rough = _dense_logistic(batches[::_SAMPLE_STEP], penalty / _SAMPLE_STEP, start)
        if not rough.diverges and not (optimum := _dense_logistic(batches, penalty, rough.coefficients)).diverges:
            return optimum
    return _dense_logistic(batches, penalty, start)


def _dense_logistic(batches: list[Batch], penalty: np.ndarray, start: np.ndarray) -> Optimum:
    penalty = np.kron(penalty, coupling(start.shape[1])) if penalty.any() else np.zeros((start.size, start.size))

    def evaluate(coefficients: np.ndarray) -> Point:
        pull = (penalty @ coefficients.ravel()).reshape(start.shape)
        loss, gradient, hessian = float(np.vdot(pull, coefficients)) / 2, pull, penalty.copy()
        for first in range(0, len(batches), 64):  # so that few Hessians are held at once
            for part in parallel_map(lambda batch: _derivatives(batch, coefficients), batches[first : first + 64]):
                loss, gradient, hessian = loss + part[0], gradient + part[1], hessian + part[2]
        # Under separation the Hessian is singular to rounding.
        hessian.flat[:: start.size + 1] += 1e-15 * hessian.diagonal().max() + 1e-300
        return Point(loss, gradient, lambda b: np.linalg.solve(hessian, b.reshape(start.size, -1)).reshape(b.shape))

    return minimize(evaluate, start)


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

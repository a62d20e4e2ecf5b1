"""Minimising a smooth, convex loss of a matrix of coefficients, or the loss of each member of a stack."""

from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from duckmine.runtime.job import checkpoint

_MOST_STEPS = 200
_MOST_ROUGH_STEPS = 100
_REMEMBERED_STEPS = 30
# Both are Newton decrements: twice the fall in loss that one more step promises.
_CONVERGED = 1e-14
_STALLED = 1e-8


class Point(NamedTuple):
    """The loss at some coefficients. `solve` multiplies by the inverse of the Hessian there."""

    loss: Any
    gradient: np.ndarray
    solve: Callable[[np.ndarray], np.ndarray]


class Optimum(NamedTuple):
    """`diverges` says that the loss only nears its least as coefficients grow, which is separation."""

    coefficients: np.ndarray
    point: Point
    diverges: Any


def _descend(
    evaluate: Callable[[np.ndarray], Point], coefficients: np.ndarray, point: Point, step: np.ndarray
) -> tuple[np.ndarray, Point]:
    """The step, halved until the loss does not rise, and the point that it leads to."""
    while True:
        trial = evaluate(coefficients - step)
        too_long = np.logical_not(trial.loss <= point.loss * (1 + 1e-12)) & step.any(axis=(-2, -1))
        if not too_long.any():
            return step, trial
        step = np.where(too_long[..., None, None], np.nan_to_num(step, posinf=0, neginf=0) / 2, step)


def minimize(evaluate: Callable[[np.ndarray], Point], coefficients: np.ndarray) -> Optimum:
    """Minimises by Newton's method. A member that has come to its end stays there while the others go on."""
    point, previous = evaluate(coefficients), np.array(np.inf)
    for _ in range(_MOST_STEPS):
        checkpoint()
        step = point.solve(point.gradient)
        decrement = (step * point.gradient).sum(axis=(-2, -1))
        converged = decrement < _CONVERGED
        # Near a true minimum each step squares the decrement. Under separation it only divides it by e.
        ended = converged | ((previous < _STALLED) & (decrement > previous / 100))
        if ended.all():
            break
        taken, point = _descend(evaluate, coefficients, point, np.where(ended[..., None, None], 0, step))
        coefficients, previous = coefficients - taken, np.where(ended, previous, decrement)
    return Optimum(np.where(converged[..., None, None], coefficients - step, coefficients), point, ~converged)


def approach(slope: Callable[[np.ndarray], Point], coefficients: np.ndarray) -> np.ndarray:
    """Come near the optimum by L-BFGS (Nocedal and Wright, 2006, section 7.2), for which `solve` may be rough.

    SciPy's stops where the loss no longer falls, which leaves two Hessians to work out where this leaves one.
    """
    point, history = slope(coefficients), deque[tuple[np.ndarray, np.ndarray, float]](maxlen=_REMEMBERED_STEPS)
    for _ in range(_MOST_ROUGH_STEPS):
        step, shares = point.gradient, []
        for moved, turned, curvature in reversed(history):
            shares.append(np.vdot(moved, step) / curvature)
            step = step - shares[-1] * turned
        step = point.solve(step)
        if history:
            step *= history[-1][2] / np.vdot(history[-1][1], point.solve(history[-1][1]))
        for (moved, turned, curvature), share in zip(history, reversed(shares), strict=True):
            step += (share - np.vdot(turned, step) / curvature) * moved
        if np.vdot(step, point.gradient) < _CONVERGED / 10:
            break
        step, trial = _descend(slope, coefficients, point, step)
        turned = point.gradient - trial.gradient
        if not (curvature := float(np.vdot(step, turned))) > 0:
            break
        history.append((step, turned, curvature))
        coefficients, point = coefficients - step, trial
    return coefficients

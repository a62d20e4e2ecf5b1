"""Finds the most likely parameters of a small model, with no starting values or penalty to choose."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize

from duckmine.runtime.job import checkpoint

_PRIOR_VARIANCE = 100.0
_FARTHEST = 16.0  # from the prior's centre
_OPTIONS = {"gtol": 1e-7, "maxiter": 200}


def most_likely(
    log_likelihood: Callable[[np.ndarray], tuple[float, np.ndarray]], centre: np.ndarray, customers: float
) -> np.ndarray:
    """The peak of `log_likelihood`, which gives its value and its slopes at a point.

    A weak normal prior around `centre` settles what the data leave open, such as how customers differ in leaving where
    nobody leaves. The search is squeezed into a range, as amounts that never vary have no finite peak.
    """

    def point_at(offset: np.ndarray) -> np.ndarray:
        return centre + _FARTHEST * np.tanh(offset / _FARTHEST)

    def loss(offset: np.ndarray) -> tuple[float, np.ndarray]:
        checkpoint()
        value, slopes = log_likelihood(point_at(offset))
        squeeze = 1 - np.tanh(offset / _FARTHEST) ** 2
        penalty = offset @ offset / (2 * _PRIOR_VARIANCE)
        return (penalty - value) / customers, (offset / _PRIOR_VARIANCE - slopes * squeeze) / customers

    # L-BFGS-B would take bounds, but it wakes the threads of scipy's own BLAS at every step.
    return point_at(minimize(loss, np.zeros(len(centre)), jac=True, method="BFGS", options=_OPTIONS).x)

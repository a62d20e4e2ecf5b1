"""The Gamma-Gamma model of what a customer spends on a purchase (Fader, Hardie and Lee, 2005).

A customer's amounts are gamma(p, nu), and nu is gamma(q, gamma) over all customers. It is fitted to the mean of each
customer's x repeat purchases. The paper drops the first purchase, which may be an offer, and so gives one value to all
who bought once. Here it is a covariate: gamma is in proportion to a power of it. With the power 0 that is the paper.
"""

import numpy as np
from scipy.special import digamma, expit, gammaln

from duckmine.kernels.customers.likelihood import most_likely
from duckmine.runtime.threads import parallel_blocks

# With a lower q the customers' means have no finite variance, and a few of them would set the value of all new ones.
_LEAST_Q = 2.0
_NOTHING = 1e-6  # of the mean amount
_CUSTOMERS_IN_A_BLOCK = 32_768


def amounts_to_expect(x: np.ndarray, first: np.ndarray, later: np.ndarray) -> np.ndarray:
    """The mean of each customer's purchases to come, from their `first` amount and the sum of the `later` ones.

    The model takes only sums above 0, and its means lean towards the middle. So they are scaled at the end, until they
    add up to what the repeat purchases really brought, with those that were free or returned.
    """
    unit = later.clip(min=0).sum() / x.sum() or 1.0
    first = _rounded(first / unit)
    later = _rounded(later / unit)
    is_paid = (x > 0) & (later > 0)
    if not is_paid.any():
        return np.zeros(len(x))
    size = _size_of_first(first, is_paid)
    p, q, log_gamma, power = _fit(x[is_paid], later[is_paid], size[is_paid])
    gamma = np.exp(log_gamma + power * size)
    means = p * (gamma + later) / (p * x + q - 1)
    means[x == 0] *= x[is_paid].sum() / x.sum()  # the others' own sums show whether they pay
    return unit * means * later.sum() / (x @ means)


def _rounded(amounts: np.ndarray) -> np.ndarray:
    """The last digits of a sum depend on the order of its rows, and must not say whether all of it was returned."""
    return np.where(amounts < _NOTHING, 0, amounts.clip(0, 1e30).astype(np.float32)).astype(np.float64)


def _size_of_first(first: np.ndarray, is_fitted: np.ndarray) -> np.ndarray:
    """The first amount's logarithm, centred, and kept within the range that the fit sees. A free one says nothing."""
    is_known = first > 0
    size = np.log(first, where=is_known, out=np.zeros(len(first)))
    seen = size[is_known & is_fitted]
    if not len(seen):
        return np.zeros(len(first))
    return np.where(is_known, size.clip(seen.min(), seen.max()) - np.median(seen), 0)


def _fit(x: np.ndarray, total: np.ndarray, size: np.ndarray) -> tuple[float, float, float, float]:
    """p, q, the logarithm of gamma, and the power. The search has the mean amount in place of gamma."""
    log_total = np.log(total)
    counts, with_count = np.unique(x, return_counts=True)

    def parameters_at(point: np.ndarray) -> tuple[float, float, float, float]:
        log_p, log_spare_q, log_mean, power = point
        q = _LEAST_Q + np.exp(log_spare_q)
        return np.exp(log_p), q, log_mean + np.log(q - 1) - log_p, power

    def sums_of_block(start: int, stop: int, p: float, q: float, log_gamma: float, power: float) -> list[float]:
        own_x = x[start:stop]
        own_size = size[start:stop]
        log_odds = log_total[start:stop] - log_gamma - power * own_size
        log_rest = -np.logaddexp(0, log_odds)
        by_log_gamma = (p * own_x + q) * expit(log_odds) - p * own_x
        return [log_rest.sum(), own_x @ (log_odds + log_rest), by_log_gamma.sum(), by_log_gamma @ own_size]

    def log_likelihood(point: np.ndarray) -> tuple[float, np.ndarray]:
        """A customer's total / (total + gamma) is beta(p x, q)."""
        p, q, log_gamma, power = parameters_at(point)
        sums = parallel_blocks(sums_of_block, len(x), _CUSTOMERS_IN_A_BLOCK, p, q, log_gamma, power)
        log_rests, by_shape, by_mean, by_power = np.sum(sums, axis=0)
        shapes = p * counts
        value = with_count @ (gammaln(shapes + q) - gammaln(shapes) - gammaln(q)) + p * by_shape + q * log_rests
        by_p = (with_count * counts) @ (digamma(shapes + q) - digamma(shapes)) + by_shape
        by_q = with_count @ (digamma(shapes + q) - digamma(q)) + log_rests
        return value, np.array([p * by_p - by_mean, (q - _LEAST_Q) * (by_q + by_mean / (q - 1)), by_mean, by_power])

    return parameters_at(most_likely(log_likelihood, np.array([1.0, 1.0, 0.0, 0.0]), len(x)))

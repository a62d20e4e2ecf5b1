"""Compares variants with their controls, from the sums of each one's units.

A metric is a ratio of two sums over independent units. The delta method makes that a mean (Deng, Knoblich and Lu 2018),
CUPED takes out what a value from before the experiment explains (Deng, Xu, Kohavi and Walker 2013), and the test is
Welch's (1947). Each of those quantities is a weighted sum of a unit's variables, so their products are all it needs.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

# A unit's variables. The covariate is 0 where it is missing.
ONE, NUMERATOR, DENOMINATOR, COVARIATE, HAS_COVARIATE = range(5)
VARIABLES = 5

_POWER = 0.8
_ROUNDING = 1e-13
# With this much skewness in the difference of the means, Welch's test gives 6% of false alarms for 5%.
_MOST_SKEWNESS = 0.2


@dataclass
class Arms:
    """`products` is (arms, variables, variables): sums over the units. `cubes` sums the cubes of the numerator.

    The metric is `origins` more than the variables say.
    """

    products: np.ndarray
    cubes: np.ndarray
    origins: np.ndarray

    def __getitem__(self, arms: np.ndarray) -> Arms:
        return Arms(self.products[arms], self.cubes[arms], self.origins[arms])

    def __add__(self, other: Arms) -> Arms:
        return Arms(self.products + other.products, self.cubes + other.cubes, self.origins)

    @property
    def sizes(self) -> np.ndarray:
        return self.products[:, ONE, ONE]

    def mean_of(self, variable: int) -> np.ndarray:
        return self.products[:, ONE, variable] / self.sizes

    @property
    def ratios(self) -> np.ndarray:
        totals = self.products[:, ONE]
        return totals[:, NUMERATOR] / np.where(totals[:, DENOMINATOR] == 0, np.nan, totals[:, DENOMINATOR])

    def residual(self) -> np.ndarray:
        """The weights of the variable whose mean varies as the ratio does."""
        weights = np.zeros((len(self.sizes), VARIABLES))
        weights[:, NUMERATOR] = 1
        weights[:, DENOMINATOR] = -self.ratios
        return weights / self.mean_of(DENOMINATOR)[:, None]

    def mean(self, weights: np.ndarray) -> np.ndarray:
        return (self.products[:, ONE] * weights).sum(axis=1) / self.sizes

    def covariance(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Of two weighted sums of the variables. It is 0 where nothing but rounding is left."""
        terms = first[:, :, None] * self.products * second[:, None, :]
        centred = terms.sum(axis=(1, 2)) - self.sizes * self.mean(first) * self.mean(second)
        is_rounding = np.abs(centred) <= _ROUNDING * np.abs(terms).sum(axis=(1, 2))
        return np.where(is_rounding, 0, centred) / (self.sizes - 1)

    def variance(self, weights: np.ndarray) -> np.ndarray:
        return np.maximum(self.covariance(weights, weights), 0)

    @np.errstate(divide="ignore", invalid="ignore")
    def variances_of_ratios(self) -> np.ndarray:
        return self.variance(self.residual()) / self.sizes

    def skewness(self) -> np.ndarray:
        """That of the numerator."""
        mean = self.mean_of(NUMERATOR)
        square = self.products[:, NUMERATOR, NUMERATOR] / self.sizes
        return (self.cubes / self.sizes - 3 * mean * square + 2 * mean**3) / (square - mean**2) ** 1.5


class _Estimate(NamedTuple):
    """An arm's mean above its origin, the variance of its units, and their count."""

    rise: np.ndarray
    variance: np.ndarray
    size: np.ndarray


def _adjusted(variants: Arms, controls: Arms) -> list[_Estimate]:
    """A unit with no covariate is taken to have the mean one, so it stays in the test and is not adjusted."""
    both = variants + controls
    covariate = np.zeros((len(both.sizes), VARIABLES))
    covariate[:, COVARIATE] = 1
    covariate[:, HAS_COVARIATE] = -np.nan_to_num(both.mean_of(COVARIATE) / both.mean_of(HAS_COVARIATE))
    spread = both.variance(covariate)
    theta = np.where(spread > 0, both.covariance(both.residual(), covariate) / spread, 0)
    explained = theta[:, None] * covariate
    return [
        _Estimate(arms.ratios - arms.mean(explained), arms.variance(arms.residual() - explained), arms.sizes)
        for arms in (variants, controls)
    ]


def _allowing_for_skew(own: _Estimate, other: _Estimate, skewness: np.ndarray) -> _Estimate:
    """A small arm that has by chance none of the rare large values has a low mean, and seems sure of it.

    Where that can happen, the smaller arm is taken to vary at least as much as both do.
    """
    imbalance = (own.size**-2 - other.size**-2) / (1 / own.size + 1 / other.size) ** 1.5
    pooled = (own.size * own.variance + other.size * other.variance) / (own.size + other.size)
    is_at_risk = np.abs(skewness) * imbalance > _MOST_SKEWNESS
    return own._replace(variance=np.where(is_at_risk, np.maximum(own.variance, pooled), own.variance))


def _allowing_for_sameness(own: _Estimate, arms: Arms, both: Arms) -> _Estimate:
    """An arm in which nobody converted is not certain of its 0. It is taken to vary as both arms do together."""
    is_uniform = arms.variance(arms.residual()) == 0
    return own._replace(variance=np.where(is_uniform, both.variance(both.residual()), own.variance))


def _error_and_freedom(first: _Estimate, second: _Estimate) -> tuple[np.ndarray, np.ndarray]:
    """The standard error of a difference, and its degrees of freedom by Welch and Satterthwaite."""
    variance = first.variance / first.size + second.variance / second.size
    share = np.where(variance > 0, first.variance / first.size / variance, 0.5)
    variance[variance == 0] = np.nan  # a metric that never varies says nothing of how far the arms may differ
    return np.sqrt(variance), 1 / (share**2 / (first.size - 1) + (1 - share) ** 2 / (second.size - 1))


@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def compared(variants: Arms, controls: Arms, level: float) -> dict[str, np.ndarray]:
    """The figures of `ab_test` for each pair of arms. What cannot be worked out is NaN."""
    variant, control = _adjusted(variants, controls)
    both = variants + controls
    skewness = both.skewness()
    guarded_variant = _allowing_for_sameness(_allowing_for_skew(variant, control, skewness), variants, both)
    guarded_control = _allowing_for_sameness(_allowing_for_skew(control, variant, skewness), controls, both)
    error, freedom = _error_and_freedom(guarded_variant, guarded_control)
    critical = -stdtrit(freedom, (1 - level) / 2)

    mean = variant.rise + variants.origins
    control_mean = control.rise + controls.origins
    difference = variant.rise - control.rise
    lower = difference - critical * error
    upper = difference + critical * error
    lift = difference / control_mean

    # The interval of a lift is even in logarithms. A mean of 0, or two of opposite signs, have none.
    log_error, log_freedom = _error_and_freedom(
        guarded_variant._replace(variance=guarded_variant.variance / mean**2),
        guarded_control._replace(variance=guarded_control.variance / control_mean**2),
    )
    factor = np.exp(-stdtrit(log_freedom, (1 - level) / 2) * log_error)
    has_logarithm = lift > -1 + _ROUNDING
    margin = critical * error / np.abs(control_mean)
    has_lost_all = np.abs(1 + lift) <= _ROUNDING
    figures = {
        "mean": mean,
        "control_mean": control_mean,
        "difference": difference,
        "lower": lower,
        "upper": upper,
        "lift": lift,
        "lift_lower": np.where(has_logarithm, (1 + lift) / factor - 1, lift - margin * ~has_lost_all),
        "lift_upper": np.where(has_logarithm, (1 + lift) * factor - 1, lift + margin),
        "p_value": 2 * stdtr(freedom, -np.abs(difference) / error),
        "detectable": (critical + stdtrit(freedom, _POWER)) * error / np.abs(control_mean),
    }
    return {name: np.where(np.isfinite(values), values, np.nan) for name, values in figures.items()}


def passes_holm(p_values: np.ndarray, alpha: float) -> np.ndarray:
    """Which tests Holm's method (1979) takes as significant. A NaN is no test."""
    order = np.argsort(p_values)[: np.count_nonzero(~np.isnan(p_values))]
    passes = np.zeros(len(p_values), bool)
    passes[order] = np.logical_and.accumulate(p_values[order] * np.arange(len(order), 0, -1) <= alpha)
    return passes

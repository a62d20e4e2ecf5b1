"""The scale on which a series' errors are most like a normal curve's, chosen as by Box and Cox (1964)."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from duckmine.kernels.time_series.grid import Grid
from duckmine.kernels.time_series.noise import step_sizes

_GAIN = 3.0  # in the log-likelihood, for which the values' own scale is given up
_CAP = 4.0
_WILD = 12.0
_FEWEST = 12
_NOISY = 0.05  # of a usual change, which the errors of a perfect pattern stay below

Curve = Callable[[np.ndarray], np.ndarray]


class _EvenScale(NamedTuple):
    """From shares of a series' top to the scale, back, and the logarithm of the slope."""

    there: Curve
    back: Curve
    log_slope: Curve


def _power(exponent: float) -> _EvenScale:
    return _EvenScale(
        lambda shares: shares**exponent,
        lambda values: values.clip(0) ** (1 / exponent),
        lambda shares: np.log(exponent) + (exponent - 1) * np.log(shares),
    )


_OWN, _ODDS = 0, 4
_SCALES = [
    _power(1),
    _power(1 / 2),
    _power(1 / 4),
    _EvenScale(np.log, lambda values: np.exp(np.minimum(values, 50)), lambda shares: -np.log(shares)),
    _EvenScale(logit, expit, lambda shares: -np.log(shares * (1 - shares))),
]


class Evening(NamedTuple):
    """For each place: its series' scale, its `top`, and the `margins` that keep a share off 0 and 1."""

    scales: np.ndarray
    tops: np.ndarray
    margins: np.ndarray

    def shares(self, values: np.ndarray) -> np.ndarray:
        return (np.clip(values / self.tops, 0, 1) + self.margins) / (1 + 2 * self.margins)

    def there(self, values: np.ndarray) -> np.ndarray:
        even, shares = values.copy(), self.shares(values)
        for number in np.unique(self.scales[self.scales != _OWN]):
            even[self.scales == number] = _SCALES[number].there(shares[self.scales == number])
        return even

    def back(self, even: np.ndarray) -> np.ndarray:
        shares = np.zeros(len(even))
        for number in np.unique(self.scales[self.scales != _OWN]):
            shares[self.scales == number] = _SCALES[number].back(even[self.scales == number])
        return np.where(self.scales == _OWN, even, (shares * (1 + 2 * self.margins) - self.margins).clip(0) * self.tops)


def evening_of(values: np.ndarray, expected: np.ndarray, deviations: np.ndarray, grid: Grid) -> Evening:
    """Only a series that is never negative has a choice. One that stays within 1 or 100 may be of shares."""
    highest = grid.fold(np.fmax, values)
    tops = np.where(highest <= 1, 1.0, np.where(highest <= 100, 100.0, 2 * highest))
    is_inside = (values > 0) & (values < grid.spread(tops))
    nearest = grid.fold(np.fmin, np.where(is_inside, np.minimum(values, grid.spread(tops) - values), np.inf))
    touches = grid.count(is_inside) < grid.count(values == values)
    margins = np.where(touches & (nearest < np.inf), nearest / tops / 2, 0) + 1e-14
    evening = Evening(np.zeros(len(values), np.int64), grid.spread(tops), grid.spread(margins))
    is_used = is_inside & (expected > 0) & (np.abs(values - expected) < _WILD * deviations)
    shares, middles = (np.where(is_used, evening.shares(each), np.nan) for each in (values, expected))
    counts, fits = grid.count(is_used), []
    for scale in _SCALES:
        sizes = np.abs(scale.there(shares) - scale.there(middles))
        squares = grid.mean(np.minimum(sizes, grid.spread(_CAP * 1.25 * grid.mean(sizes))) ** 2)
        fits.append(counts * (grid.mean(scale.log_slope(shares)) - np.log(squares + 1e-300) / 2))
    fits[_OWN] += _GAIN
    fits[_ODDS] = np.where((highest <= 100) & (highest > tops / 2), fits[_ODDS] + 1, -np.inf)
    has_a_choice = (
        (grid.fold(np.fmin, values) >= 0) & (counts >= _FEWEST) & (counts > 0.8 * grid.count(values == values))
    )
    has_a_choice &= grid.quantile(np.abs(values - expected), 0.5) > _NOISY * grid.quantile(
        step_sizes(values, grid), 0.5
    )
    return evening._replace(scales=grid.spread(np.argmax(fits, axis=0) * has_a_choice))

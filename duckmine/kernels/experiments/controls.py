"""Mixes the series that an event did not touch into one that follows the series that it did.

That is the synthetic control of Abadie and Gardeazabal (2003). Noise in a control dilutes its weight, which does no
harm until the control moves further than it ever has. The past then cannot say how far the series goes along, so the
part that noise has hidden is taken to go along in proportion.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from duckmine.kernels.time_series.grid import Grid
from duckmine.kernels.time_series.panel import Panel
from duckmine.kernels.time_series.windows import moving_average

# A move is wholly new once this share of it lies outside the past range.
_NEW_MOVE = 0.4
# A control is wholly in doubt once this share of its variance is noise.
_NOISY = 0.25
# Below this correlation, a series plainly moves against its features.
_OPPOSED = -0.5
_TINY = 1e-300


class Controls(NamedTuple):
    """The `mix` is by place. For each series, `untested` rises from 0 to 1 as a noisy mix leaves its past range."""

    mix: np.ndarray
    untested: np.ndarray


def synthetic_controls(cut: Panel) -> Controls:
    """The fits are to means over the shortest cycle."""
    grid = cut.grid
    widths = np.where(4 * cut.cycles[:, 0] <= grid.lengths, cut.cycles[:, 0], 1).clip(1)
    is_known = cut.values == cut.values

    def past_means(values: np.ndarray) -> np.ndarray:
        return np.where(is_known, moving_average(np.where(is_known, values, np.nan), grid, widths), np.nan)

    target = past_means(cut.values)
    target /= grid.spread(grid.mean(np.abs(target)) + _TINY)
    features = np.array([feature * _has_moved(feature, is_known, grid) for feature in cut.features])
    parts = np.vstack([features, np.ones(len(target))])
    means = np.array([past_means(part) for part in parts])
    weights = _best_weights(means, target, grid)
    fitted = (weights * parts).sum(axis=0)
    proportional = (_best_weights(means[:-1], target, grid) * features).sum(axis=0)
    is_positive = grid.fold(np.minimum, proportional) > 0

    past = past_means(proportional)
    variance = _covariance(past, past, grid) + _TINY
    correlation = _covariance(past, target, grid) / (np.sqrt(variance * _covariance(target, target, grid)) + _TINY)
    noise = _noise_variance(np.where(is_known, proportional, np.nan), grid, widths)
    novelty = _novelty(proportional, past, grid) * (is_positive & (correlation > _OPPOSED))
    hidden = np.minimum(noise / widths / variance, 1 - correlation**2)
    constant_share = grid.mean(weights[-1])
    restored = novelty * hidden / np.maximum(np.maximum(constant_share, hidden), _TINY)
    noisiness = np.minimum(noise / (noise + variance) / _NOISY, 1)
    return Controls(fitted + grid.spread(restored) * (proportional - fitted), novelty * noisiness)


def _has_moved(feature: np.ndarray, is_known: np.ndarray, grid: Grid) -> np.ndarray:
    """By place. A feature that never moved would stand in for the constant, and carry the series along once it does."""
    past = np.where(is_known, feature, np.nan)
    return grid.spread(grid.fold(np.fmin, past) < grid.fold(np.fmax, past))


def _best_weights(parts: np.ndarray, target: np.ndarray, grid: Grid) -> np.ndarray:
    """(parts, places): the weights, none of them negative, with which each series' parts best follow its target."""
    weights = np.zeros(parts.shape)
    for start, stop in zip(grid.starts[:-1], grid.starts[1:], strict=True):
        known = start + np.flatnonzero(~np.isnan(target[start:stop]))
        sizes = np.abs(parts[:, known]).mean(axis=1) + _TINY
        weights[:, start:stop] = (nnls(parts[:, known].T / sizes, target[known])[0] / sizes)[:, None]
    return weights


def _covariance(first: np.ndarray, second: np.ndarray, grid: Grid) -> np.ndarray:
    return grid.mean((first - grid.spread(grid.mean(first))) * (second - grid.spread(grid.mean(second))))


def _noise_variance(values: np.ndarray, grid: Grid, widths: np.ndarray) -> np.ndarray:
    """From how each step's move differs from that of a cycle earlier, which neither a trend nor a season affects."""
    lags = grid.spread(widths).astype(np.int64)
    moves = values - np.roll(values, 1)
    changes = np.where(grid.steps() > lags, moves - moves[(np.arange(len(moves)) - lags).clip(0)], np.nan)
    return np.nan_to_num(grid.mean(changes**2)) / np.where(widths > 1, 4, 6)


def _novelty(values: np.ndarray, past: np.ndarray, grid: Grid) -> np.ndarray:
    """From 0 to 1, by how much of the move from the mean of the `past` to that of the future is outside its range."""
    future = grid.mean(np.where(grid.steps() >= grid.spread(grid.lengths), values, np.nan))
    outside = np.abs(future - future.clip(grid.fold(np.fmin, past), grid.fold(np.fmax, past)))
    return np.nan_to_num(np.minimum(outside / (_NEW_MOVE * np.abs(future - grid.mean(past)) + _TINY), 1))

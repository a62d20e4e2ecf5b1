"""Effects that are drawn to those of related series, and to nothing, as far as the evidence for them is weak."""

import numpy as np

from duckmine.kernels.time_series.grid import SeriesRuns
from duckmine.kernels.time_series.panel import HOLIDAY_REACH, KINDS_OF_DAY, OFFSETS

# The squared score that an effect needs, by how many steps it lies from its holiday.
_NEEDED_NEAR_A_HOLIDAY = np.array([1.5, 2.5, 3.0, *[5.0] * (HOLIDAY_REACH - 2)])
_NEEDED_AMONG_NOISE = 12.0
_NEEDED_FOR_ONE_SERIES = 16.0
_MEDIAN_SQUARED_SCORE = 0.455
_LEAST_PRIOR, _VAGUE_PRIOR = 1e-3, 1e7  # in variances of a coefficient that is fitted alone


def garrote(sums: np.ndarray, information: np.ndarray, needed: float | np.ndarray) -> np.ndarray:
    """The estimate `sums / information`, less the more its squared score is short of many times `needed`.

    It is 0 below `needed` (Breiman, 1995).
    """
    estimates = sums / (information + 1e-30)
    return estimates * np.maximum(1 - needed / (estimates * sums + 1e-30), 0)


def pooled_coefficients(information: np.ndarray, sums: np.ndarray, pools: SeriesRuns, needed: np.ndarray) -> np.ndarray:
    """A row of coefficients for each series, from its normal equations, whose errors have the variance 1.

    Those of a pool scatter around common ones, by as much as chance does not explain (DerSimonian and Laird, 1986).
    """
    common = _sparse_solution(pools.fold(np.add, information), pools.fold(np.add, sums), needed)
    common = np.repeat(common, pools.sizes, axis=0)
    if len(pools) == len(sums):
        return common
    rests = sums - (information * common[:, None]).sum(axis=2)
    own = np.diagonal(information, axis1=1, axis2=2)
    excess = pools.fold(np.add, rests**2 / (own + 1e-9) - (own > 1e-9))
    scatter = excess.clip(0) / (pools.fold(np.add, own) + 1e-9) * (pools.sizes > 1)[:, None]
    return common + _posterior_means(information, rests, np.repeat(scatter, pools.sizes, axis=0))


def _sparse_solution(information: np.ndarray, sums: np.ndarray, needed: np.ndarray) -> np.ndarray:
    """Each coefficient in turn gets the prior variance that its evidence warrants, as in Tipping and Faul (2003).

    In turn, since of two features that say the same, neither has evidence while the other is free.
    """
    own = np.diagonal(information, axis1=1, axis2=2) + 1e-2
    least, vague = _LEAST_PRIOR / own, _VAGUE_PRIOR / own
    priors = vague.copy()
    for _ in range(2):
        covariances = _posterior_covariances(information, priors)
        for term in reversed(range(len(needed))):
            row = covariances[:, term].copy()
            alone = np.maximum(1 / row[:, term] - 1 / priors[:, term], 1e-9 * own[:, term])
            estimate = (row * sums).sum(axis=1) / row[:, term] / alone
            prior = np.clip(estimate**2 - needed[term] / alone, least[:, term], vague[:, term])
            change = 1 / prior - 1 / priors[:, term]
            covariances -= (
                row[:, :, None] * row[:, None] * (change / (row[:, term] * (alone + 1 / prior)))[:, None, None]
            )
            priors[:, term] = prior
    return _posterior_means(information, sums, priors)


def _posterior_covariances(information: np.ndarray, priors: np.ndarray) -> np.ndarray:
    scales = np.sqrt(priors)[:, :, None] * np.sqrt(priors)[:, None]
    return (
        np.linalg.inv(information * scales * (1 + 1e-10 * np.eye(priors.shape[1])) + np.eye(priors.shape[1])) * scales
    )


def _posterior_means(information: np.ndarray, sums: np.ndarray, priors: np.ndarray) -> np.ndarray:
    return (_posterior_covariances(information, priors) * sums[:, None]).sum(axis=2)


def holiday_effects(
    sums: np.ndarray, information: np.ndarray, labels: np.ndarray, pools: SeriesRuns, are_counts: np.ndarray
) -> np.ndarray:
    """For each series, the effect of each of the rising `labels`. `sums / information` is its own estimate.

    It starts as the median of all public holidays. That is corrected for the holiday's name, then for whether it
    falls on a weekend, then for the series. For series that `are_counts`, an effect is a lift.
    """
    if (is_alone := are_counts & pools.spread(pools.sizes == 1)).any():
        growth = _growth_of_variance(sums, information, 0.0, is_alone)
        sums, information = sums / growth, information / growth
    distances = np.abs(labels // 2 % OFFSETS - HOLIDAY_REACH)
    needed = _NEEDED_NEAR_A_HOLIDAY[distances]
    pool_sums, pool_information = (pools.fold(np.add, each).astype(np.float64) for each in (sums, information))
    # Related series share their odd days, so together they tell less than their number suggests.
    scores = np.where(pool_information > 0, pool_sums**2 / (pool_information + 1e-30), np.nan)
    doubt = np.maximum(_row_medians(scores[:, distances > min(distances.max() - 1, 2)]) / _MEDIAN_SQUARED_SCORE, 1)
    doubt = np.minimum(doubt, pools.sizes)[:, None]
    pool_sums, pool_information = pool_sums / doubt, pool_information / doubt

    # Where the steps at some distance from holidays look like any others, each needs more evidence.
    needed = np.tile(needed, (len(pools), 1))
    for band in (distances == 0, (distances == 1) | (distances == 2), distances > 2):
        known = scores[:, band] / doubt
        typical = np.nansum(np.minimum(known, 25), axis=1) / (known == known).sum(axis=1).clip(1)
        needed[:, band] = np.maximum(needed[:, band], _NEEDED_AMONG_NOISE / typical.clip(1)[:, None] ** 2)

    effects = np.zeros(pool_sums.shape)
    estimates = np.where(pool_information > 0, pool_sums / (pool_information + 1e-30), np.nan)
    kinds = labels % KINDS_OF_DAY
    for kind in np.unique(kinds[(kinds >= KINDS_OF_DAY // 2) & (distances <= 1)]):
        alike = kinds == kind
        together = pool_information[:, alike].sum(axis=1) / 2
        are_several = (pool_information[:, alike] > 0).sum(axis=1) > 2
        effects[:, alike] = garrote(_row_medians(estimates[:, alike]) * together * are_several, together, 4.0)[:, None]
    firsts = np.flatnonzero(np.diff(labels // 2, prepend=-1))
    rests = np.add.reduceat(pool_sums - effects * pool_information, firsts, axis=1)
    by_name = garrote(rests, np.add.reduceat(pool_information, firsts, axis=1), needed[:, firsts])
    effects += np.repeat(by_name, np.diff(firsts, append=len(labels)), axis=1)
    effects += garrote(pool_sums - effects * pool_information, pool_information, needed + 2)
    effects = np.repeat(effects.astype(sums.dtype), pools.sizes, axis=0)
    if len(pools) < len(sums):
        growth = _growth_of_variance(sums, information, effects, are_counts & ~is_alone)
        effects += _own_effects((sums - effects * information) / growth, information / growth, pools)
    return effects


def _growth_of_variance(
    sums: np.ndarray, information: np.ndarray, known: np.ndarray | float, applies: np.ndarray
) -> np.ndarray:
    """A count's variance grows with its mean, which lies between that of the `known` lift and that of its own."""
    return 1 + np.maximum(known, (known + sums / (information + 1e-30)) / 2).clip(0) * applies[:, None]


def _own_effects(rests: np.ndarray, information: np.ndarray, pools: SeriesRuns) -> np.ndarray:
    """How each series differs from its pool: a little if many do, as by their scatter, or wholly if it stands out."""
    counts = pools.fold(np.add, (information > 0).astype(np.float32))
    excess = pools.fold(np.add, rests**2 / (information + 1e-30)) - counts - 2 * np.sqrt(2 * counts)
    scatter = np.repeat(excess.clip(0) / (pools.fold(np.add, information) + 1e-30), pools.sizes, axis=0)
    like_others, alone = (
        scatter * rests / (1 + scatter * information),
        garrote(rests, information, _NEEDED_FOR_ONE_SERIES),
    )
    return np.where(np.abs(alone) > np.abs(like_others), alone, like_others)


def _row_medians(values: np.ndarray) -> np.ndarray:
    """NaN is left out, and a row of nothing else gives 0."""
    ordered, counts = np.sort(values, axis=1), (values == values).sum(axis=1, keepdims=True)
    middle = np.take_along_axis(
        ordered, np.hstack([(counts - 1) // 2, counts // 2]).clip(0, values.shape[1] - 1), axis=1
    )
    return np.nan_to_num(middle.mean(axis=1))

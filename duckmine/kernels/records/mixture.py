"""The model of Fellegi and Sunter, "A Theory for Record Linkage" (1969), learned by expectation-maximisation.

A pair of records is of one class: strangers, a match, or one of several kinds of relatives. In each class a feature
agrees at level l for a reason with probability m[l], and otherwise is left to chance. Strangers reach l with the
probability u. So against strangers, a feature speaks for a class by the ratio

    chance + m[l] / u.

Relatives are there because features are not independent: those who share a street share a postcode and a town too.
With two classes they would be learned as matches: Winkler, "Comparative Analysis of Record Linkage Decision Rules"
(1992). `relatives.py` says what each kind may share.
"""

from typing import NamedTuple

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline, borrowing_kernel
from duckmine.kernels.records import levels
from duckmine.kernels.records.comparing import Comparer, compare_block, pairs_in_a_block
from duckmine.runtime.threads import parallel_blocks

MATCH = 0
CHANCE = levels.MISSING
"""No class agrees at this level, so its place in `m` holds the probability of being left to chance."""

_NEGLIGIBLE = 1e-6
_SHUNNED = 0.1
_LARGEST_ODDS = 1e30


class PairModel(NamedTuple):
    """`m` is by feature, level and class. u is `ways`, by feature and level, times a comparison's share.

    `pairs` counts those of each class, and `strangers` the rest. `anchors` are the features that tell relatives apart,
    such as the name, in which most matches must agree. `shuns` says by feature and class where agreement is rarer
    than chance, as a family seldom gives one name twice.
    """

    m: np.ndarray
    ways: np.ndarray
    pairs: np.ndarray
    strangers: float
    anchors: np.ndarray
    shuns: np.ndarray


class PairSample(NamedTuple):
    """Compared pairs, each of which stands for `weights` pairs of the table."""

    levels: np.ndarray
    shares: np.ndarray
    weights: np.ndarray


def ways_by_chance(found: np.ndarray, shares: np.ndarray, prior_pairs: int) -> np.ndarray:
    """`PairModel.ways`, from pairs that were drawn at random."""
    sums = np.zeros((found.shape[1], len(levels.LEVELS)))
    _sum_ways(found, shares, sums)
    present = len(found) - sums[:, [levels.MISSING]]
    ways = (sums + prior_pairs * levels.WAYS) / (present + prior_pairs)
    ways[:, levels.EXACT] = 1
    return ways


@borrowing_kernel
def _sum_ways(found: np.ndarray, shares: np.ndarray, sums: np.ndarray) -> None:
    for pair in range(len(found)):
        for feature, level in enumerate(found[pair]):
            sums[feature, level] += 1 / shares[pair, feature]


@borrowing_inline
def _rarity(model: PairModel, feature: int, level: int, share: float) -> float:
    """One over u."""
    return 1 / min(model.ways[feature, level] * share, 1.0)


@borrowing_inline
def _chance(model: PairModel, feature: int, level: int, kind: int) -> float:
    """The first term of a feature's ratio."""
    is_shunned = model.shuns[feature, kind] and level <= levels.CUT_SHORT
    return model.m[feature, CHANCE, kind] * (_SHUNNED if is_shunned else 1.0)


@borrowing_inline
def ratio_of(model: PairModel, feature: int, level: int, share: float, kind: int) -> float:
    """How much likelier the comparison is in that class than among strangers."""
    reason = model.m[feature, level, kind] * _rarity(model, feature, level, share)
    return _chance(model, feature, level, kind) + reason


@borrowing_inline
def start_likelihoods(model: PairModel, likelihoods: np.ndarray) -> None:
    """They are those of each class, and last that of strangers, up to one factor."""
    for kind in range(len(model.pairs)):
        likelihoods[kind] = model.pairs[kind]
    likelihoods[-1] = model.strangers


@borrowing_inline
def keep_in_range(likelihoods: np.ndarray) -> None:
    total = 0.0
    for likelihood in likelihoods:
        total += likelihood
    for kind in range(len(likelihoods)):
        likelihoods[kind] /= total


@borrowing_inline
def odds_of_match(likelihoods: np.ndarray) -> float:
    rest = 0.0
    for likelihood in likelihoods[MATCH + 1 :]:
        rest += likelihood
    return likelihoods[MATCH] / max(rest, likelihoods[MATCH] / _LARGEST_ODDS)


@borrowing_inline
def _weigh_pair(model: PairModel, found: np.ndarray, shares: np.ndarray, likelihoods: np.ndarray) -> None:
    start_likelihoods(model, likelihoods)
    for feature, level in enumerate(found):
        if level != levels.MISSING:
            inverse = _rarity(model, feature, level, shares[feature])
            for kind in range(len(model.pairs)):
                likelihoods[kind] *= _chance(model, feature, level, kind) + model.m[feature, level, kind] * inverse
        if feature % 16 == 15:
            keep_in_range(likelihoods)


def expected_counts(model: PairModel, sample: PairSample) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The E step: how many pairs fall in each place of `m` and in each class, and each pair's probability."""
    probabilities = np.empty(len(sample.weights))

    def count_block(start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        counts = np.zeros(model.m.shape)
        pairs = np.zeros(len(model.pairs))
        _add_expected_counts(start, stop, model, sample, np.empty(len(pairs) + 1), counts, pairs, probabilities)
        return counts, pairs

    blocks = parallel_blocks(count_block, max(len(probabilities), 1), pairs_in_a_block(len(model.m)) // 2 + 1)
    counts, pairs = (np.sum(each, axis=0) for each in zip(*blocks, strict=True))
    return counts, pairs, probabilities


@borrowing_kernel
def _add_expected_counts(
    start: int,
    stop: int,
    model: PairModel,
    sample: PairSample,
    likelihoods: np.ndarray,
    counts: np.ndarray,
    pairs: np.ndarray,
    probabilities: np.ndarray,
) -> None:
    for pair in range(start, min(stop, len(probabilities))):
        _weigh_pair(model, sample.levels[pair], sample.shares[pair], likelihoods)
        keep_in_range(likelihoods)
        probabilities[pair] = likelihoods[MATCH]
        for kind in range(len(pairs)):
            if likelihoods[kind] < _NEGLIGIBLE:
                continue
            weight = likelihoods[kind] * sample.weights[pair]
            pairs[kind] += weight
            for feature, level in enumerate(sample.levels[pair]):
                if level != levels.MISSING:
                    chance = _chance(model, feature, level, kind)
                    reason = model.m[feature, level, kind] * _rarity(
                        model, feature, level, sample.shares[pair, feature]
                    )
                    part = weight / (chance + reason)
                    counts[feature, CHANCE, kind] += part * chance
                    counts[feature, level, kind] += part * reason


def match_odds(comparer: Comparer, model: PairModel, pairs: np.ndarray) -> np.ndarray:
    """The odds that each of the (n, 2) pairs is a match."""
    width = len(model.m)

    def weigh_block(start: int, stop: int) -> None:
        found = np.empty((stop - start, width), np.uint8)
        shares = np.empty((stop - start, width), np.float32)
        compare_block(0, stop - start, comparer, pairs[start:stop], found, shares)
        _fill_odds(model, found, shares, np.empty(len(model.pairs) + 1), odds[start:stop])

    odds = np.empty(len(pairs))
    parallel_blocks(weigh_block, len(pairs), pairs_in_a_block(width))
    return odds


@borrowing_kernel
def _fill_odds(
    model: PairModel, found: np.ndarray, shares: np.ndarray, likelihoods: np.ndarray, odds: np.ndarray
) -> None:
    for pair in range(len(odds)):
        _weigh_pair(model, found[pair], shares[pair], likelihoods)
        has_evidence = False
        for level in found[pair]:
            has_evidence |= level != levels.MISSING
        odds[pair] = odds_of_match(likelihoods) if has_evidence else 0.0


def match_weights(model: PairModel, found: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """How many bits each feature of each compared pair gives for a match, against strangers."""
    weights = np.zeros(found.shape, np.float32)
    parallel_blocks(_fill_weights, len(found), pairs_in_a_block(len(model.m)), model, found, shares, weights)
    return weights


@borrowing_kernel
def _fill_weights(
    start: int, stop: int, model: PairModel, found: np.ndarray, shares: np.ndarray, weights: np.ndarray
) -> None:
    for pair in range(start, stop):
        for feature, level in enumerate(found[pair]):
            if level != levels.MISSING:
                weights[pair, feature] = np.log2(ratio_of(model, feature, level, shares[pair, feature], MATCH))

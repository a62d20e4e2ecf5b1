"""Expectation-maximisation for the model in `mixture.py`, held so that the class of matches keeps its meaning.

With no labels, the likeliest model would use that class for whatever pairs are most alike, even in a table that has no
duplicates. So matches are held to few errors until the relatives are learned. After that, they are counted only as far
as plain ones vouch for them: most must agree in most features, and in each of the model's anchors.
"""

import numpy as np

from duckmine.kernels.records import levels
from duckmine.kernels.records.mixture import CHANCE, MATCH, PairModel, PairSample, expected_counts
from duckmine.kernels.records.relatives import PairClass

_PRIOR_PAIRS = 20
_STEPS_FOR_RELATIVES = 8
_MOST_STEPS = 25
_SETTLED = 0.005
_WEAK_LEVELS = [CHANCE, levels.SIMILAR, levels.SOME_WORDS, levels.FEW_WORDS, levels.INITIAL, levels.SAME_DAY]
_DOUBTFUL_LEVELS = [*_WEAK_LEVELS[1:], levels.MOST_WORDS, levels.DIFFERENT]
_MOST_WEAK_IN_AN_ANCHOR = 0.3
_MOST_WEAK_IN_A_PLAIN_MATCH = 0.34
_LEAST_PLAIN_MATCHES = 0.6
_LEAST_CHANCE = 0.002


class Estimator:
    """Learns from one sample of pairs. The `prior` counts as a few more."""

    def __init__(self, prior: PairModel, classes: list[PairClass], sample: PairSample) -> None:
        self._prior = prior
        self._classes = classes
        self._sample = sample
        present = (sample.levels != levels.MISSING).sum(axis=1)
        weak = np.isin(sample.levels, _DOUBTFUL_LEVELS, kind="table").sum(axis=1)
        self._plain_weights = sample.weights * (weak <= _MOST_WEAK_IN_A_PLAIN_MATCH * present)
        self._plain_weights *= present >= min(len(prior.m), 2)

    def first_estimate(self, model: PairModel) -> PairModel:
        is_believed = np.ones(len(model.pairs), bool)
        for _ in range(_STEPS_FOR_RELATIVES):
            model = self._step(model, is_believed, learns_errors=False)
        return self.refined(self._settled(model, is_believed))

    def refined(self, model: PairModel) -> PairModel:
        """A class that is too rare to be believed goes back to the prior."""
        least_pairs = np.array([each.least_pairs for each in self._classes]) * model.pairs[MATCH]
        return self._settled(model, model.pairs >= least_pairs)

    def _settled(self, model: PairModel, is_believed: np.ndarray) -> PairModel:
        for _ in range(_MOST_STEPS):
            last = model
            model = self._step(model, is_believed)
            change = np.abs(model.m - last.m)[:, :, MATCH].max() + abs(model.pairs[MATCH] / last.pairs[MATCH] - 1)
            if change < _SETTLED:
                break
        return model

    def _step(self, model: PairModel, is_believed: np.ndarray, learns_errors: bool = True) -> PairModel:
        counts, pairs, probabilities = expected_counts(model, self._sample)
        counts *= is_believed
        pairs *= is_believed
        plain = (probabilities * self._plain_weights).sum()
        vouched_for = min(plain / _LEAST_PLAIN_MATCHES / (pairs[MATCH] + 1e-9), 1)
        counts[:, :, MATCH] *= vouched_for
        counts[:, _WEAK_LEVELS, MATCH] *= vouched_for**2
        if not (learns_errors or model.anchors.any()):
            counts[:, :, MATCH] = 0  # with no name to go by, even nearness must wait
        elif not learns_errors:
            counts[:, _WEAK_LEVELS, MATCH] = 0
            totals = counts[:, :, MATCH].sum(axis=1, keepdims=True)
            counts[:, _WEAK_LEVELS, MATCH] = totals * self._prior.m[:, _WEAK_LEVELS, MATCH]
        pairs[MATCH] *= vouched_for * _limit_weak_anchors(counts[:, :, MATCH], model.anchors)

        m = (counts + _PRIOR_PAIRS * self._prior.m) / (counts.sum(axis=1, keepdims=True) + _PRIOR_PAIRS)
        m[:, CHANCE] = np.maximum(m[:, CHANCE], _LEAST_CHANCE)
        for kind, each in enumerate(self._classes):
            if each.like_matches is not None:
                m[each.like_matches, :, kind] = m[each.like_matches, :, MATCH]
        usual_pairs = np.array([each.usual_pairs for each in self._classes]) * pairs[MATCH]
        return model._replace(m=m, pairs=np.where(is_believed, pairs, usual_pairs) + self._prior.pairs)


def _limit_weak_anchors(counts: np.ndarray, anchors: np.ndarray) -> float:
    """Takes weak agreements out of the matches' counts, down to the limit. Returns the share of them that is left."""
    left = 1.0
    for feature in np.flatnonzero(anchors):
        total = counts[feature].sum()
        weak = counts[feature, _WEAK_LEVELS].sum()
        if weak > _MOST_WEAK_IN_AN_ANCHOR * total:
            allowed = (total - weak) * _MOST_WEAK_IN_AN_ANCHOR / (1 - _MOST_WEAK_IN_AN_ANCHOR)
            counts[feature, _WEAK_LEVELS] *= allowed / weak
            left = min(left, counts[feature].sum() / total)
    return left

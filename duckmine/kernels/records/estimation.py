"""Expectation-maximisation for the model in `mixture.py`, held so that the class of matches stays what it is meant for.

With no labels, the likeliest model would use that class for whatever pairs are most alike, even in a table that has no
duplicates. So the relatives are learned first, and matches are never let disagree in much.
"""

import numpy as np

from duckmine.kernels.records import levels
from duckmine.kernels.records.mixture import CHANCE, MATCH, PairModel, PairSample, expected_counts
from duckmine.kernels.records.relatives import PairClasses

_PRIOR_PAIRS = 20
_STEPS_FOR_RELATIVES = 8
_MOST_STEPS = 25
_SETTLED = 0.005
_WEAK_LEVELS = [CHANCE, levels.SIMILAR, levels.SOME_WORDS, levels.FEW_WORDS, levels.INITIAL, levels.SAME_DAY]
_MOST_WEAK_IN_AN_ANCHOR = 0.3
_MOST_WEAK_ON_AVERAGE = 0.3
_LEAST_CHANCE = 0.002


def first_estimate(model: PairModel, prior: PairModel, kinds: PairClasses, sample: PairSample) -> PairModel:
    """Goes on from `model`. The `prior` counts as a few pairs."""
    is_believed = np.ones(len(model.pairs), bool)
    for _ in range(_STEPS_FOR_RELATIVES):
        model = _step(model, prior, kinds, sample, is_believed, learns_matches=False)
    return refined(_settled(model, prior, kinds, sample, is_believed), prior, kinds, sample)


def refined(model: PairModel, prior: PairModel, kinds: PairClasses, sample: PairSample) -> PairModel:
    """A class that is too rare to be believed goes back to the `prior`."""
    least_pairs = np.array([each.least_pairs for each in kinds.classes]) * model.pairs[MATCH]
    return _settled(model, prior, kinds, sample, model.pairs >= least_pairs)


def _settled(
    model: PairModel, prior: PairModel, kinds: PairClasses, sample: PairSample, is_believed: np.ndarray
) -> PairModel:
    for _ in range(_MOST_STEPS):
        last = model
        model = _step(model, prior, kinds, sample, is_believed)
        if np.abs(model.m - last.m)[:, :, MATCH].max() + abs(model.pairs[MATCH] / last.pairs[MATCH] - 1) < _SETTLED:
            break
    return model


def _step(
    model: PairModel, prior: PairModel, kinds: PairClasses, sample: PairSample, is_believed: np.ndarray, learns_matches: bool = True
) -> PairModel:
    counts, pairs = expected_counts(model, sample)
    counts = counts * is_believed
    pairs = pairs * is_believed
    pairs[MATCH] *= _drop_excess_disagreement(counts[:, :, MATCH], kinds.anchors)
    m = (counts + _PRIOR_PAIRS * prior.m) / (counts.sum(axis=1, keepdims=True) + _PRIOR_PAIRS)
    m[:, CHANCE] = np.maximum(m[:, CHANCE], _LEAST_CHANCE)
    if not learns_matches:
        m[:, :, MATCH] = prior.m[:, :, MATCH]
    for kind, each in enumerate(kinds.classes):
        m[each.like_matches, :, kind] = m[each.like_matches, :, MATCH]
    return model._replace(m=m, pairs=pairs + prior.pairs)


def _drop_excess_disagreement(counts: np.ndarray, anchors: np.ndarray) -> float:
    """Takes weak agreements out of the matches' counts, down to the limits. Returns the share of matches that is left."""
    totals = counts.sum(axis=1) + 1e-9
    weak = counts[:, _WEAK_LEVELS].sum(axis=1) / totals
    mean = np.average(weak, weights=totals)
    allowed = np.minimum(weak * min(_MOST_WEAK_ON_AVERAGE / (mean + 1e-9), 1), np.where(anchors, _MOST_WEAK_IN_AN_ANCHOR, 1))
    kept = (1 - weak) / (1 - allowed)
    counts[:, _WEAK_LEVELS] *= (allowed * kept / (weak + 1e-9))[:, None]
    return float(np.min(kept[anchors], initial=min((1 - mean) / (1 - _MOST_WEAK_ON_AVERAGE), 1)))

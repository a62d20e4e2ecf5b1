"""Chooses a model of when customers buy: the Pareto/NBD, or a wider one where that would mislead.

Where hardly anyone is seen to leave, only the shape of the gamma distribution says whether those who bought once are
gone or very slow. A few very frequent buyers, such as a shop's resellers, bend that shape until it has more than enough
slow customers, and then all look surely active. So there the customers may be of two segments, each with its own gamma.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from duckmine.kernels.customers import pareto_nbd
from duckmine.kernels.customers.likelihood import most_likely
from duckmine.kernels.customers.pareto_nbd import Histories, ParetoNbd, flat_prior, log_likelihoods, most_likely_model

_NEARLY_ALL = 0.95
# A point of the search holds the first segment's point, the second's shape and pace, and the log odds of the second.
_PLACES_OF_SEGMENTS = [0, 1, 2, 3, 4], [5, 6, 2, 3, 4]
_LEAVING_AT_ONCE = 4
_BEING_SECOND = 7
_PARAMETERS_OF_A_SEGMENT = 3


class _BuyerSegment(NamedTuple):
    share: float
    model: ParetoNbd


def purchases_to_come(x: np.ndarray, t_x: np.ndarray, age: np.ndarray, horizon: float) -> np.ndarray:
    """Two rows: each customer's chance to be active, and the purchases to expect in the next `horizon` days."""
    days = int(age.max()) + 1
    keys, history_of, customers = np.unique((x * days + t_x) * days + age, return_inverse=True, return_counts=True)
    histories = Histories(keys // days**2, keys // days % days, keys % days, customers.astype(np.float64))
    segments = _fit(histories)
    _, memberships = _weigh(histories, segments)
    outlooks = np.array([pareto_nbd.outlook(histories, segment.model, horizon) for segment in segments])
    return np.average(outlooks, axis=0, weights=np.broadcast_to(memberships[:, None], outlooks.shape))[:, history_of]


def _fit(histories: Histories) -> list[_BuyerSegment]:
    """A wider model must gain what the BIC charges. Where hardly anyone leaves, some may leave at once anyway."""

    def gain(wider: list[_BuyerSegment], narrower: list[_BuyerSegment]) -> float:
        return _weigh(histories, wider)[0] - _weigh(histories, narrower)[0]

    charge = np.log(histories.customers.sum()) / 2
    paper = most_likely_model(histories, some_leave_at_once=False)
    plain = [_BuyerSegment(1, paper)]
    wider = [_BuyerSegment(1, most_likely_model(histories, some_leave_at_once=True))]
    if (1 + histories.age.max() / paper.beta) ** -paper.s <= _NEARLY_ALL:
        return wider if gain(wider, plain) > charge else plain
    two = _most_likely_segments(histories)
    return two if gain(two, wider) > _PARAMETERS_OF_A_SEGMENT * charge else wider


def _weigh(histories: Histories, segments: list[_BuyerSegment]) -> tuple[float, np.ndarray]:
    """The log likelihood, and for each segment the chance that each history is of it."""
    joint = np.array([np.log(share) + log_likelihoods(histories, model)[0] for share, model in segments])
    values = np.logaddexp.reduce(joint)
    return histories.customers @ values, np.exp(joint - values)


def _most_likely_segments(histories: Histories) -> list[_BuyerSegment]:
    """Both leave alike. The second begins as the smaller and faster one."""

    def segments_at(point: np.ndarray) -> list[_BuyerSegment]:
        shares = expit([-point[_BEING_SECOND], point[_BEING_SECOND]])
        return list(map(_BuyerSegment, shares, [pareto_nbd.model_at(point[places]) for places in _PLACES_OF_SEGMENTS]))

    def log_likelihood(point: np.ndarray) -> tuple[float, np.ndarray]:
        segments = segments_at(point)
        value, memberships = _weigh(histories, segments)
        members = memberships * histories.customers
        slopes = np.zeros(len(point))
        for segment, customers, places in zip(segments, members, _PLACES_OF_SEGMENTS, strict=True):
            slopes[places] += log_likelihoods(histories._replace(customers=customers), segment.model)[1]
        slopes[_BEING_SECOND] = members[1].sum() - segments[1].share * members.sum()
        prior, prior_slope = flat_prior(point[_LEAVING_AT_ONCE])
        slopes[_LEAVING_AT_ONCE] += prior_slope
        return value + prior, slopes

    usual = pareto_nbd.usual_point(histories)
    centre = np.append(usual, [0, usual[1] + 1, -1])
    return segments_at(most_likely(log_likelihood, centre, histories.customers.sum()))

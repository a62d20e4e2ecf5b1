"""The Pareto/NBD model of Schmittlein, Morrison and Colombo (1987), in whole days.

A customer buys at a Poisson rate, and leaves unseen after an exponential time. Over all customers the first rate is
gamma(r, alpha), and the second gamma(s, beta). A history is x repeat purchases, the last of them t_x days after the
first purchase, and an age of T days. Its likelihood is a sum over the day d on which the customer left:

    sum of (S(d) - S(d + 1)) g(d + 1/2) for t_x <= d < T, plus S(T) g(T)

S(t) = (1 + t / beta)^-s is the chance to stay for t days, and g(t) = (r)_x alpha^-x (1 + t / alpha)^-(r + x) is the
density of x purchases in t days. The paper has an integral there, and so a hypergeometric function for each customer.
Taking each departure at noon lets all histories with one x share a single recursion over the days.

In many shops most customers never meant to come back. The model can explain them only as active and very slow. So
a wider model lets a share of the customers leave at once after the first purchase.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import digamma, exprel, gammaln

from duckmine.kernels.compile.decorators import kernel
from duckmine.kernels.customers.likelihood import most_likely
from duckmine.runtime.threads import parallel_blocks

_LEAST = 1e-280  # keeps a likelihood above 0 at the far points that a search tries
_HISTORIES_IN_A_BLOCK = 16_384


class Histories(NamedTuple):
    """The distinct histories in order of x, and the `customers` that have each."""

    x: np.ndarray
    t_x: np.ndarray
    age: np.ndarray
    customers: np.ndarray


class ParetoNbd(NamedTuple):
    r: float
    alpha: float
    s: float
    beta: float
    odds_to_leave_at_once: float


def outlook(histories: Histories, model: ParetoNbd, horizon: float) -> np.ndarray:
    """Two rows: each history's chance to be active, and the purchases to expect in the next `horizon` days."""
    p_active = _sum_over_departures(histories, model)[0]
    rate = (model.r + histories.x) / (model.alpha + histories.age)
    stretch = np.log1p(horizon / (model.beta + histories.age))
    days_active = (model.beta + histories.age) * stretch * exprel((1 - model.s) * stretch)
    return np.array([p_active, p_active * rate * days_active])


def model_at(point: np.ndarray) -> ParetoNbd:
    """Searches are in the logarithms of the shapes and mean rates, which are less entangled than the paper's terms."""
    r, purchase_rate, s, leaving_rate, odds = np.exp(point)
    return ParetoNbd(r, r / purchase_rate, s, s / leaving_rate, odds)


def usual_point(histories: Histories) -> np.ndarray:
    """Where a search begins: at the pace of all customers together."""
    days = histories.customers @ histories.age
    return np.log([1, histories.customers @ histories.x / days, 1, histories.customers.sum() / days, 1])


def flat_prior(log_odds: float) -> tuple[float, float]:
    """The log density and slope of a flat prior on a share, which keeps it from 0 as far as the data allow."""
    return log_odds - 2 * np.logaddexp(0, log_odds), -np.tanh(log_odds / 2)


def most_likely_model(histories: Histories, some_leave_at_once: bool) -> ParetoNbd:
    def allowed_at(point: np.ndarray) -> ParetoNbd:
        model = model_at(point)
        return model if some_leave_at_once else model._replace(odds_to_leave_at_once=0.0)

    def log_likelihood(point: np.ndarray) -> tuple[float, np.ndarray]:
        values, slopes = log_likelihoods(histories, allowed_at(point))
        prior, prior_slope = flat_prior(point[4]) if some_leave_at_once else (0, 0)
        slopes[4] += prior_slope
        return histories.customers @ values + prior, slopes

    return allowed_at(most_likely(log_likelihood, usual_point(histories), histories.customers.sum()))


def log_likelihoods(histories: Histories, model: ParetoNbd) -> tuple[np.ndarray, np.ndarray]:
    """The log likelihood of each history, and the slopes of their sum over all customers at the model's point."""

    def of_block(start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        return _log_likelihoods(Histories(*(each[start:stop] for each in histories)), model)

    values, slopes = zip(*parallel_blocks(of_block, len(histories.x), _HISTORIES_IN_A_BLOCK), strict=True)
    return np.concatenate(values), np.sum(slopes, axis=0)


def _log_likelihoods(histories: Histories, model: ParetoNbd) -> tuple[np.ndarray, np.ndarray]:
    r, alpha, _, _, odds = model
    _, values, (by_r, by_alpha, by_s, by_beta, by_odds) = _sum_over_departures(histories, model)
    with_x = np.bincount(histories.x, histories.customers)
    x = np.arange(len(with_x))
    values += (gammaln(r + x) - gammaln(r) - x * np.log(alpha) - np.log1p(odds))[histories.x]
    by_r += r * with_x @ (digamma(r + x) - digamma(r))
    by_alpha -= with_x @ x
    by_odds -= with_x.sum() * odds / (1 + odds)
    return values, np.array([by_r + by_alpha, -by_alpha, by_s + by_beta, -by_beta, by_odds])


@kernel
def _sum_over_departures(histories: Histories, model: ParetoNbd) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each history's chance to be active, and its log likelihood less constant factors; and the slopes of their sum.

    A slope is the mean, over the days on which a customer may have left, of the slope that holds if they left then.
    """
    r, alpha, s, beta, odds_to_leave_at_once = model
    days = np.arange(histories.age.max() + 1).astype(np.float64)
    log_exposure = np.log1p(days / alpha)
    log_exposure_at_noon = np.log1p((days + 0.5) / alpha)
    log_stay = -s * np.log1p(days / beta)
    hazard = s * np.log1p(1 / (beta + days))
    chance_to_leave = -np.expm1(-hazard)

    p_active = np.empty(len(histories.x))
    values = np.empty(len(histories.x))
    slopes = np.zeros(len(model))
    departures = np.zeros(len(days))
    # The chances, for an active customer, to leave on a day before buying, and to end it active without buying.
    leaves = np.empty(len(days))
    stays = np.empty(len(days))
    silence = np.empty(len(days))
    arrivals = np.empty(len(days))
    start = 0
    while start < len(histories.x):
        stop = np.searchsorted(histories.x, histories.x[start], side="right")
        shape = r + histories.x[start]
        left_at_once = odds_to_leave_at_once if histories.x[start] == 0 else 0.0
        first_day = histories.t_x[start]
        last_day = histories.age[start:stop].max()

        silence[last_day] = 1.0  # the chance of no purchase from a day until the last
        for day in range(last_day - 1, first_day - 1, -1):
            leaves[day] = chance_to_leave[day] * np.exp(shape * (log_exposure[day] - log_exposure_at_noon[day]))
            stays[day] = np.exp(shape * (log_exposure[day] - log_exposure[day + 1]) - hazard[day])
            silence[day] = leaves[day] + stays[day] * silence[day + 1]

        arrivals[first_day : last_day + 1] = 0.0
        for history in range(start, stop):
            t_x = histories.t_x[history]
            age = histories.age[history]
            customers = histories.customers[history]
            at_last_purchase = log_stay[t_x] - shape * log_exposure[t_x]
            active = np.exp(log_stay[age] - shape * log_exposure[age] - at_last_purchase)
            likelihood = max(silence[t_x] - active * silence[age], 0.0) + active + left_at_once + _LEAST
            p_active[history] = active / likelihood
            values[history] = at_last_purchase + np.log(likelihood)
            remaining = customers * p_active[history]
            slopes[0] -= remaining * r * log_exposure[age]
            slopes[1] += remaining * shape * age / (alpha + age)
            slopes[2] += remaining * log_stay[age]
            slopes[3] += remaining * s * age / (beta + age)
            slopes[4] += customers * left_at_once / likelihood
            arrivals[t_x] += customers / likelihood
            arrivals[age] -= remaining

        silent = 0.0
        for day in range(first_day, last_day):
            silent += arrivals[day]
            left = silent * leaves[day]
            departures[day] += left
            slopes[0] -= left * r * log_exposure_at_noon[day]
            slopes[1] += left * shape * (day + 0.5) / (alpha + day + 0.5)
            silent *= stays[day]
        start = stop

    for day in range(len(days)):
        odds_to_stay = 1 / np.expm1(hazard[day])
        hazard_by_beta = -s * beta / ((beta + day) * (beta + day + 1))
        slopes[2] += departures[day] * (log_stay[day] + odds_to_stay * hazard[day])
        slopes[3] += departures[day] * (s * day / (beta + day) + odds_to_stay * hazard_by_beta)
    return p_active, values, slopes

"""Boosting with nothing to tune. Each candidate stops by held-out rows, and the model is the best blend of them.

The folds only judge a candidate. Its trees are those of one more sequence, which learns from all rows beside them.
"""

from typing import NamedTuple

import numpy as np

from duckmine.kernels.boosting.bins import Binned
from duckmine.kernels.boosting.losses import mean_loss
from duckmine.kernels.boosting.sequence import BoostingProblem, Sequence, bytes_of_sequence, grow_together
from duckmine.kernels.boosting.state import Nodes, TreeSettings, new_nodes
from duckmine.kernels.boosting.teams import cores
from duckmine.runtime.job import current_job, require_memory

# Progress is counted in *units*, the sum of the rounds' learning rates, in which any rate gets about as far.
_UNITS_IN_A_STEP = 0.5
_UNITS_OF_PATIENCE = 3.0
_MOST_UNITS = 200
_MOST_ROUNDS = 20_000
# A fit that goes on improving has little noise, and loses nothing if its rate grows by itself every so many units.
_UNITS_OF_SLOW_START = 40
_HIGHEST_RATE = 0.3
# The patience starts anew after a fall by these shares of the loss, and of the first loss.
_LEAST_FALL, _LEAST_FALL_OF_FIRST = 1e-3, 2e-5
# A candidate is given up if its loss is this much above an earlier one's, after as many units.
_HOPELESS = 1.05
_BLEND_PARTS = 4
# The sequence on all rows has more to learn than a fold's, in as many rounds.
_PACE_ON_ALL_ROWS = 1.1


class Fitted(NamedTuple):
    """A candidate at its best: its `trees`, and the `scores` and `loss` of the rows held out of each fold."""

    settings: TreeSettings
    rounds: int
    units: float
    loss: float
    scores: np.ndarray
    trees: Nodes


class Validation:
    """`held_out` has a row of weights for each fold. So has `learned`, and it may have one more, for all rows.

    The trees that are kept are those of the last row.
    """

    def __init__(self, problem: BoostingProblem, held_out: np.ndarray, learned: np.ndarray) -> None:
        self._problem, self._learned = problem, learned
        self._rows = [np.flatnonzero(weights) for weights in held_out]
        self._rows = [rows[np.argsort(problem.draws[rows])] for rows in self._rows]  # for sums in one order
        self._targets = problem.targets[np.concatenate(self._rows)]
        self._weights = np.concatenate([weights[rows] for weights, rows in zip(held_out, self._rows, strict=True)])
        self._weights = np.minimum(self._weights, np.quantile(self._weights, 0.99))  # so that no one row decides

    def loss(self, scores: np.ndarray) -> float:
        return mean_loss(self._problem.loss, self._targets, self._weights, scores)

    def _sequences(self, problem: BoostingProblem, settings: TreeSettings, seed: int) -> list[Sequence]:
        count = len(self._learned)
        require_memory(count * bytes_of_sequence(problem, settings), "boosting", "use fewer rows, features or leaves")
        threads = max(min(current_job().threads, cores()) // count, 1)
        return [
            Sequence(problem, settings, weights, seed + fold, threads) for fold, weights in enumerate(self._learned)
        ]

    def fit(self, binned: Binned, settings: TreeSettings, seed: int, may_hasten: bool, rival: Fitted | None) -> Fitted:
        """If it `may_hasten`, the learning rate is only the first. `rival` is the best candidate so far."""
        sequences = self._sequences(self._problem._replace(binned=binned), settings, seed)
        first_loss = self.loss(self._scores(sequences))
        best = Fitted(settings, 0, 0.0, np.inf, np.empty(0), new_nodes(0))
        paces = np.ones(len(sequences))
        paces[len(self._rows) :] = _PACE_ON_ALL_ROWS if may_hasten else 1
        rounds, units, last_fall, to_beat = 0, 0.0, 0.0, np.inf
        while rounds < _MOST_ROUNDS and units < min(last_fall + max(_UNITS_OF_PATIENCE, units / 8), _MOST_UNITS):
            rate = settings.learning_rate
            if may_hasten:
                rate = min(rate * (1 + units / _UNITS_OF_SLOW_START), _HIGHEST_RATE)
            step = int(min(np.ceil(max(_UNITS_IN_A_STEP, units / 32) / rate), _MOST_ROUNDS))
            rounds, units = rounds + step, units + step * rate
            grow_together(sequences, rounds, (rate * paces).tolist())
            scores = self._scores(sequences)
            loss = self.loss(scores)
            if loss < best.loss or not best.rounds:
                best = best._replace(rounds=rounds, units=units, loss=loss, scores=scores)
            if loss < to_beat:
                last_fall, to_beat = (
                    units,
                    loss - _LEAST_FALL * loss - _LEAST_FALL_OF_FIRST * first_loss * self._problem.fineness,
                )
            if rival and units > rival.units and best.loss > _HOPELESS * rival.loss:
                break
        return best._replace(trees=sequences[-1].trees(best.rounds))

    def _scores(self, sequences: list[Sequence]) -> np.ndarray:
        return np.hstack([each.scores[:, rows] for each, rows in zip(sequences, self._rows, strict=False)])

    def blend(self, candidates: list[Fitted]) -> tuple[np.ndarray, float]:
        """Each candidate's share, by greedy selection with replacement (Caruana and others 2004), and the loss."""
        parts, total = np.zeros(len(candidates)), np.zeros_like(candidates[0].scores)
        best = parts, np.inf
        for count in range(1, _BLEND_PARTS + 1):
            losses = [self.loss((total + each.scores) / count) for each in candidates]
            chosen = int(np.argmin(losses))
            parts[chosen] += 1
            total += candidates[chosen].scores
            if count == 1 or losses[chosen] < best[1]:
                best = parts / count, losses[chosen]
        return best

"""From each row's scores to its probabilities and its choice. numpy is slow along so short an axis."""

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline, borrowing_kernel


@borrowing_inline
def _best(scores: np.ndarray) -> tuple[int, float]:
    best, highest = 0, scores[0]
    for output in range(1, len(scores)):
        best, highest = output if scores[output] > highest else best, max(highest, scores[output])
    return best, highest


@borrowing_kernel
def add_best(scores: np.ndarray, choices: np.ndarray) -> None:
    """Add the position of each row's highest score, or of the first among equals."""
    for row in range(len(scores)):
        choices[row] += _best(scores[row])[0]


@borrowing_kernel
def _subtract_best(scores: np.ndarray) -> None:
    for row in range(len(scores)):
        highest = _best(scores[row])[1]
        for output in range(scores.shape[1]):
            scores[row, output] -= highest


@borrowing_kernel
def _divide_by_total(odds: np.ndarray) -> None:
    for row in range(len(odds)):
        total = 0.0
        for output in range(odds.shape[1]):
            total += odds[row, output]
        for output in range(odds.shape[1]):
            odds[row, output] /= total


def softmax(scores: np.ndarray) -> np.ndarray:
    """Turns each row of scores into probabilities, in place."""
    _subtract_best(scores)
    np.exp(scores, out=scores)
    _divide_by_total(scores)
    return scores

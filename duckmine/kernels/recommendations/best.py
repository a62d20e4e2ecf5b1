"""Keeps the best few of many scored items, in a heap whose root is the worst. Of equal scores the lower item wins."""

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline


@borrowing_inline
def _is_worse(score: float, item: int, other_score: float, other_item: int) -> bool:
    return score < other_score or (score == other_score and item > other_item)


@borrowing_inline
def offer(scores: np.ndarray, items: np.ndarray, score: float, item: int) -> None:
    """The heap is always full: it starts with scores of minus infinity."""
    if not _is_worse(scores[0], items[0], score, item):
        return
    place = 0
    while 2 * place + 1 < len(scores):
        child = 2 * place + 1
        if child + 1 < len(scores) and _is_worse(scores[child + 1], items[child + 1], scores[child], items[child]):
            child += 1
        if not _is_worse(scores[child], items[child], score, item):
            break
        scores[place], items[place] = scores[child], items[child]
        place = child
    scores[place], items[place] = score, item

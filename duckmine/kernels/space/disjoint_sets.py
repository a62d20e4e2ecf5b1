"""Union-find. `leaders` starts as `np.arange(n)`, and a set's leader is its lowest member."""

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline


@borrowing_inline
def find_leader(leaders: np.ndarray, member: int) -> int:
    while leaders[member] != member:
        leaders[member] = leaders[leaders[member]]
        member = leaders[member]
    return member


@borrowing_inline
def unite(leaders: np.ndarray, first: int, second: int) -> None:
    first, second = find_leader(leaders, first), find_leader(leaders, second)
    leaders[max(first, second)] = min(first, second)


def all_leaders(leaders: np.ndarray) -> np.ndarray:
    """The leader of every member."""
    while not np.array_equal(higher := leaders[leaders], leaders):
        leaders = higher
    return leaders

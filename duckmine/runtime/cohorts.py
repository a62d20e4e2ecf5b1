"""Cohorts: groups so alike that their arrays have the same shapes, and can be worked on together.

Such arrays have one more axis, the first, with a place for each member. Code serves both one group and a cohort if it
indexes from the end, as in `estimates[..., 0]`. `cohort` is always that part of the shape: () or (members,).
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeVar

from duckmine.runtime.lazy import np

Result = TypeVar("Result")


class Unlike(Exception):
    """The members of a cohort turn out to differ. Those that have equal `traits` can try again together."""

    def __init__(self, traits: np.ndarray) -> None:
        self.traits = traits


def alike(values: np.ndarray, cohort: tuple[int, ...]) -> np.ndarray:
    """The value that all members have."""
    if not cohort:
        return values
    if (values != values[0]).any():
        raise Unlike(values)
    return values[0]


def go_alone(cohort: tuple[int, ...]) -> None:
    """For work that can only be done group by group."""
    if cohort:
        raise Unlike(np.arange(cohort[0]))


def cohorts_by(traits: np.ndarray) -> list[np.ndarray]:
    """The places of the members of each cohort, from a row of whole numbers for each group."""
    traits = traits.reshape(len(traits), -1)
    order = np.lexsort(traits.T)
    changes = (traits[order[1:]] != traits[order[:-1]]).any(axis=1)
    return np.split(order, 1 + np.flatnonzero(changes))


def in_cohorts(work: Callable[[np.ndarray], Result], members: np.ndarray) -> list[tuple[np.ndarray, Result]]:
    """`work(members)`, or if they are unlike, the same for each cohort among them. Each comes with its members."""
    try:
        return [(members, work(members))]
    except Unlike as unlike:
        cohorts = cohorts_by(unlike.traits)
    return [done for places in cohorts for done in in_cohorts(work, members[places])]


def with_member_axis(cohort: tuple[int, ...], *arrays: np.ndarray) -> list[np.ndarray]:
    """For a kernel, to which one group is a cohort of one."""
    return [array if cohort else array[None] for array in arrays]


def equal_offsets(rows: int, cohort: tuple[int, ...]) -> np.ndarray:
    """Where each member's share of the rows begins, and then where they end."""
    members = math.prod(cohort)
    return np.arange(members + 1) * (rows // members)

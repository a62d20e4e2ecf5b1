"""Cohorts: groups so alike that their arrays have the same shapes, and can be worked on together as a stack.

Some differences show only during the work, as when a term is aliased in just some of the members. The cohort is then
split, and each part begins again.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from duckmine.runtime.lazy import np
from duckmine.runtime.stacks import Unlike

Result = TypeVar("Result")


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

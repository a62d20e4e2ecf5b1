"""Stacks: the arrays of several groups of one shape, held as one array whose first axis has a place for each member.

Code serves both one group and a stack if it indexes from the end, as in `estimates[..., 0]`. `stack` is always that
first part of the shape: () or (members,).
"""

from __future__ import annotations

import math

from duckmine.runtime.lazy import np


class Unlike(Exception):
    """The members of a stack turn out to differ. Those that have equal `traits` can try again together."""

    def __init__(self, traits: np.ndarray) -> None:
        self.traits = traits


def alike(values: np.ndarray, stack: tuple[int, ...]) -> np.ndarray:
    """Gives the value that all members have, or raises `Unlike`."""
    if not stack:
        return values
    if (values != values[0]).any():
        raise Unlike(values)
    return values[0]


def go_alone(stack: tuple[int, ...]) -> None:
    """Raises `Unlike` for a stack, before work that can only be done group by group."""
    if stack:
        raise Unlike(np.arange(stack[0]))


def with_member_axis(stack: tuple[int, ...], *arrays: np.ndarray) -> list[np.ndarray]:
    """For a kernel, to which one group is a stack of one."""
    return [array if stack else array[None] for array in arrays]


def equal_offsets(rows: int, stack: tuple[int, ...]) -> np.ndarray:
    """Where each member's share of the rows begins, and then where they end."""
    members = math.prod(stack)
    return np.arange(members + 1) * (rows // members)

"""The steps of a week at which a series never has a value, such as weekends or a shop's nights."""

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_kernel

_EVIDENCE = 4.0


def open_steps(places: np.ndarray, starts: np.ndarray, cycles: np.ndarray, horizon: int) -> tuple[np.ndarray, ...]:
    """For each series, how far ahead its next `horizon` open steps are, and how many steps of its cycle are open.

    `places` are the rising steps of its rows. With a cycle of 0, all steps are open.
    """
    ahead, counts = np.tile(np.arange(1, horizon + 1), (len(cycles), 1)), cycles.copy()
    if cycles.any():
        _find_open_steps(places, starts, cycles, np.empty(cycles.max(), bool), ahead, counts)
    return ahead, counts


@borrowing_kernel
def _find_open_steps(
    places: np.ndarray,
    starts: np.ndarray,
    cycles: np.ndarray,
    is_open: np.ndarray,
    ahead: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Steps count as closed if values that were missing at random would hardly leave so many empty in every cycle."""
    for series, cycle in enumerate(cycles):
        own = places[starts[series] : starts[series + 1]]
        span = own[-1] + 1
        if cycle == 0 or len(own) >= span or span < cycle:
            continue
        for slot in range(cycle):
            is_open[slot] = False
        closed = cycle
        for place in own:
            closed -= not is_open[place % cycle]
            is_open[place % cycle] = True
        by_chance = cycle * (1 - len(own) / span) ** (span / cycle)
        if closed > by_chance and closed * np.log(closed / by_chance) - closed + by_chance > _EVIDENCE:
            counts[series] = cycle - closed
            distance = 0
            for index in range(ahead.shape[1]):
                distance += 1
                while not is_open[(own[-1] + distance) % cycle]:
                    distance += 1
                ahead[series, index] = distance

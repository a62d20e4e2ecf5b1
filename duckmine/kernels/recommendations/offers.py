"""The best items that rules offer to each basket."""

from typing import NamedTuple

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline, borrowing_kernel
from duckmine.kernels.rules.baskets import END, Baskets, insert_sorted, positions_by_key
from duckmine.runtime.job import require_memory
from duckmine.runtime.threads import parallel_blocks

_BYTES_PER_ROW = 60


class Offers(NamedTuple):
    """Offer o gives `items[o]` to a basket with all of `needs[offsets[o] : offsets[o + 1]]`, rarest first.

    Lower offers are better.
    """

    items: np.ndarray
    offsets: np.ndarray
    needs: np.ndarray


def best_offers(baskets: Baskets, offers: Offers, top: int) -> np.ndarray:
    """Three rows: basket numbers, offers and ranks from 1. An item comes once a basket, by its best offer."""
    top, ends = min(top, len(np.unique(offers.items))), np.flatnonzero(baskets.items == END)
    # An offer is looked at only in the baskets that hold its rarest need.
    starts, triggered = positions_by_key(offers.needs[offers.offsets[:-1]], len(baskets.starts))
    sizes: list[int] = []

    def offers_to_block(start: int, stop: int) -> np.ndarray:
        best, held = np.full((stop - start, top), len(offers.items)), np.zeros(len(starts), bool)
        _choose(baskets.items, ends[start:], offers, starts, triggered, held, best)
        rows, places = np.nonzero(best < len(offers.items))
        sizes.append(len(rows))
        require_memory(sum(sizes) * _BYTES_PER_ROW, "the recommendations", "lower top or use fewer baskets")
        return np.stack([baskets.numbers[start + rows], best[rows, places], places + 1])

    return np.hstack(parallel_blocks(offers_to_block, len(baskets.numbers), min(8192, 2**20 // top + 1)))


@borrowing_kernel
def _choose(
    items: np.ndarray,
    ends: np.ndarray,
    offers: Offers,
    starts: np.ndarray,
    triggered: np.ndarray,
    held: np.ndarray,
    best: np.ndarray,
) -> None:
    """Fill each row of `best`, which starts out past the last offer, for the basket after that place in `ends`."""
    for row in range(len(best)):
        basket, chosen = items[ends[row] + 1 : ends[row + 1]], best[row]
        for item in basket:
            held[item] = True
        for item in basket:
            for offer in triggered[starts[item] : starts[item + 1]]:
                if offer > chosen[-1]:
                    break
                if _applies(offers, offer, held):
                    _keep(chosen, offer, offers.items)
        for item in basket:
            held[item] = False


@borrowing_inline
def _applies(offers: Offers, offer: int, held: np.ndarray) -> bool:
    for need in range(offers.offsets[offer] + 1, offers.offsets[offer + 1]):
        if not held[offers.needs[need]]:
            return False
    return not held[offers.items[offer]]


@borrowing_inline
def _keep(chosen: np.ndarray, offer: int, offered: np.ndarray) -> None:
    """Put the offer among the sorted `chosen`, in place of a worse one of the same item, or else of the worst."""
    place = 0
    while place < len(chosen) - 1 and chosen[place] < len(offered) and offered[chosen[place]] != offered[offer]:
        place += 1
    if offer < chosen[place]:
        insert_sorted(chosen, 0, place, offer)

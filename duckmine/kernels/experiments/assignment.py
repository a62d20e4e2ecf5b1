"""Tells what was dealt to the variants: rows, or the values of a column that each lie in one variant.

Not every such column is the unit. The buckets of a hash each lie in one variant too, but hold nothing but chance.
So a coarser column takes the place of a finer one only if its values differ by more than the finer ones make them.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

_FALSE_UNIT = 0.02
# Values with up to this many rows on average are people, or the like, even if nothing else shows it.
_ROWS_OF_A_PERSON = 20
# A column must have at most this share of the units so far. One whose values cross variants may be a trait of theirs.
_FEWER, _FEWER_IF_CROSSING = 0.95, 0.7


class Dealing(NamedTuple):
    """An experiment's rows as the `units` of one column, or each by itself. `crossing` units are in two variants.

    `variances` has that of each metric's mean, summed over the variants. `size_squares` sums the squares of the
    units' counts of rows, and `size_spread` those of their distances from the variant's mean count.
    """

    units: float
    rows: float
    variants: int
    crossing: float
    variances: np.ndarray
    size_squares: float
    size_spread: float


def unit_among(dealings: list[Dealing]) -> int:
    """The place of the one to test by. The first takes each row by itself."""
    chosen = 0
    for index in sorted(range(1, len(dealings)), key=lambda index: -dealings[index].units):
        coarse = dealings[index]
        fewer = _FEWER_IF_CROSSING if coarse.crossing else _FEWER
        if chosen and coarse.units > fewer * dealings[chosen].units:
            continue
        if coarse.rows <= _ROWS_OF_A_PERSON * coarse.units or _varies_more(coarse, dealings[chosen]):
            chosen = index
    return chosen


def _varies_more(coarse: Dealing, fine: Dealing) -> bool:
    """Whether the design effect of a metric, or of the count of rows, is above 1 by more than chance."""
    freedom = max(coarse.units - coarse.variants, 1)
    by_chance = chdtri(freedom, _FALSE_UNIT / (len(fine.variances) + 1)) / freedom
    in_a_metric = (coarse.variances > by_chance * fine.variances).any()
    return bool(in_a_metric or coarse.size_spread > by_chance * fine.size_squares)

"""Compares two records, feature by feature. Each value is compared as what it is: a date, a number, a word or several.

A comparison gives a level of agreement, and the share of strangers that have what the two values have in common.
That share makes agreement on a rare value count more: Winkler, "Frequency-Based Matching in the Fellegi-Sunter Model
of Record Linkage" (1989).
"""

from typing import NamedTuple

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline, borrowing_kernel
from duckmine.kernels.records import levels
from duckmine.kernels.records.edits import edits, length_of
from duckmine.kernels.records.number_agreement import level_of_numbers
from duckmine.kernels.records.values import Commonness, FieldValues, share_of_holders
from duckmine.kernels.records.word_agreement import (
    SHARE_OF_AN_INITIAL,
    agreement_of_phrases,
    is_acronym,
    level_of_words,
    share_of_short_form,
)
from duckmine.kernels.space.scattered_rows import prefetch
from duckmine.runtime.threads import parallel_blocks

_FETCHED_AHEAD = 6


class Comparer(NamedTuple):
    """`partners` has, for each feature, the one with which it may have been swapped, or -1."""

    cells: np.ndarray
    partners: np.ndarray
    has_two_lists: bool
    values: FieldValues
    counts: Commonness


def pairs_in_a_block(width: int) -> int:
    return 65_536 // width + 1


def compare_pairs(comparer: Comparer, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The level and the share of each feature, for each of the (n, 2) pairs of records."""
    width = comparer.cells.shape[1]
    found = np.empty((len(pairs), width), np.uint8)
    shares = np.empty((len(pairs), width), np.float32)
    parallel_blocks(compare_block, len(pairs), pairs_in_a_block(width), comparer, pairs, found, shares)
    return found, shares


@borrowing_kernel
def compare_block(
    start: int, stop: int, comparer: Comparer, pairs: np.ndarray, found: np.ndarray, shares: np.ndarray
) -> None:
    for pair in range(start, stop):
        soon = pairs[min(pair + _FETCHED_AHEAD, stop - 1), 1]
        prefetch(comparer.cells, soon * found.shape[1])
        prefetch(comparer.counts.own_parts, soon * found.shape[1])
        prefetch(comparer.counts.things, soon)
        for value in comparer.cells[pairs[min(pair + _FETCHED_AHEAD // 2, stop - 1), 1]]:
            prefetch(comparer.values.whole, value)
            prefetch(comparer.values.numbers, value)
            prefetch(comparer.values.word_offsets, value)
            prefetch(comparer.counts.holders, value)
        _compare_records(comparer, pairs[pair, 0], pairs[pair, 1], found[pair], shares[pair])


@borrowing_inline
def _compare_records(comparer: Comparer, first: int, second: int, found: np.ndarray, shares: np.ndarray) -> None:
    values = comparer.values
    counts = comparer.counts
    are_two_things = counts.things[first] != counts.things[second]
    for feature in range(len(found)):
        x = comparer.cells[first, feature]
        y = comparer.cells[second, feature]
        if x < 0 or y < 0:
            level, share = levels.MISSING, 1.0
        elif values.whole[x] == values.whole[y]:
            own = counts.own_parts[first, feature] + are_two_things * counts.own_parts[second, feature]
            others = max(max(counts.holders[x], counts.holders[y]) - own, 0)
            level = levels.EXACT
            share = (others + counts.unheld_exactly[feature]) / counts.totals[feature]
        else:
            level, share = _partial_agreement(comparer, x, y, counts.totals[feature])
        found[feature] = level
        shares[feature] = share
    for feature, partner in enumerate(comparer.partners):
        if partner > feature and found[feature] != levels.EXACT and found[partner] != levels.EXACT:
            _look_for_swap(comparer, first, second, feature, partner, found, shares)
        elif partner > feature and found[feature] == found[partner] == levels.EXACT:
            # One value in two features, as an address for both bills and parcels, counts once.
            own_cells = comparer.cells[first]
            if values.whole[own_cells[feature]] == values.whole[own_cells[partner]]:
                shares[feature if shares[feature] < shares[partner] else partner] = 1


@borrowing_inline
def _look_for_swap(
    comparer: Comparer, first: int, second: int, feature: int, partner: int, found: np.ndarray, shares: np.ndarray
) -> None:
    """A value that stands in the partner's place agrees. Where only one does, it counts for the worse feature."""
    one_way = _share_if_alike(comparer, comparer.cells[first, feature], comparer.cells[second, partner])
    other_way = _share_if_alike(comparer, comparer.cells[first, partner], comparer.cells[second, feature])
    if one_way and other_way:
        found[feature] = found[partner] = levels.SWAPPED
        shares[feature] = one_way
        shares[partner] = other_way
    elif one_way or other_way:
        worse = feature if found[feature] >= found[partner] else partner
        if levels.FEW_WORDS <= found[worse] <= levels.DIFFERENT or found[worse] == levels.MISSING:
            found[worse] = levels.SWAPPED
            shares[worse] = one_way + other_way


@borrowing_inline
def _share_if_alike(comparer: Comparer, x: int, y: int) -> float:
    if x < 0 or y < 0:
        return 0.0
    values = comparer.values
    if values.whole[x] != values.whole[y] and (
        edits(values.spellings, values.whole[x], values.whole[y], 1) > 1
        or length_of(values.spellings, values.whole[x]) + length_of(values.spellings, values.whole[y]) < 10
    ):
        return 0.0
    total = min(comparer.counts.totals[values.features[x]], comparer.counts.totals[values.features[y]])
    return share_of_holders(comparer.counts, comparer.counts.holders, x, y, 1, total)


@borrowing_inline
def _partial_agreement(comparer: Comparer, x: int, y: int, total: float) -> tuple[int, float]:
    values = comparer.values
    share = share_of_holders(comparer.counts, comparer.counts.holders, x, y, 1, total)
    if not np.isnan(values.numbers[x] + values.numbers[y]):
        level = level_of_numbers(values, x, y)
        if level < levels.FIRST_NEAR_DATE:
            return level, share
        if comparer.has_two_lists and values.numbers[y] < values.numbers[x]:
            level += levels.TO_LOWER_TWIN
        return level, share_of_holders(comparer.counts, comparer.counts.near_holders, x, y, 2, total)
    x_words = values.word_offsets[x + 1] - values.word_offsets[x]
    y_words = values.word_offsets[y + 1] - values.word_offsets[y]
    if x_words == 1 and y_words == 1:
        level = level_of_words(values, values.whole[x], values.whole[y])
        if level == levels.ABBREVIATED:
            return level, max(share, share_of_short_form(values, values.whole[x], values.whole[y]))
        return level, 1.0 if level == levels.INITIAL else share
    if x_words != y_words:
        longest = max(length_of(values.spellings, values.whole[x]), length_of(values.spellings, values.whole[y]))
        if longest > 5 and edits(values.spellings, values.whole[x], values.whole[y], 1) <= 1:
            return levels.TYPO, share
        if is_acronym(values, x, y) or is_acronym(values, y, x):
            return levels.ABBREVIATED, max(share, SHARE_OF_AN_INITIAL ** max(x_words, y_words))
    level, word_share = agreement_of_phrases(values, comparer.counts, x, y, total)
    if level >= levels.SOME_WORDS and x_words != y_words:
        most = min(length_of(values.spellings, values.whole[x]), length_of(values.spellings, values.whole[y]), 15) // 5
        if edits(values.spellings, values.whole[x], values.whole[y], most) <= most:
            return levels.SIMILAR, share
    return level, share if level <= levels.TYPO else word_share

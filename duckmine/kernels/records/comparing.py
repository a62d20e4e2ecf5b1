"""Compares two records, feature by feature. Each value is compared as what it is: a date, a number, a word or several.

A comparison gives a level of agreement, and the share of strangers that have what the two values have in common.
That share makes agreement on a rare value count more: Winkler, "Frequency-Based Matching in the Fellegi-Sunter Model
of Record Linkage" (1989).
"""

from typing import NamedTuple

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline, borrowing_kernel
from duckmine.kernels.records import levels
from duckmine.kernels.records.edits import edits, is_abbreviation, length_of, span_of
from duckmine.kernels.records.values import Commonness, FieldValues
from duckmine.runtime.threads import parallel_blocks

MOST_WORDS_COMPARED = 63
_MOST_WORDS_RESPELLED = 12
_SHARE_OF_AN_INITIAL = 0.06
_SAME, _MISTYPED, _SHORTENED = range(3)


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
            if values.whole[comparer.cells[first, feature]] == values.whole[comparer.cells[first, partner]]:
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
    return _share(comparer.counts, comparer.counts.holders, x, y, 1, total)


@borrowing_inline
def _share(counts: Commonness, holders: np.ndarray, x: int, y: int, own: int, total: float) -> float:
    """The share of things that have the commoner of two, less the pair's `own`."""
    return (max(max(holders[x], holders[y]) - own, 0) + counts.unheld) / total


@borrowing_inline
def _partial_agreement(comparer: Comparer, x: int, y: int, total: float) -> tuple[int, float]:
    values = comparer.values
    share = _share(comparer.counts, comparer.counts.holders, x, y, 1, total)
    if not np.isnan(values.numbers[x] + values.numbers[y]):
        level = _level_of_numbers(values, x, y)
        if level < levels.FIRST_NEAR_DATE:
            return level, share
        if comparer.has_two_lists and values.numbers[y] < values.numbers[x]:
            level += levels.TO_LOWER_TWIN
        return level, _share(comparer.counts, comparer.counts.near_holders, x, y, 2, total)
    x_words = values.word_offsets[x + 1] - values.word_offsets[x]
    y_words = values.word_offsets[y + 1] - values.word_offsets[y]
    if x_words == 1 and y_words == 1:
        level = _level_of_words(values, values.whole[x], values.whole[y])
        if level == levels.ABBREVIATED:
            return level, max(share, _share_of_short_form(values, values.whole[x], values.whole[y]))
        return level, 1.0 if level == levels.INITIAL else share
    if x_words != y_words:
        longest = max(length_of(values.spellings, values.whole[x]), length_of(values.spellings, values.whole[y]))
        if longest > 5 and edits(values.spellings, values.whole[x], values.whole[y], 1) <= 1:
            return levels.TYPO, share
        if _is_acronym(values, x, y) or _is_acronym(values, y, x):
            return levels.ABBREVIATED, max(share, _SHARE_OF_AN_INITIAL ** max(x_words, y_words))
    level, word_share = _agreement_of_phrases(values, comparer.counts, x, y, total)
    if level >= levels.SOME_WORDS and x_words != y_words:
        most = min(length_of(values.spellings, values.whole[x]), length_of(values.spellings, values.whole[y]), 15) // 5
        if edits(values.spellings, values.whole[x], values.whole[y], most) <= most:
            return levels.SIMILAR, share
    return level, share if level <= levels.TYPO else word_share


@borrowing_inline
def _level_of_numbers(values: FieldValues, x: int, y: int) -> int:
    """A date is a number too, whose digits start with the year, the month and the day."""
    first = values.spellings.letters[span_of(values.spellings, values.whole[x])]
    second = values.spellings.letters[span_of(values.spellings, values.whole[y])]
    days_apart = abs(values.days[x] - values.days[y])
    are_dates = not np.isnan(days_apart)
    if are_dates:
        for step, most in enumerate(levels.DAYS_APART):
            if days_apart <= most:
                return levels.FIRST_NEAR_DATE + step
        if days_apart < 366 - 20 and _same_digits(first, 6, second, 6, 2) == 2:
            return levels.SAME_DAY
    has_a_date = not (np.isnan(values.days[x]) and np.isnan(values.days[y]))
    if has_a_date and min(len(first), len(second)) >= 8 and _same_digits(first, 0, second, 0, 4) == 4:
        if _same_digits(first, 4, second, 6, 2) + _same_digits(first, 6, second, 4, 2) == 4:
            return levels.DAY_AND_MONTH
    longest = max(len(first), len(second))
    most_edits = 1 if longest < 7 else 2
    typos = most_edits + 1
    if longest > 1 and (len(first) != len(second) or _same_digits(first, 0, second, 0, longest) >= longest - 2):
        typos = edits(values.spellings, values.whole[x], values.whole[y], most_edits)
    apart = abs(values.numbers[x] - values.numbers[y]) / max(abs(values.numbers[x]), abs(values.numbers[y]))
    are_whole = values.numbers[x] == np.floor(values.numbers[x]) and values.numbers[y] == np.floor(values.numbers[y])
    if typos == 1 and (are_whole or apart > levels.SHARES_APART[-1]):
        return levels.TYPO
    if not has_a_date:
        for step, most in enumerate(levels.SHARES_APART):
            if apart <= most:
                return levels.FIRST_NEAR_NUMBER + step
    return levels.SIMILAR if typos <= most_edits else levels.DIFFERENT


@borrowing_inline
def _same_digits(first: np.ndarray, first_start: int, second: np.ndarray, second_start: int, count: int) -> int:
    same = 0
    for step in range(count):
        same += first[first_start + step] == second[second_start + step]
    return same


@borrowing_inline
def _level_of_words(values: FieldValues, first: int, second: int) -> int:
    longest = max(length_of(values.spellings, first), length_of(values.spellings, second))
    most = (longest + 1) // 3
    typos = edits(values.spellings, first, second, most)
    if typos == 1 and longest > 2:
        return levels.TYPO
    if is_abbreviation(values.spellings, first, second):
        return levels.ABBREVIATED
    if typos <= most:
        return levels.SIMILAR
    has_same_initial = (
        values.spellings.letters[span_of(values.spellings, first)][0]
        == values.spellings.letters[span_of(values.spellings, second)][0]
    )
    return levels.INITIAL if has_same_initial else levels.DIFFERENT


@borrowing_inline
def _share_of_short_form(values: FieldValues, first: int, second: int) -> float:
    """An initial fits many words, however seldom the table has it."""
    shortest = min(length_of(values.spellings, first), length_of(values.spellings, second))
    return _SHARE_OF_AN_INITIAL / shortest**3 if shortest < 4 else 0.0


@borrowing_inline
def _is_acronym(values: FieldValues, short: int, long: int) -> bool:
    words = values.words[values.word_offsets[long] : values.word_offsets[long + 1]]
    if len(words) < 2 or len(words) != length_of(values.spellings, values.whole[short]):
        return False
    same = 0
    for place, letter in enumerate(values.spellings.letters[span_of(values.spellings, values.whole[short])]):
        same += letter == values.spellings.letters[span_of(values.spellings, words[place])][0]
    return same == len(words)


@borrowing_inline
def _are_one_word(values: FieldValues, first: int, second: int, way: int) -> bool:
    if way == _SAME:
        return first == second
    if way == _SHORTENED:
        return is_abbreviation(values.spellings, first, second)
    letters = length_of(values.spellings, first) + length_of(values.spellings, second)
    most = 1 if letters < 14 else 2
    return letters >= 7 and edits(values.spellings, first, second, most) <= most


@borrowing_inline
def _agreement_of_phrases(values: FieldValues, counts: Commonness, x: int, y: int, total: float) -> tuple[int, float]:
    """Words are paired off: the same ones first, then mistyped ones, then short forms. Common words weigh little."""
    x_start = values.word_offsets[x]
    y_start = values.word_offsets[y]
    x_count = min(values.word_offsets[x + 1] - x_start, MOST_WORDS_COMPARED)
    y_count = min(values.word_offsets[y + 1] - y_start, MOST_WORDS_COMPARED)
    x_paired = y_paired = paired = in_place = 0
    last_way = _SAME
    paired_weight = 0.0
    product = 1.0
    for way in range(_SHORTENED + 1 if min(x_count, y_count) <= _MOST_WORDS_RESPELLED else _SAME + 1):
        for i in range(x_count):
            for j in range(0 if x_paired >> i & 1 else y_count):
                first = values.words[x_start + i]
                second = values.words[y_start + j]
                if not y_paired >> j & 1 and _are_one_word(values, first, second, way):
                    x_paired |= 1 << i
                    y_paired |= 1 << j
                    paired += 1
                    in_place += i == j
                    last_way = way
                    share = _share(
                        counts, counts.word_holders, x_start + i, y_start + j, 2 if way == _SAME else 1, total
                    )
                    weight = min(counts.word_weights[x_start + i], counts.word_weights[y_start + j])
                    if way == _SHORTENED:
                        share = max(share, _share_of_short_form(values, first, second))
                        weight = min(weight, np.log1p(1 / share))
                    paired_weight += 2 * weight
                    product *= share
                    break
    if not paired:
        return levels.DIFFERENT, 1.0
    share = max(product, counts.unheld / total)
    if paired == x_count == y_count:
        return (levels.REORDERED, levels.TYPO, levels.ABBREVIATED)[last_way], share
    if paired == min(x_count, y_count):
        return levels.CUT_SHORT if in_place == paired else levels.CONTAINED, share
    unpaired_weight = _weight_of_unpaired(counts, x_start, x_count, x_paired)
    unpaired_weight += _weight_of_unpaired(counts, y_start, y_count, y_paired)
    overlap = paired_weight / (paired_weight + unpaired_weight)
    if overlap > 0.65 and 2 * paired > min(x_count, y_count):
        return levels.MOST_WORDS, share
    return levels.SOME_WORDS if overlap > 0.3 else levels.FEW_WORDS, share


@borrowing_inline
def _weight_of_unpaired(counts: Commonness, start: int, count: int, paired: int) -> float:
    weight = 0.0
    for word in range(count):
        weight += 0.0 if paired >> word & 1 else counts.word_weights[start + word]
    return weight

"""How two texts agree, as one word or as several."""

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline
from duckmine.kernels.records import levels
from duckmine.kernels.records.edits import edits, is_abbreviation, length_of, span_of
from duckmine.kernels.records.values import Commonness, FieldValues, share_of_holders

SHARE_OF_AN_INITIAL = 0.06
_MOST_WORDS_COMPARED = 63  # each has a bit
_MOST_WORDS_RESPELLED = 12
_SAME, _MISTYPED, _SHORTENED = range(3)


@borrowing_inline
def level_of_words(values: FieldValues, first: int, second: int) -> int:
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
def share_of_short_form(values: FieldValues, first: int, second: int) -> float:
    """An initial fits many words, however seldom the table has it."""
    shortest = min(length_of(values.spellings, first), length_of(values.spellings, second))
    return SHARE_OF_AN_INITIAL / shortest**3 if shortest < 4 else 0.0


@borrowing_inline
def is_acronym(values: FieldValues, short: int, long: int) -> bool:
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
def agreement_of_phrases(values: FieldValues, counts: Commonness, x: int, y: int, total: float) -> tuple[int, float]:
    """Words are paired off: the same ones first, then mistyped ones, then short forms. Common words weigh little."""
    x_start = values.word_offsets[x]
    y_start = values.word_offsets[y]
    x_count = min(values.word_offsets[x + 1] - x_start, _MOST_WORDS_COMPARED)
    y_count = min(values.word_offsets[y + 1] - y_start, _MOST_WORDS_COMPARED)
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
                    share = share_of_holders(
                        counts, counts.word_holders, x_start + i, y_start + j, 2 if way == _SAME else 1, total
                    )
                    weight = min(counts.word_weights[x_start + i], counts.word_weights[y_start + j])
                    if way == _SHORTENED:
                        share = max(share, share_of_short_form(values, first, second))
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

"""The rules that send a row left or right at a node: the split itself, then surrogates for rows with a missing value.

Surrogates are chosen as in Therneau and Atkinson, "An Introduction to Recursive Partitioning Using the RPART Routines".
"""

from typing import Any

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline
from duckmine.kernels.trees.runs import MISSING, POSITION
from duckmine.kernels.trees.terms import Terms, value_at

LEFT, RIGHT, UNDECIDED = range(3)
MAX_SURROGATES = 5

RULE = np.dtype(
    [
        ("threshold", np.float64),  # Lower values go left, or right if `flipped`. NaN for a category.
        ("credit", np.float64),  # The fall in impurity that importance credits to the feature.
        ("first_level", np.int64),  # A category's levels are a rising stretch of `2 * code + side`.
        ("row_below", np.uint32),  # The rows on either side of a number's threshold.
        ("row_above", np.uint32),
        ("level_count", np.int32),
        ("feature", np.int32),
        ("flipped", np.bool_),
    ],
    align=True,
)


@borrowing_inline
def side_by_rules(row: np.ndarray, rules: np.ndarray, levels: np.ndarray) -> int:
    """The side by the first rule that knows the row's value."""
    for rule in rules:
        value = row[rule.feature]
        if value != value:
            continue
        if rule.level_count == 0:
            return RIGHT if (value >= rule.threshold) != rule.flipped else LEFT
        side = side_of_level(levels[rule.first_level : rule.first_level + rule.level_count], int(value))
        if side != UNDECIDED:
            return side
    return UNDECIDED


@borrowing_inline
def side_of_level(listed: np.ndarray, code: int) -> int:
    """Codes are distinct, which narrows the search to the number of codes that are not listed."""
    low = max(0, len(listed) - 1 - ((listed[-1] >> 1) - code))
    count = min(len(listed), code - (listed[0] >> 1) + 1) - low
    while count > 1:
        half = count >> 1
        low += half * (listed[low + half] >> 1 <= code)
        count -= half
    return listed[low] & 1 if count > 0 and listed[low] >> 1 == code else UNDECIDED


@borrowing_inline
def set_cut(rule: Any, members: np.ndarray, run: np.ndarray, cut: int) -> None:
    rule.row_below, rule.row_above = members[run[cut - 1] & POSITION], members[run[cut] & POSITION]
    rule.level_count = 0


@borrowing_inline
def set_thresholds(rules: np.ndarray, values: np.ndarray, terms: Terms) -> None:
    """Halfway, unless no double lies between the two values. Those are far apart in memory, so take many at once."""
    for rule in rules:
        if rule.level_count == 0:
            below = value_at(values, terms, rule.row_below, rule.feature)
            above = value_at(values, terms, rule.row_above, rule.feature)
            middle = below / 2 + above / 2
            rule.threshold = middle if below < middle <= above else above


@borrowing_inline
def set_levels(rule: Any, run: np.ndarray, pull: np.ndarray, tie_side: int, levels: np.ndarray) -> None:
    """List each level with the side that most of its weight takes. `pull` is a row's weight, negated on the left."""
    rule.threshold, rule.level_count = np.nan, 0
    total, voted = 0.0, False
    for index in range(len(run)):
        total += pull[run[index] & POSITION]
        voted |= pull[run[index] & POSITION] != 0
        code = run[index] >> 32
        if index + 1 == len(run) or run[index + 1] >> 32 != code:
            if voted and code != MISSING:
                levels[rule.first_level + rule.level_count] = 2 * code + (tie_side if total == 0 else total > 0)
                rule.level_count += 1
            total, voted = 0.0, False


@borrowing_inline
def surrogate_cut(run: np.ndarray, pull: np.ndarray, left: float, right: float) -> tuple[float, int]:
    """The most weight on which a cut of a number agrees with the split, and that cut, negated if it is flipped.

    `left` and `right` are the split's weights. The cut must beat the larger, and have two decided rows each side.
    """
    best, margin, cut = max(left, right), 1e-10 * (left + right), 0
    stop, decided = len(run), 0
    while stop > 0 and decided < 2:
        stop -= 1
        weight = pull[run[stop] & POSITION]
        if run[stop] >> 32 == MISSING:
            left, right = left + min(weight, 0.0), right - max(weight, 0.0)
        else:
            decided += weight != 0
    first = decided = 0
    while first < stop and decided < 2:
        decided += pull[run[first] & POSITION] != 0
        first += 1
    total, low, high = 0.0, right - best - margin, best + margin - left
    for index in range(stop if decided == 2 else 0):
        total += pull[run[index] & POSITION]
        if (total < low or total > high) and run[index] >> 32 != run[index + 1] >> 32 and index + 1 >= first:
            best, cut = (right - total, index + 1) if total < low else (left + total, -index - 1)
            low, high = right - best - margin, best + margin - left
    return best, cut


@borrowing_inline
def surrogate_levels(run: np.ndarray, pull: np.ndarray) -> tuple[float, int]:
    """The weight on which a category agrees with the split when each level follows its majority.

    Also the side of the overall majority, for levels that are evenly divided. It needs two rows each way.
    """
    agreed = overall = left = right = 0.0
    count = sent_left = sent_right = sent_tied = 0
    for index in range(len(run)):
        if run[index] >> 32 == MISSING:
            break
        weight = pull[run[index] & POSITION]
        left, right, count = left - min(weight, 0.0), right + max(weight, 0.0), count + (weight != 0)
        if index + 1 == len(run) or run[index + 1] >> 32 != run[index] >> 32:
            agreed, overall = agreed + max(left, right), overall + right - left
            sent_left += count * (left > right)
            sent_right += count * (left < right)
            sent_tied += count * (left == right)
            left, right, count = 0.0, 0.0, 0
    tie_side = LEFT if overall < 0 else RIGHT
    fewest = min(sent_left + sent_tied * (tie_side == LEFT), sent_right + sent_tied * (tie_side == RIGHT))
    return agreed if fewest >= 2 else 0.0, tie_side

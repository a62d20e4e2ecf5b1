"""How two numbers or dates agree: in size, or in their digits."""

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline
from duckmine.kernels.records import levels
from duckmine.kernels.records.edits import edits, span_of
from duckmine.kernels.records.values import FieldValues

_UNDER_A_YEAR = 350


@borrowing_inline
def level_of_numbers(values: FieldValues, x: int, y: int) -> int:
    """A date is a number too, whose digits start with the year, the month and the day."""
    first = values.spellings.letters[span_of(values.spellings, values.whole[x])]
    second = values.spellings.letters[span_of(values.spellings, values.whole[y])]
    days_apart = abs(values.days[x] - values.days[y])
    are_dates = not np.isnan(days_apart)
    if are_dates:
        for step, most in enumerate(levels.DAYS_APART):
            if days_apart <= most:
                return levels.FIRST_NEAR_DATE + step
        if days_apart < _UNDER_A_YEAR and _same_digits(first, 6, second, 6, 2) == 2:
            return levels.SAME_DAY
    has_a_date = not (np.isnan(values.days[x]) and np.isnan(values.days[y]))
    is_one_year = has_a_date and min(len(first), len(second)) >= 8 and _same_digits(first, 0, second, 0, 4) == 4
    if is_one_year and _same_digits(first, 4, second, 6, 2) + _same_digits(first, 6, second, 4, 2) == 4:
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

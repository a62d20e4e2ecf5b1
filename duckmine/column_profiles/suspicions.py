"""What `train` would take, though it is probably not meant: constants, ids, and codes that stand for "missing"."""

from __future__ import annotations

import re
from itertools import takewhile

from duckmine.column_profiles.sending import Profiled
from duckmine.column_profiles.short_text import short_text
from duckmine.column_profiles.tallies import Stretch, Value, ValueTally
from duckmine.encode.categories import leave_out
from duckmine.plan.misread_text import in_a_cte, without_marks
from duckmine.plan.schema import Column, shown
from duckmine.plan.sql import literal
from duckmine.runtime.lazy import pc

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_ID_NAME = re.compile(
    r"^id | (id|uuid|guid)$|^(id|uuid|guid|(account|client|customer|item|member|order|patient|product|row|user)id)$"
    r"|\b(account|customer|employee|invoice|member|order|patient|policy|serial|student) (key|no|number)$"
)
_SEQUEL_NAME = re.compile(
    r"\b((re)?paid(?! (ads?|media|search|social|traffic|leave|time))|pymnt|total rec|recover(ed|y|ies)|refund(s|ed)?"
    r"|settle(d|ment)|cancell?(ed|ation)|terminat(ed|ion)|resolved|late fees?|last payment"
    r"|(charged?|written|write) ?off)\b"
)
_BALANCE_NAME = re.compile(r"^((current|loan|remaining) )?balance$|\boutstanding\b|^out prncp")
_EARLIER_NAME = re.compile(r"\b(prev|previous|previously|prior|past|before|historical|history|policy)\b")
_LEAST_IDS = 30
_LEAST_ENTITIES = 100  # an id with fewer values, such as a store's, is an ordinary category
_NEARLY_ALL = 0.9

# Such as 99 and 999.9; 97 and 98, which surveys use for "refused" and "does not know"; and the largest integers.
_NINES = re.compile(r"9+[6-9](\.9+)?|32767|65535|2147483647|4294967295")
_NEGATIVE_CODE = re.compile(r"-([1-9]|9+[6-9](\.9+)?|77+|88+|66+|32768|2147483648)")
_PLACEHOLDER_DAYS = re.compile(r"(0001|1753|1800|1900|1901|1970)-01-01|1899-12-3[01]|1969-12-31|(2099|2999|9999)-.*")
_MISSING_MARK = r"^\s*(\?+|-+|\.|N/?A|n/a|NaN|nan|NULL|null|#N/A|\\N|-1|-99+)?\s*$"
_LONGEST_MARK = 8
_LEAST_OTHER_VALUES = 3
_LEAST_SPIKE = 5


def constant(profiled: Profiled, tally: ValueTally) -> list[str]:
    """In a feature, one value beside missing ones is a flag, and no constant."""
    column = profiled.column
    if profiled.is_target and tally.distinct < 2:
        return [f"the target {column.name!r} never varies, so there is nothing to learn; add rows with other values"]
    if not tally.present:
        return [f"column {column.name!r} has no values; {leave_out(column)}"]
    if tally.distinct == 1 and tally.present == tally.rows > 1:
        return [f"column {column.name!r} has the same value in every row; {leave_out(column)}"]
    return []


def rows_with_its_name(column: Column, stretch: Stretch) -> int:
    place = -1 if stretch.texts is None else pc.index(stretch.texts, column.name).as_py()
    return 0 if place < 0 else int(stretch.counts[place])


def repeated_header(column: Column, rows: int) -> str:
    problem = f"the header is repeated in {rows:,} row{'s' * (rows > 1)}, as when files are put end to end"
    return f"{problem}; first drop such rows with WHERE {column.sql} <> {literal(column.name)} OR {column.sql} IS NULL"


def _is_whole(column: Column, tally: ValueTally) -> bool:
    """Going by its extremes, since pandas saves ids as fractions if one is missing."""
    return column.is_number and all(float(each.value).is_integer() for each in tally.lowest + tally.highest)


def _words_of(column: Column) -> str:
    return " ".join(_WORD.findall(column.name)).lower()


def _is_named_like_an_id(column: Column, tally: ValueTally) -> bool:
    can_be_one = column.is_text or _is_whole(column, tally)
    return can_be_one and bool(_ID_NAME.search(_words_of(column)))


def _is_nearly_unique(tally: ValueTally) -> bool:
    return tally.distinct >= max(_LEAST_IDS, _NEARLY_ALL * tally.present)


def is_repeating_id(column: Column, tally: ValueTally) -> bool:
    has_many = tally.distinct >= _LEAST_ENTITIES or _is_nearly_unique(tally)
    return has_many and tally.distinct < tally.present and _is_named_like_an_id(column, tally)


def ids(column: Column, tally: ValueTally) -> list[str]:
    """`train` itself refuses a text that is nearly unique, but cannot tell a number that is an id from an amount."""
    if is_repeating_id(column, tally):
        problem = (
            f"column {column.name!r} is an id that repeats, with {tally.distinct:,} values in {tally.present:,} rows"
        )
        if _is_nearly_unique(tally):
            repeats = f"QUALIFY count(*) OVER (PARTITION BY {column.sql}) > 1"
            return [f"{problem}; find the repeated rows with {repeats}, and {leave_out(column)}"]
        return [f"{problem}; if new rows will have other ids, {leave_out(column)}, together := {literal(column.name)}"]
    if not _is_whole(column, tally) or not _LEAST_IDS <= tally.distinct == tally.present:
        return []
    first = tally.lowest[0].value
    counts_rows = first in (0, 1) and tally.highest[0].value == first + tally.rows - 1
    if _is_named_like_an_id(column, tally):
        return [f"column {column.name!r} is an id, though a model would take it for an amount; {leave_out(column)}"]
    if counts_rows:
        return [f"column {column.name!r} only numbers the rows; unless that is a time, {leave_out(column)}"]
    return []


def marks_in(column: Column, stretch: Stretch) -> dict[str, int]:
    """The rows of each text such as '?'. Among codes in capitals 'NA' is Namibia, and among numbers '-1' is one."""
    if stretch.texts is None or not column.is_text:
        return {}
    is_short = pc.binary_length(stretch.texts).to_numpy() <= _LONGEST_MARK
    short = stretch.texts.filter(is_short)
    is_mark = pc.match_substring_regex(short, _MISSING_MARK).to_numpy(zero_copy_only=False)
    marks = dict(zip(short.filter(is_mark).to_pylist(), stretch.counts[is_short][is_mark].tolist(), strict=True))
    if "NA" in marks and pc.match_substring_regex(short, "^[A-Z]{2,5}$").true_count > max(len(stretch.texts) / 2, 2):
        del marks["NA"]
    if "-" in marks and "+" in short.to_pylist():
        del marks["-"]
    if "-1" in marks and pc.match_substring_regex(short, r"^[-+]?\d+$").true_count > 1:
        del marks["-1"]
    return marks


def missing_marks(column: Column, marks: dict[str, int]) -> list[str]:
    texts = sorted(marks)
    return [_coded(column, list(map(shown, texts)), sum(marks.values()), without_marks(column, texts))] if marks else []


def missing_codes(column: Column, tally: ValueTally) -> list[str]:
    """Numbers such as -999 and dates such as 1900-01-01, at either end of a column and apart from its other values."""
    if not (column.is_number or column.is_moment):
        return []
    codes = _codes_at(column, tally.lowest, tally.highest) + _codes_at(column, tally.highest, tally.lowest)
    if not codes or tally.distinct < len(codes) + _LEAST_OTHER_VALUES:
        return []
    texts = [short_text(column, code.value) for code in codes]
    listed = ", ".join(map(literal, texts) if column.is_moment else texts)
    without = f"if({column.sql} IN ({listed}), NULL, {column.sql})"
    return [_coded(column, texts, sum(code.rows for code in codes), without)]


def _codes_at(column: Column, near_end: list[Value], far_end: list[Value]) -> list[Value]:
    def looks_like_code(each: Value) -> bool:
        text = short_text(column, each.value)
        if column.is_moment:
            return bool(_PLACEHOLDER_DAYS.fullmatch(text))
        return bool(_NINES.fullmatch(text) or _NEGATIVE_CODE.fullmatch(text))

    codes = list(takewhile(looks_like_code, near_end))
    farthest = next((each for each in far_end if not looks_like_code(each)), None)
    if not codes or len(codes) == len(near_end) or farthest is None:
        return []
    code = codes[-1]
    nearest = near_end[len(codes)]
    gap = abs(code.value - nearest.value)
    span = abs(farthest.value - nearest.value)
    is_spike = code.rows >= max(_LEAST_SPIKE, 3 * nearest.rows)
    if column.is_moment:
        return codes if gap >= span / 2 else []
    if -10 < code.value < 0:  # a scale from -2 to 2 runs on through them
        return codes if nearest.value >= 0 and span >= 10 and is_spike else []
    is_price = code.value > 0 and nearest.value % 10 >= 9  # 999 beside 299 and 499
    is_only_negative = code.value < 0 <= nearest.value and gap >= 90
    is_at_the_top = code.value > nearest.value
    if code.value > 0 and (is_price or not is_at_the_top):
        return []
    return codes if gap >= span or is_only_negative else []


def is_named_like_a_sequel(column: Column) -> bool:
    """Whether its name speaks of what follows a deal, such as payments, refunds or its end."""
    name = _words_of(column)
    return bool(_SEQUEL_NAME.search(name)) and not _EARLIER_NAME.search(name)


def is_named_like_a_balance(column: Column) -> bool:
    """A balance may well be known beforehand. Beside payments it is what they have left."""
    name = _words_of(column)
    return bool(_BALANCE_NAME.search(name)) and not _EARLIER_NAME.search(name)


def _coded(column: Column, codes: list[str], rows: int, without: str) -> str:
    problem = f"column {column.name!r} has {' or '.join(codes)} in {rows:,} row{'s' * (rows > 1)}"
    return f"{problem}, which may stand for a missing value; if so, {in_a_cte(column, without)}"

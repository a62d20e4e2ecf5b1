"""Numbers and dates that a reader left as text, for an 'NA', a decimal comma or a date format: why, and the remedy."""

from __future__ import annotations

import re
from collections.abc import Sequence
from datetime import datetime
from functools import partial

from duckmine.plan.schema import Column, Table, shown
from duckmine.plan.sql import literal
from duckmine.runtime.lazy import pa, pc

# A code with a leading zero, such as 007, is not a number.
_DIGITS = r"0|[1-9]\d*|\d*([.,'’\pZ]\d{2,3})*[.,]\d+|\d+([.,'’\pZ]\d{3})+"
NUMBER = rf"^[\s\pZ'(]*[-+−]?[$€£]?\pZ?-?({_DIGITS})([eE][-+]?\d+)?\pZ?[%€$£)-]?[\s\pZ]*$"
_PLAIN_NUMBER = re.compile(r"\s*[-+]?\d*\.?\d+([eE][-+]?\d+)?\s*")
_DECIMAL_COMMA = re.compile(r",(\d{1,2}|\d{4,})(?![\d,.])|\.\d{3}[.,]\d|\b0,\d")
_THOUSANDS_COMMA = re.compile(r",\d{3}[.,]\d")
_THOUSANDS_POINT = re.compile(r"(?<![\d.])[1-9]\d{0,2}\.\d{3}(?![\d.,])")
_NEGATIVE = re.compile(r"[(−]|-\s*$")
_TO_LEADING_MINUS = r"^[^0-9]*[(−](.*)$|^(.*)-\s*$"
_MISSING = re.compile(r"[\W_]*(n\W?a|nan|null|none|nil|missing|unknown|\\N)?[\W_]*|#.*", re.IGNORECASE)
_CODE = r"^0\d+$"
_ONLY_DIGITS = re.compile(r"\s*[-+]?[\d.,]+\s*")

_DAY_FORMATS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y", "%d.%m.%Y"),
    *("%d/%m/%y", "%m/%d/%y", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%d %b %y", "%d%b%Y", "%d/%b/%Y"),
    *("%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%B %d %Y", "%a, %d %b %Y", "%A, %B %d, %Y", "%A, %d %B %Y"),
    *("%d/%b/%y", "%d%b%y"),
    *("%a %b %d %Y", "%Y-%m", "%m/%Y", "%b %Y", "%B %Y", "%b-%Y", "%b-%y"),
)
_CLOCK_FORMATS = (
    *("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p", ", %H:%M", "T%H:%M:%S", "T%H:%M:%SZ"),
    *(" %H:%M:%S %z", " %H:%M:%S.%f"),
)
DATE = r"^\W*(\pL+\W+)?(\d{1,4}[-./ ]?\pL{3,9}|\pL{3,9}|\d{1,4})([-./ ,]+\d{1,4})?[-./ ,]*\d{2,4}([ ,T]+\d+:\d+.*)?$"
_SAMPLED_DATES = 40
_YEAR = r"regexp_extract({0}, '\d{{4}}')::INTEGER"
_PERIODS = {
    "quarters": (
        r"\d{4}[- ]?Q[1-4]|Q[1-4][- /]?\d{4}",
        f"make_date({_YEAR}, 3 * regexp_extract({{0}}, '(?i)Q(.)', 1)::INTEGER - 2, 1)",
    ),
    "weeks": (r"\d{4}[- ]?W\d\d?", r"strptime(regexp_replace({0}, '\D+', ' ') || ' 1', '%G %V %u')::DATE"),
    "months": (r"\d{4}[- ]?M\d\d?", r"strptime(regexp_replace({0}, '\D+', ' '), '%Y %m')::DATE"),
}
_FLAGGED = re.compile(r"\s*(-?\d+(?:\.\d+)?)(\s+\(?[a-z]{1,3}\)?|\s*[*†]+)\s*", re.IGNORECASE)
_MOST_LISTED_MARKS = 20
# Arrow compiles a pattern anew for each column, which takes 10 ms for those above. Most categories fail these first.
_MAY_BE_NUMBER = r"^[^a-df-zA-DF-Z]*\d[^a-df-zA-DF-Z]*$"
_MAY_BE_DATE = r"(\W|\d\D).*\d\d"
_MOST_SCREENED = 4096


def misreading(table: Table, column: Column, levels: pa.Array, known_marks: Sequence[str] = ()) -> str | None:
    """If the distinct texts `levels` are numbers or dates: a sentence that says so, and how to read them.

    `known_marks` are further texts of the column, which stand for a missing value.
    """
    if len(levels) > _MOST_SCREENED and not misreading(table, column, levels[:: len(levels) // _MOST_SCREENED + 1]):
        return None  # some that are evenly spread spare a million ids the patterns
    readings = (_MAY_BE_NUMBER, NUMBER, _advice_for_numbers), (_MAY_BE_DATE, DATE, _advice_for_dates)
    for screen, pattern, advise in readings:
        if 2 * pc.match_substring_regex(levels, screen).true_count <= len(levels):
            continue
        if pc.any(pc.match_substring_regex(levels, _CODE)).as_py() and len(pc.unique(pc.utf8_length(levels))) == 1:
            return None  # codes of one width, such as postal codes
        matches = pc.match_substring_regex(levels, pattern)
        values, others = levels.filter(matches), levels.filter(pc.invert(matches))
        # The others must be few enough to be marks for missing values, or slips. Codes such as tickets have many more.
        if len(others) < len(values) and len(others) <= max(20, len(levels) / 10):
            marks = sorted([*others.to_pylist(), *known_marks], key=lambda mark: (bool(_MISSING.fullmatch(mark)), mark))
            flags = pattern == NUMBER and _advice_for_flags(column, levels.to_pylist())
            return flags or _with_doubt(advise(table, column, sorted(values.to_pylist()), marks), marks)
    return None


def misreading_of_values(table: Table, column: Column, levels: pa.Array) -> str | None:
    """The same where no category would do, so that periods and flagged numbers can be nothing else."""
    texts = levels.to_pylist()
    for name, (pattern, first_day) in _PERIODS.items():
        if all(re.fullmatch(pattern, text, re.IGNORECASE) for text in texts):
            remedy = in_a_cte(column, first_day.format(column.sql))
            return f"column {column.name!r} is text but holds {name}, such as {shown(min(texts))}; {remedy}"
    return _advice_for_flags(column, texts) or misreading(table, column, levels)


def _advice_for_flags(column: Column, texts: list[str]) -> str | None:
    """Statistical offices mark an estimate as `1000 e`."""
    others = [text for text in texts if not (_PLAIN_NUMBER.fullmatch(text) or _MISSING.fullmatch(text))]
    if not others or not all(map(_FLAGGED.fullmatch, others)):
        return None
    number = f"nullif(regexp_extract({column.sql}, '^ *-?[0-9]*[.]?[0-9]+'), '')::DOUBLE"
    problem = f"column {column.name!r} is text but holds numbers, and has the value {shown(min(others))}"
    return f"{problem}; if its ending is a flag and no unit, {in_a_cte(column, number)}"


def _with_doubt(advice: tuple[str, str] | None, marks: list[str]) -> str | None:
    """A value such as '3+' or 'XL' says something, so the remedy that makes it NULL comes with a condition."""
    if advice and marks and not _MISSING.fullmatch(marks[0]):
        return "{}; correct it if it stands for a value, and only if it marks a missing one, {}".format(*advice)
    return advice and "; ".join(advice)


def _advice_for_numbers(table: Table, column: Column, numbers: list[str], marks: list[str]) -> tuple[str, str]:
    """The problem, and its remedy."""
    odd = [number for number in numbers if not _PLAIN_NUMBER.fullmatch(number)]
    example = (marks or odd or numbers)[0]
    problem = f"column {column.name!r} is text but holds numbers, and has the value {shown(example)}"
    negative = next(filter(_NEGATIVE.search, odd), None)
    if negative:
        problem += f", and negative ones such as {shown(negative)}"
    has_thousands_comma = any(map(_THOUSANDS_COMMA.search, odd))
    has_decimal_comma = any(map(_DECIMAL_COMMA.search, odd)) and not has_thousands_comma
    is_for_read_csv = table.is_csv and not negative and len(marks) <= _MOST_LISTED_MARKS
    converted = partial(_conversion, column, marks, bool(negative))
    with_comma = next((number for number in odd if "," in number), None)
    if with_comma and not (has_thousands_comma or has_decimal_comma):  # only their author can read such as 1,250
        question = f"if the comma in {shown(with_comma)} marks thousands"
        if is_for_read_csv:
            options = _separator_options(column, [], False)
            return problem, f"use read_csv with {options} {question}, else decimal_separator = ','"
        return problem, f"{converted('.')} {question}, else replace the comma by a point"
    if is_for_read_csv and (odd or marks) and all(map(_ONLY_DIGITS.fullmatch, odd)):
        return problem, _read_csv(table, [_separator_options(column, numbers, has_decimal_comma)] if odd else [], marks)
    if has_decimal_comma:
        return problem, converted(",")
    with_points = [number for number in numbers if "." in number]
    if odd and with_points and all(map(_THOUSANDS_POINT.search, with_points)):
        question = f"if the point in {shown(with_points[0])} marks thousands"
        return problem, f"{converted('')} {question}, else with '[^-0-9.]'"
    return problem, converted("." if odd else None)


def _conversion(column: Column, marks: list[str], has_negatives: bool, decimal_mark: str | None) -> str:
    """It keeps the digits, the sign and the `decimal_mark`. With None, the numbers can be cast as they are."""
    has_many_marks = len(marks) > _MOST_LISTED_MARKS
    value = column.sql
    if not has_many_marks:
        value = without_marks(column, marks)
    elif decimal_mark is not None:
        value = rf"if(regexp_matches({value}, '\pL'), NULL, {value})"
    if has_negatives:
        value = rf"regexp_replace({value}, {literal(_TO_LEADING_MINUS)}, '-\1\2')"
    if decimal_mark is not None:
        value = f"regexp_replace({value}, '[^-0-9{decimal_mark}]', '', 'g')"
    if decimal_mark == ",":
        value = f"replace({value}, ',', '.')"
    return in_a_cte(column, f"try_cast({value} AS DOUBLE)" if has_many_marks else f"{value}::DOUBLE")


def _separator_options(column: Column, numbers: list[str], has_decimal_comma: bool) -> str:
    types = f"types = {{{literal(column.name)}: 'DOUBLE'}}"
    if not has_decimal_comma:
        return f"thousands = ',', {types}"
    has_points = any("." in number for number in numbers)
    return f"decimal_separator = ',', thousands = '.', {types}" if has_points else "decimal_separator = ','"


def _advice_for_dates(table: Table, column: Column, dates: list[str], marks: list[str]) -> tuple[str, str] | None:
    sample = dates[:: len(dates) // _SAMPLED_DATES + 1]
    clocks = _CLOCK_FORMATS[1:] if ":" in sample[0] else [""]
    formats = [day + clock for day in _DAY_FORMATS for clock in clocks if _all_read(sample, day + clock)]
    if not formats:
        return None
    if len(marks) > _MOST_LISTED_MARKS:
        problem = f"column {column.name!r} is text but holds dates, and has the value {shown(marks[0])}"
        return problem, in_a_cte(column, f"try_strptime({column.sql}, {literal(formats[0])})")
    problem = f"column {column.name!r} is text but holds dates, and has the value {shown((marks or dates)[0])}"
    other = f" (or {literal(formats[1])})" if formats[1:] and "%m" in formats[1] else ""
    if table.is_csv:
        option = "timestampformat" if ":" in formats[0] else "dateformat"
        return problem, _read_csv(table, [f"{option} = {literal(formats[0])}"], marks) + other
    return problem, in_a_cte(column, f"strptime({without_marks(column, marks)}, {literal(formats[0])})") + other


def _all_read(dates: list[str], date_format: str) -> bool:
    try:
        return all(datetime.strptime(date.strip(), date_format).year >= 1700 for date in dates)
    except ValueError:
        return False


def _read_csv(table: Table, options: list[str], marks: list[str]) -> str:
    """`nullstr` replaces the empty field as the mark for a missing value, so one mark comes with that hint."""
    hint = ""
    if len(marks) == 1:
        options = [*options, f"nullstr = {literal(marks[0])}"]
        hint = f" (nullstr = {literal(['', *marks])} if it has empty fields too)"
    elif marks:
        options = [*options, f"nullstr = {literal(['', *marks])}"]
    return f"read it as WITH t AS (FROM read_csv({literal(table.name)}, {', '.join(options)})){hint}"


def without_marks(column: Column, marks: list[str]) -> str:
    if len(marks) > 1:
        return f"if({column.sql} IN {literal(marks)}, NULL, {column.sql})"
    return f"nullif({column.sql}, {literal(marks[0])})" if marks else column.sql


def in_a_cte(column: Column, value: str) -> str:
    return f"convert it with SELECT * REPLACE ({value} AS {column.sql})"

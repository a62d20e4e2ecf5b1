"""Numbers and dates that a reader left as text, for an 'NA', a decimal comma or a date format: why, and the remedy."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import partial

from duckmine.plan.date_formats import date_formats
from duckmine.plan.schema import Column, Table, shown
from duckmine.plan.sql import literal
from duckmine.plan.text_shapes import TextShapes, spread
from duckmine.runtime.lazy import np, pa, pc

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

DATE = r"^\W*(\pL+\W+)?(\d{1,4}[-./ ]?\pL{3,9}|\pL{3,9}|\d{1,4})([-./ ,]+\d{1,4})?[-./ ,]*\d{2,4}([ ,T]+\d+:\d+.*)?$"
_SAMPLED_DATES = 40
_MOST_DATE_SHAPES = 400
_YEAR_IN_DOUBT = 2045  # a birth in '55 is read as 2055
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
    if len(levels) > _MOST_SCREENED and not misreading(table, column, spread(levels, _MOST_SCREENED)):
        return None  # some that are evenly spread spare a million ids the patterns
    shapes = TextShapes(levels)
    for screen, pattern in (_MAY_BE_NUMBER, NUMBER), (_MAY_BE_DATE, DATE):
        if 2 * np.count_nonzero(shapes.match(screen)) <= len(levels):
            continue
        if shapes.match(_CODE).any() and len(pc.unique(pc.utf8_length(levels))) == 1:
            return None  # codes of one width, such as postal codes
        matches = shapes.match(pattern)
        others = levels.filter(~matches)
        # The others must be few enough to be marks for missing values, or slips. Codes such as tickets have many more.
        if 2 * len(others) < len(levels) and len(others) <= max(20, len(levels) / 10):
            marks = sorted([*others.to_pylist(), *known_marks], key=lambda mark: (is_missing_mark(mark), mark))
            examples = shapes.examples(matches)
            if pattern == DATE:
                return _advice_for_dates(table, column, levels.filter(matches), examples, marks)
            flags = _advice_for_flags(column, examples + others.to_pylist())
            return flags or _with_doubt(column, *_advice_for_numbers(table, column, examples, marks), marks)
    return None


def is_missing_mark(text: str) -> bool:
    return bool(_MISSING.fullmatch(text))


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
    others = [text for text in texts if not (_PLAIN_NUMBER.fullmatch(text) or is_missing_mark(text))]
    if not others or not all(map(_FLAGGED.fullmatch, others)):
        return None
    number = f"nullif(regexp_extract({column.sql}, '^ *-?[0-9]*[.]?[0-9]+'), '')::DOUBLE"
    problem = f"column {column.name!r} is text but holds numbers, and has the value {shown(min(others))}"
    return f"{problem}; if its ending is a flag and no unit, {in_a_cte(column, number)}"


def _with_doubt(column: Column, problem: str, remedy: str, marks: list[str]) -> str:
    """A value such as '3+' or 'XL' says something, so the remedy that makes it NULL comes with a condition."""
    if marks and marks[0] == column.name:
        return f"{problem}, from a repeated header; {remedy}"
    if marks and not is_missing_mark(marks[0]):
        return f"{problem}; correct it if it stands for a value, and only if it marks a missing one, {remedy}"
    return f"{problem}; {remedy}"


def remedy_for_numbers(column: Column, text: str, numbers: list[str]) -> str:
    """How to convert the column, if the SQL `text` takes texts such as `numbers` out of it."""
    return _advice_for_numbers(Table("", ""), column, numbers, [], text)[1]


def _advice_for_numbers(
    table: Table, column: Column, numbers: list[str], marks: list[str], text: str | None = None
) -> tuple[str, str]:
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
    converted = partial(_conversion, column, text, marks, bool(negative))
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


def _conversion(
    column: Column, text: str | None, marks: list[str], has_negatives: bool, decimal_mark: str | None
) -> str:
    """It keeps the digits, the sign and the `decimal_mark`. With None, the numbers can be cast as they are."""
    has_many_marks = len(marks) > _MOST_LISTED_MARKS
    value = column.sql
    if not has_many_marks:
        value = text or without_marks(column, marks)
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


def _advice_for_dates(
    table: Table, column: Column, dates: pa.Array, examples: list[str], marks: list[str]
) -> str | None:
    sample = spread(spread(dates, _MOST_SCREENED).sort(), _SAMPLED_DATES).to_pylist()
    ways = date_formats(sample, examples[:: len(examples) // _MOST_DATE_SHAPES + 1])
    if not ways:
        return None
    found = ways[0]
    odd = found.strays + marks
    problem = f"column {column.name!r} is text but holds dates, and has the value {shown((odd or examples)[0])}"
    formats, *alternatives = (literal(way.formats if way.formats[1:] else way.formats[0]) for way in ways)
    if found.strays or len(marks) > _MOST_LISTED_MARKS:
        remedy = in_a_cte(column, f"try_strptime({column.sql}, {formats})")
    elif table.is_csv and len(found.formats) == 1:
        remedy = _read_csv(table, [f"{'timestampformat' if ':' in formats else 'dateformat'} = {formats}"], marks)
    else:
        remedy = in_a_cte(column, f"strptime({without_marks(column, marks)}, {formats})")
    if alternatives:
        remedy += f" (or {alternatives[0]})"
    if "%y" in formats and found.latest_year >= _YEAR_IN_DOUBT:
        remedy += f", and take 100 years off any that come out as late as {found.latest_year}"
    return _with_doubt(column, problem, remedy, odd)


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

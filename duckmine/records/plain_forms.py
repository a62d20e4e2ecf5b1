"""Writes each text in a plain form, in which accents, case, punctuation and the format of a date or number are gone."""

from __future__ import annotations

from typing import NamedTuple

from duckmine.runtime.lazy import np, pa, pc

_MISSING = ["n/a", "n.a", "n.a.", "#n/a", "na", "nan", "null", "none", "nil", "missing", "unknown", "not known", "\\n"]
# Letters that Unicode does not take apart into a plain letter and an accent.
_PLAIN_LETTERS = {
    "ß": "ss",
    "æ": "ae",
    "œ": "oe",
    "ø": "o",
    "ł": "l",
    "đ": "d",
    "ð": "d",
    "þ": "th",
    "ı": "i",
    "ς": "σ",
}
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_CLOCK = (
    r"(?:[ t,]+(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))? ?(?P<half>[ap]m)?(?:z|\+00|\+00:00)?)?$"
)
_YEAR = r"(?P<year>\d{4}|\d\d)"
_YEAR_FIRST = r"^(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)"
_DIGITS_ONLY = r"^(?P<year>(?:1[6-9]|20)\d\d)(?P<month>0[1-9]|1[0-2])(?P<day>0[1-9]|[12]\d|3[01])"
_DAY_THEN_NAME = rf"^(?P<day>\d\d?)(?:st|nd|rd|th)?[-/. ]*(?P<month>{'|'.join(_MONTHS)})[a-z]*[-/., ]*{_YEAR}"
_NAME_THEN_DAY = rf"^(?P<month>{'|'.join(_MONTHS)})[a-z]*[-/. ]*(?P<day>\d\d?)(?:st|nd|rd|th)?[-/., ]+{_YEAR}"
_DAY_FIRST = rf"^(?P<day>\d\d?)[-/.](?P<month>\d\d?)[-/.]{_YEAR}"
_MONTH_FIRST = rf"^(?P<month>\d\d?)[-/.](?P<day>\d\d?)[-/.]{_YEAR}"
_MAY_BE_DATE = r"^(\d{8}|\d+[-/. a-z]*[a-z]{3}[-/., ]*\d\d|(\d+|[a-z]{3,9})[-/. ]*\d+[a-z]*[-/., ]+\d)"
_WEEKDAY = r"^(?:mon|tue|wed|thu|fri|sat|sun)(?:day|s|sday|nesday|rs?|rsday|urday)?\b[., ]*"
_LAST_SHORT_YEAR = 35  # which is 2035, while 36 is 1936

_CURRENCY = r"[$€£¥₹ '’]"
_POINT_NUMBER = r"^[-+]?((\d+|[1-9]\d{0,2}(,\d{3})+)(\.\d+)?|\.\d+)(e[-+]\d{1,3})?$"
_COMMA_NUMBER = r"^[-+]?(\d+|[1-9]\d{0,2}(\.\d{3})+),\d+$"


class PlainForms(NamedTuple):
    """`texts` are words with single spaces, a number, or a date's digits from the year down. Missing is empty.

    `numbers` and `days` are NaN for what is none.
    """

    texts: pa.Array
    numbers: np.ndarray
    days: np.ndarray


def _replace(texts: pa.Array, pattern: str, replacement: str) -> pa.Array:
    return pc.replace_substring_regex(texts, pattern, replacement)


def _matches(texts: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(texts, pattern).to_numpy(zero_copy_only=False)


def _with(texts: pa.Array, is_replaced: np.ndarray, replacements: pa.Array) -> pa.Array:
    return pc.replace_with_mask(texts, pa.array(is_replaced), replacements.cast(texts.type))


def folded(written: pa.Array) -> pa.Array:
    """In lower case, without accents or outer spaces."""
    is_foreign = ~pc.string_is_ascii(written).to_numpy(zero_copy_only=False)
    texts = pc.ascii_lower(written)
    if is_foreign.any():
        foreign = pc.utf8_lower(pc.utf8_normalize(texts.filter(is_foreign), "NFKD"))
        foreign = _replace(foreign, r"[\x{300}-\x{36f}\p{Cf}]", "")
        for letter, plain in _PLAIN_LETTERS.items():
            foreign = pc.replace_substring(foreign, letter, plain)
        texts = _with(texts, is_foreign, foreign)
    return pc.utf8_trim_whitespace(texts)


def _without_weekday(texts: pa.Array) -> pa.Array:
    has_one = _matches(texts, _WEEKDAY)
    return _with(texts, has_one, _replace(texts.filter(has_one), _WEEKDAY, "")) if has_one.any() else texts


def votes_for_month_first(texts: pa.Array) -> np.ndarray:
    """1 for a date such as 12/31/2020, and -1 for one such as 31/12/2020."""
    over_twelve = r"(1[3-9]|2\d|3[01])"
    year = r"[-/.](\d{4}|\d\d)\b"
    texts = _without_weekday(texts)
    is_month_first = _matches(texts, rf"^(0?\d|1[0-2])[-/.]{over_twelve}{year}")
    return is_month_first.astype(np.int8) - _matches(texts, rf"^{over_twelve}[-/.](0?\d|1[0-2]){year}")


def plain_forms(texts: pa.Array, is_month_first: bool = False) -> PlainForms:
    """Of texts that are `folded`. Each is read on its own, so one column may hold several formats."""
    numbers = np.full(len(texts), np.nan)
    days = np.full(len(texts), np.nan)
    plain = texts
    is_words = np.ones(len(texts), bool)

    has_digit = _matches(texts, r"\d")
    without_weekday = _without_weekday(texts) if has_digit.any() else texts
    places = np.flatnonzero(_matches(without_weekday, _MAY_BE_DATE) if has_digit.any() else has_digit)
    formats = _YEAR_FIRST, _DIGITS_ONLY, _MONTH_FIRST if is_month_first else _DAY_FIRST, _DAY_THEN_NAME, _NAME_THEN_DAY
    for pattern in formats:
        if len(places):
            parts = pc.extract_regex(without_weekday.take(places), pattern + _CLOCK)
            is_date = parts.is_valid().to_numpy(zero_copy_only=False)
            if is_date.any():
                dated = places[is_date]
                digits, days[dated] = _dates(parts.filter(is_date))
                numbers[dated] = digits.cast(pa.float64()).to_numpy()
                is_words[dated] = False
                plain = _with(plain, np.isin(np.arange(len(texts)), dated, kind="table"), digits)
            places = places[~is_date]

    is_number = is_words & _matches(texts, r"^[^a-df-z]*\d[^a-z]*$")
    if is_number.any():
        digits = _numbers(texts.filter(is_number))
        is_number[is_number] = digits.is_valid().to_numpy(zero_copy_only=False)
        digits = digits.drop_null()
        numbers[is_number] = np.clip(digits.cast(pa.float64()).to_numpy(), -1e300, 1e300)
        plain = _with(plain, is_number, digits)
    is_words &= ~is_number
    return PlainForms(_with(plain, is_words, _words(texts.filter(is_words))), numbers, days)


def _words(texts: pa.Array) -> pa.Array:
    texts = pc.if_else(pc.is_in(texts, pa.array(_MISSING, texts.type)), pa.scalar("", texts.type), texts)
    is_marked = ~_matches(texts, r"^[a-z0-9]*( [a-z0-9]+)*$")
    if not is_marked.any():
        return texts
    marked = _replace(texts.filter(is_marked), r"\b([a-z])\.([a-z])\b\.?|['’`]", r"\1\2")  # I.B.M. and O'Neil
    # Unicode's classes take milliseconds to compile.
    no_letters = r"[^\pL\pN\pM]+" if pc.string_is_ascii(marked).false_count else r"[^a-z0-9]+"
    return _with(texts, is_marked, pc.utf8_trim(_replace(marked, no_letters, " "), " "))


def _numbers(texts: pa.Array) -> pa.Array:
    """Without a currency, marks for thousands, or zeros that change nothing. NULL for what is no number."""
    is_marked = ~_matches(texts, r"^-?([1-9]\d*|0)(\.\d*[1-9])?$")
    if not is_marked.any():
        return texts
    marked = _replace(texts.filter(is_marked), _CURRENCY, "")
    has_point = pc.match_substring_regex(marked, _POINT_NUMBER)
    has_comma = pc.match_substring_regex(marked, _COMMA_NUMBER)
    with_comma = pc.replace_substring(pc.replace_substring(marked, ".", ""), ",", ".")
    marked = pc.if_else(has_point, pc.replace_substring(marked, ",", ""), pc.if_else(has_comma, with_comma, None))
    marked = _replace(_replace(marked, r"^(?:\+|(-))?0*(\d)", r"\1\2"), r"^(-?)\.", r"\10.")
    return _with(texts, is_marked, _replace(marked, r"\.0*$|(\.\d*[1-9])0+$", r"\1"))


def _dates(parts: pa.StructArray) -> tuple[pa.Array, np.ndarray]:
    """The digits of each date, and its days since 1970. One that no calendar has keeps its digits, and has no days."""

    def number(name: str) -> np.ndarray:
        return pc.utf8_lpad(parts.field(name), 1, "0").cast(pa.float64()).to_numpy()

    named = pc.index_in(parts.field("month"), pa.array(_MONTHS, pa.large_string()))
    month = (number("month") if named.null_count else named.to_numpy() + 1).astype(np.int64)
    year = number("year").astype(np.int64)
    is_short = pc.utf8_length(parts.field("year")).to_numpy() == 2
    year += is_short * np.where(year <= _LAST_SHORT_YEAR, 2000, 1900)
    day = number("day").astype(np.int64)
    half = parts.field("half")
    hour = np.where(_matches(half, "m"), number("hour") % 12 + 12 * _matches(half, "p"), number("hour"))
    seconds = 3600 * hour + 60 * number("minute") + number("second")

    first_of_month = ((year - 1970) * 12 + month - 1).astype("datetime64[M]").astype("datetime64[D]")
    is_real = (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)
    days = np.where(is_real, first_of_month.astype(np.int64) + day - 1 + seconds / 86_400, np.nan)
    digits = pc.utf8_lpad(pa.array(year * 10_000 + month * 100 + day).cast(pa.large_string()), 8, "0")
    if seconds.any():
        clock = pc.utf8_lpad(pa.array(np.rint(seconds * 1000).astype(np.int64)).cast(pa.large_string()), 8, "0")
        timed = pc.binary_join_element_wise(digits, clock, pa.scalar(".", pa.large_string()))
        digits = pc.if_else(pa.array(seconds > 0), timed, digits)
    return digits, days

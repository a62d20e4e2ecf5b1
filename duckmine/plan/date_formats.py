"""Finds the formats in which a column's dates are written."""

from datetime import datetime
from typing import NamedTuple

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
_DAY_FIRST = ("%d/%m", "%d-%m", "%d.%m")
_MONTH_FIRST = ("%m/%d", "%m-%d")
_MOST_FORMATS = 6
_MOST_STRAYS = 5
_DATES_FOR_A_STRAY = 20


class DateFormats(NamedTuple):
    """`strays` are texts that none of the `formats` reads. `latest_year` is the latest that they give."""

    formats: list[str]
    strays: list[str]
    latest_year: int


def date_formats(sample: list[str], examples: list[str]) -> list[DateFormats]:
    """The best ways to read nearly all of a fair `sample`, and of `examples` of every shape: none, one, or two.

    A column has the day first or the month first throughout, since nothing would tell which of them 01/02 is.
    """
    day_first = [each for each in _DAY_FORMATS if not each.startswith(_MONTH_FIRST)]
    month_first = [each for each in _DAY_FORMATS if not each.startswith(_DAY_FIRST)]
    ways = [way for allowed in (day_first, month_first) if (way := _cover(sample, examples, allowed))]
    best = [way for way in ways if len(way.strays) == min(len(each.strays) for each in ways)]
    return best[:1] if best[1:] == best[:1] else best


def _cover(sample: list[str], examples: list[str], day_formats: list[str]) -> DateFormats | None:
    unread = list(dict.fromkeys(sample + examples))
    formats: list[str] = []
    strays: list[str] = []
    latest_year = 0
    while unread:
        clocks = _CLOCK_FORMATS[1:] if ":" in unread[0] else [""]
        readers = [day + clock for day in day_formats for clock in clocks if _year(unread[0], day + clock)]
        if readers:
            years = {reader: [_year(date, reader) for date in unread] for reader in readers}
            best = min(readers, key=lambda reader: years[reader].count(0))
            formats.append(best)
            latest_year = max(latest_year, *years[best])
            unread = [date for date, year in zip(unread, years[best], strict=True) if not year]
        else:
            strays.append(unread.pop(0))
        is_often_unread = len(set(strays) & set(sample)) > len(sample) / _DATES_FOR_A_STRAY
        if is_often_unread or len(strays) > _MOST_STRAYS or len(formats) > _MOST_FORMATS:
            return None
    # DuckDB takes the first format that fits, and its %Y would take 23 for the year 23.
    return DateFormats(sorted(formats, key=lambda each: "%Y" in each), strays, latest_year)


def _year(date: str, date_format: str) -> int:
    """0 if the format does not read the date."""
    try:
        year = datetime.strptime(date.strip(), date_format).year
    except ValueError:
        return 0
    return year if year >= 1700 else 0

"""Says of each step which holiday it is near, and how near. A holiday is matched by its name from year to year."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from duckmine.encode.times import DAY
from duckmine.runtime.errors import UserError
from duckmine.runtime.lazy import np
from duckmine.time_series.clocks import months_of, weekdays_of
from duckmine.time_series.steps import MEAN_MONTH

_EPOCH = 719_163  # the ordinal of 1 January 1970
_LONGEST_WEEKLY_STEP = 20  # days


class _Holidays(NamedTuple):
    """The rising `days` that are holidays, the number of each one's name, and which are public or move by months."""

    days: np.ndarray
    names: np.ndarray
    is_public: np.ndarray
    changes_month: np.ndarray
    weekend: list[int]


def calendar_of(place: str, years: Sequence[int], with_unofficial: bool = False, observed: bool = True) -> Any:
    """Days such as Mother's Day are no public holidays, and yet fill shops."""
    import holidays

    country, _, region = place.strip().upper().partition("-")
    try:
        if not (country.isalpha() and len(country) in (2, 3)):
            raise NotImplementedError
        known = holidays.country_holidays(country)
    except NotImplementedError:
        raise UserError(f"holidays has no country {place[:60]!r}; give an ISO code such as 'US' or 'DE-BY'") from None
    regions = {each.upper(): each for each in known.subdivisions}
    if region and region not in regions:
        choices = ", ".join(f"'{country}-{each}'" for each in known.subdivisions[:20])
        raise UserError(
            f"holidays has no region {place[:60]!r}; give {country!r}{choices and ' or one such as '}{choices}"
        )
    unofficial = [holidays.UNOFFICIAL] * (with_unofficial and holidays.UNOFFICIAL in known.supported_categories)
    categories = (known.default_category, *unofficial)
    return holidays.country_holidays(
        country,
        regions.get(region),
        years,
        expand=False,
        observed=observed,
        language=known.default_language,
        categories=categories,
    )


@lru_cache(maxsize=32)
def _holidays_of(place: str, first_year: int, last_year: int, observed: bool) -> _Holidays:
    """With `observed`, a day off in place of a holiday on a weekend is one too."""
    years = range(first_year, last_year + 1)
    public = calendar_of(place, years, observed=observed)
    every = calendar_of(place, years, with_unofficial=True, observed=observed)
    dates = sorted(every)
    names = [(public if date in public else every).get_list(date)[0] for date in dates]
    numbers = {name: number for number, name in enumerate(sorted(set(names)))}
    months = defaultdict(set)
    for name, date in zip(names, dates, strict=True):
        months[name].add(date.month)
    return _Holidays(
        days=np.array([date.toordinal() - _EPOCH for date in dates], np.int64),
        names=np.array([numbers[name] for name in names], np.int64),
        is_public=np.array([date in public for date in dates], bool),
        changes_month=np.array(
            [len(months[name]) > 1 and date.month not in (1, 12) for name, date in zip(names, dates, strict=True)], bool
        ),
        weekend=sorted(public.weekend),
    )


def holiday_labels(place: str, days: np.ndarray, step: float) -> np.ndarray:
    """A `holiday_label` for each of the steps that begin on those `days` and last `step` days."""
    from duckmine.kernels.time_series.panel import HOLIDAY_REACH, NO_HOLIDAY, holiday_label

    ends = np.array([days.min() - 31, days.max() + 400]).astype("datetime64[D]")
    first_year, last_year = np.clip(ends.astype("datetime64[Y]").astype(np.int64) + 1970, 1, 9998).tolist()
    # A week has one label. Named for a day off in its place, a holiday would not match that of other years.
    found = _holidays_of(place, first_year, last_year, observed=step <= 1)
    if not len(found.days):
        raise UserError(f"holidays has none for {place!r} in the years {first_year} to {last_year}; leave it out")
    if step <= 1:
        chosen = _nearest(found.days, days)
        offsets, reach = days - found.days[chosen], HOLIDAY_REACH
        is_weekend = np.isin(weekdays_of(days), found.weekend)
    else:
        chosen, offsets = _for_long_steps(found, days, step)
        reach, is_weekend = 1, np.zeros(len(days), bool)
    labels = holiday_label(found.names[chosen], found.is_public[chosen], is_weekend, offsets)
    return np.where(np.abs(offsets) <= reach, labels, NO_HOLIDAY).astype(np.int32)


def _for_long_steps(found: _Holidays, days: np.ndarray, step: float) -> tuple[np.ndarray, np.ndarray]:
    """A step's first holiday, or else the next step's, or else the last one's; a public one before any other.

    Those that keep to their month are a part of a monthly season, and do not count there.
    """
    times, counts = found.days, np.ones(len(found.days), bool)
    if step > _LONGEST_WEEKLY_STEP:
        times, days = months_of(times * DAY), months_of(days * DAY)
        step, counts = round(step * DAY / MEAN_MONTH), found.changes_month
    chosen, offsets = np.zeros(len(days), np.int64), np.full(len(days), 2)
    for eligible in filter(len, (np.flatnonzero(counts), np.flatnonzero(counts & found.is_public))):
        following = times[eligible].searchsorted(days)
        for candidates in (eligible[(following + shift).clip(0, len(eligible) - 1)] for shift in (-1, 0)):
            own = np.ceil((days - times[candidates]) / step).astype(np.int64)
            is_nearer = np.abs(own) <= np.abs(offsets)
            chosen, offsets = np.where(is_nearer, candidates, chosen), np.where(is_nearer, own, offsets)
    return chosen, offsets


def _nearest(holidays: np.ndarray, days: np.ndarray) -> np.ndarray:
    """Between two that are as near, the one to come."""
    return ((holidays[1:] + holidays[:-1]) / 2).searchsorted(days, "right")

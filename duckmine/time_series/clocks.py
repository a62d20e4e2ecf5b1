"""Local time and calendar months, for times in microseconds."""

from __future__ import annotations

from duckmine.encode.times import DAY
from duckmine.runtime.errors import UserError
from duckmine.runtime.lazy import np, pa, pc


def local_times(instants: np.ndarray, zone: str) -> np.ndarray:
    """What the clocks of that zone show."""
    try:
        local = pc.local_timestamp(pa.array(instants.ravel(), pa.timestamp("us", zone)))
    except pa.ArrowInvalid:
        raise UserError(f"the time zone {zone!r} is unknown; SET TimeZone to one such as 'Europe/Paris'") from None
    return local.cast(pa.int64()).to_numpy().reshape(instants.shape)


def instants_of(local: np.ndarray, zone: str) -> np.ndarray:
    """The reverse. Of a time that the clocks show twice, the first; of one that they skip, the next that they show."""
    naive = pa.array(local.ravel(), pa.timestamp("us"))
    instants = pc.assume_timezone(naive, zone, ambiguous="earliest", nonexistent="latest")
    return instants.cast(pa.int64()).to_numpy().reshape(local.shape)


def months_of(ticks: np.ndarray) -> np.ndarray:
    """Counted from January 1970."""
    return (ticks // DAY).astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)


def _first_days(months: np.ndarray) -> np.ndarray:
    return months.astype("datetime64[M]").astype("datetime64[D]").astype(np.int64)


def days_of_month(ticks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Counted from 0, and whether each is the last of its month."""
    months, days = months_of(ticks), ticks // DAY
    return days - _first_days(months), days + 1 == _first_days(months + 1)


def months_later(last: np.ndarray, before_last: np.ndarray, months: np.ndarray) -> np.ndarray:
    """A row of times for each of `last`. The time before it tells the ends of months from the 28th or the 30th."""
    (day, is_end), (day_before, was_end) = days_of_month(last), days_of_month(before_last)
    day = np.where(is_end, np.where(was_end, 30, np.maximum(day, day_before)), day)
    later = months_of(last)[:, None] + months
    days = np.minimum(_first_days(later) + day[:, None], _first_days(later + 1) - 1)
    return days * DAY + (last % DAY)[:, None]

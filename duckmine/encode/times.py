"""An argument that names the time of a series or of events, as whole ticks in no particular order."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Annotated, Any

from duckmine.encode.inputs import ColumnInput, Input
from duckmine.plan.schema import Column
from duckmine.runtime.errors import UserError, infinite
from duckmine.runtime.lazy import np, pa, pc

SECOND = 1_000_000
MINUTE, HOUR, DAY, WEEK = (SECOND * seconds for seconds in (60, 3600, 86_400, 604_800))

_MOST_TICKS = 2**61  # so that the difference of two fits
_MISSING, _INFINITE, _UNFIT = (-(2**62) - code for code in range(3))


@dataclass
class TimeSet:
    """`ticks` are int64: microseconds since 1970 in UTC, or the column's own whole numbers.

    `zone` is the connection's time zone if the column has one.
    """

    ticks: np.ndarray
    column: Column
    zone: str | None

    def __getitem__(self, rows: Any) -> TimeSet:
        return replace(self, ticks=self.ticks[rows])

    def __len__(self) -> int:
        return len(self.ticks)

    def shown(self, tick: int) -> str:
        if not self.column.is_moment:
            return str(tick)
        moment = np.datetime64(int(tick), "us")
        text = np.datetime_as_string(moment, "D" if self.column.type == "DATE" else "auto" if tick % SECOND else "s")
        return str(text).replace("T", " ") + " UTC" * bool(self.zone)


def has_zone(column: Column) -> bool:
    return column.type.endswith(("ZONE", "TZ_NS"))


@dataclass
class TimeInput(Input):
    """Results of its type travel as ticks too."""

    column: Column
    travels_as_integer = True

    def select(self) -> list[str]:
        return [self.ticks(), *["current_setting('TimeZone')"] * has_zone(self.column)]

    def ticks(self) -> str:
        """SQL for the ticks, NULL for a missing time, or a mark that `checked` refuses."""
        value = self.column.nan_as_null()
        if self.column.type == "DATE":
            ticks = f"try_cast(({value} - DATE '1970-01-01')::DOUBLE * {DAY} AS BIGINT)"
        elif self.column.is_moment:
            ticks = f"try(epoch_us({value}{'::TIMESTAMPTZ' * has_zone(self.column)}))"
        elif self.column.is_integer:
            ticks = f"try_cast({value} AS BIGINT)"
        else:
            ticks = f"CASE WHEN {value}::DOUBLE = floor({value}::DOUBLE) THEN try_cast({value} AS BIGINT) END"
        infinities = ", ".join(f"'{sign}infinity'::{self.column.type}" for sign in ("", "-"))
        is_infinite = f"{value} IN ({infinities})" if self.column.is_moment or self.column.is_float else "false"
        return f"CASE WHEN {is_infinite} THEN {_INFINITE} WHEN {value} IS NOT NULL THEN coalesce({ticks}, {_UNFIT}) END"

    def checked(self, sent: pa.ChunkedArray) -> np.ndarray:
        least, most = (each.as_py() or 0 for each in pc.min_max(sent).values())
        if least == _INFINITE:
            raise infinite(self.column.name)
        if max(-least, most) >= _MOST_TICKS:
            problem = "a time too far from today" if self.column.is_moment else "a fraction or too large a number"
            raise UserError(f"column {self.column.name!r} in time holds {problem}; give dates, timestamps or integers")
        return (sent.fill_null(_MISSING) if sent.null_count else sent).to_numpy()

    def read(self, columns: list[pa.ChunkedArray]) -> TimeSet:
        zone = columns[1][0].as_py() if columns[1:] else None
        return TimeSet(self.checked(columns[0]), self.column, zone)

    def usable(self, data: TimeSet) -> np.ndarray:
        return data.ticks != _MISSING

    def in_own_type(self, value: str, listed: bool) -> str:
        """NULL where the type cannot hold the time."""
        if self.column.is_moment:
            value = f"make_timestamp{'tz' * has_zone(self.column)}({value})"
        return f"try_cast({value} AS {self.column.type})"


Times = Annotated[TimeSet, ColumnInput(TimeInput, "a date, timestamp or integer", lambda c: c.is_number or c.is_moment)]

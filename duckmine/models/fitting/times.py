"""The arguments `time` and `gap`, by which rows are held out in time order."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import Annotated, Any

from duckmine.encode.inputs import Input, NumberInput
from duckmine.plan.call import LAST, Call, Kind
from duckmine.plan.kinds import ColumnName, wrong
from duckmine.plan.schema import Column
from duckmine.plan.sql import literal
from duckmine.runtime.errors import UserError
from duckmine.runtime.lazy import np, pa

_INTERVAL = re.compile(r"(\d+(\.\d+)? *[a-z]+ *)*(\d+:\d\d(:\d\d(\.\d+)?)?)?", re.IGNORECASE)


@dataclass
class Times:
    """Each row's time, and when its target `is_known`: its time plus the gap."""

    values: np.ndarray
    is_known: np.ndarray

    def __getitem__(self, rows: Any) -> Times:
        return replace(self, values=self.values[rows], is_known=self.is_known[rows])

    def __len__(self) -> int:
        return len(self.values)

    def are_known_before(self, time: float) -> np.ndarray:
        """The rows that a model may learn from, if it is to be judged on the rows from that time on."""
        return self.is_known < time


@dataclass
class _TimeWithGap(Input):
    """Rows with no time stay out. DuckDB adds the gap, since months differ in length."""

    column: Column
    gap: float | str

    def select(self) -> list[str]:
        time = self.column.as_double()
        if isinstance(self.gap, float):
            return [time, f"{time} + {literal(self.gap)}"]
        moment = self.column.sql if "ZONE" in self.column.type else f"{self.column.sql}::TIMESTAMP"
        seconds = f"epoch({moment} + {literal(self.gap)}::INTERVAL)"
        return [time, seconds + " / 86400" * (self.column.type == "DATE")]

    def read(self, columns: list[pa.ChunkedArray]) -> Times:
        return Times(*(NumberInput(self.column).read([column]) for column in columns))

    def usable(self, data: Times) -> np.ndarray:
        return ~np.isnan(data.values)


def _checked_gap(gap: Any, time: Column) -> float | str:
    if gap is None:
        return 0.0
    if not time.is_moment:
        if type(gap) not in (int, float) or not 0 <= gap < 1e300:
            raise wrong("gap", f"a number of 0 or more, as column {time.name!r} is one", gap)
        return float(gap)
    if not (isinstance(gap, str) and gap and _INTERVAL.fullmatch(gap)):
        raise wrong("gap", "an interval, such as INTERVAL 8 WEEKS", gap)
    return gap


class TimeKind(ColumnName):
    position = LAST

    def __init__(self) -> None:
        super().__init__("a number, date or timestamp", lambda column: column.is_number or column.is_moment)

    def check(self, name: str, value: Any, call: Call) -> Input:
        column = super().check(name, value, call)
        return _TimeWithGap(column, _checked_gap(call.values["gap"], column))


class _GapKind(Kind):
    """The gap reaches a body as part of the times."""

    position = LAST

    def check(self, name: str, value: Any, call: Call) -> None:
        if call.values["time"] is None:
            raise UserError("gap goes with time; name the column that has each row's time")


Time = Annotated[Times, TimeKind()]
Gap = Annotated[Any, _GapKind()]

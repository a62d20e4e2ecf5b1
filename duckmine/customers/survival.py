"""The inputs and the step of `survival_curve`. DuckDB first counts the rows of each duration and event."""

from __future__ import annotations

from dataclasses import dataclass
from statistics import NormalDist
from typing import Annotated, Any

from duckmine.declare.steps import summary_step
from duckmine.encode.arrow import Columns
from duckmine.encode.groups import Groups
from duckmine.encode.inputs import ColumnInput, Input, NumberInput
from duckmine.plan.call import Call, Kind, Parameter
from duckmine.plan.matching import BOOLEAN
from duckmine.plan.schema import Column, shown
from duckmine.runtime.errors import UserError
from duckmine.runtime.job import require_memory
from duckmine.runtime.lazy import np, pa, pc

ROW_COUNT = "__duckmine_rows"
CURVE_COLUMNS = {"time": "DOUBLE", "at_risk": "BIGINT", "events": "BIGINT"}
CURVE_COLUMNS |= dict.fromkeys(["survival", "lower", "upper"], "DOUBLE")
_BYTES_OF_A_TIME = 128


class _DurationInput(NumberInput):
    def read(self, columns: list[pa.ChunkedArray]) -> np.ndarray:
        durations = super().read(columns)
        if (durations < 0).any():
            raise UserError(f"column {self.column.name!r} in duration has a negative value; filter those rows out")
        return durations


@dataclass
class _EventInput(Input):
    """The data is 1 for an event, 0 for none, and -1 where that is missing."""

    column: Column

    def select(self) -> list[str]:
        return [self.column.as_text() if self.column.is_text else self.column.nan_as_null(self._number)]

    @property
    def _number(self) -> str:
        return self.column.sql if self.column.is_boolean else self.column.as_double()

    def read(self, columns: list[pa.ChunkedArray]) -> np.ndarray:
        if self.column.is_boolean:
            return columns[0].cast(pa.int8()).fill_null(-1).to_numpy()
        values = pc.unique(columns[0]).drop_null().sort()
        truths = pa.array(map(self._truth, values), pa.int8())
        return truths.take(pc.index_in(columns[0], values)).fill_null(-1).to_numpy()

    def _truth(self, value: pa.Scalar) -> int:
        text = value.as_py() if self.column.is_text else f"{value.as_py() + 0:.17g}"
        if (truth := BOOLEAN.value(text)) is None:
            raise UserError(
                f"column {self.column.name!r} in event has the value {shown(text)}, but must be a boolean, or 0 and 1; "
                f"compare it with the value that marks an event, as in {self.column.sql} = {shown(text)}"
            )
        return int(truth)

    def usable(self, data: np.ndarray) -> np.ndarray:
        return data >= 0


Durations = Annotated[
    "np.ndarray", ColumnInput(_DurationInput, "a number or an interval", lambda c: c.is_number or c.type == "INTERVAL")
]
Events = Annotated[
    "np.ndarray", ColumnInput(_EventInput, "a boolean, or 0 and 1", lambda c: c.is_boolean or c.is_number or c.is_text)
]


class _RowCounts(Kind):
    """It takes no argument."""

    def parameters(self, name: str, default: Any) -> list[Parameter]:
        return []

    def check(self, name: str, value: Any, call: Call) -> Input:
        return NumberInput(Column(ROW_COUNT, "BIGINT"))


RowCounts = Annotated["np.ndarray", _RowCounts()]


def time_as_duration(column: Column, time: str) -> str:
    """SQL for the DOUBLE `time`. Whole numbers stay whole, and an interval is in days and the time left over."""
    if column.type == "INTERVAL":
        return f"try(to_days(floor({time} / 86400)::INTEGER) + {column.from_double(f'({time} % 86400)')})"
    return f"try_cast({time} AS BIGINT)" if column.is_integer else time


def _curves(duration: np.ndarray, event: np.ndarray, rows: np.ndarray, groups: Groups, level: float) -> Columns:
    from duckmine.kernels.customers.kaplan_meier import kaplan_meier

    require_memory(_BYTES_OF_A_TIME * len(rows), f"a curve of {len(rows):,} times", "round the durations")
    return kaplan_meier(
        duration + 0.0, event, rows.astype(np.int64), groups.offsets, -NormalDist().inv_cdf((1 - level) / 2)
    )


curve_step = summary_step("survival_curve", _curves, CURVE_COLUMNS)

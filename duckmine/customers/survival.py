"""The inputs of `survival_curve`, and its curves in memory and in passes."""

from __future__ import annotations

from dataclasses import dataclass
from statistics import NormalDist
from typing import Annotated, Any

from duckmine.encode.arrow import Columns
from duckmine.encode.inputs import ColumnInput, Input, NumberInput
from duckmine.plan.call import Call
from duckmine.plan.matching import BOOLEAN
from duckmine.plan.schema import Column, shown
from duckmine.runtime.errors import UserError
from duckmine.runtime.job import require_memory
from duckmine.runtime.lazy import np, pa, pc
from duckmine.runtime.parts import Parts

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


def time_as_duration(call: Call, columns: dict[str, str]) -> dict[str, str]:
    """Whole numbers stay whole, and an interval is given in days and the time that is left over."""
    column = call["duration"].column
    time = columns["time"]
    if column.type == "INTERVAL":
        time = f"try(to_days(floor({time} / 86400)::INTEGER) + {column.from_double(f'({time} % 86400)')})"
    elif column.is_integer:
        time = f"try_cast({time} AS BIGINT)"
    return columns | {"time": time}


def curves_of_groups(duration: np.ndarray, event: np.ndarray, offsets: np.ndarray, level: float) -> Columns:
    from duckmine.kernels.customers.kaplan_meier import endings, sort_each_group

    keys = endings(duration, event)
    sort_each_group(keys, offsets)
    is_first = np.append(True, keys[1:] != keys[:-1])
    is_first[offsets[:-1]] = True
    firsts = np.flatnonzero(is_first)
    return _curves(keys[firsts], np.diff(firsts, append=len(keys)), np.searchsorted(firsts, offsets), level)


def curve_in_passes(parts: Parts, level: float) -> Columns:
    """Only the distinct times need to fit in memory."""
    keys: np.ndarray = np.empty(0, np.uint64)
    rows: np.ndarray = np.empty(0, np.int64)
    for part_keys, part_rows in parts.each(_count_endings):
        _require_room(len(keys) + len(part_keys))
        both = np.concatenate([keys, part_keys])
        keys = np.unique(both)
        rows = np.bincount(np.searchsorted(keys, both), np.concatenate([rows, part_rows])).astype(np.int64)
    return _curves(keys, rows, np.array([0, len(keys)]), level)


def _count_endings(data: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    from duckmine.kernels.customers.kaplan_meier import endings

    return np.unique(endings(data["duration"], data["event"]), return_counts=True)


def _require_room(times: int) -> None:
    require_memory(_BYTES_OF_A_TIME * times, f"a curve of {times:,} times", "round the durations")


def _curves(keys: np.ndarray, rows: np.ndarray, offsets: np.ndarray, level: float) -> Columns:
    from duckmine.kernels.customers.kaplan_meier import kaplan_meier

    _require_room(len(keys))
    return kaplan_meier(keys, rows, offsets, -NormalDist().inv_cdf((1 - level) / 2))

"""An argument that names the column in whose order a body gets each group's rows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Any

from duckmine.encode.inputs import ColumnInput, FingerprintInput, Input, NumberInput
from duckmine.plan.call import Call
from duckmine.plan.kinds import ColumnName
from duckmine.plan.schema import Column
from duckmine.runtime.errors import infinite
from duckmine.runtime.lazy import np, pa, pc


@dataclass
class OrderInput(Input):
    """The data is float64 for fractions, int64 for whole numbers, and datetime64 in days or in UTC microseconds.

    Rows where it is missing stay out. Rows that tie come in an order that depends on their values alone.
    """

    column: Column
    ties: FingerprintInput

    def select(self) -> list[str]:
        value = self.column.sql
        if self.column.is_moment:
            value = f"{value} - DATE '1970-01-01'" if self.column.type == "DATE" else f"epoch_us({value})"
            value = f"CASE WHEN isfinite({self.column.sql}) THEN {value} END"
        is_whole = self.column.is_moment or self.column.is_integer
        infinite_test = f"isinf({self.column.sql})" if self.column.is_moment or self.column.is_float else "false"
        return [f"({value})::{'BIGINT' if is_whole else 'DOUBLE'}", infinite_test, *self.ties.select()]

    def read(self, columns: list[pa.ChunkedArray]) -> np.ndarray:
        """Records, until `prepare` takes the values out."""
        values, is_infinite, ties = columns
        if pc.any(is_infinite).as_py():
            raise infinite(self.column.name)
        is_present = pc.invert(pc.is_null(values, nan_is_null=True))
        fields = {"value": values.fill_null(0).to_numpy(), "tie": ties.to_numpy(), "is_present": is_present.to_numpy()}
        return np.rec.fromarrays(list(fields.values()), [(name, field.dtype) for name, field in fields.items()])

    def usable(self, data: np.ndarray) -> np.ndarray:
        return data["is_present"]

    def sort_keys(self, data: np.ndarray) -> list[np.ndarray]:
        return [data["tie"], data["value"]]

    def prepare(self, data: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        values = np.array(data["value"])
        if not self.column.is_moment:
            return values
        return values.view("datetime64[D]" if self.column.type == "DATE" else "datetime64[us]")

    def in_own_type(self, value: str, listed: bool) -> str:
        if not self.column.type.endswith(("ZONE", "TZ_NS")):
            return super().in_own_type(value, listed)
        in_utc = "({} || 'Z')::" + self.column.type
        return f"list_transform({value}, lambda moment: {in_utc.format('moment')})" if listed else in_utc.format(value)


class _OrderKind(ColumnInput):
    orders_the_rows = True

    def check(self, name: str, value: Any, call: Call) -> Input:
        return OrderInput(ColumnName.check(self, name, value, call), FingerprintInput(call.table.columns))


Order = Annotated[
    "np.ndarray", _OrderKind(NumberInput, "a number, date or timestamp", lambda c: c.is_number or c.is_moment)
]

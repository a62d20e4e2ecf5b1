"""The argument `together`: the columns that tell which rows belong together, or those among which to look for one."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from duckmine.encode.arrow import doubles
from duckmine.encode.inputs import FingerprintInput, Input
from duckmine.plan.call import LAST, Call, Parameter
from duckmine.plan.kinds import ColumnNames, FeatureNames
from duckmine.plan.schema import Column
from duckmine.runtime.lazy import np, pa

_MOST_CANDIDATES = 32
LOOKED_FOR: Any = object()
"""The default of `together` in a declaration. With None, it would not be checked when it is absent."""


@dataclass
class Identifiers:
    """`values` is (rows, columns): numbers that are equal where the columns of those `names` are.

    If they are `given`, all the names share one column, and with no names the rows are independent.
    """

    values: np.ndarray
    names: list[str]
    given: bool

    def __getitem__(self, rows: Any) -> Identifiers:
        return replace(self, values=self.values[rows])

    def __len__(self) -> int:
        return len(self.values)


@dataclass
class TogetherInput(Input):
    columns: list[Column]
    given: bool

    def select(self) -> list[str]:
        if not self.columns:
            return ["true"]  # for the count of rows
        return [_hashed(self.columns)] if self.given else list(map(_as_number, self.columns))

    def read(self, columns: list[pa.ChunkedArray]) -> Identifiers:
        values = np.column_stack(list(map(doubles, columns))) if self.columns else np.empty((len(columns[0]), 0))
        return Identifiers(values, [column.name for column in self.columns], self.given)


def _hashed(columns: list[Column]) -> str:
    """A double holds 53 bits."""
    (hashed,) = FingerprintInput(columns).select()
    return f"({hashed} >> 11)::DOUBLE"


def _as_number(column: Column) -> str:
    """Numbers and times keep their order, unless they have more digits than a double."""
    if column.is_text:
        return f"CASE WHEN {column.sql} IS NOT NULL THEN (hash({column.sql}::VARCHAR COLLATE C) >> 11)::DOUBLE END"
    number = f"try_cast({column.sql} AS DOUBLE)" if column.is_number else column.as_double()
    if column.is_float:
        return number
    return f"CASE WHEN abs({number}) > 9e15 THEN {_hashed([column])} ELSE {number} END"


class TogetherKind(ColumnNames):
    position = LAST

    def parameters(self, name: str, default: Any) -> list[Parameter]:
        return super().parameters(name, None)

    def check(self, name: str, value: Any, call: Call) -> Any:
        if value is not None:
            return TogetherInput(super().check(name, value, call), given=True)
        features = FeatureNames().names_in("features", call.values["features"], call)
        taken = call.named_columns() | set(map(call.table.find, features))
        others = [c for c in call.table.columns if c not in taken and (c.is_text or c.is_number or c.is_moment)]
        others.sort(key=lambda column: column.is_float)  # ids are seldom fractions
        return TogetherInput(others[:_MOST_CANDIDATES], given=False)

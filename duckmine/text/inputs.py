"""Text columns that reach a row or summary function's body whole."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Any

from duckmine.encode.arrow import one_array
from duckmine.encode.inputs import ColumnInput, Input
from duckmine.plan.call import Call
from duckmine.plan.kinds import FeatureNames
from duckmine.plan.schema import Column
from duckmine.runtime.lazy import np, pa
from duckmine.text.markup import without_markup


@dataclass
class Texts:
    values: pa.Array
    hashes: np.ndarray | None = None

    def __getitem__(self, rows: np.ndarray | slice) -> Texts:
        return Texts(self.values[rows] if isinstance(rows, slice) else self.values.take(rows))


def _strings(column: pa.ChunkedArray) -> pa.Array:
    return one_array(column.cast(pa.large_string()))


@dataclass
class ProseInput(Input):
    column: Column

    def select(self) -> list[str]:
        text = f"{self.column.sql}::VARCHAR"
        return [text, f"hash({text} COLLATE C)"]

    def read(self, columns: list[pa.ChunkedArray]) -> Texts:
        return Texts(without_markup(_strings(columns[0])), columns[1].to_numpy())

    def usable(self, data: Texts) -> np.ndarray:
        return data.values.is_valid().to_numpy(zero_copy_only=False)

    def sort_keys(self, data: Texts) -> list[np.ndarray]:
        assert data.hashes is not None
        return [data.hashes]


@dataclass
class RecordInput(Input):
    columns: list[Column]

    def select(self) -> list[str]:
        return [f"nfc_normalize(concat_ws(' ', {', '.join(map(_as_written, self.columns))}))"]

    def read(self, columns: list[pa.ChunkedArray]) -> Texts:
        return Texts(_strings(columns[0]))


def _as_written(column: Column) -> str:
    """A postcode is 2119 in a column of any type. A moment is in UTC, whatever the connection's time zone."""
    if column.is_number and not column.is_integer:
        return rf"regexp_replace({column.as_text()}, '\.0*$|(\.\d*[1-9])0+$', '\1')"
    if column.type == "TIMESTAMP WITH TIME ZONE":
        return f"timezone('UTC', {column.sql})::VARCHAR"
    return column.as_text()


class _RecordKind(FeatureNames):
    def check(self, name: str, value: Any, call: Call) -> Any:
        return RecordInput(super().check(name, value, call))


Prose = Annotated[Texts, ColumnInput(ProseInput, "text", lambda c: c.is_text or c.type == '"NULL"')]
"""One text column, less its markup, in an order that depends on the texts alone. Rows where it is missing stay out."""

Records = Annotated[Texts, _RecordKind()]
"""Columns of any type as one text in NFC, joined by spaces. Missing values are left out of it."""

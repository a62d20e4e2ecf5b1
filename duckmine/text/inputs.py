"""Text columns that reach a row or summary function's body whole."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated

from duckmine.encode.arrow import one_array
from duckmine.encode.inputs import ColumnInput, Input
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


Prose = Annotated[Texts, ColumnInput(ProseInput, "text", lambda c: c.is_text or c.type == '"NULL"')]
"""One text column, less its markup, in an order that depends on the texts alone. Rows where it is missing stay out."""

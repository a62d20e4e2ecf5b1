"""The features of `link_records` and `near_duplicates`, which reach them as text."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Any

from duckmine.encode.arrow import one_array
from duckmine.encode.inputs import Input
from duckmine.plan.call import Call
from duckmine.plan.kinds import FeatureNames
from duckmine.plan.schema import Column
from duckmine.runtime.errors import infinite
from duckmine.runtime.lazy import np, pa, pc


@dataclass
class FieldTexts:
    """Each feature's name, and its values as text in NFC."""

    names: list[str]
    columns: list[pa.Array]

    def __getitem__(self, rows: np.ndarray | slice) -> FieldTexts:
        return FieldTexts(
            self.names, [each[rows] if isinstance(rows, slice) else each.take(rows) for each in self.columns]
        )


@dataclass
class FieldsInput(Input):
    columns: list[Column]

    def select(self) -> list[str]:
        return [_as_written(column) for column in self.columns]

    def read(self, columns: list[pa.ChunkedArray]) -> FieldTexts:
        texts = [one_array(column.cast(pa.large_string())) for column in columns]
        for column, text in zip(self.columns, texts, strict=True):
            if column.is_float and len(texts) > 1 and pc.ends_with(text, "inf").true_count:
                raise infinite(column.name)
        return FieldTexts([column.name for column in self.columns], texts)

    def in_reference(self, call: Call) -> Input:
        assert call.teacher is not None
        return FieldsInput([call.teacher.column(column.name, "features") for column in self.columns])


def _as_written(column: Column) -> str:
    """A postcode is 2119 in a column of any type. A moment is in UTC, whatever the connection's time zone."""
    if column.is_number and not column.is_integer:
        return rf"regexp_replace({column.as_text()}, '\.0*$|(\.\d*[1-9])0+$', '\1')"
    if column.type == "TIMESTAMP WITH TIME ZONE":
        return f"timezone('UTC', {column.sql})::VARCHAR"
    return f"nfc_normalize({column.as_text()})"


class _FieldsKind(FeatureNames):
    def check(self, name: str, value: Any, call: Call) -> Any:
        return FieldsInput(super().check(name, value, call))


Fields = Annotated[FieldTexts, _FieldsKind()]
"""Columns of any type. No row stays out."""

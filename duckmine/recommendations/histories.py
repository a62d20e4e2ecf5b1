"""The columns of a history of users and items, as arguments."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Any

from duckmine.encode.categories import refuse_two_spellings
from duckmine.encode.inputs import ColumnInput, Input, LabelInput, LabelSet
from duckmine.plan.call import Call
from duckmine.plan.kinds import ColumnNames
from duckmine.plan.schema import Column
from duckmine.runtime.errors import UserError
from duckmine.runtime.lazy import np, pa


@dataclass
class _KeyInput(LabelInput):
    """Integers skip the trip through text, since the result repeats them for every recommendation."""

    checks_spelling: bool = False

    @property
    def travels_as_integer(self) -> bool:  # type: ignore[override]
        return self.column.type in {"SMALLINT", "INTEGER", "BIGINT"}

    def read(self, columns: list[pa.ChunkedArray]) -> LabelSet:
        labels = super().read(columns)
        if self.checks_spelling:
            refuse_two_spellings(self.column, labels.levels)
        return labels


def one_value_a_row(name: str, column: Column) -> Column:
    if column.element:
        raise UserError(f"column {column.name!r} in {name} holds lists; give each a row with unnest({column.sql})")
    return column


class _KeyKind(ColumnInput):
    def check(self, name: str, value: Any, call: Call) -> Input:
        column = one_value_a_row(name, super().check(name, value, call).column)
        listed = ColumnNames().check("categorical", call.values["categorical"] or [], call)
        return _KeyInput(column, checks_spelling=name == "item" and column.is_text and column not in listed)


Keys = Annotated[LabelSet, _KeyKind(LabelInput)]
"""The users or the items, of any type. Rows where it is missing stay out."""


def numbered(keys: LabelSet) -> tuple[np.ndarray, np.ndarray]:
    """A number from 0 for each row's key, in their order and with none skipped; and the code of each number."""
    if len(keys) < len(keys.levels):  # one small group of many
        codes, numbers = np.unique(keys.codes, return_inverse=True)
        return numbers, codes
    is_used = np.bincount(keys.codes) > 0
    return (is_used.cumsum(dtype=np.int32) - 1)[keys.codes], np.flatnonzero(is_used)

"""Arguments that name columns and reach a row or summary function's body as data."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

from duckmine.encode.arrow import doubles, to_arrow
from duckmine.plan.call import Kind, Parameter
from duckmine.plan.kinds import ColumnName
from duckmine.plan.schema import Column
from duckmine.plan.sql import sort_key
from duckmine.runtime.errors import UserError, infinite, not_an_id
from duckmine.runtime.lazy import np, pa, pc
from duckmine.runtime.parts import Parts, Work, unchanged

if TYPE_CHECKING:
    from duckmine.plan.call import Call
    from duckmine.plan.side_tables import SideTables


class Input:
    """What SQL must send for an argument, and how to read it. The data is indexed by rows, as `data[rows]`."""

    column: Column
    travels_as_integer = False

    def select(self) -> list[str]:
        """SQL expressions over the source."""
        raise NotImplementedError

    def read(self, columns: list[pa.ChunkedArray]) -> Any:
        """The data, from the values of those expressions."""
        raise NotImplementedError

    def usable(self, data: Any) -> np.ndarray | None:
        """Which rows take part; None for all."""
        return None

    def sort_keys(self, data: Any) -> list[np.ndarray]:
        """What each group's rows are sorted by, with the chief key last."""
        return []

    def prepare(self, data: Any, offsets: np.ndarray) -> Any:
        """A last change to the usable rows, sorted by group; group g is `offsets[g] : offsets[g + 1]`."""
        return data

    def in_reference(self, call: Call) -> Input | None:
        """The input that reads the same from the call's `teacher`, if the body needs it from there."""
        return None

    def prepare_beside(self, data: Any, offsets: np.ndarray, known: Any, known_offsets: np.ndarray) -> tuple[Any, Any]:
        """As `prepare`, for the source's data and for the reference's, which have the same groups."""
        return self.prepare(data, offsets), self.prepare(known, known_offsets)

    def side_tables(self, call: Call) -> SideTables:
        """What it must know beyond the rows at hand, which may be only some of the groups."""
        return {}

    def beside(self, data: Any, tables: dict[str, pa.Table]) -> Any:
        """The prepared data, with what those side tables say."""
        return data

    def group(self, data: Any, index: int, rows: slice) -> Any:
        """One group's part of the prepared data."""
        return data[rows]

    def vocabulary(self, columns: list[pa.ChunkedArray]) -> list[pa.ChunkedArray]:
        """For reading in parts: the fewest values of `columns` that hold all their levels, terms and list lengths."""
        return [column[:0] for column in columns]

    def preparation(self, parts: Parts) -> Work:
        """For reading in parts: what `prepare` does to each of these."""
        return unchanged

    def in_own_type(self, value: str, listed: bool) -> str:
        """For an input of one column: SQL that gives a result, or a list of them, that column's type."""
        return f"{value}::{self.column.type}{'[]' * listed}"


@dataclass
class NumberInput(Input):
    column: Column

    def select(self) -> list[str]:
        return [self.column.as_double()]

    def read(self, columns: list[pa.ChunkedArray]) -> np.ndarray:
        values = np.require(doubles(columns[0]), requirements="W")
        largest = np.fmax.reduce(np.abs(values), initial=0)
        if largest == np.inf:
            raise infinite(self.column.name)
        if largest > 1e300 or 0 < largest < 1e-300:
            raise UserError(f"the values of column {self.column.name!r} are too large or too small; rescale them")
        return values

    def usable(self, data: np.ndarray) -> np.ndarray:
        return ~np.isnan(data)


@dataclass
class LabelSet:
    """Values of any type. `codes` index `levels`, which are text in the values' own sort order; -1 is NULL."""

    codes: np.ndarray
    levels: pa.Array

    def __getitem__(self, rows: Any) -> LabelSet:
        return LabelSet(self.codes[rows], self.levels)

    def __len__(self) -> int:
        return len(self.codes)

    def text(self, codes: np.ndarray) -> pa.Array:
        """The values behind `codes`, for a result column of type `Like(...)`."""
        return self.levels.take(pa.array(codes, mask=codes < 0))


def _sorted_codes(column: pa.ChunkedArray) -> tuple[np.ndarray, pa.Array]:
    """The distinct values in order, behind each row's place among them, or -1 for NULL."""
    encoded = column.dictionary_encode().combine_chunks()
    order = pc.array_sort_indices(encoded.dictionary)
    places = encoded.indices.fill_null(-1) if encoded.null_count else encoded.indices
    ranks = np.full(len(order) + 1, -1, np.int32)
    ranks[order.to_numpy()] = np.arange(len(order))
    return ranks.take(places.to_numpy()), encoded.dictionary.take(order)


@dataclass
class LabelInput(Input):
    column: Column
    keep_missing: bool = False

    def select(self) -> list[str]:
        """A key that Arrow sorts as SQL sorts the value, and the value's text if the key does not give it."""
        value = self.column.sql
        if self.column.type in {"VARCHAR", "TINYINT", "SMALLINT", "INTEGER", "BIGINT", "UBIGINT"}:
            return [value]
        if self.column.is_float:
            value = f"nullif({value} + 0, 'nan')"
        key = f"CASE WHEN {value} IS NOT NULL THEN {sort_key(value)} END"
        return [key, f"{value}::VARCHAR"]

    def read(self, columns: list[pa.ChunkedArray]) -> LabelSet:
        codes, keys = _sorted_codes(columns[0])
        if len(columns) > 1:
            example = np.empty(len(keys) + 1, np.int64)
            example[codes] = np.arange(len(codes))
            keys = columns[1].take(example[:-1]).combine_chunks()
        return LabelSet(codes, to_arrow(keys, pa.int64() if self.travels_as_integer else pa.large_string()))

    def vocabulary(self, columns: list[pa.ChunkedArray]) -> list[pa.ChunkedArray]:
        first_rows = pc.index_in(pc.unique(columns[0]), columns[0])
        return [column.take(first_rows) for column in columns]

    def usable(self, data: LabelSet) -> np.ndarray | None:
        return None if self.keep_missing else data.codes >= 0


@dataclass
class IdInput(LabelInput):
    """Integer ids skip the trip through text, since results such as `distances` repeat them millions of times."""

    @property
    def travels_as_integer(self) -> bool:  # type: ignore[override]
        return self.column.type in {"SMALLINT", "INTEGER", "BIGINT"}

    def in_reference(self, call: Call) -> Input:
        assert call.teacher is not None
        return IdInput(call.teacher.column(self.column.name, "id"), keep_missing=True)

    def prepare(self, data: LabelSet, offsets: np.ndarray) -> LabelSet:
        groups = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
        pairs = np.sort(groups << 32 | data.codes.astype(np.uint32))
        if (data.codes < 0).any() or (pairs[1:] == pairs[:-1]).any():
            raise not_an_id(self.column.name)
        return data


@dataclass
class FingerprintInput(Input):
    columns: list[Column]

    def select(self) -> list[str]:
        exact = {"VARCHAR": "{} COLLATE C", "DOUBLE": "nullif({}, 'nan')", "FLOAT": "nullif({}, 'nan')"}
        return [f"hash({', '.join(exact.get(column.type, '{}').format(column.sql) for column in self.columns)})"]

    def read(self, columns: list[pa.ChunkedArray]) -> np.ndarray:
        return np.require(columns[0].to_numpy(), requirements="W")


class ColumnInput(ColumnName):
    """A column name that becomes the input `make(column)`."""

    def __init__(self, make: Callable[[Column], Input], *type_check: Any) -> None:
        super().__init__(*type_check)
        self.make = make

    def check(self, name: str, value: Any, call: Call) -> Input:
        return self.make(super().check(name, value, call))


class _WholeRow(Kind):
    def parameters(self, name: str, default: Any) -> list[Parameter]:
        return []

    def check(self, name: str, value: Any, call: Call) -> Input:
        return FingerprintInput(call.table.columns)


Numbers = Annotated["np.ndarray", ColumnInput(NumberInput, "a number, boolean, date or time", lambda c: c.is_numeric)]
"""One column as float64. Rows where it is missing stay out."""

Labels = Annotated[LabelSet, ColumnInput(LabelInput)]
"""One column of any type. Rows where it is missing stay out."""

LabelsWithGaps = Annotated[LabelSet, ColumnInput(lambda column: LabelInput(column, keep_missing=True))]

Ids = Annotated[LabelSet, ColumnInput(lambda column: IdInput(column, keep_missing=True))]
"""One column whose values are present and unique within each group."""

Fingerprints = Annotated["np.ndarray", _WholeRow()]
"""A uint64 hash of each whole source row, for draws and ties among rows of equal features. Takes no argument."""

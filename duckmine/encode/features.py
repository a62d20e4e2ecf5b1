"""Sends feature columns of every type to Python and reads them as a `FeatureSet`, once for all methods."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any

from duckmine.encode.arrow import lists
from duckmine.encode.categories import TO_TERMS, refuse_false_category
from duckmine.encode.feature_set import FeatureSet, add_sparse, fill_dense, fill_numbers
from duckmine.encode.inputs import Input, LabelInput
from duckmine.plan.call import TRAILING, Parameter
from duckmine.plan.kinds import ColumnNames, FeatureNames
from duckmine.plan.schema import Column, Table
from duckmine.runtime.errors import UserError
from duckmine.runtime.job import require_memory
from duckmine.runtime.lazy import np, pa, pc
from duckmine.runtime.parts import Parts, Work, unchanged

if TYPE_CHECKING:
    from duckmine.plan.call import Call


def feature_type(column: Column) -> str | None:
    """'number', 'category', 'vector', 'sparse', or None for a type that cannot be a feature."""
    if column.is_numeric:
        return "number"
    if column.is_text:
        return "category"
    if column.is_sparse or (column.element and column.element.is_text):
        return "sparse"
    return "vector" if column.element and (column.element.is_number or column.element.is_boolean) else None


@dataclass
class FeatureInput(Input):
    """With their `table`, text columns that are not in `categorical` must be true categories."""

    columns: list[Column]
    categorical: list[Column]
    table: Table | None = None
    for_free_text: str = TO_TERMS
    enums_as_text: bool = False

    def type_of(self, column: Column) -> str | None:
        return "category" if self.is_listed(column) else feature_type(column)

    def is_listed(self, column: Column) -> bool:
        """Whether it is in `categorical`."""
        return column in self._listed

    @cached_property
    def _listed(self) -> set[Column]:
        return set(self.categorical)

    def only(self, columns: list[Column]) -> FeatureInput:
        return replace(self, columns=columns, categorical=list(filter(self.is_listed, columns)))

    @cached_property
    def _layout(self) -> list[tuple[Column, str | None, int]]:
        """Each feature with its type, and how many columns it is sent as. A stream asks for every batch."""
        return [(column, self.type_of(column), len(self._select(column))) for column in self.columns]

    def select(self) -> list[str]:
        return [sql for column in self.columns for sql in self._select(column)]

    def _select(self, column: Column) -> list[str]:
        match self.type_of(column):
            case "number":
                return [column.as_double()]
            case "category" if column.is_enum and self.enums_as_text:
                return [f"{column.sql}::VARCHAR"]
            case "category":
                return LabelInput(column).select()
            case "vector":
                return [column.sql if column.element and column.element.is_float else f"{column.sql}::DOUBLE[]"]
        if column.element:
            members = f"list_distinct({column.sql}::VARCHAR[])"
            return [members, f"list_transform({members}, lambda member: 1::DOUBLE)"]
        return [f"map_keys({column.sql})::VARCHAR[]", f"map_values({column.sql})::DOUBLE[]"]

    def _by_feature(self, columns: list[pa.ChunkedArray]) -> list[tuple[Column, str | None, list[pa.ChunkedArray]]]:
        remaining = iter(columns)
        return [(column, kind, list(islice(remaining, count))) for column, kind, count in self._layout]

    def vocabulary(self, columns: list[pa.ChunkedArray]) -> list[pa.ChunkedArray]:
        found = []
        for column, kind, sent in self._by_feature(columns):
            match kind:
                case "number":
                    found.append(sent[0][:0])
                case "category":
                    found += LabelInput(column).vocabulary(sent)
                case "vector":
                    lengths = pc.list_value_length(sent[0])
                    found.append(sent[0].take(pc.index_in(pc.unique(lengths), lengths)))
                case _:
                    keys = pc.unique(pc.list_flatten(sent[0]))
                    one_row = [lists(np.array([0, len(keys)]), each) for each in (keys, np.zeros(len(keys)))]
                    found += [pa.chunked_array([each]) for each in one_row]
        return found

    @cached_property
    def suspects(self) -> dict[str, Column]:
        """The columns that may be false categories, by name."""
        return {c.name: c for c in self.columns if self.table and c.is_text and not self.is_listed(c)}

    def prepare(self, data: FeatureSet, offsets: np.ndarray) -> FeatureSet:
        self._refuse_false_categories([self._count_levels(data)])
        return data

    def preparation(self, parts: Parts) -> Work:
        if self.suspects:
            self._refuse_false_categories(parts.map(self._count_levels))
        return unchanged

    def _count_levels(self, data: FeatureSet) -> dict[str, tuple[pa.Array, np.ndarray]]:
        columns = zip(data.names, data.levels, data.values.T, strict=True)
        return {
            name: (levels, np.bincount(codes[codes >= 0].astype(np.int64), minlength=len(levels)))
            for name, levels, codes in columns
            if name in self.suspects and levels is not None
        }

    def _refuse_false_categories(self, parts: list[dict[str, tuple[pa.Array, np.ndarray]]]) -> None:
        for name, (levels, _) in parts[0].items():
            assert self.table is not None
            counts = np.sum([part[name][1] for part in parts], axis=0)
            refuse_false_category(self.table, self.suspects[name], levels, counts, self.for_free_text)

    @cached_property
    def _number_names(self) -> list[str]:
        return [column.name for column, kind, _ in self._layout if kind == "number"]

    def read_batch(self, batch: pa.RecordBatch) -> FeatureSet:
        """Reads a batch as `read` does a table, with less work for each batch of a stream."""
        names = self._number_names
        if len(names) < len(self.columns):
            return self.read(pa.Table.from_batches([batch]).columns)
        features = FeatureSet(np.empty(batch.shape), names, [None] * len(names), np.ones(len(batch), bool))
        fill_numbers(batch, features, 0)
        return features

    def read(self, columns: list[pa.ChunkedArray]) -> FeatureSet:
        from duckmine.kernels.compile.vectors import aligned_zeros

        rows = len(columns[0])
        dense: list[tuple[pa.ChunkedArray, int]] = []
        names: list[str] = []
        levels: list[pa.Array | None] = []
        maps = {}
        for column, kind, sent in self._by_feature(columns):
            match kind:
                case "number":
                    dense.append((sent[0], 1))
                    names.append(column.name)
                    levels.append(None)
                case "category":
                    labels = LabelInput(column).read(sent)
                    dense.append((pa.chunked_array([np.where(labels.codes < 0, np.nan, labels.codes)]), 1))
                    names.append(column.name)
                    levels.append(labels.levels)
                case "vector":
                    width = _vector_width(sent[0], column.name)
                    dense.append((sent[0], width))
                    names += [f"{column.name}[{position + 1}]" for position in range(width)]
                    levels += [None] * width
                case _:
                    maps[column.name] = sent
        require_memory(rows * len(names) * 8, "the feature matrix", "use fewer rows or features")
        features = FeatureSet(aligned_zeros((rows, len(names))), names, levels, np.ones(rows, bool))
        fill_dense(features, dense)
        if maps:
            add_sparse(features, maps)
        return features


def _vector_width(column: pa.ChunkedArray, name: str) -> int:
    shortest, longest = (length.as_py() for length in pc.min_max(pc.list_value_length(column)).values())
    if shortest != longest:
        raise UserError(f"column {name!r} has lists of {shortest} and of {longest} numbers; give them one length")
    if longest == 0:
        raise UserError(f"column {name!r} has only empty lists; leave it out of the features")
    return longest or 1


class FeatureKind(FeatureNames):
    def __init__(
        self,
        expected: str = "a number, boolean, date, time, text, a list of numbers or text, or a MAP from text to number",
        test: Callable[[Column], bool] = lambda column: feature_type(column) is not None,
    ) -> None:
        super().__init__(expected, test)

    def parameters(self, name: str, default: Any) -> list[Parameter]:
        return [*super().parameters(name, default), Parameter("categorical", None, TRAILING)]

    def check(self, name: str, value: Any, call: Call) -> Any:
        kind = ColumnNames("one value a row", lambda column: feature_type(column) in {"number", "category"})
        categorical = kind.check("categorical", call.values["categorical"] or [], call)
        return FeatureInput(super().check(name, value, call), categorical, call.table)

"""The columns of new rows, read as those that a model or a reference has."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from duckmine.encode.feature_set import FeatureSet
from duckmine.encode.features import FeatureInput, FeatureKind, feature_type
from duckmine.encode.inputs import Input
from duckmine.encode.stacking import stacked
from duckmine.plan.call import Call
from duckmine.plan.kinds import ColumnNames
from duckmine.plan.matching import Pair, as_number
from duckmine.plan.schema import Column, Table
from duckmine.runtime.errors import UserError
from duckmine.runtime.lazy import np, pa

SENT_TYPES = {"number": ["DOUBLE"], "vector": ["DOUBLE[]"], "sparse": ["VARCHAR[]", "DOUBLE[]"]}
_READ_AS = {"number": "DOUBLE", "vector": "DOUBLE[]", "sparse": "MAP(VARCHAR, DOUBLE)"}


def as_sent(column: Column, kind: str) -> Column:
    """The column with the type that `conformed` gives it."""
    return Column(column.name, _READ_AS.get(kind, "VARCHAR"))


def conformed(function: str, source: Table, pair: Pair, kind: str) -> list[str]:
    """SQL for the new column as a feature of that kind, on the scale of the known one."""
    column = pair.new
    if kind in ("category", "text"):
        if feature_type(column) not in ("number", "category") and column.type != "JSON":
            raise pair.mismatch()
        return [column.as_text()]
    if kind == "number":
        return [as_number(function, source, pair)]
    if column.type == '"NULL"':
        return [f"NULL::{each}" for each in SENT_TYPES[kind]]
    if feature_type(column) != kind:
        wanted = "a list of numbers" if kind == "vector" else "a MAP or a list of text"
        raise UserError(f"column {column.name!r} is {column.short_type}, but {pair.table} needs {wanted}; cast it")
    return FeatureInput([column], []).select()


@dataclass
class NewFeatures(Input):
    """The source's features, read as the reference's, which are `known`. So the reference says what is a category."""

    function: str
    source: Table
    known: FeatureInput

    @cached_property
    def _pairs(self) -> list[tuple[Pair, str]]:
        assert self.known.table is not None
        table = repr(self.known.table.name)
        return [
            (Pair(self.source.column(column.name, "features"), column, table), self.known.type_of(column) or "")
            for column in self.known.columns
        ]

    def select(self) -> list[str]:
        return [sql for pair, kind in self._pairs for sql in conformed(self.function, self.source, pair, kind)]

    def read(self, columns: list[pa.ChunkedArray]) -> FeatureSet:
        return FeatureInput([as_sent(pair.known, kind) for pair, kind in self._pairs], []).read(columns)

    def together(self, data: FeatureSet, known: FeatureSet) -> FeatureSet:
        """The reference's rows and then the source's, with the same codes and terms."""
        self.known.prepare(known, np.array([0, len(known)]))
        return stacked(known, data, {pair.known.name: pair for pair, _ in self._pairs})


def checked_features(kind: FeatureKind, call: Call) -> FeatureInput:
    """The argument `features`, as columns of the table that the call learns from."""
    if call.teacher is None:
        return FeatureKind.check(kind, "features", call.values["features"], call)
    names = kind.names_in("features", call.values["features"], call)
    listed = ColumnNames().check("categorical", call.values["categorical"] or [], call)
    values = {"exclude": None, "categorical": [column.name for column in listed if call.teacher.find(column.name)]}
    return FeatureKind.check(kind, "features", names, call.on_reference(values))


def features_of_source(call: Call, features: FeatureInput) -> FeatureInput | NewFeatures:
    """The input for the source's rows, from what `checked_features` gave."""
    return NewFeatures(call.function, call.table, features) if call.teacher else features

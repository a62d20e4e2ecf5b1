"""The columns of new rows, as SQL sends them to a model.

Planning sees only the type of a model's table, which names the features of its first model. Those columns are sent as
they are needed. A model that was inserted later may read others, so all others can be sent on request, in lists.
"""

from __future__ import annotations

from collections import defaultdict
from contextlib import suppress
from functools import partial

from duckmine.declare.steps import OptionalLists
from duckmine.encode import new_columns
from duckmine.encode.feature_set import FeatureSet
from duckmine.encode.features import feature_type
from duckmine.encode.new_columns import SENT_TYPES, as_sent
from duckmine.models.inputs.columns import ModelInput
from duckmine.models.inputs.preparation import Feature, Preparation
from duckmine.plan.matching import Pair
from duckmine.plan.schema import Column, Table
from duckmine.runtime.errors import UserError
from duckmine.runtime.lazy import pa, pc

REQUESTS = "requests"
"""The fact by which a step asks for the lists."""


def pair_of(source: Table, trained: Column, table: str = "the model") -> Pair:
    """A model's feature or group column, with the source's of that name."""
    return Pair(source.column(trained.name, table), trained, table)


def replayed(features: tuple[Feature, ...]) -> tuple[Feature, ...]:
    """The features with the types that `conformed` gives them."""
    return tuple(Feature(as_sent(column, kind), kind) for column, kind in features)


def conformed(function: str, source: Table, feature: Feature, table: str = "the model") -> list[str]:
    """SQL for a feature of new rows, on the scale that it had in training, as `replayed` features are read."""
    return new_columns.conformed(function, source, pair_of(source, feature.column, table), feature.kind)


def _as_features(column: Column) -> list[Feature]:
    """Every way in which a model may have been trained on such a column."""
    kind = feature_type(column)
    if kind != "number":
        return [Feature(column, kind)] if kind else []
    types = ["DATE", "TIMESTAMP"] if column.is_moment else [column.type]
    return [Feature(column, "category"), *(Feature(Column(column.name, each), "number") for each in types)]


def possible_features(columns: list[Column]) -> list[Feature]:
    return [feature for column in columns for feature in _as_features(column)]


class SentColumns:
    """`always` is SQL by name. `on_request` is SQL for each member of some lists, by the list's name.

    Errors call what the features are from `table`.
    """

    def __init__(self, function: str, source: Table, expected: tuple[Feature, ...], table: str = "the model") -> None:
        self._conformed = partial(conformed, function, source, table=table)
        self._source, self._table, possible = source, table, possible_features(source.columns)
        self._places: dict[str, tuple[str, int | None]] = {}
        self.always: dict[str, str] = {}
        for sql in dict(self._typed_sql(expected or possible)):
            name = f"c{len(self.always)}"
            self.always[name], self._places[sql] = sql, (name, None)
        lists: dict[str, list[str]] = defaultdict(list)
        for sql, sql_type in self._typed_sql(possible):
            if sql not in self._places:
                self._places[sql] = sql_type, len(lists[sql_type])
                lists[sql_type].append(sql)
        self.on_request = OptionalLists(REQUESTS, lists)

    def _typed_sql(self, features: tuple[Feature, ...] | list[Feature]) -> list[tuple[str, str]]:
        """A feature that the source cannot give is passed over, since the model may be another that needs none."""
        found: list[tuple[str, str]] = []
        for feature in features:
            with suppress(UserError):
                found += zip(
                    self._conformed(feature),
                    SENT_TYPES.get(feature.kind, ["VARCHAR"]),
                    strict=True,
                )
        return found

    def places(self, features: tuple[Feature, ...]) -> list[tuple[str, int | None]]:
        """For each column that the features are read from: its name, or that of a list and its place there."""
        places = []
        for feature in features:
            for sql in self._conformed(feature):
                if sql not in self._places:
                    raise pair_of(self._source, feature.column, self._table).mismatch()
                places.append(self._places[sql])
        return places


class Reader:
    """A reader turns a batch that was sent for the `expected` features into those of a model with this preparation.

    If it `requests`, it needs the lists that are sent on request.
    """

    def __init__(
        self,
        function: str,
        source: Table,
        expected: tuple[Feature, ...],
        preparation: Preparation,
        table: str = "the model",
    ) -> None:
        self._places = SentColumns(function, source, expected, table).places(preparation.features)
        self._names = [name for name, _ in self._places]
        self._input = ModelInput(replayed(preparation.features), preparation.preprocess)
        self.requests = any(member is not None for _, member in self._places)

    def __call__(self, batch: pa.RecordBatch) -> FeatureSet:
        return self._input.read_batch(self._picked(batch))

    def of_table(self, table: pa.Table) -> FeatureSet:
        return self._input.read(self._picked(table).columns)

    def _picked(self, rows: pa.RecordBatch | pa.Table) -> pa.RecordBatch | pa.Table:
        if not self.requests:
            return rows.select(self._names)
        if not set(self._names) <= set(rows.column_names):
            raise UserError(
                "the model has other features than the first in its table; pass it as SELECT * EXCLUDE (features)"
            )
        columns = [rows[name] if at is None else pc.list_element(rows[name], at) for name, at in self._places]
        return type(rows).from_arrays(columns, self._names)

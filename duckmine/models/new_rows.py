"""The columns of new rows, as SQL sends them to a model.

Planning sees only the type of a model's table, which names the features of its first model. Those columns are sent as
they are needed. A model that was inserted later may read others, so all others can be sent on request, in lists.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress

from duckmine.encode.features import FeatureInput, feature_type
from duckmine.models.preparation import Feature
from duckmine.plan.matching import Pair, as_number
from duckmine.plan.schema import Column, Table
from duckmine.runtime.errors import UserError
from duckmine.runtime.lazy import pa, pc

_SENT_TYPES = {"number": ["DOUBLE"], "vector": ["DOUBLE[]"], "sparse": ["VARCHAR[]", "DOUBLE[]"]}


def pair_of(source: Table, trained: Column) -> Pair:
    """A model's feature or group column, with the source's of that name."""
    return Pair(source.column(trained.name, "the model"), trained, "the model")


def replayed(features: tuple[Feature, ...]) -> tuple[Feature, ...]:
    """The features with the types that `conformed` gives them."""
    types = {"number": "DOUBLE", "vector": "DOUBLE[]", "sparse": "MAP(VARCHAR, DOUBLE)"}
    return tuple(Feature(Column(column.name, types.get(kind, "VARCHAR")), kind) for column, kind in features)


def conformed(source: Table, feature: Feature) -> list[str]:
    """SQL for a feature of new rows, on the scale that it had in training, as `replayed` features are read."""
    pair, kind = pair_of(source, feature.column), feature.kind
    column = pair.new
    if kind in ("category", "text"):
        if feature_type(column) not in ("number", "category") and column.type != "JSON":
            raise pair.mismatch()
        return [column.as_text()]
    if kind == "number":
        return [as_number("predict", source, pair)]
    if column.type == '"NULL"':
        return [f"NULL::{each}" for each in _SENT_TYPES[kind]]
    if feature_type(column) != kind:
        wanted = "a list of numbers" if kind == "vector" else "a MAP or a list of text"
        raise UserError(f"column {column.name!r} is {column.type[:60]}, but the model needs {wanted}; cast it")
    return FeatureInput([column], []).select()


def _as_features(column: Column) -> list[Feature]:
    """Every way in which a model may have been trained on such a column."""
    kind = feature_type(column)
    if kind != "number":
        return [Feature(column, kind)] if kind else []
    types = ["DATE", "TIMESTAMP"] if column.is_moment else [column.type]
    return [Feature(column, "category"), *(Feature(Column(column.name, each), "number") for each in types)]


class SentColumns:
    """`always` is SQL by name. `on_request` is SQL for each member of some lists, by the list's name."""

    def __init__(self, source: Table, expected: tuple[Feature, ...]) -> None:
        self._source = source
        possible = [feature for column in source.columns for feature in _as_features(column)]
        self._places: dict[str, tuple[str, int | None]] = {}
        self.always: dict[str, str] = {}
        for sql, _ in self._typed_sql(expected or possible):
            name = f"c{len(self.always)}"
            self.always[name], self._places[sql] = sql, (name, None)
        self.on_request: dict[str, list[str]] = defaultdict(list)
        for sql, sql_type in self._typed_sql(possible):
            if sql not in self._places:
                self._places[sql] = sql_type, len(self.on_request[sql_type])
                self.on_request[sql_type].append(sql)

    def _typed_sql(self, features: tuple[Feature, ...] | list[Feature]) -> list[tuple[str, str]]:
        """A feature that the source cannot give is passed over, since the model may be another that needs none."""
        found: list[tuple[str, str]] = []
        for feature in features:
            with suppress(UserError):
                found += zip(conformed(self._source, feature), _SENT_TYPES.get(feature.kind, ["VARCHAR"]), strict=True)
        return found

    def places(self, features: tuple[Feature, ...]) -> list[tuple[str, int | None]]:
        """For each column that the features are read from: its name, or that of a list and its place there."""
        places = []
        for feature in features:
            for sql in conformed(self._source, feature):
                if sql not in self._places:
                    raise pair_of(self._source, feature.column).mismatch()
                places.append(self._places[sql])
        return places


def picker(places: list[tuple[str, int | None]]) -> Callable[[pa.RecordBatch], pa.RecordBatch]:
    """From a batch as it was sent to the columns at those `places`."""
    names = [name for name, _ in places]

    def pick_members(batch: pa.RecordBatch) -> pa.RecordBatch:
        if not set(names) <= set(batch.column_names):
            raise UserError(
                "the model has other features than the first in its table; pass it as SELECT * EXCLUDE (features)"
            )
        columns = [batch[name] if at is None else pc.list_element(batch[name], at) for name, at in places]
        return pa.record_batch(columns, names)

    return pick_members if any(at is not None for _, at in places) else lambda batch: batch.select(names)

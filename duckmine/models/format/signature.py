"""What a model reads and predicts. It is stored as text in the model's own row, so no cast of a table can change it."""

from __future__ import annotations

import json
from functools import lru_cache
from typing import NamedTuple

from duckmine.models.inputs.preparation import DENSE_KINDS, SPARSE_KINDS, Feature, require
from duckmine.plan.schema import Column, struct_fields
from duckmine.plan.sql import struct

# DuckDB casts one struct to another only if they share a field, as an INSERT among other models needs.
_SHARED_FIELD = "__duckmine_any"
_UNKNOWN_TYPES = ('"NULL"', "JSON")  # a data frame or a JSON file keeps no type for a NULL


class Signature(NamedTuple):
    """`word_rules` names what stemmed a text feature and chose its stop words: see `TextOptions.word_rules`."""

    features: tuple[Feature, ...]
    prediction_type: str
    word_rules: str = ""

    def to_json(self) -> str:
        features = [[column.name, kind, _stored_type(column, kind)] for column, kind in self.features]
        return json.dumps(self._asdict() | {"features": features})


@lru_cache(maxsize=32)
def read_signature(text: str) -> Signature:
    stored = json.loads(text)
    features = tuple(Feature(Column(name, sql_type), kind) for name, kind, sql_type in stored["features"])
    for column, kind in features:
        # The type is written into SQL, so it must be a plain one.
        is_plain = column.is_numeric or (column.type == "VARCHAR" and kind != "number")
        require(is_plain and isinstance(column.name, str) and kind in DENSE_KINDS + SPARSE_KINDS, "a feature is wrong")
    return Signature(features, without_enum(Column("", str(stored["prediction_type"]))), str(stored["word_rules"]))


def without_enum(column: Column) -> str:
    """The type of predicted classes. An ENUM would list values that the model has not learned."""
    return "VARCHAR" if column.is_enum else column.type


def _stored_type(column: Column, kind: str) -> str:
    if kind == "vector" or column.type == '"NULL"':
        return "DOUBLE"
    return "VARCHAR" if column.is_text or kind in SPARSE_KINDS else column.type


def features_sql(features: tuple[Feature, ...]) -> str:
    """The column `features`: a struct of NULLs whose type tells planning each feature's name, kind and type."""
    shared = {_SHARED_FIELD: "NULL::BOOLEAN"}
    fields = {column.name: struct({kind: f"NULL::{_stored_type(column, kind)}"} | shared) for column, kind in features}
    return struct(fields | shared)


def features_in_type(sql_type: str) -> tuple[Feature, ...]:
    """The features that the type of such a column names. They are those of the first model in its table."""
    features = []
    for member in _fields(sql_type):
        for field in _fields(member.type):
            if field.name in DENSE_KINDS + SPARSE_KINDS:
                lost = "DOUBLE" if field.name == "number" else "VARCHAR"
                trained = lost if field.type in _UNKNOWN_TYPES else field.type
                features.append(Feature(Column(member.name, trained), field.name))
    return tuple(features)


def _fields(sql_type: str) -> tuple[Column, ...]:
    return struct_fields(sql_type) if sql_type.startswith("STRUCT(") and sql_type.endswith(")") else ()

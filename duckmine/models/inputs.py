"""Reads a model's features and target from the source, in training and again when predicting."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from duckmine.core.feature_set import FeatureSet
from duckmine.core.features import FeatureInput, feature_type
from duckmine.core.inputs import Input, LabelInput, LabelSet, NumberInput
from duckmine.core.schema import Column, Table
from duckmine.core.sql import literal
from duckmine.models.model import Feature
from duckmine.runtime.errors import CAST_TEXT, UserError
from duckmine.runtime.lazy import np, pa
from duckmine.text.counts import count_matrix
from duckmine.text.options import TextOptions
from duckmine.text.tokens import Tokenizer, tokenizer_for

MOST_CLASSES = 10_000


@dataclass
class ModelInput(Input):
    """Text features come last, and arrive as counts of their terms. `steps` is the argument `preprocess`."""

    features: tuple[Feature, ...]
    steps: dict

    @cached_property
    def _texts(self) -> list[Column]:
        return [column for column, kind in self.features if kind == "text"]

    @cached_property
    def _others(self) -> FeatureInput:
        columns = [column for column, kind in self.features if kind != "text"]
        return FeatureInput(columns, [column for column, kind in self.features if kind == "category"])

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        return tokenizer_for(TextOptions.from_values(self.steps))

    def __getstate__(self) -> dict:
        return {name: value for name, value in vars(self).items() if name != "_tokenizer"}

    def select(self) -> list[str]:
        return self._others.select() + [f"{column.sql}::VARCHAR" for column in self._texts]

    def vocabulary(self, columns: list[pa.ChunkedArray]) -> list[pa.ChunkedArray]:
        """Parts do not share the terms of a text, which `Recoder` finds by their spelling."""
        return self._others.vocabulary(columns) + [text[:0] for text in columns[len(columns) - len(self._texts) :]]

    def read_batch(self, batch: pa.RecordBatch) -> FeatureSet:
        return self.read(pa.Table.from_batches([batch]).columns) if self._texts else self._others.read_batch(batch)

    def read(self, columns: list[pa.ChunkedArray]) -> FeatureSet:
        features = self._others.read(columns)
        for column, text in zip(self._texts, columns[len(columns) - len(self._texts) :], strict=True):
            counts, keys = count_matrix(self._tokenizer, text)
            terms = pa.table({"feature": pa.repeat(column.name, len(keys)), "key": keys})
            if features.sparse is not None:
                from scipy.sparse import hstack

                counts = hstack([features.sparse, counts], format="csr")
                terms = pa.concat_tables([features.terms, terms], promote_options="permissive")
            features.sparse, features.terms = counts, terms
            features.complete &= text.is_valid().to_numpy()
        return features


class _ClassTarget(LabelInput):
    def read(self, columns: list[pa.ChunkedArray]) -> LabelSet:
        labels = super().read(columns)
        classes, fractional = len(labels.levels), self.column.is_number and not self.column.is_integer
        if classes > MOST_CLASSES or (fractional and classes > max(20, np.count_nonzero(labels.codes >= 0) / 2)):
            raise UserError(
                f"column {self.column.name!r} has {classes:,} different values, too many for classes; "
                "use a regression method, or group them"
            )
        return labels


class _NumberTarget(NumberInput):
    def usable(self, data: np.ndarray) -> np.ndarray:
        return np.ones(len(data), bool)


def target_input(column: Column, task: str) -> Input:
    """Rows with no target are kept: NaN for regression, and otherwise the code -1."""
    if task != "regression":
        return _ClassTarget(column, keep_missing=True)
    if not column.is_numeric:
        raise UserError(f"the target {column.name!r} is {column.type[:60]}; use a classifier, or {CAST_TEXT}")
    return _NumberTarget(column)


def has_target(targets: np.ndarray | LabelSet) -> np.ndarray:
    return targets.codes >= 0 if isinstance(targets, LabelSet) else ~np.isnan(targets)


def text_as(column: Column, trained: Column) -> str:
    """SQL for the text of a category or group, spelled as it was in training: 1.0 meets the INTEGER 1."""
    value = column.sql
    if column.type == trained.type or trained.is_text:
        return _text(value, column)
    same = f"try_cast({value} AS {trained.type})"
    if not (column.is_number and trained.is_number):
        return f"coalesce({_text(same, trained)}, {_text(value, column)})"
    # A cast that rounds must not turn 1.4 into 1.
    exact = f"{same}::DOUBLE = {value}::DOUBLE"
    return f"CASE WHEN {exact} THEN {_text(same, trained)} ELSE nullif({value}::VARCHAR, 'nan') END"


def group_key(columns: list[Column], trained: list[Column]) -> str:
    """SQL for one text that is equal in the source and in the model when the group is."""
    texts = [text_as(column, model_column) for column, model_column in zip(columns, trained, strict=True)]
    return f"to_json([{', '.join(texts)}])::VARCHAR" if texts else "''"


def _text(value: str, column: Column) -> str:
    return (f"nullif({value} + 0, 'nan')" if column.is_float else value) + "::VARCHAR"


def replayed(features: tuple[Feature, ...]) -> tuple[Feature, ...]:
    """The features with the types that `conformed` gives them."""
    types = {"number": "DOUBLE", "vector": "DOUBLE[]", "sparse": "MAP(VARCHAR, DOUBLE)"}
    return tuple(Feature(Column(column.name, types.get(kind, "VARCHAR")), kind) for column, kind in features)


def conformed(source: Table, feature: Feature) -> list[str]:
    """SQL for a feature of new rows, on the scale that it had in training, as `replayed` features are read."""
    trained, kind = feature
    column = source.column(trained.name, "the model")
    if kind in ("category", "text"):
        return [text_as(column, trained)]
    mismatch = f"column {column.name!r} is {column.type[:60]}, but the model was trained on {trained.type[:60]}"
    if kind == "number" and column.type == "VARCHAR":
        mismatch += f"; {CAST_TEXT}"
        # The CSV reader makes text of a column that is empty in every row.
        return [f"CASE WHEN {column.sql} IS NOT NULL THEN error({literal(f'predict: {mismatch}.')}) END::DOUBLE"]
    if column.type == '"NULL"':
        types = {"number": ["DOUBLE"], "vector": ["DOUBLE[]"], "sparse": ["VARCHAR[]", "DOUBLE[]"]}[kind]
        return [f"NULL::{each}" for each in types]
    if feature_type(column) != kind or _clock(column) != _clock(trained):
        raise UserError(f"{mismatch}; cast it")
    selected = FeatureInput([column], []).select()
    if (column.type == "DATE") != (trained.type == "DATE"):
        return [f"({selected[0]}) {'*' if column.type == 'DATE' else '/'} 86400"]
    return selected


def _clock(column: Column) -> str:
    """What a number counts from."""
    if not column.is_temporal:
        return ""
    return "epoch" if column.is_moment else column.type[:4]

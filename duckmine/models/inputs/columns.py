"""Reads a model's features and target from the source, in training and again when predicting."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from duckmine.encode.categories import refuse_two_spellings
from duckmine.encode.feature_set import FeatureSet
from duckmine.encode.features import FeatureInput
from duckmine.encode.inputs import Input, LabelInput, LabelSet, NumberInput
from duckmine.models.inputs.preparation import Feature
from duckmine.plan.kinds import unsuitable
from duckmine.plan.schema import Column, Table
from duckmine.runtime.errors import UserError
from duckmine.runtime.lazy import np, pa
from duckmine.runtime.parts import Parts, Work, unchanged
from duckmine.text.counts import count_matrix
from duckmine.text.options import TextOptions
from duckmine.text.tokens import Tokenizer, tokenizer_for

MOST_CLASSES = 10_000


@dataclass
class ModelInput(Input):
    """Text features come last, and arrive as counts of their terms. `preprocess` is the argument of `train`.

    In training, with their `table`, text columns that are not in `categorical` must be true categories.
    """

    features: tuple[Feature, ...]
    preprocess: dict
    table: Table | None = None
    categorical: Collection[Column] = ()
    for_free_text: str = "pass preprocess := {text: {}}"
    enums_as_text: bool = False

    @cached_property
    def _texts(self) -> list[Column]:
        return [column for column, kind in self.features if kind == "text"]

    @cached_property
    def _others(self) -> FeatureInput:
        columns = [column for column, kind in self.features if kind != "text"]
        named = set(self.categorical)
        listed = [c for c, kind in self.features if kind == "category" and (c in named or not c.is_text)]
        return FeatureInput(columns, listed, self.table, self.for_free_text, self.enums_as_text)

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        return tokenizer_for(TextOptions.from_values(self.preprocess))

    def __getstate__(self) -> dict:
        return {name: value for name, value in vars(self).items() if name != "_tokenizer"}

    def select(self) -> list[str]:
        return self._others.select() + [f"{column.sql}::VARCHAR" for column in self._texts]

    def vocabulary(self, columns: list[pa.ChunkedArray]) -> list[pa.ChunkedArray]:
        """Parts do not share the terms of a text, which `Recoder` finds by their spelling."""
        return self._others.vocabulary(columns) + [text[:0] for text in columns[len(columns) - len(self._texts) :]]

    def prepare(self, data: FeatureSet, offsets: np.ndarray) -> FeatureSet:
        return self._others.prepare(data, offsets)

    def preparation(self, parts: Parts) -> Work:
        return self._others.preparation(parts)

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


@dataclass
class _ClassTarget(LabelInput):
    as_it_is: bool = False

    def read(self, columns: list[pa.ChunkedArray]) -> LabelSet:
        labels = super().read(columns)
        classes, fractional = len(labels.levels), self.column.is_number and not self.column.is_integer
        if classes > MOST_CLASSES or (fractional and classes > max(20, np.count_nonzero(labels.codes >= 0) / 2)):
            raise UserError(
                f"column {self.column.name!r} has {classes:,} different values, too many for classes; "
                "use a regression method, or group them"
            )
        if self.column.is_text and not self.as_it_is:
            refuse_two_spellings(self.column, labels.levels)
        return labels


class _NumberTarget(NumberInput):
    def usable(self, data: np.ndarray) -> np.ndarray:
        return np.ones(len(data), bool)


class _GuessedNumberTarget(_NumberTarget):
    """No method was named, and two values may as well be classes."""

    def prepare(self, data: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        self._refuse_two_values([_few_values(data)])
        return data

    def preparation(self, parts: Parts) -> Work:
        self._refuse_two_values(parts.map(_few_values))
        return unchanged

    def _refuse_two_values(self, of_parts: list[np.ndarray]) -> None:
        if len(values := np.unique(np.concatenate(of_parts))) == 2:
            raise UserError(
                f"the target {self.column.name!r} has only the values {values[0]:g} and {values[1]:g}; pass "
                "method := 'classification_boosting' for their probabilities, or 'regression_boosting' for a mean"
            )


def _few_values(values: np.ndarray) -> np.ndarray:
    """Up to three that differ."""
    lowest, highest = np.fmin.reduce(values), np.fmax.reduce(values)
    found = np.append([lowest, highest], values[(values > lowest) & (values < highest)][:1])
    return found[~np.isnan(found)]


class WeightInput(NumberInput):
    """Rows whose weight is 0 or missing stay out."""

    def read(self, columns: list[pa.ChunkedArray]) -> np.ndarray:
        weights = super().read(columns)
        if (weights < 0).any():
            raise UserError(f"column {self.column.name!r} in weight has a negative value; filter those rows out")
        return weights

    def usable(self, data: np.ndarray) -> np.ndarray:
        return data > 0


def target_input(column: Column, task: str, is_categorical: bool, is_guessed: bool) -> Input:
    """Rows with no target are kept: NaN for regression, and otherwise the code -1."""
    if task != "regression":
        return _ClassTarget(column, keep_missing=True, as_it_is=is_categorical)
    if not column.is_numeric:
        raise unsuitable(column, f"the target {column.name!r} is {column.short_type}; use a classifier, or cast it")
    return _GuessedNumberTarget(column) if is_guessed else _NumberTarget(column)


def has_target(targets: np.ndarray | LabelSet) -> np.ndarray:
    return targets.codes >= 0 if isinstance(targets, LabelSet) else ~np.isnan(targets)

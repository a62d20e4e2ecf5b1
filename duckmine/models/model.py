"""One group's model in memory."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from duckmine.core.schema import Column
from duckmine.models.method import Arrays, Method
from duckmine.runtime.errors import UserError
from duckmine.runtime.lazy import np

DENSE_KINDS, SPARSE_KINDS = ("number", "category", "vector"), ("sparse", "text")
_DTYPE_KINDS = {float: "f", int: "i", str: "O"}


class Damaged(UserError):
    def __init__(self, detail: str) -> None:
        super().__init__(f"the model is damaged or was edited ({detail}); restore it from a copy or train it again")


def require(condition: Any, detail: str) -> None:
    """Refuse a stored model unless `condition`, or every element of it, holds."""
    if not (condition.all() if isinstance(condition, np.ndarray) else condition):
        raise Damaged(detail)


def expect(arrays: Arrays, name: str, kind: type, *shape: int | None) -> np.ndarray:
    """The array `name`, which must hold float, int or str values in this shape; None stands for any length."""
    array = arrays.get(name)
    if array is None or array.dtype.kind != _DTYPE_KINDS[kind] or array.ndim != len(shape):
        raise Damaged(f"{name} is absent or of the wrong type")
    if array.shape != shape and any(want not in (None, got) for want, got in zip(shape, array.shape, strict=True)):
        raise Damaged(f"{name} has the wrong size")
    return array


class Feature(NamedTuple):
    """A column as it was in training. `kind` is one of `DENSE_KINDS` or `SPARSE_KINDS`."""

    column: Column
    kind: str


@dataclass
class Preparation:
    """How rows become a method's input: `steps` is the argument `preprocess`, and `arrays` is what was learned.

    `arrays["sizes"]` has, for each feature, 1, a list's length, or its count of levels or terms.
    `arrays["vocabulary"]` has those levels and terms, feature after feature.
    """

    features: tuple[Feature, ...]
    steps: dict[str, Any]
    arrays: Arrays

    @cached_property
    def vocabularies(self) -> dict[Feature, np.ndarray]:
        """The levels of each category, and the terms of each sparse feature."""
        found, start = {}, 0
        for feature, size in zip(self.features, self.arrays["sizes"].tolist(), strict=True):
            if feature.kind not in ("number", "vector"):
                found[feature], start = self.arrays["vocabulary"][start : start + size], start + size
        return found

    @cached_property
    def dense(self) -> list[tuple[Feature, int]]:
        """For each column of the feature matrix, its feature and its position in a list (from 1), or 0."""
        return [
            (feature, position)
            for feature, size in zip(self.features, self.arrays["sizes"].tolist(), strict=True)
            if feature.kind in DENSE_KINDS
            for position in (range(1, size + 1) if feature.kind == "vector" else [0])
        ]

    @cached_property
    def terms(self) -> list[tuple[Feature, str]]:
        """For each column of the sparse matrix, its feature and its key."""
        return [(f, term) for f, terms in self.vocabularies.items() if f.kind in SPARSE_KINDS for term in terms]

    @cached_property
    def level_counts(self) -> np.ndarray:
        """For each column of the feature matrix, its number of levels; -1 for a number."""
        return np.array([len(self.vocabularies[f]) if f.kind == "category" else -1 for f, _ in self.dense], np.int64)


class StoredClasses(NamedTuple):
    """The column `classes` of a model's table, as texts, and its members' type.

    If that type cannot hold this model's predictions, `needed_type` is the one that can.
    """

    texts: list[str]
    type: str
    needed_type: str | None


@dataclass
class Model:
    """`labels` are the classes or cluster numbers as text, in the order of the outputs; regression has none.

    Only a model that was read from a table has `stored_as` and `word_rules`.
    """

    method: Method
    options: dict[str, Any]
    preparation: Preparation
    labels: list[str]
    rows: int
    parameters: Arrays
    stored_as: StoredClasses | None = None
    word_rules: str = ""

    @property
    def classes(self) -> StoredClasses:
        """For functions that give predictions, whose type was planned from the table."""
        assert self.stored_as is not None
        if needed := self.stored_as.needed_type:
            raise UserError(
                f"the model predicts {needed[:60]}, but its table was made for {self.stored_as.type[:60]}; pass it as "
                f"SELECT * REPLACE (texts[:len(classes)]::{needed}[] AS classes)"
            )
        return self.stored_as

    def __getitem__(self, name: str) -> np.ndarray:
        return self.parameters[name]

    def expect(self, name: str, kind: type, *shape: int | None) -> np.ndarray:
        return expect(self.parameters, name, kind, *shape)

    @cached_property
    def names(self) -> list[str]:
        """The inputs: the columns of the feature matrix, such as `age` or `embedding[2]`, then `body[term]`."""
        inputs = [*self.preparation.dense, *self.preparation.terms]
        return [feature.column.name + ("" if key == 0 else f"[{key}]") for feature, key in inputs]

    @cached_property
    def levels(self) -> list[np.ndarray | None]:
        """For each of `names`, a category's levels as text, or None."""
        preparation = self.preparation
        return [preparation.vocabularies.get(f) for f, _ in preparation.dense] + [None] * len(preparation.terms)

    def in_source_units(self, index: int, value: Any) -> Any:
        """Undo `preprocess := {standardize: true}` on a value of the input `names[index]`."""
        arrays = self.preparation.arrays
        scaled = "scale" in arrays and index < len(arrays["scale"])
        return value * arrays["scale"][index] + arrays["center"][index] if scaled else value

"""What a model has learned of its features, and the checks on stored arrays."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

from duckmine.plan.schema import Column
from duckmine.runtime.errors import UserError
from duckmine.runtime.lazy import np

Arrays: TypeAlias = "dict[str, np.ndarray]"
"""Named arrays of any shape. Floats are kept as float64, integers and booleans as int64, text as objects."""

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


def of_member(arrays: Arrays, place: int, *shared: str) -> Arrays:
    """Takes one member's arrays out of a stack's. The members share its texts, and the arrays that are named."""
    return {name: each if each.dtype == object or name in shared else each[place] for name, each in arrays.items()}


class Feature(NamedTuple):
    """A column as it was in training. `kind` is one of `DENSE_KINDS` or `SPARSE_KINDS`."""

    column: Column
    kind: str


@dataclass
class Preparation:
    """How rows become a method's input: `preprocess` is the argument of `train`, and `arrays` is what was learned.

    `arrays["sizes"]` has, for each feature, 1, a list's length, or its count of levels or terms.
    `arrays["vocabulary"]` has those levels and terms, feature after feature. The members of a `stack` share those two,
    and all texts.
    """

    features: tuple[Feature, ...]
    preprocess: dict[str, Any]
    arrays: Arrays
    stack: tuple[int, ...] = ()

    def member(self, place: int) -> Preparation:
        member = copy(self)  # keeps the cached properties, which hold for all members
        member.arrays, member.stack = of_member(self.arrays, place, "sizes"), ()
        return member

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
    def logged(self) -> list[int]:
        """The columns of the feature matrix that the step `log` changes."""
        names = self.preprocess.get("log", ())
        return [index for index, (feature, _) in enumerate(self.dense) if feature.column.name in names]

    @cached_property
    def terms(self) -> list[tuple[Feature, str]]:
        """For each column of the sparse matrix, its feature and its key."""
        return [(f, term) for f, terms in self.vocabularies.items() if f.kind in SPARSE_KINDS for term in terms]

    @cached_property
    def level_counts(self) -> np.ndarray:
        """For each column of the feature matrix, its number of levels; -1 for a number."""
        return np.array([len(self.vocabularies[f]) if f.kind == "category" else -1 for f, _ in self.dense], np.int64)


def starts(parts: Sequence[Any]) -> np.ndarray:
    """Where each part begins once they are joined end to end, and then their total length."""
    return np.cumsum([0, *map(len, parts)])

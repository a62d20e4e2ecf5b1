"""The prepared rows that a method is fitted on."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from duckmine.encode.feature_set import FeatureSet
from duckmine.runtime.errors import NeedsAllRows, UserError
from duckmine.runtime.lazy import np
from duckmine.runtime.parts import MemoryParts, Parts


@dataclass
class Sample:
    """Prepared rows in memory. Every level of a category, and every class, occurs in the group that they are from.

    `targets` are float64 values, or int64 codes below `classes`. `weights` are positive, with a mean of 1.
    """

    features: FeatureSet
    targets: np.ndarray
    weights: np.ndarray
    classes: int
    seed: int

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, rows: Any) -> Sample:
        return replace(self, features=self.features[rows], targets=self.targets[rows], weights=self.weights[rows])


@dataclass
class Samples:
    """One group's `rows`, as `parts` that are each a `Sample`. `example` has their names, levels, classes and seed."""

    parts: Parts
    example: Sample
    rows: int

    @staticmethod
    def of(sample: Sample) -> Samples:
        return Samples(MemoryParts([sample]), sample, len(sample))

    def whole(self, what: str, remedy: str) -> Sample:
        """All rows at once, for `what` cannot be done in passes."""
        if self.parts.whole is None:
            raise needs_all_rows(what, remedy)
        return self.parts.whole


def needs_all_rows(what: str, remedy: str) -> UserError:
    return NeedsAllRows(
        f"{what} needs all rows at once, and they do not fit the memory_limit; {remedy}, "
        "use fewer rows or features, or raise memory_limit"
    )

"""The prepared rows that a method is fitted on."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from duckmine.encode.feature_set import FeatureSet
from duckmine.runtime.errors import NeedsAllRows, UserError
from duckmine.runtime.lazy import np
from duckmine.runtime.parts import MemoryParts, Parts
from duckmine.runtime.threads import parallel_blocks

Shared = TypeVar("Shared")


@dataclass
class Sample:
    """Prepared rows in memory. Every level of a category, and every class, occurs in the group that they are from.

    `targets` are float64 values, or int64 codes below `classes`. `weights` are positive. They have a mean of 1, unless
    the user's `weight` is a factor in them, which is then also given as `counts`.
    """

    features: FeatureSet
    targets: np.ndarray
    weights: np.ndarray
    classes: int
    seed: int
    counts: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, rows: Any) -> Sample:
        counts = None if self.counts is None else self.counts[rows]
        return Sample(self.features[rows], self.targets[rows], self.weights[rows], self.classes, self.seed, counts)


@dataclass
class Samples:
    """One group's `rows`, as `parts` that are each a `Sample`. `example` has their names, levels, classes and seed."""

    parts: Parts
    example: Sample
    rows: int
    _shared: dict[Any, Any] = field(default_factory=dict)

    def shared(self, make: Callable[[Samples], Shared]) -> Shared:
        """`make(self)`, which is kept for further fits to these rows."""
        if make not in self._shared:
            self._shared[make] = make(self)
        return self._shared[make]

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


def feature_hashes(features: FeatureSet, seed: int) -> np.ndarray:
    """A random-looking uint64 for each row, which equal rows share."""
    from duckmine.kernels.space.row_order import row_hashes

    values = np.require(features.values, float, ["C", "W"])
    hashes = np.concatenate(parallel_blocks(lambda i, j: row_hashes(values[i:j], seed), len(values), 2**16))
    return hashes if features.sparse is None else hashes + term_hashes(features.sparse)


def term_hashes(terms: Any) -> np.ndarray:
    """For each row of a CSR matrix, the sum of its entries' hashes."""
    from duckmine.kernels.space.row_order import row_hashes

    sums = np.pad(row_hashes(np.column_stack([terms.indices, terms.data]), 0).cumsum(), (1, 0))
    return np.diff(sums[terms.indptr])

"""The prepared rows that a method is fitted on."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from duckmine.encode.feature_set import FeatureSet
from duckmine.encode.together import Identifiers
from duckmine.models.fitting.times import Times
from duckmine.runtime.lazy import np
from duckmine.runtime.parts import Parts
from duckmine.runtime.threads import parallel_blocks

Result = TypeVar("Result")


@dataclass
class Sample:
    """Prepared rows in memory. Every level of a category, and every class, occurs in the group that they are from.

    `targets` are float64 values, or int64 codes below `classes`. `weights` are positive. They have a mean of 1, unless
    the user's `weight` is a factor in them, which is then also given as `counts`. The rows of a `stack` come member
    after member, and each member has as many.

    A method that holds rows out gets their `identifiers`, and any `times`. `class_ranks` are the places of the classes
    in the order of their names, which the order of an ENUM does not change.
    """

    features: FeatureSet
    targets: np.ndarray
    weights: np.ndarray
    classes: int
    seed: int
    counts: np.ndarray | None = None
    stack: tuple[int, ...] = ()
    identifiers: Identifiers | None = None
    times: Times | None = None
    class_ranks: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, rows: Any) -> Sample:
        names = ("features", "targets", "weights", "counts", "identifiers", "times")
        of_rows: dict[str, Any] = {name: own[rows] for name in names if (own := getattr(self, name)) is not None}
        return Sample(classes=self.classes, seed=self.seed, class_ranks=self.class_ranks, **of_rows)

    @property
    def targets_by_name(self) -> np.ndarray:
        return self.targets if self.class_ranks is None else self.class_ranks[self.targets]

    @property
    def members(self) -> int:
        return math.prod(self.stack)

    def by_member(self, of_rows: np.ndarray) -> np.ndarray:
        """Reshapes an array with a place for each row, so that the axis of the stack comes first."""
        return of_rows.reshape(*self.stack, len(of_rows) // self.members, *of_rows.shape[1:])

    def in_blocks(self, work: Callable[[Sample], Result], rows: int) -> list[Result]:
        """`work` on that many rows at a time, in parallel. A stack is one block."""
        if self.stack or len(self) <= rows:
            return [work(self)]
        return parallel_blocks(lambda start, stop: work(self[start:stop]), len(self), rows)

    @property
    def classes_apart(self) -> np.ndarray:
        """The targets, with a run of codes of its own for each member."""
        if not self.stack:
            return self.targets
        return (self.by_member(self.targets) + self.classes * np.arange(self.members)[:, None]).ravel()

    def class_weights(self) -> np.ndarray:
        totals = np.bincount(self.classes_apart, self.weights, self.members * self.classes)
        return totals.reshape(*self.stack, self.classes)


@dataclass
class Samples:
    """One group's `rows`, as `parts` that are each a `Sample`. `example` has their names, levels, classes and seed.

    `entities` are the `Entities` of all parts in turn, if their rows are not independent.
    """

    parts: Parts
    example: Sample
    rows: int
    entities: Any = None
    _shared: dict[Any, Any] = field(default_factory=dict)

    def shared(self, make: Callable[[Samples], Result]) -> Result:
        """`make(self)`, which is kept for further fits to these rows."""
        if make not in self._shared:
            self._shared[make] = make(self)
        return self._shared[make]

    @staticmethod
    def of(sample: Sample) -> Samples:
        return Samples(Parts.of(sample), sample, len(sample) // sample.members)


def feature_hashes(features: FeatureSet, seed: int) -> np.ndarray:
    """A random-looking uint64 for each row, which equal rows share."""
    from duckmine.kernels.space.row_order import row_hashes

    values = np.require(features.values, float, ["C", "W"])
    hashes = np.concatenate(parallel_blocks(lambda i, j: row_hashes(values[i:j], seed), len(values) or 1, 2**16))
    return hashes if features.sparse is None else hashes + term_hashes(features.sparse)


def term_hashes(terms: Any) -> np.ndarray:
    """For each row of a CSR matrix, the sum of its entries' hashes."""
    from duckmine.kernels.space.row_order import row_hashes

    sums = np.pad(row_hashes(np.column_stack([terms.indices, terms.data]), 0).cumsum(), (1, 0))
    return np.diff(sums[terms.indptr])

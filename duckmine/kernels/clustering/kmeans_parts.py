"""Rows in parts, and Lloyd's algorithm as passes over them.

A pass is `parts.map(work, *arguments)`, and its results merge to the same bits for any split and order of the rows.
What a `Part` remembers between passes only saves time, so a source may as well build its parts anew for each.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from duckmine.kernels.clustering.center_distances import copy_row, own_distances
from duckmine.kernels.clustering.cluster_sums import Frame, add_labelled_rows, frame_of, magnitudes, move_to_means
from duckmine.kernels.clustering.nearest_center import Assignment, new_assignment, reassign
from duckmine.kernels.space.metrics import COSINE, space_of, unit_rows
from duckmine.kernels.space.search_space import point_hashes
from duckmine.runtime.errors import TooFewRows
from duckmine.runtime.job import checkpoint, current_job, require_memory
from duckmine.runtime.parts import MemoryParts, Parts
from duckmine.runtime.threads import parallel_map

Result = TypeVar("Result")

_PRODUCTS_PER_CALL = 2**28  # a kernel call then takes well under a second
_THREAD_WORTHY = 2**21  # products in a pass


class Part:
    """Some complete rows, as an (n, d) array or a CSR array, with starting `labels` (-1 for none) if there are any.

    Under 'cosine' a row of zeros has no direction, so it stays out; `kept` marks the others.
    """

    def __init__(self, values: Any, metric: str, labels: np.ndarray | None = None) -> None:
        self.kept = has_direction(values, metric)
        self.values, self.labels = values, labels
        if not self.kept.all():
            self.values, self.labels = values[self.kept], None if labels is None else labels[self.kept]
        self.width = values.shape[1]
        self.space = space_of(self.values, metric, np.zeros(0, bool))
        self.weights = np.zeros(0)  # only a sample has any
        self._assignment: Assignment | None = None
        self._frame: Frame | None = None
        self._centers: np.ndarray | None = None

    def __len__(self) -> int:
        return self.values.shape[0]

    @cached_property
    def hashes(self) -> np.ndarray:
        return point_hashes(self.space)

    def assignment(self, frame: Frame, centers: np.ndarray) -> Assignment:
        """`centers` must never change in place."""
        if self._assignment is None or self._frame != frame or len(self._assignment.sizes) != len(centers):
            self._assignment = new_assignment(self.space, len(centers), self.width, frame.limbs)
            self._frame = frame
        elif centers is self._centers:
            return self._assignment
        self._centers = centers
        block = 1 + _PRODUCTS_PER_CALL * len(self) // max(1, len(centers) * self.values.size)
        for start in range(0, len(self), block):
            checkpoint()
            reassign(start, min(start + block, len(self)), self.space, self.weights, frame, centers, self._assignment)
        return self._assignment

    def squared_distances(self, frame: Frame, centers: np.ndarray) -> np.ndarray:
        """Gives each row's squared distance to the nearest centre, times the square of the zoom."""
        labels = self.assignment(frame, centers).labels if len(centers) > 1 else np.zeros(0, np.int32)
        squares = np.empty((1, len(self)))
        own_distances(self.space, centers, labels, frame.zoom, squares)
        return squares[0]


def has_direction(values: Any, metric: str) -> np.ndarray:
    if metric != "cosine":
        return np.ones(values.shape[0], bool)
    return np.any(values, axis=1) if isinstance(values, np.ndarray) else values.count_nonzero(axis=1) > 0


def in_memory(values: Any, metric: str, k: int, labels: np.ndarray | None = None) -> MemoryParts:
    """A part for each thread, in row order; fewer if their sums for `k` clusters would outweigh the rows."""
    worthwhile = min(k * values.size // _THREAD_WORTHY, max(values.size, 2**23) // (k * values.shape[1] or 1))
    cuts = np.linspace(0, values.shape[0], 1 + max(1, min(current_job().threads, worthwhile)), dtype=int)

    def part(rows: slice) -> Part:
        return Part(values[rows], metric, None if labels is None else labels[rows])

    return MemoryParts(parallel_map(part, [slice(*ends) for ends in pairwise(cuts)]))


@dataclass
class Survey:
    """What the driver needs to know of all rows. `size` counts their stored values."""

    rows: int
    undirected: int
    size: int
    width: int
    spherical: bool
    frame: Frame


def _describe(part: Part) -> tuple[Any, ...]:
    counts = len(part), len(part.kept) - len(part), part.values.size, part.weights.sum() or len(part)
    return counts, magnitudes(part.space, np.array([0, len(part)]))[:, 0], (part.width, part.space.metric == COSINE)


def survey_of(parts: Parts, centers: np.ndarray | None = None) -> Survey:
    """`centers` are given from outside, so they may lie beyond the rows."""
    counts, extremes, shapes = zip(*parts.map(_describe), strict=True)
    rows, undirected, size, weight = map(sum, zip(*counts, strict=True))
    least, greatest = min((low for low, _ in extremes if low), default=0.0), max(high for _, high in extremes)
    width, spherical = shapes[0]
    if centers is not None:
        greatest = max(greatest, abs(unit_rows(centers) if spherical else centers).max())
    return Survey(rows, undirected, size, width, spherical, frame_of(least, greatest, weight))


def require_room(survey: Survey, k: int) -> None:
    size = k * survey.width * 8 * (3 * survey.frame.limbs + 4)
    require_memory(size, f"keeping {k:,} centres of {survey.width:,} numbers", "lower k or use fewer features")


def _totals(part: Part, frame: Frame, centers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    assignment = part.assignment(frame, centers)
    return assignment.sums, assignment.sizes


def _label_totals(part: Part, frame: Frame, k: int) -> tuple[np.ndarray, np.ndarray]:
    assert part.labels is not None
    sums = np.zeros((frame.limbs, k, part.width))
    add_labelled_rows(part.space, part.labels.astype(np.int64), frame, sums)
    return sums, np.bincount(part.labels + 1, minlength=k + 1)[1:].astype(float)


def _merged(totals: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    sums, sizes = totals[0]
    for more_sums, more_sizes in totals[1:]:
        sums, sizes = sums + more_sums, sizes + more_sizes
    return sums, sizes


def label_means(parts: Parts, survey: Survey, k: int) -> np.ndarray:
    """The centres of the parts' starting labels."""
    sums, sizes = _merged(parts.map(_label_totals, survey.frame, k))
    # Under 'cosine', a cluster whose rows cancel out keeps this direction.
    centers = np.zeros((k, survey.width))
    centers[:, 0] = 1
    move_to_means(centers, sums, np.maximum(sizes, 1), survey.frame, survey.spherical, np.empty(survey.width))
    return centers


def _farthest(part: Part, frame: Frame, centers: np.ndarray) -> tuple[float, int, np.ndarray]:
    """The greatest squared distance, the negated hash that breaks ties, and the row."""
    found = np.zeros((1, part.width))
    if len(part) == 0:
        return 0.0, 0, found
    squares = part.squared_distances(frame, centers)
    tied = np.flatnonzero(squares == squares.max())
    row = tied[part.hashes[tied].argmin()]
    copy_row(part.space, row, found, 0)
    return squares[row], -int(part.hashes[row]), found


def too_few_distinct(k: int, found: int, spherical: bool) -> TooFewRows:
    return TooFewRows(k, found, f"k := {k}", "rows of distinct direction" if spherical else "distinct rows")


def lloyd(parts: Parts, survey: Survey, start: np.ndarray, max_iter: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each iteration's centres, from `start` until they stop moving, with the sizes of the clusters nearest to them.

    A centre that no row is nearest to moves at once to the row that is farthest from its own.
    """
    centers = start.copy()
    for _ in range(max_iter + 1):
        sums, sizes = _merged(parts.map(_totals, survey.frame, centers))
        while not sizes.all():
            distance, _, row = max(parts.map(_farthest, survey.frame, centers), key=lambda found: found[:2])
            if distance == 0:
                raise too_few_distinct(len(centers), int(np.count_nonzero(sizes)), survey.spherical)
            centers = centers.copy()
            centers[sizes.argmin()] = row
            sums, sizes = _merged(parts.map(_totals, survey.frame, centers))
        yield centers, sizes.copy()
        centers = centers.copy()
        if not move_to_means(centers, sums, sizes, survey.frame, survey.spherical, np.empty(survey.width)):
            return


def last(results: Iterator[Result]) -> Result:
    return deque(results, maxlen=1)[0]

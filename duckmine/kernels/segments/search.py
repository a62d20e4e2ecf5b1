"""Finds the segments that stand out by more than chance would allow among so many.

All conditions and all pairs of them are tried, from histograms: one sweep along a feature's bins gives each of its
conditions the histogram of the other features. Longer segments grow from the best shorter ones, as in a beam search.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from math import lgamma, log
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy.special import ndtri_exp

from duckmine.kernels.segments.contrasts import AFTER, BEFORE, CELL, CHANGED_MEAN, COUNT, SUM, Question
from duckmine.kernels.segments.histograms import (
    EQUAL,
    FROM,
    UP_TO,
    BinnedFeature,
    Condition,
    HistogramLayout,
    RowsByBin,
    best_refinements,
)
from duckmine.kernels.segments.levels import refinements_of_levels
from duckmine.runtime.job import checkpoint
from duckmine.runtime.threads import parallel_map

# Where features are too many for all their pairs, one of each pair is a leader: it stands out most by itself.
_MOST_PAIRS, _FEWEST_LEADERS = 64 * 64, 4
_BEAM = 32

# The chances that noise gives a finding of some size, and that it adds a condition to a true one.
_FALSE_FINDING, _FALSE_CONDITION = 0.01, 0.05
# Neighbouring cuts are so alike that a feature's count as at most this many tests.
_TESTS_IN_CUTS = 24
_FEWEST_ROWS = 4
_STRENGTH_WITHOUT_NOISE = 2.0
_ROWS_WORTH_THREADS = 20_000
_MANY_LEVELS = 64


class Segment(NamedTuple):
    score: float
    strength: float
    conditions: tuple[Condition, ...]


class Dependence(Protocol):
    """A way in which rows are less evidence than as many independent ones."""

    def bears_on(self, conditions: tuple[Condition, ...]) -> bool: ...

    def discount(self, rows: np.ndarray, question: Question) -> float: ...


@dataclass
class SegmentSearch:
    """`values` are whole numbers, as `contrasts` needs them, or the moments of rows that stand for several values.

    If the table `is_exact`, it has no noise at all.
    """

    features: list[BinnedFeature]
    values: np.ndarray
    is_after: np.ndarray
    question: Question
    clusters: Callable[[], Sequence[Dependence]] = list  # asked only once a segment stands out by its rows
    is_exact: bool = False
    _rows_by_bin: dict[int, RowsByBin] = field(default_factory=dict)

    def discount(self, conditions: tuple[Condition, ...], rows: np.ndarray) -> float:
        """The factor by which the strength of a segment, which has those rows, shrinks as they are not independent."""
        bearing = [each for each in self._clusters if each.bears_on(conditions)]
        return min((each.discount(rows, self.question) for each in bearing), default=1.0)

    @cached_property
    def _clusters(self) -> Sequence[Dependence]:
        return self.clusters()

    @property
    def means(self) -> np.ndarray:
        """One value for each row."""
        if self.values.ndim == 1:
            return self.values
        return self.values[:, SUM] / np.maximum(self.values[:, COUNT], 1e-9)

    def rows_of(self, conditions: tuple[Condition, ...]) -> np.ndarray:
        return reduce(np.logical_and, (self.features[feature].rows(kind, bin) for feature, kind, bin in conditions))

    def is_one_of_many(self, condition: Condition) -> bool:
        """Whether this is a level of a category that has too many for a pass over all rows each."""
        return condition.kind == EQUAL and len(self.features[condition.feature].allowed) > _MANY_LEVELS

    def positions_of(self, conditions: tuple[Condition, ...]) -> np.ndarray:
        """The rows that meet the conditions, as rising numbers. Those of a level are looked up."""
        levels = [self._rows_in(each.feature, each.bin) for each in conditions if self.is_one_of_many(each)]
        if not levels:
            return np.flatnonzero(self.rows_of(conditions))
        rows = min(levels, key=len)
        for feature, kind, bin in conditions:
            bins, allowed = self.features[feature]
            rows = rows[BinnedFeature(bins[rows], allowed).rows(kind, bin)]
        return rows

    def _rows_in(self, feature: int, bin: int) -> np.ndarray:
        if feature not in self._rows_by_bin:
            self._rows_by_bin[feature] = RowsByBin.of(self.features[feature])
        return self._rows_by_bin[feature].rows_in(bin)

    @cached_property
    def _tests(self) -> int:
        counts = (feature.allowed.sum(axis=0) for feature in self.features)
        return max(1, sum(int(own[EQUAL]) + min(int(own[UP_TO] + own[FROM]), _TESTS_IN_CUTS) for own in counts))

    def needed(self, size: int, chance: float = _FALSE_FINDING) -> float:
        """The strength that a segment of that size needs, by Bonferroni's rule. A change has two tests of two sides."""
        if self.is_exact:
            return _STRENGTH_WITHOUT_NOISE
        tests = size * log(self._tests) - lgamma(size + 1) + log(4 if self.question.kind >= CHANGED_MEAN else 1)
        return -float(ndtri_exp(log(chance) - max(tests, 0)))

    def candidates(self, max_size: int) -> list[Segment]:
        """Best first. They may still be copies or echoes of each other."""
        order = sorted(range(len(self.features)), key=lambda index: len(self.features[index].allowed))
        stage = _Stage(self, order, len(order))
        found = latest = stage.refined((), stage.overall, np.empty((0, *stage.overall.shape)))
        if max_size > 1:
            if len(order) ** 2 > _MOST_PAIRS:
                stage = stage.with_leaders_first(max(_MOST_PAIRS // len(order), _FEWEST_LEADERS))
            latest = self._best_of(stage.pairs, range(len(order)))
            found = found + latest
        for _ in range(2, max_size):
            latest = self._best_of(stage.longer, latest[:_BEAM])
            found = found + latest
        needed = {size: self.needed(size) for size in {len(segment.conditions) for segment in found}}
        return sorted((each for each in found if each.strength >= needed[len(each.conditions)]), key=rank_key)

    def _best_of(self, work: Callable[[Any], list[Segment]], items: Sequence[Any]) -> list[Segment]:
        return _best_of_their_kind([segment for own in map_over(len(self.values), work, items) for segment in own])


def map_over(rows: int, work: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """On all threads, unless the rows are so few that they would only take turns with the GIL."""
    return parallel_map(work, items) if rows > _ROWS_WORTH_THREADS and items else list(map(work, items))


def rank_key(segment: Segment) -> tuple:
    return -segment.score, len(segment.conditions), segment.conditions


def _best_of_their_kind(segments: list[Segment]) -> list[Segment]:
    """Best first, and of those that differ only in where they cut, just the best."""
    best: dict[tuple, Segment] = {}
    for segment in sorted(segments, key=rank_key):
        best.setdefault(
            tuple((feature, kind, bin * (kind == EQUAL)) for feature, kind, bin in segment.conditions), segment
        )
    return list(best.values())


class _Stage:
    """The search's features in some `order`. Each is paired with those before it, among the first `partners`."""

    def __init__(self, search: SegmentSearch, order: list[int], partners: int) -> None:
        self.search, self.order, self.partners = search, order, partners
        self.layout = HistogramLayout(
            [search.features[index] for index in order[:partners]], search.values, search.is_after
        )
        self.overall = self.layout.histogram(np.arange(len(search.values), dtype=np.int32), partners)
        self.needed = search.needed(1, _FALSE_CONDITION)
        self.fewest_rows = 1 if search.is_exact else _FEWEST_ROWS

    def refined(
        self, conditions: tuple[Condition, ...], histogram: np.ndarray, others: np.ndarray, needed: float | None = None
    ) -> list[Segment]:
        """The segments that have one more condition, on one of the features that the histogram has."""
        starts = self.layout.starts[: self.layout.starts.searchsorted(len(histogram)) + 1]
        found = np.empty((len(histogram) + 2 * len(starts), 5))
        count = best_refinements(
            histogram,
            others,
            self.overall[0],
            starts,
            self.layout.allowed,
            self.search.question,
            self.needed if needed is None else needed,
            np.empty((2, CELL)),
            found,
        )
        return [self._segment(conditions, refinement) for refinement in found[:count].tolist()]

    def _segment(self, conditions: tuple[Condition, ...], refinement: list[float]) -> Segment:
        score, strength, place, kind, bin = refinement
        added = Condition(self.order[int(place)], int(kind), int(bin))
        return Segment(score, strength, tuple(sorted([*conditions, added])))

    def with_leaders_first(self, count: int) -> _Stage:
        best = dict.fromkeys(self.order, 0.0)
        for segment in self.refined((), self.overall, np.empty((0, *self.overall.shape)), needed=0.0):
            feature = segment.conditions[0].feature
            best[feature] = max(best[feature], segment.strength)
        leaders = set(sorted(best, key=lambda feature: -round(best[feature], 6))[:count])
        return _Stage(self.search, sorted(self.order, key=lambda feature: feature not in leaders), count)

    def pairs(self, place: int) -> list[Segment]:
        """Two cuts of one feature make a range, so a feature that has cuts is its own partner too."""
        index = self.order[place]
        feature = self.search.features[index]
        width = min(place + feature.has_cuts, self.partners)
        if width == 0 or not feature.allowed.any():
            return []
        if not feature.has_cuts:
            return self._pairs_of_levels(index, width)
        found = []
        for condition, histogram in self._sweep(index, width):
            if histogram[0, BEFORE] + histogram[0, AFTER] >= self.fewest_rows:
                found += self.refined((condition,), histogram, self.overall[None])
        return _best_of_their_kind(found)

    def _pairs_of_levels(self, index: int, width: int) -> list[Segment]:
        feature = self.search.features[index]
        by_bin = RowsByBin.of(feature)
        sizes = np.diff(by_bin.starts)
        if self.search.values.ndim > 1:  # a row may stand for less than one value
            sizes = np.minimum(sizes, np.bincount(feature.bins, self.search.values[:, COUNT], len(sizes)))
        levels = np.flatnonzero(feature.allowed[:, EQUAL] & (sizes >= self.fewest_rows))
        found = refinements_of_levels(
            self.layout, width, by_bin, levels, self.overall, self.search.question, self.needed
        )
        return [self._segment((Condition(index, EQUAL, int(level)),), refinement) for *refinement, level in found]

    def _sweep(self, index: int, width: int) -> Iterator[tuple[Condition, np.ndarray]]:
        """Each condition on a feature that has cuts, with the histogram of its rows."""
        feature = self.search.features[index]
        by_bin = RowsByBin.of(feature)
        onward = self.overall[: self.layout.starts[width]].copy()
        so_far = np.zeros_like(onward)
        for bin, kinds in enumerate(feature.allowed.tolist()):
            checkpoint()
            own = self.layout.histogram(by_bin.rows_in(bin), width)
            if bin:
                so_far += own
            for kind, histogram in ((EQUAL, own), (UP_TO, so_far), (FROM, onward)):
                if kinds[kind]:
                    yield Condition(index, kind, bin), histogram
            onward -= own

    def longer(self, segment: Segment) -> list[Segment]:
        conditions = segment.conditions
        shorter = [conditions[:dropped] + conditions[dropped + 1 :] for dropped in range(len(conditions))]
        own, *others = (
            self.layout.histogram(np.flatnonzero(self.search.rows_of(each)).astype(np.int32), self.partners)
            for each in (conditions, *shorter)
        )
        return self.refined(conditions, own, np.array(others))

"""Chooses the segments to report."""

from functools import lru_cache, reduce

import numpy as np

from duckmine.kernels.segments.contrasts import HIGH_NUMBER, HIGH_SHARE, Question, contrast, strength
from duckmine.kernels.segments.histograms import EQUAL, FROM, UP_TO, BinnedFeature, Condition, histogram_of
from duckmine.kernels.segments.search import Segment, SegmentSearch, rank_key
from duckmine.runtime.job import checkpoint

_NEAR_COPY = 0.5
_MOST_COMPARED = 100  # in a breakdown, where each costs a pass over the rows


def search_for(features: list[BinnedFeature], values: np.ndarray, is_after: np.ndarray, kind: int) -> SegmentSearch:
    """The values become whole numbers, so small that no sum of them is rounded."""
    low, high = values.min(), values.max()
    if kind == HIGH_NUMBER and ((values == low) | (values == high)).all() and high - low > 1e-12 * abs(high):
        return SegmentSearch(features, (values == high).astype(np.float64), is_after, Question(HIGH_SHARE, 0.0, True))
    middle = np.partition(values, len(values) // 2)[len(values) // 2]
    span = max(high - low, 1e-6 * abs(middle)) or 1.0
    quanta = 2.0 ** min(32, 52 - len(values).bit_length())
    question = Question(kind, float(-middle / span * quanta), bool(low >= 0))
    return SegmentSearch(features, np.rint((values - middle) / span * quanta), is_after, question)


def findings(search: SegmentSearch, candidates: list[Segment], top: int) -> list[Segment]:
    """The first candidates that each say something new.

    A segment is left out if it is a near copy of a better one. So it is if the better ones explain it, which is
    tested within strata: each row belongs to the smallest chosen segment that holds it.
    """
    packed_rows = lru_cache(256)(lambda condition: np.packbits(search.rows_of((condition,))))
    chosen: list[Segment] = []
    members: list[np.ndarray] = []
    strata, sizes = np.ones((len(search.values), 1), np.int32), [0, len(search.values)]
    wholes = np.empty(0)

    def cells_of(rows: np.ndarray) -> np.ndarray:
        return histogram_of(rows.astype(np.int32), strata, 1, len(sizes), search.values, search.is_after)[1:]

    def is_evident(segment: Segment, rows: np.ndarray) -> bool:
        needed = search.needed(len(segment.conditions))
        own_strength = segment.strength
        if chosen:
            own_strength = min(own_strength, _strength_within(cells_of(rows), wholes, search.question))
        return own_strength >= needed and own_strength * search.discount(segment.conditions, rows) >= needed

    for segment in candidates:
        checkpoint()
        # The quicker test comes first. Thousands of levels may echo one finding, and each has few rows to test.
        is_small = any(map(search.is_one_of_many, segment.conditions))
        if is_small and not is_evident(segment, search.positions_of(segment.conditions)):
            continue
        packed = reduce(np.bitwise_and, map(packed_rows, segment.conditions))
        if any(_jaccard(packed, other) > _NEAR_COPY for other in members):
            continue
        rows = np.flatnonzero(np.unpackbits(packed).view(bool))
        if not is_small and not is_evident(segment, rows):
            continue
        chosen.append(segment)
        members.append(packed)
        if len(chosen) == top:
            break
        strata[rows[np.array(sizes)[strata[rows, 0]] > len(rows)]] = len(sizes)
        sizes.append(len(rows))
        wholes = cells_of(np.arange(len(strata)))
    return chosen


def _jaccard(first: np.ndarray, second: np.ndarray) -> float:
    return np.bitwise_count(first & second).sum() / np.bitwise_count(first | second).sum()


def _strength_within(parts: np.ndarray, wholes: np.ndarray, question: Question) -> float:
    """Stouffer's sum of the strata's evidence."""
    _, rates, mixes, weights = np.array([contrast(*cells, question) for cells in zip(parts, wholes, strict=True)]).T
    shares = np.sqrt(weights / max(weights.sum(), 1e-9))
    return strength(rates @ shares, mixes @ shares, question.kind)


def breakdown(search: SegmentSearch, known: list[Segment]) -> tuple[list[Segment], int]:
    """Every feature's rows in parts, and how many of them stand out. Those come first.

    The `known` segments stand out in any case.
    """
    parts = sorted((part for index in range(len(search.features)) for part in _parts_of(search, index)), key=rank_key)
    needed = search.needed(1)
    strong = [part for part in parts if part.strength >= needed]
    standing_out = {*findings(search, strong[:_MOST_COMPARED], _MOST_COMPARED), *strong[_MOST_COMPARED:]}
    standing_out |= {part for part in parts if any(part.conditions == each.conditions for each in known)}
    return sorted(parts, key=lambda part: part not in standing_out), len(standing_out)


def _parts_of(search: SegmentSearch, index: int) -> list[Segment]:
    """A feature's levels, or the two sides of its best cut, and its missing values."""
    checkpoint()
    bins, allowed = search.features[index]
    everyone = np.arange(len(bins), dtype=np.int32)
    whole, *cells = histogram_of(everyone, bins[:, None] + 1, 1, len(allowed) + 1, search.values, search.is_after)

    def judged(kind: int, bin: int, cell: np.ndarray) -> Segment:
        score, rate, mix, _ = contrast(cell, whole, search.question)
        return Segment(score, strength(rate, mix, search.question.kind), (Condition(index, kind, bin),))

    alone = [judged(EQUAL, bin, cells[bin]) for bin in np.flatnonzero(allowed[:, EQUAL]).tolist()]
    if allowed[1:, EQUAL].any():
        return alone
    so_far = np.cumsum(cells[1:], axis=0)
    sides = [
        [judged(UP_TO, bin, so_far[bin - 1]), judged(FROM, bin + 1, so_far[-1] - so_far[bin - 1])]
        for bin in range(1, len(so_far))
    ]
    return alone + max(sides, key=lambda pair: max(pair[0].score, pair[1].score), default=[])

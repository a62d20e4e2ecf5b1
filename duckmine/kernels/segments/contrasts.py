"""How much a part of some rows differs from the rest of them, and how sure that is.

A *cell* holds the count, sum and sum of squares of some rows' values before, and then the same after. Without a
change, all rows are before. The values are whole numbers, so sums are exact in any order.
"""

from typing import NamedTuple

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline, borrowing_kernel

CELL = 8
COUNT, SUM, SQUARES = range(3)
BEFORE, AFTER = 0, 3
HIGH_NUMBER, HIGH_SHARE, CHANGED_MEAN, CHANGED_SUM = range(4)

_ROUNDING = 4.0
_MIX_BY_CHANCE = 3.0  # standard errors
# A segment and the rest differ from each other alike, so the one that moved less gives way, the more so if it is large.
_FOR_MOVING_LESS, _FOR_MOST_MOVING_LESS = 0.9, 0.5


class Question(NamedTuple):
    """`zero` is the whole number that stands for 0. `is_never_negative` values may change in proportion."""

    kind: int
    zero: float
    is_never_negative: bool


class Contrast(NamedTuple):
    """`score` ranks segments. `rate` and `mix` are standard normal if nothing differs, and `weight` is their worth."""

    score: float
    rate: float
    mix: float
    weight: float


@borrowing_kernel
def contrast(part: np.ndarray, whole: np.ndarray, question: Question) -> Contrast:
    count, total = part[COUNT] + part[AFTER], whole[COUNT] + whole[AFTER]
    if count == 0 or count == total:
        return Contrast(0.0, 0.0, 0.0, 0.0)
    weight = count * (total - count) / total
    if question.kind >= CHANGED_MEAN:
        return _change(part, whole, question, weight)
    score = (part[SUM] - count * whole[SUM] / total) / np.sqrt(weight)
    if question.kind == HIGH_SHARE:
        return Contrast(score, _share_evidence(part[SUM], count, whole[SUM], total), 0.0, weight)
    return Contrast(score, score / np.sqrt(_variance_of_a_split(part, whole, BEFORE)), 0.0, weight)


@borrowing_kernel
def strength(rate: float, mix: float, kind: int) -> float:
    return max(abs(rate), abs(mix)) if kind >= CHANGED_MEAN else rate


@borrowing_inline
def _variance_of_a_split(part: np.ndarray, whole: np.ndarray, side: int) -> float:
    """That of all rows, or the smaller share's mean square if that is more: a few huge values are no evidence."""
    count, total, mean = part[side], whole[side], whole[side + SUM] / whole[side]
    everyone = whole[side + SQUARES] - total * mean * mean
    own = part[side + SQUARES] - 2 * mean * part[side + SUM] + count * mean * mean
    smaller = own / count if 2 * count <= total else (everyone - own) / (total - count)
    return max(everyone / total, smaller, _ROUNDING**2)


@borrowing_kernel
def _share_evidence(hits: float, count: float, all_hits: float, total: float) -> float:
    """The signed root of the G statistic, which holds for rare events too. Small ones are left as Pearson's."""
    share, rest = all_hits / total, total - count
    excess = hits - count * share
    pearson = excess / np.sqrt(max(share * (1 - share) * count * rest / total, 1e-12))
    if abs(pearson) < 1:
        return pearson
    deviance = _surprise(hits, count * share) + _surprise(count - hits, count * (1 - share))
    deviance += _surprise(all_hits - hits, rest * share) + _surprise(rest - all_hits + hits, rest * (1 - share))
    return np.copysign(np.sqrt(2 * max(deviance, 0.0)), excess)


@borrowing_inline
def _surprise(found: float, expected: float) -> float:
    return found * np.log(found / expected) if found > 0 else 0.0


@borrowing_inline
def _change(part: np.ndarray, whole: np.ndarray, question: Question, weight: float) -> Contrast:
    """The part's mean may have moved unlike the rest's, and its share of the rows may have changed."""
    if whole[BEFORE] == 0 or whole[AFTER] == 0:
        return Contrast(0.0, 0.0, 0.0, 0.0)
    count, total = part[BEFORE] + part[AFTER], whole[BEFORE] + whole[AFTER]
    rate_score, rate = _rate_change(part, whole, question)
    mix = _share_evidence(part[AFTER], count, whole[AFTER], total)
    # A sum moves with every chance difference in the count of rows, which would drown a change in their mean.
    counts_rows = question.kind == CHANGED_SUM and abs(mix) > _MIX_BY_CHANCE
    if question.kind == CHANGED_SUM and not counts_rows:
        own, others = _movements_of_means(part, whole)
    else:
        own, others = _movements(part, whole, question)
    moved_more = abs(own) / count >= abs(others) / (total - count)
    if question.kind == CHANGED_SUM:
        summed, all_summed = part[SUM] + part[AFTER + SUM], whole[SUM] + whole[AFTER + SUM]
        lever = (summed / count if moved_more else (all_summed - summed) / (total - count)) - question.zero
        mix = mix if abs(lever) > _ROUNDING else 0.0
        lever *= counts_rows
    else:
        # More rows of a kind move the mean only if that kind differs from the rest.
        lever, lever_evidence = _difference(part, whole)
        mix = np.copysign(min(abs(mix), abs(lever_evidence)), mix * lever)
    after_share = whole[AFTER] / total
    mix_score = lever * (part[AFTER] - count * after_share) / np.sqrt(weight * after_share * (1 - after_share))
    score = np.sqrt(rate_score**2 + mix_score**2)
    if not moved_more:
        score *= _FOR_MOST_MOVING_LESS if 2 * count > total else _FOR_MOVING_LESS
    return Contrast(score, rate, mix, weight)


@borrowing_inline
def _movements(part: np.ndarray, whole: np.ndarray, question: Question) -> tuple[float, float]:
    """The contributions of the part and of the rest."""
    if question.kind == CHANGED_SUM:
        own = part[AFTER + SUM] - part[SUM] - question.zero * (part[AFTER] - part[BEFORE])
        return own, whole[AFTER + SUM] - whole[SUM] - question.zero * (whole[AFTER] - whole[BEFORE]) - own
    before, after = whole[SUM] / whole[BEFORE], whole[AFTER + SUM] / whole[AFTER]
    middle = (before + after) / 2
    own = (part[AFTER + SUM] - middle * part[AFTER]) / whole[AFTER] - (part[SUM] - middle * part[BEFORE]) / whole[
        BEFORE
    ]
    return own, after - before - own


@borrowing_inline
def _movements_of_means(part: np.ndarray, whole: np.ndarray) -> tuple[float, float]:
    """What the part and the rest would add to a sum if each had kept its rows."""
    own_before, own_after = _moments(part, part, BEFORE, 0.0), _moments(part, part, AFTER, 0.0)
    rest_before, rest_after = _moments(whole, part, BEFORE, 1.0), _moments(whole, part, AFTER, 1.0)
    if min(own_before[0], own_after[0], rest_before[0], rest_after[0]) == 0:
        return 0.0, 0.0
    own = (own_after[1] - own_before[1]) * (own_before[0] + own_after[0])
    return own, (rest_after[1] - rest_before[1]) * (rest_before[0] + rest_after[0])


@borrowing_inline
def _difference(part: np.ndarray, whole: np.ndarray) -> tuple[float, float]:
    """How far the part's mean is above the rest's at the same time, and the evidence for that."""
    excess = weights = variance = 0.0
    for side in (BEFORE, AFTER):
        weight = part[side] * (whole[side] - part[side]) / whole[side]
        if weight > 0:
            excess += part[side + SUM] - part[side] * whole[side + SUM] / whole[side]
            variance += weight * _variance_of_a_split(part, whole, side)
            weights += weight
    return (excess / weights, excess / np.sqrt(variance)) if weights > 0 else (0.0, 0.0)


@borrowing_inline
def _rate_change(part: np.ndarray, whole: np.ndarray, question: Question) -> tuple[float, float]:
    """A difference of differences. A part that grew by the same percentage as the rest has not moved unlike it."""
    own_before, own_after = _moments(part, part, BEFORE, 0.0), _moments(part, part, AFTER, 0.0)
    rest_before, rest_after = _moments(whole, part, BEFORE, 1.0), _moments(whole, part, AFTER, 1.0)
    if min(own_before[0], own_after[0], rest_before[0], rest_after[0]) == 0:
        return 0.0, 0.0
    own, others = own_after[1] - own_before[1], rest_after[1] - rest_before[1]
    excess = own - others
    if question.is_never_negative and rest_before[1] - question.zero > _ROUNDING:
        in_proportion = own - others * (own_before[1] - question.zero) / (rest_before[1] - question.zero)
        excess = min(max(0.0, min(excess, in_proportion)), max(excess, in_proportion))
    if abs(excess) <= _ROUNDING:
        return 0.0, 0.0
    inverse = 1 / own_before[0] + 1 / own_after[0] + 1 / rest_before[0] + 1 / rest_after[0]
    variance = _variance_of_a_change(own_before, own_after, excess / inverse)
    variance += _variance_of_a_change(rest_before, rest_after, excess / inverse)
    return excess / np.sqrt(inverse), excess / np.sqrt(variance)


@borrowing_inline
def _moments(cell: np.ndarray, other: np.ndarray, side: int, less: float) -> tuple[float, float, float]:
    """The count, mean and variance on one side of a cell, `less` the other once or not at all."""
    count = cell[side] - less * other[side]
    mean = (cell[side + SUM] - less * other[side + SUM]) / count
    return count, mean, max((cell[side + SQUARES] - less * other[side + SQUARES]) / count - mean * mean, 0.0)


@borrowing_inline
def _variance_of_a_change(
    before: tuple[float, float, float], after: tuple[float, float, float], misfit: float
) -> float:
    """Each side's values vary as both do together, or as they do around what no difference would make them."""
    pooled = (before[0] * before[2] + after[0] * after[2]) / (before[0] + after[0])
    variance = max(pooled, before[2] + (misfit / before[0]) ** 2) / before[0]
    return variance + max(pooled, after[2] + (misfit / after[0]) ** 2) / after[0]

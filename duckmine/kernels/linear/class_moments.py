"""What naive Bayes needs to know of a batch of rows, in a form that merges across batches."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from duckmine.kernels.compile.decorators import kernel


class ClassMoments(NamedTuple):
    """`weight`, `mean` and `spread` are (d, classes), over the values present; `counts` is (slots, classes).

    `spread` is the root of the weighted sum of squared deviations, which cannot overflow as the sum would.
    """

    weight: np.ndarray
    mean: np.ndarray
    spread: np.ndarray
    counts: np.ndarray


@kernel
def _accumulate(
    values: np.ndarray, first: np.ndarray, classes: np.ndarray, weights: np.ndarray, result: ClassMoments
) -> None:
    total, mean, spread, counts = result
    origin, reach = np.zeros(mean.shape), np.zeros(mean.shape)
    for row in range(len(values)):
        own, weight = classes[row], weights[row]
        for column in range(values.shape[1]):
            value = values[row, column]
            if value == value and first[column] >= 0:
                counts[first[column] + int(value), own] += weight
            elif value == value:
                # Summing from the first value keeps a constant column's mean exact.
                if total[column, own] == 0:
                    origin[column, own] = value
                total[column, own] += weight
                mean[column, own] += weight * (value - origin[column, own])
                reach[column, own] = max(reach[column, own], abs(value - origin[column, own]))
    for column in range(mean.shape[0]):
        for own in range(mean.shape[1]):
            if total[column, own] > 0:
                mean[column, own] = origin[column, own] + mean[column, own] / total[column, own]
            reach[column, own] = 1 / max(reach[column, own], 1e-300)
    for row in range(len(values)):
        own, weight = classes[row], weights[row]
        for column in range(values.shape[1]):
            deviation = (values[row, column] - mean[column, own]) * reach[column, own]
            if deviation == deviation and first[column] < 0:
                spread[column, own] += weight * deviation * deviation
    for column in range(mean.shape[0]):
        for own in range(mean.shape[1]):
            spread[column, own] = np.sqrt(spread[column, own]) / reach[column, own]


def class_moments(
    values: np.ndarray, first: np.ndarray, classes: np.ndarray, weights: np.ndarray, shape: tuple[int, int]
) -> ClassMoments:
    """Sums one batch's moments for each class.

    `first` is the slot of each category's first level, or -1 for a number; `counts` has `shape`.
    """
    weight, mean, spread = np.zeros((3, values.shape[1], shape[1]))
    result = ClassMoments(weight, mean, spread, np.zeros(shape))
    _accumulate(values, first, classes, weights, result)
    if not np.isfinite([mean, spread]).all():
        raise OverflowError
    return result


def pooled(weight: np.ndarray, mean: np.ndarray, spread: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The moments of the parts along the first axis, taken together (Chan, Golub and LeVeque, 1979)."""
    total = weight.sum(axis=0)
    origin = np.where(total > 0, np.where(weight > 0, mean, np.inf).min(axis=0), 0)
    overall = origin + (weight / np.where(total > 0, total, 1) * (mean - origin)).sum(axis=0)
    return total, overall, np.hypot.reduce(np.hypot(spread, np.sqrt(weight) * (mean - overall)))


def merge_moments(parts: Sequence[ClassMoments]) -> ClassMoments:
    if len(parts) == 1:
        return parts[0]
    weights, means, spreads, counts = zip(*parts, strict=True)
    return ClassMoments(*pooled(np.array(weights), np.array(means), np.array(spreads)), sum(counts[1:], counts[0]))

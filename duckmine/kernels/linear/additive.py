"""Scores that are a sum with one part for each feature: linear models, naive Bayes and distances to centroids."""

import math
from typing import Any, NamedTuple

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline, borrowing_kernel
from duckmine.kernels.compile.vectors import absolute, load, minimum, splat, store

FARTHEST = 1e150
"""Bounds what is squared, so that scores stay finite."""

_LANES = 8


def with_margin(shape: tuple[int, ...]) -> np.ndarray:
    """Zeros with room behind them, as the last outputs are read and written as part of a whole vector."""
    size = math.prod(shape)
    return np.zeros(size + _LANES)[:size].reshape(shape)


class AdditiveModels(NamedTuple):
    """The models of g groups, with d dense columns and k outputs.

    A number x adds `offset + z`, or `offset - z * z` if `squared[group]`, where z is `(x - center) * weight`; those
    three are (g * d, k). A level adds its row of the (slots, k) `table`, and a term that row times its value. The rows
    of a column begin at `first[group, column]`, and those of the terms at `first[group, d]`. Arrays of doubles, and
    the scores, are made `with_margin`.
    """

    squared: np.ndarray
    categorical: np.ndarray
    bias: np.ndarray
    center: np.ndarray
    weight: np.ndarray
    offset: np.ndarray
    table: np.ndarray
    first: np.ndarray


@borrowing_kernel
def additive_scores(
    models: AdditiveModels,
    values: np.ndarray,
    groups: np.ndarray,
    term_offsets: np.ndarray,
    terms: np.ndarray,
    amounts: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Fill the (n, k) `scores`. The terms are the parts of a CSR matrix."""
    columns, outputs = values.shape[1], scores.shape[1]
    for row in range(len(values)):
        group = groups[row]
        for output in range(0, outputs, _LANES):
            score = load(models.bias, group * outputs + output)
            for column in range(columns):
                score += _addend(models, group, column, values[row, column], output)
            for at in range(term_offsets[row], term_offsets[row + 1]):
                slot = models.first[group, columns] + terms[at]
                score += splat(amounts[at]) * load(models.table, slot * outputs + output)
            store(scores, row * outputs + output, score)  # the next row overwrites the spare lanes


@borrowing_inline
def _addend(models: AdditiveModels, group: int, column: int, value: float, output: int) -> Any:
    """Gives what a value adds to the outputs from `output` on.

    A missing value adds nothing, and an unseen level its column's `offset`.
    """
    outputs = models.bias.shape[1]
    at = (group * len(models.categorical) + column) * outputs + output
    if value != value:
        return splat(0.0)
    if models.categorical[column]:
        if value < 0:
            return load(models.offset, at)
        return load(models.table, (models.first[group, column] + int(value)) * outputs + output)
    z = (splat(value) - load(models.center, at)) * load(models.weight, at)
    if models.squared[group]:
        z = minimum(splat(FARTHEST), absolute(z))
        return load(models.offset, at) - z * z
    return load(models.offset, at) + z


@borrowing_kernel
def weighted_addends(
    models: AdditiveModels,
    values: np.ndarray,
    groups: np.ndarray,
    weights: np.ndarray,
    lanes: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add to the (n, d) `out` what each value adds to the outputs, by the (n, k) `weights`. `lanes` holds a vector."""
    for row in range(len(values)):
        for column in range(values.shape[1]):
            for output in range(0, weights.shape[1], _LANES):
                store(lanes, 0, _addend(models, groups[row], column, values[row, column], output))
                for lane in range(min(_LANES, weights.shape[1] - output)):
                    out[row, column] += lanes[lane] * weights[row, output + lane]

"""Scores that are a sum with one part for each feature: linear models, naive Bayes and distances to centroids."""

import math
from typing import NamedTuple

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_kernel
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
    """Fill the (n, k) `scores`. A gap adds nothing, and an unseen level its column's `offset`.

    The terms are the parts of a CSR matrix."""
    squared, categorical, bias, center, weight, offset, table, first = models
    columns, outputs = values.shape[1], scores.shape[1]
    for row in range(len(values)):
        group = groups[row]
        is_squared = squared[group]
        for output in range(0, outputs, _LANES):
            score = load(bias, group * outputs + output)
            for column in range(columns):
                value = values[row, column]
                at = (group * columns + column) * outputs + output
                if categorical[column]:
                    if value >= 0:
                        score += load(table, (first[group, column] + int(value)) * outputs + output)
                    elif value < 0:
                        score += load(offset, at)
                elif value == value:
                    z = (splat(value) - load(center, at)) * load(weight, at)
                    if is_squared:
                        z = minimum(splat(FARTHEST), absolute(z))
                        score += load(offset, at) - z * z
                    else:
                        score += load(offset, at) + z
            for at in range(term_offsets[row], term_offsets[row + 1]):
                score += splat(amounts[at]) * load(table, (first[group, columns] + terms[at]) * outputs + output)
            store(scores, row * outputs + output, score)  # the next row overwrites the spare lanes

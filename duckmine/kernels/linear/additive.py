"""Scores that are a sum with one part for each feature: linear models, naive Bayes and distances to centroids."""

from typing import NamedTuple

import numpy as np

from duckmine.kernels.jit import kernel

FARTHEST = 1e150
"""Bounds what is squared, so that scores stay finite."""


class AdditiveModels(NamedTuple):
    """The models of g groups, with d dense columns and k outputs.

    A number x adds `offset + z`, or `offset - z * z` if `squared[group]`, where z is `(x - center) * weight`; those
    three are (g, d, k). A level adds its row of the (slots, k) `table`, and a term that row times its value. The rows
    of a column begin at `first[group, column]`, and those of the terms at `first[group, d]`.
    """

    squared: np.ndarray
    categorical: np.ndarray
    bias: np.ndarray
    center: np.ndarray
    weight: np.ndarray
    offset: np.ndarray
    table: np.ndarray
    first: np.ndarray


@kernel
def additive_scores(
    models: AdditiveModels,
    values: np.ndarray,
    groups: np.ndarray,
    term_offsets: np.ndarray,
    terms: np.ndarray,
    amounts: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Fill the (n, k) `scores`. Gaps and unseen levels add nothing. The terms are the parts of a CSR matrix."""
    squared, categorical, bias, center, weight, offset, table, first = models
    columns, outputs = values.shape[1], scores.shape[1]
    for row in range(len(values)):
        group = groups[row]
        is_squared = squared[group]
        for output in range(outputs):
            score = bias[group, output]
            for column in range(columns):
                value = values[row, column]
                if categorical[column]:
                    if value >= 0:
                        score += table[first[group, column] + int(value), output]
                elif value == value:
                    z = (value - center[group, column, output]) * weight[group, column, output]
                    score += offset[group, column, output] + (-(min(abs(z), FARTHEST) ** 2) if is_squared else z)
            for at in range(term_offsets[row], term_offsets[row + 1]):
                score += amounts[at] * table[first[group, columns] + terms[at], output]
            scores[row, output] = score

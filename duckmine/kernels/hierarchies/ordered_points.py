"""Each group's distinct points in an order that depends on their values alone, so that it can break ties."""

from typing import NamedTuple

import numpy as np

from duckmine.kernels.space.metrics import Space, as_space
from duckmine.kernels.space.search_space import hashes_by_group, in_safe_units


class OrderedPoints(NamedTuple):
    """Point p stands for the `weights[p]` rows `rows[starts[p] : starts[p + 1]]`.

    Group g has the points `offsets[g] : offsets[g + 1]`, whose distances have grown by `2 ** exponents[g]`.
    """

    space: Space
    weights: np.ndarray
    rows: np.ndarray
    starts: np.ndarray
    offsets: np.ndarray
    exponents: np.ndarray


def ordered_points(space: Space, offsets: np.ndarray, fingerprints: np.ndarray, seed: int) -> OrderedPoints:
    """Orders the points of rows that are sorted into groups.

    The copies of a point are ordered by their `fingerprints`.
    """
    hashes = hashes_by_group(space, offsets, seed)
    rows = np.argsort(hashes)
    if len(offsets) > 2:
        group_of_row = np.repeat(np.arange(len(offsets) - 1, dtype=np.min_scalar_type(len(offsets))), np.diff(offsets))
        rows = rows[np.argsort(group_of_row[rows], kind="stable")]
    begins_point = np.ones(len(rows) + 1, bool)
    begins_point[1:-1] = np.diff(hashes[rows]) != 0
    begins_point[offsets] = True
    copied = np.flatnonzero(~(begins_point[:-1] & begins_point[1:]))
    rows[copied] = rows[copied[np.lexsort((fingerprints[rows[copied]], np.cumsum(begins_point[copied])))]]

    starts = np.flatnonzero(begins_point)
    firsts, offsets = rows[starts[:-1]], np.searchsorted(starts, offsets)
    values = space.matrix[firsts] if space.is_sparse else space.values.take(firsts, axis=0)
    space, exponents = in_safe_units(as_space(values, space.metric, space.categorical), offsets)
    return OrderedPoints(space, np.diff(starts).astype(float), rows, starts, offsets, exponents)

"""How each row differs from its nearest neighbours, feature by feature."""

import numpy as np

from duckmine.kernels.similarity.neighbors import search_in
from duckmine.kernels.similarity.shortlists import NO_ROW, Shortlists
from duckmine.kernels.space.metrics import COSINE, EUCLIDEAN, HAVERSINE, JACCARD, MATCHING, Space, as_space, unit_rows
from duckmine.kernels.space.search_space import hashes_by_group, in_safe_units
from duckmine.kernels.space.typical import typical_values

_CELLS_AT_ONCE = 2**20


def differences_from_neighbors(
    space: Space,
    offsets: np.ndarray,
    first: int,
    k: int,
    values: np.ndarray,
    coordinates: np.ndarray,
    categorical: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """For the rows from `first` on: the neighbours' typical `values`, and each feature's part of the distances.

    If `first` is not 0 those rows are new, as in `search_in`. `coordinates` are the values once they are scaled.
    """
    group_of_row = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
    order = np.lexsort([hashes_by_group(space, offsets), group_of_row])  # of tied neighbours, the earlier count
    ordered = as_space(space.matrix[order], space.metric, space.categorical)
    search = search_in(in_safe_units(ordered, offsets[[0, -1]] if first else offsets)[0], offsets, first > 0)
    if space.metric == COSINE:
        coordinates = unit_rows(coordinates)
    elif space.metric == JACCARD:
        coordinates = np.where(categorical, coordinates, coordinates != 0)
    typical, parts = np.empty((2, len(values) - first, values.shape[1]))

    def describe(lists: Shortlists) -> None:
        step = 1 + _CELLS_AT_ONCE // (k * values.shape[1])
        for start in range(0, len(lists.queries), step):
            rows, found = order[lists.queries[start : start + step]], lists.rows[start : start + step, :k]
            is_absent = (found == NO_ROW)[:, :, None]
            neighbors = order[np.where(found == NO_ROW, 0, found)]
            typical[rows - first] = typical_values(np.where(is_absent, np.nan, values[neighbors]), categorical)
            around = np.where(is_absent, np.nan, coordinates[neighbors])
            parts[rows - first] = _parts(space.metric, coordinates[rows, None], around, categorical)

    search.visit_nearest(k, describe, np.arange(first, len(values)) if first else None)
    return typical, parts


def _parts(metric: int, own: np.ndarray, around: np.ndarray, categorical: np.ndarray) -> np.ndarray:
    """Gives each feature's part in the distances between (rows, 1, d) and (rows, k, d) coordinates, on any scale."""
    differences = np.nan_to_num(abs(around / 2 - own / 2))
    if metric == HAVERSINE:
        differences[:, :, 1] = abs((differences[:, :, 1] + 90) % 180 - 90) * np.cos(np.radians(own[:, :, 0]))
    differences = np.where(categorical | (metric == MATCHING), (differences > 0) / 2, differences)
    differences /= np.maximum(differences.max(axis=(1, 2), keepdims=True), 1e-300)
    return (differences**2 if metric in (EUCLIDEAN, COSINE, HAVERSINE) else differences).sum(axis=1)

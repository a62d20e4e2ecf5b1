"""Squared distances from dense or sparse rows to (k, d) centres, in units of 1 / zoom."""

import numpy as np

from duckmine.kernels.jit import inline, kernel
from duckmine.kernels.metrics import Space

# A sparse row's distance comes from a dot product, unless that cancels more than four digits.
_TRUSTED = 1e-4


@inline
def dense_distance(values: np.ndarray, row: int, centers: np.ndarray, cluster: int, zoom: float) -> float:
    squares = 0.0
    for column in range(centers.shape[1]):
        squares += (values[row, column] * zoom - centers[cluster, column] * zoom) ** 2
    return squares


@kernel
def _walk_every_column(space: Space, row: int, centers: np.ndarray, cluster: int, zoom: float) -> float:
    at, squares = space.offsets[row], 0.0
    for column in range(centers.shape[1]):
        value = 0.0
        if at < space.offsets[row + 1] and space.indices[at] == column:
            value, at = space.data[at], at + 1
        squares += (value * zoom - centers[cluster, column] * zoom) ** 2
    return squares


@inline
def sparse_distance(
    space: Space, row: int, centers: np.ndarray, cluster: int, zoom: float, lengths: float, product: float
) -> float:
    """From the two squared `lengths` added up, and the dot `product`."""
    squares = lengths - 2 * product
    return squares if squares >= _TRUSTED * lengths else _walk_every_column(space, row, centers, cluster, zoom)


@kernel
def squared_lengths(centers: np.ndarray, zoom: float) -> np.ndarray:
    lengths = np.empty(len(centers))
    for cluster in range(len(centers)):
        squares = 0.0
        for column in range(centers.shape[1]):
            squares += (centers[cluster, column] * zoom) ** 2
        lengths[cluster] = squares
    return lengths


@kernel
def own_distances(space: Space, centers: np.ndarray, labels: np.ndarray, zoom: float) -> np.ndarray:
    """Each row's squared distance to the centre that its label names."""
    values, _, offsets, indices, data = space[1:]
    distances = np.empty(len(values))
    if len(offsets) == 0:
        for row in range(len(values)):
            distances[row] = dense_distance(values, row, centers, labels[row], zoom)
        return distances
    lengths = squared_lengths(centers, zoom)
    for row in range(len(values)):
        cluster, length, product = labels[row], 0.0, 0.0
        for at in range(offsets[row], offsets[row + 1]):
            length += (data[at] * zoom) ** 2
            product += data[at] * zoom * (centers[cluster, indices[at]] * zoom)
        distances[row] = sparse_distance(space, row, centers, cluster, zoom, length + lengths[cluster], product)
    return distances


@kernel
def copy_row(space: Space, row: int, centers: np.ndarray, cluster: int) -> None:
    sparse = len(space.offsets) > 0
    for column in range(centers.shape[1]):
        centers[cluster, column] = 0.0 if sparse else space.values[row, column]
    if sparse:
        for at in range(space.offsets[row], space.offsets[row + 1]):
            centers[cluster, space.indices[at]] = space.data[at]


@inline
def some_rows(space: Space, start: int, stop: int) -> Space:
    metric, values, categorical, offsets, indices, data = space
    return Space(metric, values[start:stop], categorical, offsets[start : stop + 1], indices, data)

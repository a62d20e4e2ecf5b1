"""Squared distances from dense or sparse rows to (k, d) centres, with both multiplied by `zoom`."""

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline, borrowing_kernel
from duckmine.kernels.compile.vectors import load, splat, total
from duckmine.kernels.space.metrics import Space

# A sparse row's distance comes from a dot product, unless that cancels more than four digits.
_TRUSTED = 1e-4


@borrowing_inline
def dense_distance(values: np.ndarray, row: int, centers: np.ndarray, cluster: int, zoom: float) -> float:
    width, zooms, sums = centers.shape[1], splat(zoom), splat(0.0)
    in_vectors = width - width % 8
    for column in range(0, in_vectors, 8):
        differences = load(values, row * width + column) * zooms - load(centers, cluster * width + column) * zooms
        sums += differences * differences
    squares = total(sums) if in_vectors else 0.0
    for column in range(width % 8):
        difference = values[row, in_vectors + column] * zoom - centers[cluster, in_vectors + column] * zoom
        squares += difference * difference
    return squares


@borrowing_inline
def sparse_distance(
    space: Space, row: int, centers: np.ndarray, cluster: int, zoom: float, lengths: float, product: float
) -> float:
    """Measures a sparse row's distance to a centre from the sum of their squared `lengths` and their dot `product`, or
    failing that from every column.
    """
    if lengths - 2 * product >= _TRUSTED * lengths:
        return lengths - 2 * product
    at, squares = space.offsets[row], 0.0
    for column in range(centers.shape[1]):
        difference = centers[cluster, column] * zoom
        if at < space.offsets[row + 1] and space.indices[at] == column:
            difference, at = difference - space.data[at] * zoom, at + 1
        squares += difference * difference
    return squares


@borrowing_inline
def squared_length(centers: np.ndarray, cluster: int, zoom: float) -> float:
    squares = 0.0
    for column in range(centers.shape[1]):
        squares += (centers[cluster, column] * zoom) ** 2
    return squares


@borrowing_kernel
def own_distances(space: Space, centers: np.ndarray, labels: np.ndarray, zoom: float, out: np.ndarray) -> None:
    """Writes each row's distance to the centre that its label names to `out[0]`.

    With no labels, that to each centre c goes to `out[c]`.
    """
    rows, to_all = len(space.values), len(labels) == 0
    if len(space.offsets) == 0:
        for row in range(rows):
            for line in range(len(centers) if to_all else 1):
                out[line, row] = dense_distance(space.values, row, centers, line if to_all else labels[row], zoom)
        return
    for cluster in range(len(centers)):
        center_length, squares = squared_length(centers, cluster, zoom), out[cluster * to_all]
        for row in range(rows):
            if to_all or labels[row] == cluster:
                length = product = 0.0
                for at in range(space.offsets[row], space.offsets[row + 1]):
                    value = space.data[at] * zoom
                    length += value * value
                    product += value * (centers[cluster, space.indices[at]] * zoom)
                squares[row] = sparse_distance(space, row, centers, cluster, zoom, length + center_length, product)


@borrowing_kernel
def copy_row(space: Space, row: int, centers: np.ndarray, cluster: int) -> None:
    sparse = len(space.offsets) > 0
    for column in range(centers.shape[1]):
        centers[cluster, column] = 0.0 if sparse else space.values[row, column]
    if sparse:
        for at in range(space.offsets[row], space.offsets[row + 1]):
            centers[cluster, space.indices[at]] = space.data[at]

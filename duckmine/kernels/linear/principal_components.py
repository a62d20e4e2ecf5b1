"""Principal components. Groups of equal size are stacked as (groups, n, d), so that numpy treats them at once."""

from typing import Any, NamedTuple

import numpy as np

from duckmine.kernels.linear.cross_products import cross_products, projections, typical_rows
from duckmine.kernels.space.metrics import EUCLIDEAN, as_space
from duckmine.kernels.space.search_space import point_hashes
from duckmine.runtime.blas import serial_blas
from duckmine.runtime.job import checkpoint, require_memory

_BLOCK_VALUES = 2**16
# Rounding turns an eigenvector of the covariance by about 1e-16 over its eigenvalue's gap to the next.
_CLEAR_GAP = 1e-5
# Past this many columns, finding a few components by iteration beats finding them all.
_DIRECT_LIMIT = 1000


class Components(NamedTuple):
    """(groups, components, d) `loadings`, (groups, components) `shares` of the variance, and the rows' `scores`."""

    loadings: np.ndarray
    shares: np.ndarray
    scores: np.ndarray


def _with_fixed_signs(loadings: np.ndarray) -> np.ndarray:
    """The largest loading is positive. Of those that only rounding tells apart, the first counts."""
    sizes = abs(loadings)
    largest = (sizes >= sizes.max(axis=-1, keepdims=True) - 1e-8).argmax(axis=-1, keepdims=True)
    return loadings * np.sign(np.take_along_axis(loadings, largest, axis=-1)) + 0.0


def _hashes(values: Any) -> np.ndarray:
    return point_hashes(as_space(values, EUCLIDEAN, np.zeros(0, bool)))


def _power_of_two(largest: Any) -> Any:
    return np.ldexp(0.5, np.frexp(largest)[1])


@serial_blas()
def _by_covariance(stack: np.ndarray, count: int) -> tuple[Components, np.ndarray]:
    """The quick way, and the groups for which it is too coarse."""
    (groups, rows, _), origins = stack.shape, typical_rows(stack)
    sums, products = cross_products(stack, origins)
    covariance = products - sums[:, :, None] / rows * sums[:, None]
    total = np.trace(covariance, axis1=1, axis2=2)
    covariance[~((total > 1e-250) & (total < 1e250))] = 0
    variances, vectors = np.linalg.eigh(covariance)
    variances = np.append(variances[:, ::-1], np.full((groups, 1), -np.inf), axis=1)
    coarse = ~(-np.diff(variances[:, : count + 1]) > _CLEAR_GAP * variances[:, :1]).all(axis=1) | (variances[:, 0] == 0)
    loadings = _with_fixed_signs(vectors.mT[:, ::-1][:, :count])
    scores = projections(stack, origins, loadings, sums / rows)
    return Components(loadings, np.maximum(variances[:, :count], 0) / total[:, None], scores.mT), coarse


def _by_svd(stack: np.ndarray, count: int) -> Components:
    """With the rows in hash order, even the arbitrary axes of equal variances are the same for any row order."""
    groups, rows, width = stack.shape
    require_memory(32 * stack.size, "the decomposition", "use fewer rows or features")
    order = np.argsort(_hashes(stack.reshape(-1, width)).reshape(groups, rows))
    unit = _power_of_two(abs(stack).max(axis=(1, 2), keepdims=True))
    centered = stack[np.arange(groups)[:, None], order] / unit
    for _ in range(2):  # the second round takes out the rounding of the first
        centered -= centered.mean(axis=1, keepdims=True)
    triangle, block = centered[:, :0], max(_BLOCK_VALUES // width, 4 * width)
    for start in range(0, rows, block):
        checkpoint()
        triangle = np.linalg.qr(np.concatenate([triangle, centered[:, start : start + block]], axis=1), "r")
    _, lengths, vectors = np.linalg.svd(triangle, full_matrices=False)
    loadings, squares = _with_fixed_signs(vectors[:, :count]), (lengths / lengths[:, :1]) ** 2
    scores = np.empty((groups, rows, count))
    scores[np.arange(groups)[:, None], order] = centered @ loadings.mT * unit
    return Components(loadings, squares[:, :count] / squares.sum(axis=1, keepdims=True), scores)


def _by_iteration(values: Any, count: int) -> Components:
    """Lanczos iteration on one group. A sparse matrix is centred inside each product, so it stays sparse."""
    from scipy.sparse.linalg import LinearOperator, eigsh

    (rows, width), unit = values.shape, _power_of_two(abs(values).max())
    order = np.argsort(_hashes(values))
    ordered = values[order] / unit
    mean = ordered.mean(axis=0)
    if isinstance(ordered, np.ndarray):
        ordered -= mean
        total, implicit = np.vdot(ordered, ordered), np.zeros(width)
    else:
        absent = rows - np.bincount(ordered.indices, minlength=width)
        total, implicit = ((ordered.data - mean[ordered.indices]) ** 2).sum() + absent @ mean**2, mean

    def scatter(vector: np.ndarray) -> np.ndarray:
        checkpoint()
        scores = ordered @ vector - implicit @ vector
        return ordered.T @ scores - implicit * scores.sum()

    variances, vectors = np.zeros(count), np.eye(width, count)
    if total > 0:
        operator = LinearOperator((width, width), scatter, dtype=float)
        variances, vectors = eigsh(operator, count, rng=np.random.default_rng(0))
    loadings = _with_fixed_signs(vectors.T[::-1])
    scores = (ordered @ loadings.T - implicit @ loadings.T)[np.argsort(order)] * unit
    return Components(loadings[None], np.maximum(variances[None, ::-1], 0) / total, scores[None])


@np.errstate(all="ignore")
def _of_equal_groups(values: Any, groups: int, count: int) -> Components:
    rows, width, dense = values.shape[0] // groups, values.shape[1], isinstance(values, np.ndarray)
    if (
        groups == 1
        and 4 * count < min(rows, width)
        and (width > _DIRECT_LIMIT if dense else rows * width > _BLOCK_VALUES)
    ):
        return _by_iteration(values, count)
    if not dense:
        require_memory(40 * groups * rows * width, "so many components of a sparse feature", "lower components")
    stack = (values if dense else values.toarray()).reshape(groups, rows, width)
    if rows <= width:
        return _by_svd(stack, count)
    found, coarse = _by_covariance(stack, count)
    if coarse.any():
        for whole, part in zip(found, _by_svd(stack[coarse], count), strict=True):
            whole[coarse] = part
    return found


def _of_own_keys(values: Any, count: int) -> Components:
    """Finds the components of one group's sparse rows, which use few of the keys of all groups."""
    used = np.unique(values.indices)
    if len(used) < count:
        return _of_equal_groups(values, 1, count)
    own = type(values)((values.data, used.searchsorted(values.indices), values.indptr), (values.shape[0], len(used)))
    found, loadings = _of_equal_groups(own, 1, count), np.zeros((1, count, values.shape[1]))
    loadings[..., used] = found.loadings
    return found._replace(loadings=loadings)


def principal_components(values: Any, offsets: np.ndarray, count: int) -> Components:
    """Finds each group's principal components, of dense or CSR rows.

    A group with fewer than `count` rows, or with one, gets NaN.
    """
    (rows, width), sizes = values.shape, np.diff(offsets)
    require_memory(32 * count * (rows + len(sizes) * width), "the components", "lower components")
    if len(sizes) == 1 and rows >= max(2, count):
        loadings, shares, scores = _of_equal_groups(values, 1, count)
        return Components(loadings, shares, scores[0])
    return _of_groups(values, offsets, count)


@serial_blas()
def _of_groups(values: Any, offsets: np.ndarray, count: int) -> Components:
    (rows, width), sizes, dense = values.shape, np.diff(offsets), isinstance(values, np.ndarray)
    shapes = (len(sizes), count, width), (len(sizes), count), (rows, count)
    found = Components(*(np.full(shape, np.nan, order="F") for shape in shapes))
    for size in np.unique(sizes[sizes >= max(2, count)]):
        alike = np.flatnonzero(sizes == size)
        step = max(1, _BLOCK_VALUES // (size * width)) if dense else 1
        for groups in np.split(alike, range(step, len(alike), step)):
            checkpoint()
            starts = offsets[groups, None]
            members = (starts + np.arange(size)).ravel() if len(groups) > 1 else slice(*offsets[groups[0] :][:2])
            own = values[members]
            loadings, shares, scores = _of_equal_groups(own, len(groups), count) if dense else _of_own_keys(own, count)
            found.loadings[groups], found.shares[groups] = loadings, shares
            found.scores[members] = scores.reshape(-1, count)
    return found


@serial_blas()
def scores_of_new_rows(
    values: Any, offsets: np.ndarray, known: Any, known_offsets: np.ndarray, loadings: np.ndarray
) -> np.ndarray:
    """Along each group's `loadings`, from the mean of its `known` rows."""
    scores = np.empty((values.shape[0], loadings.shape[1]))
    for group, axes in enumerate(loadings):
        checkpoint(group, len(loadings))
        rows, taught = slice(*offsets[group : group + 2]), known[slice(*known_offsets[group : group + 2])]
        if isinstance(values, np.ndarray):
            origin = taught.min(axis=0)  # keeps the digits of values far from 0
            scores[rows] = (values[rows] - origin - (taught - origin).mean(axis=0)) @ axes.T
        else:
            scores[rows] = values[rows] @ axes.T - taught.mean(axis=0) @ axes.T
    return scores

"""Non-negative matrix factorisation of documents by terms, in the least-squares sense.

It starts from the singular vectors (NNDSVD: Boutsidis and Gallopoulos, 2008), and improves one topic of one row at a
time (HALS: Cichocki and Phan, 2009). A row of either factor is a whole number of vectors, padded with zeros.
"""

import numpy as np
from scipy.sparse import csr_array

from duckmine.kernels.compile.decorators import borrowing_kernel
from duckmine.kernels.compile.sparse_rows import SparseRows
from duckmine.kernels.compile.vectors import aligned_zeros, load, multiply_add, splat, store
from duckmine.runtime.blas import serial_blas
from duckmine.runtime.threads import parallel_blocks

_LANES = 16
_BLOCK = 4096
_SPARE_DIRECTIONS = 6
_POWER_STEPS = 7
_NEGLIGIBLE = 1e-9  # of the largest eigenvalue
_TOLERANCE = 1e-4  # of the first pass's steps
_MOST_PASSES = 200


def factorize(matrix: csr_array, k: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """(documents, k) and (terms, k) weights. A topic's terms have length 1, or 0 if there are fewer than k topics."""
    by_document, by_term = SparseRows.of(matrix), SparseRows.of(csr_array(matrix.T))
    with serial_blas():
        documents, terms = map(_padded, _nndsvd(by_document, by_term, k, seed))
        first_steps = 0.0
        for _ in range(_MOST_PASSES):
            steps = _improve(by_document, documents, terms, k) + _improve(by_term, terms, documents, k)
            first_steps = first_steps or steps
            if steps <= _TOLERANCE * first_steps:
                break
    lengths = np.linalg.norm(terms[:, :k], axis=0)
    return documents[:, :k] * lengths, terms[:, :k] / np.where(lengths > 0, lengths, 1)


def project(matrix: csr_array, terms: np.ndarray) -> np.ndarray:
    """The (documents, k) weights that fit best with those topics' `terms`. No document's depend on another's."""
    k = terms.shape[1]
    terms = _padded(terms)
    with serial_blas():
        gram = terms.T @ terms
    slopes = _times(SparseRows.of(matrix), terms)
    documents = aligned_zeros(slopes.shape, np.float32)

    def settle_block(start: int, stop: int) -> None:
        _settle(documents[start:stop], slopes[start:stop], gram, k)

    parallel_blocks(settle_block, len(documents), max(_BLOCK // k, 16))
    return documents[:, :k]


def _padded(values: np.ndarray) -> np.ndarray:
    padded = aligned_zeros((len(values), -(-values.shape[1] // _LANES) * _LANES), np.float32)
    padded[:, : values.shape[1]] = values
    return padded


def _times(rows: SparseRows, dense: np.ndarray) -> np.ndarray:
    product = aligned_zeros((len(rows.offsets) - 1, dense.shape[1]), np.float32)
    parallel_blocks(lambda start, stop: _multiply(start, rows, dense, product[start:stop]), len(product), _BLOCK)
    return product


def _axes(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The singular values that are not negligible, largest first, and their right vectors as columns."""
    values = values.astype(np.float64)
    squares, vectors = np.linalg.eigh(values.T @ values)
    kept = np.flatnonzero(squares > _NEGLIGIBLE * squares[-1])[::-1]
    return np.sqrt(squares[kept]), vectors[:, kept]


def _nndsvd(by_document: SparseRows, by_term: SparseRows, k: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Of each pair of singular vectors, found by subspace iteration, the positive or the negative parts."""
    shape = len(by_term.offsets) - 1, k + _SPARE_DIRECTIONS
    basis = _padded(np.random.default_rng(seed).standard_normal(shape, np.float32))
    for _ in range(_POWER_STEPS):
        basis = _times(by_term, _times(by_document, basis))
        sizes, axes = _axes(basis)
        basis = _padded(basis @ (axes / sizes).astype(np.float32))
    projected = _times(by_document, basis)
    axes = _axes(projected)[1][:, :k].astype(np.float32)

    documents, terms = np.zeros((len(projected), k), np.float32), np.zeros((len(basis), k), np.float32)
    for topic, (left, right) in enumerate(zip(axes.T @ projected.T, axes.T @ basis.T, strict=True)):
        parts = [((sign * left).clip(min=0), (sign * right).clip(min=0)) for sign in (1, -1)]
        left, right = max(parts, key=lambda part: np.linalg.norm(part[0]) * np.linalg.norm(part[1]))
        balance = np.sqrt(np.linalg.norm(left) / np.linalg.norm(right))
        documents[:, topic], terms[:, topic] = left / balance, right * balance
    return documents, terms


def _improve(rows: SparseRows, factor: np.ndarray, other: np.ndarray, k: int) -> float:
    """One pass over `factor`, with `other` fixed. Returns the size of the projected gradient."""
    gram = sum(parallel_blocks(lambda start, stop: other[start:stop].T @ other[start:stop], len(other), _BLOCK))

    def improve_block(start: int, stop: int) -> float:
        slopes = factor[start:stop] @ -gram
        _multiply(start, rows, other, slopes)
        return _descend(factor[start:stop], slopes, gram, k)

    return sum(parallel_blocks(improve_block, len(factor), _BLOCK))


@borrowing_kernel
def _multiply(start: int, rows: SparseRows, dense: np.ndarray, sums: np.ndarray) -> None:
    """Add to `sums` the product of `dense` with the sparse rows from `start` on."""
    width = dense.shape[1]
    for row in range(len(sums)):
        for at in range(0, width, _LANES):
            total = load(sums, row * width + at)
            for entry in range(np.uint64(rows.offsets[start + row]), np.uint64(rows.offsets[start + row + 1])):
                total = multiply_add(splat(rows.values[entry]), load(dense, rows.columns[entry] * width + at), total)
            store(sums, row * width + at, total)


@borrowing_kernel
def _descend(factor: np.ndarray, slopes: np.ndarray, gram: np.ndarray, k: int) -> float:
    """`slopes` are minus the gradient. The rows are the inner loop, as none waits for another."""
    width, steps = factor.shape[1], 0.0
    for topic in range(k):
        if gram[topic, topic] > 0:
            rate = np.float32(1) / gram[topic, topic]
            for row in range(len(factor)):
                step = max(slopes[row, topic] * rate, -factor[row, topic])
                factor[row, topic] += step
                steps += abs(step) * gram[topic, topic]
                for at in range(0, width, _LANES):
                    change = splat(step) * load(gram, topic * width + at)
                    store(slopes, row * width + at, load(slopes, row * width + at) - change)
    return steps


@borrowing_kernel
def _settle(factor: np.ndarray, slopes: np.ndarray, gram: np.ndarray, k: int) -> None:
    """Descend on each row by itself, until its own steps are small."""
    for row in range(len(factor)):
        first_steps = _descend(factor[row : row + 1], slopes[row : row + 1], gram, k)
        for _ in range(_MOST_PASSES):
            if _descend(factor[row : row + 1], slopes[row : row + 1], gram, k) <= _TOLERANCE * first_steps:
                break

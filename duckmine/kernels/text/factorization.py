"""Non-negative matrix factorisation of documents by terms, in the least-squares sense.

It starts from the singular vectors (NNDSVD: Boutsidis and Gallopoulos, 2008), and improves one topic of one row at a
time (HALS: Cichocki and Phan, 2009). A row of either factor is a whole number of vectors, padded with zeros.
"""

from functools import reduce

import numpy as np
from scipy.sparse import csr_array

from duckmine.kernels.compile.decorators import borrowing_kernel
from duckmine.kernels.compile.sparse_rows import SparseRows
from duckmine.kernels.compile.vectors import aligned_zeros, load, multiply_add, splat, store
from duckmine.runtime.blas import serial_blas
from duckmine.runtime.job import current_job
from duckmine.runtime.threads import parallel_blocks, parallel_map

_LANES = 16
_BLOCK = 4096
_ENTRIES_WORTH_A_THREAD = 2**17
_SPARE_DIRECTIONS = 6
_POWER_STEPS = 7
_NEGLIGIBLE = 1e-9  # of the largest eigenvalue
_TOLERANCE = 1e-4  # of the first pass's steps
_MOST_PASSES = 200


def factorize(matrix: csr_array, k: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """(documents, k) and (terms, k) weights. A topic's terms have length 1, or 0 if there are fewer than k topics."""
    by_document = SparseRows.of(matrix)
    by_term = _transposed(by_document, matrix.shape[1])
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


def _transposed(rows: SparseRows, width: int) -> SparseRows:
    """Each thread counts the columns of a run of rows, and then puts its entries behind those of the earlier runs."""
    runs = min(current_job().threads, 1 + len(rows.columns) // max(width, _ENTRIES_WORTH_A_THREAD))
    edges = np.linspace(0, len(rows.offsets) - 1, runs + 1).astype(np.int64)
    entries = np.split(rows.columns, rows.offsets[edges[1:-1]])
    counts = np.array(parallel_map(lambda columns: np.bincount(columns, minlength=width), entries))
    offsets = np.append(0, counts.sum(axis=0).cumsum())
    places = offsets[:-1] + counts.cumsum(axis=0) - counts
    turned = SparseRows(offsets, np.empty_like(rows.columns), np.empty_like(rows.values))
    parallel_map(lambda run: _put_in_columns(edges[run], edges[run + 1], rows, places[run], turned), range(runs))
    return turned


@borrowing_kernel
def _put_in_columns(start: int, stop: int, rows: SparseRows, places: np.ndarray, turned: SparseRows) -> None:
    for row in range(start, stop):
        for entry in range(rows.offsets[row], rows.offsets[row + 1]):
            column = rows.columns[entry]
            turned.columns[places[column]] = row
            turned.values[places[column]] = rows.values[entry]
            places[column] += 1


def _padded(values: np.ndarray) -> np.ndarray:
    padded = aligned_zeros((len(values), -(-values.shape[1] // _LANES) * _LANES), np.float32)
    padded[:, : values.shape[1]] = values
    return padded


def _times(rows: SparseRows, dense: np.ndarray) -> np.ndarray:
    product = aligned_zeros((len(rows.offsets) - 1, dense.shape[1]), np.float32)
    parallel_blocks(lambda start, stop: _multiply(start, rows, dense, product[start:stop]), len(product), _BLOCK)
    return product


def _gram(values: np.ndarray, dtype: type) -> np.ndarray:
    def of_block(start: int, stop: int) -> np.ndarray:
        block: np.ndarray = values[start:stop].astype(dtype, copy=False)
        return block.T @ block

    return reduce(np.add, parallel_blocks(of_block, len(values), _BLOCK))


def _axes(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The singular values that are not negligible, largest first, and their right vectors as columns."""
    squares, vectors = np.linalg.eigh(_gram(values, np.float64))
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
    gram = _gram(other, np.float32)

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

"""Features as one matrix, and filling it from Arrow columns."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import groupby
from typing import TYPE_CHECKING, Any

from duckmine.encode.arrow import doubles
from duckmine.runtime.errors import infinite
from duckmine.runtime.job import require_memory
from duckmine.runtime.lazy import np, pa, pc
from duckmine.runtime.threads import parallel_blocks, parallel_map

if TYPE_CHECKING:
    from scipy.sparse import csr_array


_BLOCK_VALUES = 2**17


@dataclass
class FeatureSet:
    """`values` is (n, d) float64 with NaN for missing values: a column for each number, category and list position.

    A category holds codes into its `levels`; the other columns' `levels` are None. MAPs and lists of text
    share `sparse`, whose columns are `terms`, as (feature, key). `complete` marks the rows with no missing value.
    """

    values: np.ndarray
    names: list[str]
    levels: list[pa.Array | None]
    complete: np.ndarray
    sparse: csr_array | None = None
    terms: pa.Table | None = None

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Any) -> FeatureSet:
        if isinstance(rows, slice):
            values = self.values[rows]
        else:  # `take` copies short rows several times faster than indexing
            rows = np.flatnonzero(rows) if np.asarray(rows).dtype == bool else rows
            values = self.values.take(rows, axis=0)
        sparse = None if self.sparse is None else self.sparse[rows]
        return FeatureSet(values, self.names, self.levels, self.complete[rows], sparse, self.terms)

    def without_roundings(self) -> FeatureSet:
        """In place, make the numbers that are equal to 12 digits equal."""
        from duckmine.kernels.space.rounding import merge_roundings

        columns = [self.values[:, index] for index in np.flatnonzero(~self.categorical)]
        parallel_map(merge_roundings, columns if self.sparse is None else [*columns, self.sparse.data])
        return self

    def with_terms_as_columns(self, terms: np.ndarray | None = None) -> FeatureSet:
        """With a dense column, named as in `body[refund]`, for each term or for each of those."""
        if self.sparse is None or self.terms is None:
            return self
        terms = np.arange(len(self.terms)) if terms is None else terms
        size = 16 * len(self) * len(terms)
        require_memory(size, f"a column for each of {len(terms):,} terms", "keep fewer, as with min_docs")
        names = [f"{term['feature']}[{term['key']}]" for term in self.terms.take(terms).to_pylist()]
        values = np.hstack([self.values, self.sparse[:, terms].toarray()])
        return FeatureSet(values, self.names + names, self.levels + [None] * len(terms), self.complete)

    @property
    def are_plain_numbers(self) -> bool:
        return self.sparse is None and not self.categorical.any() and bool(self.complete.all())

    @property
    def categorical(self) -> np.ndarray:
        return np.array([levels is not None for levels in self.levels], bool)


def width_at(names: list[str], position: int, name: str) -> int:
    """How many columns of the matrix, from `position` on, belong to the dense feature `name`."""
    width = 1
    while names[position] != name and f"{name}[{width + 1}]" in names[position + width : position + width + 1]:
        width += 1
    return width


def fill_dense(features: FeatureSet, dense: list[tuple[pa.ChunkedArray, int]]) -> None:
    """Fills `dense` from columns of numbers or of lists, each with its width in the matrix."""
    block = max(2048, _BLOCK_VALUES // (len(features.names) or 1))
    parallel_blocks(_fill_block, len(features), block, _side_by_side(dense), features)


def _side_by_side(dense: list[tuple[pa.ChunkedArray, int]]) -> list[tuple[pa.ChunkedArray | pa.Table, int]]:
    """Each run of plain columns as one table, so that they are transposed at once."""
    joined = []
    for are_plain, run in groupby(dense, lambda each: pa.types.is_primitive(each[0].type)):
        if are_plain:
            columns = [column for column, _ in run]
            joined.append((pa.table(columns, [""] * len(columns)), len(columns)))
        else:
            joined += run
    return joined


def _fill_block(
    start: int, stop: int, dense: list[tuple[pa.ChunkedArray | pa.Table, int]], features: FeatureSet
) -> None:
    """Transpose a block of rows while it stays in cache."""
    block, position = features[start:stop], 0
    for columns, width in dense:
        part = columns.slice(start, stop - start)
        if isinstance(part, pa.Table):
            row = 0
            for batch in part.to_batches():
                fill_numbers(batch, block[row : row + len(batch)], position)
                row += len(batch)
        else:
            _fill_vectors(part, block, slice(position, position + width))
        position += width


def fill_numbers(batch: pa.RecordBatch, block: FeatureSet, first: int) -> None:
    from duckmine.kernels.space.transpose import transpose

    if len(batch):
        columns = batch.to_tensor(null_to_nan=True, row_major=False).to_numpy().T
        if transpose(columns, block.values, first, block.complete):
            raise infinite(block.names[first + np.isinf(columns).any(axis=1).argmax()])


def _fill_vectors(vectors: pa.ChunkedArray, block: FeatureSet, places: slice) -> None:
    target, rows = block.values[:, places], slice(None)
    if vectors.null_count:
        target[:], rows = np.nan, vectors.is_valid().to_numpy()
    target[rows] = doubles(pc.list_flatten(vectors)).reshape(-1, target.shape[1])
    if not np.isfinite(target).all():
        for index in np.flatnonzero(np.isinf(target).any(axis=0)):
            raise infinite(block.names[places][index])
        block.complete &= ~np.isnan(target).any(axis=1)


def add_sparse(features: FeatureSet, maps: dict[str, list[pa.ChunkedArray]]) -> None:
    from scipy.sparse import csr_array, hstack

    matrices, terms = [], []
    for name, (keys, values) in maps.items():
        flat_keys, data = pc.list_flatten(keys), np.array(doubles(pc.list_flatten(values)))
        if np.isinf(data).any():
            raise infinite(name)
        vocabulary = pc.unique(flat_keys).sort()
        indices = np.array(pc.index_in(flat_keys, vocabulary).to_numpy())
        offsets = np.concatenate([[0], np.cumsum(pc.list_value_length(keys).fill_null(0).to_numpy())])
        features.complete &= keys.is_valid().to_numpy()
        features.complete[np.searchsorted(offsets, np.flatnonzero(np.isnan(data)), "right") - 1] = False
        matrices.append(csr_array((data, indices, offsets), shape=(len(keys), len(vocabulary))))
        terms.append(pa.table({"feature": pa.repeat(name, len(vocabulary)), "key": vocabulary}))
    features.sparse = matrices[0] if len(matrices) == 1 else hstack(matrices, format="csr")
    features.sparse.eliminate_zeros()
    features.sparse.sort_indices()
    features.terms = pa.concat_tables(terms)

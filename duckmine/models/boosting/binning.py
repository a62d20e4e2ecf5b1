"""Turns a sample into bytes for boosting, in passes, so that its doubles need never be in memory together."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from duckmine.models.fitting.sample import Sample, Samples, feature_hashes
from duckmine.models.inputs.preparation import starts
from duckmine.models.inputs.vocabulary import level_counts_of
from duckmine.runtime.job import require_memory
from duckmine.runtime.lazy import np
from duckmine.runtime.threads import parallel_map

if TYPE_CHECKING:
    from duckmine.kernels.boosting.bins import Binned

MOST_LEVELS = 32
"""A category with more is also split by the mean target of its levels. Stored models rest on this number."""

_ROWS_FOR_EDGES = 2**16
_ENTRIES_IN_A_TERM_BIN = 16


class SampleSurvey(NamedTuple):
    """What is kept of all rows. `codes` are those of the `large_categories`, with NaN for a missing value.

    Classes are numbered in the order of their names. `times` has the two arrays of `Times` side by side, or is empty.
    """

    targets: np.ndarray
    weights: np.ndarray
    counts: np.ndarray
    hashes: np.ndarray
    codes: np.ndarray
    times: np.ndarray


class Columns(NamedTuple):
    """The bytes, with the lowest value of each of their cells, and the model's input behind each column."""

    binned: Binned
    edges: np.ndarray
    features: np.ndarray


def large_categories(sample: Sample) -> np.ndarray:
    return np.flatnonzero(level_counts_of(sample.features) > MOST_LEVELS)


def _lowest_hashes(hashes: np.ndarray) -> np.ndarray:
    """One row for each of the lowest distinct hashes. Any split into parts leads to the same ones."""
    rows = np.arange(len(hashes))
    if len(hashes) > 2 * _ROWS_FOR_EDGES:
        ordered = np.sort(hashes)
        distinct = ordered[np.append(True, ordered[1:] != ordered[:-1])]
        rows = np.flatnonzero(hashes <= distinct[:_ROWS_FOR_EDGES][-1])
    return rows[np.unique(hashes[rows], return_index=True)[1][:_ROWS_FOR_EDGES]]


def _survey_part(sample: Sample) -> SampleSurvey:
    counts = np.zeros(0) if sample.counts is None else sample.counts
    codes = sample.features.values[:, large_categories(sample)].astype(np.float32)
    times = np.zeros((0, 2)) if sample.times is None else np.column_stack([sample.times.values, sample.times.is_known])
    hashes = feature_hashes(sample.features, sample.seed)
    return SampleSurvey(sample.targets_by_name, sample.weights, counts, hashes, codes, times)


def survey_of(samples: Samples) -> SampleSurvey:
    require_memory(64 * samples.rows, f"boosting on {samples.rows:,} rows", "use fewer rows")
    return SampleSurvey(*map(_joined, zip(*samples.parts.map(_survey_part), strict=True)))


def _joined(parts: tuple[np.ndarray, ...] | list[np.ndarray]) -> np.ndarray:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _rows_for_edges(sample: Sample, highest: int) -> tuple[np.ndarray, np.ndarray, Any]:
    hashes = feature_hashes(sample.features, sample.seed)
    rows = np.flatnonzero(hashes <= highest)
    rows = rows[_lowest_hashes(hashes[rows])]
    some = sample.features[rows]
    return hashes[rows], some.values, some.sparse


def _some_rows(samples: Samples, hashes: np.ndarray) -> tuple[np.ndarray, Any]:
    """The values and the terms of a random sample of the distinct rows."""
    chosen = _lowest_hashes(hashes)
    if samples.parts.single is not None:
        some = samples.parts.single.features[chosen]
        return some.values, some.sparse
    hashes, values, terms = zip(*samples.parts.map(_rows_for_edges, hashes[chosen].max()), strict=True)  # type: ignore[assignment]
    kept = _lowest_hashes(np.concatenate(hashes))
    if terms[0] is None:
        return np.concatenate(values)[kept], None
    from scipy.sparse import vstack

    return np.concatenate(values)[kept], vstack(terms, format="csr")[kept]


def _term_edges(terms: Any, most: int) -> list[np.ndarray]:
    from duckmine.kernels.boosting.bins import edges_of

    by_term = terms.tocsc()
    amounts = np.split(by_term.data.astype(float), by_term.indptr[1:-1]) if terms.shape[1] else []
    return [
        edges_of(np.append(own, 0), min(3 + len(own) // _ENTRIES_IN_A_TERM_BIN, most), apart=0.0) for own in amounts
    ]


def _cells(edges: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Where each column's cells begin, and the lowest value of each cell, which is NaN for the missing values' cell."""
    with_gaps = [np.append(np.nan, own) for own in edges]
    return starts(with_gaps), np.concatenate([np.zeros(0), *with_gaps])


def _bin_part(sample: Sample, edges: list[np.ndarray], term_offsets: np.ndarray, term_edges: np.ndarray) -> tuple:
    from duckmine.kernels.boosting.bins import bins_of, term_cells_of

    terms = sample.features.sparse
    if terms is None:
        return bins_of(sample.features.values, edges), np.zeros(0, np.int64), np.zeros(0, np.uint32)
    terms = terms.sorted_indices()
    return bins_of(sample.features.values, edges), np.diff(terms.indptr), term_cells_of(terms, term_edges, term_offsets)


def columns_of(samples: Samples, hashes: np.ndarray, means: list[np.ndarray], most_bins: int) -> Columns:
    """`means` has, for each of the `large_categories`, an (outputs, rows) array that takes its place."""
    from duckmine.kernels.boosting.bins import Binned, bins_of, edges_of, level_edges, transposed

    levels, large = level_counts_of(samples.example.features), large_categories(samples.example)
    outputs = len(means[0]) if means else 1
    width = len(levels) + len(large) * (outputs - 1)
    require_memory(2 * samples.rows * width, f"boosting on {samples.rows:,} rows", "use fewer rows or features")
    values, terms = _some_rows(samples, hashes)

    def dense_edges(column: int) -> np.ndarray:
        if levels[column] < 0:
            return edges_of(values[:, column], most_bins)
        return level_edges(0 if column in large else levels[column])

    edges = parallel_map(dense_edges, range(len(levels)))
    term_edges = [] if terms is None else _term_edges(terms, most_bins)
    parts = samples.parts.map(_bin_part, edges, *_cells(term_edges))
    rows, term_counts, term_cells = map(_joined, zip(*parts, strict=True))
    del parts
    features, served = np.arange(len(levels)), np.full(len(levels), -1)
    if means:
        replacing = np.vstack(means)
        mean_edges = [edges_of(own, most_bins) for own in replacing]
        kept = np.setdiff1d(features, large)
        rows = np.hstack([rows.take(kept, axis=1), bins_of(replacing.T, mean_edges)])
        edges = [edges[column] for column in kept] + mean_edges
        features = np.append(kept, large.repeat(outputs))
        served = np.append(served[kept], np.tile(np.arange(outputs), len(large)))
    offsets, all_edges = _cells(edges + term_edges)
    binned = Binned(
        rows=rows,
        columns=transposed(rows),
        term_starts=np.append(0, term_counts.cumsum(dtype=np.int64)),
        term_cells=term_cells + np.uint32(offsets[len(edges)]),
        offsets=offsets.astype(np.uint32),
        zero_bins=np.array([0] * len(edges) + [own.searchsorted(0, "right") for own in term_edges], np.uint32),
        is_category=np.append((served < 0) & (levels[features] >= 0), np.zeros(len(term_edges), bool)),
        outputs=np.append(served, np.full(len(term_edges), -1)),
    )
    return Columns(binned, all_edges, np.append(features, len(levels) + np.arange(len(term_edges))))

"""Which classes, levels and terms a model's training rows have, and those rows narrowed to them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from duckmine.encode.feature_set import FeatureSet
from duckmine.encode.inputs import LabelSet
from duckmine.encode.together import Identifiers
from duckmine.models.fitting.times import Times
from duckmine.runtime.lazy import np, pa, pc


class Labelled(NamedTuple):
    """Rows as they were read. `targets` are classes, numbers with NaN for none, or k-means's starting labels."""

    features: FeatureSet
    targets: Any
    weights: np.ndarray | None = None
    identifiers: Identifiers | None = None
    times: Times | None = None

    @classmethod
    def of(cls, data: Mapping[str, Any]) -> Labelled:
        """Gathers the data of a call's arguments, by their names."""
        return cls(data["features"], *map(data.get, ("target", "weight", "together", "time")))

    def only(self, rows: Any) -> Labelled:
        of_rows: list[Any] = [None if each is None else each[rows] for each in self]
        return Labelled(*of_rows)


class CodeCounts(NamedTuple):
    """The codes that occur, in order, and how often."""

    codes: np.ndarray
    counts: np.ndarray


def tally(codes: np.ndarray, levels: int) -> CodeCounts:
    """Counts the codes below `levels`. Negative ones and NaN are left out."""
    codes = codes[codes >= 0].astype(np.int64, copy=False)
    if levels > 8 * len(codes):
        return CodeCounts(*np.unique(codes, return_counts=True))
    counts = np.bincount(codes, minlength=levels)
    return CodeCounts(counts.nonzero()[0], counts[counts > 0])


def _sum_of(tallies: Sequence[CodeCounts]) -> CodeCounts:
    codes, counts = map(np.concatenate, zip(*tallies, strict=True))
    distinct, places = np.unique(codes, return_inverse=True)
    return CodeCounts(distinct, np.bincount(places, counts, len(distinct)).astype(np.int64))


def places_among(codes: np.ndarray, kept: np.ndarray, levels: int) -> np.ndarray:
    """The place of each code, which is below `levels`, among the `kept` ones, which are in order and hold them all."""
    if levels > 8 * len(codes):
        return np.searchsorted(kept, codes)
    places = np.zeros(levels, np.int64)
    places[kept] = np.arange(len(kept))
    return places[codes]


class Census(NamedTuple):
    """`levels` are by column of the matrix. Parts do not share the codes of their terms, so `terms` has their keys."""

    rows: int
    classes: CodeCounts | None
    levels: dict[int, CodeCounts]
    terms: pa.Table | None


def census_of(rows: Labelled) -> Census:
    features, targets = rows.features, rows.targets
    classes = tally(targets.codes, len(targets.levels)) if isinstance(targets, LabelSet) else None
    levels = {
        column: tally(features.values[:, column], len(known))
        for column, known in enumerate(features.levels)
        if known is not None
    }
    terms = features.terms
    if features.sparse is not None and terms is not None:
        used = tally(features.sparse.indices, len(terms))
        terms = terms.select(["feature", "key"]).take(used.codes).append_column("documents", pa.array(used.counts))
    return Census(len(features), classes, levels, terms)


def merged(parts: list[Census]) -> Census:
    first = parts[0]
    if len(parts) == 1:
        return first
    classes = first.classes and _sum_of([part.classes for part in parts if part.classes])
    levels = {column: _sum_of([part.levels[column] for part in parts]) for column in first.levels}
    terms = first.terms
    if terms is not None:
        grouped = pa.concat_tables(part.terms for part in parts).group_by(["feature", "key"])
        terms = grouped.aggregate([("documents", "sum")]).rename_columns({"documents_sum": "documents"}).sort_by("key")
    return Census(sum(part.rows for part in parts), classes, levels, terms)


def narrowed(features: FeatureSet, levels: dict[int, CodeCounts], terms: pa.Table | None) -> FeatureSet:
    """Gives the rows with only those levels, which hold all of theirs, and only those terms."""
    values, all_levels = features.values, list(features.levels)
    for column, (kept, _) in levels.items():
        known: pa.Array = all_levels[column]
        if len(kept) < len(known):
            values = values.copy() if values is features.values else values
            present = ~np.isnan(values[:, column])
            values[present, column] = places_among(values[present, column].astype(np.int64), kept, len(known))
            all_levels[column] = known.take(kept)
    sparse = None if terms is None else _with_terms(features, terms)
    return FeatureSet(values, features.names, all_levels, features.complete, sparse, terms)


def _with_terms(features: FeatureSet, terms: pa.Table) -> Any:
    assert features.sparse is not None and features.terms is not None
    sparse, count = features.sparse, len(features.terms)
    used = tally(sparse.indices, count).codes
    column_of_used = pc.index_in(_names_of(features.terms.take(used)), _names_of(terms)).fill_null(-1).to_numpy()
    columns = column_of_used[places_among(sparse.indices, used, count)]
    data, offsets = np.nan_to_num(sparse.data), sparse.indptr
    if (column_of_used < 0).any():
        kept = np.flatnonzero(columns >= 0)
        data, columns, offsets = data[kept], columns[kept], np.searchsorted(kept, offsets)
    return type(sparse)((data, columns, offsets), (len(features), len(terms)))


def _names_of(terms: pa.Table) -> pa.Array:
    texts = (terms[name].cast(pa.large_string()) for name in ("feature", "key"))
    return pc.binary_join_element_wise(*texts, pa.scalar("\0", pa.large_string())).combine_chunks()


def compact(features: FeatureSet) -> FeatureSet:
    """Drops the levels and terms that none of the rows has."""
    census = census_of(Labelled(features, None))
    return narrowed(features, census.levels, census.terms)

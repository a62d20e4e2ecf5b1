"""Counts of a table's features, by bin and by level. A model keeps those of its training table, for `drift`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from heapq import nsmallest
from itertools import compress
from operator import add

from duckmine.encode.feature_set import FeatureSet
from duckmine.models.inputs.levels_present import tally
from duckmine.models.inputs.preparation import SPARSE_KINDS, Arrays, Feature, Preparation, expect, require
from duckmine.models.inputs.vocabulary import terms_of
from duckmine.runtime.lazy import np, pa, pc
from duckmine.runtime.parts import Parts, unchanged
from duckmine.runtime.stacks import alike

_MOST_TERMS, _LEAST_DOCUMENTS = 500, 5


@dataclass
class Levels:
    """The rows that have each level or term, and those that are `present`: that have any.

    `others` adds up the counts of the terms that are not listed.
    """

    counts: Counter[str]
    present: int
    others: int = 0

    def __add__(self, other: Levels) -> Levels:
        return Levels(self.counts + other.counts, self.present + other.present)

    def commonest(self, candidates: Iterable[str]) -> Levels:
        """With few of the candidates listed, and all other terms as `others`."""
        common = (term for term in candidates if self.counts[term] >= _LEAST_DOCUMENTS)
        return self.only(nsmallest(_MOST_TERMS, common, lambda term: (-self.counts[term], term)))

    def only(self, chosen: Iterable[str]) -> Levels:
        listed = Counter({term: self.counts[term] for term in chosen})
        return Levels(listed, self.present, self.counts.total() - listed.total())


@dataclass
class Summary:
    """`bins` has a row for each number and list position, and `levels` an entry for each other feature, by name.

    So do `ranges`, which have each number's least and greatest value. For new rows, `outside` counts those that are far
    beyond the ranges of their reference.
    """

    rows: int
    edges: np.ndarray
    bins: np.ndarray
    levels: dict[str, Levels]
    ranges: np.ndarray
    outside: np.ndarray | int = 0

    def __add__(self, other: Summary) -> Summary:
        levels = {name: own + other.levels[name] for name, own in self.levels.items()}
        lows, highs = np.fmin(self.ranges, other.ranges)[:, 0], np.fmax(self.ranges, other.ranges)[:, 1]
        ranges = np.column_stack([lows, highs])
        return Summary(
            self.rows + other.rows, self.edges, self.bins + other.bins, levels, ranges, self.outside + other.outside
        )

    def arrays(self) -> Arrays:
        listed = [sorted(each.counts.items()) for each in self.levels.values()]
        totals = [[len(each.counts), each.present, each.others] for each in self.levels.values()]
        return {
            "summary_rows": np.array([self.rows]),
            "summary_edges": self.edges,
            "summary_bins": self.bins,
            "summary_ranges": self.ranges + 0.0,
            "summary_totals": np.array(totals, np.int64).reshape(-1, 3),
            "summary_levels": np.array([level for own in listed for level, _ in own], object),
            "summary_counts": np.array([count for own in listed for _, count in own], np.int64),
        }


def _counted(features: tuple[Feature, ...]) -> list[Feature]:
    return [feature for feature in features if feature.kind not in ("number", "vector")]


def check_summary(preparation: Preparation) -> None:
    from duckmine.kernels.drift.deciles import MOST_EDGES

    arrays, numbers = preparation.arrays, int((preparation.level_counts < 0).sum())
    stack = preparation.stack
    rows = expect(arrays, "summary_rows", int, *stack, 1)
    edges = expect(arrays, "summary_edges", float, *stack, numbers, None).shape[-1]
    bins = expect(arrays, "summary_bins", int, *stack, numbers, edges + 1)
    if "summary_ranges" in arrays:
        expect(arrays, "summary_ranges", float, *stack, numbers, 2)
    totals = expect(arrays, "summary_totals", int, *stack, len(_counted(preparation.features)), 3)
    listed = int(alike(totals[..., 0], stack).sum())
    expect(arrays, "summary_levels", str, listed)
    counts = expect(arrays, "summary_counts", int, *stack, listed)
    least = min(each.min(initial=0) for each in (bins, totals, counts))
    require(rows.min() > 0 and least == 0 and edges <= MOST_EDGES, "the summary is out of range")


def stored_summary(preparation: Preparation) -> Summary:
    arrays, levels, start = preparation.arrays, {}, 0
    for (column, _), (size, *totals) in zip(_counted(preparation.features), arrays["summary_totals"], strict=True):
        names, counts = (arrays[name][start : start + size].tolist() for name in ("summary_levels", "summary_counts"))
        levels[column.name] = Levels(Counter(dict(zip(names, counts, strict=True))), *totals)
        start += size
    return Summary(
        int(arrays["summary_rows"][0]), arrays["summary_edges"], arrays["summary_bins"], levels, ranges_of(arrays)
    )


def ranges_of(arrays: Arrays) -> np.ndarray:
    """A model of format 2 has none."""
    return arrays.get("summary_ranges", np.full((len(arrays["summary_edges"]), 2), np.nan))


def only_features(preparation: Preparation, wanted: list[bool]) -> Preparation:
    """Enough of a preparation to read some of its features and compare them with their summary."""
    summary, features = stored_summary(preparation), tuple(compress(preparation.features, wanted))
    numbers = [feature in features for feature, _ in preparation.dense if feature.kind != "category"]
    levels = {column.name: summary.levels[column.name] for column, _ in _counted(features)}
    arrays = Summary(
        summary.rows, summary.edges[numbers], summary.bins[numbers], levels, summary.ranges[numbers]
    ).arrays()
    return Preparation(features, preparation.preprocess, arrays | {"sizes": preparation.arrays["sizes"][wanted]})


def summary_by(features: FeatureSet, declared: tuple[Feature, ...], edges: np.ndarray) -> Summary:
    """Summarises some rows, in the bins that have those edges."""
    from duckmine.kernels.drift.deciles import count_bins, range_of

    levels = {}
    for feature in _counted(declared):
        if feature.kind in SPARSE_KINDS:
            assert features.sparse is not None and features.terms is not None
            own = terms_of(features, feature)
            terms, names = features.sparse[:, own], features.terms["key"][own]
            found, present = tally(terms.indices, len(names)), np.count_nonzero(np.diff(terms.indptr))
        else:
            column = features.names.index(feature.column.name)
            names = features.levels[column]
            assert names is not None
            found = tally(features.values[:, column], len(names))
            present = found.counts.sum()
        counts = zip(names.take(found.codes).to_pylist(), found.counts.tolist(), strict=True)
        levels[feature.column.name] = Levels(Counter(dict(counts)), int(present))
    numbers = np.flatnonzero(~features.categorical)
    bins = count_bins(features.values, numbers, edges)
    return Summary(len(features), edges, bins, levels, range_of(features.values, numbers))


def summary_against(features: FeatureSet, reference: Preparation) -> Summary:
    from duckmine.kernels.drift.deciles import count_far_outside

    summary = summary_by(features, reference.features, reference.arrays["summary_edges"])
    numbers = np.flatnonzero(~features.categorical)
    summary.outside = count_far_outside(features.values, numbers, ranges_of(reference.arrays))
    return summary


def _draw(features: FeatureSet) -> tuple:
    from duckmine.kernels.drift.deciles import draw_from

    return draw_from(features.values, np.flatnonzero(~features.categorical))


def summary_of(parts: Parts, preparation: Preparation, lists_any_term: bool = False) -> Summary:
    """Summarises parts that are each a `FeatureSet`. It lists only common terms.

    By default it lists no term or level that the preparation lacks, which only rows left out of the fit have.
    """
    from duckmine.kernels.drift.deciles import edges_of, edges_of_draws

    if (whole := parts.single) is None:
        edges = edges_of_draws(parts.map(_draw))
    else:
        edges = edges_of(whole.values, np.flatnonzero(~whole.categorical))
    summary = reduce(add, parts.through(summary_by, preparation.features, edges).each(unchanged))
    for feature, known in preparation.vocabularies.items():
        if feature.kind in SPARSE_KINDS:
            terms = summary.levels[feature.column.name]
            summary.levels[feature.column.name] = terms.commonest(terms.counts if lists_any_term else known)
        elif not lists_any_term:
            summary.levels[feature.column.name] = summary.levels[feature.column.name].only(known)
    return summary


def stacked_summary(features: FeatureSet, declared: tuple[Feature, ...], stack: tuple[int, ...]) -> Arrays:
    """The arrays of `summary_of` for a stack. Its members' numbers stand side by side, as if in one wide table."""
    from duckmine.kernels.drift.deciles import count_bins, edges_of, range_of

    (members,), is_number = stack, ~features.categorical
    values = features.values.reshape(members, -1, len(is_number))
    rows, numbers = values.shape[1], is_number.sum()
    side_by_side = np.ascontiguousarray(values[:, :, is_number].transpose(1, 0, 2)).reshape(rows, members * numbers)
    edges = edges_of(side_by_side, np.arange(members * numbers))
    alike((edges == edges).sum(axis=1).reshape(members, numbers).max(axis=1, initial=0), stack)  # the most edges
    bins = count_bins(side_by_side, np.arange(members * numbers), edges)

    first = summary_by(features[:rows], declared, edges[:numbers])
    totals, counts = np.zeros((members, len(first.levels), 3), np.int64), [np.zeros((members, 0), np.int64)]
    for place, (name, levels) in enumerate(first.levels.items()):
        column = features.names.index(name)
        codes = pc.index_in(pa.array(sorted(levels.counts), pa.large_string()), features.levels[column]).to_numpy()
        counts.append((values[:, :, column, None] == codes).sum(axis=1))
        totals[:, place, 0], totals[:, place, 1] = len(codes), counts[-1].sum(axis=1)
    return first.arrays() | {
        "summary_rows": np.full((members, 1), rows),
        "summary_edges": edges.reshape(members, numbers, edges.shape[1]),
        "summary_bins": bins.reshape(members, numbers, bins.shape[1]),
        "summary_ranges": range_of(side_by_side, np.arange(members * numbers)).reshape(members, numbers, 2) + 0.0,
        "summary_totals": totals,
        "summary_counts": np.hstack(counts),
    }

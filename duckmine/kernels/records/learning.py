"""From records to a model, and to the odds of all pairs that could be matches."""

from typing import NamedTuple

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_kernel
from duckmine.kernels.records.candidates import candidate_pairs
from duckmine.kernels.records.comparing import Comparer, compare_pairs
from duckmine.kernels.records.estimation import Estimator
from duckmine.kernels.records.mixture import (
    PairModel,
    PairSample,
    match_odds,
    ways_by_chance,
)
from duckmine.kernels.records.relatives import pair_classes
from duckmine.kernels.records.samples import pair_count, pairs_to_learn_from, random_pairs
from duckmine.kernels.records.values import DistinctRecords, FieldValues, commonness, swap_partners
from duckmine.kernels.space.disjoint_sets import all_leaders, unite

_LEAST_ODDS = 1e-4
_BEYOND_DOUBT = 1e5
_FEW_PAIRS = 100_000
_SURE_ODDS = 9
_PRIOR_RANDOM_PAIRS = 1000


class WeighedPairs(NamedTuple):
    """The pairs are in rising order. Those that are not listed have next to no chance."""

    comparer: Comparer
    model: PairModel
    pairs: np.ndarray
    odds: np.ndarray


def weighed_pairs(values: FieldValues, records: DistinctRecords, name_hints: np.ndarray, seed: int) -> WeighedPairs:
    """Learns twice. A thing's own duplicates make its values seem common, so the second time they count once."""
    count, width = records.cells.shape
    random = np.random.default_rng(seed)
    counts = commonness(values, records, np.arange(count, dtype=np.int32))
    comparer = Comparer(records.cells, swap_partners(values, width), records.first_known > 0, values, counts)
    kinds = pair_classes(values, counts, name_hints, comparer.has_two_lists)
    strangers = random_pairs(records, random)
    prior = PairModel(
        m=np.stack([each.m for each in kinds.classes], axis=-1),
        ways=_ways(comparer, strangers[::3]),
        pairs=np.array([each.pairs for each in kinds.classes], np.float64),
        strangers=pair_count(records),
        anchors=kinds.anchors,
        shuns=np.column_stack([np.broadcast_to(each.shuns, width) for each in kinds.classes]),
    )
    # At first, half of the records of the shorter list are taken to have a match.
    model = prior._replace(
        pairs=prior.pairs * max(min(records.first_known or count, count - records.first_known) / 2, 1)
    )

    pairs = candidate_pairs(values, records)
    sampled, weights = pairs_to_learn_from(records, counts, pairs, random)

    def estimator_for(comparer: Comparer) -> Estimator:
        return Estimator(prior, kinds.classes, PairSample(*compare_pairs(comparer, sampled), weights))

    model = estimator_for(comparer).first_estimate(model)
    odds = match_odds(comparer, model, pairs)

    things = connected(count, pairs[odds >= _SURE_ODDS])
    pairs = pairs[odds >= _LEAST_ODDS]
    odds = odds[odds >= _LEAST_ODDS]
    comparer = comparer._replace(counts=commonness(values, records, things))
    model = model._replace(ways=_ways(comparer, strangers))
    model = estimator_for(comparer).refined(model)
    is_open = odds < _BEYOND_DOUBT if len(odds) > _FEW_PAIRS else slice(None)
    odds[is_open] = match_odds(comparer, model, pairs[is_open])
    return WeighedPairs(comparer, model, pairs, odds)


def connected(count: int, pairs: np.ndarray) -> np.ndarray:
    """For each record, the first of all that the pairs connect it to."""
    leaders = np.arange(count, dtype=np.int32)
    _unite_pairs(leaders, pairs)
    return all_leaders(leaders)


@borrowing_kernel
def _unite_pairs(leaders: np.ndarray, pairs: np.ndarray) -> None:
    for first, second in pairs:
        unite(leaders, first, second)


def _ways(comparer: Comparer, pairs: np.ndarray) -> np.ndarray:
    things = comparer.counts.things
    strangers = pairs[things[pairs[:, 0]] != things[pairs[:, 1]]]
    return ways_by_chance(*compare_pairs(comparer, strangers), max(_PRIOR_RANDOM_PAIRS, len(strangers) // 10))

"""Outliers by isolation forest."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Any

from duckmine.declare import (
    REASONS,
    Call,
    Columns,
    FeatureInput,
    FeatureKind,
    FeatureSet,
    Groups,
    ReasonCount,
    Reference,
    as_reasons,
    np,
    pa,
    parallel_groups,
    reasons_if_asked,
    row_function,
)
from duckmine.encode.inputs import Input
from duckmine.encode.new_columns import NewFeatures, checked_features, features_of_source
from duckmine.models.inputs.vocabulary import level_counts_of
from duckmine.models.methods.isolation import TreeCount, has_a_value, require_room_for


@dataclass
class _RowsWithAValue(Input):
    features: FeatureInput | NewFeatures

    def select(self) -> list[str]:
        return self.features.select()

    def read(self, columns: list) -> FeatureSet:
        return self.features.read(columns)

    def usable(self, data: FeatureSet) -> np.ndarray:
        return has_a_value(data)

    def prepare(self, data: FeatureSet, offsets: np.ndarray) -> FeatureSet:
        return self.features.prepare(data, offsets)

    def in_reference(self, call: Call) -> Input:
        assert isinstance(self.features, NewFeatures)
        return _RowsWithAValue(self.features.known)

    def prepare_beside(
        self, data: FeatureSet, offsets: np.ndarray, known: FeatureSet, known_offsets: np.ndarray
    ) -> tuple[FeatureSet, FeatureSet]:
        assert isinstance(self.features, NewFeatures)
        both = self.features.together(data, known)
        return both[len(known) :], both[: len(known)]


class _IsolationFeatures(FeatureKind):
    def check(self, name: str, value: Any, call: Call) -> Any:
        return _RowsWithAValue(features_of_source(call, checked_features(self, call)))


@row_function(
    adds={"iforest_score": "DOUBLE", "reasons": REASONS},
    example="FROM iforest_score('customers', ['age', 'income', 'spend'])",
    finish=reasons_if_asked,
)
def iforest_score(
    call: Call,
    features: Annotated[FeatureSet, _IsolationFeatures()],
    groups: Groups,
    seed: int,
    trees: TreeCount = 100,
    reference: Reference | None = None,
    reasons: ReasonCount | None = None,
) -> Columns:
    """Adds `iforest_score`, from an isolation forest: about 0.5 or less for an ordinary row, up to 1 for a strange one.

    Each of the `trees` cuts 256 random rows at random, and a row that few cuts set apart scores high. The features
    need no scaling, and may be categories. A missing value is not strange. The score is scikit-learn's
    `-score_samples`. To keep the forest, use `train` with the method 'isolation_forest'.

    With `reference`, the trees are grown on that table. `reasons := 3` adds `reasons`, a list of the three features
    that raise the row's score most: `feature`, `value`, the `typical` value, and the feature's `share` of the rise.
    """
    from duckmine.kernels.isolation.forest import IsolationTrees, scores_of_numbers
    from duckmine.kernels.space.typical import typical_values

    known, known_groups = (reference["features"], reference.groups) if reference else (features, groups)
    is_scored = known_groups.require(2)
    if not (reference or reasons) and features.are_plain_numbers:
        scores = scores_of_numbers(np.ascontiguousarray(features.values), groups.offsets, trees, seed)
        return {"iforest_score": scores, "reasons": pa.nulls(len(scores))}
    require_room_for(trees)
    shown = features.with_terms_as_columns() if reasons else features[:0]
    scores = np.full(len(features), np.nan)
    typical, weights = np.full((2, *shown.values.shape), np.nan)

    def score_group(group: int) -> None:
        rows = slice(*groups.offsets[group : group + 2])
        taught = known[slice(*known_groups.offsets[group : group + 2])]
        terms = np.zeros(0, int) if taught.sparse is None else np.unique(taught.sparse.indices)
        taught = taught.with_terms_as_columns(terms)
        if not taught.values.size:  # only empty maps, and rows that are all alike score a half
            scores[rows] = 0.5
            return
        forest = IsolationTrees(taught.values, level_counts_of(taught), trees, seed)
        values = features[rows].with_terms_as_columns(terms).values if reference else forest.values
        scores[rows] = forest.scores(values)
        if reasons:
            columns = np.append(np.arange(len(features.names)), len(features.names) + terms)
            weights[rows] = 0
            weights[rows, columns] = forest.contributions(values)
            typical[rows, columns] = typical_values(taught.values[None], taught.categorical)

    parallel_groups(score_group, np.flatnonzero(is_scored).tolist(), groups.sizes[is_scored])
    return {
        "iforest_score": scores,
        "reasons": as_reasons(call, shown, typical, weights) if reasons else pa.nulls(len(scores)),
    }

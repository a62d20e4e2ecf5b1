"""Outliers by isolation forest."""

from __future__ import annotations

from itertools import pairwise
from typing import Annotated, Any

from duckmine.declare import (
    Call,
    Columns,
    FeatureInput,
    FeatureKind,
    FeatureSet,
    Groups,
    UserError,
    np,
    require_memory,
    row_function,
    up_to,
)
from duckmine.plan.kinds import unsuitable

Trees = Annotated[int, up_to(1_000_000)]


class _CompleteRows(FeatureInput):
    def read(self, columns: list) -> FeatureSet:
        return super().read(columns).without_roundings()

    def usable(self, data: FeatureSet) -> np.ndarray:
        return data.complete


class _NumericFeatures(FeatureKind):
    def check(self, name: str, value: Any, call: Call) -> Any:
        given = super().check(name, value, call)
        for column in given.columns:
            if given.type_of(column) == "category":
                problem = (
                    f"column {column.name!r} is a category, which has no range to cut; pass it in by, or use lof_score "
                    "with metric := 'gower'"
                )
                raise UserError(problem) if column in given.categorical else unsuitable(column, problem)
        return _CompleteRows(given.columns, given.categorical)


def _with_own_terms(group: FeatureSet) -> np.ndarray:
    """The dense features, and a column for each term that the group uses."""
    assert group.sparse is not None
    terms = np.unique(group.sparse.indices)
    size = 16 * len(group) * len(terms)
    require_memory(size, f"a column for each of {len(terms):,} terms", "keep fewer, as with min_docs")
    return np.hstack([group.values, group.sparse[:, terms].toarray()])


@row_function(adds={"iforest_score": "DOUBLE"}, example="FROM iforest_score('customers', ['age', 'income', 'spend'])")
def iforest_score(
    features: Annotated[FeatureSet, _NumericFeatures()], groups: Groups, seed: int, trees: Trees = 100
) -> Columns:
    """Isolation forest: adds `iforest_score`, about 0.5 or less for an ordinary row and up to 1 for a strange one.

    Each of the `trees` cuts 256 random rows at random, and a row that few cuts set apart scores high. The features
    need no scaling. The score is scikit-learn's `-score_samples`.
    """
    from duckmine.kernels.proximity.isolation import isolation_scores

    groups.require(2)
    if features.sparse is None:
        return {"iforest_score": isolation_scores(np.ascontiguousarray(features.values), groups.offsets, trees, seed)}
    parts = (_with_own_terms(features[start:stop]) for start, stop in pairwise(groups.offsets))
    scores = [isolation_scores(part, np.array([0, len(part)]), trees, seed) for part in parts]
    return {"iforest_score": np.concatenate(scores)}

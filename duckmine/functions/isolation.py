"""Outliers by isolation forest."""

from __future__ import annotations

from typing import Annotated, Any

from duckmine.core.arrow import Columns
from duckmine.core.call import Call
from duckmine.core.features import FeatureInput, FeatureKind, FeatureSet
from duckmine.core.groups import Groups
from duckmine.core.kinds import Number
from duckmine.core.shapes import row_function
from duckmine.runtime.errors import CAST_TEXT, UserError
from duckmine.runtime.job import require_memory
from duckmine.runtime.lazy import np

Trees = Annotated[int, Number("a whole number from 1 to 1,000,000", lambda trees: 1 <= trees <= 10**6, whole=True)]


class _CompleteRows(FeatureInput):
    def usable(self, data: FeatureSet) -> np.ndarray:
        return data.complete


class _NumericFeatures(FeatureKind):
    def check(self, name: str, value: Any, call: Call) -> Any:
        given = super().check(name, value, call)
        for column in given.columns:
            if given.type_of(column) == "category":
                raise UserError(
                    f"column {column.name!r} is a category, which has no range to cut; pass it in by, use lof_score "
                    f"with metric := 'gower', or {CAST_TEXT}"
                )
        return _CompleteRows(given.columns, given.categorical)


@row_function(adds={"iforest_score": "DOUBLE"}, example="FROM iforest_score('customers', ['age', 'income', 'spend'])")
def iforest_score(
    features: Annotated[FeatureSet, _NumericFeatures()], groups: Groups, seed: int, trees: Trees = 100
) -> Columns:
    """Isolation forest: adds `iforest_score`, about 0.5 or less for an ordinary row and up to 1 for a strange one.

    Each of the `trees` cuts 256 random rows at random, and a row that few cuts set apart scores high. The features
    need no scaling. The score is scikit-learn's `-score_samples`.
    """
    from duckmine.kernels.isolation import isolation_scores

    groups.require(2)
    values = features.values
    if features.sparse is not None:
        rows, terms = features.sparse.shape
        require_memory(16 * rows * terms, f"a column for each of {terms:,} terms", "keep fewer, as with min_docs")
        values = np.hstack([values, features.sparse.toarray()])
    return {"iforest_score": isolation_scores(np.ascontiguousarray(values), groups.offsets, trees, seed)}

"""Principal component analysis."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

from duckmine.declare import (
    Call,
    Columns,
    FeatureKind,
    Groups,
    Parameter,
    PointSet,
    PointsKind,
    Reference,
    UserError,
    feature_type,
    np,
    pa,
    row_function,
    summary_function,
    up_to,
)
from duckmine.encode.new_columns import checked_features
from duckmine.plan.call import TRAILING
from duckmine.plan.kinds import kind_of_builtin

if TYPE_CHECKING:
    from duckmine.kernels.linear.principal_components import Components


class _CoordinatesKind(FeatureKind):
    """Numeric `features` with `standardize`, but no `metric`."""

    def __init__(self) -> None:
        expected = "a number, boolean, date, time, a list, or a MAP from text to number"
        super().__init__(expected, lambda column: feature_type(column) not in {None, "category"})

    def parameters(self, name: str, default: Any) -> list[Parameter]:
        features, *options = super().parameters(name, default)
        return [features, Parameter("standardize", False, TRAILING), *options]

    def check(self, name: str, value: Any, call: Call) -> Any:
        features = checked_features(self, call)
        if set(features.categorical) & set(features.columns):
            raise UserError("categories have no principal components; leave the columns in categorical out")
        standardize = kind_of_builtin(bool).check("standardize", call.values["standardize"], call)
        return PointsKind().input(call, features, "euclidean", standardize)


Coordinates = Annotated[PointSet, _CoordinatesKind()]
ComponentCount = Annotated[int, up_to(1000)]


def _decompose(points: PointSet, groups: Groups, components: int) -> Components:
    from duckmine.kernels.linear.principal_components import principal_components

    width = points.values.shape[1]
    if components > width:
        raise UserError(f"components is {components}, but the features span only {width}; lower it or add features")
    groups.require(max(2, components), f"components := {components}")
    return principal_components(points.values, groups.offsets, components)


def _column_for_each(call: Call, columns: dict[str, str]) -> dict[str, str]:
    """The first two travel as columns of their own, which is much quicker than a list."""
    further = [f"{columns['further']}[{number}]" for number in range(1, call["components"] - 1)]
    scores = [columns["first"], columns["second"], *further][: call["components"]]
    return {f"pc{number}": sql for number, sql in enumerate(scores, 1)}


@row_function(
    adds={"first": "DOUBLE", "second": "DOUBLE", "further": "DOUBLE[]"},
    example="FROM pca('customers', ['age', 'income', 'visits', 'spend'], standardize := true) LIMIT 5",
    finish=_column_for_each,
)
def pca(
    features: Coordinates, groups: Groups, components: ComponentCount = 2, reference: Reference | None = None
) -> Columns:
    """Adds `pc1`, `pc2`, ...: each row's coordinates along the `components` axes of greatest variance.

    The features are centred. Pass `standardize := true` when their units differ. With `reference`, the axes, the
    centre and the scales are that table's.
    """
    from duckmine.kernels.linear.principal_components import scores_of_new_rows

    if reference is None:
        scores = _decompose(features, groups, components).scores
    else:
        known = reference["features"]
        if known.is_sparse:  # keys that only the source has must not bear on the axes
            used = np.union1d(np.arange(len(known.features.names)), known.values.indices)
            known, features = (replace(each, values=each.values[:, used]) for each in (known, features))
        axes = _decompose(known, reference.groups, components).loadings
        scores = scores_of_new_rows(features.values, groups.offsets, known.values, reference.groups.offsets, axes)
    further = scores[:, 2:] if components > 2 else pa.nulls(len(scores))
    return {"first": scores[:, 0], "second": scores[:, min(1, components - 1)], "further": further}


@summary_function(
    returns={"component": "INTEGER", "feature": "VARCHAR", "loading": "DOUBLE", "variance_share": "DOUBLE"},
    example="FROM pca_loadings('customers', ['age', 'income', 'visits', 'spend'], standardize := true)",
)
def pca_loadings(features: Coordinates, groups: Groups, components: ComponentCount = 2) -> Columns:
    """Gives the axes of `pca`: each `feature`'s `loading` on each `component`, numbered from 1.

    `variance_share` is the share of the variance that the component keeps. An axis has length 1, and its largest
    loading is positive. Each key of a MAP is a feature, written `terms[key]`, unless it is 0 throughout the group.
    """
    loadings, shares, _ = _decompose(features, groups, components)
    terms = [] if features.features.terms is None else features.features.terms.to_pylist()
    names = pa.array(features.features.names + [f"{term['feature']}[{term['key']}]" for term in terms])
    listed = np.tile(np.arange(len(names)) < len(features.features.names), (len(groups), 1))
    if features.is_sparse:
        entries = np.diff(features.values.indptr[groups.offsets])
        listed[np.repeat(np.arange(len(groups)), entries), features.values.indices] = True
    group, component, feature = np.nonzero(~np.isnan(loadings) & listed[:, None])
    return {
        "group": group,
        "component": component + 1,
        "feature": names.take(feature),
        "loading": loadings[group, component, feature],
        "variance_share": shares[group, component],
    }

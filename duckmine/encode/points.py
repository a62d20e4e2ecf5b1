"""Features as points under a metric, for every function that measures distance."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING, Annotated, Any

from duckmine.encode.feature_set import FeatureSet
from duckmine.encode.features import FeatureInput, FeatureKind
from duckmine.encode.inputs import Input
from duckmine.plan.call import REQUIRED, TRAILING, Parameter
from duckmine.plan.kinds import Choice, kind_of_builtin, unsuitable, wrong
from duckmine.runtime.errors import UserError
from duckmine.runtime.lazy import np, pa
from duckmine.runtime.parts import Parts, Work

if TYPE_CHECKING:
    from duckmine.kernels.space.metrics import Space
    from duckmine.plan.call import Call

METRICS = ("euclidean", "manhattan", "cosine", "jaccard", "matching", "gower")
_METRICS_THAT_TAKE = {
    "category": ("gower", "matching", "jaccard"),
    "sparse": ("euclidean", "manhattan", "cosine", "jaccard"),
}


@dataclass
class PointSet:
    """`values` is an (n, d) float64 array, or a SciPy CSR array if any feature is sparse.

    Under 'gower' the numeric columns are divided by their range and gaps are NaN; no other metric sees a gap.
    Under 'jaccard' all values are 0 or 1. `categorical` marks the columns that hold codes. Each point is
    `(source value - center) / scale`, with a row of those for each group, or None if it is unchanged.
    `features` is for the names and levels.
    """

    values: Any
    metric: str
    categorical: np.ndarray
    features: FeatureSet
    center: np.ndarray | None = None
    scale: np.ndarray | None = None

    def __len__(self) -> int:
        return self.values.shape[0]

    def group(self, index: int, rows: slice) -> PointSet:
        center, scale = (None if part is None else part[index : index + 1] for part in (self.center, self.scale))
        return PointSet(self.values[rows], self.metric, self.categorical, self.features, center, scale)

    def space(self, rows: np.ndarray | None = None) -> Space:
        """The points, or those `rows` of them, as the distance kernels take them."""
        from duckmine.kernels.space.metrics import space_of

        return space_of(self.values if rows is None else self.values[rows], self.metric, self.categorical)

    @property
    def is_sparse(self) -> bool:
        return not isinstance(self.values, np.ndarray)


@dataclass
class PointsInput(Input):
    features: FeatureInput
    metric: str
    standardize: bool
    merges_roundings: bool = False

    def select(self) -> list[str]:
        return self.features.select()

    def read(self, columns: list[pa.ChunkedArray]) -> FeatureSet:
        features = self.features.read(columns)
        return features.without_roundings() if self.merges_roundings else features

    def usable(self, data: FeatureSet) -> np.ndarray:
        return ~np.isnan(data.values).all(axis=1) if self.metric == "gower" else data.complete

    @property
    def _scales(self) -> bool:
        return self.metric == "gower" or (self.standardize and self.metric not in {"jaccard", "matching"})

    def prepare(self, data: FeatureSet, offsets: np.ndarray, scaling: Any = None) -> PointSet:
        points = PointSet(data.values, self.metric, data.categorical, self.features.prepare(data, offsets))
        if self.metric == "jaccard":
            return _as_flags(points)
        if self._scales:
            from duckmine.kernels.space.scaling import apply_scaling, measure

            points.center, points.scale = scaling or measure(
                data.values, offsets, ~data.categorical, self.metric == "gower"
            )
            # In place: nothing else reads the features' matrix.
            apply_scaling(data.values, offsets, points.center, points.scale)
        return points if data.sparse is None else _with_sparse(points, data.values, [data.sparse])

    def vocabulary(self, columns: list[pa.ChunkedArray]) -> list[pa.ChunkedArray]:
        return self.features.vocabulary(columns)

    def preparation(self, parts: Parts) -> Work:
        """For metrics that take only numbers."""
        from duckmine.kernels.space.scaling import measure_parts

        return partial(self._prepare_part, measure_parts(parts.through(attrgetter("values"))) if self._scales else None)

    def _prepare_part(self, scaling: Any, data: FeatureSet) -> PointSet:
        # A part may be kept for the next pass, so it must stay as it is.
        data = replace(data, values=data.values.copy()) if scaling else data
        return self.prepare(data, np.array([0, len(data)]), scaling)

    def group(self, data: PointSet, index: int, rows: slice) -> PointSet:
        return data.group(index, rows)


def _with_sparse(points: PointSet, dense: np.ndarray, parts: list[Any]) -> PointSet:
    from scipy.sparse import csr_array, hstack

    parts = [csr_array(dense), *parts] if dense.shape[1] else parts
    values = parts[0] if len(parts) == 1 else hstack(parts, format="csr")
    values.sort_indices()
    return replace(points, values=values, categorical=np.zeros(values.shape[1], bool))


def _as_flags(points: PointSet) -> PointSet:
    """A category gives a flag for each level, and a MAP one for each key."""
    features, rows = points.features, len(points)
    flags = np.ascontiguousarray(features.values[:, ~features.categorical])
    for index in np.flatnonzero(~features.categorical)[((flags != 0) & (flags != 1)).any(axis=0)]:
        raise UserError(
            f"metric 'jaccard' takes flags, but column {features.names[index]!r} holds numbers other than 0 and 1; "
            "list it in categorical or use another metric"
        )
    parts = [] if features.sparse is None else [features.sparse.astype(bool).astype(float)]
    for codes, levels in zip(features.values.T, features.levels, strict=True):
        if levels is not None:
            from scipy.sparse import csr_array

            parts.append(csr_array((np.ones(rows), codes.astype(int), np.arange(rows + 1)), (rows, len(levels))))
    return _with_sparse(points, flags, parts) if parts else points


class PointsKind(FeatureKind):
    """The SQL parameter `features`, with `metric` (the first is the default) and `standardize`."""

    def __init__(self, *metrics: str, merges_roundings: bool = False) -> None:
        super().__init__()
        self.metrics, self.merges_roundings = metrics, merges_roundings

    def parameters(self, name: str, default: Any) -> list[Parameter]:
        metric = Parameter("metric", self.metrics[0], TRAILING)
        standardize = Parameter("standardize", False, TRAILING)
        features, *options = super().parameters("features", REQUIRED)
        return [features, metric, standardize, *options]

    def check(self, name: str, value: Any, call: Call) -> Any:
        if call.values["features"] is None:
            raise wrong("features", "a list of column names, such as ['x', 'y']", None)
        features = super().check("features", call.values["features"], call)
        metric = Choice(*self.metrics).check("metric", call.values["metric"], call)
        standardize = kind_of_builtin(bool).check("standardize", call.values["standardize"], call)
        return self.input(features, metric, standardize)

    def input(self, features: FeatureInput, metric: str, standardize: bool) -> PointsInput:
        for column in features.columns:
            feature_type = features.type_of(column) or ""
            takers = _METRICS_THAT_TAKE.get(feature_type, METRICS)
            if metric not in takers:
                what = "a category" if feature_type == "category" else "sparse"
                names = ", ".join(map(repr, takers))
                offered = set(takers) & set(self.metrics)
                remedy = (
                    f"use one of the metrics {names}" if offered else f"use kmedoids with one of the metrics {names}"
                )
                problem = f"column {column.name!r} is {what}, which metric {metric!r} cannot measure; {remedy}"
                raise UserError(problem) if column in features.categorical else unsuitable(column, problem)
            if standardize and feature_type == "sparse":
                raise UserError(f"column {column.name!r} is sparse, so it has no z-scores; leave standardize out")
        return PointsInput(features, metric, standardize, self.merges_roundings)


Points = Annotated[PointSet, PointsKind(*METRICS)]
"""The features under any of the six metrics. `Annotated[PointSet, PointsKind(...)]` offers fewer."""

OutlierPoints = Annotated[PointSet, PointsKind(*METRICS, merges_roundings=True)]
"""The same for scores of density, to which values that differ only by rounding would seem a very dense cluster."""

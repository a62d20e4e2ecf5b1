"""Features as points under a metric, for every function that measures distance."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING, Annotated, Any

from duckmine.encode.feature_set import FeatureSet
from duckmine.encode.features import FeatureInput, FeatureKind
from duckmine.encode.inputs import Input
from duckmine.encode.new_columns import NewFeatures, checked_features, features_of_source
from duckmine.plan.call import REQUIRED, TRAILING, Parameter
from duckmine.plan.kinds import Choice, kind_of_builtin, unsuitable, wrong
from duckmine.runtime.errors import UserError
from duckmine.runtime.lazy import np, pa
from duckmine.runtime.parts import Parts, Work

if TYPE_CHECKING:
    from duckmine.kernels.space.metrics import Space
    from duckmine.plan.call import Call

METRICS = ("euclidean", "manhattan", "cosine", "jaccard", "matching", "gower", "haversine")
_METRICS_THAT_TAKE = {
    "category": ("gower", "matching", "jaccard"),
    "sparse": ("euclidean", "manhattan", "cosine", "jaccard"),
}


@dataclass
class PointSet:
    """`values` is an (n, d) float64 array, or a SciPy CSR array if any feature is sparse.

    Under 'gower' the numeric columns are divided by their range and may have NaN, which no other metric sees.
    Under 'jaccard' all values are 0 or 1. `categorical` marks the columns that hold codes. Each point is
    `(source value - center) / scale`, with a row of those for each group, or None if it is unchanged.
    Under 'euclidean' and 'cosine' the numbers come first, and then a flag for each level of each category.
    `features` is for the names and levels. It has the source's values only if the call asks for `reasons`.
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

    def followed_by(self, other: PointSet) -> PointSet:
        """The points of a reference and then those of the source, whose groups follow the reference's."""
        center, scale = (None if part is None else np.tile(part, (2, 1)) for part in (self.center, self.scale))
        return replace(self, values=_joined(self.values, other.values), center=center, scale=scale)

    def space(self, rows: np.ndarray | None = None) -> Space:
        """The points, or those `rows` of them, as the distance kernels take them."""
        from duckmine.kernels.space.metrics import space_of

        return space_of(self.values if rows is None else self.values[rows], self.metric, self.categorical)

    @property
    def is_sparse(self) -> bool:
        return not isinstance(self.values, np.ndarray)


@dataclass
class PointsInput(Input):
    features: FeatureInput | NewFeatures
    metric: str
    standardize: bool
    merges_roundings: bool = False
    keeps_values: bool = False

    def select(self) -> list[str]:
        return self.features.select()

    def read(self, columns: list[pa.ChunkedArray]) -> FeatureSet:
        features = self.features.read(columns)
        is_new = isinstance(self.features, NewFeatures)  # such rows must not bear on each other
        return features.without_roundings() if self.merges_roundings and not is_new else features

    def usable(self, data: FeatureSet) -> np.ndarray:
        return ~np.isnan(data.values).all(axis=1) if self.metric == "gower" else data.complete

    @property
    def _scales(self) -> bool:
        return self.metric == "gower" or (self.standardize and self.metric not in {"jaccard", "matching"})

    def prepare(self, data: FeatureSet, offsets: np.ndarray) -> PointSet:
        return self._as_points(self.features.prepare(data, offsets), offsets, None)

    def in_reference(self, call: Call) -> Input:
        assert isinstance(self.features, NewFeatures)
        return replace(self, features=self.features.known)

    def prepare_beside(
        self, data: FeatureSet, offsets: np.ndarray, known: FeatureSet, known_offsets: np.ndarray
    ) -> tuple[PointSet, PointSet]:
        """Both get the features of all rows, with the reference's first."""
        from duckmine.kernels.space.rounding import take_known_values

        assert isinstance(self.features, NewFeatures)
        both, count = self.features.together(data, known), len(known)
        for column in np.flatnonzero(~both.categorical) if self.merges_roundings else ():
            take_known_values(both.values[count:, column], both.values[:count, column])
        scaling = self._scales and [np.tile(part, (2, 1)) for part in self._measure(both, known_offsets)]
        points = self._as_points(both, np.append(known_offsets, count + offsets[1:]), scaling)
        center, scale = (part[: len(offsets) - 1] for part in scaling) if scaling else (None, None)
        points = replace(points, center=center, scale=scale)
        return replace(points, values=points.values[count:]), replace(points, values=points.values[:count])

    def _measure(self, data: FeatureSet, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        from duckmine.kernels.space.scaling import measure

        return measure(data.values, offsets, ~data.categorical, self.metric == "gower")

    def _as_points(self, data: FeatureSet, offsets: np.ndarray, scaling: Any) -> PointSet:
        values = data.values.copy() if self.keeps_values else data.values
        points = PointSet(values, self.metric, data.categorical, data)
        if self.metric == "jaccard":
            return _as_flags(points)
        if self.metric == "haversine":
            _require_places(data)
        if self._scales:
            from duckmine.kernels.space.scaling import apply_scaling

            points.center, points.scale = scaling or self._measure(data, offsets)
            apply_scaling(values, offsets, points.center, points.scale)
        if self.metric in ("euclidean", "cosine") and data.categorical.any():
            return _with_levels_as_flags(points)
        return points if data.sparse is None else _with_sparse(points, values, [data.sparse])

    def vocabulary(self, columns: list[pa.ChunkedArray]) -> list[pa.ChunkedArray]:
        return self.features.vocabulary(columns)

    def preparation(self, parts: Parts) -> Work:
        """Learns how to scale each part's points, for the metrics of k-means."""
        from duckmine.kernels.space.scaling import measure_parts

        self.features.preparation(parts)
        if not self._scales:
            return partial(self._prepare_part, None)
        center, scale = measure_parts(parts.through(attrgetter("values")))
        categorical = parts.first(attrgetter("categorical"))
        center[:, categorical], scale[:, categorical] = 0, 1
        return partial(self._prepare_part, (center, scale))

    def _prepare_part(self, scaling: Any, data: FeatureSet) -> PointSet:
        # A part may be kept for the next pass, so it must stay as it is.
        data = replace(data, values=data.values.copy()) if scaling else data
        return self._as_points(data, np.array([0, len(data)]), scaling)

    def group(self, data: PointSet, index: int, rows: slice) -> PointSet:
        return data.group(index, rows)


def _joined(above: Any, below: Any) -> Any:
    if isinstance(above, np.ndarray):
        return np.concatenate([above, below])
    from scipy.sparse import vstack

    return vstack([above, below], format="csr")


def _with_sparse(points: PointSet, dense: np.ndarray, parts: list[Any]) -> PointSet:
    from scipy.sparse import csr_array, hstack

    parts = [csr_array(dense), *parts] if dense.shape[1] else parts
    values = parts[0] if len(parts) == 1 else hstack(parts, format="csr")
    values.sort_indices()
    return replace(points, values=values, categorical=np.zeros(values.shape[1], bool))


def _require_places(features: FeatureSet) -> None:
    if len(features.names) != 2:
        raise UserError(
            f"metric 'haversine' takes two features, but there are {len(features.names)}; name latitude and longitude"
        )
    if re.search("lon|lng", features.names[0], re.IGNORECASE) and "lat" in features.names[1].lower():
        raise UserError(f"metric 'haversine' takes latitude and then longitude; pass {features.names[::-1]}")
    latitudes, longitudes = features.values.T
    for name, degrees, most in zip(features.names, (latitudes, longitudes), (90, 360), strict=True):
        for value in degrees[abs(degrees) > most][:1]:
            raise UserError(
                f"column {name!r} has the value {value:g}, outside -{most} to {most}; metric 'haversine' takes "
                "latitude and then longitude, in degrees"
            )


def _flags_of_levels(features: FeatureSet) -> list[Any]:
    """A CSR array for each category."""
    from scipy.sparse import csr_array

    rows = len(features)
    return [
        csr_array((np.ones(rows), codes.astype(int), np.arange(rows + 1)), (rows, len(levels)))
        for codes, levels in zip(features.values.T, features.levels, strict=True)
        if levels is not None
    ]


def _with_levels_as_flags(points: PointSet) -> PointSet:
    """Flags are not scaled: a different level adds 2 to a squared distance, as a z-score does on average."""
    features, is_number = points.features, ~points.categorical
    terms = [] if features.sparse is None else [features.sparse]
    points = _with_sparse(points, points.values[:, is_number], [*_flags_of_levels(features), *terms])
    if points.center is not None and points.scale is not None:
        added = (0, 0), (0, points.values.shape[1] - is_number.sum())
        points.center = np.pad(points.center[:, is_number], added)
        points.scale = np.pad(points.scale[:, is_number], added, constant_values=1)
    return points


def _as_flags(points: PointSet) -> PointSet:
    """A category gives a flag for each level, and a MAP one for each key."""
    features = points.features
    flags = np.ascontiguousarray(features.values[:, ~features.categorical])
    for index in np.flatnonzero(~features.categorical)[((flags != 0) & (flags != 1)).any(axis=0)]:
        raise UserError(
            f"metric 'jaccard' takes flags, but column {features.names[index]!r} holds numbers other than 0 and 1; "
            "list it in categorical or use another metric"
        )
    parts = [] if features.sparse is None else [features.sparse.astype(bool).astype(float)]
    if features.categorical.any():
        parts += _flags_of_levels(features)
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
        features = checked_features(self, call)
        metric = Choice(*self.metrics).check("metric", call.values["metric"], call)
        standardize = kind_of_builtin(bool).check("standardize", call.values["standardize"], call)
        return self.input(call, features, metric, standardize)

    def input(self, call: Call, features: FeatureInput, metric: str, standardize: bool) -> PointsInput:
        if standardize and metric == "haversine":
            raise UserError("metric 'haversine' is in kilometres, so it has no z-scores; leave standardize out")
        for column in features.columns:
            feature_type = features.type_of(column) or ""
            if problem := self._problem_with(feature_type, metric, standardize):
                problem = f"column {column.name!r} is {problem}"
                raise (
                    UserError(problem)
                    if column in features.categorical or call.teacher
                    else unsuitable(column, problem)
                )
        keeps_values = bool(call.values.get("reasons"))
        return PointsInput(features_of_source(call, features), metric, standardize, self.merges_roundings, keeps_values)

    def _problem_with(self, feature_type: str, metric: str, standardize: bool) -> str | None:
        takers = _METRICS_THAT_TAKE.get(feature_type, METRICS)
        if metric not in takers:
            what = "a category" if feature_type == "category" else "sparse"
            names = ", ".join(map(repr, takers))
            return f"{what}, which metric {metric!r} cannot measure; use one of the metrics {names}"
        if standardize and feature_type == "sparse":
            return "sparse, so it has no z-scores; leave standardize out"
        return None


Points = Annotated[PointSet, PointsKind(*METRICS)]
"""The features under any metric. `Annotated[PointSet, PointsKind(...)]` offers fewer."""

OutlierPoints = Annotated[PointSet, PointsKind(*METRICS, merges_roundings=True)]
"""The same for scores of density, to which values that differ only by rounding would seem a very dense cluster."""

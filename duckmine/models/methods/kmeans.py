"""k-means as a model, which gives new rows the cluster of their nearest centroid."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Literal, cast

from duckmine.core.feature_set import FeatureSet
from duckmine.core.features import FeatureInput
from duckmine.core.inputs import LabelSet
from duckmine.core.kinds import Count, Kind, Natural
from duckmine.core.kmeans_options import Restarts, as_centers, settings_in_passes, settings_of
from duckmine.core.points import PointSet, PointsInput
from duckmine.models.additive import AdditiveMethod, Parts
from duckmine.models.method import Arrays, Sample
from duckmine.models.model import Model, require
from duckmine.models.passes import SampleInParts
from duckmine.runtime.errors import UserError
from duckmine.runtime.lazy import np

if TYPE_CHECKING:
    from duckmine.core.call import Call


class _Init(Kind):
    """The labels of a column that it names arrive as the sample's targets."""

    def check(self, name: str, value: Any, call: Call) -> Any:
        return value if isinstance(value, str) else as_centers(name, value)


def _on_features(sample: Sample, step: Callable[..., Any], *arguments: Any) -> Any:
    return step(sample.features, *arguments)


def _points(prepare: Callable[[FeatureSet], PointSet], labelled: bool, sample: Sample) -> tuple[PointSet, Any]:
    return prepare(sample.features), LabelSet(sample.targets, None) if labelled else None


def _squared_error(sample: Sample, read: Callable[[Sample], tuple[PointSet, Any]], centers: np.ndarray) -> float:
    from duckmine.kernels.centroids.kmeans import assign

    points, _ = read(sample)
    _, distances = assign(points.values, points.metric, centers)
    with np.errstate(over="ignore"):
        return (distances if points.metric == "cosine" else distances**2).sum()


class KMeans(AdditiveMethod):
    """`centers` are (k, inputs), of the points `(value - shift) / unit`. `cosine` is 0 or 1."""

    name = "kmeans"
    task = "clustering"
    works_in_passes = True

    def fit(
        self,
        sample: Sample,
        k: Count | None = None,
        init: Annotated[Any, _Init()] = None,
        restarts: Restarts | None = None,
        max_iter: Count = 300,
        metric: Literal["euclidean", "cosine"] = "euclidean",
        standardize: bool = False,
        seed: Natural | None = None,
    ) -> Arrays:
        from duckmine.kernels.centroids import kmeans
        from duckmine.kernels.centroids.kmeans_parts import in_memory

        features = sample.features
        for index in np.flatnonzero(features.categorical):
            name = features.names[index]
            raise UserError(
                f"column {name!r} is a category, which k-means cannot average; leave it out or use kmedoids"
            )
        if standardize and features.sparse is not None:
            raise UserError("a MAP or text has no z-scores; leave the option standardize out")
        prepare = PointsInput(FeatureInput([], []), metric, standardize).preparation(partial(sample.map, _on_features))
        read = partial(_points, prepare, isinstance(init, str))
        options = {"restarts": restarts, "max_iter": max_iter, "seed": sample.seed if seed is None else seed}
        points, start = read(sample)
        if isinstance(sample, SampleInParts):
            settings, maker = settings_in_passes(cast(Any, sample), read, k, init, **options)
            parts: Any = sample.derive(maker)
        else:
            settings, labels = settings_of(points, k, init if start is None else start, **options)
            parts = in_memory(points.values, metric, settings.k, labels)
        centers, sizes = kmeans.fit(parts, settings)
        sse, width = sum(sample.map(_squared_error, read, centers)), centers.shape[1]
        return {
            "centers": centers,
            "sizes": sizes,
            "shift": np.zeros(width) if points.center is None else points.center[0],
            "unit": np.ones(width) if points.scale is None else points.scale[0],
            "cosine": np.array([metric == "cosine"]),
            "sse": np.array([sse]),
        }

    def check(self, model: Model) -> None:
        clusters, width = len(model.labels), len(model.names)
        require(model.preparation.level_counts < 0, "a feature is a category")
        require(np.isfinite(model.expect("centers", float, clusters, width)), "a centre is not finite")
        require(model.expect("unit", float, width) > 0, "a unit is not positive")
        model.expect("shift", float, width)
        model.expect("sizes", int, clusters)
        model.expect("cosine", int, 1)
        model.expect("sse", float, 1)

    def parts(self, model: Model) -> Parts:
        dense, centers = len(model.preparation.dense), model["centers"].T
        shift, unit = model["shift"][:dense, None], model["unit"][:dense, None]
        zero = np.zeros_like(centers[:dense])
        if model["cosine"][0]:
            return Parts(False, np.zeros(centers.shape[1]), zero + shift, centers[:dense] / unit, zero, centers[dense:])
        # Measuring in a power of two near the centres' spread keeps squares within range, and ties exact.
        zoom = math.ldexp(1, -max(math.frexp(np.ptp(centers, axis=1).max(initial=0))[1], -1000))
        terms = centers[dense:] * zoom
        return Parts(
            True, -(terms**2).sum(axis=0), centers[:dense] * unit + shift, zero + zoom / unit, zero, 2 * terms * zoom
        )

    def summary(self, model: Model) -> dict[str, float]:
        return {"clusters": len(model.labels), "sse": model["sse"][0]}

    def importance(self, model: Model) -> np.ndarray:
        """Each input's sum of squares between the clusters."""
        shares = model["sizes"] / model["sizes"].sum()
        deviations = model["centers"] - shares @ model["centers"]
        return shares @ (deviations / (np.abs(deviations).max(initial=0) or 1)) ** 2

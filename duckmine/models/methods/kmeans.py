"""k-means as a model, which gives new rows the cluster of their nearest centroid."""

from __future__ import annotations

import math
from collections.abc import Callable
from operator import attrgetter
from typing import TYPE_CHECKING, Annotated, Any, Literal

from duckmine.encode.feature_set import FeatureSet
from duckmine.encode.features import FeatureInput
from duckmine.encode.inputs import LabelSet
from duckmine.encode.points import PointSet, PointsInput
from duckmine.models.additive import AdditiveMethod, Summands
from duckmine.models.kmeans_options import Restarts, Unclustered, as_centers, kernel_parts, settings_of_parts
from duckmine.models.model import Model
from duckmine.models.preparation import Arrays, require
from duckmine.models.sample import Sample, Samples
from duckmine.plan.call import Kind
from duckmine.plan.kinds import Count, Natural
from duckmine.runtime.errors import UserError
from duckmine.runtime.lazy import np

if TYPE_CHECKING:
    from duckmine.plan.call import Call


class _Init(Kind):
    """The labels of a column that it names arrive as the sample's targets."""

    def check(self, name: str, value: Any, call: Call) -> Any:
        return value if isinstance(value, str) else as_centers(name, value)


def _points(sample: Sample, prepare: Callable[[FeatureSet], PointSet], labelled: bool) -> Unclustered:
    return Unclustered(prepare(sample.features), LabelSet(sample.targets, None) if labelled else None)


def _squared_error(rows: Unclustered, centers: np.ndarray) -> float:
    from duckmine.kernels.centroids.kmeans import assign

    _, distances = assign(rows.points.values, rows.points.metric, centers)
    with np.errstate(over="ignore"):
        return (distances if rows.points.metric == "cosine" else distances**2).sum()


class KMeans(AdditiveMethod):
    """`centers` are (k, inputs), of the points `(value - shift) / unit`. `cosine` is 0 or 1."""

    name = "kmeans"
    task = "clustering"
    works_in_passes = True
    labels_option = "init"

    def fit(
        self,
        samples: Samples,
        k: Count | None = None,
        init: Annotated[Any, _Init()] = None,
        restarts: Restarts | None = None,
        max_iter: Count = 300,
        metric: Literal["euclidean", "cosine"] = "euclidean",
        standardize: bool = False,
        seed: Natural | None = None,
    ) -> Arrays:
        from duckmine.kernels.centroids import kmeans

        features = samples.example.features
        for index in np.flatnonzero(features.categorical):
            name = features.names[index]
            raise UserError(
                f"column {name!r} is a category, which k-means cannot average; leave it out or use kmedoids"
            )
        if standardize and features.sparse is not None:
            raise UserError("a MAP or text has no z-scores; leave the option standardize out")
        reader = PointsInput(FeatureInput([], []), metric, standardize)
        prepare = reader.preparation(samples.parts.through(attrgetter("features")))
        parts = samples.parts.through(_points, prepare, isinstance(init, str))
        points = prepare(features[:0])
        options = {"restarts": restarts, "max_iter": max_iter, "seed": samples.example.seed if seed is None else seed}
        settings, present = settings_of_parts(parts, points, k, init, **options)
        centers, sizes = kmeans.fit(kernel_parts(parts, present, settings), settings)
        sse, width = sum(parts.map(_squared_error, centers)), centers.shape[1]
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

    def summands(self, model: Model) -> Summands:
        dense, centers = len(model.preparation.dense), model["centers"].T
        shift, unit = model["shift"][:dense, None], model["unit"][:dense, None]
        zero = np.zeros_like(centers[:dense])
        if model["cosine"][0]:
            return Summands(
                False, np.zeros(centers.shape[1]), zero + shift, centers[:dense] / unit, zero, centers[dense:]
            )
        # Measuring in a power of two near the centres' spread keeps squares within range, and ties exact.
        zoom = math.ldexp(1, -max(math.frexp(np.ptp(centers, axis=1).max(initial=0))[1], -1000))
        terms = centers[dense:] * zoom
        return Summands(
            True, -(terms**2).sum(axis=0), centers[:dense] * unit + shift, zero + zoom / unit, zero, 2 * terms * zoom
        )

    def summary(self, model: Model) -> dict[str, float]:
        return {"clusters": len(model.labels), "sse": model["sse"][0]}

    def importance(self, model: Model) -> np.ndarray:
        """Each input's sum of squares between the clusters."""
        shares = model["sizes"] / model["sizes"].sum()
        deviations = model["centers"] - shares @ model["centers"]
        return shares @ (deviations / (np.abs(deviations).max(initial=0) or 1)) ** 2

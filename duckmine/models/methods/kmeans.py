"""k-means as a model, which gives new rows the cluster of their nearest centroid."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

from duckmine.encode.feature_set import FeatureSet
from duckmine.encode.features import FeatureInput
from duckmine.encode.inputs import LabelSet
from duckmine.encode.points import PointSet, PointsInput
from duckmine.models.fitting.sample import Sample, Samples
from duckmine.models.inputs.preparation import Arrays, Feature, Preparation, require
from duckmine.models.inputs.vocabulary import level_counts_of
from duckmine.models.methods.additive import AdditiveMethod, Summands, first_slots
from duckmine.models.methods.kmeans_options import (
    NEEDS_Z_SCORES,
    Restarts,
    Unclustered,
    as_centers,
    kernel_parts,
    settings_of_groups,
    settings_of_parts,
)
from duckmine.models.model import Explainer, Model
from duckmine.plan.call import Kind
from duckmine.plan.kinds import Count, Natural, unsuitable
from duckmine.runtime.errors import TooFewRows, UserError
from duckmine.runtime.lazy import np
from duckmine.runtime.stacks import alike, equal_offsets, go_alone

if TYPE_CHECKING:
    from duckmine.plan.call import Call


class _Init(Kind):
    """The labels of a column that it names arrive as the sample's targets."""

    def check(self, name: str, value: Any, call: Call) -> Any:
        return value if isinstance(value, str) else as_centers(name, value)


def _points(sample: Sample, prepare: Callable[[FeatureSet], PointSet], labelled: bool) -> Unclustered:
    return Unclustered(prepare(sample.features), LabelSet(sample.targets, None) if labelled else None)


def _squared_error(rows: Unclustered, centers: np.ndarray) -> float:
    from duckmine.kernels.clustering.kmeans import assign

    _, distances = assign(rows.points.values, rows.points.metric, centers)
    return _sse(distances, rows.points.metric)


def _sse(distances: np.ndarray, metric: str) -> Any:
    with np.errstate(over="ignore"):
        return (distances if metric == "cosine" else distances**2).sum(axis=-1)


class _KMeansFit(NamedTuple):
    """`points` tells how the rows were scaled."""

    points: PointSet
    centers: np.ndarray
    sizes: np.ndarray
    sse: Any


def _fit(samples: Samples, reader: PointsInput, k: int | None, init: Any, options: dict[str, Any]) -> _KMeansFit:
    from duckmine.kernels.clustering import kmeans

    prepare = reader.preparation(samples.parts.through(attrgetter("features")))
    parts = samples.parts.through(_points, prepare, isinstance(init, str))
    points = prepare(samples.example.features[:0])
    settings, present = settings_of_parts(parts, points, k, init, **options)
    centers, sizes = kmeans.fit(kernel_parts(parts, present, settings), settings)
    return _KMeansFit(points, centers, sizes, sum(parts.map(_squared_error, centers)))


def _fit_stack(samples: Samples, reader: PointsInput, k: int | None, init: Any, options: dict[str, Any]) -> _KMeansFit:
    """Fits a stack with the kernel that the function `kmeans` has for small groups."""
    from duckmine.kernels.clustering.kmeans_groups import cluster_small_groups

    sample = samples.example
    offsets = equal_offsets(len(sample), sample.stack)
    points = reader.prepare(replace(sample.features, values=sample.features.values.copy()), offsets)
    settings = settings_of_groups(points, sample.members, k, init, **options)
    if samples.rows < settings.k:
        raise TooFewRows(settings.k, samples.rows)
    labels, distances = np.zeros(len(points), np.int32), np.full(len(points), np.nan)
    centers = np.zeros((sample.members, settings.k, points.values.shape[1]))
    are_small = cluster_small_groups(points.values, points.metric, offsets, settings, labels, distances, centers)
    if not alike(are_small, sample.stack):
        go_alone(sample.stack)
    sse = _sse(sample.by_member(distances), points.metric)
    if alike(np.isnan(sse), sample.stack):
        raise TooFewRows(settings.k, 0, unit="distinct rows")
    sizes = (sample.by_member(labels)[..., None] == np.arange(settings.k)).sum(axis=1)
    return _KMeansFit(points, centers, sizes, sse)


def _flag_columns(features: FeatureSet) -> slice:
    counts = level_counts_of(features)
    first = np.count_nonzero(counts < 0)
    return slice(first, first + counts[counts > 0].sum())


def _by_input(of_points: np.ndarray, features: FeatureSet, filler: float) -> np.ndarray:
    """Rearranges the columns of points as a model's inputs, with the `filler` for each category."""
    categories = np.flatnonzero(features.categorical)
    without_flags = np.delete(of_points, _flag_columns(features), axis=-1)
    return np.insert(without_flags, categories - np.arange(len(categories)), filler, axis=-1)


def level_shares(model: Model) -> np.ndarray:
    """(k, levels of all categories)."""
    return model.parameters.get("level_shares", np.zeros((*model.stack, len(model.labels), 0)))


class KMeans(AdditiveMethod):
    """`centers` are (k, inputs), of the points `(value - shift) / unit`. `cosine` is 0 or 1.

    A category's column in those is 0. Its centres are in `level_shares`, which is (k, levels of all categories).
    """

    name = "kmeans"
    task = "clustering"
    works_in_passes = True
    labels_option = "init"

    def refuse_unsuitable(self, features: list[Feature], options: dict[str, Any], preprocess: dict[str, Any]) -> None:
        for column, kind in features:
            if kind == "category" and not (options.get("standardize") or preprocess.get("standardize")):
                raise unsuitable(
                    column, f"column {column.name!r} is {NEEDS_Z_SCORES}; add standardize: true to options"
                )

    def prepared_options(self, options: dict[str, Any], preparation: Preparation) -> dict[str, Any]:
        numbers, arrays = np.flatnonzero(preparation.level_counts < 0), preparation.arrays
        if not isinstance(options["init"], list) or len(options["init"][0]) < len(numbers):
            return options
        if "scale" in arrays:
            go_alone(preparation.stack)
        centers = np.array(options["init"], float)
        for place, column in enumerate(numbers):
            if column in preparation.logged:
                if centers[:, place].min() <= -1:
                    raise UserError("a centre in init is -1 or less where the step log applies; give a higher one")
                centers[:, place] = np.log(1 + centers[:, place])
            if "scale" in arrays:
                centers[:, place] = (centers[:, place] - arrays["center"][column]) / arrays["scale"][column]
        return options | {"init": centers.tolist()}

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
        sample, features = samples.example, samples.example.features
        if standardize and features.sparse is not None:
            raise UserError("a MAP or text has no z-scores; leave the option standardize out")
        if isinstance(init, str) or features.categorical.any():
            go_alone(sample.stack)
        reader = PointsInput(FeatureInput([], []), metric, standardize)
        options = {"restarts": restarts, "max_iter": max_iter, "seed": sample.seed if seed is None else seed}
        points, centers, sizes, sse = (_fit_stack if sample.stack else _fit)(samples, reader, k, init, options)
        shape = *sample.stack, centers.shape[-1]
        shift = np.zeros(shape) if points.center is None else points.center.reshape(shape)
        unit = np.ones(shape) if points.scale is None else points.scale.reshape(shape)
        flags = _flag_columns(features)
        return {
            "centers": _by_input(centers, features, 0),
            **({"level_shares": centers[:, flags]} if features.categorical.any() else {}),
            "sizes": sizes,
            "shift": _by_input(shift, features, 0),
            "unit": _by_input(unit, features, 1),
            "cosine": np.full((*sample.stack, 1), metric == "cosine"),
            "sse": np.asarray(sse)[..., None],
        }

    def check(self, model: Model) -> None:
        clusters, width = len(model.labels), len(model.names)
        if levels := int(first_slots(model.preparation.level_counts)[-1]):
            require(np.isfinite(model.expect("level_shares", float, clusters, levels)), "a share is not finite")
        require(level_shares(model).shape == (*model.stack, clusters, levels), "level_shares has the wrong size")
        require(np.isfinite(model.expect("centers", float, clusters, width)), "a centre is not finite")
        require(model.expect("unit", float, width) > 0, "a unit is not positive")
        model.expect("shift", float, width)
        model.expect("sizes", int, clusters)
        alike(model.expect("cosine", int, 1), model.stack)
        model.expect("sse", float, 1)

    def summands(self, model: Model) -> Summands:
        dense, centers = len(model.preparation.dense), model["centers"].swapaxes(-1, -2)
        shift, unit = model["shift"][..., :dense, None], model["unit"][..., :dense, None]
        # A level is like a term whose value is 1.
        numbers = centers[..., :dense, :]
        terms = np.concatenate([level_shares(model).swapaxes(-1, -2), centers[..., dense:, :]], axis=-2)
        zero = np.zeros_like(numbers)
        if model["cosine"].any():
            return Summands(False, np.zeros(model["sizes"].shape), zero + shift, numbers / unit, zero, terms)
        # Measuring in a power of two near the centres' spread keeps squares within range, and ties exact.
        spread = np.ptp(np.concatenate([numbers, terms], axis=-2), axis=-1).max(axis=-1, initial=0)
        zoom = np.ldexp(1.0, -np.maximum(np.frexp(spread)[1], -1000))[..., None, None]
        terms = terms * zoom
        bias = -(terms**2).sum(axis=-2)
        return Summands(True, bias, numbers * unit + shift, zero + zoom / unit, zero, 2 * terms * zoom)

    def explainer(self, models: Sequence[Model]) -> Explainer:
        raise UserError("a model of method 'kmeans' has no score to explain; use centroids or cluster_profile")

    def summary(self, model: Model) -> dict[str, Any]:
        return {"clusters": len(model.labels), "sse": model["sse"][..., 0]}

    def importance(self, model: Model) -> np.ndarray:
        """Each input's sum of squares between the clusters."""
        shares = model["sizes"] / model["sizes"].sum()
        centers, counts = np.hstack([model["centers"], level_shares(model)]), model.preparation.level_counts
        deviations = centers - shares @ centers
        squares = shares @ (deviations / (np.abs(deviations).max(initial=0) or 1)) ** 2
        inputs = np.append(np.arange(len(model.names)), np.arange(len(counts)).repeat(np.maximum(counts, 0)))
        return np.bincount(inputs, squares)

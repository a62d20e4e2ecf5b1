"""From the arguments of k-means to its kernels, for `kmeans`, its companions and `train`."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from duckmine.encode.arrow import Columns
from duckmine.encode.groups import Groups
from duckmine.encode.inputs import ColumnInput, LabelInput, LabelSet
from duckmine.encode.points import METRICS, PointSet, PointsKind
from duckmine.plan.kinds import up_to, wrong
from duckmine.runtime.errors import TooFewRows, UserError
from duckmine.runtime.lazy import np
from duckmine.runtime.parts import Parts, Work

if TYPE_CHECKING:
    from duckmine.kernels.clustering.kmeans import KMeansSettings
    from duckmine.kernels.clustering.kmeans_parts import Part
    from duckmine.plan.call import Call


_OF_MEANS = "euclidean", "cosine"
NEEDS_Z_SCORES = "a category, whose levels k-means can weigh only against z-scores"


def as_centers(name: str, value: Any) -> list[list[float]]:
    """A list of centres. With one feature, a centre may be a bare number."""
    centers = [each if isinstance(each, list) else [each] for each in value] if isinstance(value, list) else []
    finite = all(type(number) in (int, float) and math.isfinite(number) for center in centers for number in center)
    if not finite or len({len(center) for center in centers}) != 1:
        raise wrong(name, "a column name, or a list of centres that are equally long lists of finite numbers", value)
    return centers


class _InitKind(ColumnInput):
    def check(self, name: str, value: Any, call: Call) -> Any:
        return super().check(name, value, call) if self.named_columns(value) else as_centers(name, value)


class _MeanPointsKind(PointsKind):
    def _problem_with(self, feature_type: str, metric: str, standardize: bool) -> str | None:
        if feature_type == "category" and metric in _OF_MEANS and (standardize or self.metrics == _OF_MEANS):
            return None if standardize else f"{NEEDS_Z_SCORES}; pass standardize := true"
        return super()._problem_with(feature_type, metric, standardize)


MeanPoints = Annotated[PointSet, _MeanPointsKind(*_OF_MEANS)]
ClusteredPoints = Annotated[PointSet, _MeanPointsKind(*METRICS)]
"""Under any metric, or as k-means saw them."""
Init = Annotated[LabelSet | list[list[float]], _InitKind(lambda column: LabelInput(column, keep_missing=True))]
Restarts = Annotated[int, up_to(10_000)]


def cluster_count(k: int | None, centers: list[list[float]] | None) -> int:
    """`k`, or the number of centres; the two must agree."""
    if centers and k not in (None, len(centers)):
        raise UserError(f"k is {k}, but init holds {len(centers)} centres; leave k out")
    if centers:
        return len(centers)
    if k is None:
        raise UserError("k is required; pass one such as k := 4, which choose_k helps to pick")
    return k


def scaled_centers(points: PointSet, centers: list[list[float]]) -> np.ndarray:
    """Centres in the source's units as (groups, k, d) points, or as (1, k, d) if all groups share them."""
    given, width = np.array([centers], float), points.values.shape[1]
    if given.shape[2] != width:
        raise UserError(f"each centre in init has {given.shape[2]} numbers, but a row has {width}; give one for each")
    if points.center is None or points.scale is None:
        return given
    with np.errstate(over="ignore"):
        scaled = (given - points.center[:, None]) / points.scale[:, None]
    if np.isinf(scaled).any():
        raise UserError("a centre in init is too far from the rows to standardize; give one nearer to them")
    return scaled


def source_units(points: PointSet, centers: np.ndarray) -> np.ndarray:
    """One group's (k, d) centres, with `standardize` undone."""
    return centers if points.center is None or points.scale is None else centers * points.scale + points.center


def settings_of(points: PointSet, k: int | None, init: Any, **options: Any) -> tuple[KMeansSettings, np.ndarray | None]:
    """For one group: the kernel's settings, and the rows' starting labels if `init` is a column."""
    from duckmine.kernels.clustering.kmeans import KMeansSettings

    if not isinstance(init, LabelSet):
        centers = None if init is None else scaled_centers(points, init)[0]
        return KMeansSettings(cluster_count(k, init), centers=centers, **options), None
    present = np.unique(init.codes[init.codes >= 0])
    if k is not None and len(present) > k:
        raise UserError(f"k is {k}, but init holds {len(present)} labels; leave k out")
    if len(present) < (k or 1):
        raise TooFewRows(k or 1, len(present), f"k := {k}" if k else "the method", "labels in init")
    return KMeansSettings(len(present), labelled=True, **options), _among(present, init.codes)


def settings_of_groups(points: PointSet, groups: int, k: int | None, init: Any, **options: Any) -> KMeansSettings:
    """For `cluster_small_groups`, where `init` is no column."""
    from duckmine.kernels.clustering.kmeans import KMeansSettings

    centers = None
    if init is not None:
        centers = np.broadcast_to(scaled_centers(points, init), (groups, *np.shape(init)))
    return KMeansSettings(cluster_count(k, init), centers=centers, **options)


def _among(present: np.ndarray, codes: np.ndarray) -> np.ndarray:
    return np.where(codes < 0, -1, np.searchsorted(present, codes))


def own_columns(values: Any) -> Any:
    """A sparse matrix without the columns that only other groups use."""
    if isinstance(values, np.ndarray):
        return values
    used = np.zeros(values.shape[1], bool)
    used[values.indices] = True
    columns = np.flatnonzero(used)
    return values[:, columns] if 0 < len(columns) < values.shape[1] else values


def cluster_groups(
    points: PointSet, groups: Groups, k: int | None, init: Any, **options: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's cluster, from 0, and its distance to the centre, which is NaN in a group that is too small."""
    from duckmine.kernels.clustering.kmeans import cluster
    from duckmine.kernels.clustering.kmeans_groups import cluster_small_groups

    def alone(index: int, rows: slice) -> tuple[np.ndarray, np.ndarray]:
        group = points.group(index, rows)
        values = group.values if isinstance(init, list) else own_columns(group.values)
        start = settings_of(group, k, init[rows] if isinstance(init, LabelSet) else init, **options)
        return cluster(values, points.metric, *start)

    if not groups.grouped:
        return alone(0, slice(None))
    labels, distances = np.zeros(len(points), np.int32), np.full(len(points), np.nan)
    done = np.zeros(len(groups), bool)
    if not points.is_sparse and not isinstance(init, LabelSet):
        settings = settings_of_groups(points, len(groups), k, init, **options)
        done = cluster_small_groups(points.values, points.metric, groups.offsets, settings, labels, distances)
    for index in np.flatnonzero(~done).tolist():
        rows = slice(*groups.offsets[index : index + 2])
        with suppress(TooFewRows):
            labels[rows], distances[rows] = alone(index, rows)
    return labels, distances


class Unclustered(NamedTuple):
    """One part's points, with their starting labels if `init` is a column."""

    points: PointSet
    labels: LabelSet | None


def settings_of_parts(
    parts: Parts, example: PointSet, k: int | None, init: Any, **options: Any
) -> tuple[KMeansSettings, np.ndarray | None]:
    """`settings_of` for parts that are `Unclustered`, and the codes of the starting labels that are present."""
    present = None
    if not isinstance(init, list | None):
        present = np.unique(np.concatenate(parts.map(_labels_used)))
        init = LabelSet(present, None)
    return settings_of(example, k, init, **options)[0], present


def _labels_used(rows: Unclustered) -> np.ndarray:
    assert rows.labels is not None
    return np.unique(rows.labels.codes[rows.labels.codes >= 0])


def _as_part(rows: Unclustered, present: np.ndarray | None) -> Part:
    from duckmine.kernels.clustering.kmeans_parts import Part

    return Part(rows.points.values, rows.points.metric, _starting_labels(rows, present))


def _starting_labels(rows: Unclustered, present: np.ndarray | None) -> np.ndarray | None:
    return None if rows.labels is None or present is None else _among(present, rows.labels.codes)


def kernel_parts(parts: Parts, present: np.ndarray | None, settings: KMeansSettings) -> Parts:
    """Rows that are at hand are cut into a part for each thread."""
    from duckmine.kernels.clustering.kmeans_parts import in_memory

    if (rows := parts.single) is None:
        return parts.derive(_as_part, present)
    return in_memory(rows.points.values, rows.points.metric, settings.k, _starting_labels(rows, present))


def _unclustered(data: dict[str, Any], columns: np.ndarray | None = None) -> Unclustered:
    points = data["points"]
    return Unclustered(
        points if columns is None else replace(points, values=points.values[:, columns]), data.get("init")
    )


def _columns_used(data: dict[str, Any]) -> np.ndarray:
    return np.unique(data["points"].values.indices)


def cluster_parts(parts: Parts, points: PointSet, k: int | None, init: Any, **options: Any) -> Work:
    """`cluster_groups` for one group in parts of `points` and `init`. It gives a function that labels one part."""
    from duckmine.kernels.clustering.kmeans import labeller

    columns = None
    if points.is_sparse and not isinstance(init, list):  # as `own_columns` does
        used = np.unique(np.concatenate(parts.map(_columns_used)))
        columns = used if 0 < len(used) < points.values.shape[1] else None
    parts = parts.through(_unclustered, columns)
    settings, present = settings_of_parts(parts, points, k, init, **options)
    return partial(_label_part, columns, present, labeller(kernel_parts(parts, present, settings), settings))


def _label_part(columns: np.ndarray | None, present: np.ndarray | None, label: Work, data: dict[str, Any]) -> Columns:
    labels, distances = label(_as_part(_unclustered(data, columns), present))
    return {"cluster": labels + 1, "centroid_distance": distances}

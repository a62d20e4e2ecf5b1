"""k-means: `fit` finds the centres, `assign` puts rows with given centres, and `cluster` does both.

Values are an (n, d) float64 array or a CSR array, with no NaN. Under 'cosine' this is spherical k-means (Dhillon
and Modha, 2001): centres have length 1, and a row of zeros is at distance 1 from the first.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from duckmine.kernels.clustering.cluster_sums import Frame
from duckmine.kernels.clustering.kmeans_parts import (
    Part,
    Survey,
    in_memory,
    label_means,
    last,
    lloyd,
    require_room,
    survey_of,
)
from duckmine.kernels.clustering.kmeans_start import Start, best_start
from duckmine.kernels.space.metrics import COSINE, unit_rows
from duckmine.runtime.errors import TooFewRows
from duckmine.runtime.parts import MemoryParts, Parts


@dataclass(frozen=True)
class KMeansSettings:
    """k-means starts from the (k, d) `centers` if given, else from the parts' labels if `labelled`, else by search."""

    k: int
    restarts: int | None = None
    max_iter: int = 300
    seed: int = 0
    centers: np.ndarray | None = None
    labelled: bool = False

    @property
    def keeps_order(self) -> bool:
        return self.labelled or self.centers is not None


class Clusters(NamedTuple):
    """(k, d) centres and their sizes, in the order of their numbers."""

    centers: np.ndarray
    sizes: np.ndarray


def start_of(parts: Parts, settings: KMeansSettings) -> tuple[Survey, Start]:
    survey, k = survey_of(parts, settings.centers), settings.k
    if survey.rows < k:
        raise TooFewRows(k, survey.rows, f"k := {k}", "rows that are not all zeros" if survey.undirected else "rows")
    if survey.width == 0:
        raise TooFewRows(1, 0, "k-means", "keys in the features")
    require_room(survey, k)
    if settings.centers is not None:
        return survey, Start(unit_rows(settings.centers) if survey.spherical else settings.centers)
    if settings.labelled:
        return survey, Start(label_means(parts, survey, k))
    return survey, best_start(parts, survey, k, settings.restarts, settings.max_iter, settings.seed)


def numbering(centers: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Clusters from the largest, and equal ones by their centres. Both may have a leading axis of groups."""
    # lexsort would make a pass for each column. With their bits flipped thus, floats sort as their bytes do.
    bits = (np.concatenate([-sizes[..., None], centers], axis=-1) + 0.0).view(np.int64)
    keys = (bits ^ (bits >> 63 | np.int64(-(2**63)))).astype(">i8")
    return np.argsort(keys.view(f"S{8 * keys.shape[-1]}")[..., 0], kind="stable")


def _order(settings: KMeansSettings, centers: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return np.arange(settings.k) if settings.keeps_order else numbering(centers, sizes)


def _end_of(parts: Parts, survey: Survey, start: Start, max_iter: int) -> tuple[np.ndarray, np.ndarray]:
    """The last centres and their sizes."""
    centers, moves = (start.centers, max_iter) if start.end is None else (start.end, 0)
    return last(lloyd(parts, survey, centers, moves))


def _converge(parts: Parts, settings: KMeansSettings) -> tuple[Survey, np.ndarray, np.ndarray, np.ndarray]:
    survey, start = start_of(parts, settings)
    centers, sizes = _end_of(parts, survey, start, settings.max_iter)
    return survey, centers, sizes, _order(settings, centers, sizes)


def fit(parts: Parts, settings: KMeansSettings) -> Clusters:
    """For rows in memory, `parts` is `in_memory(values, metric, k)`."""
    survey, centers, sizes, order = _converge(parts, settings)
    sizes = sizes[order].astype(np.int64)
    sizes[0] += survey.undirected
    return Clusters(centers[order], sizes)


def _nearest(part: Part, frame: Frame, centers: np.ndarray, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    labels = numbers.take(part.assignment(frame, centers).labels)
    distances = part.squared_distances(frame, centers)
    np.sqrt(distances, out=distances)
    distances /= frame.zoom
    if part.space.metric != COSINE:
        return labels, distances
    all_labels, all_distances = np.zeros(len(part.kept), np.int32), np.ones(len(part.kept))
    all_labels[part.kept], all_distances[part.kept] = labels, cosine_from_chord(distances)
    return all_labels, all_distances


def labeller(parts: Parts, settings: KMeansSettings) -> Callable[[Part], tuple[np.ndarray, np.ndarray]]:
    """`cluster` for rows in parts: the result gives one part's clusters and distances."""
    survey, centers, _, order = _converge(parts, settings)
    return partial(_nearest, frame=survey.frame, centers=centers, numbers=np.argsort(order).astype(np.int32))


def cosine_from_chord(distances: np.ndarray) -> np.ndarray:
    return distances**2 / 2


def _assign(parts: MemoryParts, frame: Frame, centers: np.ndarray, order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's nearest centre, as a position in `order`, and its distance."""
    labels, distances = zip(*parts.map(_nearest, frame, centers, np.argsort(order).astype(np.int32)), strict=True)
    return np.concatenate(labels), np.concatenate(distances)


def assign(values: Any, metric: str, centers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's nearest of the (k, d) `centers`, from 0 and with ties to the first, and its distance."""
    centers = np.array(centers, np.float64, order="C")
    parts = in_memory(values, metric, len(centers))
    return _assign(parts, survey_of(parts, centers).frame, centers, np.arange(len(centers)))


def cluster(
    values: Any, metric: str, settings: KMeansSettings, labels: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's cluster, from 0, and its distance to the centre. `labels` are the starting ones."""
    parts = in_memory(values, metric, settings.k, labels)
    survey, centers, _, order = _converge(parts, settings)
    return _assign(parts, survey.frame, centers, order)


def squared_errors(distances: np.ndarray, metric: str) -> np.ndarray:
    """What each row adds to the SSE. Under 'cosine' it is the squared distance between vectors of length 1."""
    with np.errstate(over="ignore"):
        return 2 * distances if metric == "cosine" else distances**2


def steps(
    values: Any, metric: str, settings: KMeansSettings, labels: np.ndarray | None = None
) -> Iterator[tuple[np.ndarray, np.ndarray, float]]:
    """Each iteration of `cluster`: the centres, the labels whose means they are, and the SSE to the nearest centres.

    Centres that are no means, as at the start, get the labels of the rows nearest to them.
    """
    parts = in_memory(values, metric, settings.k, labels)
    survey, start = start_of(parts, settings)
    order = _order(settings, *_end_of(parts, survey, start, settings.max_iter))
    for centers, _ in lloyd(parts, survey, start.centers, settings.max_iter):
        nearest, distances = _assign(parts, survey.frame, centers, order)
        yield centers[order], nearest if labels is None else labels, squared_errors(distances, metric).sum()
        labels = nearest

"""k-means in many small groups. They share kernel calls, and get the answers that they would get alone."""

import numpy as np

from duckmine.kernels.clustering.kmeans import KMeansSettings, cosine_from_chord, numbering
from duckmine.kernels.clustering.kmeans_parts import has_direction
from duckmine.kernels.clustering.kmeans_search import search_groups
from duckmine.kernels.clustering.kmeans_start import SEARCH_WORK, compiled_whole, default_restarts, sample_size, work
from duckmine.kernels.space.metrics import space_of, unit_rows
from duckmine.kernels.space.search_space import point_hashes
from duckmine.runtime.threads import parallel_map


def _cluster_batch(
    values: np.ndarray,
    metric: str,
    sizes: np.ndarray,
    settings: KMeansSettings,
    restarts: np.ndarray,
    starts: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    group_of_row, space = np.repeat(np.arange(len(sizes)), sizes), space_of(values, metric, np.zeros(0, bool))
    order = np.lexsort([point_hashes(space), group_of_row])
    space, offsets = space._replace(values=space.values[order]), np.concatenate([[0], np.cumsum(sizes)])
    options = restarts, settings.max_iter, settings.seed
    _, ends, labels, distances = search_groups(space, np.ones(len(order)), offsets, starts, *options)
    if not settings.keeps_order:
        counts = np.bincount(group_of_row * settings.k + labels, minlength=len(sizes) * settings.k)
        numbered = numbering(ends, counts.reshape(-1, settings.k))
        labels[:] = np.argsort(numbered)[group_of_row, labels]
        ends = np.take_along_axis(ends, numbered[..., None], axis=1)
    back = np.argsort(order)
    return labels[back], cosine_from_chord(distances[back]) if metric == "cosine" else distances[back], ends


def cluster_small_groups(
    values: np.ndarray,
    metric: str,
    offsets: np.ndarray,
    settings: KMeansSettings,
    labels: np.ndarray,
    distances: np.ndarray,
    centers: np.ndarray | None = None,
) -> np.ndarray:
    """Do as `kmeans.cluster` in the small groups, and mark those. Given centres are (groups, k, d) here.

    The answers go to `labels`, `distances` and `centers`. A group with too few distinct rows gets no distances.
    """
    k, width, kept = settings.k, values.shape[1], has_direction(values, metric)
    sizes = np.add.reduceat(kept, offsets[:-1], dtype=np.int64)
    restarts = np.full(len(sizes), settings.restarts or default_restarts(np.maximum(sizes, 1), sizes * width, k))
    restarts *= settings.centers is None
    small = (sizes <= sample_size(k)) & compiled_whole(sizes, sizes * width, k, restarts, settings.max_iter)
    groups = np.flatnonzero(small & (sizes >= k))

    def run(batch: np.ndarray) -> None:
        lengths = offsets[batch + 1] - offsets[batch]
        spanned = np.repeat(offsets[batch + 1] - np.cumsum(lengths), lengths) + np.arange(lengths.sum())
        rows, starts = spanned[kept[spanned]], np.zeros((len(batch), k, width))
        if settings.centers is not None:
            starts[:] = settings.centers[batch]
            starts = unit_rows(starts.reshape(-1, width)).reshape(starts.shape) if metric == "cosine" else starts
        labels[rows], distances[rows], ends = _cluster_batch(
            values[rows], metric, sizes[batch], settings, restarts[batch], starts
        )
        if centers is not None:
            centers[batch] = ends
        clustered = np.repeat(~np.isnan(distances[rows[np.cumsum(sizes[batch]) - 1]]), lengths)
        distances[spanned[clustered & ~kept[spanned]]] = 1

    cost = np.cumsum((work(sizes, sizes * width, k) * np.maximum(restarts, 1))[groups])
    if len(groups):
        parallel_map(run, np.split(groups, 1 + np.flatnonzero(np.diff(cost // SEARCH_WORK))))
    return small | (sizes < k)

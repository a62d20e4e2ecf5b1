"""Where k-means starts: the best of several k-means++ runs, on all rows or on a weighted sample of many."""

import copy
from typing import Any, NamedTuple

import numpy as np

from duckmine.kernels.clustering.kmeans_parts import Part, Survey, last, lloyd, survey_of
from duckmine.kernels.clustering.kmeans_search import add_seed, new_seeding, search_groups, weighted_sum
from duckmine.kernels.compile.decorators import borrowing_kernel
from duckmine.runtime.job import checkpoint
from duckmine.runtime.parts import MemoryParts, Parts
from duckmine.runtime.threads import parallel_map

_BUCKETS = 2**16
_PILOT_ROWS = 256
_WEIGHT_STEPS = 16  # exact sums need whole weights
SEARCH_WORK = 10_000_000  # a search of this much `work` takes some tens of milliseconds


def sample_size(k: int) -> int:
    return max(8192, 32 * k)


def work(rows: Any, size: Any, k: int) -> Any:
    """The cost of a run, for one data set of `size` stored values or for arrays of them."""
    return float(k) * (size + 8 * rows)


def default_restarts(rows: Any, size: Any, k: int) -> Any:
    """There are 64 restarts for a handful of rows and 10 for hundreds.

    Costly runs get as few as 2, unless the full fit dwarfs them.
    """
    sampled = np.minimum(1, sample_size(k) / rows)
    affordable = np.maximum(SEARCH_WORK / (sampled * work(rows, size, k)), 1 / sampled / 24)
    return np.clip(affordable, 2, np.clip(200 / np.sqrt(rows), 10, 64)).astype(np.int64)


def compiled_whole(rows: Any, size: Any, k: int, restarts: Any, max_iter: int) -> Any:
    """Whether a search is short enough to run as one kernel call, which cannot be cancelled."""
    return work(rows, size, k) * np.maximum(restarts, 1) * max(1, max_iter / 300) <= SEARCH_WORK


def _stack(blocks: list[Any]) -> Any:
    if isinstance(blocks[0], np.ndarray):
        return np.concatenate(blocks)
    from scipy.sparse import vstack

    return vstack(blocks, format="csr")


def _all_rows(part: Part) -> tuple[np.ndarray, Any]:
    return part.hashes, part.values


def _gather(parts: Parts, metric: str) -> Part:
    hashes, blocks = zip(*parts.map(_all_rows), strict=True)
    everything = Part(_stack(list(blocks))[np.argsort(np.concatenate(hashes))], metric)
    everything.weights = np.ones(len(everything))
    return everything


@borrowing_kernel
def _count_buckets(hashes: np.ndarray, counts: np.ndarray) -> None:
    for bits in hashes:
        counts[bits & np.uint64(_BUCKETS - 1)] += 1


def _bucket_counts(part: Part) -> np.ndarray:
    _count_buckets(part.hashes, counts := np.zeros(_BUCKETS, np.int64))
    return counts


@borrowing_kernel
def _fill_keys(
    hashes: np.ndarray, odd: np.uint64, copies: np.ndarray, typical: float, importance: np.ndarray, keys: np.ndarray
) -> None:
    """`importance` comes in as each row's squared distance from the middle."""
    for row in range(len(keys)):
        importance[row] = copies[hashes[row] & np.uint64(_BUCKETS - 1)] * (importance[row] / typical + 1)
        # Multiplying by an odd number shuffles the hashes anew for each seed. An empty sparse row's hash is 0.
        keys[row] = np.int64(~hashes[row] * odd >> np.uint64(1)) / importance[row]


def _draw(part: Part, count: int, seed: int, copies: np.ndarray, spread: tuple[Any, ...] | None) -> tuple[Any, ...]:
    """The `count` distinct rows of least key: their keys, values, numbers of copies and importances."""
    importance, typical = (part.squared_distances(*spread[:2]), spread[2]) if spread else (np.zeros(len(part)), 1.0)
    keys, odd = np.empty(len(part)), np.uint64((2 * seed + 1) * 0x9E3779B97F4A7C15 % 2**64)
    _fill_keys(part.hashes, odd, copies, typical, importance, keys)
    # Any bound that lets enough rows through gives the same draw, so a sixteenth of the keys may suggest one.
    some, rank = keys[::16], 8 + count // 12
    while True:
        rows = np.flatnonzero(keys <= (np.partition(some, rank)[rank] if rank < len(some) else np.inf))
        least, first, counts = np.unique(keys[rows], return_index=True, return_counts=True)
        if len(least) >= count or len(rows) == len(keys):
            break
        rank *= 16
    drawn = rows[first[:count]]
    return least[:count], part.values[drawn], counts[:count], importance[drawn]


def _sample(parts: Parts, metric: str, count: int, *drawing: Any) -> Part:
    """Priority sampling (Duffield, Lund and Thorup, 2007): a row weighs 1 over its chance of being drawn."""
    keys, blocks, counts, importances = zip(*parts.map(_draw, count + 1, *drawing), strict=True)
    least, first, inverse = np.unique(np.concatenate(keys), return_index=True, return_inverse=True)
    threshold = least[count] / 2**63 if len(least) > count else np.inf
    chances = np.minimum(1, threshold * np.concatenate(importances)[first[:count]])
    sample = Part(_stack(list(blocks))[first[:count]], metric)
    sample.weights = np.rint(_WEIGHT_STEPS * np.bincount(inverse, np.concatenate(counts))[:count] / chances)
    return sample


def _coreset(parts: Parts, survey: Survey, metric: str, count: int, seed: int) -> Part:
    """Favours far rows, which a plain sample would miss (Bachem, Lucic and Krause, "Lightweight coresets", 2018).

    Copies are drawn together or not at all, so it also favours the rows whose hash bucket is crowded.
    """
    copies = np.maximum(1.0, sum(parts.map(_bucket_counts)) - 2 * survey.rows / _BUCKETS - 4)
    pilot = _sample(parts, metric, _PILOT_ROWS, seed + 1, copies, None)
    pilot_parts, center = MemoryParts([pilot]), np.zeros((1, survey.width))
    center, weight = last(lloyd(pilot_parts, survey_of(pilot_parts), center, 1))
    squares = pilot.squared_distances(survey.frame, center)
    typical = max(weighted_sum(pilot.weights, squares) / weight[0], 1.0)
    return _sample(parts, metric, count, seed, copies, (survey.frame, center, typical))


def _search(sample: Part, k: int, restarts: int, max_iter: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The first and last centres of the best run. It equals `search_groups`, but can be cancelled."""
    survey = survey_of(MemoryParts([sample]))

    def run(restart: int) -> tuple[float, np.ndarray, np.ndarray]:
        rows, seeds, room = copy.copy(sample), np.zeros((k, sample.width)), new_seeding(len(sample), k, sample.width)
        for index in range(k):
            checkpoint()
            add_seed(rows.space, rows.weights, survey.frame.zoom, seeds, index, (seed, restart), room)
        centers, _ = last(lloyd(MemoryParts([rows]), survey, seeds, max_iter))
        return weighted_sum(rows.weights, rows.squared_distances(survey.frame, centers)), seeds, centers

    return min(parallel_map(run, range(restarts)), key=lambda result: result[0])[1:]


def _search_compiled(sample: Part, k: int, restarts: int, max_iter: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """With too few distinct rows both are zeros, from which `lloyd` finds out how many there are."""
    offsets, starts = np.array([0, len(sample)]), np.zeros((1, k, sample.width))
    best = search_groups(sample.space, sample.weights, offsets, starts, np.array([restarts]), max_iter, seed)
    return best.starts[0], best.ends[0]


class Start(NamedTuple):
    """(k, d) `centers` to start from, and the `end` that they lead to on all rows, if that is known."""

    centers: np.ndarray
    end: np.ndarray | None = None


def best_start(parts: Parts, survey: Survey, k: int, restarts: int | None, max_iter: int, seed: int) -> Start:
    """The seeds of the best run if it saw all rows, else the centres that it reached on the sample."""
    metric, whole = "cosine" if survey.spherical else "euclidean", survey.rows <= sample_size(k)
    sample = _gather(parts, metric) if whole else _coreset(parts, survey, metric, sample_size(k), seed)
    restarts = restarts or int(default_restarts(survey.rows, survey.size, k))
    search = _search_compiled if compiled_whole(len(sample), sample.values.size, k, restarts, max_iter) else _search
    seeds, centers = search(sample, k, restarts, max_iter, seed)
    return Start(seeds, centers) if whole else Start(centers)

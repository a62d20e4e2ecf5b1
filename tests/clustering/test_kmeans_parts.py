import pickle

import numpy as np
import pytest

from duckmine.kernels.clustering.kmeans import KMeansSettings, assign, cluster, fit
from duckmine.kernels.clustering.kmeans_parts import Part


class Scattered:
    """Shuffled rows in uneven parts that remember nothing, with pickled messages, as on other machines."""

    def __init__(self, values, metric):
        shuffled = np.random.default_rng(0).permutation(values)
        self.blocks, self.metric = np.split(shuffled, [0, 1, len(values) // 7, len(values) // 2]), metric

    def map(self, *message):
        step, *arguments = pickle.loads(pickle.dumps(message))
        return [pickle.loads(pickle.dumps(step(Part(block, self.metric), *arguments))) for block in self.blocks]


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("rows", [300, 30_000])
@pytest.mark.parametrize("centers", [None, np.ones((6, 3))])
def test_any_split_of_the_rows_gives_the_same_clusters(metric, rows, centers):
    values = np.random.default_rng(rows).poisson([1, 9, 200], (rows, 3)) / 10
    values[:5] = 0
    settings = KMeansSettings(6, centers=centers)
    labels, distances = cluster(values, metric, settings)
    clusters = fit(Scattered(values, metric), settings)
    np.testing.assert_array_equal(clusters.sizes, np.bincount(labels))
    np.testing.assert_array_equal(assign(values, metric, clusters.centers), (labels, distances))


@pytest.mark.parametrize("seed", range(30))
def test_assign_equals_brute_force_on_ties_and_near_ties(seed):
    random = np.random.default_rng(seed)
    width, k, step = random.integers(1, 20), random.integers(1, 12), random.choice([1, 2.0**-20])
    values, centers = (
        random.integers(0, 3, (n, width)) * step + random.integers(0, 2, (n, 1)) * 4096 for n in (150, k)
    )
    table = ((values[:, None] - centers) ** 2).sum(axis=2)
    labels, distances = assign(values, "euclidean", centers)
    near = table.min(axis=1) < 4096**2 / 2 if step < 1 else slice(None)  # where the table itself is exact
    np.testing.assert_array_equal(labels[near], table.argmin(axis=1)[near])
    np.testing.assert_allclose(distances**2, table.min(axis=1), rtol=1e-12)

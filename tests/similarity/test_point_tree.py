import numpy as np
import pytest

from duckmine.kernels.similarity.neighbors import index_of, nearest_in


@pytest.mark.parametrize("rows", [1, 31, 33, 513, 9000])
@pytest.mark.parametrize(("levels", "k"), [(0, 11), (9, 11), (2000, 11), (0, 300)])
def test_queries_with_gaps_find_the_nearest_rows_of_their_group_and_break_ties_by_row(rows, levels, k):
    random = np.random.default_rng(rows)
    values, queries = (random.integers(9, size=(size, 3)).astype(float) for size in (rows + 40, 60))
    if levels:
        values[:, 1], queries[:, 1] = (random.integers(levels, size=len(each)) for each in (values, queries))
    queries[random.random(queries.shape) < 0.2] = np.nan
    offsets, groups = np.array([0, 40, rows + 40]), random.integers(2, size=60)
    categorical = np.array([False, levels > 0, False])

    found = nearest_in(index_of(values, offsets, categorical), queries, k, groups)

    for query, group, neighbors, distances in zip(queries, groups, *found, strict=True):
        gaps = np.abs(values[offsets[group] : offsets[group + 1]] - query)
        expected = np.sqrt(np.nansum(np.where(categorical, np.minimum(gaps, 1), gaps) ** 2, axis=1))
        best = np.argsort(expected, kind="stable")[:k]
        assert neighbors.tolist() == [*(best + offsets[group]), *[-1] * (k - len(best))]
        assert distances[: len(best)].tolist() == expected[best].tolist()

"""Small tables with many ties for every kind of neighbour search, and their distances by brute force."""

import numpy as np
import pyarrow as pa
from scipy.spatial.distance import cdist

# The metric, the number of columns, and whether they arrive as a MAP.
CASES = [
    ("euclidean", 1, False),
    ("euclidean", 3, False),
    ("euclidean", 27, False),
    ("euclidean", 12, True),
    ("manhattan", 3, False),
    ("manhattan", 12, True),
    ("cosine", 3, False),
    ("cosine", 27, False),
    ("cosine", 12, True),
    ("jaccard", 8, False),
    ("jaccard", 27, False),
    ("jaccard", 12, True),
    ("matching", 5, False),
    ("gower", 3, False),
]
GROUP_SIZES = [600, 1, 2, 7, 70]


def load_case(con, metric, columns, sparse):
    """Create `points`(id, g, x) in a shuffled order, and return each group's first id and matrix of distances."""
    random, rows = np.random.default_rng(columns), sum(GROUP_SIZES)
    values = random.integers(-3, 6, (rows, columns)) * (random.random((rows, columns)) < 2.5 / columns) * 1.0
    values[:30] = values[0]
    if metric == "jaccard":
        values = (values != 0) * 1.0
    if metric == "gower":
        values[np.arange(rows // 2), random.integers(columns, size=rows // 2)] = np.nan
    lists = [[(str(c), v) for c, v in enumerate(row) if v] for row in values] if sparse else values.tolist()
    x = pa.array(lists, pa.map_(pa.string(), pa.float64()) if sparse else None)
    table = pa.table({"id": np.arange(rows), "g": np.repeat(np.arange(len(GROUP_SIZES)), GROUP_SIZES), "x": x})
    con.from_arrow(table.take(random.permutation(rows))).create("points")
    starts = np.cumsum([0, *GROUP_SIZES[:-1]])
    return [(at, distance_matrix(values[at : at + size], metric)) for at, size in zip(starts, GROUP_SIZES, strict=True)]


def load_levels(con, categories, numbers, missing, rows=1400):
    """Create `points`(id, g, x0, ..., c0, ...), with a few common levels and many rare ones.

    Returns the arguments that name its features, and the Gower distances. The numbers are in 64ths of their range in
    both groups, so no rounding breaks a tie.
    """
    random, groups = np.random.default_rng(categories), (np.arange(rows) >= rows - 300) * 1
    values = np.column_stack([random.integers(65, size=(rows, numbers)), random.zipf(1.2, (rows, categories)) % 900])
    is_missing = random.random(values.shape) < missing
    is_missing[is_missing.all(axis=1), 0] = False
    ends = [0, 1, rows - 2, rows - 1]
    values[ends, :numbers], is_missing[ends] = [[0], [64], [0], [64]], False
    names = [f"x{i}" for i in range(numbers)] + [f"c{i}" for i in range(categories)]
    columns = {name: pa.array(values[:, i], mask=is_missing[:, i]) for i, name in enumerate(names)}
    table = pa.table({"id": np.arange(rows), "g": groups, **columns})
    con.from_arrow(table.take(random.permutation(rows))).create("points")

    totals, weights = np.zeros((2, rows, rows))
    for i, column in enumerate(values.T):
        both, differences = np.outer(~is_missing[:, i], ~is_missing[:, i]), abs(column[:, None] - column)
        totals += both * (differences / 64 if i < numbers else differences > 0)
        weights += both
    matrix = np.divide(totals, weights, out=np.ones_like(totals), where=weights > 0)
    return f"{names}, metric := 'gower', categorical := {names[numbers:]}", matrix


def distance_matrix(values, metric):
    """Rounded, so that equal distances tie."""
    if metric == "gower":
        ranges = np.nanmax(values, axis=0, initial=-9) - np.nanmin(values, axis=0, initial=9)
        matrix = np.ma.masked_invalid(abs(values[:, None] - values) / np.maximum(ranges, 1)).mean(axis=2).filled(1)
    elif metric == "cosine":
        directed = np.column_stack([values, ~values.any(axis=1)])
        matrix = cdist(directed, directed, "cosine")
    else:
        matrix = cdist(values, values, {"manhattan": "cityblock", "matching": "hamming"}.get(metric, metric))
    return matrix.round(12)

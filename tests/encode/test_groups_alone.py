import pandas as pd
import pytest

ROWS = """
    CREATE TABLE everything AS
    SELECT i AS id, i % 3 AS g, hash(i) % 6 AS x, 'c' || hash(i + 500) % 4 + i % 3 * 2 AS c,
           nullif('d' || hash(i + 1000) % 4, 'd0') AS d, if(g = 1, MAP {}, MAP {c: 1, 'z': hash(i + 1500) % 3}) AS m
    FROM range(240) t(i);
    CREATE TABLE alone AS FROM everything WHERE g = 2;
"""


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        ("hclust_tree", "['c', 'd', 'x'], 'id', metric := 'matching'"),
        ("hclust_tree", "['c', 'd'], 'id', metric := 'jaccard'"),
        ("hclust", "'m', 4, metric := 'jaccard', linkage := 'complete'"),
        ("orh_score", "['c', 'd', 'x'], metric := 'gower'"),
        ("kmedoids", "['c', 'd'], 4, metric := 'matching'"),
        ("dbscan", "['c', 'd', 'x'], 0.1, 3, metric := 'gower'"),
        ("dbscan", "'m', 0, 3, metric := 'cosine'"),
        ("iforest_score", "'m'"),
        ("pca_loadings", "['x', 'm']"),
    ],
)
def test_levels_and_keys_of_other_groups_change_no_answer(con, function, arguments):
    con.execute(ROWS)
    grouped = con.sql(f"FROM {function}('everything', {arguments}, by := 'g') WHERE g = 2").df()
    alone = con.sql(f"FROM {function}('alone', {arguments})").df()
    pd.testing.assert_frame_equal(grouped[alone.columns], alone, atol=1e-9)

import duckdb
import pytest
from basket_helpers import differences

BRUTE_FORCE = """
    WITH baskets AS (SELECT {keys} order_id, list(product) AS held FROM orders GROUP BY ALL),
    best AS (
        SELECT {keys} order_id, item, confidence, lift
        FROM baskets {join}, unnest(consequent) offered(item)
        WHERE list_has_all(held, antecedent) AND NOT list_contains(held, item)
        QUALIFY row_number() OVER (PARTITION BY {keys} order_id, item ORDER BY confidence DESC, lift DESC) = 1
    )
    SELECT {keys} order_id, item,
           row_number() OVER (PARTITION BY {keys} order_id ORDER BY confidence DESC, lift DESC, item) AS rank,
           confidence, lift
    FROM best QUALIFY rank <= {top}"""


@pytest.mark.parametrize(
    ("top", "baskets_by", "rules_by"), [(3, False, False), (10**12, False, False), (1, True, False), (2, True, True)]
)
def test_recommendations_equal_a_join(con, top, baskets_by, rules_by):
    by = ", by := 'store'"
    con.execute(f"""
        CREATE TABLE orders AS SELECT order_id % 250 AS order_id, nullif(store, 'Station') AS store, product
            FROM duckmine_demo('orders') WHERE order_id <= 400;
        CREATE TABLE rules AS SELECT * REPLACE (round(confidence, 1) AS confidence, round(lift) AS lift)
            FROM assoc_rules('orders', 'product', 'order_id', 0.03, min_confidence := 0.2,
                             max_consequent := 2 {by * rules_by})""")
    own_rules = "JOIN (SELECT * RENAME (store AS own) FROM rules) ON store IS NOT DISTINCT FROM own"
    expected = BRUTE_FORCE.format(
        keys="store," * baskets_by, join=own_rules if rules_by else "CROSS JOIN rules", top=top
    )
    ours = f"FROM recommend('orders', 'product', 'rules', 'order_id', top := {top} {by * baskets_by})"
    assert len(con.sql(ours).fetchall()) > 200
    assert not differences(con, ours, expected)


@pytest.mark.parametrize(("baskets_by", "rules_by"), [(False, False), (True, False), (True, True)])
def test_recommendations_equal_a_join_on_several_threads(con, baskets_by, rules_by):
    """A basket's lines lie far apart, some are repeated, and its number recurs in other groups."""
    by = ", by := 'store'"
    con.execute(f"""
        SET threads = 4;
        CREATE TABLE orders AS
            SELECT range % 40_000 AS order_id, nullif(range % 3, 0) AS store,
                   (12 ^ (hash(range) / 2 ^ 64))::INTEGER AS product
            FROM range(300_000);
        CREATE TABLE rules AS SELECT * REPLACE (round(confidence, 1) AS confidence, round(lift) AS lift)
            FROM assoc_rules('orders', 'product', 'order_id', min_confidence := 0,
                             most_frequent := 8 {by * rules_by})""")
    own_rules = "JOIN (SELECT * RENAME (store AS own) FROM rules) ON store IS NOT DISTINCT FROM own"
    expected = BRUTE_FORCE.format(keys="store," * baskets_by, join=own_rules if rules_by else "CROSS JOIN rules", top=2)
    con.execute(f"CREATE TABLE ours AS FROM recommend('orders', 'product', 'rules', 'order_id', 2 {by * baskets_by})")
    assert con.sql("SELECT count(*) FROM ours").fetchall()[0][0] > 10_000
    assert not differences(con, "FROM ours", expected)


def test_rules_for_all_groups_are_held_once(con):
    con.execute("""
        CREATE TABLE t AS SELECT range AS store, 1 AS id, range % 2000 AS item FROM range(20_000);
        CREATE TABLE rules AS SELECT [range] AS antecedent, [range + 1] AS consequent, 1 AS confidence, 1 AS lift
            FROM range(2000);
        SET memory_limit = '200MB'; SET temp_directory = ''""")
    found = con.sql("SELECT store, item FROM recommend('t', 'item', 'rules', 'id', by := 'store')").fetchall()
    assert found == [(store, store % 2000 + 1) for store in range(20_000)]


@pytest.fixture
def small(con):
    con.execute("""
        CREATE TABLE t AS FROM (VALUES ('x', 1), ('y', 1), ('y', 2), ('z', 7), (NULL, 1), ('w', NULL)) t(id, item);
        CREATE TABLE rules AS
            FROM (VALUES ([1], [2], 0.5, 2), ([1], [3], 0.5, 3), ([1, 9], [4], 1, 9), ([1, NULL], [5], 1, 9))
            t(antecedent, consequent, confidence, lift)""")
    return con


def test_recommendations_worked_by_hand(small):
    result = small.sql("FROM recommend('t', 'item', 'rules', 'id')")
    assert result.columns == ["basket", "item", "rank", "confidence", "lift"]
    assert result.fetchall() == [("x", 3, 1, 0.5, 3), ("x", 2, 2, 0.5, 2), ("y", 3, 1, 0.5, 3)]


@pytest.mark.parametrize("emptied", ["t", "rules"])
def test_no_baskets_or_no_rules_give_an_empty_result(small, emptied):
    small.execute(f"DELETE FROM {emptied}")
    assert not small.sql("FROM recommend('t', 'item', 'rules', 'id')").fetchall()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("EXCLUDE (lift)", "'lift' of numbers"),
        ("REPLACE (['a'] AS consequent)", "'consequent' of INTEGER lists"),
        ("REPLACE (antecedent[:0] AS antecedent)", "empty antecedent"),
    ],
)
def test_unusable_rules_are_refused(small, change, message):
    with pytest.raises(duckdb.Error, match=f"recommend: .*{message}"):
        small.sql(f"WITH bad AS (SELECT * {change} FROM rules) FROM recommend('t', 'item', 'bad', 'id')").fetchall()

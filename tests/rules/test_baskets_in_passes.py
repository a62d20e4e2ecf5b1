"""With a low memory_limit, baskets are mined a partition at a time, and the answers must not change."""

import pytest
from basket_helpers import differences

import duckmine
from duckmine.kernels.rules import partitioned_itemsets

CALLS = [
    "itemsets('t', 'item', 'basket', 0.002)",
    "itemsets('t', 'item', 'basket', 0.004, kind := 'closed', max_size := 3)",
    "itemsets('t', 'item', 'basket', 0.004, kind := 'maximal')",
    "itemsets('t', 'item', 'basket', 0.01, by := 'uneven')",
    "itemsets('t', 'item', 'basket', 0.1, kind := 'closed', by := 'even')",
    "assoc_rules('t', 'item', 'basket', 0.002, min_confidence := 0.3, redundant := false)",
    "assoc_rules('t', 'item', 'basket', most_frequent := 20)",
    "recommend('t', 'item', 'rules', 'basket')",
]


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """2M lines. A basket's lines lie far apart, and items 50 and 51 always come together."""
    with duckmine.connect(tmp_path_factory.mktemp("passes") / "baskets.duckdb") as con:
        con.execute("""
            SET threads = 2;
            CREATE TABLE t AS
            SELECT (range % 300000)::INTEGER AS basket, (basket % 20)::TINYINT AS even, least(even, 3) AS uneven,
                   if(basket % 7 = 0 AND range < 600000, 50 + range // 300000,
                      40 ^ (hash(range) / 2 ^ 64))::TINYINT AS item
            FROM range(2000000);
            CREATE TABLE rules AS
            SELECT unnest([[30, 31], range(40)]) AS antecedent, [2, 50] AS consequent, 0.5 AS confidence, 2 AS lift;
            CHECKPOINT""")
        yield con


@pytest.mark.parametrize("call", CALLS)
def test_passes_give_the_answer_in_memory(large, monkeypatch, call):
    deal, partitions = partitioned_itemsets.deal_lines, []
    monkeypatch.setattr(partitioned_itemsets, "deal_lines", lambda *given: partitions.append(given[-1]) or deal(*given))
    large.execute(f"SET memory_limit = '2GB'; CREATE OR REPLACE TABLE whole AS FROM {call}")
    assert not partitions
    large.execute(f"SET memory_limit = '48MB'; CREATE OR REPLACE TABLE in_passes AS FROM {call}")
    assert partitions[0] > 1
    assert large.sql("SELECT count(*) FROM whole").fetchall()[0][0] >= 20
    assert not differences(large, "FROM whole", "FROM in_passes")


@pytest.mark.parametrize("megabytes", [120, 130])
def test_lines_either_side_of_the_most_that_go_in_long_lists(large, megabytes):
    query = "SELECT items[1], count FROM itemsets('t', 'item', 'basket', min_count := 1, max_size := 1)"
    large.execute(f"SET memory_limit = '{megabytes}MB'")
    assert not differences(large, query, "SELECT item, count(DISTINCT basket) FROM t GROUP BY item")

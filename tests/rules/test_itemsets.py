import datetime
import decimal
import pickle

import duckdb
import numpy as np
import pytest
from basket_helpers import brute_itemsets, differences, load_baskets, mined_itemsets, random_baskets

from duckmine.kernels.compile.vectors import VECTOR_BYTES
from duckmine.kernels.rules.baskets import END, ITEMS, index_baskets

KINDS = ["all", "closed", "maximal"]


@pytest.mark.parametrize("kind", KINDS)
def test_itemsets_equal_brute_force(con, kind):
    for seed in range(12):
        baskets, min_count, max_size = random_baskets(seed, 5 + 15 * seed), 1 + seed % 4, [9, 2, 3][seed % 3]
        load_baskets(con, baskets)
        expected = {items: n for items, n in brute_itemsets(baskets, min_count, kind).items() if len(items) <= max_size}
        arguments = f"'t', 'items', min_count := {min_count}, max_size := {max_size}, kind := '{kind}'"
        assert mined_itemsets(con, arguments) == expected


@pytest.mark.parametrize("name", ["groceries.csv", "retail.parquet", "mushroom.parquet"])
def test_counts_on_real_baskets_equal_those_of_arules(con, shared, name):
    table = name.split(".")[0]
    shared(f"data/{name}", "expected/itemset_counts.csv", f"expected/{table}_itemsets.csv")
    settings = "SELECT min_support, frequent, closed, maximal, sum_of_counts FROM itemset_counts WHERE dataset = ?"
    rows = con.execute(settings + " ORDER BY min_support", [table]).fetchall()
    assert len(rows) == 2
    for support, *expected, total in rows:
        call = f"itemsets('{table}', 'item', 'basket', {support}"
        found = [con.sql(f"SELECT count(*), sum(count) FROM {call}, kind := '{kind}')").fetchall()[0] for kind in KINDS]
        assert [count for count, _ in found] == expected
        assert found[0][1] == total
    ours = f"SELECT list_sort(items::VARCHAR[]), size, count FROM {call})"
    assert not differences(con, ours, f"SELECT list_sort(string_split(items, '|')), size, count FROM {table}_itemsets")


def test_a_support_that_floats_round_up_is_still_inclusive(con):
    load_baskets(con, [[1]] * 7 + [[2]] * 6 + [[]] * 87)
    assert con.sql("FROM itemsets('t', 'items', min_support := 0.07)").fetchall() == [([1], 1, 7, 0.07)]
    assert not con.sql("FROM itemsets('t', 'items', min_support := 0.0700001)").fetchall()


def test_repeats_do_not_make_an_item_frequent(con):
    load_baskets(con, [[1, 1, 1], [2], [2]])
    assert mined_itemsets(con, "'t', 'items', min_count := 2") == {(2,): 2}


def test_itemsets_have_no_hidden_length_limit(con):
    load_baskets(con, [list(range(11))] * 2)
    assert len(mined_itemsets(con, "'t', 'items', max_results := 2047")) == 2047
    with pytest.raises(duckdb.Error, match=r"more than 2,046 itemsets.*max_results"):
        mined_itemsets(con, "'t', 'items', max_results := 2046")


@pytest.mark.parametrize(
    "call",
    ["itemsets('t', 'items')", "itemsets('t', 'items', max_results := 1e18)", "assoc_rules('t', 'items')"],
)
def test_an_explosion_is_refused(con, call):
    load_baskets(con, [list(range(40))] * 2)
    with pytest.raises(duckdb.Error, match=r"min_support.*max_size"):
        con.sql(f"FROM {call}").fetchall()


@pytest.mark.parametrize("size", [40, 3000])
@pytest.mark.parametrize("kind", ["closed", "maximal"])
def test_closed_and_maximal_itemsets_are_mined_directly(con, kind, size):
    load_baskets(con, [list(range(size))] * 2)
    assert mined_itemsets(con, f"'t', 'items', kind := '{kind}'") == {tuple(range(size)): 2}


def test_maximal_itemsets_do_not_go_through_the_closed_ones(con):
    baskets = [[item for item in range(60) if item != lacking] for lacking in range(60)]
    load_baskets(con, baskets)
    assert mined_itemsets(con, "'t', 'items', min_count := 1, kind := 'maximal'") == {tuple(b): 1 for b in baskets}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("'items', min_support := 0", "min_support must be a share above 0"),
        ("'items', min_support := 5", "min_count"),
        ("'items', min_count := 0", "min_count must be"),
        ("'items', kind := 'free'", "'closed'"),
        ("'name'", "basket := "),
        ("['name', 'age']", "'age' in items holds numbers other than 0 and 1.*categorical"),
        ("['name', 'items']", "'items' in items is INTEGER"),
        ("'far', 'name'", "'far' holds an infinity"),
        ("'items', by := 'size'", "name of a result column"),
    ],
)
def test_bad_arguments_are_refused(con, arguments, message):
    load_baskets(con, [[1]], name=["a"], age=[30], far=[float("inf")], size=[1])
    with pytest.raises(duckdb.Error, match=f"itemsets: .*{message}"):
        con.sql(f"FROM itemsets('t', {arguments})").fetchall()


def test_the_three_shapes_agree_and_count_empty_baskets(con):
    con.execute("""
        CREATE TABLE long AS
            FROM (VALUES (1, 'a'), (1, 'b'), (1, 'b'), (2, 'a'), (3, NULL), (4, NULL), (NULL, 'a')) t(id, item);
        CREATE TABLE listed AS FROM (VALUES (['b', 'a', 'b']), (['a', NULL]), ([]), ([NULL]), (NULL)) t(items);
        CREATE TABLE wide AS FROM (VALUES (1, true, 1), (2, true, 0), (3, false, NULL), (4, NULL, 0)) t(id, a, b)""")
    expected = [(["a"], 1, 2, 0.5), (["a", "b"], 2, 1, 0.25), (["b"], 1, 1, 0.25)]
    for arguments in [
        "'long', 'item', 'id'",
        "'long', ['*'], 'id'",
        "'listed', 'items'",
        "'wide', ['*'], exclude := 'id'",
    ]:
        assert con.sql(f"FROM itemsets({arguments}) ORDER BY items").fetchall() == expected


def test_wide_columns_of_any_name_give_named_items(con):
    con.execute("""CREATE TABLE t AS SELECT 'O''B<$x' AS "a b", 1.0 AS "it's", 3 AS "x""y", true AS "select",
                   'u'::ENUM('u') AS größe, true AS item, 'nan'::DOUBLE AS basket""")
    found = mined_itemsets(con, """'t', ['*'], categorical := 'x"y', kind := 'maximal'""")
    assert found == {("a b=O'B<$x", "größe=u", "it's", "item", "select", 'x"y=3'): 1}


@pytest.mark.parametrize(
    ("sql_type", "low", "high"),
    [
        ("TINYINT", 9, 10),
        ("HUGEINT", -(2**100), 2**100),
        ("DOUBLE", 1e-200, 1e200),
        ("DECIMAL(4,1)", decimal.Decimal("2.5"), decimal.Decimal("10.5")),
        ("DATE", datetime.date(2020, 1, 2), datetime.date(2021, 1, 1)),
        ("ENUM('small', 'large')", "small", "large"),
        ("STRUCT(a INTEGER)", {"a": 1}, {"a": 2}),
    ],
)
def test_items_keep_their_type_and_order_and_baskets_take_any_type(con, sql_type, low, high):
    con.execute(f"CREATE TABLE t (basket {sql_type}, item {sql_type})")
    con.execute("INSERT INTO t VALUES ($1, $2), ($1, $1), ($2, $2)", [low, high])
    result = con.sql("SELECT items, count FROM itemsets('t', 'item', 'basket') ORDER BY items")
    assert result.types[0] == con.sql("SELECT [item] FROM t").types[0]
    assert result.fetchall() == [([low], 1), ([low, high], 1), ([high], 2)]
    rules = con.execute("SELECT antecedent FROM assoc_rules('t', 'item', 'basket', consequent := [?])", [high])
    assert rules.fetchall() == [([low],)]


def test_baskets_that_end_on_a_vector_or_outgrow_the_window(con):
    sizes = [15, 16, 17, 32, 33, 2100, 2100]
    load_baskets(con, [list(range(size)) for size in sizes])
    expected = {tuple(range(size)): sum(other >= size for other in sizes) for size in sizes}
    assert mined_itemsets(con, "'t', 'items', min_count := 1, kind := 'closed'") == expected


def test_basket_numbers_of_any_size_stay_apart(con):
    ids = [-(2**63), -(2**31) - 1, -(2**31), -1, 0, 2**31 - 1, 2**31, 2**31 + 1, 2**34, 2**63 - 1]
    con.execute("CREATE TABLE t AS SELECT unnest(?) AS id, 'a' AS item", [ids])
    assert mined_itemsets(con, "'t', 'item', 'id'") == {("a",): len(ids)}


@pytest.mark.parametrize("function", ["itemsets", "assoc_rules"])
@pytest.mark.parametrize("options", ["", ", by := 'g'"])
def test_no_rows_or_no_items_give_an_empty_result(con, function, options):
    con.execute("CREATE TABLE t (g INTEGER, basket INTEGER, item VARCHAR)")
    assert not con.sql(f"FROM {function}('t', 'item', 'basket'{options})").fetchall()
    con.execute("INSERT INTO t VALUES (1, 1, NULL)")
    assert not con.sql(f"FROM {function}('t', 'item', 'basket'{options})").fetchall()


@pytest.mark.parametrize("kind", KINDS)
def test_groups_are_mined_apart_though_they_share_basket_ids(con, kind):
    baskets = {group: random_baskets(seed, 10 + 20 * seed) for seed, group in enumerate(["a", None, "c"])}
    rows = [{"g": g, "id": i, "items": basket} for g in baskets for i, basket in enumerate(baskets[g])]
    con.execute("CREATE TABLE t AS SELECT unnest(?, max_depth := 2)", [rows])
    found = con.sql(f"FROM itemsets('t', 'items', 'id', 0.2, kind := '{kind}', by := 'g')").fetchall()
    assert {(group, tuple(items)): (count, support) for group, items, _, count, support in found} == {
        (group, items): (count, count / len(own))
        for group, own in baskets.items()
        for items, count in brute_itemsets(own, len(own) // 5, kind).items()
    }


def test_fifty_thousand_groups(con):
    con.execute("CREATE TABLE t AS SELECT range // 2 AS g, [g, g + 1, -1 - range % 2] AS items FROM range(100000)")
    ours = "SELECT g, items FROM itemsets('t', 'items', min_support := 1, by := 'g')"
    assert not differences(
        con, ours, "SELECT range, unnest([[range], [range + 1], [range, range + 1]]) FROM range(50000)"
    )


def test_baskets_that_move_between_workers_keep_the_room_for_reading_a_vector():
    baskets = index_baskets([np.array([0, 1, ITEMS + 1])], np.zeros(2, np.int32))
    items = pickle.loads(pickle.dumps(baskets)).items
    assert items.nbytes - items.itemsize * (np.flatnonzero(items != END)[-1] + 1) >= VECTOR_BYTES

import math
from fractions import Fraction

import duckdb
import pytest
from basket_helpers import brute_rules, differences, load_baskets, mined_rules, random_baskets, subsets

LINES = """
    SELECT range // 6 AS basket, range // 6 % 3 AS store, (60 ^ (hash(range) / 2 ^ 64))::INTEGER AS item
    FROM range({count})"""


def test_grocery_rules_equal_those_of_arules(con, shared):
    shared("data/groceries.csv", "expected/groceries_rules.csv", "expected/rule_counts.csv")
    measures = "count, antecedent_count, support, confidence, lift, leverage, conviction::DOUBLE"
    joined = "array_to_string(antecedent, '|'), array_to_string(consequent, '|')"
    ours = con.sql(f"SELECT {joined}, {measures} FROM assoc_rules('groceries', 'item', 'basket', 0.001) ORDER BY 1, 2")
    theirs = con.sql(f"SELECT antecedent, consequent, {measures} FROM groceries_rules ORDER BY 1, 2").fetchall()
    assert len(theirs) == 5668
    for found, expected in zip(ours.fetchall(), theirs, strict=True):
        assert found[:4] == expected[:4]
        assert all(math.isclose(a, b, rel_tol=1e-12) for a, b in zip(found[4:], expected[4:], strict=True))
    for support, confidence, count in con.sql("SELECT min_support, min_confidence, rules FROM rule_counts").fetchall():
        assert (
            len(mined_rules(con, f"'groceries', 'item', 'basket', {support}, min_confidence := {confidence}")) == count
        )


def test_titanic_rules_equal_the_published_ones(con, shared):
    shared("data/titanic_flags.csv", "expected/slide31_rules.csv", "expected/slide32_35_rules.csv")
    ours = """SELECT antecedent, antecedent_count, count, round(confidence, 9), round(lift, 9)
              FROM assoc_rules('titanic_flags', ['*'], exclude := ['PassengerId'], consequent := ['survived'],
                               min_count := 1, min_confidence := 0, max_size := 3)"""
    measures = "antecedent_count, rule_count, round(confidence, 9), round(lift, 9)"
    theirs = f"""SELECT [antecedent], {measures} FROM slide31_rules UNION ALL
                 SELECT list_sort([antecedent1, antecedent2]), {measures} FROM slide32_35_rules WHERE rule_count > 0"""
    assert not differences(con, ours, theirs)


def test_measures_worked_by_hand(con):
    con.execute("CREATE TABLE t AS FROM (VALUES (['a', 'b', 'b']), (['a']), (['c']), ([])) t(items)")
    assert con.sql("FROM assoc_rules('t', 'items') ORDER BY antecedent").fetchall() == [
        (["a"], ["b"], 1, 2, 1, 0.25, 0.5, 2.0, 0.125, 1.5),
        (["b"], ["a"], 1, 1, 2, 0.25, 1.0, 2.0, 0.125, math.inf),
    ]


def confidence(counts):
    return Fraction(counts[0], counts[1])


@pytest.mark.parametrize("seed", range(8))
def test_each_option_equals_a_filter_on_brute_force(con, seed):
    baskets, widest, least = random_baskets(seed, 20 + 10 * seed, 7), [1, 2, 9][seed % 3], [0, 0.3, 0.5, 0.7][seed % 4]
    load_baskets(con, baskets)
    rules = brute_rules(baskets, 2, least, widest)
    assert rules

    def is_redundant(left, right):
        shorter = [rules[part, right] for part in subsets(left)[:-1] if (part, right) in rules]
        return any(confidence(other) >= confidence(rules[left, right]) for other in shorter)

    filters = {
        "redundant := true": lambda left, right: True,
        "redundant := false": lambda left, right: not is_redundant(left, right),
        "max_size := 3": lambda left, right: len(left + right) <= 3,
        "min_lift := 1.2": lambda *rule: confidence(rules[rule]) * len(baskets) / rules[rule][2] >= Fraction(6, 5),
        "antecedent := [0, 2, 3, 5]": lambda left, right: set(left) <= {0, 2, 3, 5},
        "antecedent := [0, 1, 2, 3], consequent := [3, 4, 5]": lambda left, right: (
            max(left) <= 3 <= min(right) <= max(right) <= 5
        ),
    }
    for option, keeps in filters.items():
        arguments = f"'t', 'items', min_count := 2, min_confidence := {least}, max_consequent := {widest}, {option}"
        assert mined_rules(con, arguments) == {rule: counts for rule, counts in rules.items() if keeps(*rule)}, option


@pytest.mark.parametrize("wanted", [1, 10, 200, 10**12])
@pytest.mark.parametrize("options", ["", ", by := 'store', redundant := false"])
def test_most_frequent_equals_the_top_of_a_full_run(con, wanted, options):
    con.execute("CREATE TABLE t AS " + LINES.format(count=3000))
    call, partition = f"FROM assoc_rules('t', 'item', 'basket'{options}", "PARTITION BY store" if options else ""
    top = f"{call}, min_count := 1) QUALIFY rank() OVER ({partition} ORDER BY count DESC) <= {wanted}"
    assert con.sql(top).fetchall()
    assert not differences(con, f"{call}, most_frequent := {wanted})", top)


def test_most_frequent_steps_back_from_an_explosion(con):
    load_baskets(con, [list(range(40))] * 6 + [[100, 101]] * 7)
    assert set(mined_rules(con, "'t', 'items', most_frequent := 2")) == {((100,), (101,)), ((101,), (100,))}
    with pytest.raises(duckdb.Error, match="max_size"):
        mined_rules(con, "'t', 'items', most_frequent := 3")


def test_max_results_counts_rules_and_not_itemsets(con):
    load_baskets(con, [[1, 2], [3], [4], [5]])
    assert len(mined_rules(con, "'t', 'items', max_results := 2")) == 2
    with pytest.raises(duckdb.Error, match="assoc_rules: there are more than 1 rules"):
        mined_rules(con, "'t', 'items', max_results := 1")


def test_a_result_that_cannot_fit_memory_is_refused(con):
    con.execute("SET memory_limit = '40MB'")
    load_baskets(con, [list(range(16))] * 2)
    with pytest.raises(duckdb.Error, match=r"memory_limit.*min_support"):
        mined_rules(con, "'t', 'items'")


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("min_confidence := 50", "min_confidence must be a number from 0 to 1"),
        ("max_size := 1", "both sides"),
        ("consequent := 'milk'", "no basket holds an item that consequent lists"),
        ("antecedent := []", "at least one"),
    ],
)
def test_bad_arguments_are_refused(con, option, message):
    load_baskets(con, [[1, 2]])
    with pytest.raises(duckdb.Error, match=f"assoc_rules: .*{message}"):
        mined_rules(con, f"'t', 'items', {option}")


def test_row_order_and_threads_change_nothing(con):
    con.execute("SET threads = 1; CREATE TABLE t AS " + LINES.format(count=400_000))
    query = "FROM assoc_rules('t', 'item', 'basket', 0.002, min_confidence := 0.1)"
    expected = con.sql(query).fetchall()
    con.execute("SET threads = 4; CREATE OR REPLACE TABLE t AS FROM t ORDER BY hash(basket, item)")
    assert len(expected) > 1000
    assert con.sql(query).fetchall() == expected


def test_the_connections_settings_change_nothing(con):
    con.execute("CREATE TABLE t AS SELECT * REPLACE (item::VARCHAR AS item) FROM (" + LINES.format(count=1000) + ")")
    rules = "FROM assoc_rules('t', 'item', 'basket', 0.05, by := 'store')"
    recommendations = f"WITH rules AS ({rules}) FROM recommend('t', 'item', 'rules', 'basket', by := 'store')"
    queries = [f"{query} ORDER BY ALL ASC" for query in (rules, recommendations)]
    expected = [con.sql(query).fetchall() for query in queries]
    con.execute("""
        SET integer_division = true; SET default_order = 'desc'; SET preserve_insertion_order = false;
        SET arrow_output_version = '1.5'; SET arrow_output_list_view = true; SET arrow_lossless_conversion = true""")
    assert all(expected)
    assert [con.sql(query).fetchall() for query in queries] == expected

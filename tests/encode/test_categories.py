"""A text column that is no category is refused, with one of its values and a remedy that works."""

import re

import duckdb
import pytest
from conftest import SHARED
from model_cases import column

CALLS = [
    "train('t', ['x', 'n'], 'hit', 'classification_tree'{})",
    "cross_validate('t', ['x', 'n'], 'hit', 'naive_bayes', folds := 2{})",
    "lof_score('t', ['x', 'n'], metric := 'gower'{})",
    "impute('t', ['x', 'n'], 'knn'{})",
    "cluster_profile('t', ['x', 'n'], 'hit'{})",
]
FALSE_CATEGORIES = {
    "'C-' || range": "most rows have a level of their own, such as 'C-0'.*exclude := \\['x'\\]",
    "md5(range::VARCHAR)::UUID": "most rows have a level of their own",
    "'The parcel came late and nobody at shop ' || range % 40 || ' said sorry'": "free text, such as 'The parcel",
    "'荷物が遅れて届きました、誰も謝りません' || range": "free text",
    "strftime(DATE '2020-12-01' + (range % 9)::INTEGER, '%d %b %Y')": "holds dates.*'01 Dec 2020'.*'%d %b %Y'",
    "['north', 'North', 'north ', 'south'][1 + range % 4]": "in two ways, 'North' and 'north'",
    "['caf\u00e9', 'cafe\u0301'][1 + range % 2]": "in two ways",
    "if(range = 3, ' ', (range % 9)::VARCHAR)": "holds numbers, and has the value ' '",
}


def table(con, value, rows=100):
    con.execute(
        f"CREATE OR REPLACE TABLE t AS SELECT {value} AS x, range % 7 AS n, range % 2 = 0 AS hit FROM range({rows})"
    )


def refusal(con, query):
    with pytest.raises(duckdb.Error) as caught:
        con.execute(query).fetchall()
    return str(caught.value).splitlines()[0]


@pytest.mark.parametrize("value", FALSE_CATEGORIES)
@pytest.mark.parametrize("call", CALLS)
def test_a_false_category_is_refused_unless_it_is_listed(con, call, value):
    table(con, value)
    message = refusal(con, f"FROM {call.format('')}")
    assert re.search(f"column 'x' .*{FALSE_CATEGORIES[value]}.*categorical", message), message
    assert "read_csv" not in message
    assert con.execute("FROM " + call.format(", categorical := 'x'")).fetchall()


@pytest.mark.parametrize("value", list(FALSE_CATEGORIES)[::2])
def test_rows_that_do_not_fit_in_memory_get_the_same_refusal(con, value, tmp_path):
    table(con, value, 200_000)
    query = "FROM train('t', ['x', 'n'], 'hit', 'naive_bayes')"
    expected = refusal(con, query)
    con.execute(f"SET threads = 1; SET temp_directory = '{tmp_path}'; SET memory_limit = '20MB'")
    assert refusal(con, query) == expected


def test_free_text_points_to_preprocess(con):
    con.execute("CREATE TABLE r AS FROM duckmine_demo('reviews')")
    assert "pass preprocess := {text: 'body'}" in refusal(con, "FROM train('r', 'body', 'stars', 'naive_bayes')")


@pytest.mark.parametrize(
    ("value", "rows"),
    [
        ("'name ' || range", 20),
        ("'shop ' || range % 40", 100),
        ("['I would buy from this shop again and tell my friends', 'I would not'][1 + range % 2]", 100),
        ("['Jan', 'Feb', 'May'][1 + range % 3]", 100),
        ("['10-14', '15-19', '20-24'][1 + range % 3]", 100),
        ("['1.2.10', '1.3.11', '2.1.12'][1 + range % 3]", 100),
        ("'00' || range % 9", 100),
    ],
)
def test_small_tables_and_true_categories_work(con, value, rows):
    table(con, value, rows)
    assert con.execute(f"FROM {CALLS[0].format('')}").fetchall()


def test_an_id_with_nothing_to_fill_does_not_stop_impute(con):
    table(con, "'C-' || range")
    assert len(con.execute("FROM impute('t', ['*'])").fetchall()) == 100


def test_classes_that_are_spelled_in_two_ways_are_refused(con):
    table(con, "['Yes', 'yes ', 'No'][1 + range % 3]")
    assert "'Yes' and 'yes '" in refusal(con, "FROM train('t', 'n', 'x', 'naive_bayes')")
    assert column(con, "SELECT len(classes) FROM train('t', 'n', 'x', 'naive_bayes', categorical := 'x')") == [3]


def with_remedy(source, message):
    """A query for the source, as the message says to read it."""
    if shown := re.search(r"WITH t AS \((FROM read_csv\(.*?\))\)(?: \(|,|\.$)", message):
        return shown[1]
    return re.search(r"SELECT \* REPLACE \(.* AS \"\w+\"\)", message)[0] + f" FROM query_table('{source}')"


MISREAD = {
    "' '": ("if(n = 3, ' ', n::VARCHAR)", "nullif(n, 3)", "nullstr = ' '"),
    "two marks": ("CASE n WHEN 3 THEN 'NA' WHEN 4 THEN '?' ELSE n::VARCHAR END", "if(n IN (3, 4), NULL, n)", "'NA'"),
    "decimal comma": ("n || ',25'", "n + 0.25", "decimal_separator = ','"),
    "points": ("'1.20' || n || ',5'", "1200.5 + n", "thousands = '.'"),
    "thousands": ("'1,20' || n || '.5'", "1200.5 + n", "thousands = ','"),
    "currency": ("'$' || n || '.50'", "n + 0.5", "regexp_replace"),
    "dates": (
        "strftime(DATE '2020-12-01' + n::INTEGER, '%d %b %Y')",
        "DATE '2020-12-01' + n::INTEGER",
        "dateformat = '%d %b %Y'",
    ),
    "times": (
        "strftime(DATE '2020-12-11' + n::INTEGER, '%B %d, %Y 3:05 PM')",
        "DATE '2020-12-11' + n::INTEGER + TIME '15:05'",
        "timestampformat",
    ),
}
NEED_NUMBERS = [
    "train('{}', 'x', 'n', 'regression_tree')",
    "train('{}', 'n', 'x', 'regression_tree')",
    "kmeans('{}', ['n', 'x'], 2) SELECT cluster WHERE cluster = 1",
    "box_stats('{}', 'x') SELECT median",
    "plot_histogram('{}', 'x')",
]


@pytest.mark.parametrize("name", MISREAD)
@pytest.mark.parametrize("call", NEED_NUMBERS)
def test_the_remedy_for_misread_text_gives_the_right_values(con, tmp_path, call, name):
    (saved, right, option), path = MISREAD[name], f"{tmp_path}/saved.csv"
    con.execute(f"CREATE TABLE saved AS SELECT range AS n, {saved} AS x FROM range(10)")
    con.execute(f"COPY saved TO '{path}' (DELIMITER ';')")
    for source in (path, "saved"):
        message = refusal(con, f"FROM {call.format(source)}")
        assert option in message if source == path else "read_csv" not in message
        assert column(
            con, f"SELECT bool_and(x IS NOT DISTINCT FROM {right}) FROM ({with_remedy(source, message)})"
        ) == [True]


def test_regression_names_the_column_that_stops_it(con):
    con.execute("CREATE TABLE t AS SELECT range y, if(y % 3 = 0, y, NULL) a, if(y % 3 = 0, NULL, y) b FROM range(9)")
    assert "in column 'a' (6 of 9)" in refusal(con, "FROM train('t', ['b', 'a'], 'y', 'linear_regression')")
    con.execute("UPDATE t SET a = NULL")
    assert "column 'a' has no value" in refusal(con, "FROM train('t', ['b', 'a'], 'y', 'linear_regression')")
    assert "the target 'a' has no value" in refusal(con, "FROM train('t', 'y', 'a', 'linear_regression')")


BASKETS = [
    ["milk", "bread"],
    ["tea"],
    ["milk", "bread", "jam", "eggs"],
    ["eggs", "jam", "tea"],
    ["bread", "milk"],
    ["oil"],
] * 5


@pytest.mark.parametrize("separator", [",", ", ", ";", "|", " "])
def test_a_file_with_a_basket_on_each_line_shows_how_to_split_it(con, tmp_path, separator):
    path = tmp_path / "baskets.csv"
    path.write_text("".join(separator.join(basket) + "\n" for basket in BASKETS))
    remedy = re.search(r"split it with (SELECT .*\)), or list", refusal(con, f"FROM assoc_rules('{path}', ['*'])"))[1]
    assert column(con, remedy) == BASKETS


def test_baskets_in_one_text_or_by_position_or_in_two_spellings_are_refused(con):
    con.execute("CREATE TABLE t AS SELECT row_number() OVER () id, items FROM unnest(?) u(items)", [BASKETS])
    con.execute("CREATE VIEW joined AS SELECT id, array_to_string(items, ', ') AS items FROM t")
    assert "such as 'bread, milk'; split it" in refusal(con, "FROM itemsets('joined', 'items', basket := 'id')")
    con.execute("CREATE VIEW badly AS SELECT string_split(items, ',') AS items FROM joined")
    assert "in two ways, ' bread' and 'bread'" in refusal(con, "FROM itemsets('badly', 'items')")
    assert con.execute("FROM itemsets('badly', 'items', categorical := 'items')").fetchall()
    con.execute("INSERT INTO t VALUES (0, ['jam', 'oil', 'tea']), (0, ['eggs', 'tea'])")
    con.execute("CREATE VIEW spread AS SELECT items[1] a, items[2] b, items[3] c, items[4] d FROM t")
    assert "hold items by position" in refusal(con, "FROM assoc_rules('spread', ['*'])")


@pytest.mark.parametrize("method", ["logistic_regression", "classification_forest", "naive_bayes"])
def test_the_telco_file_leads_by_its_errors_to_a_model_that_scores_a_new_file_alike(con, shared, tmp_path, method):
    path, training = str(SHARED / "data/telco.csv"), "FROM train('{}', ['*'], 'Churn', '" + method + "'{})"
    leave_out = ", " + re.search(r"exclude := \[.*?\]", refusal(con, training.format(path, "")))[0]
    con.execute(f"CREATE TABLE t AS {with_remedy(path, refusal(con, training.format(path, leave_out)))}")
    con.execute(f"CREATE TABLE m AS {training.format('t', leave_out)}")
    chosen = "InternetService <> 'No' AND MultipleLines <> 'No phone service'"
    con.execute(f"COPY (FROM read_csv('{path}', all_varchar := true) WHERE {chosen}) TO '{tmp_path}/new.csv'")
    assert column(con, f"SELECT DISTINCT typeof(OnlineSecurity) FROM '{tmp_path}/new.csv'") == ["BOOLEAN"]
    scores = "SELECT customerID, prediction, probabilities FROM predict('{}', 'm')"
    found = con.sql(scores.format(f"{tmp_path}/new.csv")).fetchall()
    assert len(found) == 4835
    assert found == con.sql(f"{scores.format('t')} WHERE {chosen}").fetchall()


@pytest.mark.parametrize("value", ["3+", "XL", "<0.5"])
def test_a_value_that_says_something_is_not_first_called_missing(con, value):
    table(con, f"CASE range WHEN 3 THEN '{value}' WHEN 4 THEN '?' ELSE (range % 9)::VARCHAR END")
    assert f"has the value '{value}'; correct it if" in refusal(con, f"FROM {CALLS[0].format('')}")


def test_postal_codes_are_a_category(con):
    table(con, "['02134', '10001', '94110', '60601'][1 + range % 4]")
    assert con.execute(f"FROM {CALLS[0].format('')}").fetchall()


def test_a_point_that_may_mark_thousands_is_not_taken_for_a_decimal_one(con):
    table(con, "['950 €', '1.200 €', '12.000 €'][1 + range % 3]", 3)
    message = refusal(con, "FROM box_stats('t', 'x')")
    assert "if the point in '1.200 €' marks thousands" in message
    assert column(con, f"SELECT x FROM ({with_remedy('t', message)})") == [950, 1200, 12000]


def test_the_negative_number_that_is_shown_is_one(con):
    table(con, "['$5', '($7)'][1 + range % 2]")
    assert "such as '($7)'" in refusal(con, "FROM box_stats('t', 'x')")


@pytest.mark.parametrize("saved", ["items::VARCHAR", "to_json(items)::VARCHAR"])
def test_baskets_that_were_saved_as_lists_show_the_cast(con, saved):
    con.execute(f"CREATE TABLE t AS SELECT {saved} AS items FROM unnest(?) u(items)", [BASKETS])
    for items in ("'items'", "['*']"):
        remedy = re.search(r"cast it with (SELECT .* AS items)", refusal(con, f"FROM itemsets('t', {items})"))[1]
        assert column(con, f"{remedy} FROM t") == BASKETS


def test_baskets_that_were_split_at_the_wrong_mark_are_refused(con):
    con.execute("CREATE TABLE t AS SELECT [array_to_string(items, ' ')] AS items FROM unnest(?) u(items)", [BASKETS])
    assert "several items in one text, such as 'bread milk'" in refusal(con, "FROM assoc_rules('t', 'items')")


def test_recommend_refuses_baskets_that_hide_the_rules_items(con):
    con.execute("CREATE TABLE t AS SELECT row_number() OVER () id, items FROM unnest(?) u(items)", [BASKETS])
    con.execute("CREATE TABLE rules AS FROM assoc_rules('t', 'items')")
    con.execute("CREATE VIEW joined AS SELECT id, [array_to_string(items, ', ')] AS items FROM t")
    con.execute("CREATE VIEW spread AS SELECT id, items[1] a, items[2] b FROM t")
    for source, items in (("joined", "'items'"), ("spread", "['*']")):
        assert "the rules' items in another shape" in refusal(
            con, f"FROM recommend('{source}', {items}, 'rules', 'id')"
        )
    con.execute("CREATE VIEW unknown AS SELECT 1 AS id, ['milk', 'jam, sweet'] AS items")
    assert column(con, "SELECT item FROM recommend('unknown', 'items', 'rules', 'id')") == ["bread"]


def test_the_metrics_refuse_one_label_in_two_spellings(con):
    con.execute("CREATE TABLE t(kind, guess, p) AS VALUES ('spam', 'spam', 3), ('Spam', 'spam', 2), ('ham', 'ham', 1)")
    for name in ("classification_metrics", "confusion_matrix"):
        assert "two ways, 'Spam' and 'spam'" in refusal(con, f"FROM {name}('t', 'kind', 'guess')")
    assert "has 'Spam'; spell them alike" in refusal(con, "FROM ranking_metrics('t', 'kind', 'p', positive := 'spam')")
    assert column(con, "SELECT accuracy FROM classification_metrics('t', 'kind', 'kind')") == [1, 1, 1]

"""CSV files as people save them give the clean file's result, or an error that shows the option to use."""

import duckdb
import pytest

HEADER = "id,age,income,region,churned"
LINES = [f"{i},{20 + i * 7 % 9},{1000 + i * i * 37}.{i % 9}5,{'nsw'[i % 3]},{i % 5 < 2}" for i in range(1, 25)]
CLEAN = "\n".join([HEADER, *LINES, ""])
SEMICOLONS = CLEAN.replace(",", ";")
CALLS = [
    "SELECT id, cluster FROM kmeans('{}', ['age', 'income'], 2) WHERE id IS NOT NULL",
    "SELECT id, round(lof_score, 9) FROM lof_score('{}', ['age', 'income', 'region'], 3, 'gower') WHERE id IS NOT NULL",
    "SELECT id, income FROM impute('{}', ['age', 'income']) WHERE id IS NOT NULL",
    "SELECT id, iforest_score FROM iforest_score('{}', ['age', 'income']) WHERE id IS NOT NULL",
    "SELECT n, median FROM box_stats('{}', 'income')",
    "SELECT numbers FROM train('{}', ['*'], 'churned', 'naive_bayes', exclude := 'id')",
    "SELECT numbers FROM train('{}', ['age', 'region'], 'income', 'linear_regression')",
]


@pytest.fixture
def saved(tmp_path):
    def save(text):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.csv"
        path.write_bytes(text.encode())
        return path

    return save


def answers(con, source):
    return [con.execute(call.format(source)).fetchall() for call in CALLS]


@pytest.mark.parametrize(
    "text",
    [
        SEMICOLONS,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(HEADER, HEADER.upper()),
        CLEAN.replace("\n7,", "\n\n,,,,\n7,") + "\n\n",
        "Customers in May\n" + CLEAN,
    ],
    ids=["semicolons", "byte-order mark", "CRLF", "letter case", "empty rows", "title"],
)
def test_a_saved_file_gives_the_clean_files_result(con, saved, text):
    assert answers(con, saved(text)) == answers(con, saved(CLEAN))


@pytest.mark.parametrize(
    ("text", "shown", "options"),
    [
        (SEMICOLONS.replace(".", ","), "decimal_separator = ','", "decimal_separator = ','"),
        (
            SEMICOLONS.replace(".", ",").replace(";1037,", ";1.037,"),
            "thousands = '.'",
            "decimal_separator = ',', thousands = '.', types = {'income': 'DOUBLE'}",
        ),
        (CLEAN + "NA,NA,NA,NA,NA\n", "nullstr = 'NA'", "nullstr = 'NA'"),
        ("Customers in May,,,,\n" + CLEAN, "skip = 1", "skip = 1"),
    ],
    ids=["decimal commas", "thousands", "NA", "padded title"],
)
def test_an_unclear_file_is_refused_with_an_option_that_mends_it(con, saved, text, shown, options):
    path = saved(text)
    for call in CALLS:
        with pytest.raises(duckdb.Error, match=f"'(id|age|income|churned)'.*read_csv.*{shown}"):
            con.execute(call.format(path)).fetchall()
    con.execute(f"CREATE TABLE mended AS FROM read_csv('{path}', {options})")
    assert answers(con, "mended") == answers(con, saved(CLEAN))


@pytest.mark.parametrize("spelling", ["{}", "{},5", "1.00{},25", "1 00{}", "1'00{}", "€ {}", "{}%", "-{}e3", " {} "])
@pytest.mark.parametrize(
    "call",
    [
        "train('t', 'x', 'hit', 'classification_tree'{})",
        "impute('t', 'x'{})",
        "hclust('t', 'x', 2, metric := 'gower'{})",
    ],
)
def test_numbers_in_text_are_categories_only_when_listed(con, spelling, call):
    con.execute(
        "CREATE TABLE t AS SELECT format(?, 1 + range % 3) AS x, range % 2 = 0 AS hit FROM range(9)", [spelling]
    )
    with pytest.raises(duckdb.Error, match=r"'x' is text but holds numbers.*categorical"):
        con.execute(f"FROM {call.format('')}").fetchall()
    assert con.execute("FROM " + call.format(", categorical := 'x'")).fetchall()

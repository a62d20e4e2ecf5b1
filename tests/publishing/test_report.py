import re
import subprocess
import sys
from pathlib import Path

import duckdb
import pytest
from click.testing import CliRunner
from shell_support import DUCKMINE, PATIENCE, interrupted

from duckmine.cli import main
from duckmine.publishing.script import run_script

EXAMPLES = sorted((Path(__file__).parents[2] / "examples").glob("*.sql"))


@pytest.fixture
def report(tmp_path):
    def run(script, *options):
        (tmp_path / "s.sql").write_text(script, "utf-8")
        page = tmp_path / "out.html"
        result = CliRunner().invoke(main, ["report", str(tmp_path / "s.sql"), "-o", str(page), *options])
        return result, page.read_text("utf-8") if page.exists() else None

    return run


def test_comments_are_prose_and_results_are_tables(report):
    _, page = report(
        "\ufeff-- # Größe\n-- Some *text*;\n\n/* More\n   text */ SELECT 'é;' AS a, -- kept\n 1 / 3 AS a, NULL"
    )
    assert "<h1>Größe</h1>\n<p>Some <em>text</em>;</p>\n<p>More\ntext</p>" in page
    assert "-- kept" in page
    assert re.findall(r"<td[^>]*>(.*?)</td>", page) == [
        "é;",
        "0.333",
        '<span class="null" title="missing value">–</span>',
    ]


def test_each_statement_runs_once_and_only_queries_show_tables(report):
    _, page = report(
        "CREATE TABLE t(a INT); SET threads=1; INSERT INTO t SELECT 7; PIVOT t ON a; SELECT count(*) AS Count FROM t"
    )
    assert re.findall(r"<td[^>]*>(.*?)</td>", page) == ["1", "1"]


def test_a_long_result_is_cut_and_says_so(report):
    _, page = report("FROM range(100000)")
    assert page.count("<td") == 50
    assert "first 50 of 100,000 rows" in page


def test_hide_sql_leaves_no_sql_in_the_file(report):
    script = "-- # Q1 & *Q2*\nSELECT 1 AS net_sales WHERE 'secret' > ''; FROM plot_bar('t', 'k')"
    _, page = report(f"CREATE TABLE t AS SELECT 'a' AS k;\n{script}", "--hide-sql")
    assert not re.search("secret|plot_bar|CREATE|<pre", page)
    for expected in ("<title>Q1 &amp; Q2</title>", ">net sales</th>", "<figure><img"):
        assert expected in page


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("orders", "1234567, -5, NULL", ["1,234,567", "-5", None]),
        ("huge", "170141183460469231731687303715884105727", ["170,141,183,460,469,231,731,687,303,715,884,105,727"]),
        *((name, "1234567", ["1234567"]) for name in ("id", "CustomerID", "userid", "invoice_no", "zip", "id_shop")),
        *((name, "12345", ["12,345"]) for name in ("paid", "per_customer", "per_year", "year_total", "number_sold")),
        ("order_id", "1234567::DOUBLE", ["1234567"]),
        ("fiscal_year", "2024", ["2024"]),
        ("built", "1961, 2005", ["1961", "2005"]),
        ("n", "2000", ["2,000"]),
        ("rate", "3 / 7, 1 / 35, 0", ["0.429", "0.029", "0.000"]),
        ("price", "1889.5::DOUBLE, 29.85", ["1,889.50", "29.85"]),
        ("revenue", "5305861.45::DOUBLE, 467053.2", ["5,305,861", "467,053"]),
        ("exact", "5305861.45", ["5,305,861.45"]),
        ("latitude", "40.712776::DOUBLE, 40.758896", ["40.713", "40.759"]),
        (
            "value",
            "7043, 1 / 3, 1.9234e-71, 'nan'::DOUBLE, '-inf'::DOUBLE",
            ["7,043", "0.333", "1.92e-71", "nan", "-inf"],
        ),
        ("extreme", "1e308, -1e308, 5e-324", ["1e+308", "-1e+308", "4.94e-324"]),
        ("items", "['a', 'b, c', NULL], []", ["a, “b, c”, –", "none"]),
        ("notes", "['It is late, and cold.', 'So we go home.']", ["It is late, and cold.\nSo we go home."]),
        ("many", "range(25)", [", ".join(map(str, range(20))) + ", and 5 more"]),
        ("shares", "MAP {'no': 2 / 3, 'yes': 1 / 3}", ["no: 0.667, yes: 0.333"]),
        ("reasons", "[{f: 'a', n: 1000}, {f: 'b', n: 2}]", ["f: a, n: 1,000\nf: b, n: 2"]),
        ("deep", "{day: DATE '2024-01-02', \"a b\": [1, 2], id: 5000}", ["day: 2024-01-02, a b: (1, 2), id: 5000"]),
    ],
)
def test_values_are_written_for_a_reader(name, values, expected):
    _, result = run_script(duckdb.connect(), f"SELECT unnest([{values}]) AS {name}")
    assert [cell for (cell,) in result.rows] == expected


def test_every_type_can_be_shown(report):
    result, page = report("SELECT *, (1, 'a') AS pair, [(1, 2)] AS pairs, 1::VARIANT AS v FROM test_all_types()")
    assert result.exit_code == 0, result.output
    assert "9,223,372,036,854,775,807" in page


def test_a_wide_table_is_printed_in_blocks_that_repeat_its_first_column(report):
    names = [f"column{index}" for index in range(30)]
    _, page = report("SELECT " + ", ".join(f"1 AS {name}" for name in names))
    blocks = [re.findall(r">(column\d+)<", block) for block in re.findall(r'"table paper".*?</div>', page, re.S)]
    assert len(blocks) == 4
    assert {block[0] for block in blocks} == {"column0"}
    assert [name for block in blocks for name in block[1:]] == names[1:]


def test_warnings_stand_below_their_row_and_other_lists_beside_it(report):
    table = "CREATE TABLE t AS SELECT range % 7 AS n, '<b>' || range AS code FROM range(50)"
    _, page = report(f"{table}; FROM column_profile('t'); SELECT repeat('long ', 40) AS body, ['tea', 'jam'] AS words")
    (remark,) = re.findall(r'<tr class="remark"><td colspan="9">(.*?)</td>', page)
    assert remark.startswith("Column &#x27;code&#x27; is no category") and "&lt;b&gt;0" in remark
    assert ">warnings</th>" not in page and "<td>tea, jam</td>" in page


def test_a_new_database_is_kept_only_if_the_script_succeeds(report, tmp_path):
    database = tmp_path / "new.duckdb"
    assert report("SELECT 1", "--db", str(database), "-o", str(database))[0].exit_code == 1
    assert "did not exist" in report("CREATE TABLE t(a INT); FROM nowhere", "--db", str(database))[0].output
    assert not list(tmp_path.glob("new.*"))
    assert report("CREATE TABLE t AS SELECT 'stored'", "--db", str(database))[0].exit_code == 0
    assert report("FROM nowhere", "--db", str(database))[0].exit_code == 1
    assert "<td>stored</td>" in report("FROM t", "--db", str(database))[1]


def test_the_life_of_a_model_can_be_published_as_its_script_says(report, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = next(path for path in EXAMPLES if path.stem == "model_life").read_text("utf-8")
    assert report(script, "--db", "shop.duckdb")[0].exit_code == 0
    exported = CliRunner().invoke(main, re.search("`duckmine (export .*?)`", script)[1].split())
    assert "risk: live view" in exported.output


def test_users_text_stays_text(report):
    _, page = report("""-- <script>a</script> ![x](x.png)\nSELECT '<script>b</script> $x$ O''Brien' AS "<script>" """)
    assert "<script" not in page
    assert "<img" not in page
    assert "&lt;script&gt;b&lt;/script&gt; $x$ O&#x27;Brien" in page


@pytest.mark.parametrize(
    "failing",
    ["SELEC 1", "FROM nowhere", "SELECT 'open", "SELECT if(range < 500000, 1, error('late')) FROM range(600000)"],
)
def test_a_failing_statement_gives_its_line_and_no_page(report, failing):
    result, page = report(f"\n-- é\nSELECT\n1;\n\n{failing};")
    assert (result.exit_code, page) == (1, None)
    assert "s.sql, line 6: " in result.output


def test_a_report_reads_a_database_and_never_overwrites_it(report, tmp_path):
    database = str(tmp_path / "shop.duckdb")
    duckdb.connect(database).execute("CREATE TABLE t AS SELECT 'stored'").close()
    assert report("FROM t", "--db", database, "-o", database)[0].exit_code == 1
    assert "<td>stored</td>" in report("FROM t", "--db", database)[1]


def test_a_report_reads_a_database_that_a_dashboard_has_open(tmp_path):
    duckdb.connect(tmp_path / "shop.duckdb").execute("CREATE TABLE t AS SELECT 'stored'").close()
    (tmp_path / "s.sql").write_text("FROM t")
    with duckdb.connect(tmp_path / "shop.duckdb", read_only=True):
        command = [sys.executable, "-m", "duckmine", "report", "s.sql", "-o", "out.html", "--db", "shop.duckdb"]
        subprocess.run(command, cwd=tmp_path, check=True, timeout=PATIENCE)
    assert "<td>stored</td>" in (tmp_path / "out.html").read_text("utf-8")


@pytest.mark.parametrize("script", EXAMPLES, ids=lambda path: path.name)
def test_every_example_makes_a_report_in_which_each_query_has_rows(report, script):
    result, page = report(script.read_text("utf-8"))
    assert result.exit_code == 0, result.output
    assert "<h1>" in page
    assert "<table>" in page
    assert "No rows." not in page


def test_the_demo_prints_its_findings_and_writes_a_report(tmp_path):
    result = CliRunner().invoke(main, ["demo", "-o", str(tmp_path / "demo.html")])
    assert result.exit_code == 0, result.output
    for expected in ("-999 in 50 rows", "gives the answer", "visits is", "p_active", "salsa", "demo.html"):
        assert expected in result.output
    assert "<table>" in (tmp_path / "demo.html").read_text("utf-8")


@pytest.mark.parametrize(
    "endless",
    [
        "SELECT sum(hash(range)) FROM range(1_000_000_000_000)",
        "FROM range(1_000_000_000_000) WHERE range < 2_000_000 OR hash(range) = 1",  # stalls while Arrow reads
    ],
)
def test_ctrl_c_ends_a_report_and_leaves_no_page(tmp_path, endless):
    (tmp_path / "s.sql").write_text(f"FROM range(1); COPY (SELECT 1) TO 'begun.csv'; {endless}")
    _, errors = interrupted([*DUCKMINE, "report", "s.sql", "-o", "out.html"], tmp_path, "begun.csv", delay=0.5)
    assert errors.strip() == "Aborted!"
    assert not (tmp_path / "out.html").exists()

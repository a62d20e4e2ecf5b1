import re
import subprocess
import sys
from pathlib import Path

import duckdb
import pytest
from click.testing import CliRunner
from shell_support import DUCKMINE, PATIENCE, interrupted

from duckmine.cli import main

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
    assert re.findall(r"<td[^>]*>(.*?)</td>", page) == ["é;", "0.333333", '<span class="null">NULL</span>']


def test_each_statement_runs_once_and_only_queries_show_tables(report):
    _, page = report(
        "CREATE TABLE t(a INT); SET threads=1; INSERT INTO t SELECT 7; PIVOT t ON a; SELECT count(*) AS Count FROM t"
    )
    assert re.findall(r"<td[^>]*>(.*?)</td>", page) == ["1", "1"]


def test_a_long_result_is_cut_and_says_so(report):
    _, page = report("FROM range(100000)")
    assert page.count("<td") == 50
    assert "first 50 of 100,000 rows" in page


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
    for expected in ("kmeans(", "assoc_rules(", "lof_score(", "[salsa]", str(tmp_path / "demo.html")):
        assert expected in result.output
    assert "<table>" in (tmp_path / "demo.html").read_text("utf-8")


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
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

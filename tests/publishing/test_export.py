import gzip
import json
import os
import subprocess
import sys
from pathlib import Path

import duckdb
import pytest
from click.testing import CliRunner
from shell_support import DUCKMINE, PATIENCE, interrupted

import duckmine
from duckmine.cli import main
from duckmine.publishing import export as publishing
from duckmine.publishing import replacing

RELEASED_EXPORT = Path(__file__).parents[1] / "fixtures" / "export_without_digests.duckdb.gz"  # of PRIVATE

SHOP = """
CREATE TABLE customers AS FROM duckmine_demo('customers') LIMIT 300;
CREATE TABLE private AS FROM duckmine_demo('orders') LIMIT 2000;
CREATE TABLE fresh AS SELECT id, nullif(visits, 5) AS visits, region FROM customers LIMIT 40;
CREATE TABLE tree AS FROM train('customers', ['visits', 'region'], 'churned', 'classification_tree');
CREATE TABLE lines AS FROM train('customers', 'visits', 'spend', 'linear_regression', by := 'region');
CREATE TABLE knn AS FROM train('customers', ['visits', 'id'], 'spend', 'linear_regression', NULL, {impute: 'knn'});
CREATE VIEW risk AS SELECT id, prediction, probabilities['true'] AS chance FROM predict('fresh', 'tree');
CREATE VIEW "O'Brien's <script>/.." AS WITH private AS (FROM shop.main.fresh WHERE id > 3)
    SELECT p.id, round(p.x_prediction, 6) AS spend
    FROM predict(model := 'lines', source := 'private', by := 'region', prefix := 'x_') p;
CREATE VIEW unwritable AS SELECT id, round(prediction, 6) FROM predict('fresh', 'knn');
CREATE VIEW rules AS FROM assoc_rules('private', 'product', 'order_id', 0.03);
CREATE VIEW best (cause, effect) AS FROM rules WHERE lift > 2;
CREATE SCHEMA "my space";
CREATE TABLE "my space".fresh AS SELECT 1 AS one, [3, 4] AS items, 5::VARIANT AS new_type;
CREATE VIEW "my space".counts AS SELECT (SELECT sum(one) FROM fresh) AS own, count(*) AS risks FROM main.risk;
CREATE MACRO twice(x) AS 2 * x;
CREATE VIEW doubled AS SELECT twice(id) FROM fresh;
CREATE VIEW counted AS
    WITH RECURSIVE private(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM private WHERE n < 3) FROM private;
CREATE VIEW chained AS WITH rows AS (FROM fresh), one AS (FROM lines ORDER BY region LIMIT 1)
    SELECT id, prediction, first_prediction FROM (
        WITH rows AS (FROM rows WHERE id > 9), scored AS (FROM predict('rows', 'one', prefix := 'first_'))
        FROM predict('scored', 'tree'));
CREATE MACRO cbrt(x) AS 0;
CREATE VIEW shadowed AS SELECT cbrt(id) FROM fresh;
"""
VIEWS = [
    "risk",
    '''"O'Brien's <script>/.."''',
    "unwritable",
    "rules",
    "best",
    '"my space".counts',
    "doubled",
    "counted",
    "chained",
    "shadowed",
]


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    path = tmp_path_factory.mktemp("source") / "shop.duckdb"
    duckmine.connect(path).execute(SHOP).close()
    return path


def export(*arguments):
    return CliRunner().invoke(main, ["export", *map(str, arguments)])


def rounded(rows):
    return [[round(value, 9) if isinstance(value, float) else value for value in row] for row in rows]


def test_every_view_gives_the_same_rows_without_duckmine(shop, tmp_path):
    before = shop.read_bytes()
    result = export(shop, tmp_path / "bi.duckdb")
    assert result.exit_code == 0, result.output
    outcomes = dict(line.split(": ", 1) for line in result.output.splitlines())
    assert outcomes["risk"] == outcomes["O'Brien's <script>/.."] == "live view, scoring in plain SQL"
    assert outcomes["chained"] == outcomes["risk"]
    assert outcomes["best"] == outcomes["counted"] == outcomes["my space.counts"] == "view"
    assert outcomes["rules"] == "table, from a view (it calls assoc_rules)"
    assert "knn" in outcomes["unwritable"]
    with duckmine.connect(shop, read_only=True) as source, duckdb.connect(tmp_path / "bi.duckdb") as bare:
        for view in VIEWS:
            expected = source.sql(f"FROM {view} ORDER BY ALL")
            got = bare.sql(f"FROM {view} ORDER BY ALL")
            assert got.columns[: len(expected.columns)] == expected.columns
            assert [row[: len(expected.columns)] for row in rounded(got.fetchall())] == rounded(expected.fetchall())
        assert bare.sql("SELECT bool_and(cause_text = array_to_string(cause, ', ')) FROM best").fetchall() == [(True,)]
        scores = "FROM predict('fresh', 'tree')"
        assert duckmine.register(bare).sql(scores).fetchall() == source.sql(scores).fetchall()
    assert shop.read_bytes() == before


def test_only_what_is_named_leaves(shop, tmp_path):
    assert export(shop, tmp_path / "bi.duckdb", "O'Brien's <script>/..", "RULES", "counted", "doubled").exit_code == 0
    names = {name for (name,) in duckdb.connect(tmp_path / "bi.duckdb").sql("SHOW TABLES").fetchall()}
    assert names == {"O'Brien's <script>/..", "rules", "counted", "doubled"}


SCORE_A_NEW_ROW = """
import json, sys, sqlalchemy
with sqlalchemy.create_engine("duckdb:///" + sys.argv[1]).begin() as con:
    views = sqlalchemy.inspect(con).get_view_names()
    con.exec_driver_sql("INSERT INTO fresh VALUES (999, 2, 'atlantis')")
    for name in sys.argv[2:]:
        assert con.exec_driver_sql(f"SELECT * FROM {name}").fetchall()
    print(json.dumps([views, list(con.exec_driver_sql("SELECT * FROM risk WHERE id = 999").one())]))
"""


def test_a_row_inserted_through_sqlalchemy_and_duckdb_1_gets_its_prediction(shop, tmp_path):
    if not (python := os.environ.get("DUCKMINE_TEST_OLD_PYTHON")):
        pytest.skip("DUCKMINE_TEST_OLD_PYTHON names no Python that has duckdb 1.x and duckdb-engine")
    export(shop, tmp_path / "bi.duckdb")
    command = [python, "-c", SCORE_A_NEW_ROW, tmp_path / "bi.duckdb", *VIEWS, '"my space".fresh', "tree"]
    views, got = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=PATIENCE).stdout)
    new = "WITH new AS (SELECT 999 id, 2 visits, 'atlantis' region) SELECT id, prediction, probabilities['true']"
    with duckmine.connect(shop, read_only=True) as source:
        assert rounded([got]) == rounded(source.sql(f"{new} FROM predict('new', 'tree')").fetchall())
    assert "risk" in views


BOOSTED = """
CREATE TABLE t AS SELECT range id, nullif(hash(id) % 50, 7) / 7 a, if(id % 9 = 0, NULL, sin(id)) b,
    nullif('shop ' || hash(id, 1) % 400, 'shop 3') shop, coalesce(a, 9) + coalesce(b, -2) + hash(shop) % 5 y
    FROM range(4000);
CREATE TABLE m AS FROM train('t', ['a', 'b', 'shop'], 'y', 'regression_boosting', {rounds: 70, leaves: 12});
UPDATE t SET shop = 'unseen' WHERE id % 11 = 0;
CREATE VIEW v AS SELECT prediction FROM predict('t', 'm');
"""
READ_THE_VIEW = """
import duckdb, json, sys
con = duckdb.connect(sys.argv[1]).execute("SET enable_progress_bar = false")
print(json.dumps(con.sql("FROM v").fetchall()))
"""


@pytest.mark.parametrize("python", [sys.executable, os.environ.get("DUCKMINE_TEST_OLD_PYTHON")], ids=["2", "1"])
def test_boosting_on_a_large_category_is_live_and_equal_to_the_last_digit(tmp_path, python):
    if not python:
        pytest.skip("DUCKMINE_TEST_OLD_PYTHON names no Python that has duckdb 1.x")
    source = source_of(tmp_path, BOOSTED)
    assert "v: live view" in export(source, tmp_path / "bi.duckdb").output
    command = [python, "-c", READ_THE_VIEW, tmp_path / "bi.duckdb"]
    got = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=PATIENCE).stdout)
    with duckmine.connect(source, read_only=True) as con:
        assert list(map(tuple, got)) == con.sql("FROM v").fetchall()


def test_a_folder_gets_parquet_and_is_replaced_whole(shop, tmp_path):
    assert export(shop, tmp_path / "out").exit_code == 0
    assert export(shop, tmp_path / "out", "rules", "my space.fresh", "O'Brien's <script>/..").exit_code == 0
    files = sorted(path.name for path in tmp_path.rglob("*.parquet"))
    assert files == ["O%27Brien%27s %3Cscript%3E%2F%2E%2E.parquet", "my space.fresh.parquet", "rules.parquet"]
    assert duckdb.read_parquet(str(tmp_path / "out" / files[1])).fetchall() == [(1, [3, 4], "5", "3, 4")]
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_nothing_but_an_earlier_export_is_overwritten(shop, tmp_path):
    duckdb.connect(tmp_path / "mine.duckdb").execute("CREATE TABLE kept AS SELECT 1").close()
    (tmp_path / "notes.csv").write_text("a\n1\n")
    (tmp_path / "link.duckdb").symlink_to(shop)
    export(shop, tmp_path / "out", "fresh")
    (tmp_path / "out" / "added.txt").write_text("mine")
    export(shop, tmp_path / "damaged", "fresh")
    (tmp_path / "damaged" / ".duckmine-export.json").write_text("{")
    export(shop, tmp_path / "grown.duckdb", "fresh")
    duckdb.connect(tmp_path / "grown.duckdb").execute("CREATE TABLE kept AS SELECT 1").close()
    before = contents(tmp_path)
    for target in (shop, shop.parent, tmp_path / "no" / "folder", *tmp_path.iterdir()):
        result = export(shop, target, "fresh")
        assert (result.exit_code, "choose another target" in result.output) == (1, True)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["bi.duckdb", "out"])
def test_a_failure_or_a_kill_leaves_the_previous_export(tmp_path, name):
    source, folder = tmp_path / "source.duckdb", tmp_path / "published"
    folder.mkdir()
    duckdb.connect(source).execute(
        "CREATE TABLE a AS SELECT 'x' AS x; CREATE VIEW b AS SELECT x::INT FROM query_table('a')"
    ).close()
    assert export(source, folder / name, "a").exit_code == 0
    before = contents(folder)
    failed = export(source, folder / name)
    assert (failed.exit_code, "b cannot be exported" in failed.output) == (1, True)
    assert export(source, folder / name, "absent").exit_code == 1
    assert contents(folder) == before
    killed = "import os; from duckmine.cli import main; os.fsync = lambda _: os._exit(9); main()"
    assert (
        subprocess.run(
            [sys.executable, "-c", killed, "export", source, folder / name, "a"], timeout=PATIENCE
        ).returncode
        == 9
    )
    assert before.items() <= contents(folder).items()
    assert export(source, folder / name, "a").exit_code == 0


@pytest.mark.parametrize(("name", "outcome"), [("bi", "view"), ("sales", "table")])
def test_a_schema_may_have_the_name_of_either_file(tmp_path, name, outcome):
    (tmp_path / "out").mkdir()
    source, target = tmp_path / "sales.duckdb", tmp_path / "out" / f"{name}.duckdb"
    script = "CREATE SCHEMA sales; CREATE TABLE sales.t AS SELECT 7 x; CREATE VIEW sales.v AS FROM t"
    duckdb.connect(tmp_path / "first.duckdb").execute(script).close()
    (tmp_path / "first.duckdb").rename(source)
    assert f"v: {outcome}" in export(source, target).output
    assert duckdb.connect(target).sql(f"FROM {name}.sales.v").fetchall() == [(7,)]


def test_parquet_keeps_every_digit_and_a_name_is_not_taken_for_a_type(tmp_path):
    row = "SELECT 10000000000000000000001::HUGEINT big, {'VARIANT': 1} part, ['TIME_NS']::ENUM('TIME_NS')[] tags"
    duckdb.connect(tmp_path / "source.duckdb").execute(f"CREATE TABLE t AS {row}").close()
    export(tmp_path / "source.duckdb", tmp_path / "out")
    rows = duckdb.read_parquet(str(tmp_path / "out" / "t.parquet")).fetchall()
    assert rows == [(10**22 + 1, {"VARIANT": 1}, ["TIME_NS"], "TIME_NS")]


@pytest.mark.parametrize(("read_only", "exit_code"), [(True, 0), (False, 1)])
def test_an_export_is_replaced_under_a_reader_but_not_under_a_writer(shop, tmp_path, read_only, exit_code):
    export(shop, tmp_path / "bi.duckdb", "fresh")
    with duckdb.connect(tmp_path / "bi.duckdb", read_only=read_only) as dashboard:
        command = [sys.executable, "-m", "duckmine", "export", shop, tmp_path / "bi.duckdb", "tree"]
        result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
        assert (result.returncode, "open for writing" in result.stderr) == (exit_code, not read_only)
        assert len(dashboard.sql("FROM fresh").fetchall()) == 40


def test_a_folder_that_takes_two_renames_is_put_back_if_the_second_fails(shop, tmp_path, monkeypatch):
    def rename(path, target):
        if path.name == "new":
            raise OSError("the drive is gone")
        os.rename(path, target)

    export(shop, tmp_path / "out", "fresh")
    monkeypatch.setattr(replacing, "_swap", lambda *paths: False)
    monkeypatch.setattr(Path, "rename", rename)
    with pytest.raises(OSError, match="the drive is gone"):
        publishing.export(shop, tmp_path / "out", ["tree"])
    assert [path.name for path in (tmp_path / "out").glob("*.parquet")] == ["fresh.parquet"]


def test_nested_schemas_keep_their_tables_apart(tmp_path):
    duckdb.connect(tmp_path / "source.duckdb").execute("""
        CREATE SCHEMA a; CREATE SCHEMA a.b; CREATE SCHEMA b;
        CREATE TABLE a.b.t AS SELECT 1 x; CREATE TABLE b.t AS SELECT 2 y; CREATE VIEW a.b.v AS FROM t, source.b.t other
    """).close()
    assert "a.b.v: view" in export(tmp_path / "source.duckdb", tmp_path / "bi.duckdb").output
    assert duckdb.connect(tmp_path / "bi.duckdb").sql('FROM "a.b".v').fetchall() == [(1, 2)]


def test_a_forest_that_would_be_slow_to_plan_is_stored_as_rows(tmp_path):
    duckmine.connect(tmp_path / "source.duckdb").execute("""
        CREATE TABLE t AS SELECT range x, hash(range) % 2 y FROM range(1000);
        CREATE TABLE m AS FROM train('t', 'x', 'y', 'classification_forest', {trees: 60});
        CREATE VIEW v AS FROM predict('t', 'm');
    """).close()
    result = export(tmp_path / "source.duckdb", tmp_path / "bi.duckdb")
    assert "v: table, from a view (the model is too large for SQL (over 2,000,000 characters))" in result.output


@pytest.mark.parametrize(("target", "delay"), [("out", 0), ("out", 0.3), ("out.duckdb", 0.3)])
def test_ctrl_c_ends_an_export_with_no_traceback_and_no_litter(tmp_path, target, delay):
    endless = "CREATE VIEW v AS SELECT sum(hash(range)), tokenize('a') FROM range(1_000_000_000_000)"
    with duckmine.connect(tmp_path / "source.duckdb") as con:
        con.execute(endless)
    _, errors = interrupted([*DUCKMINE, "export", "source.duckdb", target], tmp_path, ".out.*/new", delay=delay)
    assert errors.strip() == "Aborted!"
    assert [path.name for path in tmp_path.iterdir()] == ["source.duckdb"]


def test_views_with_lists_after_a_star_count_as_unchanged_until_they_are_changed(tmp_path):
    script = """
        CREATE TABLE t AS SELECT range a, a % 3 b, a % 5 c, a % 7 d, a % 2 e, 1 "f (", 2 g, b + c y FROM range(50);
        CREATE TABLE m AS FROM train('t', ['a', 'b', 'c', 'd'], 'y', 'linear_regression');
        CREATE VIEW live AS FROM predict('t', 'm');
        CREATE VIEW v AS SELECT * EXCLUDE (a, b, "f (") REPLACE (d - c AS c, ')' AS d) RENAME (e AS i, g AS j) FROM t;
    """
    source, target = source_of(tmp_path, script), tmp_path / "bi.duckdb"
    assert [export(source, target).exit_code for _ in range(3)] == [0, 0, 0]
    changed = script[script.index("CREATE VIEW v") :].replace("CREATE", "CREATE OR REPLACE").replace("d - c", "c - d")
    duckdb.connect(target).execute(changed).close()
    assert "the view v" in export(source, target).output


PRIVATE = """
CREATE TABLE people AS
    SELECT range AS id, 'secret-' || range AS ssn, range % 5 AS visits, 2 * visits AS y FROM range(20);
CREATE TABLE m AS FROM train('people', 'visits', 'y', 'linear_regression');
CREATE VIEW few AS SELECT id, visits FROM people;
CREATE VIEW risk AS SELECT id, round(prediction) AS prediction FROM predict('few', 'm');
"""


def source_of(tmp_path, script):
    duckmine.connect(tmp_path / "source.duckdb").execute(script).close()
    return tmp_path / "source.duckdb"


def test_a_view_whose_table_is_not_named_leaves_as_its_rows_alone(tmp_path):
    result = export(source_of(tmp_path, PRIVATE), tmp_path / "bi.duckdb", "risk")
    assert result.output.startswith("risk: table, from a view (to keep it live, also name people,")
    assert b"secret" not in (tmp_path / "bi.duckdb").read_bytes()
    with duckdb.connect(tmp_path / "bi.duckdb") as con:
        assert con.sql("SHOW TABLES").fetchall() == [("risk",)]
        assert con.sql("FROM risk WHERE id = 3").fetchall() == [(3, 6)]


def test_a_view_whose_table_is_named_stays_live_without_the_views_between(tmp_path):
    result = export(source_of(tmp_path, PRIVATE), tmp_path / "bi.duckdb", "risk", "people")
    assert result.output == "people: table\nrisk: live view, scoring in plain SQL\n"
    with duckdb.connect(tmp_path / "bi.duckdb") as con:
        assert con.sql("SHOW TABLES").fetchall() == [("people",), ("risk",)]
        assert con.execute("INSERT INTO people VALUES (99, '', 50, 0); FROM risk WHERE id = 99").fetchall() == [
            (99, 100)
        ]


@pytest.mark.parametrize(
    "change",
    [
        "INSERT INTO people VALUES (99, '', 50, 0)",
        "UPDATE people SET visits = 9 WHERE id = 3",
        "ALTER TABLE people ADD note VARCHAR",
        "CREATE MACRO twice(x) AS 2 * x",
        "CREATE OR REPLACE VIEW few AS SELECT 1",
        "COMMENT ON COLUMN people.id IS 'mine'",
        "CREATE SEQUENCE mine",
        "CREATE TYPE mood AS ENUM ('ok')",
    ],
)
@pytest.mark.parametrize("has_digests", [True, False])
@pytest.mark.slow
def test_a_changed_export_is_replaced_only_by_force(tmp_path, change, has_digests):
    source, target = source_of(tmp_path, PRIVATE), tmp_path / "bi.duckdb"

    def earlier_export():
        if has_digests:
            assert export(source, target).exit_code == 0
        else:
            target.write_bytes(gzip.decompress(RELEASED_EXPORT.read_bytes()))

    earlier_export()
    with duckdb.connect(target) as reader:
        assert reader.sql("FROM risk WHERE id = 3").fetchall() == [(3, 6)]
    assert export(source, target).exit_code == 0
    earlier_export()
    duckdb.connect(target).execute(change).close()
    before, refused = target.read_bytes(), export(source, target)
    assert (refused.exit_code, "pass --force" in refused.output, target.read_bytes()) == (1, True, before)
    assert export(source, target, "--force").exit_code == export(source, target).exit_code == 0


def test_a_changed_parquet_file_is_replaced_only_by_force(tmp_path):
    source, target = source_of(tmp_path, PRIVATE), tmp_path / "out"
    assert export(source, target).exit_code == 0
    duckdb.sql("SELECT 1").write_parquet(str(target / "people.parquet"))
    assert "in people.parquet; pass --force" in export(source, target).output
    assert export(source, target, "--force").exit_code == 0


def test_force_replaces_nothing_but_an_export(tmp_path):
    source = source_of(tmp_path, PRIVATE)
    duckdb.connect(tmp_path / "mine.duckdb").execute("CREATE TABLE kept AS SELECT 1").close()
    assert (
        export(source, tmp_path / "mine.duckdb", "--force").exit_code
        == export(source, tmp_path, "--force").exit_code
        == 1
    )


def test_names_that_differ_in_a_letter_beyond_ascii_both_leave(tmp_path):
    source = source_of(tmp_path, 'CREATE TABLE "Üb" AS SELECT 1; CREATE TABLE "üb" AS SELECT 2')
    assert export(source, tmp_path / "bi.duckdb").exit_code == 0
    assert duckdb.connect(tmp_path / "bi.duckdb").sql('FROM "Üb", "üb"').fetchall() == [(1, 2)]


@pytest.mark.parametrize(
    "query",
    [
        "SELECT row(*COLUMNS(*))::VARCHAR FROM t",
        "SELECT to_json(t) FROM t",
        "SELECT row(*COLUMNS('i'))::VARCHAR FROM whole",
    ],
)
def test_a_view_does_not_see_the_text_columns_that_its_tables_gain(tmp_path, query):
    script = f"CREATE TABLE t AS SELECT 1 id, ['a'] items; CREATE VIEW whole AS FROM t; CREATE VIEW v(x) AS {query}"
    source = source_of(tmp_path, script)
    assert "v: view" in export(source, tmp_path / "bi.duckdb").output
    with duckdb.connect(tmp_path / "bi.duckdb") as bare, duckdb.connect(source) as original:
        assert bare.sql("FROM v").fetchall() == original.sql("FROM v").fetchall()


@pytest.mark.parametrize("target", ["bi.duckdb", "folder"])
def test_the_levels_of_an_enum_stay_behind_with_their_rows(tmp_path, target):
    script = """
        CREATE TABLE staff AS SELECT team, [team] AS teams, {"ENUM('a')": team} AS held
        FROM unnest(['sales', 'secret''s, )']::ENUM('sales', 'secret''s, )')[]) u(team);
        CREATE VIEW shown AS FROM staff WHERE team = 'sales'"""
    assert export(source_of(tmp_path, script), tmp_path / target, "shown").exit_code == 0
    file = tmp_path / target / "shown.parquet" if target == "folder" else tmp_path / target
    assert b"secret" not in file.read_bytes()
    rows = duckdb.sql(f"FROM '{file}'") if target == "folder" else duckdb.connect(file).table("shown")
    assert rows.fetchall() == [("sales", ["sales"], {"ENUM('a')": "sales"}, "sales")]


@pytest.mark.parametrize(
    "value",
    ["[{}]", "{{a: {}}}", "{{HUGEINT: [{{b: {}}}]}}", "MAP {{'k': {}}}", "[{}]::HUGEINT[1]", "union_value(a := {})"],
)
@pytest.mark.parametrize("integer", ["HUGEINT", "UHUGEINT"])
def test_parquet_keeps_every_digit_at_any_depth(tmp_path, value, integer):
    with duckdb.connect(tmp_path / "sums.duckdb") as con:
        con.execute(f"CREATE TABLE sums AS SELECT {value.format(f'9007199254740993::{integer}')} AS total")
    assert CliRunner().invoke(main, ["export", str(tmp_path / "sums.duckdb"), str(tmp_path / "out")]).exit_code == 0
    ((total,),) = duckdb.sql(f"SELECT total::VARCHAR FROM '{tmp_path}/out/sums.parquet'").fetchall()
    assert "9007199254740993" in total

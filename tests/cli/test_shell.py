import re
import sys

import duckdb
import pytest
from huggingface_hub.constants import HF_HUB_CACHE
from shell_support import DUCKMINE, ON_WINDOWS, PLAIN, PROBES, SHELL, STOCK, lines, run

import duckmine
from duckmine.plan.sql import literal

CALL = "SELECT count(*) > 0 FROM duckmine_demo('customers')"
POINTS = "CREATE TABLE points AS SELECT unnest([0, 1, 2, 100, 101]) AS x"
CLUSTERS = "SELECT string_agg(cluster, '' ORDER BY x) FROM kmeans('points', 'x', k := 2)"


def store_examples(examples):
    return "".join(f"CREATE TABLE result_{name} AS {example};\n" for name, example in examples.items())


def rounded_rows(con, table):
    def rounded(number):
        return f"{float(number[0]):.9g}"

    rows = con.sql(f"SELECT COLUMNS(*)::VARCHAR FROM {table}").fetchall()
    return con.sql(f"DESCRIBE {table}").fetchall(), sorted(re.sub(r"\d+\.\d{10,}", rounded, str(row)) for row in rows)


@pytest.mark.slow
def test_every_example_gives_the_same_in_the_shell_as_in_python(con, tmp_path):
    examples = dict(con.sql("SELECT name, example FROM duckmine_functions()").fetchall())
    con.execute(store_examples(examples))
    models = {"HF_HUB_CACHE": HF_HUB_CACHE}  # where Python has just put the model of `embed`
    assert lines([*SHELL, "shell.db"], tmp_path, store_examples(examples), **models) == []
    con.execute(f"ATTACH {literal(str(tmp_path / 'shell.db'))} AS shell")
    differing = [
        name
        for name in examples
        if rounded_rows(con, f"memory.result_{name}") != rounded_rows(con, f"shell.result_{name}")
    ]
    assert differing == []


def test_many_threads_and_batches_keep_each_answer_on_its_row(tmp_path):
    script = """
        SET threads = 4;
        CREATE TABLE t AS SELECT range AS id, (range % 3 = 0)::INT * 100 + range % 7 AS x FROM range(600_000);
        SELECT count(*) FROM kmeans('t', 'x', k := 2) WHERE cluster = 1 + (id % 3 = 0)::INT;
        SELECT count(*) FROM t WHERE tokenize('Größe w' || id) = ['größe', 'w' || id];
        SELECT tokenize(text, stem := stem) FROM (VALUES ('cats', true), ('cats', false), (NULL, true)) v(text, stem);
    """
    assert lines([*SHELL, *PLAIN], tmp_path, script) == ["600000", "600000", "[cat]", "[cats]", "NULL"]


def test_files_are_left_clean_and_work_read_only_under_awkward_paths(tmp_path):
    home = tmp_path / ("o'brien größe home" if ON_WINDOWS else """o'brien "größe" home""")
    home.mkdir()
    file = home / "my data.db"
    view = f"CREATE VIEW stored AS {CLUSTERS}"
    assert lines([*SHELL, file.name, *PLAIN, "-c", f"{POINTS}; {view}; FROM stored"], home) == ["11122"]
    assert [path.name for path in home.glob("my*")] == [file.name]
    with duckdb.connect(file) as con:
        assert con.sql("FROM duckdb_functions() WHERE NOT internal").fetchall() == []
        assert con.sql("SHOW TABLES").fetchall() == [("points",), ("stored",)]
    before = file.read_bytes()
    assert lines([*SHELL, "-readonly", file.name, *PLAIN, "FROM stored"], home) == ["11122"]
    assert file.read_bytes() == before


def test_a_view_stored_from_python_works_in_a_file_called_duckmine(tmp_path):
    with duckmine.connect(tmp_path / "duckmine.duckdb") as con:
        con.execute(f"{POINTS}; CREATE VIEW stored AS {CLUSTERS}")
    script = f"FROM stored; {CALL.replace('FROM ', 'FROM duckmine_extension.')};"
    assert lines([*SHELL, "duckmine.duckdb", *PLAIN], tmp_path, script) == ["11122", "true"]
    with duckdb.connect(tmp_path / "duckmine.duckdb") as con:
        assert con.sql("FROM duckdb_functions() WHERE NOT internal").fetchall() == []


def test_functions_outlast_use_and_one_command_restores_them_after_open(tmp_path):
    (path,) = lines([*DUCKMINE, "extension", "--sql"], tmp_path)
    script = f"""
        ATTACH 'attached.db'; USE attached; {POINTS}; {CLUSTERS};\n.open other.db\n.read '{path}'
        {POINTS}; {CLUSTERS};
    """
    assert lines([*SHELL, "first.db", *PLAIN], tmp_path, script) == ["11122", "11122"]
    assert list(tmp_path.glob("*.wal")) == []


@pytest.mark.parametrize(
    ("arguments", "stdin"),
    [
        (["-c", "SELECT 1 AS a", "-json", "-c", "SELECT NULL AS b"], ""),
        (["-cmd", "CREATE TABLE t AS SELECT 1", "-echo"], "FROM t;\n.tables\n.databases\nSHOW DATABASES;"),
        ([], "SELECT oops;\nSELECT 2;"),
        (["-bail"], "SELECT oops;\nSELECT 2;"),
        ([":memory:", "-- a=b\nSELECT 3"], ""),
        (["-init", "init.sql"], "SELECT NULL;\n.exit 7"),
        (["-init", "absent.sql"], "SELECT 1;"),
        (["-no-init", "-f", "init.sql"], ""),
        (["-version"], ""),
        (["-unknown"], ""),
    ],
)
def test_flags_stdin_init_files_and_exit_codes_are_the_stock_shells(tmp_path, arguments, stdin):
    (tmp_path / ".duckdbrc").write_text(".mode line\n.changes on\nSET enable_external_access = false;\n")
    (tmp_path / "init.sql").write_text(".nullvalue nothing\nSELECT 'init';\n")
    ours, stock = (run([*command, *arguments], tmp_path, stdin) for command in (SHELL, STOCK))
    assert (ours.returncode, ours.stdout) == (stock.returncode, stock.stdout)
    assert stock.stderr or not ours.stderr


@pytest.mark.parametrize(("flags", "allowed"), [([], "false"), (["-unsigned"], "true")])
def test_other_unsigned_extensions_load_only_on_request(tmp_path, flags, allowed):
    script = f"SELECT current_setting('allow_unsigned_extensions'); {CALL}"
    assert lines([*SHELL, *flags, *PLAIN, "-c", script], tmp_path) == [allowed, "true"]


def test_the_init_file_can_call_functions(tmp_path):
    home = tmp_path / "Zoë Müller"
    home.mkdir()
    (home / ".duckdbrc").write_text(f".mode csv\n.headers off\n{CALL};")
    assert lines(SHELL, home) == ["true"]


def test_errors_are_one_sentence_and_the_shell_goes_on(tmp_path):
    script = f"""{POINTS};
        FROM broken('points', 'x');
        FROM kmeans('points', 'y', k := 2);
        SELECT __duckmine_collect(NULL, 1);
        SELECT __duckmine_check(text) FROM (VALUES (NULL), (NULL)) v(text);
        {CLUSTERS};
    """
    done = run([*SHELL, *PLAIN], tmp_path, script, **PROBES)
    assert (done.returncode, done.stdout.split()) == (1, ["NULL", "NULL", "11122"])
    assert "broken: internal error, please report it (ZeroDivisionError" in done.stderr
    assert "kmeans: features names the column 'y'" in done.stderr
    assert "Traceback" not in done.stderr


def test_starting_and_planning_import_no_array_library(tmp_path):
    done = run([*SHELL, "-c", "FROM duckmine_functions()"], tmp_path, PYTHONPROFILEIMPORTTIME="1")
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "duckmine.hosts.chunks" in imported
    assert not imported & {"duckdb", "numba", "numpy", "pyarrow"}


@pytest.mark.skipif(sys.platform != "linux", reason="reads resident memory from /proc")
def test_memory_stays_flat_over_ten_thousand_batches(tmp_path):
    # Each batch is 16 kB on its way to Python and again on its way back.
    batches = "SELECT count(__duckmine_first_of_key(range)) FROM range(2048 * {});"
    resident = ".shell cut -d ' ' -f 2 /proc/$PPID/statm"
    script = "\n".join(["SET threads = 1;", batches.format(500), resident, batches.format(10_000), resident])
    before, after = (int(line) * 4096 for line in lines([*SHELL, "-csv", "-cmd", ".mode trash"], tmp_path, script))
    assert after - before < 2e6


def test_a_missing_loader_or_libpython_is_named(tmp_path):
    def shell_after(statement):
        return run([sys.executable, "-c", f"{statement}\nfrom duckmine.cli import main\nmain(['shell'])"], tmp_path)

    no_loader = shell_after("from duckmine.hosts import extension_file as e; e._LOADER = e._LOADER.with_name('gone')")
    no_library = shell_after("import find_libpython; find_libpython.find_libpython = lambda: None")
    assert no_loader.returncode == no_library.returncode == 1
    assert "install duckmine again" in no_loader.stderr
    assert "need libpython" in no_library.stderr
    assert len((no_loader.stderr + no_library.stderr).splitlines()) == 2

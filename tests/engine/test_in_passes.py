"""With a low memory_limit, rows wait on disk and answers come back in pages. The answers must not change."""

import struct
import subprocess
import sys
import tempfile

import duckdb
import numpy as np
import pytest

import duckmine
from duckmine.engine import answering, piles, query_state, rows, spilling, whole_steps

WIDE = "['x', 'y', 'v']"
IN_PASSES = [
    f"kmeans('t', {WIDE}, 4, max_iter := 8)",
    f"kmeans('t', {WIDE}, 3, standardize := true, metric := 'cosine', max_iter := 5, seed := 3)",
    f"kmeans('t', {WIDE}, init := 'start', max_iter := 3)",
    f"kmeans('t', {WIDE}, init := [{[1] * 22}, {[3] * 22}], standardize := true, max_iter := 3)",
    "kmeans('t', ['x', 'v', 'words'], 3, max_iter := 3)",
    f"kmeans('t', {WIDE}, 3, by := 'uneven', standardize := true, max_iter := 3)",
]
IN_PILES = [
    f"kmeans('t', {WIDE}, 2, by := 'even', restarts := 1, max_iter := 3)",
    f"kmeans_steps('t', {WIDE}, init := 'start', by := 'even', max_iter := 1)",
]


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Some rows have gaps, a whole run of them too. In `uneven`, one group holds most rows and one a single row."""
    with duckmine.connect(tmp_path_factory.mktemp("passes") / "points.duckdb") as con:
        con.execute("""
            SET threads = 2;
            CREATE TABLE t AS
            SELECT range::INTEGER AS id, (hash(id) % 7)::DOUBLE AS x,
                   if(id % 97 = 0 OR id BETWEEN 20000 AND 30000, NULL, hash(id, 1) % 1000 / 100) AS y,
                   list_transform(range(20), lambda i: (hash(id, i) % 3 + id % 3)::TINYINT) AS v,
                   MAP {'w' || id // 20000: 1, 'never': 0} AS words,
                   CASE WHEN y IS NULL THEN 'unused' WHEN id % 5 > 0 THEN 's' || id // 40000 END AS start,
                   nullif(id % 20, 3) AS even, if(id = 1, 9, least(id % 20, 2)) AS uneven
            FROM range(100000);
            CHECKPOINT""")
        yield con


def spy(monkeypatch, module, name):
    calls, original = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *given: calls.append(name) or original(*given))
    return calls


def answer(con, call, memory_limit):
    con.execute(f"SET memory_limit = '{memory_limit}'")
    columns = "* REPLACE (round(sse, 4) AS sse)" if "steps" in call else "COLUMNS('id|cluster|distance')"
    return con.sql(f"SELECT {columns} FROM {call}").to_arrow_table()


@pytest.mark.parametrize("call", IN_PASSES + IN_PILES)
def test_the_answer_is_the_one_in_memory(large, monkeypatch, call):
    passes, pages = spy(monkeypatch, answering, "read_in_parts"), spy(monkeypatch, whole_steps, "SpillFile")
    whole = answer(large, call, "2GB")
    assert not passes + pages
    assert answer(large, call, "48MB").equals(whole)
    assert pages
    assert bool(passes) == (call in IN_PASSES)


def test_a_pile_of_unusually_large_rows_is_split_again(large, monkeypatch):
    uneven = """WITH t AS (SELECT range::INTEGER AS id, range // 500 AS g, range % 7 AS x,
                           list_transform(range(if(id < 12000, 60, 1)), lambda i: 'w' || (i + x)) AS words
                           FROM range(100000))
                SELECT id, cluster, centroid_distance FROM kmeans('t', ['x', 'words'], 1, by := 'g')"""
    whole = large.execute("SET memory_limit = '2GB'").sql(uneven).fetchall()
    for module in (piles, rows):  # a limit as low as this would starve DuckDB itself
        monkeypatch.setattr(module, "WORKING_COPIES", 400)
    plans = spy(monkeypatch, piles, "_plan_piles")
    assert large.sql(uneven).fetchall() == whole
    assert len(plans) > 1


def test_pages_that_a_limit_abandons_are_dropped_by_the_next_call(large):
    large.execute("SET memory_limit = '48MB'")
    before = set(query_state._states)
    assert large.sql(f"SELECT id FROM {IN_PILES[0]} LIMIT 3").fetchall() == [(0,), (1,), (2,)]
    assert len(large.sql("WITH few AS (FROM t LIMIT 9) FROM kmeans('few', ['x'], 2)").fetchall()) == 9
    assert set(query_state._states) <= before


def test_a_large_result_keeps_its_order_on_many_threads_and_while_it_waits_on_disk(con):
    con.execute("SET threads = 4; CREATE TABLE line AS SELECT range AS id, range AS x FROM range(2000)")
    pairs, expected = "SELECT a, b FROM distances('line', 'x', 'id')", np.triu_indices(2000, 1)
    con.execute(f"CREATE TABLE pairs AS {pairs}")
    assert np.array_equal(list(con.table("pairs").fetchnumpy().values()), expected)

    before = set(query_state._states)
    assert con.sql(f"{pairs} LIMIT 2").fetchall() == [(0, 1), (0, 2)]
    batches = con.execute("SET threads = 1").sql(pairs).to_arrow_reader(2048)
    seen = [next(batches)]
    (waiting,) = (query_state._states[key] for key in set(query_state._states) - before)
    waiting.put_away()
    assert not waiting.takes_memory
    assert np.array_equal(np.concatenate([batch["b"] for batch in [*seen, *batches]]), expected[1])
    assert set(query_state._states) <= before


@pytest.mark.parametrize("call", [f"lof_score('t', {WIDE})", f"kmeans_steps('t', {WIDE}, 2, by := 'uneven')"])
def test_a_method_that_needs_all_rows_is_refused(large, call):
    with pytest.raises(duckdb.Error, match=r"rows at once would need \d+ MB, over the memory_limit of 48 MB"):
        answer(large, call, "48MB")


STREAMED = """WITH rows AS (SELECT range % 7 AS x, range % 3 AS x2 FROM range(400000))
              SELECT count(*) FROM train('rows', ['x', 'x2'], method := 'kmeans', options := {k: 2})"""


def test_rows_spill_to_the_temp_directory(con, tmp_path, monkeypatch):
    assert con.sql(STREAMED).fetchall() == [(1,)]  # numba makes such files too, when a kernel is first imported
    folders, make = set(), tempfile.TemporaryFile
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda dir, **more: folders.add(dir) or make(dir=dir, **more))
    con.execute(f"SET temp_directory = '{tmp_path}'; SET memory_limit = '20MB'; SET threads = 1")
    assert con.sql(STREAMED).fetchall() == [(1,)]
    assert folders == {tmp_path}
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("directory", "message"), [("", "spilling is off"), (__file__, "cannot spill to")])
def test_rows_that_cannot_spill_are_refused(con, directory, message):
    con.execute(f"SET temp_directory = '{directory}'; SET threads = 1")
    assert con.sql(STREAMED).fetchall() == [(1,)]
    with pytest.raises(duckdb.InvalidInputException, match=f"train: .*{message}"):
        con.execute("SET memory_limit = '20MB'").sql(STREAMED).fetchall()


def test_a_source_that_pauses_needs_no_folder_to_spill_to(new_con, monkeypatch):
    def pause(row):
        if row == 4500:
            query_state._sweep()
        return row

    monkeypatch.setattr(query_state, "IDLE_SECONDS", -1)
    new_con.create_function("pause", pause, ["BIGINT"], "BIGINT", side_effects=True)
    new_con.execute("SET threads = 1; SET temp_directory = '/proc/unwritable'")
    new_con.execute("CREATE VIEW slow AS SELECT pause(range) AS x, 2 * range AS y FROM range(5000)")
    assert new_con.sql("SELECT training_rows FROM train('slow', 'x', 'y', 'linear_regression')").fetchall() == [(5000,)]


FULL_DISK = """
import os, resource, signal, sys, duckdb, duckmine
con = duckmine.connect(config={'threads': 2, 'temp_directory': sys.argv[1]})
con.execute("SET enable_progress_bar = false; CREATE VIEW t AS SELECT range AS x, range % 7 AS y FROM range(1_000_000)")
query = "SELECT training_rows FROM train('t', ['x', 'y'], method := 'kmeans', options := {k: 2, restarts: 1})"
con.execute("SET memory_limit = '30MB';" + query).fetchall()
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
for megabytes in (1, 17):  # the rows take 16, and their encoding more
    resource.setrlimit(resource.RLIMIT_FSIZE, (megabytes * 10**6, -1))
    try:
        con.execute(query).fetchall()
    except duckdb.Error as error:
        print(str(error).removeprefix('Invalid Input Error: ').replace(sys.argv[1], 'FOLDER'))
    files = [os.path.realpath(f'/proc/self/fd/{fd}') for fd in os.listdir('/proc/self/fd')]
    print([file for file in files if sys.argv[1] in file])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_full_disk_gives_one_sentence_and_is_freed(tmp_path):
    done = subprocess.run([sys.executable, "-c", FULL_DISK, tmp_path], capture_output=True, text=True, timeout=900)
    full = "train: cannot spill to 'FOLDER' (File too large); make room, or set another temp_directory."
    assert (done.stdout.splitlines(), done.stderr) == ([full, "[]"] * 2, "")


@pytest.mark.parametrize("is_encrypted", [False, True])
def test_spill_files_are_encrypted_if_duckdbs_are(new_con, tmp_path, monkeypatch, is_encrypted):
    written, write = [], spilling.SpillFile._write_whole
    monkeypatch.setattr(
        spilling.SpillFile, "_write_whole", lambda *given: written.append(bytes(given[1])) or write(*given)
    )
    new_con.execute(f"""
        SET temp_directory = '{tmp_path}'; SET temp_file_encryption = {is_encrypted}; SET memory_limit = '30MB';
        CREATE VIEW t AS SELECT range % 1000 AS x, 1234.5 + 2 * x AS y FROM range(1_000_000)""")
    query = "WITH m AS (FROM train('t', 'x', 'y', 'linear_regression')) SELECT estimate FROM coefficients('m')"
    assert [estimate for (estimate,) in new_con.sql(query).fetchall()] == pytest.approx([1234.5, 2])
    assert written and any(struct.pack("d", 1234.5) in piece for piece in written) != is_encrypted


def test_nothing_spills_where_duckdb_may_not_write(new_con):
    new_con.execute("""
        SET memory_limit = '30MB'; SET disabled_filesystems = 'LocalFileSystem';
        CREATE VIEW t AS SELECT range % 1000 AS x, 2 * x AS y FROM range(1_000_000)""")
    with pytest.raises(duckdb.Error, match="spilling is off"):
        new_con.sql("FROM train('t', 'x', 'y', 'linear_regression')").fetchall()

"""On two worker processes, functions of Parquet files give the answers of one machine."""

import gc
import os
import socket
import subprocess
import sys
import time
from dataclasses import replace

import cloudpickle
import distributed
import duckdb
import psutil
import pytest
from shell_support import PATIENCE

import duckmine
from duckmine.engine import piles, query_state
from duckmine.engine.remote import dask_parts, files
from duckmine.models.methods.regression import MOST_COEFFICIENTS
from duckmine.runtime.job import checkpoint, interrupt

pytestmark = pytest.mark.slow

FILES = "'rows/*/*.parquet'"
KMEANS = f"SELECT id, part, cluster, centroid_distance FROM kmeans({FILES}, ['x', 'y'], 3, max_iter := 3)"
ITEMSETS = f"FROM itemsets({FILES}, 'item', 'basket', 0.01) ORDER BY ALL"
DISTRIBUTED = [
    KMEANS,
    KMEANS + " LIMIT 3",
    "FROM kmeans('rows/part=2/data_0.parquet', ['x', 'y', 'day'], init := 'shop', standardize := true, max_iter := 2)",
    f"FROM kmeans({FILES}, ['x', 'y'], 2, by := ['shop', 'day'], restarts := 1)",
    f"SELECT * EXCLUDE (sse) FROM kmeans_steps({FILES}, ['x', 'y'], 2, id := 'id', by := 'part', max_iter := 1)",
    f"SELECT id, centroid_distance FROM kmeans({FILES}, 'y', 1, by := ['signed', 'days'])",
    f"FROM predict({FILES}, 'model', by := 'shop')",
    f"SELECT integers FROM train({FILES}, ['x', 'shop', 'day'], 'y', options := {{rounds: 3}})",
    f"FROM lof_score({FILES}, ['x', 'y'], reference := 'rows/part=2/data_0.parquet')",
    f"FROM iforest_score({FILES}, ['x', 'shop'], reference := 'rows/part=2/data_0.parquet', by := 'day', trees := 9)",
    f"FROM neighbors({FILES}, 'x', id := 'id', k := 1, reference := 'rows/part=2/data_0.parquet', by := 'shop')",
    f"FROM sentiment({FILES}, 'body')",
    f"FROM terms({FILES}, 'body')",
    f"FROM terms({FILES}, 'body', by := 'shop')",
    f"FROM dtm({FILES}, 'body', 'id', weight := 'tfidf', by := 'part') ORDER BY ALL",
    f"FROM vectorize({FILES}, 'body', min_docs := 2, by := 'shop')",
    ITEMSETS,
    f"FROM itemsets({FILES}, 'item', 'basket', min_count := 2, kind := 'closed', by := 'shop') ORDER BY ALL",
    f"FROM itemsets({FILES}, 'body', 'item', min_support := 0.9, by := 'day') ORDER BY ALL",
    f"FROM itemsets({FILES}, 'days', kind := 'maximal') ORDER BY ALL",
    f"FROM itemsets({FILES}, ['shop', 'body'], min_support := 1) ORDER BY ALL",
    f"FROM assoc_rules({FILES}, 'item', 'basket', min_confidence := 0.1, consequent := 1) ORDER BY ALL",
]
LOCAL = [
    f"SELECT options FROM tune({FILES}, 'x', 'y', grid := {{rounds: [1, 2]}}, folds := 2)",
    "WITH copy AS (FROM 'rows/*/*.parquet') FROM terms('copy', 'body')",
    f"""WITH "rows/*/*.parquet" AS (SELECT 'other words' AS body) FROM terms({FILES}, 'body')""",
    f"FROM kmeans_steps({FILES}, ['x', 'y'], 2, max_iter := 1) SELECT size",
    f"SELECT classes FROM train({FILES}, ['x'], 'shop', 'naive_bayes', preprocess := {{impute: 'median'}})",
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Each basket has rows in several files, whose names sort differently as numbers and as text."""
    path = tmp_path_factory.mktemp("files")
    duckdb.connect().execute(f"""
        COPY (
            SELECT range AS id, [2, 10, 1][1 + id % 3] AS part, nullif(hash(id) % 50, 0) / 7 AS x, id % 11 AS y,
                   ['0', '-0', 'nan', '-nan'][1 + id % 4]::DOUBLE AS signed,
                   ['north', 'south', NULL][1 + id // 7 % 3] AS shop, DATE '2020-01-01' + (id % 5)::INTEGER AS day,
                   'b' || id % 2999 AS basket, (20 ^ (hash(id, 1) / 2 ^ 64))::INTEGER AS item,
                   [day, day + (id % 3)::INTEGER] AS days, nullif(['good day', 'not good', ''][1 + id % 4], '') AS body
            FROM range(12000)
        ) TO '{path}/rows' (FORMAT parquet, PARTITION_BY part)""")
    return path


@pytest.fixture
def con(con, folder, monkeypatch):
    """The workers stay in another directory, so the paths are relative to the client's alone."""
    monkeypatch.chdir(folder)
    monkeypatch.setattr(files, "_PIECE_ROWS", 3000)
    return con.execute(f"CREATE TABLE model AS FROM train({FILES}, ['x'], 'day', 'naive_bayes', by := 'shop')")


@pytest.fixture
def spread(con, client):
    return duckmine.register(con.cursor(), cluster=client)


def tasks_done(client):
    return client.run(lambda dask_worker: dask_worker.state.executed_count)


def wait_until_empty(client):
    deadline = time.monotonic() + 60
    while any(client.run(lambda dask_worker: len(dask_worker.state.tasks)).values()):
        assert time.monotonic() < deadline
        time.sleep(0.02)


def before_gather(monkeypatch, number, action):
    """Run `action(futures)` when the client is about to wait for that time."""
    gather, calls = dask_parts.Session.gather, []

    def counted(session, futures):
        calls.append(None)
        if len(calls) == number:
            action(futures)
        return gather(session, futures)

    monkeypatch.setattr(dask_parts.Session, "gather", counted)


@pytest.mark.parametrize("query", DISTRIBUTED)
def test_workers_give_the_answer_of_one_machine(con, spread, client, monkeypatch, query):
    expected, before, sent = con.sql(query).fetchall(), tasks_done(client), []
    add = query_state.QueryState.add
    monkeypatch.setattr(query_state.QueryState, "add", lambda *given: sent.append(len(given[1])) or add(*given))
    assert list(map(repr, spread.sql(query).fetchall())) == list(map(repr, expected))  # NaN equals itself as text
    assert sum(tasks_done(client).values()) > sum(before.values())
    assert sum(sent) <= 6 + 2, "only the list of files, and each distinct text item, reaches Python"
    wait_until_empty(client)


@pytest.mark.parametrize(
    "arguments",
    [
        "['x', 'shop', 'part'], 'y', 'linear_regression', preprocess := {impute: 'mean'}",
        "['x', 'body'], 'shop', 'naive_bayes', preprocess := {text: 'body'}",
        "['x', 'y'], method := 'kmeans', options := {k: 3, max_iter: 2}",
    ],
)
def test_every_worker_helps_to_train_the_model_of_one_machine(con, spread, client, arguments):
    query = f"""WITH trained AS (FROM train({FILES}, {arguments})), rows AS (FROM {FILES})
                SELECT coalesce(probabilities['north'], try_cast(prediction AS DOUBLE), -1)
                FROM predict('rows', 'trained')"""
    before = tasks_done(client)
    assert spread.sql(query).fetchall() == [pytest.approx(row, rel=1e-9) for row in con.sql(query).fetchall()]
    assert all(count > before[worker] for worker, count in tasks_done(client).items())


def test_a_regression_too_wide_for_passes_is_fitted_on_the_client_if_it_fits(con, spread, monkeypatch):
    call = f"train({FILES}, ['x', 'basket', 'part', 'item'], 'y', 'linear_regression', {{l2: 1}})"
    query = f"WITH trained AS (FROM {call}) SELECT term, estimate FROM coefficients('trained')"
    expected = dict(con.sql(query).fetchall())
    assert len(expected) - 1 > MOST_COEFFICIENTS
    assert dict(spread.sql(query).fetchall()) == pytest.approx(expected, rel=1e-9)
    monkeypatch.setattr(piles, "fit_in", lambda *_: False)
    with pytest.raises(duckdb.Error, match="train: a fit of over 3,000 coefficients needs all rows at once"):
        spread.sql(query).fetchall()


@pytest.mark.parametrize("query", LOCAL)
def test_other_sources_and_functions_run_locally(con, spread, client, query):
    before = tasks_done(client)
    assert spread.sql(query).fetchall() == con.sql(query).fetchall()
    assert tasks_done(client) == before


def test_a_group_too_large_for_a_worker_goes_in_passes(con, spread, monkeypatch):
    start = dask_parts.Session.__init__

    def with_little_memory(session, call):
        start(session, call)
        session.job = replace(session.job, memory_limit=300_000)

    monkeypatch.setattr(dask_parts.Session, "__init__", with_little_memory)
    query = f"SELECT id, centroid_distance FROM kmeans({FILES}, ['x', 'y'], 2, by := 'part', max_iter := 1)"
    assert spread.sql(query).fetchall() == con.sql(query).fetchall()
    with pytest.raises(duckdb.Error, match="lof_score: holding 4,000 rows at once would need"):
        spread.sql(f"FROM lof_score({FILES}, ['x', 'y'], by := 'part')").fetchall()


@pytest.mark.parametrize(
    "call",
    [
        "kmeans('odd.parquet', ['endless'], 2)",
        "kmeans('odd.parquet', ['id'], 20)",
        "itemsets('odd.parquet', 'endless', 'id')",
        "itemsets('odd.parquet', 'items', max_results := 5)",
    ],
)
def test_errors_are_the_same_sentence(con, spread, client, call):
    con.execute("COPY (SELECT range AS id, 1 / id AS endless, range(9) AS items FROM range(9)) TO 'odd.parquet'")
    with pytest.raises(duckdb.Error) as local:
        con.sql(f"FROM {call}").fetchall()
    with pytest.raises(duckdb.Error) as remote:
        spread.sql(f"FROM {call}").fetchall()
    assert str(remote.value) == str(local.value)
    wait_until_empty(client)


def test_a_query_outlives_the_variable_of_its_connection(con, client):
    query = duckmine.connect(cluster=client).sql(KMEANS)
    gc.collect()
    assert query.fetchall() == con.sql(KMEANS).fetchall()


def test_a_file_without_rows_gives_none(con, spread):
    con.execute(f"COPY (FROM {FILES} LIMIT 0) TO 'empty.parquet'")
    for call in [
        "kmeans('empty.parquet', 'x', 2)",
        "itemsets('empty.parquet', 'days')",
        "terms('empty.parquet', 'body')",
    ]:
        assert spread.sql(f"FROM {call}").fetchall() == []


def test_workers_read_nothing_for_a_connection_that_may_not(con, spread, client, folder):
    expected, before = con.sql(KMEANS).fetchall(), tasks_done(client)
    con.execute(f"COPY (FROM {FILES}) TO 'secret.parquet'; SET allowed_directories = ['{folder}/rows']")
    con.execute("SET enable_external_access = false")
    assert spread.sql(KMEANS).fetchall() == expected
    with pytest.raises(duckdb.PermissionException):
        spread.sql("FROM terms('secret.parquet', 'body')").fetchall()
    assert tasks_done(client) == before


def test_a_worker_refuses_a_file_that_is_not_the_one_listed(con, spread, monkeypatch):
    con.execute(f"COPY (FROM {FILES}) TO 'changing.parquet'")
    pieces = files._pieces

    def after_a_change(listing):
        duckdb.connect().execute(f"COPY (SELECT * REPLACE (x + 1 AS x) FROM {FILES}) TO 'changing.parquet'")
        return pieces(listing)

    monkeypatch.setattr(files, "_pieces", after_a_change)
    with pytest.raises(duckdb.Error, match=r"a worker cannot read .*changing.parquet.* or finds another file there"):
        spread.sql("FROM terms('changing.parquet', 'body')").fetchall()


@pytest.mark.parametrize("order, is_a_copy", [("ASC", True), ("DESC", False)])
def test_a_worker_takes_a_copy_of_a_file_but_not_its_values_in_another_order(
    con, spread, tmp_path, monkeypatch, order, is_a_copy
):
    """The client's file is put in place once the workers have told what they have."""

    def write(name, order):
        rows = f"SELECT * FROM range(100) a(x) POSITIONAL JOIN (FROM range(100) b(y) ORDER BY y {order})"
        duckdb.connect().execute(f"COPY ({rows}) TO '{tmp_path / name}' (COMPRESSION uncompressed)")

    def swap_files():
        for old, new in [("rows", "spare"), ("other", "rows"), ("spare", "other")]:
            (tmp_path / f"{old}.parquet").rename(tmp_path / f"{new}.parquet")

    def as_the_client_sees_them(*arguments):
        swap_files()
        versions = versions_of(*arguments)
        swap_files()
        return versions

    write("rows.parquet", order)
    write("other.parquet", "ASC")
    os.utime(tmp_path / "other.parquet", (0, 0))
    versions_of = files.versions_of
    monkeypatch.setattr(files, "versions_of", as_the_client_sees_them)
    query = f"SELECT training_rows FROM train('{tmp_path}/rows.parquet', 'x', 'y', 'linear_regression')"
    if is_a_copy:
        assert spread.sql(query).fetchall() == [(100,)]
    else:
        with pytest.raises(duckdb.Error, match="finds another file there"):
            spread.sql(query).fetchall()


def test_ctrl_c_stops_the_running_tasks(spread, client, monkeypatch):
    def endless(_):
        while True:
            checkpoint()
            time.sleep(0.01)

    def interrupt_once_running(futures):
        while not any(client.run(lambda dask_worker: dask_worker.state.executing_count).values()):
            time.sleep(0.02)
        interrupt()

    monkeypatch.setattr(dask_parts, "pickle", cloudpickle)
    submit = dask_parts.Session.submit
    monkeypatch.setattr(
        dask_parts.Session, "submit", lambda self, values, *_, keep: submit(self, values, endless, (), keep)
    )
    before_gather(monkeypatch, 1, interrupt_once_running)
    with pytest.raises(duckdb.Error, match="kmeans: interrupted"):
        spread.sql(KMEANS).fetchall()
    wait_until_empty(client)


def test_a_cluster_that_is_not_there_is_named(new_con, client, folder, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.setattr(dask_parts, "_CONNECT_SECONDS", 0.1)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        duckmine.register(new_con, cluster=f"tcp://127.0.0.1:{deaf.getsockname()[1]}")
        with pytest.raises(duckdb.Error, match=r"kmeans: no Dask scheduler answers at 'tcp://127\.0\.0\.1"):
            new_con.sql(KMEANS).fetchall()
    with distributed.Client(client.scheduler.address, set_as_default=False) as closed:
        duckmine.register(new_con, cluster=closed)
    with pytest.raises(duckdb.Error, match="kmeans: the cluster's client is closed"):
        new_con.sql(KMEANS).fetchall()


def test_the_shell_takes_an_address(con, client):
    query, before = f"SELECT sum(id * cluster) FROM ({KMEANS})", tasks_done(client)
    shell = [sys.executable, "-m", "duckmine", "shell", "--cluster", client.scheduler.address, "-no-init", "-no-agent"]
    output = subprocess.run(
        [*shell, "-csv", "-noheader", "-c", query], capture_output=True, text=True, timeout=PATIENCE
    )
    assert (output.stdout, output.stderr) == (f"{con.sql(query).fetchall()[0][0]}\n", "")
    assert sum(tasks_done(client).values()) > sum(before.values())


@pytest.mark.parametrize(("query", "wait"), [(KMEANS, 8), (ITEMSETS, 5)])
def test_the_answer_survives_a_killed_worker(con, spread, client, monkeypatch, query, wait):
    client.wait_for_workers(2)
    killed = []

    def kill_the_fuller_worker(_):
        _, process = max(client.run(lambda dask_worker: (len(dask_worker.data), os.getpid())).values())
        psutil.Process(process).kill()
        killed.append(process)

    before_gather(monkeypatch, wait, kill_the_fuller_worker)
    assert spread.sql(query).fetchall() == con.sql(query).fetchall()
    assert killed


@pytest.mark.parametrize("changed", ["FROM range(5000)", "FROM range(6000) ORDER BY 1 DESC", "FROM range(7000)"])
@pytest.mark.parametrize("call", ["kmeans('{}', 'x', 3)", "sentiment('{}', 'body')", "kmeans('{}', 'x', 2, by := 'g')"])
def test_a_file_that_changes_after_the_workers_read_it_is_noticed(spread, tmp_path, monkeypatch, call, changed):
    path, close = tmp_path / "rows.parquet", dask_parts.Session.close

    def write(rows):
        duckdb.connect().execute(f"COPY (SELECT range AS x, 'good ' || x AS body, x % 2 AS g {rows}) TO '{path}'")

    write("FROM range(6000)")
    monkeypatch.setattr(dask_parts.Session, "close", lambda session: write(changed) or close(session))
    # Behind a first file, the changed one is opened only once the scan reaches it.
    duckdb.connect().execute(f"COPY (FROM '{path}') TO '{tmp_path}/first.parquet'")
    with pytest.raises(duckdb.Error, match="the files changed while they were read"):
        spread.execute(f"FROM {call.format(tmp_path / '*.parquet')}").fetchall()


@pytest.mark.parametrize(
    ("files", "start", "source"),
    [
        (["year=2024/a.parquet"], "year=2024", "a.parquet"),
        (["year=2024/a.parquet", "b.parquet"], ".", "**/*.parquet"),
        (["year=2024/k=a%20b/a.parquet", "year=2024/k=NULL/a.parquet"], "year=2024", "*/a.parquet"),
        (["year=2024/a.parquet", "year=NULL/a.parquet", "year=7/a.parquet"], ".", "*/a.parquet"),
        (["x[1].parquet", "x1.parquet"], ".", "x*.parquet"),
    ],
)
def test_workers_read_paths_as_the_client_does(con, spread, client, tmp_path, monkeypatch, files, start, source):
    for number, file in enumerate(files):
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        con.execute(f"COPY (SELECT range AS year, 3 * year + {number} AS y FROM range(9)) TO '{tmp_path / file}'")
    monkeypatch.chdir(tmp_path / start)
    query = f"WITH m AS (FROM train('{source}', ['*'], 'y', 'linear_regression')) "
    query += "SELECT term, round(estimate, 9) FROM coefficients('m')"
    before = sum(tasks_done(client).values())
    assert spread.sql(query).fetchall() == con.sql(query).fetchall()
    assert sum(tasks_done(client).values()) > before

"""Any SQL can call duckmine's internal functions. On a locked connection, nothing that it passes them does harm."""

import json
import re
from contextlib import suppress

import duckdb
import pytest
from mock_hub import save, serving, tiny_model
from shell_support import PLAIN, SHELL, run

import duckmine
from duckmine.engine import query_state, spilling, stream_steps, whole_steps
from duckmine.engine.udf import UDFS
from duckmine.plan.sql import literal, template
from duckmine.text import embedding

pytestmark = pytest.mark.slow

LOCK = "SET enable_external_access = false; SET lock_configuration = true"


def calls_made_by(con, query):
    """The calls that the plan of a query sends to a cluster."""
    texts = []
    with pytest.MonkeyPatch.context() as patch:
        may_run = whole_steps.workers_may_run
        patch.setattr(
            whole_steps, "workers_may_run", lambda *given: texts.append(given[1].to_json()) or may_run(*given)
        )
        con.sql(query).fetchall()
    return [json.loads(text) for text in texts]


def submitted(call, step, rows, tables="NULL"):
    """SQL that runs a whole step as its plan would, but for that call."""
    key = f"{call['settings']['registration']}::BIGINT, current_query_id()"
    collected = f"(SELECT __duckmine_collect({key}, r) AS __duckmine_ticket FROM ({rows}) r)"
    steps = {"submit": "__duckmine_submit", "poll": "__duckmine_poll", "fetch": step, "page": "number"}
    pieces = {"key": key, "call": literal(json.dumps(call)), "tables": tables, "order": "__duckmine_ticket"}
    return template("whole_step", collected=collected, **steps, **pieces)


def on_files(call, listing):
    return submitted(call, "__duckmine_train", listing, "NULL")


def embedding_by(call, key=None):
    text = literal(json.dumps(call))
    key = stream_steps.digest_sql(text) if key is None else key
    return f"SELECT __duckmine_embed({key}, {{value: 'tea'}}, {{call: {text}, context: NULL}})"


@pytest.fixture
def secret(tmp_path):
    duckdb.sql(f"COPY (SELECT range AS x, 2 * range AS y FROM range(50)) TO '{tmp_path}/secret.parquet'")
    return tmp_path / "secret.parquet"


def listing_of(path):
    """As literal rows, as if the file's digest had become known."""
    footers = template("parquet_footers", files=literal(str(path)))
    ((_, rows, size, digest),) = duckdb.sql(footers).fetchall()
    return f"SELECT 1 AS number, '{path}' AS path, '{digest}' AS digest, {rows} AS row_count, {size} AS size"


def tasks_done(client):
    return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


def test_no_internal_function_reads_writes_or_sends_anything(client, secret, tmp_path, monkeypatch):
    folder, spills = save(tiny_model(), tmp_path / "model"), tmp_path / "spills"
    spills.mkdir()
    training = f"FROM train('{secret}', 'x', 'y', 'linear_regression')"
    open_con, locked = duckmine.connect(cluster=client), duckmine.connect(cluster=client)
    (foreign, *_), (own, *_) = calls_made_by(open_con, training), calls_made_by(locked, training)
    assert locked.sql(on_files(own, listing_of(secret))).fetchall(), "the forgery works until the lock"
    # Rows that a query leaves behind go to its connection's own temp_directory. Now only a forged one could get any.
    locked.execute(f"SET temp_directory = ''; {LOCK}")
    monkeypatch.setattr(query_state, "_states", {})

    granted = {"enable_external_access": True, "temp_directory": str(spills), "memory_limit": 1, "on_workers": True}
    overwriting = f"COPY (SELECT 1) TO '{secret}'"
    calls = [own, foreign, *(each | {"worker_query": overwriting} for each in (own, foreign))]
    calls += [
        {"function": "embed", "values": {"model": name, "pooling": None}} for name in (str(folder), "shop/secret")
    ]
    calls += [call | {"settings": call.get("settings", {}) | granted} for call in calls]

    queries = [on_files(call, listing_of(secret)) for call in calls if call["function"] == "train"]
    queries += [embedding_by(call, key) for call in calls for key in (None, -1, 1)]
    for name, udf in UDFS.items():
        for call in calls[-6:]:
            text, settings = literal(json.dumps(call)), literal(json.dumps(call["settings"]))
            key = f"{call['settings'].get('registration', 1)}::BIGINT"
            if udf.text_arguments:
                forms = [[text, settings], [f"'{call['function']}'", literal(json.dumps(call["values"])), settings]]
                queries += [f"SELECT {name}({', '.join((form * 3)[: udf.text_arguments])})" for form in forms]
            else:
                streamed = f"-1::BIGINT, {{value: 'tea'}}, {{call: {text}, context: NULL}}"
                forms = [streamed, f"{text}, NULL", f"{key}, current_query_id(), {{x: 1}}", f"{key}, 1, 1, 0"]
                queries += [f"SELECT {name}({form})" for form in forms]

    opened, before, content = [], tasks_done(client), secret.read_bytes()
    monkeypatch.setattr(embedding.Encoder, "__init__", lambda _, *arguments: opened.append(arguments))
    monkeypatch.setattr(spilling, "_nameless_file", opened.append)
    with serving(monkeypatch, tmp_path / "cache") as hub:
        hub.publish("shop/secret", tiny_model())
        for query in queries:
            with suppress(duckdb.Error):
                locked.execute(query).fetchall()
    assert {name for query in queries for name in re.findall(r"__duckmine_\w+", query)} >= set(UDFS)
    assert (opened, hub.requests, tasks_done(client), secret.read_bytes()) == ([], [], before, content)
    assert not (tmp_path / "cache").exists() and not any(spills.iterdir())


@pytest.mark.parametrize(
    "query",
    ["COPY (SELECT 1) TO '{}'", "SELECT 1; COPY (SELECT 1) TO '{}'", "WITH a AS (COPY (SELECT 1) TO '{}') FROM a"],
)
@pytest.mark.parametrize("is_sealed", [False, True])
def test_workers_run_only_what_was_planned_and_could_not_write_even_so(client, secret, monkeypatch, query, is_sealed):
    con, content = duckmine.connect(cluster=client), secret.read_bytes()
    call, *_ = calls_made_by(con, f"FROM train('{secret}', 'x', 'y', 'linear_regression')")
    if is_sealed:
        monkeypatch.setattr("duckmine.engine.remote.files._seal_of", lambda _: call["seal"])
    with pytest.raises(duckdb.Error, match="train: " + ("" if is_sealed else "this connection may not send")):
        con.sql(on_files(call | {"worker_query": query.format(secret)}, listing_of(secret))).fetchall()
    assert secret.read_bytes() == content


@pytest.mark.parametrize("shares_the_database", [False, True])
def test_a_call_cannot_leave_its_model_under_anothers_key(new_con, tmp_path, shares_the_database):
    first, second = (str(save(tiny_model(seed), tmp_path / str(seed))) for seed in (1, 2))
    query = f"SELECT embed('tea', '{first}')"
    expected = duckmine.connect().sql(query).fetchall()
    text = f'{{"function": "embed", "values": {{"model":"{first}","pooling":null}}}}'
    forger = new_con.cursor() if shares_the_database else duckmine.connect()
    forged = embedding_by(
        {"function": "embed", "values": {"model": second, "pooling": None}}, stream_steps.digest_of(text)
    )
    assert "another call's" in forger.sql(forged).fetchall()[0][0]["error"]
    assert new_con.sql(query).fetchall() == expected


def test_a_query_cannot_use_what_another_database_has_prepared(new_con, tmp_path):
    model = save(tiny_model(), tmp_path)
    call = {"function": "embed", "values": {"model": str(model), "pooling": None}}
    by_key = f"SELECT __duckmine_embed({stream_steps.digest_of(json.dumps(call))}, {{value: 'tea'}})"
    new_con.sql(embedding_by(call)).fetchall()
    assert new_con.sql(by_key).fetchall()[0][0]["value"]
    assert duckmine.connect().sql(by_key).fetchall() == [(None,)]


@pytest.mark.parametrize("allowed, answer", [("other", "may not read"), ("model", "answered")])
def test_the_shell_asks_duckdb_too(tmp_path, allowed, answer):
    call = {"function": "embed", "values": {"model": str(save(tiny_model(), tmp_path / "model")), "pooling": None}}
    forged = embedding_by(call | {"settings": {"enable_external_access": True}})
    script = f"SET allowed_directories = ['{tmp_path / allowed}']; {LOCK};"
    is_answered = f"len(r.value) = 64 OR r.{stream_steps.LATER} IS NOT NULL"  # a slow batch gets a ticket
    script += f"SELECT coalesce(r.error, if({is_answered}, 'answered', NULL)) FROM ({forged}) answers(r)"
    assert answer in run([*SHELL, *PLAIN, "-c", script], tmp_path).stdout

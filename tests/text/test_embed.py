"""These run the real model, which the first of them downloads. No other test here may reach the hub."""

import json
import shutil
import sys
import threading

import duckdb
import huggingface_hub
import numpy as np
import pyarrow as pa
import pytest
from sweep_calls import SETTINGS

import duckmine
from duckmine.plan.sql import literal
from duckmine.text.embedding import Encoder
from duckmine.text.model_files import HubModel

MODEL = "Xenova/all-MiniLM-L6-v2"
# From sentence-transformers 6.3 on the PyTorch weights of sentence-transformers/all-MiniLM-L6-v2: each embedding's
# first three numbers, and its product with cos(0), cos(1), ..., cos(383).
REFERENCE = {
    "This is an example sentence": [0.067657, 0.063496, 0.048713, -0.368134],
    "The parcel came late, and it was damaged.": [-0.022732, 0.068370, 0.117432, 0.526634],
    "Das Café war großartig! 東京 😀": [0.065757, 0.053067, 0.056197, 0.406809],
    "": [-0.118838, 0.048299, -0.002548, 0.348394],
}


def embedded(con, texts, model=MODEL, options=""):
    con.register("given", pa.table({"text": pa.array(texts, pa.string())}))
    found = con.sql(f"SELECT embed(text, {literal(str(model))}{options}) FROM given").fetchall()
    return [None if vector is None else np.array(vector) for (vector,) in found]


@pytest.fixture(scope="module")
def downloaded():
    with duckmine.connect() as connection:
        embedded(connection, ["tea"])
    return HubModel(MODEL).kept_folder()


@pytest.fixture(autouse=True)
def offline(downloaded, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)


@pytest.fixture
def folder(downloaded, tmp_path):
    """A copy whose settings a test may change."""
    shutil.copyfile(downloaded / "onnx" / "model.onnx", tmp_path / "model.onnx")
    shutil.copyfile(downloaded / "tokenizer.json", tmp_path / "tokenizer.json")
    (tmp_path / "1_Pooling").mkdir()
    return tmp_path


def test_embeddings_equal_the_models_own_under_any_setting(con):
    con.execute(";".join(f"SET {name} = {literal(value)}" for name, value in SETTINGS.items() if "order" not in name))
    *vectors, missing = embedded(con, [*REFERENCE, None])
    assert missing is None
    for vector, expected in zip(vectors, REFERENCE.values(), strict=True):
        assert [*vector[:3], vector @ np.cos(np.arange(384))] == pytest.approx(expected, abs=1e-5)
        assert np.linalg.norm(vector) == pytest.approx(1, abs=1e-6)
    assert str(con.sql(f"SELECT embed('tea', '{MODEL}')").types[0]) == "FLOAT[]"


def test_other_rows_and_threads_change_nothing(con):
    texts = [f"order {number} came" + " late" * (number % 5) for number in range(40)] + ["\0", "tea " + "a" * 100_000]
    con.execute("SET threads = 1")
    first = embedded(con, texts)
    con.execute("SET threads = 3")
    assert np.array_equal(embedded(con, texts[::-3] * 2), first[::-3] * 2)


def test_the_whole_of_a_long_text_counts(con, folder):
    (folder / "sentence_bert_config.json").write_text(json.dumps({"max_seq_length": 12}))
    start, end = "the bread was fresh and the fruit was very sweet", "my train to work was late again on monday morning"
    whole, *parts = embedded(con, [f"{start} {end}", start, end], folder)
    assert whole @ sum(parts) / np.linalg.norm(sum(parts)) > 0.995 and max(whole @ part for part in parts) < 0.85
    long, longer = embedded(con, ["tea " * 600, "tea " * 600 + "The engine exploded. " * 100])
    assert long @ longer < 0.95


def test_pooling_follows_the_models_files_or_the_argument(con, folder):
    (folder / "1_Pooling" / "config.json").write_text(json.dumps({"pooling_mode_cls_token": True}))
    (first_token,), (mean,) = embedded(con, ["green tea"], folder), embedded(con, ["green tea"])
    assert first_token @ mean < 0.9
    assert np.array_equal(embedded(con, ["green tea"], options=", pooling := 'cls'"), [first_token])


def test_no_code_of_the_model_is_run(con, folder):
    (folder / "custom.py").write_text("raise SystemExit")
    (folder / "config.json").write_text(json.dumps({"auto_map": {"AutoModel": "custom.Model"}}))
    assert np.array_equal(embedded(con, ["tea"], folder), embedded(con, ["tea"]))


@pytest.mark.parametrize(
    "file, content, message",
    [
        ("model.onnx", None, "needs the files tokenizer.json and"),
        ("model.onnx", "not a graph", "cannot be used"),
        ("tokenizer.json", "{", "cannot be used"),
        ("modules.json", '[{"type": "sentence_transformers.models.Dense"}]', "last layer is not in its ONNX file"),
        ("1_Pooling/config.json", '{"pooling_mode_max_tokens": true}', "pools its tokens by 'max_tokens'"),
    ],
)
def test_an_unsuitable_model_is_refused(con, folder, file, content, message):
    (folder / file).unlink(missing_ok=True)
    if content:
        (folder / file).write_text(content)
    with pytest.raises(duckdb.Error, match=f"embed: model .*{message}"):
        embedded(con, ["tea"], folder)


@pytest.mark.parametrize(
    "arguments, message",
    [
        ("", "model is required"),
        (", 3", "model must be a folder or a name"),
        (", './nowhere'", "which does not exist"),
        (", 'nobody/nothing'", "check the name, .* or name a folder"),
        (", 'not a name'", "check the name"),
        (f", '{MODEL}', 'sum'", "pooling must be one of"),
    ],
)
def test_a_wrong_argument_says_what_to_do(con, arguments, message):
    with pytest.raises(duckdb.Error, match=message):
        con.sql(f"SELECT embed('tea'{arguments})").fetchall()


def test_without_the_extra_the_error_names_it(con, folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(duckdb.Error, match=r"pip install .* onnxruntime"):
        embedded(con, ["tea"], folder)


def test_nothing_is_loaded_until_a_text_comes(con):
    con.execute("CREATE TABLE texts AS SELECT NULL::VARCHAR AS text")
    con.execute("CREATE VIEW vectors AS SELECT embed(text, 'nobody/nothing') FROM texts")
    assert con.sql("FROM vectors").fetchall() == [(None,)]


@pytest.mark.parametrize("stop", ["interrupt", "limit"])
def test_duckdbs_own_cancellation_stops_it_within_a_batch(con, monkeypatch, stop):
    embedded(con, ["tea"])
    batches, pooled = [], Encoder._pooled
    monkeypatch.setattr(Encoder, "_pooled", lambda *given: batches.append(1) or pooled(*given))
    if stop == "limit":
        con.execute("SET max_execution_time = 300")
    else:
        threading.Timer(0.3, con.interrupt).start()
    with pytest.raises(duckdb.InterruptException):
        embedded(con, [f"{number} " + "the parcel came late " * 100 for number in range(2000)])
    for thread in [each for each in threading.enumerate() if each.name == "duckmine batch"]:
        thread.join()
    assert len(batches) < 1000

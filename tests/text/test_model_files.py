"""Which files `embed` reads and fetches, with tiny models and a hub of the tests' own."""

import duckdb
import huggingface_hub
import numpy as np
import pytest
from mock_hub import CLS_POOLING, VOCABULARY, save, serving, tiny_model, token_vectors

import duckmine
from duckmine.plan.sql import literal

TOKENS = [VOCABULARY.index(token) for token in ["[CLS]", "green", "tea", "[SEP]"]]


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with serving(monkeypatch, tmp_path / "cache") as server:
        yield server


def embedded(model, options="", con=None):
    """By default on a new database, which has nothing in its caches."""
    query = f"SELECT embed('green tea', {literal(str(model))}{options})"
    return np.array((con or duckmine.connect()).sql(query).fetchall()[0][0])


def pooled(seed, pool=np.mean):
    vector = pool(token_vectors(seed)[TOKENS], axis=0)
    return pytest.approx(vector / np.linalg.norm(vector), abs=1e-6)


def first_token(states, axis):
    return states[0]


def test_the_first_revision_is_kept_and_another_can_be_named(hub):
    first = hub.publish("shop/words", tiny_model(seed=1))
    assert embedded("shop/words") == pooled(1)
    second = hub.publish("shop/words", tiny_model(seed=2))
    huggingface_hub.hf_hub_download("shop/words", "tokenizer.json")  # as another program may
    hub.requests.clear()
    assert embedded("shop/words") == pooled(1)
    assert hub.requests == []
    assert embedded(f"shop/words@{second}") == pooled(2)
    assert embedded(f"shop/words@{first}") == pooled(1)
    assert embedded("shop/words") == pooled(1)


def test_a_copy_from_before_there_were_pins_is_the_first_revision(hub):
    hub.publish("shop/words", tiny_model(seed=1))
    huggingface_hub.snapshot_download("shop/words")
    hub.publish("shop/words", tiny_model(seed=2))
    huggingface_hub.hf_hub_download("shop/words", "tokenizer.json")
    assert embedded("shop/words") == pooled(1)


def test_the_rest_of_a_partial_copy_is_fetched_and_never_guessed(hub, monkeypatch):
    hub.publish("shop/words", tiny_model() | CLS_POOLING)
    for file in ("model.onnx", "tokenizer.json"):
        huggingface_hub.hf_hub_download("shop/words", file)
    with (
        monkeypatch.context() as offline,
        pytest.raises(duckdb.Error, match="may lack some files"),
    ):
        offline.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
        embedded("shop/words")
    assert embedded("shop/words") == pooled(0, first_token)


@pytest.mark.parametrize("weights", ["model.onnx.data", "model.onnx_data"])
def test_weights_beside_the_graph_are_fetched(hub, weights):
    hub.publish("shop/words", tiny_model(weights_in=weights))
    assert embedded("shop/words") == pooled(0)


def test_a_gated_model_is_said_to_need_access(hub):
    hub.publish("shop/words", tiny_model())
    hub.gated.add("shop/words")
    with pytest.raises(duckdb.Error, match=r"is gated, .* HF_TOKEN"):
        embedded("shop/words")


def test_pooling_is_obeyed_by_a_graph_that_pools_itself_or_else_refused(tmp_path):
    both = save(tiny_model(outputs=["last_hidden_state", "sentence_embedding"]), tmp_path / "both")
    assert embedded(both) == pooled(0, np.max)
    assert embedded(both, ", pooling := 'mean'") == pooled(0)
    assert embedded(both, ", pooling := 'cls'") == pooled(0, first_token)
    with pytest.raises(duckdb.Error, match="pools its tokens itself"):
        embedded(save(tiny_model(outputs=["sentence_embedding"]), tmp_path / "one"), ", pooling := 'cls'")


def test_a_missing_text_or_one_of_unknown_words_has_no_similarity(con, tmp_path):
    model = literal(str(save(tiny_model(), tmp_path)))
    texts = "(VALUES ('box'), (NULL), ('สวัสดี'), ('ขอบคุณ !'), ('สวัสดี box')) texts(text)"
    found = con.sql(
        f"SELECT list_cosine_similarity(embed(text, {model}), embed('box', {model})) FROM {texts}"
    ).fetchall()
    assert [value is None for (value,) in found] == [False, True, True, True, False]
    assert found[0][0] == pytest.approx(1)


@pytest.mark.parametrize(
    "settings, may_read",
    [
        ("SET disabled_filesystems = 'LocalFileSystem'", False),
        ("SET enable_external_access = false", False),
        ("SET allowed_directories = ['{}/model']; SET enable_external_access = false", True),
        ("SET allowed_directories = ['{}/other']; SET enable_external_access = false", False),
    ],
)
def test_a_folder_is_read_exactly_when_read_text_can(new_con, tmp_path, settings, may_read):
    model = save(tiny_model(), tmp_path / "model")
    new_con.execute(f"PREPARE earlier AS SELECT embed('tea', '{model}'); EXECUTE earlier").fetchall()
    new_con.execute(settings.format(tmp_path))
    for query in [f"FROM read_text('{model}/tokenizer.json')", f"SELECT embed('tea', '{model}')", "EXECUTE earlier"]:
        if may_read:
            assert new_con.execute(query).fetchall()
        else:
            with pytest.raises(duckdb.Error, match=r"Permission Error|may not read"):
                new_con.execute(query).fetchall()


def test_a_link_does_not_lead_out_of_an_allowed_folder(new_con, tmp_path):
    secret, allowed = save(tiny_model(), tmp_path / "secret"), save(tiny_model(), tmp_path / "allowed")
    (allowed / "model.onnx").unlink()
    (allowed / "model.onnx").symlink_to(secret / "model.onnx")
    if not (allowed / "model.onnx").is_symlink():
        pytest.skip("this system makes no links")
    new_con.execute(f"SET allowed_directories = ['{allowed}']; SET enable_external_access = false")
    with pytest.raises(duckdb.Error, match="may not read"):
        embedded(allowed, con=new_con)


def test_a_connection_that_may_only_read_the_cache_downloads_nothing(new_con, hub, tmp_path):
    hub.publish("shop/words", tiny_model(seed=1))
    hub.publish("shop/other", tiny_model(seed=2))
    embedded("shop/words")
    hub.requests.clear()
    new_con.execute(f"SET allowed_directories = ['{tmp_path}/cache']; SET enable_external_access = false")
    assert embedded("shop/words", con=new_con) == pooled(1)
    with pytest.raises(duckdb.Error, match="may not read or fetch"):
        embedded("shop/other", con=new_con)
    assert hub.requests == []

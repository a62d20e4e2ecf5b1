"""A stand-in for the Hugging Face hub on this machine, and tiny text encoders for it to serve."""

import hashlib
import json
import re
import tempfile
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import numpy as np
import onnx
from huggingface_hub import constants
from onnx import helper, numpy_helper

VOCABULARY = ["[UNK]", "[CLS]", "[SEP]", "green", "tea", "box", "!"]
CLS_POOLING = {"1_Pooling/config.json": json.dumps({"pooling_mode_cls_token": True}).encode()}


def token_vectors(seed):
    return np.random.default_rng(seed).normal(size=(len(VOCABULARY), 64)).astype(np.float32)


def _tokenizer():
    ids = {token: place for place, token in enumerate(VOCABULARY)}
    model = {"type": "WordPiece", "unk_token": "[UNK]", "vocab": ids}
    model |= {"continuing_subword_prefix": "##", "max_input_chars_per_word": 100}
    marks = {"type": "BertProcessing", "cls": ["[CLS]", 1], "sep": ["[SEP]", 2]}
    parts = {"model": model, "pre_tokenizer": {"type": "BertPreTokenizer"}, "post_processor": marks}
    return json.dumps({"version": "1.0", "added_tokens": [], "normalizer": None, "decoder": None, **parts}).encode()


def tiny_model(seed=0, outputs=("last_hidden_state",), weights_in=None):
    """Its files by name. A token's state is its row of `token_vectors`, and `sentence_embedding` their maximum."""
    nodes = [
        helper.make_node("Gather", ["vectors", "input_ids"], ["last_hidden_state"]),
        helper.make_node("ReduceMax", ["last_hidden_state"], ["sentence_embedding"], axes=[1], keepdims=0),
    ]
    inputs = [helper.make_tensor_value_info("input_ids", onnx.TensorProto.INT64, ["texts", "tokens"])]
    results = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in outputs]
    graph = helper.make_graph(nodes, "tiny", inputs, results, [numpy_helper.from_array(token_vectors(seed), "vectors")])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, Path(folder) / "model.onnx", save_as_external_data=bool(weights_in), location=weights_in)
        files = {path.name: path.read_bytes() for path in Path(folder).iterdir()}
    return files | {"tokenizer.json": _tokenizer()}


def save(files, folder):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.commits, self.main, self.gated, self.requests = {}, {}, set(), []

    def publish(self, repository, files):
        commit = hashlib.sha1(repr((repository, files)).encode()).hexdigest()
        self.commits[commit], self.main[repository] = files, commit
        return commit


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        hub.requests.append(path)
        found = re.fullmatch(r"(?:/api/models)?/([^/]+/[^/]+)(?:/(revision|tree|resolve)/([^/]+)/?(.*))?", path)
        if not found or found[1] not in hub.main:
            return self._send(404, b"", {"X-Error-Code": "RepoNotFound"})
        repository, action, revision, name = found.groups()
        commit = revision if revision in hub.commits else hub.main[repository]
        files = hub.commits[commit]
        if action == "tree":
            listing = [{"type": "file", "path": n, "size": len(c), "oid": _blob_id(c)} for n, c in files.items()]
            return self._send(200, json.dumps(listing).encode())
        if action != "resolve":
            return self._send(200, json.dumps({"id": repository, "sha": commit}).encode())
        if repository in hub.gated:
            return self._send(401, b"", {"X-Error-Code": "GatedRepo"})
        return self._send(200, files[name], {"X-Repo-Commit": commit, "ETag": f'"{_blob_id(files[name])}"'})

    do_HEAD = do_GET

    def _send(self, status, body, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)


def _blob_id(content):
    return hashlib.sha1(b"blob %d\0%b" % (len(content), content)).hexdigest()


@contextmanager
def serving(monkeypatch, cache):
    """The hub's client then knows only this hub, and keeps its files in `cache`."""
    with Hub() as hub:
        address = f"http://127.0.0.1:{hub.server_port}"
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        threading.Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
        yield hub
        hub.shutdown()

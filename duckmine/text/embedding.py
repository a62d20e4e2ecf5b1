"""Sentence embeddings from an ONNX model. Of a model, only its graph, weights and JSON files are ever read."""

from __future__ import annotations

import json
import os
import threading
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any
from weakref import WeakValueDictionary

from duckmine.plan.call import Call, Kind
from duckmine.plan.kinds import wrong
from duckmine.runtime.errors import UserError
from duckmine.runtime.forking import in_forked_child, process_lock
from duckmine.runtime.lazy import np, pa
from duckmine.runtime.threads import parallel_map

_GRAPHS = ("onnx/model.onnx", "model.onnx")
_SETTINGS = (
    "config.json",
    "tokenizer_config.json",
    "sentence_bert_config.json",
    "modules.json",
    "1_Pooling/config.json",
)
_FILES = [*_GRAPHS, *(graph + "_data" for graph in _GRAPHS), "tokenizer.json", *_SETTINGS]
_EXAMPLE = "'Xenova/all-MiniLM-L6-v2'"
_POOLINGS = {"mean_tokens": "mean", "cls_token": "cls"}
_USUAL_WINDOW = 512
_TOKENS_IN_A_BATCH = 512

_in_use: WeakValueDictionary[str, Encoder] = WeakValueDictionary()
_loading = process_lock()
in_forked_child(_in_use.clear)


@dataclass
class Model:
    """A model by its name. It is loaded when the first text comes, and kept for as long as the call is."""

    name: str

    @cached_property
    def encoder(self) -> Encoder:
        with _loading:
            return _in_use.get(self.name) or _in_use.setdefault(self.name, Encoder(self.name))


class _ModelKind(Kind):
    """Checks what it can without touching a file or the network."""

    settings = ("enable_external_access", "threads")

    def check(self, name: str, value: Any, call: Call) -> Model:
        if not isinstance(value, str) or not value.strip() or "\0" in value:
            raise wrong(name, f"a folder or a name on the Hugging Face hub, such as {_EXAMPLE}", value)
        if not call.settings.get("enable_external_access"):
            raise UserError("it reads a model's files, which enable_external_access = false forbids; embed beforehand")
        return Model(value)


EmbeddingModel = Annotated[Model, _ModelKind()]


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:200].rstrip(".")


def _require_libraries() -> None:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # it would report to its maker, from the import on
    try:
        import huggingface_hub  # noqa: F401
        import onnxruntime  # noqa: F401
        from tokenizers import CompiledTokenizer  # noqa: F401  # since version 1
    except ImportError:
        raise UserError("it needs the extra embeddings; run pip install 'duckmine[embeddings]'") from None


def _graph_in(folder: Path) -> Path | None:
    return next((folder / each for each in _GRAPHS if (folder / each).is_file()), None)


def _folder_of(name: str) -> Path:
    """A copy in the hub's cache is never renewed, since other weights would not match the vectors that users keep."""
    from huggingface_hub import snapshot_download

    if os.path.isdir(folder := os.path.expanduser(name)):
        return Path(folder)
    if name.startswith((".", "/", "~")):
        raise UserError(f"model names the folder {name!r}, which does not exist; correct it")
    with suppress(OSError, ValueError):
        if _graph_in(cached := Path(snapshot_download(name, allow_patterns=_FILES, local_files_only=True))):
            return cached
    try:
        return Path(snapshot_download(name, allow_patterns=_FILES))
    except Exception as error:  # the hub's client has errors of many families
        raise UserError(
            f"model {name!r} is no folder, and the Hugging Face hub did not give it ({_first_line(error)}); "
            f"check the name, such as {_EXAMPLE}, and the network, or name a folder with a copy"
        ) from None


class Encoder:
    """A text that is longer than the model's window is cut into equal parts, whose embeddings are averaged."""

    def __init__(self, name: str) -> None:
        _require_libraries()
        folder = _folder_of(name)
        graph = _graph_in(folder)
        if not graph or not (folder / "tokenizer.json").is_file():
            raise UserError(
                f"model {name!r} needs the files tokenizer.json and {' or '.join(_GRAPHS)}; "
                f"name an ONNX export, such as {_EXAMPLE}"
            )
        self._name = name
        self._one_at_a_time = threading.Lock()
        try:
            self._load(folder, graph)
        except UserError:
            raise
        except Exception as error:  # onnxruntime's errors have no narrower base
            raise self._unusable(_first_line(error)) from None

    def _unusable(self, reason: str) -> UserError:
        return UserError(f"model {self._name!r} cannot be used ({reason}); name a text encoder, such as {_EXAMPLE}")

    def _load(self, folder: Path, graph: Path) -> None:
        import onnxruntime
        from tokenizers import Tokenizer

        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json")).compile()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # the job's threads take a batch each
        options.log_severity_level = 4
        self._session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])

        config, tokenizing, sentence, modules, pooling = (_json(folder / each) for each in _SETTINGS)
        # A tokenizer with no limit gives a huge one.
        limits = [
            tokenizing.get("model_max_length", _USUAL_WINDOW),
            config.get("max_position_embeddings", _USUAL_WINDOW),
        ]
        self._window = int(sentence.get("max_seq_length") or min(limits))
        self._lowers = sentence.get("do_lower_case", False)
        modes = [key.removeprefix("pooling_mode_") for key, is_on in pooling.items() if is_on is True and "mode" in key]
        self._pooling = pooling.get("pooling_mode") or "+".join(_POOLINGS.get(mode, mode) for mode in modes) or "mean"

        outputs = [each.name for each in self._session.get_outputs()]
        known = [name for name in ("sentence_embedding", "last_hidden_state", "token_embeddings") if name in outputs]
        if not known:
            raise self._unusable(f"it gives {outputs[0]!r}, not embeddings")
        self._output = known[0]
        if self._output != "sentence_embedding" and any(each["type"].endswith("Dense") for each in modules):
            raise self._unusable("its last layer is not in its ONNX file")

        bare, marked = self._ids("a"), self._ids("a", add_special_tokens=True)
        start = marked.index(bare[0])
        self._opening, self._closing = marked[:start], marked[start + len(bare) :]

    def _ids(self, text: str, add_special_tokens: bool = False) -> list[int]:
        text = text.lower() if self._lowers else text
        return self._tokenizer.encode(text, add_special_tokens=add_special_tokens, padding=None, truncation=None).ids

    def _parts(self, text: str) -> list[list[int]]:
        ids = self._ids(text)
        count = max(-(-len(ids) // (self._window - len(self._opening) - len(self._closing))), 1)
        cuts = [len(ids) * part // count for part in range(count + 1)]
        return [self._opening + ids[part] + self._closing for part in map(slice, cuts, cuts[1:])]

    def embed(self, texts: pa.Array, pooling: str | None) -> np.ndarray:
        """A row of length 1 for each text. A batch holds parts of one length, so that none is padded."""
        parts_of_texts = list(map(self._parts, texts.to_pylist()))
        parts = [part for each in parts_of_texts for part in each]
        by_length = defaultdict(list)
        for index, part in enumerate(parts):
            by_length[len(part)].append(index)
        batches = []
        for length, indices in sorted(by_length.items(), reverse=True):
            size = max(_TOKENS_IN_A_BATCH // max(length, 1), 1)
            batches += [indices[start : start + size] for start in range(0, len(indices), size)]

        def run(batch: list[int]) -> np.ndarray:
            return self._pooled(np.array([parts[index] for index in batch], np.int64), pooling or self._pooling)

        with self._one_at_a_time:  # each of DuckDB's threads would start as many of its own
            vectors = np.concatenate(parallel_map(run, batches))[np.argsort(np.concatenate(batches))]
        lengths = np.array([len(part) for part in parts], np.float64)
        sums = np.add.reduceat(vectors * lengths[:, None], np.cumsum([0, *map(len, parts_of_texts[:-1])]))
        return (sums / np.linalg.norm(sums, axis=1, keepdims=True).clip(min=1e-30)).astype(np.float32)

    def _pooled(self, ids: np.ndarray, pooling: str) -> np.ndarray:
        given = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        inputs = {each.name: given[each.name] for each in self._session.get_inputs() if each.name in given}
        try:
            (states,) = self._session.run([self._output], inputs)
        except Exception as error:
            raise self._unusable(_first_line(error)) from None
        if states.ndim == 2:
            return states
        if pooling not in ("mean", "cls"):
            raise self._unusable(f"it pools its tokens by {pooling!r}")
        return states[:, 0] if pooling == "cls" else states.mean(axis=1, dtype=np.float64)


def _json(path: Path) -> Any:
    return json.loads(path.read_text("utf-8")) if path.is_file() else {}

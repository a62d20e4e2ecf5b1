"""Sentence embeddings from an ONNX model."""

from __future__ import annotations

import json
import threading
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any
from weakref import WeakValueDictionary

from duckmine.plan.call import Call, Kind
from duckmine.plan.kinds import wrong
from duckmine.runtime.database import Database
from duckmine.runtime.errors import UserError
from duckmine.runtime.forking import in_forked_child, process_lock
from duckmine.runtime.lazy import np, pa
from duckmine.runtime.threads import parallel_map
from duckmine.text.model_files import EXAMPLE, GRAPHS, SETTINGS, HubModel, first_line, graph_in, place_of

_POOLINGS = {"mean_tokens": "mean", "cls_token": "cls"}
_USUAL_WINDOW = 512
_TOKENS_IN_A_BATCH = 512

_in_use: WeakValueDictionary[Path, Encoder] = WeakValueDictionary()
_loading = process_lock()
in_forked_child(_in_use.clear)


@dataclass
class EncoderSource:
    """A model by its name. It is loaded when the first text comes, and kept for as long as the call is.

    Its `place` is set once the database has allowed it.
    """

    name: str
    place: Path | HubModel | None = None
    _encoder: Encoder | None = None

    @property
    def encoder(self) -> Encoder:
        with _loading:
            if self._encoder is None:
                assert self.place is not None
                folder = self.place.download() if isinstance(self.place, HubModel) else self.place
                self._encoder = _in_use.get(folder) or _in_use.setdefault(folder, Encoder(self.name, folder))
            return self._encoder


class _ModelKind(Kind):
    def check(self, name: str, value: Any, call: Call) -> EncoderSource:
        if not isinstance(value, str) or not value.strip() or "\0" in value:
            raise wrong(name, f"a folder or a name on the Hugging Face hub, such as {EXAMPLE}", value)
        return EncoderSource(value)

    def require_permission(self, value: EncoderSource, database: Database) -> None:
        value.place = place_of(value.name, database)


EmbeddingModel = Annotated[EncoderSource, _ModelKind()]


class Encoder:
    """A text that is longer than the model's window is cut into equal parts, whose embeddings are averaged."""

    def __init__(self, name: str, folder: Path) -> None:
        graph = graph_in(folder)
        if not graph or not (folder / "tokenizer.json").is_file():
            raise UserError(
                f"model {name!r} needs the files tokenizer.json and {' or '.join(GRAPHS)}; "
                f"name an ONNX export, such as {EXAMPLE}"
            )
        self._name = name
        self._one_at_a_time = threading.Lock()
        try:
            self._load(folder, graph)
        except UserError:
            raise
        except Exception as error:  # onnxruntime's errors have no narrower base
            raise self._unusable(first_line(error)) from None

    def _unusable(self, reason: str) -> UserError:
        return UserError(f"model {self._name!r} cannot be used ({reason}); name a text encoder, such as {EXAMPLE}")

    def _load(self, folder: Path, graph: Path) -> None:
        import onnxruntime
        from tokenizers import Tokenizer

        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json")).compile()
        self._unknown, self._with_letters = _kinds_of_token(_json(folder / "tokenizer.json")["model"])
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # the job's threads take a batch each
        options.log_severity_level = 4
        self._session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])

        config, tokenizing, sentence, modules, pooling = (_json(folder / each) for each in SETTINGS)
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
        self._text_output = "sentence_embedding" if "sentence_embedding" in outputs else None
        self._token_output = next((name for name in ("last_hidden_state", "token_embeddings") if name in outputs), None)
        if not (self._text_output or self._token_output):
            raise self._unusable(f"it gives {outputs[0]!r}, not embeddings")
        if any(each["type"].endswith("Dense") for each in modules):
            self._token_output = None  # pooling those would skip the last layer
            if not self._text_output:
                raise self._unusable("its last layer is not in its ONNX file")

        bare, marked = self._ids("a"), self._ids("a", add_special_tokens=True)
        start = marked.index(bare[0])
        self._opening, self._closing = marked[:start], marked[start + len(bare) :]

    def _ids(self, text: str, add_special_tokens: bool = False) -> list[int]:
        text = text.lower() if self._lowers else text
        return self._tokenizer.encode(text, add_special_tokens=add_special_tokens, padding=None, truncation=None).ids

    def _knows_a_word(self, ids: list[int]) -> bool:
        """Texts that are all unknown tokens, with some digits or punctuation, would get about the same vector."""
        return self._unknown not in ids or not self._with_letters.isdisjoint(ids)

    def _parts(self, ids: list[int]) -> list[list[int]]:
        count = max(-(-len(ids) // (self._window - len(self._opening) - len(self._closing))), 1)
        cuts = [len(ids) * part // count for part in range(count + 1)]
        return [self._opening + ids[part] + self._closing for part in map(slice, cuts, cuts[1:])]

    def embed(self, texts: pa.Array, pooling: str | None) -> tuple[np.ndarray, np.ndarray]:
        """A row of length 1 for each text, and whether the model knows any of that text's words.

        A batch holds parts of one length, so that none is padded.
        """
        if pooling and not self._token_output:
            raise UserError(f"model {self._name!r} pools its tokens itself; leave pooling out")
        ids_of_texts = parallel_map(self._ids, texts.to_pylist())
        parts_of_texts = list(map(self._parts, ids_of_texts))
        parts = [part for each in parts_of_texts for part in each]
        by_length = defaultdict(list)
        for index, part in enumerate(parts):
            by_length[len(part)].append(index)
        batches = []
        for length, indices in sorted(by_length.items(), reverse=True):
            size = max(_TOKENS_IN_A_BATCH // max(length, 1), 1)
            batches += [indices[start : start + size] for start in range(0, len(indices), size)]

        def run(batch: list[int]) -> np.ndarray:
            return self._pooled(np.array([parts[index] for index in batch], np.int64), pooling)

        with self._one_at_a_time:  # each of DuckDB's threads would start as many of its own
            vectors = np.concatenate(parallel_map(run, batches))[np.argsort(np.concatenate(batches))]
        lengths = np.array([len(part) for part in parts], np.float64)
        sums = np.add.reduceat(vectors * lengths[:, None], np.cumsum([0, *map(len, parts_of_texts[:-1])]))
        directions = sums / np.linalg.norm(sums, axis=1, keepdims=True).clip(min=1e-30)
        return directions.astype(np.float32), np.array(list(map(self._knows_a_word, ids_of_texts)))

    def _pooled(self, ids: np.ndarray, pooling: str | None) -> np.ndarray:
        given = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        inputs = {each.name: given[each.name] for each in self._session.get_inputs() if each.name in given}
        output = self._token_output if pooling else self._text_output or self._token_output
        pooling = pooling or self._pooling
        try:
            (states,) = self._session.run([output], inputs)
        except Exception as error:
            raise self._unusable(first_line(error)) from None
        if states.ndim == 2:
            return states
        if pooling not in ("mean", "cls"):
            raise self._unusable(f"it pools its tokens by {pooling!r}")
        return states[:, 0] if pooling == "cls" else states.mean(axis=1, dtype=np.float64)


def _kinds_of_token(model: dict[str, Any]) -> tuple[int | None, set[int]]:
    """Gives the id of a tokenizer's unknown token, and the ids of its other tokens that have a letter."""
    vocabulary = model["vocab"]
    ids = vocabulary if isinstance(vocabulary, dict) else {token: place for place, (token, _) in enumerate(vocabulary)}
    unknown = model.get("unk_id", ids.get(model.get("unk_token")))
    return unknown, {place for token, place in ids.items() if any(map(str.isalpha, token))} - {unknown}


def _json(path: Path) -> Any:
    return json.loads(path.read_text("utf-8")) if path.is_file() else {}

"""The plan and the step of `predict`. Python scores the rows, and SQL turns its choices into typed labels."""

from __future__ import annotations

import json
import unicodedata
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

from duckmine.encode.arrow import Columns, lists
from duckmine.engine.prepared import Transform
from duckmine.engine.source_streams import FACTS, REQUESTS, RESULT, stream_step
from duckmine.models.formulas import total
from duckmine.models.inputs import ModelInput
from duckmine.models.model import Model
from duckmine.models.new_rows import SentColumns, picker, replayed
from duckmine.models.predicting import Predictor
from duckmine.models.preparation import starts
from duckmine.models.reading import several_rows
from duckmine.models.storage import ModelTable, read_models
from duckmine.plan.call import Call
from duckmine.plan.matching import Matcher, Pair, Texts
from duckmine.plan.schema import Column
from duckmine.plan.source import Scan
from duckmine.plan.sql import aliased, literal, struct
from duckmine.runtime.errors import UserError
from duckmine.runtime.lazy import np, pa, pc

_SCORE, _SHARES, _LABELS = "__duckmine_score", "__duckmine_shares", f"{FACTS}.labels"
# With more features, binding a sum takes longer than sending a usual table to Python.
_MOST_SUMMED_IN_SQL = 64


def _group_texts(columns: list[Column]) -> str:
    """SQL for a row's group as a JSON list of texts."""
    return f"to_json([{', '.join(column.as_text() for column in columns)}])::VARCHAR" if columns else "''"


def _ignores_accents(columns: list[Column]) -> str:
    """SQL for whether a column's own collation merges groups that differ in their accents."""
    return " OR ".join(f"(coalesce({c.sql}, '')[:0] || 'é') = 'e'" for c in columns if c.type == "VARCHAR") or "false"


def _group_pairs(call: Call) -> list[Pair]:
    return [Pair(column, call["model"].column(column.name, "by"), "the model") for column in call.by]


def _group_finder(pairs: list[Pair], keys: list[str]) -> Callable[[str, bool], int]:
    """From a row's `_group_texts` to the place of its model among `keys`, or -1."""

    def texts(key: str, ignores_accents: bool) -> Texts:
        if ignores_accents:
            key = "".join(each for each in unicodedata.normalize("NFD", key) if not unicodedata.combining(each))
        return tuple(json.loads(key))

    @cache
    def matcher(ignores_accents: bool) -> Matcher:
        return Matcher(pairs, [texts(key, ignores_accents) for key in keys])

    @lru_cache(maxsize=2 * len(keys))
    def place(key: str, ignores_accents: bool) -> int:
        return matcher(ignores_accents).place(texts(key, ignores_accents))

    return place


class _Scoring:
    """`labels` are those of all models in turn, and `classes` the distinct ones, as their table holds them.

    A row's `choice` is a place in `classes`, and its own labels begin at `first`. Both count from 1.
    """

    def __init__(self, call: Call, models: list[Model], groups: Callable[[str, bool], int] | None) -> None:
        features, expected = models[0].preparation.features, call["model"].features
        places = SentColumns(call.source, expected).places(features)
        self.predictor, self.groups, self.pick = Predictor(models, call.source), groups, picker(places)
        self.reader = ModelInput(replayed(features), models[0].preparation.preprocess)
        self.starts = starts([model.labels for model in models])
        classes = pa.array([text for model in models for text in model.classes.texts], pa.large_string())
        classes = classes.dictionary_encode()
        self.choices = classes.indices.to_numpy() + 1
        is_summed = self.predictor.reads_plain_numbers and features == expected
        self.facts = {
            "labels": [[label for model in models for label in model.labels]],
            "classes": [classes.dictionary],
            "weights": [models[0].method.linear_weights(models[0]) if is_summed else None],
            REQUESTS: [any(member is not None for _, member in places)],
        }

    def _owners(self, batch: pa.RecordBatch) -> np.ndarray:
        """The index of each row's model, or -1."""
        if not self.groups:
            return np.zeros(len(batch), np.int64)
        groups, ignores_accents = batch["group"].dictionary_encode(), batch["ignores_accents"][0].as_py()
        return np.array([self.groups(text, ignores_accents) for text in groups.dictionary.to_pylist()])[groups.indices]

    def __call__(self, batch: pa.RecordBatch) -> Columns:
        owners = self._owners(batch)
        answered, outputs = self.predictor(self.reader.read_batch(self.pick(batch)), owners)
        if len(outputs) == len(batch):
            return self._answers(outputs, owners)
        places = pa.array(answered.cumsum() - 1, mask=~answered)
        return {name: column.take(places) for name, column in self._answers(outputs, owners[answered]).items()}

    def _answers(self, outputs: np.ndarray, owners: np.ndarray) -> dict[str, Any]:
        from duckmine.kernels.linear.choices import add_best

        if self.predictor.method.task == "regression":
            return {"value": pa.array(outputs[:, 0], from_pandas=True)}
        outputs, places = np.ascontiguousarray(outputs), self.starts.take(owners)
        add_best(outputs, places)
        answers = {"choice": pa.array(self.choices.take(places))}
        if self.predictor.method.task == "classification":
            offsets, shares = np.arange(0, outputs.size + 1, outputs.shape[1]), outputs.ravel()
            if self.groups:
                answers["first"] = pa.array(self.starts.take(owners) + 1)
                offsets, shares = np.append(0, self.predictor.label_counts[owners].cumsum()), shares[shares != -np.inf]
            answers["shares"] = lists(offsets, pa.array(shares))
        return answers


@stream_step(
    returns={"value": "DOUBLE", "choice": "INTEGER", "first": "BIGINT", "shares": "DOUBLE[]"},
    labels="VARCHAR[]",
    classes="VARCHAR[]",
    weights="DOUBLE[]",
    **{REQUESTS: "BOOLEAN"},
)
def _predict(call: Call, context: pa.Array) -> Transform:
    stored = pa.Table.from_struct_array(context.flatten())
    models, keys = read_models(call["model"], stored), stored["group"].to_pylist()
    if len(set(keys)) < len(keys):
        raise several_rows(call["model"], max(pc.value_counts(stored["group"]).field("counts").to_pylist()))
    if models:
        return _Scoring(call, models, _group_finder(_group_pairs(call), keys) if call.by else None)
    if not call.by:
        raise UserError(f"the model {call['model'].name!r} has no rows; train it on a table that has some")
    return lambda batch: {}


def _linear_score(call: Call, columns: list[str]) -> str:
    """SQL for a linear model's score, which DuckDB works out in less time than it takes to send the rows to Python.

    It is NULL for any other model. A row whose score is not finite is left to Python too.
    """
    kinds = [kind for _, kind in call["model"].features]
    if call.by or len(columns) > _MOST_SUMMED_IN_SQL or kinds != ["number"] * len(columns):
        return "NULL::DOUBLE"
    return total([f"{FACTS}.weights[{place}] * {column}" for place, column in enumerate(["1", *columns], 1)])


def _prediction(model: ModelTable) -> str:
    choice = f"CASE WHEN isfinite({_SCORE}) THEN 1 + ({_SCORE} > 0)::INTEGER ELSE {RESULT}.choice END"
    label = f"({FACTS}.classes::{model.prediction_type}[])[{choice}]"
    if model.prediction_type != "DOUBLE":
        return label
    return f"CASE WHEN len({_LABELS}) > 0 THEN {label} WHEN isfinite({_SCORE}) THEN {_SCORE} ELSE {RESULT}.value END"


def _shares() -> str:
    odds = f"1 / (1 + exp({_SCORE})), 1 / (1 + exp(-{_SCORE}))"
    return f"CASE WHEN isfinite({_SCORE}) AND len({_LABELS}) = 2 THEN [{odds}] ELSE {RESULT}.shares END"


def _probabilities(model: ModelTable, grouped: bool) -> str:
    if grouped:  # a slice would copy the whole list for each row
        return f"map(list_select({_LABELS}, range({RESULT}.first, {RESULT}.first + len({_SHARES}))), {_SHARES})"
    # `map` searches every row for repeated keys, and takes eight times as long as the cast of a struct.
    usual = ["false", "true"] if model.prediction_type == "BOOLEAN" else ["0", "1"]
    pair = struct({label: f"{_SHARES}[{place}]" for place, label in enumerate(usual, 1)}) + "::MAP(VARCHAR, DOUBLE)"
    is_pair = f"{_LABELS} = {literal(usual)} AND {_SHARES} IS NOT NULL"
    return f"CASE WHEN {is_pair} THEN {pair} ELSE map({_LABELS}, {_SHARES}) END"


def plan_predicting(call: Call, model: ModelTable) -> str:
    source = call.source
    trained = [pair.known for pair in _group_pairs(call) if pair.reading]
    columns = SentColumns(source, model.features)
    sent = (
        {"group": _group_texts(call.by), "ignores_accents": _ignores_accents(call.by)}
        if call.by or not columns.always
        else {}
    )
    stored = f"SELECT list({struct(model.sent | {'group': _group_texts(trained)})}) FROM {model.sql}"
    score = _linear_score(call, list(columns.always.values()))
    needed = f"isfinite({score}) IS NOT TRUE"
    scored = _predict.sql(call, Scan(source.sql), sent | columns.always, stored, needed, columns.on_request)
    scored = f"SELECT *, {_shares()} AS {_SHARES} FROM (SELECT *, {score} AS {_SCORE} FROM ({scored}))"
    added = {"prediction": _prediction(model), "probabilities": _probabilities(model, bool(call.by))}
    return f"SELECT * EXCLUDE ({RESULT}, {FACTS}, {_SCORE}, {_SHARES}), {aliased(call.added(added))} FROM ({scored})"

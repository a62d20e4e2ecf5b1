"""The plan and the step of `explain_predictions`. Python gives each row lists, which SQL unnests."""

from __future__ import annotations

from typing import NamedTuple

from duckmine.declare.steps import (
    FACTS,
    RESULT,
    Tables,
    Transform,
    stream_step,
)
from duckmine.encode.arrow import Columns, lists, to_arrow
from duckmine.encode.feature_set import FeatureSet
from duckmine.encode.reasons import as_text
from duckmine.models.applying.class_argument import class_places
from duckmine.models.applying.contributions import entries_of, exponential_shares
from duckmine.models.applying.describing import by_shared_groups
from duckmine.models.applying.group_matching import Owners, models_by_group, sent_groups, stacks_and_owners
from duckmine.models.applying.predictor import Predictor
from duckmine.models.format.reading import ModelTable
from duckmine.models.inputs.new_rows import REQUESTS, Reader, SentColumns
from duckmine.models.inputs.preparation import SPARSE_KINDS, starts
from duckmine.models.model import Contributions, Model, for_each_member
from duckmine.plan.call import Call
from duckmine.plan.schema import Column
from duckmine.plan.source import Scan
from duckmine.plan.sql import template
from duckmine.runtime.lazy import np, pa, pc

_ABSENT_TERMS = "(absent terms)"
_RESULT_COLUMNS = ("id", "feature", "value", "contribution", "rank", "baseline", "class")


class _Cells(NamedTuple):
    """(n, w) arrays, with a column for each dense input, each sparse feature, and each of a row's terms.

    `contributions` is NaN where a row has nothing to list. `names` index the explanation's own. `amounts` are the
    values of a list's positions and of terms, which SQL cannot look up.
    """

    contributions: np.ndarray
    names: np.ndarray
    amounts: np.ndarray


class _Explaining:
    def __init__(self, call: Call, stacks: list[Model], owners: Owners) -> None:
        models = for_each_member(stacks)
        preparation, method = models[0].preparation, models[0].method
        self._predictor, self._explain = Predictor(stacks, call.source), method.explainer(stacks)
        self._reader = Reader(call.function, call.source, call["model"].features, preparation)
        self._owners, self._top = owners, call["top"]
        self._class_places = None if call["class"] is None else class_places(call["class"], models)
        self._is_exponential = np.array(list(map(method.is_exponential, models)))
        self._labels = pa.array([label for model in models for label in model.labels], pa.large_string())
        self._first_labels = starts([model.labels for model in models])

        dense = len(preparation.dense)
        sparse = [column.name for column, kind in preparation.features if kind in SPARSE_KINDS]
        terms = [model.names[dense:] for model in models]
        self._names = pa.array([*models[0].names[:dense], *sparse, *(name for own in terms for name in own)])
        self._first_terms = dense + len(sparse) + starts(terms)
        # The place, from 1, of the source's column that has each name's value; 0 if it has none.
        place_of = {column: place for place, column in enumerate(call.source.columns, 1)}
        self._places = np.zeros(len(self._names), np.int32)
        for index, ((column, _), position) in enumerate(preparation.dense):
            self._places[index] = 0 if position else place_of[call.source.column(column.name, "the model")]
        self._is_absent = np.isin(np.arange(len(self._names)), np.arange(dense, dense + len(sparse)))
        is_shown = np.isin(np.arange(len(place_of)) + 1, self._places)
        self.facts = {"is_shown": [is_shown.tolist()], REQUESTS: [self._reader.requests]}

    def __call__(self, batch: pa.RecordBatch) -> Columns:
        features, owners = self._reader(batch), self._owners(batch)
        if self._class_places is not None:
            owners = np.where(self._class_places[owners] < 0, -1, owners)
        answered, prepared, owners = self._predictor.prepare(features, owners)
        if not len(owners):
            return {}
        classes = self._classes(prepared, owners)
        found = self._explain(prepared, owners, classes)
        answers = self._ranked(self._cells(self._in_score(found, prepared, owners), features[answered], owners))
        baseline = np.where(self._is_exponential[owners], np.exp(np.minimum(found.baseline, 709)), found.baseline)
        answers["baseline"] = pa.array(baseline)
        if len(self._labels):
            answers["class"] = self._labels.take(self._first_labels[owners] + classes)
        if answered.all():
            return answers
        places = pa.array(answered.cumsum() - 1, mask=~answered)
        return {name: column.take(places) for name, column in answers.items()}

    def _classes(self, prepared: FeatureSet, owners: np.ndarray) -> np.ndarray:
        if self._class_places is not None:
            return self._class_places[owners]
        counts = self._predictor.label_counts[owners]
        predicted = self._predictor.score(prepared, owners).argmax(axis=1) if counts.max() > 2 else 0
        return np.where(counts == 2, 1, predicted)

    def _in_score(self, found: Contributions, prepared: FeatureSet, owners: np.ndarray) -> Contributions:
        """Contributions to an exponent become shares of the change in the prediction itself."""
        if not self._is_exponential.any():
            return found
        rows, is_exponential = entries_of(prepared)[0], self._is_exponential[owners]
        totals = found.dense.sum(axis=1) + found.absent.sum(axis=1) + np.bincount(rows, found.terms, len(owners))
        factors = np.ones(len(owners))
        factors[is_exponential] = exponential_shares(found.baseline[is_exponential], totals[is_exponential])
        by_row = factors[:, None]
        return Contributions(found.baseline, found.dense * by_row, found.terms * factors[rows], found.absent * by_row)

    def _cells(self, found: Contributions, features: FeatureSet, owners: np.ndarray) -> _Cells:
        given = self._predictor.recode(features, owners)
        rows, columns, amounts = entries_of(given)
        fixed = found.dense.shape[1] + found.absent.shape[1]
        places = fixed + np.arange(len(rows)) - rows.searchsorted(rows)
        shape = len(owners), places.max(initial=fixed - 1) + 1
        cells = _Cells(np.full(shape, np.nan), np.zeros(shape, np.int32), np.full(shape, np.nan))
        cells.contributions[:, :fixed] = np.hstack([found.dense, np.where(found.absent == 0, np.nan, found.absent)])
        cells.names[:, :fixed] = np.arange(fixed)
        cells.amounts[:, : found.dense.shape[1]] = given.values
        cells.contributions[rows, places], cells.amounts[rows, places] = found.terms, amounts
        cells.names[rows, places] = self._first_terms[owners[rows]] + columns
        return cells

    def _ranked(self, cells: _Cells) -> dict[str, pa.Array]:
        # The last digits of a fit vary with the order of its rows, and must not decide a tie.
        sizes = abs(cells.contributions) / np.fmax.reduce(abs(cells.contributions), axis=1, initial=1e-300)[:, None]
        order = np.argsort(-sizes.round(11), axis=1, kind="stable")[:, : self._top]
        order += np.arange(len(order))[:, None] * sizes.shape[1]
        is_listed = ~np.isnan(sizes.take(order))
        offsets, chosen = np.append(0, is_listed.sum(axis=1).cumsum()), order[is_listed]
        names = cells.names.take(chosen)
        places = self._places.take(names)
        answers = {
            "features": lists(offsets, pa.DictionaryArray.from_arrays(names, self._names)),
            "contributions": lists(offsets, pa.array(cells.contributions.take(chosen) + 0.0)),
            "places": lists(offsets, pa.array(places)),
        }
        if not places.all():
            texts = as_text(to_arrow(np.where(places, np.nan, cells.amounts.take(chosen)), pa.float64()))
            answers["values"] = lists(offsets, pc.if_else(self._is_absent[names], _ABSENT_TERMS, texts))
        return answers


@stream_step(
    returns={
        "features": "VARCHAR[]",
        "contributions": "DOUBLE[]",
        "places": "INTEGER[]",
        "values": "VARCHAR[]",
        "baseline": "DOUBLE",
        "class": "VARCHAR",
    },
    is_shown="BOOLEAN[]",
    **{REQUESTS: "BOOLEAN"},
)
def _explain(call: Call, tables: Tables) -> Transform:
    models, owners = stacks_and_owners(call, call["model"], tables)
    return _Explaining(call, models, owners) if models else lambda batch: {}


def plan_explaining(call: Call, model: ModelTable, id: Column) -> str:
    call.check_summary(_RESULT_COLUMNS)
    keys, call = call.source.keys, by_shared_groups(call, model)
    source = call.source
    columns = SentColumns(call.function, source, model.features)
    sent = (sent_groups(call.by) if call.by or not columns.always else {}) | columns.always
    explained = _explain.sql(call, Scan(source.sql), sent, models_by_group(call, model), optional=columns.on_request)
    texts, doubles = [], []
    for place, column in enumerate(source.columns, 1):
        text = f"CASE WHEN {FACTS}.is_shown[{place}] THEN {column.nan_as_null()}::VARCHAR END"
        texts.append("NULL" if column.type == "DOUBLE" else text)
        doubles.append(column.sql if column.type == "DOUBLE" else "NULL")
    pieces = {"texts": ", ".join(texts), "doubles": ", ".join(doubles), "result": RESULT}
    return template("explanations", explained=explained, keys=keys, id=id.sql, **pieces)

"""The steps of `impute`, which work out the fills as lists of each type of feature."""

from __future__ import annotations

from typing import Any

from duckmine.declare.steps import (
    Rows,
    row_step,
    whole_step,
)
from duckmine.encode.arrow import Columns, lists, to_arrow
from duckmine.encode.categories import refuse_misread_text
from duckmine.encode.feature_set import FeatureSet, width_at
from duckmine.encode.features import FeatureInput
from duckmine.encode.groups import raw_columns
from duckmine.encode.stacking import stacked
from duckmine.models.inputs.imputing import Imputer, learn_imputation
from duckmine.models.inputs.preparation import starts
from duckmine.models.inputs.vocabulary import level_counts_of
from duckmine.plan.call import Call
from duckmine.plan.matching import Pair
from duckmine.plan.schema import Column
from duckmine.plan.source import GROUP, ROW
from duckmine.runtime.errors import TooFewRows
from duckmine.runtime.lazy import np, pa
from duckmine.runtime.threads import parallel_blocks

LIST_OF_TYPE = {"number": "numbers", "category": "texts", "vector": "vectors"}
_VALUES_READ_TOGETHER = 2**17


def inputs_of(call: Call) -> FeatureInput:
    """The features, and then the other predictors. Booleans take a mode, not a mean."""
    columns = list(dict.fromkeys(call["features"].columns + (call["predictors"] or [])))
    categorical = call["features"].categorical + [column for column in columns if column.is_boolean]
    return FeatureInput(columns, categorical, call.source)


def reference_inputs(call: Call) -> FeatureInput:
    """Gives the reference's features, whose numbers arrive as DOUBLE."""
    inputs, reference = inputs_of(call), call["reference"]
    columns, categorical = [], []
    for column in inputs.columns:
        is_number = inputs.type_of(column) == "number"
        columns.append(Column(column.name, "DOUBLE" if is_number else reference.column(column.name, "features").type))
        if call["features"].is_listed(column) or (inputs.type_of(column) == "category" and not columns[-1].is_text):
            categorical.append(columns[-1])
    return FeatureInput(columns, categorical, reference)


def _places(features: FeatureSet, inputs: FeatureInput) -> dict[Column, slice]:
    places, start = {}, 0
    for column in inputs.columns:
        width = width_at(features.names, start, column.name)
        places[column], start = slice(start, start + width), start + width
    return places


def _learn(
    call: Call, values: np.ndarray, groups: np.ndarray, level_counts: np.ndarray, predictors: np.ndarray, count: int
) -> Imputer:
    """Learns the fills from rows that are sorted by their `groups`, of which there are `count`."""
    offsets = np.append(0, np.bincount(groups, minlength=count).cumsum()) if call.by else None
    learned = learn_imputation(values, level_counts, call["method"], offsets)
    counts = np.broadcast_to(level_counts, (count, len(level_counts)))
    return Imputer([learned], counts, call["method"], call["k"], predictors)


def _reference_table(call: Call, rows: Rows) -> pa.Table | None:
    reference = rows.tables.get("reference")
    if reference is not None and not len(reference) and not call.by:
        raise TooFewRows(1, 0, "reference")
    return reference


def sent_for(inputs: FeatureInput) -> dict[Column, dict[str, str]]:
    """For each column, the SQL that is sent for it, by name."""
    return {
        column: {f"c{number}.{i}": sql for i, sql in enumerate(inputs.only([column]).select())}
        for number, column in enumerate(inputs.columns)
    }


class _InputReader:
    """Reads some of the inputs: any reference's rows, and then the source's."""

    def __init__(self, call: Call, table: pa.Table, reference: pa.Table | None) -> None:
        self._call, self._table, self._reference = call, table, reference
        self.inputs = inputs_of(call)
        self._teacher = self.inputs if reference is None else reference_inputs(call)

    def __call__(self, places: slice) -> FeatureSet:
        inputs, features = _read(self._table, self.inputs, places)
        teacher, teaching = inputs, features
        if self._reference is not None:
            teacher, teaching = _read(self._reference, self._teacher, places)
        if self._call["method"] in ("knn", "regression"):
            teacher.prepare(teaching, np.array([0, len(teaching)]))
        gappy = []  # a column that has nothing to fill or to teach may be an id
        for name, levels, values in zip(features.names, features.levels, features.values.T, strict=True):
            if name in inputs.suspects:
                refuse_misread_text(self._call.source, inputs.suspects[name], levels)
            if name in teacher.suspects and np.isnan(values).any():
                gappy.append(teacher.suspects[name])
        teacher.only(gappy).prepare(teaching, np.array([0, len(teaching)]))
        if self._reference is None:
            return features
        pairs = {
            new.name: Pair(new, known, "reference") for new, known in zip(inputs.columns, teacher.columns, strict=True)
        }
        return stacked(teaching, features, pairs, respells=True)


def _read(table: pa.Table, inputs: FeatureInput, places: slice) -> tuple[FeatureInput, FeatureSet]:
    """The inputs at those places, and their values."""
    chosen = inputs.only(inputs.columns[places])
    sent = [column for place in range(len(inputs.columns))[places] for column in raw_columns(table, f"c{place}")]
    return chosen, chosen.read(sent)


_FILLS = {"numbers": "DOUBLE[]", "texts": "VARCHAR[]", "vectors": "DOUBLE[][]"}


@whole_step(returns=_FILLS)
def typical_fills(call: Call, rows: Rows) -> Columns:
    """One row, whose fills serve all rows. Long columns are read one by one, which needs no matrix of all."""
    table, reference = rows.table(), _reference_table(call, rows)
    reader, teaching = _InputReader(call, table, reference), slice(None if reference is None else len(reference))

    def typical(start: int, stop: int) -> dict[str, list]:
        inputs, own = reader.inputs.only(reader.inputs.columns[start:stop]), reader(slice(start, stop))
        fill = learn_imputation(own.values[teaching], level_counts_of(own), call["method"])["fill"]
        places = _places(own, inputs)
        return {
            name: _members(kind, fill, own, [places[c] for c in places if inputs.type_of(c) == kind]).to_pylist()
            for kind, name in LIST_OF_TYPE.items()
        }

    longest = max(len(table), 0 if reference is None else len(reference))
    blocks = parallel_blocks(typical, len(reader.inputs.columns), 1 + _VALUES_READ_TOGETHER // longest)
    return {name: [[fill for block in blocks for fill in block[name]]] for name in _FILLS}


@row_step(returns=_FILLS)
def row_fills(call: Call, rows: Rows) -> Columns:
    """A row with a missing value gets a list of all its features of each type; the other rows get empty lists."""
    inputs, table = inputs_of(call), rows.table()
    rows.close()
    numbers, reference = table[ROW].to_numpy(), _reference_table(call, rows)
    features = _InputReader(call, table, reference)(slice(None))
    groups = np.zeros(len(features), np.int64)
    if call.by:
        groups[:] = np.concatenate([each[GROUP].to_numpy() for each in (reference, table) if each is not None])
    del table
    places = _places(features, inputs)
    wanted, predictors = np.zeros((2, len(features.names)), bool)
    for marks, columns in ((wanted, call["features"].columns), (predictors, call["predictors"] or inputs.columns)):
        for column in columns:
            marks[places[column]] = True
    first_of_source = len(features) - len(numbers)
    teaching: Any = slice(None if reference is None else first_of_source)
    if call.by:
        teaching = np.argsort(groups[teaching].astype(np.min_scalar_type(groups.max())), kind="stable")
    order = np.argsort(numbers, kind="stable")
    has_gap = ~features.complete[first_of_source + order]
    changed = first_of_source + order[has_gap]
    given = features.values.take(changed, axis=0)
    filled, gappy = given.copy(), np.isnan(given).any(axis=0)
    # A feature that is no predictor is filled on its own, so that its missing values cost the others no donors.
    for run in (wanted & predictors, *np.eye(len(wanted), dtype=bool)[wanted & ~predictors]):
        if (run & gappy).any():
            used: Any = slice(None) if (run | predictors).all() else run | predictors
            values, counts = np.ascontiguousarray(features[teaching].values[:, used]), level_counts_of(features)[used]
            imputer = _learn(call, values, groups[teaching], counts, predictors[used], groups.max() + 1)
            filled[:, used] = np.where(run[used], imputer.filled(given[:, used], groups[changed]), filled[:, used])
    answers, lists_before = {ROW: numbers[order]}, np.append(0, has_gap.cumsum())
    for kind, name in LIST_OF_TYPE.items():
        own = [places[column] for column in call["features"].columns if inputs.type_of(column) == kind]
        answers[name] = lists(lists_before * len(own), _members(kind, filled, features, own))
    return answers


def _members(kind: str | None, filled: np.ndarray, features: FeatureSet, places: list[slice]) -> pa.Array:
    """The features at `places`, which are of one kind, row after row."""
    columns = [index for place in places for index in range(place.start, place.stop)]
    values = filled.take(columns, axis=1)
    if kind == "category":
        levels = [features.levels[index] for index in columns]
        codes = to_arrow((values + starts(levels)[:-1]).ravel(), pa.float64()).cast(pa.int64())
        return pa.concat_arrays([pa.array([], pa.large_string()), *levels]).take(codes)
    numbers = to_arrow(values.ravel(), pa.float64())
    if kind == "number":
        return numbers
    widths = np.tile(np.array([place.stop - place.start for place in places], int), len(filled))
    return lists(np.append(0, widths.cumsum()), numbers)

"""The plan and the steps of `drift`. A table as the reference is first summarised as a model's training table is."""

from __future__ import annotations

from functools import partial
from operator import itemgetter
from typing import Annotated, Any

from duckmine.declare.steps import (
    Rows,
    Tables,
    plan_summary,
    summary_step,
    whole_step,
)
from duckmine.encode.arrow import Columns
from duckmine.encode.feature_set import FeatureSet
from duckmine.encode.features import FeatureKind, feature_type
from duckmine.encode.groups import select_inputs
from duckmine.models.applying.feature_changes import Change, changes_of, judged
from duckmine.models.applying.group_matching import (
    Owners,
    group_pairs,
    group_texts,
    models_and_owners,
    models_by_group,
    sent_groups,
)
from duckmine.models.applying.predictor import require_one_design
from duckmine.models.format.layout import joined_arrays, split_arrays
from duckmine.models.format.reading import ModelTable
from duckmine.models.inputs.columns import ModelInput
from duckmine.models.inputs.feature_summary import Summary, only_features, stored_summary, summary_against, summary_of
from duckmine.models.inputs.levels_present import compact
from duckmine.models.inputs.new_rows import Reader, SentColumns, pair_of
from duckmine.models.inputs.preparation import Feature, Preparation
from duckmine.models.inputs.vocabulary import describe, with_trained_widths
from duckmine.plan.call import Call
from duckmine.plan.kinds import TableName, as_names
from duckmine.plan.schema import Table
from duckmine.plan.side_tables import SideTable
from duckmine.plan.source import GROUP
from duckmine.plan.sql import aliased, quote, struct
from duckmine.runtime.errors import UserError
from duckmine.runtime.job import checkpoint
from duckmine.runtime.lazy import np, pa
from duckmine.runtime.parts import Parts
from duckmine.runtime.side_by_side import parallel_groups

_FIGURES = {"feature": "VARCHAR", **dict.fromkeys(("psi", "missing", "reference_missing", "unseen"), "DOUBLE")}
_FIGURES["drifted"] = "BOOLEAN"
_ARRAYS = {"layout": "VARCHAR", "numbers": "DOUBLE[]", "integers": "BIGINT[]", "texts": "VARCHAR[]"}
_MARK = "__duckmine_is_mark"
"""The source gets one more row, which has this flag and no values, so that the step runs even if it has no others."""


def _is_model(table: Table) -> bool:
    return all(map(table.find, ("format_version", "layout", "method")))


def _with_lost_columns(call: Call) -> Call:
    """A column that only the reference has counts as missing in every row of the source."""
    lost = [column.name for column in call.table_in("reference").columns if not call.table.find(column.name)]
    if not lost:
        return call
    relation = f"(SELECT *, {aliased(dict.fromkeys(lost, 'NULL'))} FROM {call.table.sql})"
    return call.with_source(relation, dict.fromkeys(lost, '"NULL"'))


class _TableOrModel(TableName):
    def check(self, name: str, value: Any, call: Call) -> Table:
        table = super().check(name, value, call)
        return ModelTable(table.name, table.row_type, relation=table.relation) if _is_model(table) else table


def _given_names(call: Call) -> list[str]:
    return as_names("features", "*" if call.values["features"] is None else call.values["features"])


class _DriftFeatures(FeatureKind):
    """Against a table they are an input, which reads that table. Against a model they are only names."""

    def check(self, name: str, value: Any, call: Call) -> Any:
        reference, given = call.table_in("reference"), _given_names(call)
        if isinstance(reference, ModelTable):
            return self.names_in(name, given, call)
        if not any(call.table.find(column.name) for column in reference.columns):
            remedy = "the new rows come first" if _is_model(call.table) else "give them the same names"
            raise UserError(f"{call.table.name!r} and {reference.name!r} share no column; {remedy}")
        named = [call.table.column(each, name).name for each in given if each != "*"]
        listed = self.names_in(name, given, _with_lost_columns(call))
        names = [each for each in listed if each in named or ((own := reference.find(each)) and feature_type(own))]
        known = super().check(name, names, call.on_reference({"exclude": None}))
        features = tuple(Feature(column, known.type_of(column) or "") for column in known.columns)
        return ModelInput(features, {}, reference, known.categorical, known.for_free_text)


TableOrModel = Annotated[Table, _TableOrModel()]
DriftFeatures = Annotated[Any, _DriftFeatures()]


def _summary_in_passes(call: Call, parts: Parts) -> Columns:
    features, declared = parts.through(itemgetter("features")), call["features"].features
    preparation = Preparation(declared, {}, features.first(_described, declared))
    summary = summary_of(features, preparation, lists_any_term=True)
    return {name: [value] for name, value in joined_arrays(preparation.arrays | summary.arrays()).items()}


def _described(features: FeatureSet, declared: tuple[Feature, ...]) -> dict[str, np.ndarray]:
    """Describes the features by the lengths of their lists, which is all that matters here."""
    return describe(compact(features[:0]), declared)


def _summary(call: Call, features: FeatureSet) -> Columns:
    return _summary_in_passes(call, Parts.of({"features": features}))


_summarising = summary_step("drift_reference", _summary, _ARRAYS, _summary_in_passes)


def _expected_features(call: Call) -> tuple[Feature, ...]:
    return call["reference"].features if isinstance(call["reference"], ModelTable) else call["features"].features


def _references(call: Call, tables: Tables) -> tuple[list[Preparation], Owners]:
    """The summary of each of the reference's groups, among the arrays of a preparation."""
    reference = call["reference"]
    if isinstance(reference, ModelTable):
        models, owners = models_and_owners(call, reference, tables)
        if not all("summary_rows" in model.preparation.arrays for model in models):
            raise UserError(
                f"the model {reference.name!r} is from an earlier duckmine, and has no summary of its features; "
                "pass its training table as reference"
            )
        require_one_design(models)
        return [model.preparation for model in models], owners
    stored = tables["summaries"]
    if not (len(stored) or call.by):
        raise UserError(f"reference {reference.name!r} has no rows; name a table that has some")
    preparations = [Preparation(call["features"].features, {}, arrays) for arrays in split_arrays(stored)]
    return preparations, Owners(group_pairs(call, reference), stored["group"].to_pylist())


def _group_of_row(table: pa.Table) -> np.ndarray:
    return table[GROUP].to_numpy() if GROUP in table.column_names else np.zeros(len(table), np.int32)


def _groups_in(table: pa.Table, is_empty: bool) -> np.ndarray:
    return np.unique(_group_of_row(table)[is_empty | ~table[_MARK].to_numpy()])


def _summaries_of_part(
    table: pa.Table, reader: Reader, owners: Owners, preparations: list[Preparation], is_empty: bool
) -> dict[tuple[int, int], Summary]:
    """Summarises a part's rows, by the number of the source's group and the place of its reference."""
    is_kept = np.ones(len(table), bool) if is_empty else ~table[_MARK].to_numpy()
    table = table if is_kept.all() else table.filter(is_kept)
    features = with_trained_widths(reader.of_table(table), preparations[0])
    groups = _group_of_row(table)
    order, places = np.argsort(groups, kind="stable"), owners(table)
    by_group = np.split(order, np.flatnonzero(np.diff(groups[order])) + 1) if len(table) else []
    by_group = [rows for rows in by_group if places[rows[0]] >= 0]

    def summary(rows: np.ndarray) -> Summary:
        own = features if len(rows) == len(table) else features[rows]
        return summary_against(own[:0] if is_empty else own, preparations[places[rows[0]]])

    keys = [(int(groups[rows[0]]), int(places[rows[0]])) for rows in by_group]
    return dict(zip(keys, parallel_groups(summary, by_group, list(map(len, by_group))), strict=True))


@whole_step({GROUP: "INTEGER", **_FIGURES})
def _drift(call: Call, rows: Rows) -> Columns:
    preparations, owners = _references(call, rows.tables)
    is_empty = rows.count == 1
    summaries: dict[tuple[int, int], Summary] = {}
    if preparations:
        preparations = _narrowed_to_features(call, preparations)
        reader = Reader(call.function, call.source, _expected_features(call), preparations[0], _name_of_reference(call))
        for of_part in rows.parts.each(_summaries_of_part, reader, owners, preparations, is_empty):
            for key, summary in of_part.items():
                summaries[key] = summaries[key] + summary if key in summaries else summary
    pair_with = partial(pair_of, call.source, table=_name_of_reference(call))
    changes: list[Change] = []
    for (group, place), summary in summaries.items():
        checkpoint()
        changes += changes_of(group, summary, stored_summary(preparations[place]), preparations[place], pair_with)
    all_groups = np.concatenate(rows.parts.map(_groups_in, is_empty))
    figures = judged(changes, np.setdiff1d(all_groups, [group for group, _ in summaries]).tolist())
    return {GROUP: figures["group"], **figures}


def _name_of_reference(call: Call) -> str:
    return "the model" if isinstance(call["reference"], ModelTable) else repr(call["reference"].name)


def _narrowed_to_features(call: Call, preparations: list[Preparation]) -> list[Preparation]:
    """A model's features, less those that the call leaves out."""
    if not isinstance(call["reference"], ModelTable):
        return preparations
    named, trained = {call.source.find(name) for name in call["features"]}, preparations[0].features
    is_all = "*" in _given_names(call)
    for column in () if is_all else named - {call.source.find(each.name) for each, _ in trained}:
        assert column is not None
        raise UserError(f"features names the column {column.name!r}, which is no feature of the model; leave it out")
    # A feature that the source lacks is refused when it is read, unless the call names others.
    wanted = [call.source.find(column.name) in named | ({None} if is_all else set()) for column, _ in trained]
    if not any(wanted):
        raise UserError("features leaves none of the model's features; name at least one")
    return preparations if all(wanted) else [only_features(each, wanted) for each in preparations]


def plan_drift(call: Call) -> str:
    reference = call["reference"]
    if isinstance(reference, ModelTable):
        tables = models_by_group(call, reference)
    else:
        call = _with_lost_columns(call)
        names = [column.name for column, _ in call["features"].features]
        known = call.on_reference({"features": names, "exclude": None})
        arrays = {"__duckmine_arrays": struct({name: f"answers.{name}" for name in _ARRAYS})}
        summaries = plan_summary(known, _summarising, select_inputs(known), arrays)
        fields = {name: f"__duckmine_arrays.{name}" for name in _ARRAYS} | {"group": group_texts(known.by)}
        tables = {"summaries": SideTable(f"({summaries})", fields)}
    columns = SentColumns(call.function, call.source, _expected_features(call), _name_of_reference(call))
    figures = {name: f"answers.{name}" for name in _FIGURES}
    marked = (
        f"(SELECT *, false AS {quote(_MARK)} FROM {call.table.sql} UNION ALL BY NAME SELECT true AS {quote(_MARK)})"
    )
    sent = sent_groups(call.by) | columns.always | {_MARK: quote(_MARK)}
    return plan_summary(call.with_source(marked, {}), _drift, sent, figures, tables=tables)

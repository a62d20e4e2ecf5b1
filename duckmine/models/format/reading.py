"""Reads models from the rows of a table, and checks them."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import TYPE_CHECKING, Annotated, Any

from duckmine.encode.arrow import doubles, lists, one_array
from duckmine.models.format.layout import (
    FORMAT_VERSION,
    HEADER,
    LIST_OF_KIND,
    STORED,
    Lists,
    checksums_of,
    places_in,
)
from duckmine.models.format.signature import Signature, features_in_type, read_signature, without_enum
from duckmine.models.inputs.feature_summary import check_summary
from duckmine.models.inputs.preparation import Arrays, Damaged, Feature, Preparation, expect, require
from duckmine.models.inputs.preprocessing import check_preparation, checked_preprocess, serves_stacks
from duckmine.models.model import Model, StoredClasses, all_methods
from duckmine.plan.kinds import TableName
from duckmine.plan.matching import Pair
from duckmine.plan.schema import Column, Table
from duckmine.runtime.cohorts import cohorts_by, in_cohorts
from duckmine.runtime.errors import UserError
from duckmine.runtime.job import checkpoint
from duckmine.runtime.lazy import np, pa, pc
from duckmine.runtime.stacks import alike, go_alone
from duckmine.text.options import FORMAT_1_WORDS

if TYPE_CHECKING:
    from duckmine.plan.call import Call


@dataclass(frozen=True)
class ModelTable(Table):
    """A model as planning sees it: by the types of its columns alone."""

    @cached_property
    def features(self) -> tuple[Feature, ...]:
        """Gives the features of the table's first model. Each model has its own in its signature."""
        column = self.find("features")
        return features_in_type(column.type) if column else ()

    @cached_property
    def prediction_type(self) -> str:
        element = self._own("classes", lambda column: column.element is not None).element
        assert element is not None
        # An empty list has no type in a JSON file or a data frame.
        return "DOUBLE" if element.type in ("JSON", '"NULL"') else without_enum(element)

    @cached_property
    def group_columns(self) -> list[Column]:
        """All columns but the model's own."""
        own = {self.find(name) for name in (*STORED, "features", "classes")}
        return [column for column in self.columns if column not in own]

    def groups_shared_with(self, table: Table) -> list[str]:
        """Another column, such as a version, tells only the models apart."""
        return [column.name for column in self.group_columns if table.find(column.name)]

    @cached_property
    def sent(self) -> dict[str, str]:
        """SQL for the columns that `read_models` reads."""
        columns = {name: f"try_cast({self._own(name).sql} AS {kind})" for name, kind in STORED.items()}
        self.prediction_type  # noqa: B018
        return columns | {"classes": "classes::VARCHAR[]"}

    def column(self, name: str, argument: str) -> Column:
        if argument == "by" and not self.find(name):
            trained = f"by := {[column.name for column in self.group_columns]}" if self.group_columns else "no by"
            raise UserError(
                f"by names the column {name!r}, which {self.name!r} lacks; the model was trained with {trained}"
            )
        return super().column(name, argument)

    def _own(self, name: str, test: Callable[[Column], bool] = lambda _: True) -> Column:
        column = self.find(name)
        if column is None or not test(column):
            raise UserError(
                f"{self.name!r} is not a model, or is damaged or from a newer duckmine, as it lacks a model's column "
                f"{name!r}; name a table that holds the whole result of train"
            )
        return column


class ModelName(TableName):
    def check(self, name: str, value: Any, call: Call) -> ModelTable:
        table = super().check(name, value, call)
        return ModelTable(table.name, table.row_type, relation=table.relation)


ModelSource = Annotated[ModelTable, ModelName()]


def read_models(table: ModelTable, rows: pa.Table) -> list[Model]:
    """A model for each row of the columns `table.sent`, checked throughout, so that kernels can trust it."""
    models: dict[int, Model] = {}
    for members, stack in read_stacks(table, rows):
        models.update(zip(members.tolist(), stack.one_by_one(), strict=True))
    return [models[row] for row in range(len(rows))]


def read_stacks(table: ModelTable, rows: pa.Table) -> list[tuple[np.ndarray, Model]]:
    """Reads the table's models, in cohorts where they can be. Each comes with its rows."""
    for version in set(rows["format_version"].to_pylist()) - set(range(1, FORMAT_VERSION + 1)):
        require(version is not None and version > FORMAT_VERSION, f"format_version is {version}")
        raise UserError(
            f"the model has format_version {version}, newer than the {FORMAT_VERSION} that this duckmine reads; "
            "upgrade duckmine or train it again"
        )
    joined = {name: Lists(rows[name], name) for name in LIST_OF_KIND.values()}
    cohorts = _possible_cohorts(rows)
    firsts = rows.select([*HEADER, "classes"]).take(np.array([members[0] for members in cohorts], np.int64))
    checksums = doubles(rows["checksum"])
    models: list[tuple[np.ndarray, Model]] = []
    for members, header in zip(cohorts, firsts.to_pylist(), strict=True):
        checkpoint(len(models), len(cohorts))
        models += in_cohorts(partial(_read_rows, table, header, joined, checksums), members)
    return models


def _possible_cohorts(rows: pa.Table) -> list[np.ndarray]:
    """Rows that differ only in their numbers and integers."""
    if len(rows) < 2:
        return list(np.arange(len(rows))[:, None])
    traits = [rows[name] for name in HEADER] + [pc.list_value_length(rows[name]) for name in ("numbers", "integers")]
    traits += [_as_one_text(one_array(rows[name])) for name in ("texts", "classes")]
    return cohorts_by(np.column_stack([one_array(each).dictionary_encode("encode").indices for each in traits]))


def _as_one_text(texts: pa.Array) -> pa.Array:
    """For each list of texts, one that no other list has."""
    codes = texts.values.dictionary_encode("encode").indices.cast(pa.string())
    return pc.binary_join(lists(texts.offsets, codes, texts.is_null()), ",")


def _read_rows(
    table: ModelTable, header: dict[str, Any], joined: dict[str, Lists], checksums: np.ndarray, rows: np.ndarray
) -> Model:
    """One row's model, or the cohort of several."""
    if len(rows) == 1:
        own = {name: column.at(rows[0]) for name, column in joined.items()}
    else:
        if header["method"] not in (name for name, method in all_methods().items() if method.takes_stacks):
            go_alone(rows.shape)
        own = {name: column.at(rows[0]) if name == "texts" else column.at_each(rows) for name, column in joined.items()}
    stored, checked = checksums[rows].tolist(), [header[name] for name in HEADER]
    if header["format_version"] == 1:
        differs = "its checksum differs, as it also does for a model of format 1 among models of other features"
        require(stored == checksums_of(checked, own, table.features), differs)
    else:
        require(stored == checksums_of(checked, own), "its checksum differs")
    try:
        return _read_model(header, table, own)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        raise Damaged("its parts do not fit together") from None


@lru_cache(maxsize=8)
def _settings(options: str, stored: str, version: int) -> tuple[dict[str, Any], dict[str, Any]]:
    preprocess = checked_preprocess(json.loads(stored))
    if version == 1 and "text" in preprocess:
        preprocess[FORMAT_1_WORDS] = True
    return dict(json.loads(options)), preprocess


@lru_cache(maxsize=256)
def _hold_the_labels(classes: tuple[str, ...], table_type: str, labels: tuple[str, ...], own_type: str) -> bool:
    """Whether the column `classes` still has the model's labels, after whatever cast its table made."""
    pair = Pair(Column("classes", table_type), Column("classes", own_type), "the model")
    try:
        return [pair.value(pair.new, text) for text in classes] == [pair.value(pair.known, text) for text in labels]
    except UserError:
        return False


def _stored_classes(
    table: ModelTable, classes: tuple[str, ...], labels: list[str], signature: Signature, version: int
) -> StoredClasses:
    """Classes that differ from the labels were edited, unless the table of other models has cast them."""
    own_type, table_type = signature.prediction_type, table.prediction_type
    require(len(classes) == len(labels), "classes differs")
    fits = _hold_the_labels(classes, table_type, tuple(labels), own_type) if labels else table_type == "DOUBLE"
    require(fits or not labels or (version > 1 and own_type != table_type), "classes differs")
    return StoredClasses(list(classes), table_type, None if fits else own_type)


def _read_model(header: dict[str, Any], table: ModelTable, joined: Arrays) -> Model:
    if header["method"] not in all_methods():
        raise UserError(f"the model has the method {header['method']!r}, which is unknown here; upgrade duckmine")
    parts: dict[str, Arrays] = {"": {}, "preparation": {}, "parameters": {}}
    for part, name, column, place, shape in places_in(header["layout"]):
        parts[part][name] = joined[column][..., place].reshape(joined[column].shape[:-1] + shape)
    stack = joined["numbers"].shape[:-1]
    parts["preparation"]["sizes"] = alike(parts["preparation"]["sizes"], stack)
    method, labels = all_methods()[header["method"]], expect(parts[""], "labels", str, None).tolist()
    require(method.has_labels == bool(labels) and len(set(labels)) == len(labels), "its classes are wrong")
    options, preprocess = _settings(header["options"], header["preprocess"], header["format_version"])
    if not serves_stacks(preprocess):
        go_alone(stack)
    if header["format_version"] == 1:
        signature = Signature(table.features, "VARCHAR" if labels else "DOUBLE")
    else:
        signature = read_signature(expect(parts[""], "signature", str, 1)[0])
    features = signature.features
    preparation = Preparation(features, preprocess, parts["preparation"], stack)
    require(("text" in preparation.preprocess) == any(kind == "text" for _, kind in features), "preprocess differs")
    check_preparation(preparation, sum(each.shape[-1] for each in joined.values()))
    model = Model(method, options, preparation, labels, int(header["training_rows"]), parts["parameters"])
    model.stored_as = _stored_classes(table, tuple(header["classes"]), labels, signature, header["format_version"])
    model.word_rules, model.target = signature.word_rules, header["target"]
    if "summary_rows" in preparation.arrays:
        check_summary(preparation)
    method.check(model)
    if "entities" in model.parameters:
        model.expect("entities", int, 1)
    if "trials" in model.parameters:
        model.expect("trial_figures", float, len(model.expect("trials", str, None, 3)), 2)
    return model

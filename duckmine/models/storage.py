"""A model as a row of a table, and back. docs/model-format.md describes the format."""

from __future__ import annotations

import json
import math
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import TYPE_CHECKING, Annotated, Any

from duckmine.encode.arrow import Columns, arrow_type, doubles, lists, one_array
from duckmine.models.feature_summary import check_summary
from duckmine.models.model import Model, StoredClasses, all_methods
from duckmine.models.preparation import Arrays, Damaged, Feature, Preparation, expect, require
from duckmine.models.preprocess import check_preparation, checked_preprocess
from duckmine.models.signature import Signature, features_in_type, read_signature
from duckmine.plan.kinds import TableName
from duckmine.plan.matching import Pair
from duckmine.plan.schema import Column, Table
from duckmine.runtime.cohorts import alike, cohorts_by, go_alone, in_cohorts
from duckmine.runtime.errors import UserError
from duckmine.runtime.job import checkpoint
from duckmine.runtime.lazy import np, pa, pc
from duckmine.text.options import FORMAT_1_WORDS, TextOptions

if TYPE_CHECKING:
    from duckmine.plan.call import Call

FORMAT_VERSION = 2
STORED = {
    "format_version": "INTEGER",
    "method": "VARCHAR",
    "target": "VARCHAR",
    "options": "VARCHAR",
    "preprocess": "VARCHAR",
    "training_rows": "BIGINT",
    "layout": "VARCHAR",
    "numbers": "DOUBLE[]",
    "integers": "BIGINT[]",
    "texts": "VARCHAR[]",
    "checksum": "BIGINT",
}
"""The columns that have one type in every model. Planning reads the types of `features` and `classes`."""

_HEADER = ("format_version", "method", "target", "options", "preprocess", "training_rows", "layout")
_BLOCK = 65_536
_LIST_OF_KIND = {"f": "numbers", "i": "integers", "O": "texts"}


@lru_cache(maxsize=256)
def _checksum_of_header(header: tuple, features: tuple[Feature, ...]) -> int:
    """Of the JSON list up to its last member."""
    return zlib.crc32(json.dumps([*header, [[column.name, kind] for column, kind in features]])[:-1].encode())


def _checksums(header: Sequence[Any], joined: Arrays, features: tuple[Feature, ...] = ()) -> list[int]:
    """One for each member. Format 1 has its `features` outside its texts."""
    numbers, integers = np.atleast_2d(joined["numbers"], joined["integers"].astype("<i8", copy=False))
    texts = f", {json.dumps(joined['texts'].tolist())}]"
    checksums = [zlib.crc32(texts.encode(), _checksum_of_header(tuple(header), features))] * len(numbers)
    for start in range(0, numbers.shape[1], _BLOCK):
        # Storage need not keep the bit patterns of NaN and zero.
        block = numbers[:, start : start + _BLOCK] + 0.0
        block[np.isnan(block)] = np.nan
        checksums = list(map(zlib.crc32, block.astype("<f8", copy=False), checksums))
    return list(map(zlib.crc32, integers, checksums))


@lru_cache(maxsize=256)
def _layout(shapes: tuple[tuple[str, str, tuple[int, ...]], ...]) -> str:
    return json.dumps({name: [_LIST_OF_KIND[kind], *shape] for name, kind, shape in shapes})


def joined_arrays(arrays: Arrays, cohort: tuple[int, ...] = ()) -> dict[str, Any]:
    """The columns `layout`, `numbers`, `integers` and `texts`. A cohort's numbers and integers have a row a member."""
    parts: dict[str, list] = {"f": [np.empty((*cohort, 0))], "i": [], "O": []}
    shapes = []
    for name, array in arrays.items():
        kind = array.dtype.kind
        members = () if kind == "O" else cohort
        parts[kind].append(array.reshape(*members, -1))
        shapes.append((name, kind, array.shape[len(members) :]))
    joined = {_LIST_OF_KIND[kind]: np.concatenate(each, axis=-1) for kind, each in parts.items()}
    return {"layout": _layout(tuple(shapes))} | joined


def split_arrays(table: pa.Table) -> list[Arrays]:
    """The reverse, for each row of a table that a step has just made, and so needs no checks."""
    joined = {name: _Lists(table[name], name) for name in _LIST_OF_KIND.values()}
    return [
        {name: joined[column].at(row)[place].reshape(shape) for _, name, column, place, shape in _places(layout)}
        for row, layout in enumerate(table["layout"].to_pylist())
    ]


def _as_row(model: Model, settings: tuple, signature: str) -> dict[str, Any]:
    """`settings` is the start of the header. A cohort's row stands for one of each member."""
    arrays = {"labels": np.array(model.labels, object), "signature": np.array([signature], object)}
    arrays |= {f"preparation.{name}": array for name, array in model.preparation.arrays.items()}
    arrays |= {f"parameters.{name}": array for name, array in model.parameters.items()}
    if model.cohort:
        arrays["preparation.sizes"] = np.tile(arrays["preparation.sizes"], (model.members, 1))
    joined = joined_arrays(arrays, model.cohort)
    header = *settings, model.rows, joined["layout"]
    row = dict(zip(_HEADER, header, strict=True)) | joined
    return row | {"checksum": _checksums(header, joined), "classes": model.labels}


def write_models(models: Sequence[Model], target: str | None, prediction_type: str) -> Columns:
    """The columns `STORED`, and `classes` as text, for the models of one call and each member of their cohorts."""
    if not models:
        return {name: [] for name in (*STORED, "classes")}
    preparation, rows = models[0].preparation, []
    preprocess = json.dumps(preparation.preprocess)
    signature = Signature(preparation.features, prediction_type, _word_rules(preparation.preprocess)).to_json()
    for model in models:
        checkpoint()
        settings = FORMAT_VERSION, model.method.name, target, json.dumps(model.options), preprocess
        rows.append(_as_row(model, settings, signature))
    owners = np.arange(len(models)).repeat([model.members for model in models])
    columns = {"checksum": pa.array([checksum for row in rows for checksum in row["checksum"]])}
    for name in (*_HEADER, "texts", "classes"):
        shared = pa.array([row[name] for row in rows], arrow_type(STORED.get(name, "VARCHAR[]")))
        columns[name] = shared.take(owners) if len(owners) > len(rows) else shared
    for name in ("numbers", "integers"):
        values = np.concatenate([row[name].ravel() for row in rows]) if len(rows) > 1 else rows[0][name].ravel()
        lengths = np.array([row[name].shape[-1] for row in rows])[owners]
        columns[name] = lists(np.append(0, lengths.cumsum()), pa.array(values))
    return columns


def _word_rules(preprocess: dict[str, Any]) -> str:
    return TextOptions.from_values(preprocess).word_rules if "text" in preprocess else ""


@dataclass(frozen=True)
class ModelTable(Table):
    """A model as planning sees it: by the types of its columns alone."""

    @cached_property
    def features(self) -> tuple[Feature, ...]:
        """Those of the table's first model. Each model has its own in its signature."""
        column = self.find("features")
        return features_in_type(column.type) if column else ()

    @cached_property
    def prediction_type(self) -> str:
        element = self._own("classes", lambda column: column.element is not None).element
        assert element is not None
        # An empty list has no type in a JSON file or a data frame.
        return "DOUBLE" if element.type in ("JSON", '"NULL"') else element.type

    @cached_property
    def group_columns(self) -> list[Column]:
        """All columns but the model's own."""
        own = {self.find(name) for name in (*STORED, "features", "classes")}
        return [column for column in self.columns if column not in own]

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


class _ModelName(TableName):
    def check(self, name: str, value: Any, call: Call) -> ModelTable:
        table = super().check(name, value, call)
        return ModelTable(table.name, table.row_type, relation=table.relation)


ModelSource = Annotated[ModelTable, _ModelName()]


def read_models(table: ModelTable, rows: pa.Table) -> list[Model]:
    """A model for each row of the columns `table.sent`, checked throughout, so that kernels can trust it."""
    models: dict[int, Model] = {}
    for members, cohort in read_cohorts(table, rows):
        models.update(zip(members.tolist(), cohort.one_by_one(), strict=True))
    return [models[row] for row in range(len(rows))]


def read_cohorts(table: ModelTable, rows: pa.Table) -> list[tuple[np.ndarray, Model]]:
    """The same models, in cohorts where they can be. Each comes with its rows."""
    for version in set(rows["format_version"].to_pylist()) - set(range(1, FORMAT_VERSION + 1)):
        require(version is not None and version > FORMAT_VERSION, f"format_version is {version}")
        raise UserError(
            f"the model has format_version {version}, newer than the {FORMAT_VERSION} that this duckmine reads; "
            "upgrade duckmine or train it again"
        )
    joined = {name: _Lists(rows[name], name) for name in _LIST_OF_KIND.values()}
    cohorts = _possible_cohorts(rows)
    firsts = rows.select([*_HEADER, "classes"]).take(np.array([members[0] for members in cohorts], np.int64))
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
    traits = [rows[name] for name in _HEADER] + [pc.list_value_length(rows[name]) for name in ("numbers", "integers")]
    traits += [_as_one_text(one_array(rows[name])) for name in ("texts", "classes")]
    return cohorts_by(np.column_stack([one_array(each).dictionary_encode("encode").indices for each in traits]))


def _as_one_text(texts: pa.Array) -> pa.Array:
    """For each list of texts, one that no other list has."""
    codes = texts.values.dictionary_encode("encode").indices.cast(pa.string())
    return pc.binary_join(lists(texts.offsets, codes, texts.is_null()), ",")


class _Lists:
    """A column of lists, as numpy arrays."""

    def __init__(self, column: pa.ChunkedArray, name: str) -> None:
        column = one_array(column)
        self._flat = column.flatten()
        # A data frame turns NaN into NULL.
        require(column.null_count == 0 and (name == "numbers" or self._flat.null_count == 0), f"{name} has a NULL")
        self._values = None if name == "texts" else doubles(self._flat)
        self._starts = np.append(0, column.value_lengths().to_numpy().cumsum())

    def at(self, row: int) -> np.ndarray:
        start, stop = self._starts[row : row + 2].tolist()
        return doubles(self._flat[start:stop]) if self._values is None else self._values[start:stop].copy()

    def at_each(self, rows: np.ndarray) -> np.ndarray:
        """For lists of numbers that are equally long."""
        assert self._values is not None
        start, stop = self._starts[rows[0] : rows[0] + 2]
        return np.lib.stride_tricks.sliding_window_view(self._values, stop - start)[self._starts[rows]]


def _read_rows(
    table: ModelTable, header: dict[str, Any], joined: dict[str, _Lists], checksums: np.ndarray, rows: np.ndarray
) -> Model:
    """One row's model, or the cohort of several."""
    if len(rows) == 1:
        own = {name: column.at(rows[0]) for name, column in joined.items()}
    else:
        method = all_methods().get(header["method"])
        if not (method and method.has_cohorts and header["preprocess"] == "{}"):
            go_alone(rows.shape)
        own = {name: column.at(rows[0]) if name == "texts" else column.at_each(rows) for name, column in joined.items()}
    stored, checked = checksums[rows].tolist(), [header[name] for name in _HEADER]
    if header["format_version"] == 1:
        differs = "its checksum differs, as it also does for a model of format 1 among models of other features"
        require(stored == _checksums(checked, own, table.features), differs)
    else:
        require(stored == _checksums(checked, own), "its checksum differs")
    try:
        return _read_model(header, table, own)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        raise Damaged("its parts do not fit together") from None


@lru_cache(maxsize=256)
def _places(layout: str) -> list[tuple[str, str, str, slice, tuple[int, ...]]]:
    """For each array: its part of the model, its name, its list, and its place and shape there."""
    places, used = [], dict.fromkeys(_LIST_OF_KIND.values(), 0)
    for key, (column, *shape) in json.loads(layout).items():
        require(all(type(length) is int and length >= 0 for length in shape), "layout has a wrong shape")
        start, (part, _, name) = used[column], key.rpartition(".")
        used[column] += math.prod(shape)
        places.append((part, name, column, slice(start, used[column]), tuple(shape)))
    return places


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
    for part, name, column, place, shape in _places(header["layout"]):
        parts[part][name] = joined[column][..., place].reshape(joined[column].shape[:-1] + shape)
    cohort = joined["numbers"].shape[:-1]
    parts["preparation"]["sizes"] = alike(parts["preparation"]["sizes"], cohort)
    method, labels = all_methods()[header["method"]], expect(parts[""], "labels", str, None).tolist()
    require(method.has_labels == bool(labels) and len(set(labels)) == len(labels), "its classes are wrong")
    options, preprocess = _settings(header["options"], header["preprocess"], header["format_version"])
    if header["format_version"] == 1:
        signature = Signature(table.features, "VARCHAR" if labels else "DOUBLE")
    else:
        signature = read_signature(expect(parts[""], "signature", str, 1)[0])
    features = signature.features
    preparation = Preparation(features, preprocess, parts["preparation"], cohort)
    require(("text" in preparation.preprocess) == any(kind == "text" for _, kind in features), "preprocess differs")
    check_preparation(preparation, sum(each.shape[-1] for each in joined.values()))
    model = Model(method, options, preparation, labels, int(header["training_rows"]), parts["parameters"])
    model.stored_as = _stored_classes(table, tuple(header["classes"]), labels, signature, header["format_version"])
    model.word_rules, model.target = signature.word_rules, header["target"]
    if "summary_rows" in preparation.arrays:
        check_summary(preparation)
    method.check(model)
    if "trials" in model.parameters:
        model.expect("trial_figures", float, len(model.expect("trials", str, None, 3)), 2)
    return model

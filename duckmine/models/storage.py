"""A model as a row of a table, and back. docs/model-format.md describes the format."""

from __future__ import annotations

import json
import math
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Annotated, Any

from duckmine.encode.arrow import Columns, doubles, lists
from duckmine.models.feature_summary import check_summary
from duckmine.models.model import Model, StoredClasses, all_methods
from duckmine.models.preparation import Arrays, Damaged, Feature, Preparation, expect, require, starts
from duckmine.models.preprocess import check_preparation, checked_preprocess
from duckmine.models.signature import Signature, features_in_type, read_signature
from duckmine.plan.kinds import TableName
from duckmine.plan.matching import Pair
from duckmine.plan.schema import Column, Table
from duckmine.runtime.errors import UserError
from duckmine.runtime.job import checkpoint
from duckmine.runtime.lazy import np, pa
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


def _checksum(header: Sequence[Any], joined: Arrays, features: tuple[Feature, ...] = ()) -> int:
    """Format 1 has its `features` outside its texts. Storage need not keep the bit patterns of NaN and zero."""
    texts = f", {json.dumps(joined['texts'].tolist())}]"
    checksum = zlib.crc32(texts.encode(), _checksum_of_header(tuple(header), features))
    for start in range(0, len(joined["numbers"]), _BLOCK):
        numbers = joined["numbers"][start : start + _BLOCK] + 0.0
        numbers[np.isnan(numbers)] = np.nan
        checksum = zlib.crc32(numbers.astype("<f8", copy=False).data, checksum)
    return zlib.crc32(joined["integers"].astype("<i8", copy=False).data, checksum)


@lru_cache(maxsize=256)
def _layout(shapes: tuple[tuple[str, str, tuple[int, ...]], ...]) -> str:
    return json.dumps({name: [_LIST_OF_KIND[kind], *shape] for name, kind, shape in shapes})


def joined_arrays(arrays: Arrays) -> dict[str, Any]:
    """The columns `layout`, `numbers`, `integers` and `texts`."""
    parts: dict[str, list] = {"f": [np.empty(0)], "i": [], "O": []}
    for array in arrays.values():
        parts[array.dtype.kind].append(array.ravel())
    layout = _layout(tuple((name, array.dtype.kind, array.shape) for name, array in arrays.items()))
    return {"layout": layout} | {_LIST_OF_KIND[kind]: np.concatenate(each) for kind, each in parts.items()}


def split_arrays(table: pa.Table) -> list[Arrays]:
    """The reverse, for each row of a table that a step has just made, and so needs no checks."""
    joined = {name: _split(table[name].combine_chunks(), name) for name in _LIST_OF_KIND.values()}
    return [
        {name: joined[column][row][place].reshape(shape) for _, name, column, place, shape in _places(layout)}
        for row, layout in enumerate(table["layout"].to_pylist())
    ]


def _as_row(model: Model, settings: tuple, signature: str) -> dict[str, Any]:
    """`settings` is the start of the header."""
    arrays = {"labels": np.array(model.labels, object), "signature": np.array([signature], object)}
    arrays |= {f"preparation.{name}": array for name, array in model.preparation.arrays.items()}
    arrays |= {f"parameters.{name}": array for name, array in model.parameters.items()}
    joined = joined_arrays(arrays)
    header = *settings, model.rows, joined["layout"]
    checksum = _checksum(header, joined)
    return {**dict(zip(_HEADER, header, strict=True)), **joined, "checksum": checksum}


def write_models(models: Sequence[Model], target: str | None, prediction_type: str) -> Columns:
    """The columns `STORED`, and `classes` as text, for the models of one call."""
    rows = []
    if models:
        preparation = models[0].preparation
        preprocess = json.dumps(preparation.preprocess)
        signature = Signature(preparation.features, prediction_type, _word_rules(preparation.preprocess)).to_json()
        for model in models:
            checkpoint()
            settings = FORMAT_VERSION, model.method.name, target, json.dumps(model.options), preprocess
            rows.append(_as_row(model, settings, signature))
    columns: dict[str, Any] = {name: [row[name] for row in rows] for name in STORED}
    for name in _LIST_OF_KIND.values() if rows else ():
        values = np.concatenate(columns[name]) if len(rows) > 1 else columns[name][0]
        columns[name] = lists(starts(columns[name]), pa.array(values, pa.large_string() if name == "texts" else None))
    return columns | {"classes": [model.labels for model in models]}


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
    """The models in the columns `table.sent`, each checked throughout, so that kernels can trust them."""
    for version in set(rows["format_version"].to_pylist()) - set(range(1, FORMAT_VERSION + 1)):
        require(version is not None and version > FORMAT_VERSION, f"format_version is {version}")
        raise UserError(
            f"the model has format_version {version}, newer than the {FORMAT_VERSION} that this duckmine reads; "
            "upgrade duckmine or train it again"
        )
    joined = {name: _split(rows[name].combine_chunks(), name) for name in _LIST_OF_KIND.values()}
    plain = zip(*(rows[name].to_pylist() for name in (*_HEADER, "checksum", "classes")), strict=True)
    models = []
    for index, (*header, checksum, classes) in enumerate(plain):
        checkpoint(index, len(rows))
        own = {name: parts[index] for name, parts in joined.items()}
        if header[0] == 1:
            differs = "its checksum differs, as it also does for a model of format 1 among models of other features"
            require(checksum == _checksum(header, own, table.features), differs)
        else:
            require(checksum == _checksum(header, own), "its checksum differs")
        try:
            models.append(_read_model(dict(zip(_HEADER, header, strict=True)), table, own, tuple(classes)))
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
            raise Damaged("its parts do not fit together") from None
    return models


def _split(column: pa.Array, name: str) -> list[np.ndarray]:
    flat = column.flatten()
    # A data frame turns NaN into NULL.
    require(column.null_count == 0 and (name == "numbers" or flat.null_count == 0), f"{name} has a NULL")
    values, ends = np.array(doubles(flat)), column.value_lengths().to_numpy().cumsum().tolist()
    return [values[start:stop] for start, stop in zip([0, *ends], ends, strict=False)]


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


def _read_model(header: dict[str, Any], table: ModelTable, joined: Arrays, classes: tuple[str, ...]) -> Model:
    if header["method"] not in all_methods():
        raise UserError(f"the model has the method {header['method']!r}, which is unknown here; upgrade duckmine")
    parts: dict[str, Arrays] = {"": {}, "preparation": {}, "parameters": {}}
    for part, name, column, place, shape in _places(header["layout"]):
        parts[part][name] = joined[column][place].reshape(shape)
    method, labels = all_methods()[header["method"]], expect(parts[""], "labels", str, None).tolist()
    require(method.has_labels == bool(labels) and len(set(labels)) == len(labels), "its classes are wrong")
    options, preprocess = _settings(header["options"], header["preprocess"], header["format_version"])
    if header["format_version"] == 1:
        signature = Signature(table.features, "VARCHAR" if labels else "DOUBLE")
    else:
        signature = read_signature(expect(parts[""], "signature", str, 1)[0])
    features = signature.features
    preparation = Preparation(features, preprocess, parts["preparation"])
    require(("text" in preparation.preprocess) == any(kind == "text" for _, kind in features), "preprocess differs")
    check_preparation(preparation, sum(map(len, joined.values())))
    model = Model(method, options, preparation, labels, int(header["training_rows"]), parts["parameters"])
    model.stored_as = _stored_classes(table, classes, labels, signature, header["format_version"])
    model.word_rules, model.target = signature.word_rules, header["target"]
    if "summary_rows" in preparation.arrays:
        check_summary(preparation)
    method.check(model)
    if "trials" in model.parameters:
        model.expect("trial_figures", float, len(model.expect("trials", str, None, 3)), 2)
    return model

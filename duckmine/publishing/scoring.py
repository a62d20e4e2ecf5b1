"""`predict` as a plain DuckDB query."""

import json
import uuid

from duckdb import DuckDBPyConnection

from duckmine.core.schema import Table
from duckmine.core.sql import aliased, literal
from duckmine.models.formulas import too_large
from duckmine.models.inputs import conformed, group_key, text_as
from duckmine.models.model import Feature
from duckmine.models.plain_sql import ModelSql
from duckmine.models.reading import several_rows
from duckmine.models.storage import ModelTable, read_models
from duckmine.runtime.errors import UserError

# Every query of a view plans it again, in a time that grows faster than its length.
_MOST_CHARACTERS = 1_000_000


def scoring_query(con: DuckDBPyConnection, rows: str, source: str, model: str, by: list[str], prefix: str) -> str:
    """A query that gives what `predict(source, model, by := by, prefix := prefix)` gives, and reads only `rows`.

    `rows` is SQL for a relation with the source's columns. Raises `UserError` if the model cannot be written so.
    """
    scored, table = Table(source, _row_type(con, source)), ModelTable(model, _row_type(con, model))
    trained = [table.column(name, "by") for name in by]
    sent = table.sent | {"group": group_key(trained, trained)}
    stored = con.sql(f"SELECT {aliased(sent)} FROM {table.sql}").to_arrow_table()
    groups, models = stored["group"].to_pylist(), read_models(table, stored)
    if not groups:
        raise UserError("the model has no rows")
    if len(set(groups)) < len(groups):
        raise several_rows(table, len(groups))
    # Each input is worked out once, under a short name, as a tree mentions it at many nodes.
    tag, dense = uuid.uuid4().hex[:6], models[0].preparation.dense
    keys = {f"key{i}_{tag}": text_as(scored.column(each.name, "by"), each) for i, each in enumerate(trained)}
    inputs = {f"x{i}_{tag}": _input(scored, *each) for i, each in enumerate(dense)}
    branches: dict[str, list[str]] = {"prediction": [], "probabilities": []}
    size = 0
    for group, each in zip(groups, models, strict=True):
        values = map(literal, json.loads(group or "[]"))
        same = [f"{key} COLLATE C IS NOT DISTINCT FROM {value}" for key, value in zip(keys, values, strict=True)]
        written = ModelSql(each, inputs=list(inputs))
        for column, sql in {"prediction": written.prediction(), "probabilities": written.probabilities()}.items():
            branches[column].append(f"WHEN {' AND '.join(same) or 'true'} THEN {sql}")
            if (size := size + len(sql)) > _MOST_CHARACTERS:
                raise too_large(f"over {_MOST_CHARACTERS:,} characters")
    added = aliased({prefix + column: f"CASE {' '.join(each)} END" for column, each in branches.items()})
    return (
        f"SELECT * EXCLUDE ({', '.join(keys | inputs)}), {added} FROM (SELECT *, {aliased(keys | inputs)} FROM {rows})"
    )


def _row_type(con: DuckDBPyConnection, name: str) -> str:
    query = "SELECT typeof(first(struct_pack(*COLUMNS(*)))) FROM query_table(?) WHERE false"
    return con.execute(query, [name]).fetchall()[0][0]


def _input(source: Table, feature: Feature, position: int) -> str:
    """A dense input as `predict` reads it, whatever type its column has now."""
    (value,) = conformed(source, feature)
    if feature.kind == "category":
        return f"({value}) COLLATE C"
    return f"nullif(({value})[{position}], 'nan')" if position else f"nullif({value}, 'nan')"

"""Rewrites a view for a DuckDB without duckmine: each `predict` becomes its model's plain SQL.

DuckDB's own parser reads the view, as JSON.
"""

import csv
import json
import uuid
from typing import Any

import duckdb

from duckmine.core.catalog import macros
from duckmine.core.declaration import DECLARATIONS
from duckmine.core.sql import aliased, quote
from duckmine.models.plain_sql import live_columns
from duckmine.publishing.relations import Database, Relation
from duckmine.runtime.errors import UserError

_SELF_CONTAINED = {"range", "generate_series", "unnest", "json_each", "json_tree"}


class NotLive(UserError):
    """Why a view has to be stored as a table."""


class LiveView:
    """`query` replaces the SELECT `original`, `reads` are the relations that it needs; `predicts` if it scores."""

    def __init__(self, database: Database, view: Relation) -> None:
        self.reads: list[Relation] = []
        self._database, self._schema, self._ours = database, view.schema, macros().keys()
        self._subqueries: dict[str, str] = {}
        self.original = _select_of(view.definition or "")
        tree = self._parse(self.original)
        self._visit(tree, frozenset())
        self.predicts = bool(self._subqueries)
        self.query = self._value("json_deserialize_sql(?)", json.dumps(tree))
        for placeholder, subquery in self._subqueries.items():
            self.query = self.query.replace(placeholder, subquery)

    def _value(self, expression: str, *parameters: str) -> Any:
        return self._database.con.execute(f"SELECT {expression}", parameters).fetchall()[0][0]

    def _parse(self, select: str) -> dict:
        tree = json.loads(self._value("json_serialize_sql(?)", select))
        if tree["error"]:
            raise NotLive(tree["error_message"])
        return tree

    def _table_node(self, name: str) -> dict:
        return self._parse(f"FROM {name}")["statements"][0]["node"]["from_table"]

    def _visit(self, node: Any, ctes: frozenset[str]) -> None:
        """`ctes` are the names of the CTEs in scope, which hide tables."""
        if not isinstance(node, dict):
            for child in node if isinstance(node, list) else ():
                self._visit(child, ctes)
            return
        kind = node.get("type")
        if kind == "BASE_TABLE":
            self._read_table(node, ctes)
            return
        if kind == "TABLE_FUNCTION" and node["function"]["function_name"].lower() not in _SELF_CONTAINED:
            self._replace_predict(node, ctes)
            return
        if kind == "FUNCTION" and node["function_name"].lower() in self._ours:
            raise NotLive(f"it calls {node['function_name']}")
        if kind == "RECURSIVE_CTE_NODE":
            ctes |= {node["cte_name"].lower()}
        for cte in node.get("cte_map", {}).get("map", ()):
            self._visit(cte["value"], ctes)
            ctes |= {cte["key"].lower()}
        self._visit([child for key, child in node.items() if key != "cte_map"], ctes)

    def _read_table(self, node: dict, ctes: frozenset[str]) -> str:
        """Note what the node reads, and return SQL for its name. The export is a catalog of another name."""
        path = node["qualified_name"]["path"]
        if len(path) == 1 and path[0].lower() in ctes:
            return quote(path[0])
        if (relation := self._database.find(path, self._schema)) is None:
            raise NotLive(f"it reads {'.'.join(path)}, which is outside the database")
        self.reads.append(relation)
        named = self._table_node(relation.sql)
        node.update({key: named[key] for key in ("catalog_name", "schema_name", "table_name", "qualified_name")})
        return relation.sql

    def _arguments(self, function: dict) -> dict[str, Any]:
        """The values of a call's arguments, by name."""
        names, values = (parameter.name for parameter in DECLARATIONS["predict"].parameters), {}
        for argument in function["arguments"]:
            select = self._parse("SELECT 1")
            select["statements"][0]["node"]["select_list"] = [argument["expression"]]
            constant = self._value("json_deserialize_sql(?)", json.dumps(select))
            values[(argument.get("name") or next(names)).lower()] = self._value(f"({constant})")
        return values

    def _replace_predict(self, node: dict, ctes: frozenset[str]) -> None:
        if (name := node["function"]["function_name"].lower()) != "predict":
            raise NotLive(f"it calls {name}")
        arguments = self._arguments(node["function"])
        model, source = (self._table_node_of(arguments[each]) for each in ("model", "source"))
        if arguments["model"].lower() in ctes:
            raise NotLive("its model is a CTE")
        stored = self._database.find(model["qualified_name"]["path"], self._schema)
        by = arguments.get("by") or []
        try:
            columns = live_columns(
                self._database.con, stored.sql if stored else arguments["model"], [by] if isinstance(by, str) else by
            )
        except UserError as error:
            raise NotLive(str(error).partition(";")[0]) from None
        added = {arguments.get("prefix", "") + column: sql for column, sql in columns.items()}
        placeholder = f"predict_{uuid.uuid4().hex}"
        self._subqueries[placeholder] = f"(SELECT *, {aliased(added)} FROM {self._read_table(source, ctes)})"
        kept = {key: node[key] for key in ("sample", "column_name_alias")} | {"alias": node["alias"] or "predict"}
        node.clear()
        node.update(self._table_node(placeholder) | kept)

    def _table_node_of(self, name: str) -> dict:
        """The node for a name as `query_table` reads it: split at the dots outside double quotes."""
        parts = next(csv.reader([name], delimiter="."))
        return self._table_node(".".join(map(quote, parts)))


def _select_of(definition: str) -> str:
    """What follows the first AS of a CREATE VIEW. Token positions count bytes."""
    data = definition.encode()
    keywords = (start for start, kind in duckdb.tokenize(definition) if kind.name == "keyword")
    return data[next(start for start in keywords if data[start : start + 3] == b"AS ") + 3 :].decode().rstrip(";")

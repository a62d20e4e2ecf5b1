"""Rewrites a view for a DuckDB without duckmine: each `predict` becomes its model's plain SQL.

DuckDB's own parser reads the view, as JSON.
"""

import csv
import json
import uuid
from collections.abc import Callable
from typing import Any

import duckdb

from duckmine.declare.scalars import plain_macros
from duckmine.plan.call import DECLARATIONS
from duckmine.plan.kinds import as_names
from duckmine.plan.sql import quote
from duckmine.publishing.relations import ExportedDatabase, Relation, dotted, name_key
from duckmine.publishing.scoring_query import scoring_query
from duckmine.runtime.errors import UserError

_SELF_CONTAINED = {"range", "generate_series", "unnest", "json_each", "json_tree"}

Scope = tuple[dict, ...]
"""The CTEs in scope, which hide tables, as the parser's entries; the innermost is last."""


class NotLive(UserError):
    """Why a view has to be stored as a table."""


class LiveView:
    """`query` replaces the view's SELECT; it `predicts` if it scores.

    `in_export` gives SQL for a relation that the view reads, a name or a subquery, or raises `NotLive`.
    """

    def __init__(self, database: ExportedDatabase, view: Relation, in_export: Callable[[Relation], str]) -> None:
        self.predicts, self._in_export = False, in_export
        self._database, self._schema = database, view.schema
        self._absent = {*DECLARATIONS, *(macro.name for macro in plain_macros()), *database.macros}
        self._subqueries: dict[str, str] = {}
        tree = self._parse(_select_of(view.definition or ""))
        self._visit(tree, ())
        self.query = self._written(tree)

    def _written(self, tree: dict) -> str:
        query = self._value("json_deserialize_sql(?)", json.dumps(tree))
        for placeholder, subquery in self._subqueries.items():
            query = query.replace(placeholder, subquery)
        return query

    def _value(self, expression: str, *parameters: str) -> Any:
        return self._database.con.execute(f"SELECT {expression}", parameters).fetchall()[0][0]

    def _parse(self, select: str) -> dict:
        tree = json.loads(self._value("json_serialize_sql(?)", select))
        if tree["error"]:
            raise NotLive(tree["error_message"])
        return tree

    def _table_node(self, name: str) -> dict:
        return self._parse(f"FROM {name}")["statements"][0]["node"]["from_table"]

    def _visit(self, node: Any, ctes: Scope) -> None:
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
        if kind == "FUNCTION" and node["function_name"].lower() in self._absent:
            raise NotLive(f"it calls {node['function_name']}")
        if kind == "RECURSIVE_CTE_NODE":
            ctes += ({"key": node["cte_name"]},)
        for cte in node.get("cte_map", {}).get("map", ()):
            self._visit(cte["value"], ctes)
            ctes += (cte,)
        self._visit([child for key, child in node.items() if key != "cte_map"], ctes)

    def _read_table(self, node: dict, ctes: Scope) -> str:
        """Note what the node reads, and return SQL for it. The export is a catalog of another name."""
        path = node["qualified_name"]["path"]
        if _is_cte(path, ctes):
            return quote(path[0])
        if (relation := self._database.find(path, self._schema)) is None:
            raise NotLive(f"it reads {'.'.join(path)}, which is outside the database")
        sql = self._in_export(relation)
        named = self._table_node(sql if sql == relation.sql else self._placeholder(sql))
        node.update({key: named[key] for key in ("catalog_name", "schema_name", "table_name", "qualified_name")})
        if sql != relation.sql:
            node["alias"] = node["alias"] or relation.name
        return sql

    def _placeholder(self, subquery: str) -> str:
        """A table's name that stands for the subquery until the view is written."""
        placeholder = f"subquery_{uuid.uuid4().hex}"
        self._subqueries[placeholder] = subquery
        return placeholder

    def _arguments(self, function: dict) -> dict[str, Any]:
        """The values of a call's arguments, by name."""
        names, values = (parameter.name for parameter in DECLARATIONS["predict"].parameters), {}
        for argument in function["arguments"]:
            select = self._parse("SELECT 1")
            select["statements"][0]["node"]["select_list"] = [argument["expression"]]
            values[(argument.get("name") or next(names)).lower()] = self._value(f"({self._written(select)})")
        return values

    def _replace_predict(self, node: dict, ctes: Scope) -> None:
        if (name := node["function"]["function_name"].lower()) != "predict":
            raise NotLive(f"it calls {name}")
        arguments = self._arguments(node["function"])
        source, model = (self._table_node_of(arguments[each]) for each in ("source", "model"))
        source_name, model_name = (self._global_name(each["qualified_name"]["path"], ctes) for each in (source, model))
        rows = self._read_table(source, ctes)
        by = None if arguments.get("by") is None else as_names("by", arguments["by"])
        prefix = arguments.get("prefix", "")
        try:
            query = scoring_query(self._database.con, rows, source_name, model_name, by, prefix)
        except UserError as error:
            raise NotLive(str(error).partition(";")[0]) from None
        self.predicts, placeholder = True, self._placeholder(f"({query})")
        kept = {key: node[key] for key in ("sample", "column_name_alias")} | {"alias": node["alias"] or "predict"}
        node.clear()
        node.update(self._table_node(placeholder) | kept)

    def _global_name(self, path: list[str], ctes: Scope) -> str:
        """A name by which the source's connection reads `path` outside the view. A CTE gets a temporary view."""
        if not _is_cte(path, ctes):
            relation = self._database.find(path, self._schema)
            return relation.in_source if relation else ".".join(path)
        tree, name = self._parse(f"FROM {quote(path[0])}"), f"cte_{uuid.uuid4().hex}"
        for cte in reversed(ctes):
            if "value" not in cte:
                raise NotLive("it predicts inside a recursive CTE")
            inner, tree = tree["statements"][0]["node"], self._parse("FROM (SELECT 1)")
            outer = tree["statements"][0]["node"]
            outer["from_table"]["subquery"]["node"], outer["cte_map"]["map"] = inner, [cte]
        try:
            self._database.con.execute(f"CREATE TEMP VIEW {name} AS {self._written(tree)}")
        except duckdb.Error:
            raise NotLive(f"its CTE {path[0]} cannot be read on its own") from None
        return name

    def _table_node_of(self, name: str) -> dict:
        """The node for a name as `query_table` reads it: split at the dots outside double quotes."""
        return self._table_node(dotted(next(csv.reader([name], delimiter="."))))


def _is_cte(path: list[str], ctes: Scope) -> bool:
    return len(path) == 1 and any(name_key(cte["key"]) == name_key(path[0]) for cte in ctes)


def _select_of(definition: str) -> str:
    """What follows the first AS of a CREATE VIEW. Token positions count bytes."""
    data = definition.encode()
    keywords = (start for start, kind in duckdb.tokenize(definition) if kind.name == "keyword")
    return data[next(start for start in keywords if data[start : start + 3] == b"AS ") + 3 :].decode().rstrip(";")

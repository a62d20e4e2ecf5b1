"""`predict` as a plain DuckDB query."""

import re
import uuid
from collections import defaultdict
from collections.abc import Callable
from functools import partial

from duckdb import DuckDBPyConnection

from duckmine.models.applying.describing import several_rows
from duckmine.models.format.reading import ModelTable, read_models
from duckmine.models.inputs.new_rows import conformed, pair_of
from duckmine.models.model import Model
from duckmine.models.sql.dialects import DIALECTS, Dialect
from duckmine.models.sql.expression import ModelSql, own_input
from duckmine.models.sql.formulas import SqlInput, filled, require_short
from duckmine.models.sql.input_expressions import category_input
from duckmine.models.sql.named_parts import NamedParts
from duckmine.plan.matching import Matcher, Pair
from duckmine.plan.schema import Table
from duckmine.plan.sql import aliased
from duckmine.runtime.errors import UserError

# Every query of a view plans it again, and these take longest.
_MOST_OUTSIDE_PARTS = 1_000_000
_QUOTED_OR_DOUBLE = re.compile(r"""'[^']*'|"[^"]*"|(?P<double>(?:(?<=\()-)?\b\d+(?:\.\d+)?e[-+]?\d+\b)""")


class _Inputs:
    """Each input is worked out once, under a short name, as a tree mentions it at many nodes."""

    def __init__(self, source: Table) -> None:
        self._source, self.tag = source, uuid.uuid4().hex[:6]
        self.names: dict[str, str] = {}

    def named(self, given: SqlInput) -> SqlInput:
        return given._replace(sql=self.names.setdefault(given.sql, f"x{len(self.names)}_{self.tag}"))

    def of_model(self, model: Model, index: int, dialect: Dialect, name: Callable[[str], str] | None) -> SqlInput:
        """A dense input as `predict` reads it, whatever type its column has now."""
        feature, position = model.preparation.dense[index]
        if (levels := model.levels[index]) is not None:
            pair_of(self._source, feature.column).require_no_refusals(levels.tolist())
            return self.named(own_input(model, index, dialect)._replace(name=name))
        (value,) = conformed("predict", self._source, feature)
        value = f"({value})[{position}]" if position else value
        return self.named(SqlInput(f"nullif({value}, 'nan')", name=name))

    def group_tests(self, pairs: list[Pair], groups: list[tuple]) -> list[str]:
        """For each group, SQL for whether a row is in it."""
        merges = Matcher(pairs, groups).is_told_apart_by_value
        tests: list[list[str]] = [["true"] for _ in groups]
        for index, pair in enumerate(pairs):
            texts = sorted({group[index] for group in groups} - {None})
            pair.require_no_refusals(texts)
            key = self.named(category_input(DIALECTS["duckdb"], pair.known, texts, merges))
            levels = dict(zip(texts, key.levels or (), strict=True))
            for own, group in zip(tests, groups, strict=True):
                own.append(f"{key.sql} IS NOT DISTINCT FROM {levels.get(group[index], 'NULL')}")
        return [" AND ".join(own) for own in tests]


def scoring_query(
    con: DuckDBPyConnection, rows: str, source: str, model: str, by: list[str] | None, prefix: str
) -> str:
    """A query that gives what `predict(source, model, by := by, prefix := prefix)` gives, and reads only `rows`.

    `rows` is SQL for a relation with the source's columns. Raises `UserError` if the model cannot be written so.
    """
    scored, table = Table(source, _row_type(con, source)), ModelTable(model, _row_type(con, model))
    if by is None:
        by = table.groups_shared_with(scored) if con.sql(f"FROM {table.sql}").shape[0] > 1 else []
    pairs = [pair_of(scored, table.column(name, "by")) for name in by]
    sent = table.sent | {"group": f"[{', '.join(pair.known.as_text() for pair in pairs)}]::VARCHAR[]"}
    stored = con.sql(f"SELECT {aliased(sent)} FROM {table.sql}").to_arrow_table()
    groups, models = list(map(tuple, stored["group"].to_pylist())), read_models(table, stored)
    if not groups:
        raise UserError("the model has no rows")
    if len(set(groups)) < len(groups):
        raise several_rows(table, len(groups))
    inputs, size = _Inputs(scored), 0
    parts = NamedParts(inputs.tag)
    # A named part is worked out for every row, so with groups each row would go through all the models.
    input_of = partial(inputs.of_model, name=parts.name if len(models) == 1 else None)
    scores: dict[str, list[str]] = defaultdict(list)
    outputs: dict[str, list[str]] = defaultdict(list)
    for test, each in zip(inputs.group_tests(pairs, groups), models, strict=True):
        each.classes  # noqa: B018
        written = ModelSql(each, input_of=input_of)
        names = [f"score{index}_{inputs.tag}" for index in range(len(written.formula.scores))]
        for name, score in zip(names, written.formula.scores, strict=True):
            scores[name].append(f"WHEN {test} THEN {filled(score)}")
        outputs[prefix + "prediction"].append(f"WHEN {test} THEN {written.prediction(names)}")
        outputs[prefix + "probabilities"].append(f"WHEN {test} THEN {written.probabilities(names)}")
        size += sum(map(len, written.formula.scores)) + sum(len(branches[-1]) for branches in outputs.values())
        require_short(size, _MOST_OUTSIDE_PARTS)
    helpers = list(scores)
    for layer in (inputs.names, *parts.layers.values()):
        rows = f"(SELECT *, {aliased({name: sql for sql, name in layer.items()})} FROM {rows})"
        helpers += layer.values()
    with_scores = f"SELECT *, {_cases(scores)} FROM {rows}"
    query = _doubles_as_text(f"SELECT * EXCLUDE ({', '.join(helpers)}), {_cases(outputs)} FROM ({with_scores})")
    require_short(len(query))
    return query


def _doubles_as_text(sql: str) -> str:
    """DuckDB 2 stores a view's DOUBLE as the cast of a DECIMAL, which DuckDB 1 rounds wrongly one time in twenty."""
    return _QUOTED_OR_DOUBLE.sub(lambda found: f"'{found[0]}'::DOUBLE" if found["double"] else found[0], sql)


def _cases(branches: dict[str, list[str]]) -> str:
    return aliased({column: f"CASE {' '.join(each)} END" for column, each in branches.items()})


def _row_type(con: DuckDBPyConnection, name: str) -> str:
    query = "SELECT typeof(first(struct_pack(*COLUMNS(*)))) FROM query_table(?) WHERE false"
    return con.execute(query, [name]).fetchall()[0][0]

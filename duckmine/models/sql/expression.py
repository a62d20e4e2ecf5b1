"""A whole model, with its preparation, as SQL that runs without duckmine."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import accumulate
from typing import TYPE_CHECKING, Annotated, Any

from duckmine.models.inputs.preparation import SPARSE_KINDS
from duckmine.models.model import Model
from duckmine.models.sql.dialects import DIALECTS, Dialect
from duckmine.models.sql.formulas import Formula, SqlInput, TooLarge, any_of, filled, number, too_large
from duckmine.models.sql.input_expressions import category_input, no_form, number_input
from duckmine.models.sql.named_parts import NamedParts
from duckmine.plan.kinds import Choice
from duckmine.plan.schema import Column
from duckmine.plan.sql import literal
from duckmine.runtime.errors import UserError
from duckmine.runtime.lazy import np

if TYPE_CHECKING:
    from duckmine.plan.call import Call

_MOST_NAMES = 1_500  # PostgreSQL allows a query 1,664 columns
_Outcome = Callable[[Formula, Sequence[str]], str]
_CASE_OR_END = re.compile(r"'[^']*'|\[(?:[^\]]|\]\])*\]|\b(CASE|END)\b")


class _DialectChoice(Choice):
    def check(self, name: str, value: Any, call: Call) -> str:
        return super().check(name, "postgres" if str(value).lower() == "postgresql" else value, call)


DialectName = Annotated[str, _DialectChoice(*DIALECTS)]


def own_input(model: Model, index: int, dialect: Dialect) -> SqlInput:
    """One of the model's dense inputs, from the column that it was trained on."""
    (column, _), position = model.preparation.dense[index]
    if (levels := model.levels[index]) is not None:
        return category_input(dialect, column, levels.tolist())._replace(longest_list=dialect.longest_list)
    return SqlInput(number_input(dialect, column, position))


class ModelSql:
    """Raises `UserError` for a model that has no SQL form. `input_of` may give other SQL than `own_input` does."""

    def __init__(
        self, model: Model, dialect: str = "duckdb", input_of: Callable[[Model, int, Dialect], SqlInput] = own_input
    ) -> None:
        self.model, self.dialect = model, DIALECTS[dialect]
        preparation = model.preparation
        for column, kind in preparation.features:
            if kind in SPARSE_KINDS:
                raise UserError(f"the terms of column {column.name!r} have no form in plain SQL; use predict")
        if (imputation := preparation.preprocess.get("impute")) in ("knn", "regression"):
            raise UserError(f"imputing by {imputation!r} has no form in plain SQL; use predict, or impute by 'median'")
        self._raw = [input_of(model, index, self.dialect) for index in range(len(preparation.dense))]
        needs_all = not model.method.takes_gaps and not imputation
        self._is_missing = any_of([f"{each.sql} IS NULL" for each in self._raw]) if needs_all else ""

    @cached_property
    def formula(self) -> Formula:
        return self._formula_of(self._raw)

    def _formula_of(self, raw: list[SqlInput]) -> Formula:
        return self.model.method.formula(self.model, [self._prepared(index, each) for index, each in enumerate(raw)])

    def prediction(self, names: Sequence[str] = ()) -> str:
        """Gives SQL for the prediction, from the formula's scores or from the `names` of columns that hold them."""
        classes = self.model.classes if self.model.labels else None
        labels = [self._label(text, Column("", classes.type)) for text in classes.texts] if classes else []
        if names:
            return self._finished(self.formula.prediction(names), labels)
        return self._whole(lambda formula, scores: formula.prediction(scores), labels)

    def probabilities(self, names: Sequence[str]) -> str:
        """A MAP, so for DuckDB only."""
        if self.model.method.task != "classification":
            return "NULL::MAP(VARCHAR, DOUBLE)"
        shares = ", ".join(f"CAST({sql} AS DOUBLE)" for sql in self.formula.probabilities(names))
        return self._finished(f"map({literal(self.model.labels)}, [{shares}])")

    def probability(self, label: int) -> str:
        """Gives SQL for the probability of the label at that place."""
        return self._whole(lambda formula, scores: formula.probabilities(scores)[label])

    def _whole(self, write: _Outcome, labels: Sequence[str] = ()) -> str:
        """Gives a plain expression if that fits, and otherwise a subquery that names each input and score once."""
        try:
            return self._finished(write(self.formula, self.formula.scores), labels)
        except TooLarge:
            if self.dialect.fence is not None:
                with suppress(TooLarge):  # the first error has the options that fit
                    return self._in_parts(write, labels, self.dialect.fence)
            raise

    def _in_parts(self, write: _Outcome, labels: Sequence[str], fence: str) -> str:
        parts = NamedParts("m")

        def name(sql: str) -> str:
            return parts.name(sql) if len(parts) < _MOST_NAMES else sql

        formula = self._formula_of([each._replace(sql=name(each.sql), name=name) for each in self._raw])
        outcome = write(formula, [parts.name(score) for score in formula.scores])
        subquery = parts.subquery(self._finished(outcome, labels), fence)
        return filled(subquery, labels, self.dialect.greatest, self.dialect.least)

    def _label(self, label: str, column: Column) -> str:
        if column.is_boolean:
            return self.dialect.booleans[label == "true"]
        if self.dialect.name == "duckdb":
            return literal(label) if column.type == "VARCHAR" else f"CAST({literal(label)} AS {column.type})"
        if column.is_number and np.isfinite(float(label)):
            return f"({label})" if label.startswith("-") else label
        if column.is_text or self.dialect.name == "sqlite":
            return self.dialect.text(label)
        if column.type != "DATE" and self.dialect.name != "postgres":
            raise no_form(self.dialect, f"classes of the type {column.short_type}")
        return f"CAST({self.dialect.text(label)} AS {column.type})"

    def _prepared(self, index: int, raw: SqlInput) -> SqlInput:
        arrays, sql = self.model.preparation.arrays, raw.sql
        if index in self.model.preparation.logged:
            sql = f"{self.dialect.ln}({number(1)} + {sql})"
        if "fill" in arrays and not np.isnan(fill := arrays["fill"][0, index]):
            sql = f"coalesce({sql}, {number(fill) if raw.levels is None else raw.levels[int(fill)]})"
        if "scale" in arrays and raw.levels is None:
            sql = f"(({sql} - {number(arrays['center'][index])}) / {number(arrays['scale'][index])})"
        return raw.derived(sql) if raw.levels is None and sql != raw.sql else raw._replace(sql=sql)

    def _finished(self, sql: str, labels: Sequence[str] = ()) -> str:
        sql = filled(sql, labels, self.dialect.greatest, self.dialect.least)
        sql = f"CASE WHEN {self._is_missing} THEN NULL ELSE {sql} END" if self._is_missing else sql
        if (size := len(sql.encode())) > (most := self.dialect.most_bytes):
            remedy = self.model.method.smaller(self.model, most / size)
            raise too_large(f"{size:,} characters, where {self.dialect.name!r} takes {most:,}", remedy)
        if self.dialect.deepest_case:
            preprocess = ({"CASE": 1, "END": -1}.get(word, 0) for word in _CASE_OR_END.findall(sql))
            if max(accumulate(preprocess), default=0) > self.dialect.deepest_case:
                raise no_form(self.dialect, f"a model that nests CASE over {self.dialect.deepest_case} deep")
        return sql

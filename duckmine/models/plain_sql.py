"""A whole model, with its preparation, as SQL that runs without duckmine."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any

from duckmine.core.kinds import Choice, Kind
from duckmine.core.schema import Column
from duckmine.core.sql import literal
from duckmine.models.formulas import MOST_CHARACTERS, number, too_large, with_labels
from duckmine.models.inputs import text_as
from duckmine.models.model import SPARSE_KINDS, Model
from duckmine.runtime.errors import UserError
from duckmine.runtime.lazy import np

if TYPE_CHECKING:
    from duckmine.core.call import Call

_WITH_NAN = ("duckdb", "postgres")


class _DialectName(Kind):
    def check(self, name: str, value: Any, call: Call) -> str:
        if value == "duckdb":
            return value
        from sqlglot.dialects.dialect import Dialects

        value = "postgres" if str(value).lower() == "postgresql" else value
        return Choice(*(dialect.value for dialect in Dialects if dialect.value)).check(name, value, call)


Dialect = Annotated[str, _DialectName()]


class ModelSql:
    """Raises `UserError` for a model that has no SQL form.

    It reads the feature columns, unless `inputs` gives SQL for each dense input, as a DOUBLE or a category's text.
    """

    def __init__(self, model: Model, dialect: str = "duckdb", inputs: list[str] | None = None) -> None:
        self.model, self.dialect = model, dialect
        preparation = model.preparation
        for column, kind in preparation.features:
            if kind in SPARSE_KINDS:
                raise UserError(f"the terms of column {column.name!r} have no form in plain SQL; use predict")
        if (imputation := preparation.steps.get("impute")) in ("knn", "regression"):
            raise UserError(f"imputing by {imputation!r} has no form in plain SQL; use predict, or impute by 'median'")
        raw = inputs or [self._input(index) for index in range(len(preparation.dense))]
        self.formula = model.method.formula(model, [self._prepared(index, sql) for index, sql in enumerate(raw)])
        self.gap = "" if model.method.takes_gaps or imputation else _any([f"{sql} IS NULL" for sql in raw])

    def prediction(self) -> str:
        labels = [self._value(label, self.model.prediction_type) for label in self.model.labels]
        return self._finished(with_labels(self.formula.prediction, labels))

    def probabilities(self) -> str:
        """A MAP, so for DuckDB only."""
        if self.model.method.task != "classification":
            return "NULL::MAP(VARCHAR, DOUBLE)"
        shares = ", ".join(f"CAST({sql} AS DOUBLE)" for sql in self.formula.probabilities)
        return self._finished(f"map({literal(self.model.labels)}, [{shares}])")

    def _value(self, label: str, sql_type: str) -> str:
        column = Column("", sql_type)
        if column.is_text and (self.dialect != "duckdb" or column.type == "VARCHAR"):
            return literal(label)
        if column.is_boolean or (self.dialect != "duckdb" and column.is_number and np.isfinite(float(label))):
            return label
        return f"CAST({literal(label)} AS {column.type})" if self.dialect != "sqlite" else literal(label)

    def _input(self, index: int) -> str:
        (column, kind), position = self.model.preparation.dense[index]
        value = f"{column.sql}[{position}]" if position else column.sql
        if position and self.dialect == "sqlite":
            raise UserError(f"column {column.name!r} is a list, which SQLite lacks; use another dialect")
        if column.is_boolean:
            if kind == "category":
                return f"CASE WHEN {value} THEN 'true' WHEN NOT {value} THEN 'false' END"
            return f"CAST(CAST({value} AS INTEGER) AS DOUBLE)"
        if kind == "number" and column.is_temporal:
            return self._seconds_or_days(column)
        if kind == "category" and not column.is_text and self.dialect == "duckdb":
            # The column may have another type by the time this runs.
            return text_as(Column(column.name, '"NULL"'), column)
        if column.is_float and self.dialect in _WITH_NAN:
            value = f"nullif({value}, CAST('NaN' AS {column.type}))"
        if kind == "number" or position:
            return f"CAST({value} AS DOUBLE)"
        if column.is_text or column.is_integer or column.type == "DATE":
            return f"CAST({value} AS VARCHAR)"
        return self._level_by_value(column, self.model.levels[index])

    def _level_by_value(self, column: Column, levels: Any) -> str:
        """Databases spell fractions and times in their own ways, so compare values. Other values get the text '?'."""
        branches = " ".join(
            f"WHEN {column.sql} = {self._value(level, column.type)} THEN {literal(level)}" for level in levels
        )
        return f"CASE WHEN {column.sql} IS NULL THEN NULL {branches} ELSE '?' END"

    def _seconds_or_days(self, column: Column) -> str:
        seconds = f"extract(epoch FROM {column.sql})"
        if self.dialect == "sqlite" and column.is_moment:
            seconds = f"round((julianday({column.sql}) - 2440587.5) * 86400000) / 1000"
        elif self.dialect not in _WITH_NAN:
            raise UserError(f"{self.dialect!r} has no known way to count the time in {column.name!r}; use a number")
        return f"(CAST({seconds} AS DOUBLE) / 86400)" if column.type == "DATE" else f"(CAST({seconds} AS DOUBLE))"

    def _prepared(self, index: int, sql: str) -> str:
        arrays, levels = self.model.preparation.arrays, self.model.levels[index]
        if "fill" in arrays and not np.isnan(fill := arrays["fill"][0, index]):
            sql = f"coalesce({sql}, {number(fill) if levels is None else literal(levels[int(fill)])})"
        if "scale" in arrays and levels is None:
            return f"(({sql} - {number(arrays['center'][index])}) / {number(arrays['scale'][index])})"
        return sql if levels is None else f"({sql})"

    def _finished(self, sql: str) -> str:
        sql = f"CASE WHEN {self.gap} THEN NULL ELSE {sql} END" if self.gap else sql
        if len(sql) > MOST_CHARACTERS:
            raise too_large(f"{len(sql):,} characters, over {MOST_CHARACTERS:,}")
        if self.dialect == "duckdb":
            return sql
        import sqlglot

        try:
            tree = sqlglot.parse_one(sql, read="duckdb")
            for division in tree.find_all(sqlglot.exp.Div):
                # Operands are doubles and no divisor is 0, so the casts and guards that sqlglot adds are not needed.
                division.args.update(typed=True, safe=False)
            return tree.sql(self.dialect, copy=False, unsupported_level=sqlglot.ErrorLevel.RAISE)
        except RecursionError:
            raise too_large("it is nested too deeply") from None
        except sqlglot.errors.SqlglotError as error:
            raise UserError(
                f"the model has no form in the dialect {self.dialect!r} ({str(error)[:80]}); use predict"
            ) from None


def _any(conditions: list[str]) -> str:
    """Halving keeps the expression shallow."""
    half = len(conditions) // 2
    return f"({_any(conditions[:half])} OR {_any(conditions[half:])})" if half > 4 else " OR ".join(conditions)

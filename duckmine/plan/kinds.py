"""Kinds of argument. A declaration annotates each parameter with one, which checks and converts it."""

from __future__ import annotations

import json
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Any

from duckmine.plan.call import COMMON, TRAILING, Call, Kind, Parameter
from duckmine.plan.schema import Column, Table
from duckmine.plan.source import Source
from duckmine.plan.sql import PREFIX
from duckmine.runtime.errors import UnwantedText, UserError


def wrong(name: str, expected: str, value: Any) -> UserError:
    written = repr(value) if isinstance(value, str) else json.dumps(value)
    shown = "NULL" if value is None else written
    return UserError(f"{name} must be {expected}, not {shown[:60]}")


def unsuitable(column: Column, message: str, takes_numbers: bool = True) -> UserError:
    """The refusal of one of the source's columns for its type."""
    return (
        UnwantedText(column.name, message)
        if takes_numbers and column.is_text and column.type != "UUID"
        else UserError(message)
    )


class Builtin(Kind):
    def __init__(self, python_type: type, expected: str) -> None:
        self.python_type, self.expected = python_type, expected

    def check(self, name: str, value: Any, call: Call) -> Any:
        if not isinstance(value, self.python_type):
            raise wrong(name, self.expected, value)
        return value


class Number(Kind):
    """A finite number that passes `test`; `expected` says which do, as in "k must be <expected>"."""

    def __init__(self, expected: str, test: Callable[[float], bool] = lambda _: True, whole: bool = False):
        self.expected, self.test, self.whole = expected, test, whole

    def check(self, name: str, value: Any, call: Call) -> float:
        valid = type(value) in (int, float) and math.isfinite(value) and self.test(value)
        if not valid or (self.whole and (value != int(value) or abs(value) >= 2**63)):
            raise wrong(name, self.expected, value)
        return int(value) if self.whole else float(value)


class Choice(Kind):
    def __init__(self, *choices: str) -> None:
        self.choices = choices

    def check(self, name: str, value: Any, call: Call) -> str:
        if not isinstance(value, str) or value.lower() not in self.choices:
            raise wrong(name, "one of " + ", ".join(map(repr, self.choices)), value)
        return value.lower()


class TableName(Kind):
    names_a_table = True

    def check(self, name: str, value: Any, call: Call) -> Table:
        if not isinstance(value, str):
            raise wrong(name, "the name of a table, view, CTE or file, in single quotes", value)
        table = Table(value, call.row_types[name], relation=call.relations.get(name, ""))
        for taken in [value, *(column.name for column in table.columns)]:
            if taken.lower().startswith(PREFIX):
                raise UserError(f"the name {taken!r} in {name} starts like duckmine's own; rename it")
        if not call.settings.get("collation"):
            return table
        # The source's other columns only pass through, and keep their collation.
        named = [each for given in call.values.values() for each in ColumnName().named_columns(given)]
        used = table.columns if "*" in named or name != "source" else filter(None, map(table.find, named))
        return replace(table, uncollated=tuple(used))


class ColumnName(Kind):
    """One column, whose type passes `test`; `expected` says which do, as in "but must be <expected>"."""

    remedy = "cast it or name another"

    def __init__(self, expected: str = "", test: Callable[[Column], bool] = lambda _: True) -> None:
        self.expected, self.test = expected, test

    def check(self, name: str, value: Any, call: Call) -> Any:
        names = as_names(name, value)
        if len(names) != 1:
            raise wrong(name, "the name of one column", value)
        return self.resolve(name, names[0], call)

    def resolve(self, name: str, column_name: str, call: Call) -> Column:
        column = call.table.column(column_name, name)
        if not self.test(column):
            problem = f"column {column.name!r} in {name} is {column.short_type}, but must be {self.expected}"
            raise unsuitable(column, f"{problem}; {self.remedy}", self.test(replace(column, type="DOUBLE")))
        return column

    def named_columns(self, value: Any) -> list[str]:
        return [name for name in (value if isinstance(value, list) else [value]) if isinstance(name, str)]


class ColumnNames(ColumnName):
    """A list of columns, possibly empty. One name stands for a list of one."""

    def check(self, name: str, value: Any, call: Call) -> list[Column]:
        return list(dict.fromkeys(self.resolve(name, column, call) for column in as_names(name, value)))


class FeatureNames(ColumnNames):
    """At least one column, where '*' is every column that is not excluded or named by another argument."""

    remedy = "cast it, or list it in exclude"

    def parameters(self, name: str, default: Any) -> list[Parameter]:
        return [Parameter(name, default), Parameter("exclude", None, TRAILING)]

    def check(self, name: str, value: Any, call: Call) -> list[Column]:
        return super().check(name, self.names_in(name, value, call), call)

    def names_in(self, name: str, value: Any, call: Call) -> list[str]:
        """Reads the argument as names of columns of any type."""
        excluded = set(ColumnNames().check("exclude", call.values["exclude"] or [], call))
        names = []
        for given in as_names(name, value):
            if given == "*":
                taken = excluded | call.named_columns()
                names += [column.name for column in call.table.columns if column not in taken]
            elif call.table.column(given, name) not in excluded:
                names.append(given)
        if not names:
            raise UserError(f"{name} leaves no column to work on; name at least one")
        return names

    def named_columns(self, value: Any) -> list[str]:
        return []


def as_names(name: str, value: Any) -> list[str]:
    names = value if isinstance(value, list) else [value]
    if not all(isinstance(each, str) for each in names):
        raise wrong(name, "a column name in single quotes, or a list of them", value)
    return names


def common(kind: Kind) -> Kind:
    """Mark one of the options that all table functions share, which come last in the signature."""
    kind.position = COMMON
    return kind


def up_to(most: int, least: int = 1) -> Number:
    return Number(f"a whole number from {least} to {most:,}", lambda value: least <= value <= most, whole=True)


def kind_of_builtin(annotation: Any) -> Kind:
    return {
        bool: Builtin(bool, "true or false"),
        str: Builtin(str, "text in single quotes"),
        list: Builtin(list, "a list"),
        dict: Builtin(dict, "a struct, such as {name: value}"),
        int: Number("a whole number", whole=True),
        float: Number("a finite number"),
        Source: TableName(),
        Any: Kind(),
    }[annotation]


Count = Annotated[int, Number("a whole number of 1 or more", lambda value: value >= 1, whole=True)]
Natural = Annotated[int, Number("a whole number of 0 or more", lambda value: value >= 0, whole=True)]
FoldCount = Annotated[int, Number("a whole number of 2 or more", lambda value: value >= 2, whole=True)]
NonNegative = Annotated[float, Number("a number of 0 or more", lambda value: value >= 0)]
Share = Annotated[float, Number("a number from 0 to 1", lambda value: 0 <= value <= 1)]

AnyTable = Annotated[Table, TableName()]
AnyColumn = Annotated[Column, ColumnName()]
NumberColumn = Annotated[Column, ColumnName("a number, boolean, date or time", lambda c: c.is_numeric)]
TextColumn = Annotated[Column, ColumnName("text", lambda c: c.is_text or c.type == '"NULL"')]
AnyColumns = Annotated[list[Column], FeatureNames()]

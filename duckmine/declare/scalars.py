"""Scalar functions: those written in Python, and the plain macros in sql/*.sql."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

from duckmine.declare.macros import as_json, parameter_list
from duckmine.engine.prepared import Transform
from duckmine.engine.stream_steps import LATER, StreamStep, digest_sql
from duckmine.engine.udf import define_planning
from duckmine.plan.call import Argument, Call, Declaration, Kind
from duckmine.plan.signatures import arguments_of, declare, parameter_names
from duckmine.plan.sql import SQL_FOLDER, quote
from duckmine.runtime.errors import sentence

Body = Callable[..., Any]

_steps: dict[str, tuple[StreamStep, str]] = {}


class _RowValue(Kind):
    """The argument that differs from row to row. It is not among the call's values."""


@lru_cache(maxsize=32)
def _problem_with(text: str) -> str:
    call = Call.from_json(text)
    try:
        call.arguments  # noqa: B018
    except Exception as error:
        return sentence(call.function, error)
    return ""


CHECK = define_planning("check", lambda _, text: _problem_with(text), 1)


def scalar_function(takes: str, returns: str, example: str) -> Callable[[Body], Body]:
    """Declare a scalar function whose first parameter is an Arrow array of the SQL type `takes`.

    The other parameters are options, checked by their kinds. NULL gives NULL.
    """

    def decorate(body: Body) -> Body:
        first = parameter_names(body)[0]
        options = arguments_of(body, supplied=(first,))

        def prepare(call: Call, _: Any) -> Transform:
            values = {option.name: call[option.name] for option in options}
            return lambda batch: {"value": body(batch["value"], **values)}

        declare(body, example, [Argument(first, _RowValue()), *options], None)
        _steps[body.__name__] = StreamStep(body.__name__, prepare, {"value": returns}), takes
        return body

    return decorate


def scalar_macro(declaration: Declaration) -> str:
    """The macro from its parameter list on. With constant options, DuckDB folds their check and key."""
    step, takes = _steps[declaration.name]
    first, *options = (parameter.name for parameter in declaration.parameters)
    values = as_json(options)
    call = f"""('{{"function": "{declaration.name}", "values": ' || {values} || '}}')"""
    tries = step.tries(digest_sql(call), {"value": f"{quote(first)}::{takes}"}, call)
    late = _once(step.when_done(f"answer.{LATER}"), "late", _value_of("late"))
    value = _once(
        f"coalesce({', '.join(tries)})",
        "answer",
        f"CASE WHEN answer.{LATER} IS NULL THEN {_value_of('answer')} ELSE {late} END",
    )
    value = (
        f"CASE WHEN {CHECK}({call}) <> '' THEN error({CHECK}({call})) WHEN {quote(first)} IS NOT NULL THEN {value} END"
    )
    if step.returns["value"] == "FLOAT[]":
        value = f"({value})[:]"  # CASE leaves NULL members behind a NULL list, which DuckDB's distances refuse
    return f"({parameter_list(declaration)}) AS {value}"


def _once(value: str, name: str, expression: str) -> str:
    """SQL for an `expression` in which `name` stands for the `value`, which is evaluated only once."""
    return f"list_transform([{value}], lambda {name}: {expression})[1]"


def _value_of(answer: str) -> str:
    return f"CASE WHEN {answer}.error IS NULL THEN {answer}.value ELSE error({answer}.error) END"


@dataclass(frozen=True)
class PlainMacro:
    name: str
    family: str
    signature: str
    description: str
    example: str
    definition: str


_PLAIN_MACRO = re.compile(
    r"^-- (?P<signature>\w+\(.*\))\n(?P<description>(?:--.*\n)+?)-- Example: (?P<example>.*)\n"
    r"CREATE OR REPLACE TEMP MACRO (?P<name>\w+)(?P<definition>(?s:.*?));$",
    re.MULTILINE,
)


@cache
def plain_macros() -> list[PlainMacro]:
    """Each macro in sql/*.sql, under a comment of its signature, its description and an `Example:` line."""
    macros = []
    for path in sorted(SQL_FOLDER.glob("*.sql")):
        for match in _PLAIN_MACRO.finditer(path.read_text("utf-8")):
            description = re.sub(r"^-- ?", "", match["description"], flags=re.MULTILINE).strip()
            macros.append(PlainMacro(**{**match.groupdict(), "description": description}, family=path.stem))
    return macros

"""Writing SQL. Names and values from users pass through `quote` and `literal`, so they stay data."""

from functools import cache
from pathlib import Path
from string import Template
from typing import Any

from duckmine.runtime.errors import sentence

_PACKAGE = Path(__file__).parent.parent
# The wheel holds sql/ inside the package; a checkout holds it beside the package.
SQL_FOLDER = _PACKAGE / "sql" if (_PACKAGE / "sql").is_dir() else _PACKAGE.parent / "sql"


PREFIX = "__duckmine_"
"""Starts every name that planned SQL makes up."""


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(value: Any) -> str:
    """A text, number, boolean, None, or list of those."""
    match value:
        case None:
            return "NULL"
        case str():
            text = "'" + value.replace("'", "''") + "'"
            return "(" + text.replace("\0", "' || chr(0) || '") + ")" if "\0" in value else text
        case bool():
            return str(value).lower()
        case int():
            return f"({value})" if value < 0 else str(value)
        case float():
            return f"'{float(value)!r}'::DOUBLE"
        case list() | tuple():
            return "[" + ", ".join(map(literal, value)) + "]"
    raise TypeError(f"no SQL literal for {value!r}")


def aliased(expressions: dict[str, str]) -> str:
    """A select list."""
    return ", ".join(f"{expression} AS {quote(name)}" for name, expression in expressions.items())


def struct(expressions: dict[str, str]) -> str:
    return "struct_pack(" + ", ".join(f"{quote(name)} := {sql}" for name, sql in expressions.items()) + ")"


def sort_key(*values: str) -> str:
    """SQL for a key that is equal where the values are: a BIGINT if that holds them, else a BLOB."""
    return "create_sort_key(" + ", ".join(f"{value}, 'ASC NULLS LAST'" for value in values) + ")"


def struct_type(types: dict[str, str]) -> str:
    return "STRUCT(" + ", ".join(f"{quote(name)} {sql_type}" for name, sql_type in types.items()) + ")"


@cache
def _read_template(name: str) -> Template:
    return Template((SQL_FOLDER / "templates" / f"{name}.sql").read_text("utf-8"))


def template(name: str, /, **pieces: object) -> str:
    """sql/templates/<name>.sql with each `$piece` filled in. The pieces are SQL, already quoted."""
    return _read_template(name).substitute(pieces)


def error_sql(function: str, error: Exception) -> str:
    """SQL that raises the function's error when a row reaches it."""
    return f"error({literal(sentence(function, error))})"


def error_with(function: str, error: Exception, *texts: str) -> str:
    """SQL that raises the error, with the start of each of the SQL `texts` in place of a NUL in its message."""
    start, *pieces = map(literal, sentence(function, error).split("\0"))
    rest = "".join(f" || ({text})[:60] || {piece}" for text, piece in zip(texts, pieces, strict=True))
    return f"error({start}{rest})"

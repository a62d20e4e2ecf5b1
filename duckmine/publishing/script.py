"""Splits a SQL script into prose and statements with DuckDB's own tokenizer, and runs it."""

import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import duckdb

from duckmine.plan.schema import Column

SHOWN_ROWS = 50
_IMAGE_TYPES = {b"\x89PNG": "image/png", b"<?xml": "image/svg+xml", b"<svg": "image/svg+xml"}


class ScriptError(Exception):
    """A statement failed. The message starts with its line."""


@dataclass
class Prose:
    markdown: str


@dataclass
class Statement:
    sql: str
    line: int


@dataclass
class Image:
    media_type: str
    content: bytes


@dataclass
class Result:
    """The first `SHOWN_ROWS` of `count` rows. A cell is None, text or an `Image`."""

    columns: list[Column]
    rows: list[list[Any]]
    count: int


def _uncommented(comment: str) -> str:
    if comment.startswith("--"):
        return re.sub(r"^--+ ?", "", comment)
    return textwrap.dedent(" " * 2 + comment.strip()[2:].removesuffix("*/")) + "\n\n"


def split_script(script: str) -> list[Prose | Statement]:
    """Comments between statements are prose. Those inside one stay in it."""
    data, tokens = script.encode(), duckdb.tokenize(script)  # token positions count bytes
    ends = [start for start, _ in tokens[1:]] + [len(data)]
    parts: list[Prose | Statement] = []
    line, in_statement = 1 + data.count(b"\n", 0, tokens[0][0] if tokens else 0), False
    for (start, kind), end in zip(tokens, ends, strict=False):
        text = data[start:end].decode()
        last = parts[-1] if parts else None
        if text.startswith(";"):
            in_statement = False
        elif in_statement and isinstance(last, Statement):
            last.sql += text
        elif kind.name != "comment":
            parts.append(Statement(text, line))
            in_statement = True
        elif isinstance(last, Prose):
            last.markdown += _uncommented(text)
        else:
            parts.append(Prose(_uncommented(text)))
        line += text.count("\n")
    return parts


def _cell(value: Any) -> Any:
    if isinstance(value, float):
        return f"{value:.0f}" if 1e5 <= abs(value) < 1e15 else f"{value:.6g}"
    if isinstance(value, bytes):
        images = (Image(kind, value) for start, kind in _IMAGE_TYPES.items() if value.startswith(start))
        return next(images, f"({len(value):,} bytes)")
    return value


def _result(relation: duckdb.DuckDBPyRelation) -> Result:
    columns = [Column(name, str(kind)) for name, kind in zip(relation.columns, relation.types, strict=True)]
    kept = {"BLOB", "DOUBLE", "FLOAT"}
    cells = (f"#{i + 1}{'' if column.type in kept else '::VARCHAR'} AS c{i}" for i, column in enumerate(columns))
    result = Result(columns, [], 0)
    for batch in relation.project(", ".join(cells)).to_arrow_reader(65_536):
        shown = batch.slice(0, SHOWN_ROWS - len(result.rows)).to_pylist()
        result.rows += [list(map(_cell, row.values())) for row in shown]
        result.count += len(batch)
    return result


def run_script(con: duckdb.DuckDBPyConnection, script: str) -> Iterator[Prose | Statement | Result]:
    """The script's parts in turn, with each query followed by its result."""
    for part in split_script(script):
        yield part
        if isinstance(part, Statement):
            try:
                relation = con.sql(part.sql)
                # DuckDB answers a change with a count of rows, or with no rows under "Success".
                kind = con.extract_statements(part.sql)[-1].type.name
                if relation is not None and (kind == "SELECT" or relation.columns not in (["Count"], ["Success"])):
                    yield _result(relation)
            except (duckdb.Error, OSError) as error:  # Arrow's reader passes on DuckDB's errors as OSError
                raise ScriptError(f"line {part.line}: {error}") from None

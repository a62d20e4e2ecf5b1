"""Splits a SQL script into prose and statements with DuckDB's own tokenizer, and runs it."""

import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import duckdb

from duckmine.hosts.notebook import Image
from duckmine.plan.schema import Column
from duckmine.publishing.cells import text_type, written

SHOWN_ROWS = 50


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


def _blob(content: bytes | None) -> Image | str | None:
    return None if content is None else Image.of(content) or f"({len(content):,} bytes)"


def _result(relation: duckdb.DuckDBPyRelation) -> Result:
    columns = [Column(name, str(kind)) for name, kind in zip(relation.columns, relation.types, strict=True)]
    types = ["BLOB" if column.type == "BLOB" else text_type(column) for column in columns]
    casts = ", ".join(f"#{place}::{kind} AS c{place}" for place, kind in enumerate(types, 1))
    shown: list[list[Any]] = [[] for _ in columns]
    count = 0
    for batch in relation.project(casts).to_arrow_reader(65_536):
        for values, array in zip(shown, batch.columns, strict=True):
            values += array.slice(0, SHOWN_ROWS - len(values)).to_pylist()
        count += len(batch)
    cells = [
        list(map(_blob, values)) if column.type == "BLOB" else written(column, values)
        for column, values in zip(columns, shown, strict=True)
    ]
    return Result(columns, list(map(list, zip(*cells, strict=True))), count)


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

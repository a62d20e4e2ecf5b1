"""One call of a function: its checked arguments, and the SQL pieces for `by` and `prefix`."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from duckmine.core.declaration import DECLARATIONS, Declaration
from duckmine.core.kinds import REQUIRED
from duckmine.core.schema import Column, Table
from duckmine.runtime.errors import UserError
from duckmine.runtime.job import Job


@dataclass(eq=False)
class Call:
    """Travels inside the planned SQL as JSON, so a prepared statement needs no state kept in Python.

    With a `worker_query`, the workers of a cluster read the source: see `cluster_files.py`.
    """

    function: str
    values: dict[str, Any]
    row_types: dict[str, str] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    worker_query: str | None = None
    relations: dict[str, str] = field(default_factory=dict)

    @classmethod
    def from_json(cls, text: str) -> Call:
        return cls(**json.loads(text))

    def to_json(self) -> str:
        return json.dumps({name: getattr(self, name) for name in self.__dataclass_fields__})

    def __reduce__(self) -> tuple[Any, ...]:
        return Call.from_json, (self.to_json(),)

    @property
    def declaration(self) -> Declaration:
        return DECLARATIONS[self.function]

    @cached_property
    def source(self) -> Table:
        """The first table argument."""
        first = next(a for a in self.declaration.arguments if a.name == self.declaration.tables[0])
        return first.kind.check(first.name, self.values[first.name], self)

    @cached_property
    def arguments(self) -> dict[str, Any]:
        """Every argument, checked and converted by its kind."""
        checked: dict[str, Any] = {}
        for argument in self.declaration.arguments:
            value = self.values.get(argument.name)
            if value is None and argument.default is None:
                checked[argument.name] = None
            elif value is None and argument.default is REQUIRED and argument.name in self.values:
                raise UserError(f"{argument.name} is required; call it as {self.declaration.signature}")
            else:
                checked[argument.name] = argument.kind.check(argument.name, value, self)
        return checked

    def __getitem__(self, name: str) -> Any:
        return self.arguments[name]

    def named_columns(self) -> set[Column]:
        """The source's columns that have a role other than feature."""
        names = [n for a in self.declaration.arguments for n in a.kind.named_columns(self.values.get(a.name))]
        return {column for name in names if (column := self.source.find(name))}

    def job(self) -> Job:
        threads, memory_limit = self.settings.get("threads", 1), self.settings.get("memory_limit") or 2**63
        return Job(self.function, threads, memory_limit, temp_directory=self.settings.get("temp_directory") or "")

    @property
    def on_cluster(self) -> bool:
        """Whether the source is a set of files that a cluster can read."""
        return self.settings.get("on_cluster", False)

    @property
    def aligns_on_cluster(self) -> bool:
        """Whether, besides, DuckDB scans them in order, so that answers can be put beside their rows."""
        return self.on_cluster and self.settings["keeps_order"]

    @property
    def by(self) -> list[Column]:
        return self.arguments.get("by") or []

    @property
    def keys(self) -> str:
        """The group columns, each followed by a comma, to start a select list; empty without `by`."""
        return "".join(f"{column.sql}, " for column in self.by)

    @property
    def partition(self) -> str:
        """What goes inside OVER (...) to keep a window within its group."""
        return "PARTITION BY " + ", ".join(column.sql for column in self.by) if self.by else ""

    def same_group(self, left: str, right: str) -> str:
        """A join condition on two aliases, under which NULL is a group."""
        return " AND ".join(f"{left}.{c.sql} IS NOT DISTINCT FROM {right}.{c.sql}" for c in self.by) or "true"

    def added(self, columns: dict[str, str]) -> dict[str, str]:
        """A row function's new columns under their prefixed names, which the source must not have."""
        prefixed = {self["prefix"] + name: sql for name, sql in columns.items()}
        for name in prefixed:
            if self.source.find(name):
                raise UserError(
                    f"{self.source.name!r} already has a column {name!r}; pass another prefix, such as "
                    f"prefix := {'new_' + self['prefix']!r}"
                )
        return prefixed

    def check_summary(self, names: Iterable[str]) -> None:
        """Refuse a group column that has the name of one of the summary's own."""
        for name in set(names) & {column.name.lower() for column in self.by}:
            raise UserError(f"the column {name!r} in by has the name of a result column; rename it first")

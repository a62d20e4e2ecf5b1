"""The one description of a function, and one call of it. Each argument has a kind, which checks it against the call."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from duckmine.plan.schema import Column, Table
from duckmine.plan.source import Source
from duckmine.plan.spellings import SpellingCheck
from duckmine.plan.sql import literal, struct_type
from duckmine.runtime.database import Database
from duckmine.runtime.errors import UserError

REQUIRED: Any = object()
LEADING, TRAILING, COMMON, LAST = range(4)


@dataclass(frozen=True)
class Parameter:
    """A parameter of the SQL macro."""

    name: str
    default: Any = REQUIRED
    position: int = LEADING

    @property
    def signature(self) -> str:
        if self.default is REQUIRED:
            return self.name
        return f"{self.name} := {self.default if isinstance(self.default, float) else literal(self.default)}"


class Kind:
    """Takes any value. Subclasses override `check`, and `parameters` if they bring further options."""

    position = LEADING
    names_a_table = False
    orders_the_rows = False
    teaches = False

    def parameters(self, name: str, default: Any) -> list[Parameter]:
        return [Parameter(name, default, self.position)]

    def check(self, name: str, value: Any, call: Call) -> Any:
        """The value for the function's body, from the value in SQL as JSON gives it."""
        return value

    def require_permission(self, value: Any, database: Database) -> None:
        """Checks an option of a scalar function that names files. It runs before each batch, on the checked value."""

    def named_columns(self, value: Any) -> list[str]:
        """The columns that this argument names, which `['*']` leaves out."""
        return []


@dataclass(frozen=True)
class Argument:
    """One parameter of the Python function. It may stand for several SQL parameters, as `Points` does.

    An argument that has no effect is accepted and checked, but no signature shows it.
    """

    name: str
    kind: Kind
    default: Any = REQUIRED
    has_effect: bool = True


@dataclass(frozen=True)
class Declaration:
    """A table function if it has a `planner`, else a scalar function."""

    name: str
    module: str
    description: str
    example: str
    arguments: list[Argument]
    planner: Callable[[Call], str] | None = None

    @property
    def family(self) -> str:
        return self.module.rpartition(".")[2]

    @property
    def parameters(self) -> list[Parameter]:
        """The SQL parameters, in order: one for each argument, then the options that they bring along."""
        expanded = [p for each in self.arguments for p in each.kind.parameters(each.name, each.default)]
        unique: dict[str, Parameter] = {}
        for parameter in sorted(expanded, key=lambda p: p.position):
            unique.setdefault(parameter.name, parameter)
        return list(unique.values())

    @property
    def shown_parameters(self) -> list[Parameter]:
        """The parameters that can change the answer."""
        ignored = {argument.name for argument in self.arguments if not argument.has_effect}
        return [parameter for parameter in self.parameters if parameter.name not in ignored]

    @property
    def tables(self) -> list[str]:
        """The arguments that name tables. Column names refer to the first."""
        return [argument.name for argument in self.arguments if argument.kind.names_a_table]

    @property
    def signature(self) -> str:
        return f"{self.name}({', '.join(parameter.signature for parameter in self.shown_parameters)})"


DECLARATIONS: dict[str, Declaration] = {}


@dataclass(eq=False)
class Call:
    """Travels inside the planned SQL as JSON, so a prepared statement needs no state kept in Python.

    `row_types` and `relations` are each table argument's columns, and the SQL that reads it. With a `worker_query`,
    the workers of a cluster read the source, and `seal` proves that duckmine planned it. Any SQL can forge the rest.
    """

    function: str
    values: dict[str, Any]
    row_types: dict[str, str] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    relations: dict[str, str] = field(default_factory=dict)
    worker_query: str | None = None
    seal: str = ""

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
    def table(self) -> Table:
        """The first table argument, against which the others are checked."""
        return self.table_in(self.declaration.tables[0])

    def table_in(self, name: str) -> Table:
        """That table argument, with no check of the others."""
        argument = next(argument for argument in self.declaration.arguments if argument.name == name)
        return argument.kind.check(name, self.values[name], self)

    @cached_property
    def teacher(self) -> Table | None:
        """The table that the body learns from in place of the source, if the call names one."""
        names = [each.name for each in self.declaration.arguments if each.kind.teaches and self.values[each.name]]
        return self.table_in(names[0]) if names else None

    def with_source(self, relation: str, new_types: dict[str, str]) -> Call:
        """The call on SQL for another source, which has those columns too, or has them in other types."""
        row_type = struct_type({column.name: column.type for column in self.table.columns} | new_types)
        return dataclasses.replace(
            self,
            row_types=self.row_types | {"source": row_type},
            relations=self.relations | {"source": relation},
            settings=self.settings | {"on_workers": False},
        )

    def on_reference(self, values: dict[str, Any]) -> Call:
        """The call with its `reference` as the source, and with those further values."""
        return Call(
            self.function,
            self.values | values | {"source": self.values["reference"]},
            self.row_types | {"source": self.row_types["reference"]},
            self.settings | {"on_workers": False},
            self.relations | {"source": self.relations["reference"]},
        )

    @cached_property
    def source(self) -> Source:
        """That table, with what the other arguments say of it."""
        orders = [self[each.name] for each in self.declaration.arguments if each.kind.orders_the_rows]
        return Source(
            **{each.name: getattr(self.table, each.name) for each in dataclasses.fields(Table)},
            by=tuple(self.by),
            order=next((each.column for each in orders if each), None),
            on_workers=self.settings.get("on_workers", False),
            keeps_order=self.settings.get("keeps_order", True),
            spelling_check=SpellingCheck(self.function, tuple(self._groups_of_text())),
        )

    def _groups_of_text(self) -> list[Column]:
        """Gives the group columns of text, less those that are taken exactly as they are, as a stored model's are."""
        if self.declaration.tables[0] == "model":
            return []
        listed = self.values.get("categorical") or []
        exact = [self.table.find(str(name)) for name in (listed if isinstance(listed, list) else [listed])]
        return [column for column in self.by if column.is_text and column not in exact]

    @cached_property
    def arguments(self) -> dict[str, Any]:
        """Every argument, checked and converted by its kind."""
        return {argument.name: self._checked(argument) for argument in self.declaration.arguments}

    def _checked(self, argument: Argument) -> Any:
        value = self.values.get(argument.name)
        if value is None and argument.default is None:
            return None
        if value is None and argument.default is REQUIRED and argument.name in self.values:
            raise UserError(f"{argument.name} is required; call it as {self.declaration.signature}")
        return argument.kind.check(argument.name, value, self)

    def __getitem__(self, name: str) -> Any:
        return self.arguments[name]

    @property
    def by(self) -> list[Column]:
        return self.arguments.get("by") or []

    def named_columns(self) -> set[Column]:
        """The source's columns that have a role other than feature."""
        names = [n for a in self.declaration.arguments for n in a.kind.named_columns(self.values.get(a.name))]
        return {column for name in names if (column := self.table.find(name))}

    def added(self, columns: dict[str, str]) -> dict[str, str]:
        """A row function's new columns under their prefixed names, which the source must not have."""
        prefixed = {self["prefix"] + name: sql for name, sql in columns.items()}
        for name in filter(self.table.find, prefixed):
            raise UserError(
                f"{self.table.name!r} already has a column {name!r}; pass another prefix, such as "
                f"prefix := {'new_' + self['prefix']!r}"
            )
        return prefixed

    def check_summary(self, names: Iterable[str]) -> None:
        """Refuse a group column that has the name of one of the summary's own."""
        for name in set(names) & {column.name.lower() for column in self.by}:
            raise UserError(f"the column {name!r} in by has the name of a result column; rename it first")

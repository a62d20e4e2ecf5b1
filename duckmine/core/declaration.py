"""The one description of a function, from which its macro, checks and documentation come."""

from __future__ import annotations

import inspect
import types
import typing
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal

from duckmine.core.kinds import REQUIRED, Choice, Kind, Parameter, TableName, kind_of_builtin
from duckmine.core.sql import literal

if TYPE_CHECKING:
    from duckmine.core.call import Call

Planner = Callable[["Call"], str]


@dataclass(frozen=True)
class Argument:
    """One parameter of the Python function. It may stand for several SQL parameters, as `Points` does."""

    name: str
    kind: Kind
    default: Any = REQUIRED


def kind_of(annotation: Any) -> Kind:
    origin, members = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        return kind_of(members[0])
    if origin is Annotated:
        return members[-1]
    return Choice(*members) if origin is Literal else kind_of_builtin(annotation)


def arguments_of(body: Callable[..., Any], supplied: tuple[str, ...] = ("call", "groups")) -> list[Argument]:
    """Read a signature, leaving out the parameters that the core supplies."""
    arguments = []
    for name, parameter in inspect.signature(body).parameters.items():
        if name not in supplied:
            annotation = parameter.annotation
            if isinstance(annotation, str):
                annotation = eval(annotation, body.__globals__)
            default = REQUIRED if parameter.default is parameter.empty else parameter.default
            arguments.append(Argument(name, kind_of(annotation), default))
    return arguments


@dataclass(frozen=True)
class Declaration:
    """A table function if it has a `planner`, else a scalar function."""

    name: str
    family: str
    description: str
    example: str
    arguments: list[Argument]
    planner: Planner | None = None

    @property
    def parameters(self) -> list[Parameter]:
        """The SQL parameters, in order: one for each argument, then the options that they bring along."""
        expanded = [argument.kind.parameters(argument.name, argument.default) for argument in self.arguments]
        ordered = sorted((p for parameters in expanded for p in parameters), key=lambda p: p.position)
        unique: dict[str, Parameter] = {}
        for parameter in ordered:
            unique.setdefault(parameter.name, parameter)
        return list(unique.values())

    @property
    def tables(self) -> list[str]:
        """The arguments that name tables. Column names refer to the first."""
        return [argument.name for argument in self.arguments if isinstance(argument.kind, TableName)]

    @property
    def signature(self) -> str:
        def shown(parameter: Parameter) -> str:
            if parameter.default is REQUIRED:
                return parameter.name
            default = parameter.default
            return f"{parameter.name} := {default if isinstance(default, float) else literal(default)}"

        return f"{self.name}({', '.join(map(shown, self.parameters))})"


DECLARATIONS: dict[str, Declaration] = {}


def declare(body: Callable[..., Any], example: str, arguments: list[Argument], planner: Planner | None) -> None:
    """Record a function under the name of `body`, less any trailing underscore, with its docstring."""
    name = body.__name__.rstrip("_")
    family = body.__module__.rpartition(".")[2]
    DECLARATIONS[name] = Declaration(name, family, inspect.getdoc(body) or "", example, arguments, planner)

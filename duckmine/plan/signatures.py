"""Reads a Python function's signature as arguments with kinds. One that cannot be honoured is a `TypeError`."""

from __future__ import annotations

import inspect
import types
import typing
from collections.abc import Callable
from functools import cache
from typing import Annotated, Any, Literal

from duckmine.plan.call import DECLARATIONS, REQUIRED, Argument, Call, Declaration, Kind
from duckmine.plan.kinds import Choice, kind_of_builtin


def kind_of(annotation: Any) -> Kind:
    origin, members = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        return kind_of(members[0])
    if origin is Annotated:
        return members[-1]
    return Choice(*members) if origin is Literal else kind_of_builtin(annotation)


@cache
def parameter_names(body: Callable[..., Any]) -> tuple[str, ...]:
    parameters = inspect.signature(body).parameters.values()
    if any(each.kind not in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY) for each in parameters):
        raise TypeError(f"{body.__name__} gets its arguments by name, so it cannot have /, *args or **kwargs")
    return tuple(each.name for each in parameters)


def _in_sql(parameter: str) -> str:
    """A Python keyword, such as `class`, is written with an underscore behind it."""
    return parameter.removesuffix("_")


def arguments_of(body: Callable[..., Any], supplied: tuple[str, ...] = ("call", "groups")) -> list[Argument]:
    """The arguments of all parameters but those that the engine supplies."""
    arguments, parameters = [], inspect.signature(body).parameters
    for name in (name for name in parameter_names(body) if name not in supplied):
        annotation, default = parameters[name].annotation, parameters[name].default
        try:
            kind = kind_of(eval(annotation, body.__globals__) if isinstance(annotation, str) else annotation)
        except KeyError:
            raise TypeError(f"the annotation of {name} in {body.__name__} is no kind of argument") from None
        arguments.append(Argument(_in_sql(name), kind, REQUIRED if default is inspect.Parameter.empty else default))
    return arguments


def arguments_for(body: Callable[..., Any], call: Call, supplied: dict[str, Any]) -> dict[str, Any]:
    """What the body's parameters name, from `supplied` or else from the call."""
    available = {**call.arguments, "call": call, **supplied}
    return {name: available[_in_sql(name)] for name in parameter_names(body)}


def declare(
    body: Callable[..., Any], example: str, arguments: list[Argument], planner: Callable[[Call], str] | None
) -> None:
    """Record a function under the name of `body`, with its docstring."""
    name = body.__name__
    if name in DECLARATIONS:
        raise TypeError(f"two functions are named {name}")
    DECLARATIONS[name] = Declaration(name, body.__module__, inspect.getdoc(body) or "", example, arguments, planner)

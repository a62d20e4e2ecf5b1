"""Everything that has been declared, as macros for a host and as entries for people."""

import re
import weakref
from dataclasses import dataclass
from typing import Any

from duckmine.declare.macros import table_macro
from duckmine.declare.scalars import PlainMacro, plain_macros, scalar_macro
from duckmine.engine.query_state import forget_connection
from duckmine.engine.remote.dask_parts import attach, detach
from duckmine.engine.udf import new_secret
from duckmine.plan.call import DECLARATIONS, Declaration
from duckmine.plan.sql import SQL_FOLDER


@dataclass(frozen=True)
class Entry:
    name: str
    family: str
    signature: str
    description: str
    example: str


def macros(cluster: Any = None, owner: object = None) -> dict[str, str]:
    """Each macro's definition by name, from its parameter list on. They use `cluster` where they can.

    What their failed queries leave behind goes when the connection `owner` does.
    """
    # It tells the connections of one database apart, and only its own can read it, in their temporary macros.
    registration = new_secret()
    if owner is not None:
        weakref.finalize(owner, forget_connection, registration)
        weakref.finalize(owner, detach, registration)
    if cluster is not None:
        attach(registration, cluster)
    declared = {
        name: table_macro(d, registration) if d.planner else scalar_macro(d) for name, d in DECLARATIONS.items()
    }
    return declared | {macro.name: macro.definition for macro in plain_macros()}


def demo_tables() -> list[str]:
    return sorted(path.stem for path in (SQL_FOLDER / "demo").glob("*.sql"))


def self_contained(example: str) -> str:
    """The example behind a CTE for each demo table that it names, so that it runs on any connection."""
    named = [name for name in demo_tables() if re.search(rf"(?<!name := )'{name}'|(FROM|JOIN) {name}\b", example)]
    if not named:
        return example
    ctes = ",\n     ".join(f"{name} AS (FROM duckmine_demo('{name}'))" for name in named)
    return f"WITH {ctes},\n     {example[5:]}" if example.startswith("WITH ") else f"WITH {ctes}\n{example}"


def entries() -> list[Entry]:
    found: list[Declaration | PlainMacro] = [*DECLARATIONS.values(), *plain_macros()]
    listed = (Entry(f.name, f.family, f.signature, f.description, self_contained(f.example)) for f in found)
    return sorted(listed, key=lambda entry: entry.name)

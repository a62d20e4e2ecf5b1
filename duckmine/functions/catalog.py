"""Functions about duckmine itself."""

from dataclasses import asdict

from duckmine.declare import sql_function, wrong
from duckmine.declare.catalog import demo_tables, entries
from duckmine.plan.sql import SQL_FOLDER, literal

_LISTED = ("name", "signature", "description", "example", "family")


@sql_function(example="SELECT name, signature FROM duckmine_functions()")
def duckmine_functions() -> str:
    """Lists every function, with its `name`, `signature`, `description`, a runnable `example` and its `family`."""
    rows = ("(" + ", ".join(literal(asdict(entry)[column]) for column in _LISTED) + ")" for entry in entries())
    return f"FROM (VALUES {', '.join(rows)}) functions({', '.join(_LISTED)})"


@sql_function(example="FROM duckmine_demo(name := 'customers') LIMIT 5")
def duckmine_demo(name: str) -> str:
    """Gives a built-in table, such as 'customers', 'orders' or 'reviews'. Its generated rows never change."""
    if name not in demo_tables():
        raise wrong("name", "one of " + ", ".join(map(repr, demo_tables())), name)
    return (SQL_FOLDER / "demo" / f"{name}.sql").read_text("utf-8")

"""Refuses a group column that has one value in two spellings, which would silently be two groups."""

from collections.abc import Sequence
from dataclasses import dataclass

from duckmine.plan.matching import fold_sql
from duckmine.plan.schema import Column
from duckmine.plan.sql import error_with, template
from duckmine.runtime.errors import UserError


@dataclass(frozen=True)
class SpellingCheck:
    function: str = ""
    columns: Sequence[Column] = ()

    def on(self, query: str, struct: str = "") -> str:
        """The query's rows, checked. It has the columns, or has them as the fields of that `struct`."""
        prefix = f"{struct}." if struct else ""
        checks = [self.holds(column, prefix + column.sql, "__duckmine_spelled") for column in self.columns]
        return template("spelled_once", query=query, checks=" AND ".join(checks)) if checks else query

    def holds(self, column: Column, value: str, rows: str) -> str:
        """SQL that is true or raises, for the column's `value` in the relation `rows`."""
        problem = UserError(
            f"column {column.name!r} in by spells one group in two ways, '\0' and '\0'; make them one, as with "
            f"lower(trim(nfc_normalize({column.sql}))), or keep them apart with encode({column.sql}::VARCHAR)"
        )
        refusal = error_with(self.function, problem, "one", "other")
        return template("has_one_spelling", value=value, rows=rows, folded=fold_sql("spelling"), refusal=refusal)

"""The columns that `plot_line` draws a line for."""

from typing import Annotated, Any

from duckmine.plan.call import Call
from duckmine.plan.kinds import ColumnName, ColumnNames, wrong
from duckmine.plan.schema import Column
from duckmine.plan.sql import template
from duckmine.runtime.errors import UserError

_MOST_LINES = 4
_COLUMNS = ColumnNames("a number, boolean, date or time", lambda column: column.is_numeric)


def height_columns(call: Call) -> list[Column]:
    return _COLUMNS.check("y", call.values["y"], call)


class _HeightNames(ColumnName):
    """Gives the first column, which sets the axis."""

    def check(self, name: str, value: Any, call: Call) -> Column:
        columns = height_columns(call)
        if not 1 <= len(columns) <= _MOST_LINES:
            raise wrong(name, f"the name of a column, or a list of up to {_MOST_LINES}", value)
        first = columns[0]
        for other in columns[1:]:
            if (first.is_temporal or other.is_temporal) and other.type != first.type:
                raise UserError(
                    f"column {other.name!r} in {name} is {other.type}, but {first.name!r} is {first.type}; cast it"
                )
        return first


Heights = Annotated[Column, _HeightNames()]


def lines_through(inputs: list[str]) -> str:
    """A query for the thinned points of each of those inputs, with its number as `line`."""
    queries = []
    for number, name in enumerate(inputs):
        points = f"SELECT grp, x, 0 AS turn, {name} AS y FROM __duckmine_input WHERE isfinite({name})"
        queries.append(f"SELECT grp, {number} AS line, x, y FROM ({template('plot_thinned', points=points)})")
    return " UNION ALL ".join(queries)

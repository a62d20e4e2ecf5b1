"""The SQL that all plots share: panels, levels, limits, and the step that draws.

A plot's own query reads `__duckmine_input`, as in `plan/queries.py`. There `grp` holds the row's panel (`across`,
`down`) and its `level`, which is its colour or its category.
"""

from collections.abc import Collection, Sequence

from duckmine.declare.steps import Rows, whole_step
from duckmine.encode.arrow import Columns
from duckmine.plan.call import Call
from duckmine.plan.queries import finite, read_as_they_are, refusal
from duckmine.plan.schema import Column
from duckmine.plan.side_tables import SideTable
from duckmine.plan.sql import aliased, struct, template
from duckmine.plots.panels import FEW_VALUES, MOST_LEVELS, MOST_PANELS, PANEL_KEYS, is_logarithmic
from duckmine.runtime.errors import UserError


@whole_step({"image": "BLOB"})
def _plot(call: Call, rows: Rows) -> Columns:
    from duckmine.plots.rendering import render

    return {"image": [render(call, rows.table(), **rows.tables["left_out"].to_pylist()[0])]}


def coordinate(call: Call, column: Column) -> str:
    """SQL for the column as a DOUBLE that an axis can show. Adding 0 turns -0 into 0."""
    value, low, high, extent = finite(call, column), -1e250, 1e250, "-1e250 to 1e250"
    if column.type.startswith(("DATE", "TIMESTAMP")):
        day = 1 if column.type == "DATE" else 86400
        low, high, extent = -719_162 * day, 2_932_897 * day, "the years 1 to 9999"
    elif column.type not in {"DOUBLE", "BIGNUM"}:
        return f"{value} + 0"
    beyond = UserError(f"column {column.name!r} has a value outside {extent}; filter those rows out or rescale it")
    return f"CASE WHEN {value} NOT BETWEEN {low} AND {high} THEN {refusal(call, beyond)} ELSE {value} + 0 END"


def logarithm(value: str) -> str:
    """SQL for the place of a value on a log axis, which is minus infinity for zero or less."""
    return f"CASE WHEN {value} > 0 THEN log10({value}) WHEN {value} <= 0 THEN '-inf'::DOUBLE END"


def on_axis(call: Call, column: Column, axis: str) -> str:
    """`coordinate`, or its logarithm under `log_x` or `log_y`."""
    if not is_logarithmic(call, axis):
        return coordinate(call, column)
    if not (column.is_number or column.type == "INTERVAL"):
        raise UserError(f"log_{axis} needs numbers, but column {column.name!r} is {column.type}; leave it out")
    return logarithm(coordinate(call, column))


def total(call: Call) -> str:
    """SQL for what a bar or a cell measures. It is rounded, since its last bits depend on the order of the rows."""
    if not call["value"]:
        if call["statistic"] != "sum":
            raise UserError(f"statistic is {call['statistic']!r}, which needs a value; name its column")
        return "count(*)::DOUBLE"
    exact = "fsum(value)" if call["statistic"] == "sum" else "favg(value)"
    return f"format('{{:.11e}}', {exact})::DOUBLE"


def bar_spread(call: Call) -> dict[str, str]:
    """SQL for what a bar's interval is made of: its own ends, or for a mean how its values vary."""
    if call["lower"]:
        several = UserError("lower and upper need one row for each bar; name what tells the rows apart in color or by")
        return {"low": f"if(count(*) > 1, {refusal(call, several)}, min(lower))", "high": "min(upper)"}
    if call["statistic"] != "mean":
        return {"deviation": "NULL::DOUBLE"}
    # Larger values would overflow when squared.
    deviation = "CASE WHEN max(abs(value)) < 1e140 THEN stddev_samp(if(abs(value) < 1e140, value, NULL)) END"
    return {
        "deviation": f"format('{{:.5e}}', {deviation})::DOUBLE",
        "least": "min(value)",
        "is_share": "bool_and(value IN (0, 1))",
    }


def panel_of_row(call: Call) -> str:
    """SQL for `grp` without its level."""
    return struct({key: f"grp.{key}" for key in PANEL_KEYS[: len(call.by)]}) if call.by else "true"


def as_category(column: Column) -> str:
    return f"nullif({column.sql} + 0, 'nan')" if column.is_float else column.sql


def _range_text(key: str, column: Column) -> str:
    low, high = f"grp.{key}.low", f"grp.{key}.high"
    shown = "format('{{:.6g}}', {})" if column.is_float else "{}::VARCHAR"
    return f"if({low} = {high}, {low}::VARCHAR, {shown.format(low)} || ' to ' || {shown.format(high)})"


def _refusals(call: Call, level: str | None) -> str:
    """WHEN clauses that stop a plot with too many panels or levels, before any of it reaches Python."""
    crowded = UserError(f"by makes more than {MOST_PANELS} panels; filter the rows or merge the rarer values")
    clauses = f"WHEN max(panel) OVER () > {MOST_PANELS} THEN {refusal(call, crowded)}"
    if level and call[level]:
        crowded = UserError(
            f"column {call[level].name!r} in {level} has more than {MOST_LEVELS[level]} values; "
            "filter the rows or merge the rarer values"
        )
        clauses += f" WHEN max(level) OVER () > {MOST_LEVELS[level]} THEN {refusal(call, crowded)}"
    return clauses


def plot_query(
    call: Call,
    inputs: dict[str, str],
    query: str,
    columns: Sequence[str],
    *,
    level: str | None = None,
    required: Collection[str] = (),
    cut: bool = True,
) -> str:
    """A query for the image, drawn from the `columns` of `query`, in their sort order.

    `level` is the argument, 'color' or 'category', whose column splits each panel. Rows that lack one of the
    `required` inputs are counted and left out, as are those that have no place on a log axis. With
    `cut`, numeric columns in `by` become overlapping ranges.
    """
    if len(call.by) > len(PANEL_KEYS):
        raise UserError(f"by names {len(call.by)} columns, but panels are made from one or two; name fewer")
    named = dict(zip(PANEL_KEYS, call.by, strict=False)) | ({"level": call[level]} if level and call[level] else {})
    keys, texts, ranges = {key: key for key in named}, {key: f"grp.{key}::VARCHAR" for key in named}, ""
    for key, column in zip(PANEL_KEYS, call.by, strict=False):
        if cut and (column.is_number or column.is_temporal):
            ranges += template("plot_ranges", column=key, few=FEW_VALUES)
            keys[key] = f"coalesce({key}_range, {struct({'low': key, 'high': key})})"
            texts[key] = _range_text(key, column)

    def number(*order: str) -> str:
        present = ", ".join(f"grp.{key} ASC NULLS LAST" for key in order if key in named)
        return f"dense_rank() OVER (ORDER BY {present})" if present else "1"

    numbers = {"panel": number("down", "across")} | {key: number(key) for key in ("level", *PANEL_KEYS)}
    numbers |= {f"{key}_text": text for key, text in texts.items()}
    complete = " AND ".join(f"{name} IS NOT NULL" for name in required) or "true"
    has_logarithms = is_logarithmic(call, "x") or is_logarithmic(call, "y")
    placed = " AND ".join(f"isfinite({name})" for name in required) if has_logarithms else "true"
    check = call.source.spelling_check
    spelled = [check.holds(column, key, "__duckmine_rows") for key, column in named.items() if column in check.columns]
    unplaced = UserError("no row has a value above zero for the log axis; leave out log_x or log_y")
    left_out = template("plot_left_out", complete=complete, placed=placed, unplaced=refusal(call, unplaced))
    tables = {"left_out": SideTable.of(f"({left_out})", "missing", "not_positive")}
    return template(
        "plot",
        source=call.source.sql,
        inputs=read_as_they_are(inputs | {key: as_category(column) for key, column in named.items()}),
        key=struct(keys) if keys else "true",
        ranges=ranges,
        complete=" AND ".join([complete, placed, *spelled]),
        query=query,
        marks=aliased(numbers | {name: name for name in columns}),
        refusals=_refusals(call, level),
        step=_plot.sql(call, "__duckmine_marks", {name: name for name in (*numbers, *columns)}, tables),
    )

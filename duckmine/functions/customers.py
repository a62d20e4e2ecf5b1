"""What customers are worth, and how long they stay."""

from dataclasses import replace
from typing import Annotated, Any

from duckmine.customers.days import day_sql, horizon_sql, until_sql
from duckmine.customers.survival import (
    CURVE_COLUMNS,
    ROW_COUNT,
    Durations,
    Events,
    RowCounts,
    curve_step,
    time_as_duration,
)
from duckmine.customers.worth import ANSWERS, Customers, customer_worth
from duckmine.declare import AnyColumn, Call, Column, ColumnName, Number, Source, plan_rows, sql_function
from duckmine.declare.steps import plan_summary
from duckmine.encode.groups import select_inputs
from duckmine.plan.queries import finite, over_input
from duckmine.plan.sql import aliased, quote, template

PurchaseTime = Annotated[Column, ColumnName("a date, a timestamp or a number", lambda c: c.is_moment or c.is_number)]
Amount = Annotated[Column, ColumnName("a number", lambda column: column.is_number)]
Confidence = Annotated[float, Number("a share between 0 and 1, such as 0.95", lambda share: 0 < share < 1)]


@sql_function(
    example="FROM lifetime_value('purchases', 'customer_id', 'bought_on', 'amount', INTERVAL 1 YEAR) "
    "ORDER BY expected_value DESC LIMIT 5"
)
def lifetime_value(
    call: Call, source: Source, customer: AnyColumn, time: PurchaseTime, amount: Amount, horizon: Any, until: Any = None
) -> str:
    """Predicts how often each `customer` will buy within the `horizon`, and how much they will spend.

    The source has a row for each purchase or order line. A day counts as one purchase, and a negative amount is a
    return. The result has the `purchases` so far, `p_active` (the chance that the customer has not left),
    `expected_purchases` and `expected_value`. The horizon starts after the day `until`, by default the source's last,
    and later rows are left out. The models are Pareto/NBD and Gamma-Gamma.
    """
    call.check_summary(["customer", "purchases", *ANSWERS])
    inputs = {"customer": customer.nan_as_null(), "day": day_sql(call, time), "amount": finite(call, amount)}
    query = template(
        "customer_histories",
        keys="unnest(customers.grp)," if call.by else "",
        until=until_sql(call, time, until),
        horizon=horizon_sql(call, time, horizon),
    )
    histories = over_input(source.sql, source.group_key(), inputs, query, streams=True)
    sent = {name: f"__duckmine_history.{name}" for name in Customers._fields}
    columns = {name: f"__duckmine_history.{name}" for name in ("customer", "purchases")}
    columns |= {name: f"answers.{name}" for name in ANSWERS}
    return plan_rows(_on_summary(call, histories), customer_worth, sent, lambda _: source.keys + aliased(columns))


@sql_function(
    example="WITH stays AS (\n"
    "    SELECT max(bought_on) - min(bought_on) AS days, max(bought_on) < '2026-10-01' AS has_left\n"
    "    FROM purchases GROUP BY customer_id\n"
    ")\nFROM survival_curve('stays', 'days', 'has_left') LIMIT 5",
)
def survival_curve(
    call: Call, source: Source, duration: Durations, event: Events, rows: RowCounts, level: Confidence = 0.95
) -> str:
    """Gives the share of rows that last beyond each `time`, as `survival`, with its bounds `lower` and `upper`.

    Each row lasted for `duration`. Its `event` is true if it then ended, and false if it was still going. `at_risk`
    counts the rows that lasted at least until `time`, and `events` those that ended then. The curve is Kaplan and
    Meier's, with log-log intervals, as from R's `survfit`. Rows with a missing value are left out.
    """
    duration_column = call["duration"].column
    keys = ", ".join(column.sql for column in dict.fromkeys([*source.by, duration_column, call["event"].column]))
    counted = _on_summary(call, f"SELECT {keys}, count(*) AS {ROW_COUNT} FROM {source.sql} GROUP BY ALL")
    columns = {name: f"answers.{quote(name)}" for name in CURVE_COLUMNS}
    columns["time"] = time_as_duration(duration_column, columns["time"])
    return plan_summary(counted, curve_step, select_inputs(call), columns)


def _on_summary(call: Call, query: str) -> Call:
    """The call on a query that sums up its source. That compares text exactly already, and lacks most columns."""
    return replace(call, settings=call.settings | {"collation": ""}).with_source(f"({query})", {})

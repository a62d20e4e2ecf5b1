"""The arguments `time`, `until` and `horizon` of `lifetime_value`, as SQL in days."""

from typing import Any

from duckmine.plan.call import Call
from duckmine.plan.kinds import Number, wrong
from duckmine.plan.queries import finite, refusal
from duckmine.plan.schema import Column
from duckmine.plan.sql import literal
from duckmine.runtime.errors import UserError, infinite

_EPOCH = "DATE '1970-01-01'"
_LARGEST_DAY_NUMBER = 100_000  # above a spreadsheet's dates, and below a month such as 202412


def day_sql(call: Call, time: Column) -> str:
    """SQL for the number of a row's day."""
    if time.is_moment:
        endless = refusal(call, infinite(time.name))
        return f"CASE WHEN isinf({time.sql}) THEN {endless} ELSE {time.sql}::DATE - {_EPOCH} END"
    problem = UserError(
        f"column {time.name!r} in time has numbers too large to count days; convert it to dates, as with "
        f"strptime({time.sql}::BIGINT::VARCHAR, '%Y%m%d') or to_timestamp({time.sql})"
    )
    day = finite(call, time)
    return f"CASE WHEN abs({day}) > {_LARGEST_DAY_NUMBER} THEN {refusal(call, problem)} ELSE floor({day})::BIGINT END"


def until_sql(call: Call, time: Column, until: Any) -> str:
    """SQL for the number of the last day that counts, or for NULL."""
    if until is None:
        return "NULL::BIGINT"
    if not time.is_moment:
        expected = f"the number of a day, as column {time.name!r} is one"
        day = Number(expected, lambda day: abs(day) <= _LARGEST_DAY_NUMBER, whole=True).check("until", until, call)
        return literal(day)
    problem = wrong("until", "a date, such as DATE '2026-06-30'", until)
    if not isinstance(until, str):
        raise problem
    day_text = f"try_cast({literal(until)} AS DATE)"
    return f"CASE WHEN isfinite({day_text}) THEN {day_text} - {_EPOCH} ELSE {refusal(call, problem)} END"


def horizon_sql(call: Call, time: Column, horizon: Any) -> str:
    """SQL for the days from the day numbered `until` to the horizon. DuckDB adds it, since months differ in length."""
    if not time.is_moment:
        expected = f"a number of days, 1 or more, as column {time.name!r} is a number and no date"
        if isinstance(horizon, str):  # left until the query runs, when dates that are text get their own error
            return f"CASE WHEN until IS NOT NULL THEN {refusal(call, wrong('horizon', expected, horizon))} END::DOUBLE"
        return literal(Number(expected, lambda days: days >= 1).check("horizon", horizon, call))
    problem = wrong("horizon", "an interval of a day or more, such as INTERVAL 12 MONTHS", horizon)
    if not isinstance(horizon, str):
        raise problem
    end = f"make_timestamp(until * 86_400_000_000) + try_cast({literal(horizon)} AS INTERVAL)"
    days = f"try(epoch({end})) / 86400 - until"
    return f"CASE WHEN {days} >= 1 THEN {days} ELSE {refusal(call, problem)} END"

"""Fits the models of buying and spending to each group's customers, or says why their data cannot tell."""

from __future__ import annotations

from contextlib import nullcontext, suppress
from typing import NamedTuple

from duckmine.declare.steps import Rows, row_step
from duckmine.encode.arrow import Columns, doubles
from duckmine.plan.call import Call
from duckmine.plan.source import GROUP, ROW
from duckmine.runtime.blas import serial_blas
from duckmine.runtime.errors import UserError
from duckmine.runtime.lazy import np
from duckmine.runtime.side_by_side import parallel_groups

ANSWERS = {"p_active": "DOUBLE", "expected_purchases": "DOUBLE", "expected_value": "DOUBLE"}
_LEAST_REPEATS = 10
_MOST_HISTORIES_AHEAD = 10
_MOST_DAYS = 36_525
_STRAY_SHARE = 100  # one customer in so many
_LEAST_STRAY_GAP = 90


class Customers(NamedTuple):
    """`age` counts the days since a customer's first purchase, and `silence` those since the last.

    `net` is all that they paid, and `gross` the same without the days on which they returned more than they bought.
    """

    purchases: np.ndarray
    net: np.ndarray
    gross: np.ndarray
    first_amount: np.ndarray
    age: np.ndarray
    silence: np.ndarray
    horizon: np.ndarray


class _CannotTell(UserError):
    """Under `by`, that group's customers get NULLs."""


@row_step(returns=ANSWERS)
def customer_worth(call: Call, rows: Rows) -> Columns:
    """Customers who have only returned things get NULLs."""
    table = rows.table().sort_by(ROW)
    rows.close()
    customers = Customers(*(doubles(table[name].cast("float64")) for name in Customers._fields))
    buyers = np.flatnonzero(customers.purchases > 0)
    groups = table[GROUP].to_numpy()[buyers] if call.by else np.zeros(len(buyers))
    order = np.argsort(groups, kind="stable")
    answers = np.full((len(ANSWERS), len(table)), np.nan)

    def answer(members: np.ndarray) -> None:
        with suppress(_CannotTell) if call.by else nullcontext():
            answers[:, members] = _worth(call, Customers(*(column[members] for column in customers)))

    by_group = np.split(buyers[order], np.flatnonzero(np.diff(groups[order])) + 1)
    with serial_blas():
        parallel_groups(answer, by_group, list(map(len, by_group)))
    return {ROW: table[ROW], **dict(zip(ANSWERS, answers, strict=True))}


def _worth(call: Call, customers: Customers) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    from duckmine.kernels.customers.buying import purchases_to_come
    from duckmine.kernels.customers.gamma_gamma import amounts_to_expect

    _require_enough(call, customers)
    if call["until"] is None:
        _refuse_stray_end(call, customers)
    if not (customers.gross - customers.net.clip(max=0) < 1e150).all():
        raise UserError(f"the values of column {call['amount'].name!r} are too large; rescale them")
    x = customers.purchases.astype(np.int64) - 1
    age = customers.age.astype(np.int64)
    t_x = age - customers.silence.astype(np.int64)
    p_active, purchases = purchases_to_come(x, t_x, age, customers.horizon[0])
    # A return does not say which purchase it undoes, so it is spread over all of the customer's.
    kept = np.divide(customers.net.clip(min=0), customers.gross, where=customers.gross > 0, out=np.zeros(len(x)))
    later = kept * (customers.gross - customers.first_amount)
    return p_active, purchases, purchases * amounts_to_expect(x, customers.first_amount, later)


def _require_enough(call: Call, customers: Customers) -> None:
    repeats = int(customers.purchases.sum()) - len(customers.purchases)
    if repeats < _LEAST_REPEATS:
        raise _CannotTell(
            f"the data cannot tell how often customers return, as it has {repeats} repeat purchases on later days and "
            f"{_LEAST_REPEATS} are needed; check that column {call['customer'].name!r} names customers and not orders, "
            "or give a longer history"
        )
    days = customers.age.max() + 1
    if days > _MOST_DAYS:
        raise UserError(
            f"column {call['time'].name!r} spans {days / 365.25:,.0f} years up to until, over the limit of 100; "
            "filter out the dates that stand for missing ones"
        )
    if customers.horizon[0] > _MOST_HISTORIES_AHEAD * days:
        raise _CannotTell(
            f"{days:,.0f} days of purchases cannot tell what customers do in the next {customers.horizon[0]:,.6g}; "
            f"keep horizon within {_MOST_HISTORIES_AHEAD} times the history"
        )


def _refuse_stray_end(call: Call, customers: Customers) -> None:
    """One date that was mistyped into the future would make everyone else look long gone."""
    strays = len(customers.silence) // _STRAY_SHARE
    latest = np.sort(customers.silence)[: strays + 1]
    gap = np.diff(latest, prepend=0).max()
    if strays and gap > max(_LEAST_STRAY_GAP, customers.age.max() / 4):
        raise UserError(
            f"the last times in column {call['time'].name!r} come {gap:,.0f} days after nearly all others; "
            "pass until, the last day that the table covers in full"
        )

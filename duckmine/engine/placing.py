"""The SQL that sends a source to a whole step, and puts its answers beside their rows or behind their groups."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from duckmine.engine.query_state import TICKET, collect
from duckmine.engine.remote.files import from_piece
from duckmine.engine.remote.proofs import PROOF, beside_answers, proof
from duckmine.engine.whole_steps import WholeStep
from duckmine.plan.call import Call
from duckmine.plan.side_tables import SideTables
from duckmine.plan.source import GROUP, KEPT_SOURCE, ROW
from duckmine.plan.sql import aliased, literal, quote, struct, template

Plan = TypeVar("Plan")


def plan_rows(
    call: Call, step: WholeStep, sent: dict[str, str], result: Callable[[str], str], tables: SideTables | None = None
) -> str:
    """The source beside the step's answers, which are one for each row, in order, and carry `ROW`.

    The step is sent `sent`, with `ROW` and, under `by`, `GROUP`. `result` gives the select list from SQL for
    the source's own columns; the step's are `answers.<name>`.
    """
    source = call.source
    numbered = f"SELECT row_number() OVER () AS {ROW}, * FROM {source.sql}"
    scan = source.scan(KEPT_SOURCE)
    if source.by:
        answers = step.sql(call, scan.numbered, {**sent, ROW: ROW, GROUP: GROUP}, tables)
    else:
        # Collecting on the way in lets DuckDB store only the columns that the caller goes on to use.
        numbered = f"SELECT *, {collect(call, {**sent, ROW: ROW})} FROM ({numbered})"
        answers = step.answers(call, KEPT_SOURCE, tables, ROW)
    hidden = ROW if source.by else f"{ROW}, {TICKET}"
    return template(
        "row_function",
        source=numbered,
        ctes=scan.ctes and f", {scan.ctes}",
        order="" if source.keeps_order else f"ORDER BY {ROW} ASC",
        answers=answers,
        result=result(f"source.* EXCLUDE ({hidden})"),
        misaligned=literal(f"{call.function}: internal error, please report it (answers are out of order)."),
    )


def plan_added_columns(
    call: Call, step: WholeStep, sent: dict[str, str], added: str, can_be_spread: bool, tables: SideTables
) -> str:
    """`plan_rows` for the select list `added`. A step that `can_be_spread` goes to any workers with the rows."""
    source = call.source
    if not (can_be_spread and source.aligns_on_workers):
        return plan_rows(call, step, sent, lambda columns: f"{columns}, {added}", tables)
    answers = _answers_of_workers(
        call, step, sent | {ROW: ROW, PROOF: proof(call, sent.values(), on_worker=True)}, tables
    )
    ctes = source.scan().ctes
    return f"{'WITH ' * bool(ctes)}{ctes} FROM ({beside_answers(call, source.sql, answers, added, sent.values())})"


def _answers_of_workers(call: Call, step: WholeStep, sent: dict[str, str], tables: SideTables | None) -> str:
    return step.sql_over_pieces(call, from_piece(sent | {GROUP: GROUP} if call.by else sent), bool(call.by), tables)


def whole_or_in_pieces(call: Call, whole: Callable[[], Plan], in_pieces: Callable[[], Plan]) -> Plan:
    """One of two plans with the same result: over the whole source, or over each `PIECE` of it."""
    return in_pieces() if call.source.on_workers else whole()


def plan_summary(
    call: Call,
    step: WholeStep,
    sent: dict[str, str],
    columns: dict[str, str],
    can_be_spread: bool = False,
    then: str = "",
    tables: SideTables | None = None,
) -> str:
    """The step's answers, which carry `GROUP`, behind their group columns. `columns` refer to `answers.<name>`.

    `then` is a query over the step's `__duckmine_answers`, whose result takes their place.
    """
    call.check_summary(columns)
    source = call.source
    scan = source.kept(f"{source.keys}{struct(sent)} AS __duckmine_sent")
    if can_be_spread and source.on_workers:
        answers = _answers_of_workers(call, step, sent, tables)
    elif source.by:
        fields = {name: f"__duckmine_sent.{quote(name)}" for name in sent}
        answers = step.sql(call, scan.numbered, fields | {GROUP: GROUP}, tables)
    else:
        answers = step.sql(call, source.sql, sent, tables)
    if then:
        answers = f"WITH __duckmine_answers AS MATERIALIZED ({answers}) FROM ({then})"
    if not source.by:
        return f"SELECT {aliased(columns)} FROM ({answers}) answers"
    return template("summary_by_group", ctes=scan.ctes, answers=answers, columns=aliased(columns))

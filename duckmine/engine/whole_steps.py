"""Steps that need all of their input before they answer, such as fitting a model. See whole_step.sql."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial

from duckmine.encode.arrow import Columns, lists, require_result_types, to_batch
from duckmine.engine import udf
from duckmine.engine.batches import rows_of
from duckmine.engine.fits import RUNNING, Fit
from duckmine.engine.paging import PAGE_ROWS, Pages
from duckmine.engine.query_state import (
    TICKET,
    Key,
    claim,
    collect,
    fit_of,
    forget_fit,
    forget_query,
    job_of,
    keep_fit,
    keep_pages,
    peek,
    query_key,
    take_pages,
)
from duckmine.engine.remote.files import on_workers, wherever_they_lie, workers_may_run
from duckmine.engine.rows import Rows
from duckmine.engine.side_tables import unpacked
from duckmine.engine.spilling import SpillFile
from duckmine.plan.call import Call
from duckmine.plan.side_tables import SideTables, packed
from duckmine.plan.source import ROW
from duckmine.plan.sql import literal, struct_type, template
from duckmine.runtime.database import Database
from duckmine.runtime.errors import UserError
from duckmine.runtime.lazy import pa

Body = Callable[[Call, Rows], Columns | Iterator[Columns]]

_MOST_ON_ONE_PAGE = 2**20
_MOST_IN_A_PIECE = 2**18  # each thread reads back a whole one

_steps: dict[str, WholeStep] = {}


class WholeStep:
    """`body(call, rows)` gives columns of the SQL types in `returns`. With no rows, it is not called.

    If the result may be too large to hold, the body gives an iterator over its pieces instead.
    """

    def __init__(self, name: str, body: Body, returns: Mapping[str, str]) -> None:
        require_result_types(name, returns)
        self.body, self.returns = body, dict(returns)
        self._shares_pages = ROW not in returns  # one thread puts answers beside the source's rows
        self._fetch = udf.define(name, _fetch_pages, f"{struct_type(self.returns)}[]")
        _steps[self._fetch] = self

    def sql(self, call: Call, relation: str, columns: dict[str, str], tables: SideTables | None = None) -> str:
        """A query for the step's result, in the body's order, over `columns` selected from `relation`.

        The body finds the side `tables` in `rows.tables`.
        """
        return self.answers(call, f"(SELECT {collect(call, columns)} FROM {relation})", tables)

    def sql_over_pieces(
        self, call: Call, query: str, grouped: bool, tables: SideTables | None = None, only_if: str = "true"
    ) -> str:
        """Gives SQL that runs the step over the result of `query` on each `PIECE` of the source.

        None is read unless `only_if` holds.

        If `grouped`, the CTE `GROUPS` must be in scope.
        """
        call, files, sent, keys = on_workers(call, query, grouped)
        return self.sql(call, f"{files} WHERE {only_if}", sent, {**(tables or {}), **keys})

    def answers(self, call: Call, collected: str, tables: SideTables | None = None, order: str = TICKET) -> str:
        """Like `sql`, for a relation that selects `collect(...)`. Batches are sorted by `order` of their first rows."""
        return template(
            "whole_step",
            collected=collected,
            order=order,
            key=query_key(call),
            call=literal(call.to_json()),
            tables=packed(tables),
            submit=_SUBMIT,
            poll=_POLL,
            fetch=self._fetch,
            # Rows that leave a window keep their order, and yet are shared among the threads.
            page="row_number() OVER (ORDER BY number ASC) - 1" if self._shares_pages else "number",
        )

    def pages(self, call: Call, rows: Rows) -> Pages:
        """Pieces go to disk. A whole result is one page, so that no LIMIT leaves any, unless it is large."""
        answer = self.body(call, rows) if rows.count else iter(())
        if not isinstance(answer, Iterator):
            result = to_batch(answer, self.returns).to_struct_array()
            is_shared = len(result) > _MOST_ON_ONE_PAGE and self._shares_pages
            return Pages([result], [len(result)], PAGE_ROWS if is_shared else len(result) or 1)
        file, stored, sizes = None, [], []
        for piece in answer:
            file = file or SpillFile()
            result = to_batch(piece, self.returns).to_struct_array()
            for start in range(0, len(result), _MOST_IN_A_PIECE):
                part = result[start : start + _MOST_IN_A_PIECE]
                stored.append(file.write(pa.concat_arrays([part])))  # a copy, less the rest of the result
                sizes.append(len(part))
        return Pages(stored, sizes, PAGE_ROWS)


def whole_step(returns: Mapping[str, str]) -> Callable[[Body], WholeStep]:
    """Declare a step for a `sql_function` to build on."""
    return lambda body: WholeStep(body.__name__.lstrip("_") + "_step", body, returns)


def _submit(
    database: Database,
    registrations: pa.Array,
    queries: pa.Array,
    steps: pa.Array,
    tickets: pa.Array,
    calls: pa.Array,
    tables: pa.Array,
) -> pa.Array:
    """Make a fit of the batches that have these tickets, and answer with its own."""
    key = Key.of(database, registrations, queries)
    step, call = _steps[steps[0].as_py()], Call.from_json(calls[0].as_py())
    batch_tickets, ticket = tickets[0].as_py() or [], udf.new_token()
    is_permitted = True
    if call.worker_query is not None:
        listings = peek(key, batch_tickets)
        is_whole = len(listings) == len(batch_tickets)  # no batch may slip in after the check
        is_permitted = is_whole and workers_may_run(database, call, [batch.read() for batch in listings])

    def work() -> int:
        if not is_permitted:
            raise UserError("this connection may not send those files or that query to the cluster")
        if len(tickets) > 1:  # DuckDB has sent the rows once for each outer row, all mixed
            raise UserError("it cannot stand in a correlated subquery; put the call in a CTE of the outer query")
        with wherever_they_lie(call, rows_of(claim(key, batch_tickets), unpacked(tables))) as rows:
            pages = step.pages(call, rows)
        keep_pages(key, ticket, pages)
        return len(pages)

    job = job_of(key, call.function)
    keep_fit(key, ticket, Fit(job, work, partial(forget_query, key)), job)
    return pa.repeat(ticket, len(tickets))


def _poll(database: Database, registrations: pa.Array, queries: pa.Array, tickets: pa.Array) -> pa.Array:
    key, ticket = Key.of(database, registrations, queries), tickets[0].as_py()
    pages, error = fit_of(key, ticket).poll(len(tickets))
    if error:
        forget_query(key)
    elif pages[0] != RUNNING:
        forget_fit(key, ticket)
    errors = pa.repeat(error, len(pages)) if error else pa.nulls(len(pages), pa.string())
    return pa.StructArray.from_arrays([pa.array(pages), errors], ["pages", "error"])


def _fetch_pages(
    database: Database, registrations: pa.Array, queries: pa.Array, tickets: pa.Array, numbers: pa.Array
) -> pa.Array:
    """A list of rows for each of the consecutive page `numbers`."""
    key = Key.of(database, registrations, queries)
    return lists(*take_pages(key, tickets[0].as_py(), numbers[0].as_py(), len(numbers)))


_SUBMIT = udf.define("submit", _submit, "BIGINT")
_POLL = udf.define("poll", _poll, "STRUCT(pages BIGINT, error VARCHAR)")

"""Steps that need all of their input before they answer, such as fitting a model."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping

from duckmine.core import udf
from duckmine.core.arrow import Columns, arrow_type, lists, plain, to_batch
from duckmine.core.call import Call
from duckmine.core.cluster_files import on_workers, wherever_they_lie
from duckmine.core.holding import TICKET, claim, collect, keep_answers, query_key, take_answers
from duckmine.core.paging import PAGE_ROWS, Pages
from duckmine.core.rows import ROW, Rows
from duckmine.core.spilling import SpillFile
from duckmine.core.sql import literal, struct_type, template
from duckmine.runtime.errors import sentence
from duckmine.runtime.job import current_job, running
from duckmine.runtime.lazy import pa

Body = Callable[[Call, Rows], Columns | Iterator[Columns]]

_MOST_ON_ONE_PAGE = 2**20
_MOST_IN_A_PIECE = 2**18  # each thread reads back a whole one


class WholeStep:
    """`body(call, rows)` gives columns of the SQL types in `returns`. With no rows, it is not called.

    If the result may be too large to hold, the body gives an iterator over its pieces instead.
    """

    def __init__(self, name: str, body: Body, returns: Mapping[str, str]) -> None:
        self.body, self.returns = body, dict(returns)
        self._shares_pages = ROW not in returns  # one thread puts answers beside the source's rows
        answer = {
            "error": "VARCHAR",
            "result": f"{struct_type(self.returns)}[]",
            "ticket": "BIGINT",
            "pages": "BIGINT",
        }
        self.udf = udf.define(name, self._answer, struct_type(answer))

    def sql(self, call: Call, relation: str, columns: dict[str, str], context: str = "NULL") -> str:
        """A query for the step's result, in the body's order, over `columns` selected from `relation`.

        `context` is a query for a single value, which the body finds in `rows.context`.
        """
        return self.answers(call, f"(SELECT {collect(call, columns)} FROM {relation})", context)

    def sql_on_cluster(self, call: Call, query: str, grouped: bool, context: str = "NULL") -> str:
        """The same, where the body gets `RemoteRows`. See `on_workers`."""
        return self.sql(*on_workers(call, query, grouped, context))

    def answers(self, call: Call, collected: str, context: str = "NULL", order: str = TICKET) -> str:
        """Like `sql`, for a relation that selects `collect(...)`. Batches are sorted by `order` of their first rows."""
        pieces = {"step": self.udf, "call": literal(call.to_json()), "key": query_key(call), "context": context}
        # Rows that leave a window keep their order, and yet are shared among the threads.
        page = "row_number() OVER (ORDER BY number ASC) - 1" if self._shares_pages else "number"
        return template("whole_step", collected=collected, order=order, page=page, **pieces)

    def _answer(self, connections: pa.Array, queries: pa.Array, tickets: pa.Array, *more: pa.Array) -> pa.Array:
        """SQL calls this once with the call and its context, and then with runs of page numbers."""
        key = connections[0].as_py(), queries[0].as_py()
        if len(more) == 1:
            return _packed(None, lists(*take_answers(key, tickets[0].as_py(), more[0][0].as_py(), len(tickets))), 0, 0)
        call, error, ticket, count = Call.from_json(more[0][0].as_py()), None, 0, 0
        try:
            rows = claim(key, tickets[0].as_py() or [])
            rows.context = plain(more[1])
            with running(call.job()), wherever_they_lie(call, rows) as rows:
                pages = self._pages_of(self.body(call, rows) if rows.count else iter(()))
                if count := len(pages):
                    ticket = keep_answers(key, pages, current_job())
        except Exception as problem:
            error = sentence(call.function, problem)
        row_type = pa.struct([(name, arrow_type(kind)) for name, kind in self.returns.items()])
        return _packed(error, pa.nulls(1, pa.large_list(row_type)), ticket, count)

    def _pages_of(self, answer: Columns | Iterator[Columns]) -> Pages:
        """Pieces go to disk. A whole result is one page, so that no LIMIT leaves any, unless it is large."""
        if not isinstance(answer, Iterator):
            result = to_batch(answer, self.returns).to_struct_array()
            shared = len(result) > _MOST_ON_ONE_PAGE and self._shares_pages
            return Pages([result], [len(result)], PAGE_ROWS if shared else len(result) or 1)
        file, stored, sizes = None, [], []
        for piece in answer:
            file, result = file or SpillFile(), to_batch(piece, self.returns).to_struct_array()
            for start in range(0, len(result), _MOST_IN_A_PIECE):
                part = result[start : start + _MOST_IN_A_PIECE]
                stored.append(file.write(pa.concat_arrays([part])))  # a copy, less the rest of the result
                sizes.append(len(part))
        return Pages(stored, sizes, PAGE_ROWS)


def _packed(error: str | None, results: pa.Array, ticket: int, pages: int) -> pa.Array:
    rows = len(results)
    members = [pa.repeat(pa.scalar(error, pa.string()), rows), results, pa.repeat(ticket, rows), pa.repeat(pages, rows)]
    return pa.StructArray.from_arrays(members, ["error", "result", "ticket", "pages"])


def whole_step(returns: Mapping[str, str]) -> Callable[[Body], WholeStep]:
    """Declare a step for a `sql_function` to build on."""
    return lambda body: WholeStep(body.__name__.lstrip("_") + "_step", body, returns)

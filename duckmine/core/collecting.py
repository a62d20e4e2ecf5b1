"""Steps that need all of their input before they answer, such as fitting a model."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping

from duckmine.core import udf
from duckmine.core.arrow import Columns, arrow_type, lists, plain, to_batch
from duckmine.core.call import Call
from duckmine.core.cluster_files import on_workers, wherever_they_lie
from duckmine.core.holding import TICKET, claim, collect, keep_answers, next_answers, query_key
from duckmine.core.rows import Rows
from duckmine.core.spilling import SpillFile
from duckmine.core.sql import literal, struct_type, template
from duckmine.runtime.errors import sentence
from duckmine.runtime.job import running
from duckmine.runtime.lazy import np, pa

Body = Callable[[Call, Rows], Columns | Iterator[Columns]]

_PAGE_ROWS = 64


class WholeStep:
    """`body(call, rows)` gives columns of the SQL types in `returns`. With no rows, it is not called.

    If the result may be too large to hold, the body gives an iterator over its pieces instead.
    """

    def __init__(self, name: str, body: Body, returns: Mapping[str, str]) -> None:
        self.body, self.returns = body, dict(returns)
        answer = {
            "error": "VARCHAR",
            "result": f"{struct_type(self.returns)}[]",
            "ticket": "BIGINT",
            "pages": "INTEGER[]",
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
        return template("whole_step", collected=collected, order=order, **pieces)

    def _answer(self, connections: pa.Array, queries: pa.Array, tickets: pa.Array, *more: pa.Array) -> pa.Array:
        """SQL calls this once with the call and its context, and then with batches of pages if there are any."""
        key = connections[0].as_py(), queries[0].as_py()
        if len(more) == 1:
            offsets = np.append(0, more[0].to_numpy().cumsum())
            return _packed(None, lists(offsets, next_answers(key, tickets[0].as_py(), offsets[-1])), 0, [])
        call, error, ticket, pages = Call.from_json(more[0][0].as_py()), None, 0, np.zeros(1, np.int32)
        result = pa.array([], pa.struct([(name, arrow_type(kind)) for name, kind in self.returns.items()]))
        try:
            rows = claim(key, tickets[0].as_py() or [])
            rows.context = plain(more[1])
            with running(call.job()), wherever_they_lie(call, rows) as rows:
                answer = self.body(call, rows) if rows.count else iter(())
                if isinstance(answer, Iterator):
                    ticket, pages = self._defer(key, answer)
                else:
                    result = to_batch(answer, self.returns).to_struct_array()
        except Exception as problem:
            error = sentence(call.function, problem)
        return _packed(error, lists(np.array([0, len(result)]), result), ticket, pages)

    def _defer(self, key: tuple[int, int], pieces: Iterator[Columns]) -> tuple[int, np.ndarray]:
        """Put the pieces on disk. Returns their ticket and the size of each page."""
        file, stored, count = None, [], 0
        for piece in pieces:
            file, batch = file or SpillFile(), to_batch(piece, self.returns)
            stored.append(file.write(batch.to_struct_array()))
            count += len(batch)
        pages = np.diff(np.arange(0, count, _PAGE_ROWS), append=count).astype(np.int32)
        return keep_answers(key, stored, count) if count else 0, pages


def _packed(error: str | None, results: pa.Array, ticket: int, pages: np.ndarray | list) -> pa.Array:
    rows = len(results)
    page_lists = lists(np.append(0, np.full(rows, len(pages))), pa.array(pages, pa.int32()))
    members = [pa.repeat(pa.scalar(error, pa.string()), rows), results, pa.repeat(ticket, rows), page_lists]
    return pa.StructArray.from_arrays(members, ["error", "result", "ticket", "pages"])


def whole_step(returns: Mapping[str, str]) -> Callable[[Body], WholeStep]:
    """Declare a step for a `sql_function` to build on."""
    return lambda body: WholeStep(body.__name__.lstrip("_") + "_step", body, returns)

"""Puts the workers' answers beside the caller's own scan of the files, and proves that both read the same rows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from duckmine.encode.arrow import Columns
from duckmine.plan.call import Call
from duckmine.plan.source import GROUP, ROW
from duckmine.plan.sql import error_sql, template
from duckmine.runtime.errors import UserError
from duckmine.runtime.lazy import np, pa
from duckmine.runtime.parts import Parts

PROOF, IS_LAST = "__duckmine_proof", "__duckmine_is_last"


def proof(call: Call, sent: Iterable[str], on_worker: bool) -> str:
    """SQL for a hash of a row's place and of all that its answer rests on, on which caller and worker must agree."""
    place = [ROW, IS_LAST] if on_worker else ["row_number() OVER ()", "lead(false, 1, true) OVER ()"]
    values = [*place, *(column.sql for column in call.by), *(sql for sql in sent if sql not in (GROUP, ROW))]
    return f"(hash({', '.join(values)}) >> 1)::BIGINT"


def with_proofs(answers: Iterable[Columns], tables: Parts) -> Iterator[Columns]:
    """Answers for all rows in order, with the workers' `PROOF` of each in place of `ROW`."""
    proofs = tables.each(_proofs)
    waiting = np.zeros(0, np.int64)
    for piece in answers:
        count = len(piece[ROW])
        while len(waiting) < count:
            waiting = np.concatenate([waiting, next(proofs)])
        yield {**piece, ROW: waiting[:count]}
        waiting = waiting[count:]


def _proofs(table: pa.Table) -> np.ndarray:
    return table[PROOF].to_numpy()[np.argsort(table[ROW].to_numpy(), kind="stable")]


def beside_answers(call: Call, relation: str, answers: str, added: str, sent: Iterable[str]) -> str:
    """`relation`, which is the source's rows in order, with `added` from `answers` that have their proofs as `ROW`."""
    return template(
        "beside_answers",
        relation=relation,
        proof=proof(call, sent, on_worker=False),
        answers=answers,
        added=added,
        changed=error_sql(call.function, UserError("the files changed while they were read; run the query again")),
    )

"""Turns a declaration into a macro, and a call of that macro into SQL.

DuckDB's `query()` folds its argument while binding, so a macro over `query(plan(...))` is a real table
function. Before that, the macro binds a probe of each table, whose `note` hands the column types to `plan`
on the same thread. This depends on DuckDB binding the branches of a UNION from left to right.

The probe and the plan read each table through one CTE. If each bound it, planning would double with every stacked view.
"""

import json
import threading
from collections import deque
from dataclasses import replace

from duckmine.declare.unwanted_text import like_reference, refusing_text
from duckmine.engine.remote.files import may_be_files, workers_can_read
from duckmine.engine.remote.reading import SHARED_SETTINGS
from duckmine.engine.udf import define_planning
from duckmine.plan.call import REQUIRED, Call, Declaration
from duckmine.plan.sql import PREFIX, literal, quote, struct, template
from duckmine.runtime.database import Database
from duckmine.runtime.errors import UnwantedText, UserError, sentence

_MOST_REPLANS = 30


class _Notes(threading.local):
    def __init__(self) -> None:
        # Newest first, since binding one table may plan a nested call. Failed binds leave notes that age out.
        self.pending: deque[tuple[Database, str, str]] = deque(maxlen=64)


_notes = _Notes()

# They shape the plan. A step takes its limits from the database itself.
_SETTINGS = {
    "memory_limit": "try(parse_formatted_bytes(current_setting('memory_limit')))",
    "keeps_order": "current_setting('preserve_insertion_order')",
    "collation": "current_setting('default_collation')",
}


def _note(database: Database, table: str, row_type: str) -> str:
    _notes.pending.appendleft((database, table, row_type))
    return "a"


def _take_note(database: Database, table: str) -> str:
    for note in _notes.pending:
        if note[:2] == (database, table):
            _notes.pending.remove(note)
            return note[2]
    raise RuntimeError(f"DuckDB did not describe {table!r} before planning")


def _plan(database: Database, function: str, values: str, settings: str) -> str:
    try:
        call = Call(function, json.loads(values), settings=json.loads(settings))
        for name in call.declaration.tables:
            if isinstance(call.values[name], str):
                call.row_types[name] = _take_note(database, call.values[name])
                call.relations[name] = _cte_of(name)
        return _probe_files(call) if may_be_files(call) else _planned(call)
    except Exception as error:
        return _refusal(function, error)


def _planned(call: Call) -> str:
    """A text column where numbers are needed is refused once the query runs, when the error can show its values."""
    assert call.declaration.planner is not None
    refusals: list[UnwantedText] = []
    while True:
        try:
            return call.declaration.planner(refusing_text(call, refusals) if refusals else call)
        except UserError as error:
            if not isinstance(error, UnwantedText) or len(refusals) == _MOST_REPLANS:
                raise refusals[0] if refusals else error from None
            if conformed := like_reference(call, error.column):
                call = conformed
            else:
                refusals.append(error)


def _refusal(function: str, error: Exception) -> str:
    """Raised while binding, so that it comes before any complaint about the result's columns."""
    return f"FROM query(error({literal(sentence(function, error))}))"


def _probe_files(call: Call) -> str:
    """A second round of noting and planning, which only calls that may go to a cluster pay for."""
    return template(
        "plan_on_files",
        note=NOTE,
        name=literal(call.table.name),
        table=quote(call.table.name),
        plan=PLAN_ON_FILES,
        call=literal(call.to_json()),
        settings=struct({name: f"current_setting('{name}')" for name in SHARED_SETTINGS}),
    )


def _plan_on_files(database: Database, text: str, settings: str) -> str:
    call = Call.from_json(text)
    try:
        call.settings |= json.loads(settings)
        if workers_can_read(database, call, _take_note(database, call.table.name)):
            # The caller may scan the files more than once, and must not store them.
            call = replace(
                call, settings=call.settings | {"on_workers": True}, relations=call.relations | {"source": ""}
            )
        return _planned(call)
    except Exception as error:
        return _refusal(call.function, error)


NOTE = define_planning("note", _note, 2)
PLAN = define_planning("plan", _plan, 3)
PLAN_ON_FILES = define_planning("plan_on_files", _plan_on_files, 2)


def parameter_list(declaration: Declaration) -> str:
    """Required parameters default to NULL, so that leaving one out gets duckmine's own error."""
    return ", ".join(
        f"{quote(p.name)} := {literal(None if p.default is REQUIRED else p.default)}" for p in declaration.parameters
    )


def as_json(names: list[str]) -> str:
    """SQL for the macro's parameters as one JSON object."""
    return f"to_json({struct({name: quote(name) for name in names})})::VARCHAR" if names else "'{}'"


def table_macro(declaration: Declaration, registration: int) -> str:
    """The macro from its parameter list on.

    Macros share no helper macro: DuckDB takes a view that reaches the same macro twice for recursion.
    """
    values = as_json([parameter.name for parameter in declaration.parameters])
    settings = struct(_SETTINGS | {"registration": str(registration)})
    query = f"FROM query({PLAN}('{declaration.name}', {values}, to_json({settings})::VARCHAR))"
    if tables := declaration.tables:
        ctes = ", ".join(f"{_cte_of(name)} AS (FROM query_table({_name_in(name)}))" for name in tables)
        branches = " UNION ALL BY NAME ".join([*map(_probe, tables), query])
        query = f"WITH {ctes} SELECT * EXCLUDE (__duckmine_probe) FROM ({branches})"
    return f"({parameter_list(declaration)}) AS TABLE {query}"


def _cte_of(argument: str) -> str:
    return f"{PREFIX}table_{argument}"


def _name_in(argument: str) -> str:
    return f"coalesce({quote(argument)}::VARCHAR, 'pg_catalog.pg_am')"  # any table will do for an absent one


def _probe(argument: str) -> str:
    """An empty branch, which the optimiser drops. `struct_extract` needs a constant, and so folds the note."""
    note = f"{NOTE}({_name_in(argument)}, typeof(struct_pack(*COLUMNS(*))))"
    return f"SELECT struct_extract({{a: 1}}, {note}) AS __duckmine_probe FROM {_cte_of(argument)} WHERE false"
